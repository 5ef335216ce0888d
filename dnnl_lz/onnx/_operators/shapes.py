"""Constants, shapes and branches, and the operators that only rearrange elements."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from typing import Literal

import numpy as np

from ... import dtypes
from ..._graph import ir, ops
from ..._graph.ir import Value
from ..._graph.ops.views import checked_axis, common_shape, with_axis
from ...dtypes import S64
from ...memory_desc import MAX_RANK
from .._network import Network
from .._tensors import dtype_of
from .registry import Context, Flag, Ints, ints, known, operator

_LARGEST = (2**31 - 1, 2**63 - 1)


@operator("Constant")
def constant(
    *,
    value: Value | None = None,
    value_float: float | None = None,
    value_floats: Sequence[float] | None = None,
    value_int: int | None = None,
    value_ints: Ints | None = None,
) -> Value:
    given = [ir.constant(x, dtypes.F32) for x in (value_float, value_floats) if x is not None]
    given += [ir.constant(x, S64) for x in (value_int, value_ints) if x is not None]
    given += [value] if value else []
    if len(given) != 1:
        raise ValueError(f"it must have one value; got {len(given)}")
    return given[0]


@operator("If", outputs=None)
def branch(
    condition: Value, *, then_branch: Network, else_branch: Network, at: Context
) -> list[Value]:
    return at.inline(then_branch if known(condition).item() else else_branch)


@operator("Shape")
def shape_of(x: Value, *, start: int = 0, end: int | None = None) -> Value:
    return ir.constant(x.shape[start:end], S64)


@operator("Size")
def size_of(x: Value) -> Value:
    return ir.constant(x.size, S64)


@operator("ConstantOfShape")
def constant_of_shape(shape: Value, *, value: Value | None = None) -> Value:
    filler = ops.reshape(value, []) if value else ir.constant(0, dtypes.F32)
    return ops.broadcast(filler, ints(shape))


@operator("Range")
def arange(start: Value, limit: Value, delta: Value, *, stash_type: Literal[1] = 1) -> Value:
    first, last, step = (known(x).item() for x in (start, limit, delta))
    if not step:
        raise ValueError("its step is 0")
    if start.dtype.kind == "i":
        return ir.constant(np.arange(first, last, step), start.dtype)
    return ir.constant(first + np.arange(math.ceil((last - first) / step)) * step, start.dtype)


@operator("EyeLike")
def eye_like(x: Value, *, dtype: int = 0, k: int = 0) -> Value:
    is_one = ops.broadcast(ops.binary("eq", _diagonals(x), k), x.shape)
    return ops.cast(is_one, dtype_of(dtype) if dtype else x.dtype)


@operator("Trilu")
def trilu(x: Value, k: Value | None = None, *, upper: Flag = 1) -> Value:
    is_kept = ops.binary("ge" if upper else "le", _diagonals(x), ops.reshape(k, []) if k else 0)
    return ops.where(is_kept, x, ir.constant(0, x.dtype))


def _diagonals(x: Value) -> Value:
    """For each element of the matrices `x`, its column less its row."""
    if x.ndim < 2:
        raise ValueError(f"it takes matrices; got shape {x.shape}")
    rows, columns = (np.arange(n) for n in x.shape[-2:])
    return ops.binary("sub", ir.constant(columns, S64), ir.constant(rows[:, None], S64))


@operator("Reshape")
def reshape(x: Value, shape: Value, *, allowzero: Flag = 0) -> Value:
    wanted = ints(shape)
    if not allowzero:
        wanted = [n or x.shape[checked_axis(axis, x)] for axis, n in enumerate(wanted)]
    return ops.reshape(x, wanted)


@operator("Flatten")
def flatten(x: Value, *, axis: int = 1) -> Value:
    axis = axis if axis == x.ndim else checked_axis(axis, x)
    return ops.reshape(x, (math.prod(x.shape[:axis]), math.prod(x.shape[axis:])))


@operator("Squeeze")
def squeeze(x: Value, given: Value | None = None, *, axes: Ints | None = None) -> Value:
    chosen = {checked_axis(axis, x) for axis in ints(given, axes)}
    if any(x.shape[axis] != 1 for axis in chosen):
        raise ValueError(f"the axes {sorted(chosen)} of shape {x.shape} are not all 1")
    chosen = chosen or {axis for axis, n in enumerate(x.shape) if n == 1}
    return ops.reshape(x, [n for axis, n in enumerate(x.shape) if axis not in chosen])


@operator("Unsqueeze")
def unsqueeze(x: Value, given: Value | None = None, *, axes: Ints | None = None) -> Value:
    listed = ints(given, axes)
    rank, extents = x.ndim + len(listed), iter(x.shape)
    chosen = {axis % rank for axis in listed if -rank <= axis < rank}
    if len(chosen) != len(listed):
        raise ValueError(f"the axes {listed} cannot be added to shape {x.shape}")
    return ops.reshape(x, [1 if axis in chosen else next(extents) for axis in range(rank)])


@operator("Transpose")
def transpose(x: Value, *, perm: Ints | None = None) -> Value:
    return ops.permute(x, range(x.ndim)[::-1] if perm is None else perm)


@operator("Expand")
def expand(x: Value, shape: Value) -> Value:
    return ops.broadcast(x, common_shape(x.shape, tuple(ints(shape))))


@operator("Tile")
def tile(x: Value, repeats: Value) -> Value:
    counts = ints(repeats)
    if len(counts) != x.ndim:
        raise ValueError(f"the repeats {counts} do not suit shape {x.shape}")
    for axis, count in enumerate(counts):
        x = repeated(x, axis, count, each=False)
    return x


def repeated(x: Value, axis: int, count: int, *, each: bool) -> Value:
    """`x` with `axis` so many times as long: as a whole, or with `each` element by element."""
    if count == 1:
        return x
    before, n, after = x.shape[:axis], x.shape[axis], x.shape[axis + 1 :]
    narrow, wide = ((n, 1), (n, count)) if each else ((1, n), (count, n))
    copies = ops.broadcast(ops.reshape(x, (*before, *narrow, *after)), (*before, *wide, *after))
    return ops.reshape(copies, (*before, n * count, *after))


@operator("Concat")
def concat(first: Value, *others: Value, axis: int) -> Value:
    parts = [first, *others]
    if first.ndim <= MAX_RANK:
        return ops.concat(parts, axis)
    axis = checked_axis(axis, first)
    before, after = first.shape[:axis], first.shape[axis + 1 :]
    if any(
        x.ndim != first.ndim or with_axis(x.shape, axis, 0) != (*before, 0, *after) for x in others
    ):
        raise ValueError(f"the shapes {[x.shape for x in parts]} differ beside axis {axis}")
    y = ops.concat(
        [ops.reshape(x, (math.prod(before), x.shape[axis], math.prod(after))) for x in parts], 1
    )
    return ops.reshape(y, (*before, y.shape[1], *after))


@operator("Split", outputs=None)
def split_up(
    x: Value,
    given: Value | None = None,
    *,
    axis: int = 0,
    split: Ints | None = None,
    num_outputs: int | None = None,
    at: Context,
) -> list[Value]:
    extent, lengths = x.shape[checked_axis(axis, x)], ints(given, split)
    if not lengths and num_outputs in (None, at.outputs):
        most = -(-extent // at.outputs)
        lengths = [min(most, max(extent - n * most, 0)) for n in range(at.outputs)]
    if sum(lengths) != extent or len(lengths) != at.outputs:
        raise ValueError(f"{lengths} are not {at.outputs} parts of axis {axis} of shape {x.shape}")
    starts = itertools.accumulate(lengths, initial=0)
    return [ops.narrow(x, axis, start, n) for start, n in zip(starts, lengths, strict=False)]


@operator("Slice")
def slice_of(
    x: Value,
    first: Value | None = None,
    last: Value | None = None,
    along: Value | None = None,
    steps: Value | None = None,
    *,
    starts: Ints | None = None,
    ends: Ints | None = None,
    axes: Ints | None = None,
) -> Value:
    starts, ends = ints(first, starts), ints(last, ends)
    axes, strides = ints(along, axes) or range(len(starts)), ints(steps) or [1] * len(starts)
    if not len(starts) == len(ends) == len(axes) == len(strides):
        raise ValueError("its starts, ends, axes and steps differ in length")
    for axis, start, end, step in zip(axes, starts, ends, strides, strict=True):
        # Unlike Python's, a backward slice from before the first element starts at that.
        start = max(start, -x.shape[checked_axis(axis, x)])
        # To ONNX Runtime, the largest integer means "to the end" in either direction.
        x = ops.strided_slice(x, axis, slice(start, None if end in _LARGEST else end, step))
    return x


@operator("DepthToSpace")
def depth_to_space(x: Value, *, blocksize: int, mode: Literal["DCR", "CRD"] = "DCR") -> Value:
    (n, channels, height, width), b = _image(x, blocksize), blocksize
    depth = channels // b**2
    parts, order = (
        ((b, b, depth), (3, 4, 1, 5, 2)) if mode == "DCR" else ((depth, b, b), (1, 4, 2, 5, 3))
    )
    blocks = ops.permute(ops.reshape(x, (n, *parts, height, width)), (0, *order))
    return ops.reshape(blocks, (n, depth, height * b, width * b))


@operator("SpaceToDepth")
def space_to_depth(x: Value, *, blocksize: int, mode: Literal["DCR", "CRD"] = "DCR") -> Value:
    (n, channels, height, width), b = _image(x, blocksize), blocksize
    blocks = ops.reshape(x, (n, channels, height // b, b, width // b, b))
    blocks = ops.permute(blocks, (0, 3, 5, 1, 2, 4) if mode == "DCR" else (0, 1, 3, 5, 2, 4))
    return ops.reshape(blocks, (n, channels * b * b, height // b, width // b))


def _image(x: Value, block: int) -> ir.Shape:
    if x.ndim != 4 or block < 1:
        raise ValueError(f"it takes a batch of images and blocks from 1; got {x.shape} and {block}")
    return x.shape
