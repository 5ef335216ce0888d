"""Launches of spirv/concat.cl, for tensors that are rows of one type and one axis order."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from itertools import accumulate

from ..._layouts import CHANNEL_AXIS
from ...dtypes import F16, F32, U8
from ..core.builder import (
    CPU_WIDTH,
    PREFETCH_BYTES,
    Access,
    Builder,
    Call,
    Fields,
    Unsuitable,
    form,
)
from ..core.space import Dim, Operand, axis_fields, ceil_div, round_up, size_of, walk
from ..loops.map import Map

MAX_SOURCES = 16

_CPU_BAND_ELEMENTS = 1 << 16
# Bits are moved as the first of these that divides all rows.
_UNITS = (F32, F16, U8)


def join(builder: Builder, dst: Operand, sources: Sequence[Operand], axis: int) -> None:
    """Copies `sources`, none of them empty, one after the other along `axis` of `dst`."""
    if any(source.dtype != dst.dtype for source in sources):
        raise Unsuitable("the types differ")
    if any(source.block != dst.block for source in sources):
        raise Unsuitable("the tensors are not blocked alike")
    if axis == CHANNEL_AXIS and any(source.has_padding for source in sources[:-1]):
        raise Unsuitable("a source ends within a block of channels")
    dst, *sources = map(_unblocked, (dst, *sources))
    dims = walk(dst)
    split = next((n for n, dim in enumerate(dims) if dim.axis == axis), 0)
    dst, *sources = _in_widest_unit(
        builder, [_as_matrix(tensor, dims[:split], dims[split:]) for tensor in (dst, *sources)]
    )
    start = 0
    for first in range(0, len(sources), MAX_SOURCES):
        group = sources[first : first + MAX_SOURCES]
        stop = start + sum(source.shape[1] for source in group)
        _launch(builder, dst.sliced(1, start, stop), group)
        start = stop


def _unblocked(tensor: Operand) -> Operand:
    """`tensor` with its blocks as channels, and their lanes as a last axis."""
    if tensor.block == 1:
        return tensor
    batch, channels, *spatial = tensor.shape
    shape = (batch, ceil_div(channels, tensor.block), *spatial, tensor.block)
    return Operand(tensor.pointer, tensor.dtype, shape, (*tensor.strides, 1))


def _as_matrix(tensor: Operand, outer: Sequence[Dim], inner: Sequence[Dim]) -> Operand:
    own = [dim._replace(extent=tensor.shape[dim.axis]) for dim in inner]
    rows, row = tensor.view(outer), tensor.view(own)
    if rows.terms or row.terms or (row.step != 1 and row.size > 1):
        raise Unsuitable("a tensor is not made of evenly spaced, contiguous rows in dst's order")
    return Operand(tensor.pointer, tensor.dtype, (size_of(outer), row.size), (rows.step, 1))


def _in_widest_unit(builder: Builder, matrices: Sequence[Operand]) -> list[Operand]:
    itemsize = matrices[0].dtype.itemsize
    common = min(builder.aligned_lanes(m, [m.shape[1], m.strides[0]]) for m in matrices)
    unit = next(unit for unit in _UNITS if unit.itemsize <= common * itemsize)
    factor = unit.itemsize // itemsize
    return [
        Operand(m.pointer, unit, (m.shape[0], m.shape[1] // factor), (m.strides[0] // factor, 1))
        for m in matrices
    ]


def _launch(builder: Builder, dst: Operand, sources: Sequence[Operand]) -> None:
    rows, length = dst.shape
    fields: Fields = (*axis_fields(length), len(sources))
    starts = accumulate((source.shape[1] for source in sources), initial=0)
    for start, source in zip(starts, sources, strict=False):
        fields += (start, source.shape[1], source.strides[0], source.span)
    unused = MAX_SOURCES - len(sources)
    pointers = (dst.pointer, *(source.pointer for source in sources), *[None] * unused)
    own = Call({}, fields + (0, 0, 0, 0) * unused, pointers)
    dims = [Dim(0, rows), Dim(1, length)]
    if builder.is_cpu:
        _launch_bands(builder, dst, dims, own)
        return
    sweep = Map(builder, [dst], [replace(dst, shape=(1, length))], prepared=True, dims=dims)
    aligned = (builder.aligned_lanes(s, [s.shape[1], s.strides[0]]) for s in sources)
    dst_form, view = sweep.bind(dst, stored=True)
    whole = math.gcd(*aligned) % sweep.lanes == 0
    constants = {"DST": dst_form, "SOURCES": len(sources), "WHOLE_VECTORS": whole}
    sweep.launch("concat", Call(constants, view) + own, 2 * dst.nbytes)


def _launch_bands(builder: Builder, dst: Operand, dims: Sequence[Dim], own: Call) -> None:
    view = dst.view(dims)
    share = ceil_div(dst.size, builder.compute_units)
    band = round_up(min(share, _CPU_BAND_ELEMENTS), CPU_WIDTH)
    access = Access.STREAMED if builder.streams(dst) else Access.RUN
    if view.step != 1:
        access = Access.STRIDED
    ahead = PREFETCH_BYTES // dst.dtype.itemsize
    call = Call({"DST": form(view, access, dst.dtype)}, (dst.size, band, *view.fields(ahead)))
    builder.launch_items("concat", call + own, ceil_div(dst.size, band), 2 * dst.nbytes)
