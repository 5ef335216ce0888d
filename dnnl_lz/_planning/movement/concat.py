"""Plans of concatenation."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from itertools import accumulate, pairwise

from ..._layouts import CHANNEL_AXIS
from ...dtypes import F16, F32, U8
from ..core.builder import CPU_WIDTH, PREFETCH_BYTES, Access, Builder, Unsuitable, traits
from ..core.contracts import Call, limit
from ..core.planner import Implementations
from ..core.space import Dim, Operand, axis_of, ceil_div, round_up, size_of, walk
from ..loops.map import Map
from . import moves
from .gather import copy, copy_channels
from .transpose import transpose

MAX_SOURCES = limit("concat", "MAX_SOURCES")

_CPU_BAND_ELEMENTS = 1 << 16
_CPU_SHORT_BAND = limit("concat", "SHORT_BAND_ELEMENTS", "cpu")
_CPU_SHORT_ROW = _CPU_SHORT_BAND // CPU_WIDTH
# Bits are moved as the first of these that divides all rows.
_UNITS = (F32, F16, U8)


def concat(axis: int, count: int) -> Implementations:
    """The ways to join the `count` items of the argument srcs along `axis`."""
    return (
        ("rows", partial(_concat_rows, axis=axis, count=count)),
        ("one_by_one", partial(_one_by_one, axis=axis, count=count)),
    )


def _sources(builder: Builder, count: int) -> list[Operand]:
    sources = (builder.operand("srcs", n) for n in range(count))
    return [source for source in sources if source.size]


def _concat_rows(builder: Builder, axis: int, count: int) -> None:
    """One kernel takes tensors that are rows of one type and one axis order."""
    dst, sources = builder.operand("dst"), _sources(builder, count)
    if any(source.dtype != dst.dtype for source in sources):
        raise Unsuitable(f"a source has another type than dst's {dst.dtype}")
    if any(source.block != dst.block for source in sources):
        raise Unsuitable("the channels of a source are not blocked as those of dst are")
    if axis == CHANNEL_AXIS and any(source.has_padding for source in sources[:-1]):
        raise Unsuitable(f"the channels of a source are no multiple of the block, {dst.block}")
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
        raise Unsuitable("a source has another layout than dst, or a tensor has gaps in its rows")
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
    starts = accumulate((source.shape[1] for source in sources), initial=0)
    parts = [
        {"start": start, "length": s.shape[1], "pitch": s.strides[0], "span": s.span}
        for start, s in zip(starts, sources, strict=False)
    ]
    own = Call(
        params={"row": axis_of(length), "count": len(sources), "sources": parts},
        pointers={"dst": dst, **{f"src{n}": source for n, source in enumerate(sources)}},
    )
    dims = [Dim(0, rows), Dim(1, length)]
    if not builder.target.has_teams:
        _launch_bands(builder, dst, dims, own)
        return
    sweep = Map(
        builder, "concat", [dst], [replace(dst, shape=(1, length))], prepared=True, dims=dims
    )
    aligned = (builder.aligned_lanes(s, [s.shape[1], s.strides[0]]) for s in sources)
    whole = math.gcd(*aligned) % sweep.lanes == 0
    own += Call({"SOURCES": len(sources), "WHOLE_VECTORS": whole})
    sweep.launch(sweep.argument("dst", dst, stored=True) + own, 2 * dst.nbytes)


def _launch_bands(builder: Builder, dst: Operand, dims: Sequence[Dim], own: Call) -> None:
    view = dst.view(dims)
    share, length = ceil_div(dst.size, builder.cpu_items(1, 2 * dst.nbytes)), dst.shape[1]
    band = round_up(min(share, _CPU_BAND_ELEMENTS), CPU_WIDTH)
    is_short = length <= _CPU_SHORT_ROW and view.step == 1 and not view.terms
    if is_short:
        unit = CPU_WIDTH * length
        band = min(round_up(share, unit), _CPU_SHORT_BAND // unit * unit)
    access = Access.STREAMED if builder.streams(dst) else Access.RUN
    if view.step != 1:
        access = Access.STRIDED
    ahead = PREFETCH_BYTES // dst.dtype.itemsize
    params = {"total": dst.size, "band_length": band, "dst": view.struct(ahead)}
    call = Call({"DST": traits(view, access, dst.dtype), "SHORT_ROWS": is_short}, params)
    builder.launch_items("concat", call + own, ceil_div(dst.size, band), 2 * dst.nbytes)


def _one_by_one(builder: Builder, axis: int, count: int) -> None:
    dst, start = builder.operand("dst"), 0
    for source in _sources(builder, count):
        stop = start + source.shape[axis]
        for first, end in pairwise(_cuts(dst, axis, start, stop)):
            _move(builder, dst.sliced(axis, first, end), source, axis, first - start)
        start = stop
    moves.zero_padding(builder, dst)


def _cuts(dst: Operand, axis: int, start: int, stop: int) -> list[int]:
    """The bounds of the parts from `start` to `stop`: whole blocks, and the rest around them."""
    block = dst.block if axis == CHANNEL_AXIS else 1
    inner = (cut for cut in (round_up(start, block), stop - stop % block) if start < cut < stop)
    return sorted({start, *inner, stop})


def _move(builder: Builder, dst: Operand, source: Operand, axis: int, first: int) -> None:
    """Fills `dst` from `source`, starting at `first` along `axis`."""
    end = first + dst.shape[axis]
    if axis == CHANNEL_AXIS and first % source.block:
        copy_channels(builder, dst, source, first)
        return
    part = source.sliced(axis, first, end)
    # Transposition goes by way of float32, which does not keep the bits of a shorter NaN.
    if dst.dtype != part.dtype or dst.dtype.itemsize != 2:
        with contextlib.suppress(Unsuitable):
            transpose(builder, *moves.as_bits(dst, part))
            return
    copy(builder, dst, part)
