"""Operators that pick, place, join or pad."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from .... import dtypes
from ...._graph import ir, ops
from ...._graph.ir import Value
from ...._graph.ops.views import checked_axis, inverse, with_axis
from ....dtypes import S64
from .rules import Context, Operand, as_type, filled, require, rule

# With dst, as many tensors as a Guest takes.
_MOST_PARTS = 15
_ADDITIONS_PER_ROW, _MOST_TABLES = 32, 128


def _from_the_front(indices: Value, x: Value, axis: int) -> Value:
    """Most of PyTorch's operators refuse a negative index, so it is put out of range."""
    extent = x.shape[checked_axis(axis, x)]
    is_negative = ops.binary("lt", indices, 0)
    return ops.where(is_negative, ir.constant(extent, indices.dtype), indices)


@rule("embedding")
def _embedding(at: Context, table: Value, indices: Value, *_: Any) -> Value:
    return ops.gather(table, _from_the_front(indices, table, 0))


@rule("embedding_dense_backward")
def _embedding_gradient(
    at: Context, gradient: Value, indices: Value, rows: int, padding: int, by_frequency: bool
) -> Value:
    require(not by_frequency, "scale_grad_by_freq is not supported")
    indices = ops.reshape(indices, [indices.size])
    gradient = ops.cast(ops.reshape(gradient, (indices.size, at.shape[1])), dtypes.F32)
    if padding >= 0:
        counts = ops.reshape(ops.binary("ne", indices, padding), (indices.size, 1))
        gradient = ops.where(counts, gradient, ir.constant(0, dtypes.F32))
    # The additions to a row come one after the other, so a small table is summed in parts.
    parts = min(indices.size // (_ADDITIONS_PER_ROW * max(rows, 1)), _MOST_TABLES)
    if parts < 2:
        total = ops.scatter(filled(at.shape, 0, dtypes.F32), indices, gradient, add=True)
        return ops.cast(total, at.dtype)
    starts = np.arange(indices.size) * parts // indices.size * rows
    indices = ops.binary("add", indices, ir.constant(starts, indices.dtype))
    tables = filled((parts * rows, at.shape[1]), 0, dtypes.F32)
    tables = ops.reshape(ops.scatter(tables, indices, gradient, add=True), (parts, *at.shape))
    return ops.cast(ops.reduce("sum", tables, [0], keep=False), at.dtype)


@rule("index_select")
def _index_select(at: Context, x: Value, axis: int, indices: Value) -> Value:
    return ops.reshape(ops.gather(x, _from_the_front(indices, x, axis), axis), at.shape)


@rule("gather")
def _gather(at: Context, x: Value, axis: int, indices: Value, *_: Any) -> Value:
    return ops.gather(x, _from_the_front(indices, x, axis), axis, elements=True)


def _scatter(add: bool, at: Context, x: Value, axis: int, indices: Value, values: Operand) -> Value:
    if not isinstance(values, Value):
        values = filled(indices.shape, values, x.dtype)
    indices = _from_the_front(indices, x, axis)
    return ops.scatter(x, indices, values, axis, elements=True, add=add)


rule("scatter.src", "scatter.value")(functools.partial(_scatter, False))
rule("scatter_add")(functools.partial(_scatter, True))


@rule("index_copy", "index_add")
def _index_copy(
    at: Context, x: Value, axis: int, indices: Value, values: Value, *alpha: Any
) -> Value:
    indices = _from_the_front(ops.reshape(indices, [indices.size]), x, axis)
    if alpha and alpha[0] != 1:
        values = ops.binary("mul", values, alpha[0])
    return ops.scatter(x, indices, values, axis, add=bool(alpha))


@rule("index_fill.int_Scalar", "index_fill.int_Tensor")
def _index_fill(at: Context, x: Value, axis: int, indices: Value, value: Operand) -> Value:
    """It takes negative indices, which PyTorch's decomposition does not."""
    shape = with_axis(x.shape, checked_axis(axis, x), indices.size)
    values = ops.broadcast(as_type(value, x.dtype), shape)
    return ops.scatter(x, ops.reshape(indices, [indices.size]), values, axis)


class _Selection:
    """NumPy's advanced indexing, as one tensor of `indices` along the `axis` of a `table`."""

    def __init__(self, x: Value, indices: Sequence[Value | None]) -> None:
        given = {axis: index for axis, index in enumerate(indices) if index is not None}
        are_numbers = all(index.dtype in (dtypes.S32, S64) for index in given.values())
        require(are_numbers, "a mask selects a number of elements that only the run can tell")
        axes, others = list(given), [axis for axis in range(x.ndim) if axis not in given]
        self.axis = axes[0] if axes[-1] - axes[0] < len(axes) else 0
        self._order = (*others[: self.axis], *axes, *others[self.axis :])
        turned = ops.permute(x, self._order)
        self._turned_shape, rest = turned.shape, turned.shape[self.axis + len(axes) :]
        self.table = ops.reshape(turned, (*turned.shape[: self.axis], -1, *rest))
        parts = list(given.values())
        if len(parts) > 1:
            # Looking up each index's share of the offset also checks its range.
            extents = [x.shape[axis] for axis in axes]
            steps = [math.prod(extents[n + 1 :]) for n in range(len(axes))]
            shares = (
                ir.constant(np.arange(n) * step, S64)
                for n, step in zip(extents, steps, strict=True)
            )
            parts = [ops.gather(share, index) for share, index in zip(shares, parts, strict=True)]
        self.indices = functools.reduce(functools.partial(ops.binary, "add"), parts)
        self.shape = (*turned.shape[: self.axis], *self.indices.shape, *rest)

    def restored(self, table: Value) -> Value:
        """A `table`, in the shape of the tensor."""
        return ops.permute(ops.reshape(table, self._turned_shape), inverse(self._order))


@rule("index.Tensor")
def _index(at: Context, x: Value, indices: Sequence[Value | None]) -> Value:
    selection = _Selection(x, indices)
    return ops.gather(selection.table, selection.indices, selection.axis)


@rule("index_put")
def _index_put(
    at: Context, x: Value, indices: Sequence[Value | None], values: Value, add: bool
) -> Value:
    selection = _Selection(x, indices)
    values = ops.broadcast(ops.cast(values, x.dtype), selection.shape)
    table = ops.scatter(selection.table, selection.indices, values, selection.axis, add=add)
    return selection.restored(table)


@rule("flip")
def _flip(at: Context, x: Value, axes: Sequence[int]) -> Value:
    for axis in axes if x.ndim else ():
        x = ops.strided_slice(x, axis, slice(None, None, -1))
    return x


@rule("cat")
def _cat(at: Context, tensors: Sequence[Value], axis: int) -> Value:
    parts = [ops.cast(x, at.dtype) for x in tensors if x.size]
    require(parts, "a tensor is empty")
    while len(parts) > _MOST_PARTS:
        starts = range(0, len(parts), _MOST_PARTS)
        parts = [ops.concat(parts[n : n + _MOST_PARTS], axis) for n in starts]
    return ops.concat(parts, axis)


@rule("slice_scatter")
def _slice_scatter(at: Context, x: Value, part: Value, axis: int, *span: int | None) -> Value:
    picked, part = range(x.shape[axis])[slice(*span)], as_type(part, x.dtype)
    if picked.step != 1:
        return ops.scatter(x, ir.constant(picked, S64), part, axis)
    before = ops.narrow(x, axis, 0, picked.start)
    after = ops.narrow(x, axis, picked.stop, x.shape[axis] - picked.stop)
    return ops.concat([before, part, after], axis)


@rule("select_scatter")
def _select_scatter(at: Context, x: Value, part: Value, axis: int, index: int) -> Value:
    part = ops.reshape(part, with_axis(x.shape, checked_axis(axis, x), 1))
    start = range(x.shape[axis])[index]
    return _slice_scatter(at, x, part, axis, start, start + 1)


def _pad(mode: str, at: Context, x: Value, margins: Sequence[int], value: float = 0) -> Value:
    require(mode == "constant" or min(margins) >= 0, "a margin is negative")
    pairs = list(zip(margins[::2], margins[1::2], strict=True))[::-1]
    return ops.pad(x, [(0, 0)] * (x.ndim - len(pairs)) + pairs, mode, value)


rule("constant_pad_nd")(functools.partial(_pad, "constant"))
for _name, _mode in (("reflection", "reflect"), ("replication", "edge")):
    rule(*(f"{_name}_pad{axes}d" for axes in (1, 2, 3)))(functools.partial(_pad, _mode))
