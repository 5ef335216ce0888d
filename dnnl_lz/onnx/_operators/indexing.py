"""Operators that pick or place elements by their indices."""

from __future__ import annotations

import functools
import math
from typing import Literal

import numpy as np

from ..._graph import ir, ops
from ..._graph.ir import Shape, Value
from ..._graph.ops.views import checked_axis
from ...dtypes import S64
from ...memory_desc import MAX_RANK
from .registry import Context, Ints, ints, known, operator
from .shapes import unsqueeze

Reduction = Literal["none", "add"]


@operator("Gather")
def gather(x: Value, indices: Value, *, axis: int = 0) -> Value:
    return ops.gather(x, indices, axis)


@operator("GatherElements")
def gather_elements(x: Value, indices: Value, *, axis: int = 0) -> Value:
    if x.ndim <= MAX_RANK or x.ndim != indices.ndim:
        return ops.gather(x, indices, axis, elements=True)
    axis, shape = checked_axis(axis, x), indices.shape
    for other in set(range(x.ndim)) - {axis}:
        x = ops.narrow(x, other, 0, shape[other])
    outer, inner = math.prod(shape[:axis]), math.prod(shape[axis + 1 :])
    x, indices = (ops.reshape(y, (outer, y.shape[axis], inner)) for y in (x, indices))
    return ops.reshape(ops.gather(x, indices, 1, elements=True), shape)


@operator("GatherND")
def gather_nd(x: Value, indices: Value, *, batch_dims: int = 0) -> Value:
    rows, picked, rest = _as_rows(x, indices, batch_dims)
    return ops.reshape(ops.gather(rows, picked), (*indices.shape[:-1], *rest))


@operator("ScatterElements", "Scatter")
def scatter_elements(
    x: Value, indices: Value, updates: Value, *, axis: int = 0, reduction: Reduction = "none"
) -> Value:
    return ops.scatter(x, indices, updates, axis, elements=True, add=reduction == "add")


@operator("ScatterND")
def scatter_nd(x: Value, indices: Value, updates: Value, *, reduction: Reduction = "none") -> Value:
    rows, picked, rest = _as_rows(x, indices, 0)
    if updates.shape != (*indices.shape[:-1], *rest):
        raise ValueError(f"updates {updates.shape} do not suit {x.shape} at {indices.shape}")
    updates = ops.reshape(updates, (picked.size, rows.shape[1]))
    return ops.reshape(ops.scatter(rows, picked, updates, add=reduction == "add"), x.shape)


def _as_rows(x: Value, indices: Value, batch_axes: int) -> tuple[Value, Value, Shape]:
    """`x` as a matrix, the rows of it that the tuples in `indices` name, and the shape of one."""
    count = indices.shape[-1] if 0 <= batch_axes < indices.ndim else -1
    end, batch = batch_axes + count, x.shape[:batch_axes]
    if count < 0 or end > x.ndim or indices.shape[:batch_axes] != batch:
        raise ValueError(f"indices of shape {indices.shape} do not suit shape {x.shape}")
    tuples = ops.reshape(
        indices, (math.prod(batch), math.prod(indices.shape[batch_axes:-1]), count)
    )

    def offsets(extent: int, axis: int) -> ir.Array:
        return np.arange(extent) * math.prod(x.shape[axis:end])

    # Looking each offset up checks every index against its own axis, and wraps negative ones.
    terms = [
        ops.gather(
            ir.constant(offsets(n, axis + 1), S64), ops.narrow(tuples, 2, axis - batch_axes, 1)
        )
        for axis, n in list(enumerate(x.shape))[batch_axes:end]
    ]
    if batch_axes or not count:
        starts = ir.constant(offsets(math.prod(batch), batch_axes).reshape(-1, 1, 1), S64)
        terms.append(ops.broadcast(starts, (*tuples.shape[:2], 1)))
    picked = functools.reduce(functools.partial(ops.binary, "add"), terms)
    rows = ops.reshape(x, (math.prod(x.shape[:end]), math.prod(x.shape[end:])))
    return rows, ops.reshape(picked, [picked.size]), x.shape[end:]


@operator("TensorScatter")
def scatter_into_cache(
    cache: Value,
    updates: Value,
    starts: Value | None = None,
    *,
    axis: int = -2,
    mode: Literal["linear", "circular"] = "linear",
) -> Value:
    axis = checked_axis(axis, cache)
    if updates.ndim != cache.ndim:
        raise ValueError(f"updates of shape {updates.shape} do not suit shape {cache.shape}")
    steps = np.arange(updates.shape[axis]).reshape(-1, *[1] * (cache.ndim - 1 - axis))
    places = ir.constant(steps, S64)
    if starts:
        places = ops.binary("add", ops.reshape(starts, (-1, *[1] * (cache.ndim - 1))), places)
    if mode == "circular":
        places = ops.binary("mod", places, cache.shape[axis])
    return ops.scatter(cache, ops.broadcast(places, updates.shape), updates, axis, elements=True)


@operator("OneHot")
def one_hot(indices: Value, depth: Value, values: Value, *, axis: int = -1, at: Context) -> Value:
    count, wanted = int(known(depth).item()), unsqueeze(ops.cast(indices, S64), axes=[axis])
    after = wanted.ndim - 1 - checked_axis(axis, wanted)
    places = np.arange(count).reshape(-1, *[1] * after)
    is_hot = ops.binary("eq", wanted, ir.constant(places, S64))
    if at.opset >= 11:
        is_hot = ops.binary(
            "or", is_hot, ops.binary("eq", wanted, ir.constant(places - count, S64))
        )
    return ops.where(is_hot, ops.narrow(values, 0, 1, 1), ops.narrow(values, 0, 0, 1))


@operator("Pad")
def pad(
    x: Value,
    given: Value | None = None,
    filler: Value | None = None,
    axes: Value | None = None,
    *,
    mode: Literal["constant", "reflect", "edge", "wrap"] = "constant",
    pads: Ints | None = None,
    value: float = 0,
) -> Value:
    amounts = ints(given, pads)
    chosen = [checked_axis(axis, x) for axis in ints(axes)] if axes else range(x.ndim)
    if len(amounts) != 2 * len(chosen):
        raise ValueError(f"the pads {amounts} are not two for each of {len(chosen)} axes")
    pairs = {axis: (amounts[n], amounts[n + len(chosen)]) for n, axis in enumerate(chosen)}
    padding = [pairs.get(axis, (0, 0)) for axis in range(x.ndim)]
    if mode != "constant":
        # What is cut off is not there to be repeated.
        x = ops.pad(x, [(min(before, 0), min(after, 0)) for before, after in padding])
        return ops.pad(x, [(max(before, 0), max(after, 0)) for before, after in padding], mode)
    if filler and filler.size and not filler.is_constant:
        is_inside = ops.pad(ops.broadcast(ir.constant(True), x.shape), padding)
        return ops.where(is_inside, ops.pad(x, padding), ops.reshape(filler, []))
    return ops.pad(x, padding, mode, known(filler).item() if filler and filler.size else value)


@operator("CenterCropPad")
def center_crop_pad(x: Value, shape: Value, *, axes: Ints | None = None) -> Value:
    padding, chosen = [(0, 0)] * x.ndim, range(x.ndim) if axes is None else axes
    if shape.size != len(chosen):
        raise ValueError(f"the shape {ints(shape)} does not have {len(chosen)} extents")
    for axis, extent in zip(chosen, ints(shape), strict=True):
        more = extent - x.shape[checked_axis(axis, x)]
        padding[axis] = (int(more / 2), more - int(more / 2))
    return ops.pad(x, padding)
