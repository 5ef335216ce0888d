"""Remembering the calls in which fusion gained nothing, as PyTorch ran every batch norm."""

from __future__ import annotations

import weakref
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from ._layer import TOO_SMALL, Layer

# From here on a CPU gains more by the fuser's add and ReLU in place than the fuser costs.
_CPU_ELEMENTS = 2**14

# For each module, such a call's key and its batch norms.
_calls: weakref.WeakKeyDictionary[nn.Module, tuple[Any, list[weakref.ref[Layer]]]]
_calls = weakref.WeakKeyDictionary()


def _key(module: nn.Module, args: Sequence[Any]) -> tuple[Any, ...] | None:
    if not args or type(args[0]) is not Tensor or args[0].is_nested:
        return None
    return args[0].shape, args[0].dtype, args[0].device, module.training, torch.is_grad_enabled()


def _was_handed_over(layer: Layer | None) -> bool:
    return layer is not None and layer._fallback == TOO_SMALL and layer._is_selective


def note(module: nn.Module, args: Sequence[Any], layers: Sequence[Layer]) -> None:
    """`module` has been called with `args`, and its fuser has seen `layers`."""
    key = _key(module, args) if layers and all(map(_was_handed_over, layers)) else None
    if key is not None and not (args[0].is_cpu and args[0].numel() >= _CPU_ELEMENTS):
        _calls[module] = key, list(map(weakref.ref, layers))


def is_idle(module: nn.Module, args: Sequence[Any]) -> bool:
    """Whether this call is like one that was noted, so that it had better run as it is written."""
    call = _calls.get(module)
    if call is None or call[0] != _key(module, args):
        return False
    return all(_was_handed_over(layer()) for layer in call[1])
