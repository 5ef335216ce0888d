"""What profiles learn from PyTorch, and what torch.profiler learns of our kernels.

None of it runs unless one of the two is recording. A launch's module is found on Python's stack,
since a hook on modules would keep them from being fused.
"""

from __future__ import annotations

import contextlib
import sys
import threading
from collections.abc import Iterator
from types import FrameType
from typing import Any

import torch
from torch import nn
from torch.autograd import profiler as torch_profiler
from torch.utils.weak import WeakIdKeyDictionary

from .._runtime import guest
from ..primitives import Primitive

_MODULE_CALL = nn.Module._wrapped_call_impl.__code__
_BACKWARD_CALL = torch.autograd.graph._engine_run_backward.__code__
_MOST_NODES = 1 << 16

_paths: Any = WeakIdKeyDictionary()
# The thread and the layer of autograd's nodes, by their sequence numbers.
_nodes: dict[int, tuple[int, str | None]] = {}


def is_torch_profiling() -> bool:
    """Whether torch.profiler is recording."""
    return bool(torch_profiler._is_profiler_enabled)


def event(primitive: Primitive, layer: str | None) -> contextlib.AbstractContextManager[Any]:
    """Shows a `with` block that runs `primitive` as an operator in torch.profiler."""
    if not is_torch_profiling():
        return contextlib.nullcontext()
    name = " ".join([f"dnnl_lz::{type(primitive).__name__}", *primitive._variant])
    details = {"implementation": primitive.implementation, "layer": layer or ""}
    record: Any = torch._C._profiler._RecordFunctionFast
    return record(name, [], details)  # type: ignore[no-any-return]


def _watch(runner: guest.Guest, primitive: Any, tensors: list[Any], layer: str | None) -> None:
    if layer is None:
        layer = _eager_layer()
    with event(primitive, layer):
        runner.launch(primitive, tensors, layer)


def _eager_layer() -> str | None:
    """The module that is running, or whose gradient is being computed."""
    if modules := list(_running_modules(sys._getframe())):
        layer = _path_of(modules[0], modules[-1])
        _remember_node(layer)
        return layer
    node = torch._C._current_autograd_node()
    _, forward = _nodes.get(-1 if node is None else node._sequence_nr(), (0, None))
    return forward and f"{forward} (backward)"


def _running_modules(frame: FrameType | None) -> Iterator[nn.Module]:
    """From the inside out. Fusion calls layers' methods directly, so our own frames count too."""
    while frame is not None and frame.f_code is not _BACKWARD_CALL:
        code = frame.f_code
        # Reading a frame's locals prolongs their lives, so the user's frames are left alone.
        if code is _MODULE_CALL or (
            code.co_varnames[:1] == ("self",) and frame.f_globals.get("__package__") == __package__
        ):
            owner = frame.f_locals.get("self")
            if isinstance(owner, nn.Module):
                yield owner
        frame = frame.f_back


def _path_of(module: nn.Module, root: nn.Module) -> str:
    """Such as ``ResNet.layer1.0.bn1``. A part that a checkpoint runs again keeps its whole path."""
    if module not in _paths or root not in _paths:
        top = _paths.get(root) or type(root).__name__
        for path, child in root.named_modules(prefix=top):
            _paths[child] = path
        # A module that is made inside a forward pass has no path.
        _paths.setdefault(module, f"{top}.<{type(module).__name__}>")
    return str(_paths[module])


def _remember_node(layer: str) -> None:
    """A differentiable layer's node is its thread's newest by the time that it launches."""
    number, thread = torch._C._autograd._get_sequence_nr() - 1, threading.get_ident()
    if len(_nodes) >= _MOST_NODES and number not in _nodes:
        for old in list(_nodes)[: _MOST_NODES // 2]:
            _nodes.pop(old, None)
    known_thread, known_layer = _nodes.setdefault(number, (thread, layer))
    # Each thread numbers its own nodes, and no name is better than a wrong one.
    if known_thread != thread and known_layer != layer:
        _nodes[number] = thread, None


def watch_guests() -> None:
    """Have every launch reported while either kind of profile is recording."""
    guest.set_watcher(_watch, vars(torch_profiler), "_is_profiler_enabled")


watch_guests()
