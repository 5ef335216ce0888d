"""Remembering the calls in which fusion gained nothing, as PyTorch ran every batch norm."""

from __future__ import annotations

import weakref
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from ._layer import TOO_SMALL, Layer

# From here on a CPU gains more by the fuser's add and ReLU in place than the fuser costs.
_CPU_ELEMENTS = 2**14


class _Call(NamedTuple):
    nbytes: int
    circumstances: tuple[bool, ...]
    layers: list[weakref.ref[Layer]]


_calls: weakref.WeakKeyDictionary[nn.Module, _Call] = weakref.WeakKeyDictionary()


def _input(args: Sequence[Any]) -> Tensor | None:
    is_plain = args and type(args[0]) is Tensor and args[0].layout is torch.strided
    return args[0] if is_plain else None


def _circumstances(module: nn.Module, input: Tensor) -> tuple[bool, ...]:
    return input.is_cpu, module.training, torch.is_grad_enabled()


def _was_handed_over(layer: Layer | None) -> bool:
    return layer is not None and layer._fallback == TOO_SMALL and layer._is_selective


def note(module: nn.Module, args: Sequence[Any], layers: Sequence[Layer]) -> None:
    """`module` has been called with `args`, and its fuser has seen `layers`."""
    input = _input(args) if layers and all(map(_was_handed_over, layers)) else None
    if input is not None and not (input.is_cpu and input.numel() >= _CPU_ELEMENTS):
        references = list(map(weakref.ref, layers))
        _calls[module] = _Call(input.nbytes, _circumstances(module, input), references)


def is_idle(module: nn.Module, args: Sequence[Any]) -> bool:
    """Whether this call is no larger than a noted one, so that it had better run as written."""
    call = _calls.get(module)
    if call is None or (input := _input(args)) is None:
        return False
    # Unlike a shape, the tracer does not follow this.
    if input.nbytes > call.nbytes or call.circumstances != _circumstances(module, input):
        return False
    return all(_was_handed_over(layer()) for layer in call.layers)
