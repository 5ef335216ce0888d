"""Launches of spirv/ops/transpose.cl."""

from __future__ import annotations

import math
from collections.abc import Sequence

from ..._layouts import CHANNEL_AXIS
from ...dtypes import F32
from ..core.builder import (
    CPU_WIDTH,
    GPU_WIDTH,
    GROUP_SIZE,
    PREFETCH_BYTES,
    Access,
    Builder,
    Unsuitable,
    traits,
)
from ..core.contracts import Call, limit
from ..core.space import (
    Dim,
    Operand,
    Struct,
    View,
    axes_of,
    ceil_div,
    power_of_two_above,
    round_up,
    size_of,
)

GPU_TILE_SIDE = 64
GPU_SHORTEST_SIDE = limit("transpose", "SHORTEST_SIDE")
# Rows that are not aligned end in parts of memory sectors, so they are written in longer pieces.
GPU_RAGGED_SIDE = 128
CPU_TILE_SIDE = 256
_CPU_STREAMED_SIDE = limit("transpose", "TILE_ELEMENTS", "cpu") // CPU_TILE_SIDE
CPU_ROWS_AHEAD = limit("transpose", "ROWS_AHEAD", "cpu")


def transpose(builder: Builder, dst: Operand, src: Operand) -> None:
    """Copies `src` to `dst`, whose innermost axis is another."""
    dims = [Dim(axis, extent) for axis, extent in enumerate(src.shape) if extent > 1]
    along = _contiguous(src, dims, _contiguous(dst, dims, [])[-1:])
    across = _contiguous(dst, dims, along)
    if not along or not across:
        raise Unsuitable("src and dst have the same innermost axis, or one has gaps along it")
    batch = [dim for dim in dims if dim not in along + across]
    batch.sort(key=dst.stride, reverse=True)

    src_views = src.view(along), src.view(across), src.view(batch)
    dst_views = dst.view(across), dst.view(along), dst.view(batch)
    tile_along, tile_across = _tile(builder, src_views[0], dst_views[0], dst.dtype.itemsize)
    dst_access = Access.STREAMED if builder.streams(dst) else Access.RUN
    if dst_access == Access.STREAMED and _reads_longer(src_views[0], dst_views[0]):
        tile_along, tile_across = CPU_TILE_SIDE, _CPU_STREAMED_SIDE
    constants = {
        "LANES": builder.width if builder.target.has_simd else 0,
        "SRC": traits(src_views[0], Access.RUN, src.dtype),
        "DST": traits(dst_views[0], dst_access, dst.dtype),
        "SRC_OTHER": traits(src_views[1]),
        "DST_OTHER": traits(dst_views[1]),
        "SRC_BATCH": traits(src_views[2]),
        "DST_BATCH": traits(dst_views[2]),
        "SRC_LANES": _lanes(builder, src, src_views, tile_along),
        "DST_LANES": _lanes(builder, dst, dst_views, tile_across),
        "TILE_ALONG": tile_along,
        "TILE_ACROSS": tile_across,
    }
    if builder.target.has_simd:
        constants |= {"JOINS_SRC": _joins(*src_views[:2]), "JOINS_DST": _joins(*dst_views[:2])}
    tiles = ceil_div(size_of(along), tile_along), ceil_div(size_of(across), tile_across)
    # A CPU prefetches the rows that it will turn next.
    ahead = CPU_ROWS_AHEAD * src_views[1].step
    ahead = PREFETCH_BYTES // src.dtype.itemsize if constants.get("JOINS_SRC") else ahead

    def side(own: View, other: View, batches: View) -> Struct:
        views = {"own": own, "other": other, "batch": batches}
        return {name: view.struct(ahead) for name, view in views.items()}

    params = {
        "src": side(*src_views),
        "dst": side(*dst_views),
        "along": size_of(along),
        "across": size_of(across),
        "batches": size_of(batch),
        **axes_of(tiles_along=tiles[0], tiles_across=tiles[1]),
    }
    call = Call(constants, params, {"dst": dst, "src": src})
    group_size = (GROUP_SIZE if builder.target.has_teams else 1, 1)
    groups = math.prod(tiles) * size_of(batch)
    builder.launch("transpose", call, groups, group_size, src.nbytes + dst.nbytes)


def _reads_longer(along: View, across: View) -> bool:
    """Short pieces of whole lines cost a CPU's streamed stores nothing, unlike its loads."""
    is_whole = across.stretch % CPU_WIDTH == 0 and across.stretch > _CPU_STREAMED_SIDE
    return is_whole and along.stretch >= CPU_TILE_SIDE


def _joins(row: View, rows: View) -> bool:
    """Whether rows that are shorter than a CPU's vector continue one another."""
    return rows.step == row.size < CPU_WIDTH and not row.terms and not rows.terms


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
    elements = builder.limit("transpose", "TILE_ELEMENTS")
    if not builder.target.has_teams:
        lengths = [min(view.size, *view.pitches, CPU_TILE_SIDE + 1) for view in (along, across)]
        short = min(round_up(min(lengths), CPU_WIDTH), CPU_TILE_SIDE)
        long = elements // short // CPU_WIDTH * CPU_WIDTH
    else:
        lengths = [along.size, across.size]
        short = min(max(power_of_two_above(min(lengths)), GPU_SHORTEST_SIDE), GPU_TILE_SIDE)
        long = elements // short
        ragged = across.size % GPU_WIDTH and across.size > GPU_TILE_SIDE
        if ragged and short == GPU_TILE_SIDE and itemsize == F32.itemsize:
            return elements // GPU_RAGGED_SIDE, GPU_RAGGED_SIDE
    return (short, long) if lengths[0] < lengths[1] else (long, short)


def _lanes(builder: Builder, tensor: Operand, views: Sequence[View], tile_side: int) -> int:
    own, *others = views
    if builder.target.has_simd:
        return math.gcd(builder.width, *own.pitches)
    strides = [*own.jumps, *(stride for view in others for stride in (view.step, *view.jumps))]
    aligned = builder.aligned_lanes(tensor, strides)
    return math.gcd(builder.full_lanes(tensor), aligned, own.stretch, tile_side)
