"""The work of spirv/loops/gpu/resampling_loop.h."""

from __future__ import annotations

import math

import numpy as np

from ..._kernels.plan import ALIGNMENT
from ..core.builder import GROUP_SIZE, RESIDENT_ITEMS, WARP, Access
from ..core.cells import spatial_strides
from ..core.contracts import limit
from ..core.space import ceil_div, even_part, round_up
from ..core.staging import SECTOR_BYTES, Pieces
from .separable_work import MAX_TAPS, Problem, Work
from .taps import Taps

_STRIP_ROWS = 4
_UNSHARED_ROWS, _SHARED_ROWS = 2, 8
# With its padding, a stage stays within the 32 KiB of local memory that every device has.
_STAGE_BYTES = 31 << 10
_LINE_BYTES = 128
_CHUNK_VECTORS = 16
_HALVED_LANES = limit("resampling", "HALVED_LANES")


def gpu_work(problem: Problem) -> Work:
    """The best direction for the lanes, and strips of rows for the work-items."""
    work = _lanes(problem)
    height = problem.height
    advances = np.diff(height.firsts).clip(max=height.count)
    shares_rows = height.count > 1 and bool((advances < height.count).any())
    work.constants["PAIRS_ROWS"] = height.count in (2, MAX_TAPS) and not (advances % 2).any()
    work.constants["ALTERNATES"] = shares_rows and height.count <= MAX_TAPS
    # Long strips pay where a work-item has much to set up, and short ones keep memory in order.
    longest = _SHARED_ROWS if shares_rows else _UNSHARED_ROWS
    longest *= 1 + (work.accesses[1] == Access.STRIDED)
    _cut_into_strips(problem, work, longest)
    return work


def has_one_lane(problem: Problem) -> bool:
    """Whether no direction has room for vectors."""
    return _lanes(problem).lanes == 1


def _lanes(problem: Problem) -> Work:
    return _along_width(problem) or _along_pixel(problem) or _across_images(problem)


def _cut_into_strips(problem: Problem, work: Work, longest: int) -> None:
    height = problem.height
    row = work.minor * work.columns * work.chunks
    images = work.majors * problem.depth.outputs
    wanted_items = 2 * problem.builder.target.compute_units * RESIDENT_ITEMS
    most_rows = images * height.outputs * row // wanted_items
    most_rows = min(max(most_rows, _STRIP_ROWS), longest)
    work.group_size = GROUP_SIZE
    if _needs_stage(problem, work):
        group_strips = max(GROUP_SIZE // row, 1)
        bytes_each = work.lanes * problem.dst.dtype.itemsize
        most_rows = min(most_rows, _STAGE_BYTES // (bytes_each * group_strips * row))
        work.group_share = group_strips * row
        work.group_size = round_up(even_part(work.group_share, GROUP_SIZE), WARP)
        work.staged = Pieces(work.group_share * even_part(height.outputs, most_rows), bytes_each)
    work.strip_rows = even_part(height.outputs, most_rows)
    work.strips = ceil_div(height.outputs, work.strip_rows)
    work.groups = ceil_div(images * work.strips * row, work.group_share)


def _needs_stage(problem: Problem, work: Work) -> bool:
    """Whether single lanes would be stored in rows that end within a memory sector."""
    row_bytes = work.minor * work.columns * problem.dst.dtype.itemsize
    return (
        work.accesses[1] == Access.STRIDED
        and row_bytes % SECTOR_BYTES != 0
        and row_bytes * work.lanes <= _STAGE_BYTES
        and problem.dst_is_dense
        and problem.builder.is_aligned(problem.dst)
    )


def _scaling(width: Taps) -> tuple[str, int]:
    """Whether the taps are those of a doubled or a halved width, and the latter's phase."""
    outputs = np.arange(width.outputs)
    if width.outputs == 2 * width.extent and width.count <= 2:
        if np.array_equal(width.firsts, (outputs + 1 - width.count) // 2):
            return "DOUBLED", 0
    elif 2 * width.outputs == width.extent:
        phase = int(width.firsts[0])
        if -1 <= phase <= 3 - width.count and np.array_equal(width.firsts, 2 * outputs + phase):
            return "HALVED", phase
    return "ANY_SCALING", 0


def _along_width(problem: Problem) -> Work | None:
    """Lanes along a width that is doubled or halved, if all rows are aligned."""
    builder, width = problem.builder, problem.width
    scaling, phase = _scaling(width)
    lanes = _HALVED_LANES if scaling == "HALVED" else builder.full_lanes(problem.dst)
    row_bytes = width.outputs * problem.dst.dtype.itemsize
    if scaling == "ANY_SCALING" or row_bytes % SECTOR_BYTES:
        return None
    runs = lanes * width.extent // width.outputs, lanes
    for tensor, view, run in zip(problem.tensors, problem.views, runs, strict=True):
        *outer, step = spatial_strides(tensor)
        aligned = builder.aligned_lanes(tensor, [*outer, view.step, *view.jumps])
        if step != 1 or aligned < min(run, ALIGNMENT // tensor.dtype.itemsize):
            return None
    return Work(
        lanes,
        (Access.RUN, Access.RUN),
        (1, 1),
        problem.planes,
        1,
        columns=width.outputs // lanes,
        constants={"SCALING": scaling, "PHASE": phase},
    )


def _along_pixel(problem: Problem) -> Work | None:
    """Lanes along the planes of a pixel, if dst can take at least half a vector of them whole."""
    builder, (src_view, dst_view) = problem.builder, problem.views
    full = builder.full_lanes(*problem.tensors)
    aligned = builder.aligned_lanes(problem.dst, [*spatial_strides(problem.dst), *dst_view.jumps])
    lanes = math.gcd(full, aligned, problem.inner, src_view.stretch, dst_view.stretch)
    if dst_view.step != 1 or 2 * lanes < full:
        return None
    vectors = problem.inner // lanes
    # Neighbouring columns share taps, and a cache only if they are in one work-group.
    chunk = math.gcd(vectors, _CHUNK_VECTORS)
    if problem.width.count == 1 or chunk * lanes * problem.dst.dtype.itemsize < _LINE_BYTES:
        chunk = vectors
    loaded = builder.access(problem.src, src_view, lanes, spatial_strides(problem.src))
    return Work(
        lanes,
        (loaded, Access.RUN),
        (src_view.step, 1),
        problem.planes // problem.inner,
        problem.inner,
        columns=problem.width.outputs,
        minor=chunk,
        minor_pitch=lanes,
        chunks=vectors // chunk,
    )


def _across_images(problem: Problem) -> Work:
    """Lanes far apart, so that neighbouring work-items access neighbouring elements."""
    pitches = [pitch for view in problem.views for pitch in view.pitches]
    period = math.lcm(problem.inner, *pitches)
    periods, left_over = divmod(problem.planes, period)
    lanes = 1 if left_over else math.gcd(problem.builder.full_lanes(*problem.tensors), periods)
    distance = problem.planes // lanes
    src_step, dst_step = (
        distance * view.step + sum(distance // pitch * scale for pitch, scale in view.terms)
        for view in problem.views
    )
    return Work(
        lanes,
        (Access.STRIDED, Access.STRIDED),
        (src_step, dst_step),
        distance // problem.inner,
        problem.inner,
        columns=problem.width.outputs,
        minor=problem.inner,
    )
