"""Launches of spirv/ops/lrn_across.cl."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

from ..._base.checks import INT32_MAX
from ..._layouts import CHANNEL_AXIS
from ..core.batches import batch_parts
from ..core.builder import (
    CPU_WIDTH,
    GPU_WIDTH,
    GROUP_SIZE,
    PREFETCH_BYTES,
    RESIDENT_ITEMS,
    WARP,
    Access,
    Builder,
    Unsuitable,
    traits,
)
from ..core.contracts import Call, limit
from ..core.space import NO_VIEW, Dim, Operand, View, axes_of, ceil_div, even_part, round_up, walk
from ..core.staging import SECTOR_BYTES, Pieces, stage
from ..movement import moves

MAX_REACH = limit("lrn_across", "MAX_REACH")
GPU_SEGMENT_VECTORS = 16
GPU_FEWEST_STAGED_PIXELS = 64
# A staged segment is short, which keeps what the device works on close together.
GPU_STAGED_SEGMENT_BYTES = 64
GPU_LINE_BYTES = 128
# NVIDIA's limits on registers, for windows up to the usual reach.
GPU_REGISTERS = 64
GPU_MARCHING_REGISTERS = 96
_USUAL_REACH = 2
CPU_SWEEP_PIXELS = limit("lrn_across", "SWEEP_PIXELS", "cpu")
CPU_ITEM_ELEMENTS = 32768
# Each channel costs a sweep some work, however few its pixels.
_CPU_FEWEST_PIXELS = 256


@dataclass(frozen=True)
class _Cut:
    """How the work-items cut up the lines of channels and the pixels."""

    call: Call
    segment_length: int
    segments: int
    pixel_items: int
    items: int
    ahead: int = 0
    group_size: int = GROUP_SIZE


def normalize_across(
    builder: Builder,
    dst: Operand,
    src: Operand,
    diff_dst: Operand | None,
    axes: tuple[int, ...],
    reach: int,
    response: Call,
) -> None:
    """LRN over `axes`, whose window is within `reach`; backward if there is a `diff_dst`."""
    width = builder.width
    count = dst.shape[CHANNEL_AXIS]
    if axes != (CHANNEL_AXIS,):
        raise Unsuitable("the window lies within a channel, not across channels")
    if reach > MAX_REACH:
        raise Unsuitable(f"the window reaches {reach} channels to a side, more than {MAX_REACH}")
    if dst.block % width and 1 < dst.block < count:
        raise Unsuitable(f"blocks of {dst.block} channels are shorter than a vector")

    tensors = [dst, src, diff_dst] if diff_dst else [dst, src]
    # Only a whole number of vectors can be taken as one line.
    is_packed = dst.strides[CHANNEL_AXIS] == 1 and dst.size % width != 0
    for part, *sources in batch_parts(builder, tensors, width if is_packed else 1):
        _launch(builder, part, sources, reach, response)


def _launch(
    builder: Builder, dst: Operand, sources: Sequence[Operand], reach: int, response: Call
) -> None:
    width = builder.width
    count, backward = dst.shape[CHANNEL_AXIS], len(sources) > 1
    line = dst.view([Dim(CHANNEL_AXIS, count)])
    pixels = dst.view([dim for dim in walk(dst) if dim.axis != CHANNEL_AXIS])
    packed = line.step == 1 and not line.terms and pixels.step == count and not pixels.terms
    # A GPU needs the flat line only for its alignment. A CPU also saves starting each pixel anew.
    pays = builder.target.has_simd or (count % width != 0 and dst.size % width == 0)
    flat = packed and pays and count <= INT32_MAX
    if flat:
        line, pixels = View.of([(dst.size, 1)]), NO_VIEW
    padded = dst.block % width == 0 and count % width != 0 and count > 1

    access = builder.access(dst, line, width, (pixels.step, *pixels.jumps), stored=True)
    if builder.target.has_teams:
        cut = _gpu_cut(builder, dst, line, pixels, backward=backward)
    elif pixels.step == 1 and not line.terms:
        access = Access.STREAMED if builder.streams(dst) else Access.RUN
        cut = _cpu_sweeps(builder, dst, line, pixels)
    else:
        cut = _cpu_marches(builder, dst, line, pixels)
    is_strided = access == Access.STRIDED and not line.terms
    by_lane = not builder.target.has_simd and is_strided and not padded
    is_tuned = builder.target.capability and reach <= _USUAL_REACH
    constants = {
        "LANES": width,
        "DATA": traits(line, access, dst.dtype, builder.step_to_fix(dst, line, access)),
        "PIXELS": traits(pixels),
        "BACKWARD": backward,
        "FLAT": flat,
        "WHOLE_PIXELS": flat and count % width == 0,
        "RAGGED": line.size % width != 0 and not padded,
        "PADDED": padded,
        "REGISTERS": _registers(cut, backward=backward, flat=flat) if is_tuned else 0,
        "SHORT_LINE": line.size if by_lane and line.size < width else 0,
        "TAIL": line.size % width if by_lane and line.size > width else 0,
    }
    params = {
        "pixels": pixels.struct(),
        "channels": line.struct(cut.ahead),
        "pixel_count": pixels.size,
        "line_length": line.size,
        "lane_channels": [lane % count for lane in range(width)],
        "span": dst.span,
        "image_pixels": pixels.stretch,
        "segment_length": cut.segment_length,
        **axes_of(segments=cut.segments, pixel_items=cut.pixel_items, channel_count=count),
    }
    pointers = dict(zip(("dst", "src", "diff_dst"), (dst, *sources), strict=False))
    call = cut.call + Call(constants, params, pointers)
    nbytes = dst.nbytes * (1 + len(sources))
    builder.launch_items("lrn_across", call + response, cut.items, nbytes, cut.group_size)
    if not padded or round_up(count, width) % dst.block:
        moves.zero_padding(builder, dst)


def _registers(cut: _Cut, *, backward: bool, flat: bool) -> int:
    """Beside the code that mends, NVIDIA's compiler would delay these kernels' loads or spill over
    a step in occupancy.
    """
    if "ONE_VECTOR" in cut.call.constants:
        return GPU_REGISTERS if backward and flat else 0
    if cut.call.constants["STAGE_PITCH"]:
        return 0 if backward else GPU_REGISTERS
    return GPU_MARCHING_REGISTERS if backward else 0


def _gpu_cut(builder: Builder, dst: Operand, line: View, pixels: View, *, backward: bool) -> _Cut:
    vectors, itemsize = ceil_div(line.size, GPU_WIDTH), dst.dtype.itemsize
    if line.step == 1 and not line.terms:
        call = Call({"ONE_VECTOR": True}) + stage()
        return _Cut(call, GPU_WIDTH, vectors, 1, vectors * pixels.size)
    image = pixels.stretch
    planar = pixels.step == 1 and image >= GPU_FEWEST_STAGED_PIXELS and builder.is_aligned(dst)
    # In 16 bits the backward pass is bound by its arithmetic, which staging would add to.
    staged = planar and line.step * itemsize % SECTOR_BYTES and (itemsize == 4 or not backward)
    longest = GPU_STAGED_SEGMENT_BYTES // (GPU_WIDTH * itemsize) * (1 + backward)
    affordable = max(
        vectors * pixels.size // (2 * builder.target.compute_units * RESIDENT_ITEMS), 1
    )
    length = even_part(vectors, min(affordable, longest if staged else GPU_SEGMENT_VECTORS))
    segments = ceil_div(vectors, length)
    if not staged:
        return _Cut(stage(), length * GPU_WIDTH, segments, pixels.size, segments * pixels.size)
    group_size = round_up(even_part(image, GROUP_SIZE), WARP)
    parts = ceil_div(image, group_size)
    items = segments * parts * group_size * (pixels.size // image)
    call = Call({"SHARERS": GPU_LINE_BYTES // itemsize}) + stage(
        Pieces(group_size, 2 * GPU_WIDTH * itemsize)
    )
    return _Cut(call, length * GPU_WIDTH, segments, parts, items, group_size=group_size)


def _cpu_sweeps(builder: Builder, dst: Operand, line: View, pixels: View) -> _Cut:
    stretch = pixels.stretch
    share = max(ceil_div(pixels.size, builder.cpu_items(1, 2 * dst.nbytes)), _CPU_FEWEST_PIXELS)
    most = ceil_div(min(share, CPU_SWEEP_PIXELS), CPU_WIDTH)
    length = CPU_WIDTH * even_part(ceil_div(stretch, CPU_WIDTH), most)
    segments = ceil_div(stretch, length)
    items = segments * (pixels.size // stretch)
    ahead = line.step * math.ceil(CPU_SWEEP_PIXELS / 2 / min(length, stretch))
    return _Cut(Call({"ALONG_PIXELS": True}) + stage(), length, segments, stretch, items, ahead)


def _cpu_marches(builder: Builder, dst: Operand, line: View, pixels: View) -> _Cut:
    share = min(ceil_div(dst.size, builder.cpu_items(4, 2 * dst.nbytes)), CPU_ITEM_ELEMENTS)
    length = round_up(min(line.size, share), CPU_WIDTH)
    segments, pixels_each = ceil_div(line.size, length), max(share // length, 1)
    # Each block of channels is a stream of its own, and together they must fit the cache.
    ahead = PREFETCH_BYTES // dst.dtype.itemsize // (4 if line.terms else 1)
    items = segments * ceil_div(pixels.size, pixels_each)
    return _Cut(stage(), length, segments, pixels_each, items, ahead)
