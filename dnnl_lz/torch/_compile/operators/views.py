"""Views, copies, and tensors that are made from numbers."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from ...._graph import ir, ops
from ...._graph.ir import Value
from ...._graph.ops.views import inverse
from ...._graph.places import dense_strides
from ..layouts import order_of
from .rules import Context, as_type, filled, full_name, require, rule

_EMPTY = ("empty.memory_format", "empty_permuted", "empty_strided")
_FILLED = ("arange.start_step", "full", "scalar_tensor", "lift_fresh_copy")
FACTORIES = set(map(full_name, (*_EMPTY, *_FILLED)))


@rule("view", "_unsafe_view", "unsqueeze", "squeeze", "squeeze.dim", "squeeze.dims")
@rule("alias", "detach", "clone", "lift_fresh_copy")
def _reshape(at: Context, x: Value, *_: Any) -> Value:
    return ops.reshape(x, at.shape)


@rule("permute")
def _permute(at: Context, x: Value, order: Sequence[int]) -> Value:
    return ops.permute(x, order)


@rule("t", "transpose.int")
def _transpose(at: Context, x: Value, first: int = 0, second: int = 1) -> Value:
    return ops.transpose(x, first, second) if x.ndim > 1 else x


@rule("expand")
def _expand(at: Context, x: Value, *_: Any) -> Value:
    return ops.broadcast(x, at.shape)


@rule("slice.Tensor")
def _slice(at: Context, x: Value, axis: int, *span: int | None) -> Value:
    return ops.strided_slice(x, axis, slice(*span))


@rule("select.int")
def _select(at: Context, x: Value, axis: int, index: int) -> Value:
    return ops.reshape(ops.narrow(x, axis, range(x.shape[axis])[index], 1), at.shape)


@rule("split_with_sizes")
def _split(at: Context, x: Value, sizes: Sequence[int], axis: int) -> list[Value]:
    starts = itertools.accumulate(sizes, initial=0)
    return [ops.narrow(x, axis, start, n) for start, n in zip(starts, sizes, strict=False)]


def _orders(at: Context, shape: Sequence[int], strides: Sequence[int], offset: int | None) -> Any:
    """Those of the first argument and of a view that shows each of its elements once."""
    source, order = at.source, order_of(strides)
    steps = zip(shape, strides, dense_strides(tuple(shape), order), strict=True)
    is_dense = all(n == 1 or a == b for n, a, b in steps)
    is_whole = source and source.lies_as(source.arranged(source.order)) and not offset
    require(is_dense and is_whole, "the strides do more than to rearrange a new tensor")
    assert source is not None
    return source.order, order


@rule("as_strided")
def _as_strided(at: Context, x: Value, shape: Sequence[int], *rest: Any) -> Value:
    before, after = _orders(at, shape, *rest)
    return _rearranged(x, before, shape, after)


@rule("as_strided_scatter")
def _as_strided_scatter(at: Context, x: Value, part: Value, *view: Any) -> Value:
    after, before = _orders(at, *view)
    return _rearranged(ops.cast(part, x.dtype), before, x.shape, after)


def _rearranged(
    x: Value, before: Sequence[int], shape: Sequence[int], after: Sequence[int]
) -> Value:
    """The elements of `x` as they lie in the order `before`, for a tensor in the order `after`."""
    in_memory = ops.reshape(ops.permute(x, before), [shape[axis] for axis in after])
    return ops.permute(in_memory, inverse(after))


@rule("_to_copy")
def _to_copy(at: Context, x: Value, *_: Any) -> Value:
    return ops.cast(x, at.dtype)


@rule("copy", "fill.Tensor", "fill.Scalar", "full_like", "full")
def _fill(at: Context, _: Any, source: Value | float, *options: Any) -> Value:
    return ops.broadcast(as_type(source, at.dtype), at.shape)


@rule("scalar_tensor")
def _scalar(at: Context, number: float, *_: Any) -> Value:
    return ir.constant(number, at.dtype)


@rule(*_EMPTY, "new_empty_strided")
def _empty(at: Context, *_: Any) -> Value:
    return filled(at.shape, 0, at.dtype)


@rule("arange.start_step")
def _arange(at: Context, start: float, end: float, step: float, *_: Any) -> Value:
    if at.dtype.kind in "iu":
        require(isinstance(start, int) and isinstance(step, int), "integers step by a float")
    return ir.constant(start + step * np.arange(at.shape[0]), at.dtype)


@rule("repeat")
def _repeat(at: Context, x: Value, counts: Sequence[int]) -> Value:
    x = ops.reshape(x, (1,) * (len(counts) - x.ndim) + x.shape)
    pairs = [(count, n) for count, n in zip(counts, x.shape, strict=True) if count * n != 1]
    spread = ops.reshape(x, [n for _, extent in pairs for n in (1, extent)])
    return ops.reshape(ops.broadcast(spread, [n for pair in pairs for n in pair]), at.shape)
