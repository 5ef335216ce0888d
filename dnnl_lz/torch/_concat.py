"""Concatenation of tensors."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from ..memory_desc import MAX_RANK
from ..primitives import Concat
from . import _context, _obstacles, _runtime, _tensors
from ._autograd import eager_function
from ._cache import cached, charge, counted

# A guest passes 16 tensors, and one of them is the result.
_MAX_SOURCES = 15
_RANKS = tuple(range(1, MAX_RANK + 1))


@cached
def _plan(device: torch.device, axis: int, *sources: Any) -> tuple[Concat, Tensor] | None:
    """The primitive and a model of its result, unless PyTorch refuses these sources."""
    models = [
        torch.empty_strided(shape, strides, dtype=dtype, device="meta")
        for shape, dtype, strides in sources
    ]
    try:
        result = torch.cat(models, axis)
    except (RuntimeError, ValueError):
        charge()
        return None
    srcs = [_runtime.describe_strided(*source) for source in sources]
    dst = _runtime.describe_strided(result.shape, result.dtype, result.stride())
    return counted(Concat(_runtime.site_of(device).engine, srcs, axis, dst=dst)), result


def _join(plan: tuple[Concat, Tensor], *tensors: Tensor) -> Tensor:
    (primitive, model), device = plan, tensors[0].device
    dst = torch.empty_strided(model.shape, model.stride(), dtype=model.dtype, device=device)
    _runtime.site_of(device).run(primitive, [*tensors, dst])
    return dst


def _forward(ctx: Any, axis: int, plan: tuple[Concat, Tensor], *tensors: Tensor) -> Tensor:
    ctx.axis, ctx.extents = axis, [tensor.shape[axis] for tensor in tensors]
    return _join(plan, *tensors)


def _backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
    """Views of the gradient, as in PyTorch."""
    parts, start = [], 0
    for extent in ctx.extents:
        parts.append(gradient.narrow(ctx.axis, start, extent))
        start += extent
    return (None, None, *parts)


_join_with_gradient = eager_function("Concat", _forward, _backward)


def concatenate(tensors: Any, dim: Any) -> Tensor | str:
    """The result, or why PyTorch must compute it."""
    if torch.compiler.is_compiling():
        return "the compiler can write the parts where they belong, with no copy"
    if _context.needs_dispatcher():
        return "a mode is active"
    if not isinstance(tensors, (tuple, list)) or not 1 <= len(tensors) <= _MAX_SOURCES:
        return f"there are not 1 to {_MAX_SOURCES} tensors"
    for tensor in tensors:
        if reason := _obstacles.obstacle(tensor, _RANKS):
            return reason
    device, rank = tensors[0].device, tensors[0].ndim
    if any(tensor.device != device or tensor.ndim != rank for tensor in tensors):
        return "the tensors differ in device or rank"
    if not _obstacles.is_integer(dim, -rank, rank - 1):
        return "dim is out of range"
    plan = _plan(device, dim % rank, *[(t.shape, t.dtype, t.stride()) for t in tensors])
    if plan is None:
        return "the shapes do not fit together"
    if not _tensors.needs_gradient(*tensors):
        return _join(plan, *tensors)
    result: Tensor = _join_with_gradient(dim, plan, *tensors)
    return result
