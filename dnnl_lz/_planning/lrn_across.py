"""Launches of spirv/lrn_across.cl."""

from __future__ import annotations

import math
from dataclasses import dataclass

from .._checks import INT32_MAX
from .._layouts import CHANNEL_AXIS
from . import moves
from .builder import (
    CPU_WIDTH,
    GPU_WIDTH,
    PREFETCH_BYTES,
    RESIDENT_ITEMS,
    Access,
    Builder,
    Call,
    Unsuitable,
    form,
    pointer,
)
from .space import Dim, Operand, View, axis_fields, ceil_div, even_part, round_up, walk

MAX_REACH = 4
GPU_SEGMENT_VECTORS = 16
GPU_PREFETCH_CHANNELS = 24
CPU_SWEEP_PIXELS = 1024
CPU_ITEM_ELEMENTS = 32768


@dataclass(frozen=True)
class _Cut:
    """How the work-items cut up the lines of channels and the pixels."""

    constants: dict[str, int]
    segment_length: int
    segments: int
    pixel_items: int
    items: int
    ahead: int = 0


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
    width = CPU_WIDTH if builder.is_cpu else GPU_WIDTH
    count = dst.shape[CHANNEL_AXIS]
    if axes != (CHANNEL_AXIS,):
        raise Unsuitable("the window is not across channels")
    if reach > MAX_REACH:
        raise Unsuitable(f"the window reaches more than {MAX_REACH} channels to a side")
    if dst.block % width and 1 < dst.block < count:
        raise Unsuitable(f"blocks of {dst.block} channels are shorter than a vector")

    line = dst.view([Dim(CHANNEL_AXIS, count)])
    pixels = dst.view([dim for dim in walk(dst) if dim.axis != CHANNEL_AXIS])
    packed = line.step == 1 and not line.terms and pixels.step == count and not pixels.terms
    # A GPU needs the flat line only for its alignment. A CPU also saves starting each pixel anew.
    pays = builder.is_cpu or (count % width != 0 and dst.size % width == 0)
    flat = packed and pays and width <= count <= INT32_MAX
    if flat:
        line, pixels = View.of([(dst.size, 1)]), View.of([])
    padded = dst.block % width == 0 and count % width != 0

    access = builder.access(dst, line, width, (pixels.step, *pixels.jumps), stored=True)
    if not builder.is_cpu:
        cut = _gpu_cut(builder, line, pixels)
    elif pixels.step == 1 and not line.terms:
        access = Access.STREAMED if builder.streams(dst) else Access.RUN
        cut = _cpu_sweeps(line, pixels)
    else:
        cut = _cpu_marches(dst, line, pixels)
    constants = {
        "LANES": width,
        "DATA": form(line, access, dst.dtype),
        "PIXELS": form(pixels),
        "BACKWARD": diff_dst is not None,
        "FLAT": flat,
        "RAGGED": line.size % width != 0 and not padded,
        "PADDED": padded,
        **cut.constants,
    }
    fields = (
        *pixels.fields(),
        *line.fields(cut.ahead),
        *(pixels.size, line.size, dst.span, cut.segment_length),
        *(*axis_fields(cut.segments), *axis_fields(cut.pixel_items), *axis_fields(count)),
    )
    call = Call(constants, fields, tuple(map(pointer, (dst, src, diff_dst))))
    builder.launch_items(
        "lrn_across", call + response, cut.items, dst.nbytes * (3 if diff_dst else 2)
    )
    if not padded or round_up(count, width) % dst.block:
        moves.zero_padding(builder, dst)


def _gpu_cut(builder: Builder, line: View, pixels: View) -> _Cut:
    vectors = ceil_div(line.size, GPU_WIDTH)
    one_vector = line.step == 1 and not line.terms
    affordable = max(vectors * pixels.size // (builder.compute_units * RESIDENT_ITEMS), 1)
    length = 1 if one_vector else even_part(vectors, min(affordable, GPU_SEGMENT_VECTORS))
    segments = ceil_div(vectors, length)
    constants = {
        "ONE_VECTOR": one_vector,
        "PREFETCH_DISTANCE": GPU_PREFETCH_CHANNELS if line.step > 1 else 0,
    }
    return _Cut(constants, length * GPU_WIDTH, segments, pixels.size, segments * pixels.size)


def _cpu_sweeps(line: View, pixels: View) -> _Cut:
    stretch = pixels.stretch
    length = CPU_WIDTH * even_part(ceil_div(stretch, CPU_WIDTH), CPU_SWEEP_PIXELS // CPU_WIDTH)
    segments = ceil_div(stretch, length)
    items = segments * (pixels.size // stretch)
    ahead = line.step * math.ceil(CPU_SWEEP_PIXELS / 2 / min(length, stretch))
    return _Cut({"ALONG_PIXELS": True}, length, segments, stretch, items, ahead)


def _cpu_marches(dst: Operand, line: View, pixels: View) -> _Cut:
    length = min(round_up(line.size, CPU_WIDTH), CPU_ITEM_ELEMENTS)
    segments, pixels_each = ceil_div(line.size, length), CPU_ITEM_ELEMENTS // length
    # Each block of channels is a stream of its own, and together they must fit the cache.
    ahead = PREFETCH_BYTES // dst.dtype.itemsize // (4 if line.terms else 1)
    items = segments * ceil_div(pixels.size, pixels_each)
    return _Cut({}, length, segments, pixels_each, items, ahead)
