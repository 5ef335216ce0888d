"""Launches of spirv/transpose.cl."""

from __future__ import annotations

import math
from collections.abc import Sequence

from ..._layouts import CHANNEL_AXIS
from ...dtypes import F32
from ..core.builder import CPU_WIDTH, GPU_WIDTH, GROUP_SIZE, Access, Builder, Call, Unsuitable, form
from ..core.space import (
    Dim,
    Operand,
    View,
    axis_fields,
    ceil_div,
    power_of_two_above,
    round_up,
    size_of,
)

GPU_TILE_ELEMENTS = 4096
GPU_TILE_SIDE = 64
GPU_SHORTEST_SIDE = 4
# Rows that are not aligned end in parts of memory sectors, so they are written in longer pieces.
GPU_RAGGED_SIDE = 128
CPU_TILE_ELEMENTS = 16384
CPU_TILE_SIDE = 256


def transpose(builder: Builder, dst: Operand, src: Operand) -> None:
    """Copies `src` to `dst`, whose innermost axis is another."""
    dims = [Dim(axis, extent) for axis, extent in enumerate(src.shape) if extent > 1]
    along = _contiguous(src, dims, _contiguous(dst, dims, [])[-1:])
    across = _contiguous(dst, dims, along)
    if not along or not across:
        raise Unsuitable("the layouts have no two different contiguous innermost axes")
    batch = [dim for dim in dims if dim not in along + across]
    batch.sort(key=dst.stride, reverse=True)

    src_views = src.view(along), src.view(across), src.view(batch)
    dst_views = dst.view(across), dst.view(along), dst.view(batch)
    tile_along, tile_across = _tile(builder, src_views[0], dst_views[0], dst.dtype.itemsize)
    dst_access = Access.STREAMED if builder.streams(dst) else Access.RUN
    constants = {
        "LANES": CPU_WIDTH * builder.is_cpu,
        "SRC": form(src_views[0], Access.RUN, src.dtype),
        "DST": form(dst_views[0], dst_access, dst.dtype),
        "SRC_OTHER": form(src_views[1]),
        "DST_OTHER": form(dst_views[1]),
        "SRC_BATCH": form(src_views[2]),
        "DST_BATCH": form(dst_views[2]),
        "SRC_LANES": _lanes(builder, src, src_views, tile_along),
        "DST_LANES": _lanes(builder, dst, dst_views, tile_across),
        "TILE_ALONG": tile_along,
        "TILE_ACROSS": tile_across,
    }
    tiles = ceil_div(size_of(along), tile_along), ceil_div(size_of(across), tile_across)
    # A CPU prefetches the rows that it will turn next.
    ahead = 8 * src_views[1].step
    fields = (
        *(field for view in (*src_views, *dst_views) for field in view.fields(ahead)),
        *(size_of(along), size_of(across), size_of(batch)),
        *axis_fields(tiles[0]),
        *axis_fields(tiles[1]),
    )
    call = Call(constants, fields, (dst.pointer, src.pointer))
    group_size = (1 if builder.is_cpu else GROUP_SIZE, 1)
    groups = math.prod(tiles) * size_of(batch)
    builder.launch("transpose", call, groups, group_size, src.nbytes + dst.nbytes)


def _contiguous(tensor: Operand, dims: Sequence[Dim], stop: Sequence[Dim]) -> list[Dim]:
    """The innermost axes that `tensor` has in one piece, up to any in `stop`; outermost first."""
    found: list[Dim] = []
    for dim in sorted(dims, key=tensor.stride):
        if dim in stop or tensor.stride(dim) != size_of(found):
            break
        found.insert(0, dim)
        if dim.axis == CHANNEL_AXIS and tensor.block > 1:
            break
    return found


def _tile(builder: Builder, along: View, across: View, itemsize: int) -> tuple[int, int]:
    """A square tile, or a longer one where one side is short."""
    if builder.is_cpu:
        elements = CPU_TILE_ELEMENTS
        lengths = [min(view.size, *view.pitches, CPU_TILE_SIDE + 1) for view in (along, across)]
        short = min(round_up(min(lengths), CPU_WIDTH), CPU_TILE_SIDE)
        long = elements // short // CPU_WIDTH * CPU_WIDTH
    else:
        elements, lengths = GPU_TILE_ELEMENTS, [along.size, across.size]
        short = min(max(power_of_two_above(min(lengths)), GPU_SHORTEST_SIDE), GPU_TILE_SIDE)
        long = elements // short
        ragged = across.size % GPU_WIDTH and across.size > GPU_TILE_SIDE
        if ragged and short == GPU_TILE_SIDE and itemsize == F32.itemsize:
            return elements // GPU_RAGGED_SIDE, GPU_RAGGED_SIDE
    return (short, long) if lengths[0] < lengths[1] else (long, short)


def _lanes(builder: Builder, tensor: Operand, views: Sequence[View], tile_side: int) -> int:
    own, *others = views
    if builder.is_cpu:
        return math.gcd(CPU_WIDTH, *own.pitches)
    strides = [*own.jumps, *(stride for view in others for stride in (view.step, *view.jumps))]
    aligned = builder.aligned_lanes(tensor, strides)
    return math.gcd(builder.full_lanes(tensor), aligned, own.stretch, tile_side)
