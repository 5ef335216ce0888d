"""Giving modules a `forward` that fuses batch norms with the adds and ReLUs after them.

Such a module gets a subclass of its class, which holds the rewritten twins of its methods.
"""

from __future__ import annotations

import contextlib
import functools
from typing import Any

from torch import nn
from torch.nn.utils import parametrize

from . import _context, _idle_fusion
from ._class_tests import asks_for_classes
from ._dry_run import DryRun, has_batch_norm
from ._fuser import Fuser, program_for
from ._layer import Converted, is_quantizing
from ._program import Program
from ._rewriting import FUSER, UnsupportedError

_COPYING_METHODS = ("__reduce__", "__reduce_ex__", "__deepcopy__", "__copy__", "__getattribute__")
_MAX_PROGRAMS = 256


def original_class(module: nn.Module) -> Any:
    """The class that `module` had before fusion."""
    return module._dnnl_lz_original if is_fused(module) else type(module)


def is_fused(module: nn.Module) -> bool:
    """Whether `fuse` has given `module` another class."""
    return "_dnnl_lz_programs" in vars(type(module))


@functools.cache
def _fused_class(base: Any) -> Any:
    def forward(self: nn.Module, /, *args: Any, **kwargs: Any) -> Any:
        is_eager = not _context.is_dynamo_compiling()
        is_wanted = not ((is_eager and _idle_fusion.is_idle(self, args)) or _context.is_watched())
        program = program_for(fused._dnnl_lz_programs, base.forward) if is_wanted else None
        if program is None:
            return base.forward(self, *args, **kwargs)
        fuser = Fuser()
        result = fuser.close(program.run(self, *args, **kwargs, **{FUSER: fuser}))
        if is_eager:
            _idle_fusion.note(self, args, fuser.layers)
        return result

    # The compiler limits the number of graphs for each code object.
    forward.__code__ = forward.__code__.replace()
    functools.update_wrapper(forward, base.forward)

    def reduce(self: nn.Module, protocol: int) -> Any:
        if type(self) is not fused:
            return base.__reduce_ex__(self, protocol)
        return revive, (base,), self.__getstate__()  # type: ignore[no-untyped-call]

    def set_state(self: nn.Module, state: dict[str, Any]) -> None:
        base.__setstate__(self, state)
        # A submodule that refers to its parent may still be empty.
        with contextlib.suppress(AttributeError):
            _equip(DryRun(self, _twin))

    members = {
        "forward": forward,
        "_dnnl_lz_forward": forward,
        "_dnnl_lz_original": base,
        "_dnnl_lz_programs": (),
        "__reduce_ex__": reduce,
        "__setstate__": set_state,
        "__module__": base.__module__,
        "__doc__": base.__doc__,
    }
    fused = type(base)(base.__name__, (Converted, base), members)
    return fused


def revive(base: Any) -> Any:
    """An empty fused module. Saved models name this function."""
    return base.__new__(_fused_class(base))


@functools.lru_cache(_MAX_PROGRAMS)
def _rewritten(function: Any, *_: Any) -> Program | str:
    """The twin of `function` or why it has none. The other arguments tell its versions apart."""
    try:
        return Program(function)
    except UnsupportedError as error:
        return str(error)


def _attempt(module: nn.Module, function: Any) -> Program | str:
    kind = original_class(module)
    if "forward" in module.__dict__:
        return "its forward was replaced"
    if is_quantizing(module):
        return "it is being quantized"
    if parametrize.is_parametrized(module):
        return "it is parametrized"
    if asks_for_classes(module):
        return "it uses type or __class__"
    if any(
        getattr(kind, name, None) is not getattr(nn.Module, name, None) for name in _COPYING_METHODS
    ):
        return "its class copies itself in its own way"
    if is_fused(module) and function is type(module)._dnnl_lz_forward:  # type: ignore[attr-defined]
        function = kind.forward
    if not hasattr(function, "__code__"):
        return "it is no Python function"
    version = function.__code__, id(function.__defaults__), id(function.__kwdefaults__)
    return _rewritten(function, *version)


def _twin(module: nn.Module, function: Any) -> Program | None:
    program = _attempt(module, function)
    return program if isinstance(program, Program) else None


def _subclass(module: nn.Module) -> Any:
    try:
        return _fused_class(original_class(module))
    except Exception:  # The user's __init_subclass__ or metaclass may raise anything.
        return None


def _equip(dry_run: DryRun) -> None:
    for module, program in dry_run.needed:
        if kind := _subclass(module):
            others = [own for own in kind._dnnl_lz_programs if own.function is not program.function]
            if program not in kind._dnnl_lz_programs:
                kind._dnnl_lz_programs = (*others, program)
            module.__class__ = kind


def _owners(model: nn.Module) -> list[nn.Module]:
    return [module for module in model.modules() if has_batch_norm(module)]


def fuse(model: nn.Module, pinned: set[nn.Module]) -> None:
    """Make the modules of `model` that have something to fuse do so, except the `pinned` ones."""
    for module in _owners(model):
        _equip(DryRun(module, lambda own, method: None if own in pinned else _twin(own, method)))


def _equipped_twin(module: nn.Module, function: Any) -> Program | None:
    return None if "forward" in module.__dict__ else Fuser()._program(module, function)


def fused_layers(model: nn.Module) -> dict[nn.Module, str]:
    """What each batch norm of `model` that is fused has become."""
    found: dict[nn.Module, str] = {}
    for module in filter(is_fused, _owners(model)):
        found |= DryRun(module, _equipped_twin).fused
    return found


def failure(module: nn.Module) -> str | None:
    """Why `module` runs its `forward` as it is, unless there is simply nothing to fuse."""
    function = getattr(type(module), "forward", None)
    program = _attempt(module, function)
    if isinstance(program, str):
        return program
    if is_fused(module):
        return None if _equipped_twin(module, function) else "its forward changed after convert"
    if DryRun(module, _twin).fused and _subclass(module) is None:
        return "its class refuses a subclass"
    return None
