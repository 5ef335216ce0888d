"""The operators that AOTAutograd spells out in simpler ones."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch._decomp import core_aten_decompositions, get_decompositions
from torch.utils._pytree import tree_leaves

from .layouts import TYPES
from .operators import RULES
from .partition import obstacle

aten = torch.ops.aten
# Beside those that leave only ATen's core.
_MORE = (aten.cosh, aten.exp2, aten.flip, aten.log2, aten.log10, aten.std_mean, aten.var)
# PyTorch's own kernels for these are better than what they would become.
_WHOLE = ("_embedding_bag", "col2im", "im2col", "isin", "unfold_backward")


@functools.cache
def decompositions() -> dict[Any, Callable[..., Any]]:
    """Those of PyTorch's that lead to our operators. Random numbers stay as eager draws them."""
    table = {**core_aten_decompositions(), **get_decompositions(_MORE)}
    kept = {
        target: function
        for target, function in table.items()
        if str(target) not in RULES
        and str(target).split(".")[1] not in _WHOLE
        and torch.Tag.nondeterministic_seeded not in target.tags
    }
    kept |= {aten.native_dropout.default: _dropout, aten.native_dropout_backward.default: _masked}
    return {target: _where_ours(function) for target, function in kept.items()}


def _where_ours(function: Callable[..., Any]) -> Callable[..., Any]:
    """An operator stays whole if PyTorch would have to run all of its parts."""

    def decompose(*args: Any, **kwargs: Any) -> Any:
        for tensor in tree_leaves((args, kwargs)):
            if isinstance(tensor, Tensor) and (
                tensor.dtype not in TYPES
                or tensor.layout != torch.strided
                or (tensor.ndim and obstacle(tensor.device))
            ):
                return NotImplemented
        return function(*args, **kwargs)

    return decompose


def _dropout(x: Tensor, p: float, train: bool | None) -> Any:
    """The mask does not depend on `x`, so PyTorch can draw it ahead of the whole segment."""
    if train is False or not isinstance(p, float) or not 0 < p < 1:
        return NotImplemented
    mask = aten.bernoulli.p(torch.empty(x.shape, dtype=torch.bool, device=x.device), 1 - p)
    return _masked(x, mask, 1 / (1 - p)), mask


def _masked(x: Tensor, mask: Tensor, scale: float) -> Tensor:
    return torch.where(mask, x * scale, 0)
