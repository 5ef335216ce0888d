"""Launches of spirv/resampling.cl."""

from __future__ import annotations

import enum
import math
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from ..plan import ALIGNMENT, Table
from .builder import (
    CPU_WIDTH,
    GROUP_SIZE,
    PREFETCH_BYTES,
    RESIDENT_ITEMS,
    Access,
    Builder,
    Call,
    Fields,
    form,
)
from .lookups import BUFFER_ELEMENTS, batch_rows, lookups
from .space import Dim, Operand, View, axis_fields, ceil_div, even_part, round_up, size_of, walk
from .staging import SECTOR_BYTES, UNSTAGED, Pieces, stage
from .taps import Taps

MAX_TAPS = 4

_FIRST_SPATIAL_AXIS = 2
_ABSENT = Taps.picking(1, np.zeros(1, np.int64))
_GPU_STRIP_ROWS = range(4, 17)
_GPU_STAGE_BYTES = 32 << 10
_GPU_LINE_BYTES = 128
_GPU_CHUNK_VECTORS = 16
_SUB_GROUP_SIZE = 32
_HALVED_LANES = 4
_CPU_ITEM_ELEMENTS = 1 << 16
_CPU_LOOKUP_TAPS = 1 << 20


class _Weighing(enum.IntEnum):
    PICKED = 0
    WEIGHTED = 1
    MASKED = 2


class _Scaling(enum.IntEnum):
    ANY = 0
    DOUBLED = 1
    HALVED = 2


@dataclass
class _Work:
    """How a launch is cut up, in the terms of spirv/common/resampling.h."""

    lanes: int
    accesses: tuple[Access, Access]
    lane_steps: tuple[int, int]
    majors: int
    major_pitch: int
    columns: int = 1
    minor: int = 1
    minor_pitch: int = 1
    chunks: int = 1
    strips: int = 1
    strip_rows: int = 1
    group_share: int = GROUP_SIZE
    groups: int = 1
    group_size: int = 1
    staged: Pieces = UNSTAGED
    lookups: Table | None = None
    constants: dict[str, int] = field(default_factory=dict)


class _Problem:
    """The tensors as planes of three spatial axes, with the taps along those."""

    def __init__(self, builder: Builder, dst: Operand, src: Operand, taps: Sequence[Taps]) -> None:
        self.builder, self.dst, self.src = builder, dst, src
        self.tensors = src, dst
        self.taps = [_ABSENT] * (3 - len(taps)) + list(taps)
        self.depth, self.height, self.width = self.taps
        dims = walk(dst, [src])
        self.plane_dims = [dim for dim in dims if dim.axis < _FIRST_SPATIAL_AXIS]
        self.planes = size_of(self.plane_dims)
        self.views = src.view(self.plane_dims), dst.view(self.plane_dims)
        spatial = [n for n, dim in enumerate(dims) if dim.axis >= _FIRST_SPATIAL_AXIS]
        # The planes of one pixel, which lie within the spatial axes in dst.
        self.inner = size_of(dims[max(spatial, default=0) + 1 :])

    def strides(self, tensor: Operand) -> list[int]:
        """Those of the three spatial axes."""
        axes = range(_FIRST_SPATIAL_AXIS, len(tensor.shape))
        return [0] * (3 - len(axes)) + [tensor.stride(Dim(axis, 1)) for axis in axes]

    def pixel_view(self, tensor: Operand, first_axis: int) -> View:
        """The offsets within a pixel and along the spatial axes from `first_axis` on."""
        planes = tensor.view(self.plane_dims)
        extents = [1] * (5 - len(tensor.shape)) + list(tensor.shape[_FIRST_SPATIAL_AXIS:])
        loops = list(zip(extents, self.strides(tensor), strict=True))[first_axis:]
        step = planes.step if planes.stretch % self.inner == 0 else 0
        return View.of([(self.inner, step), *reversed(loops)])

    @property
    def dst_is_dense(self) -> bool:
        """Whether dst is majors, spatial axes and inner planes, in that order and with no gap."""
        image = self.pixel_view(self.dst, 0)
        whole = self.dst.view(walk(self.dst, [self.src]))
        return _is_run(image) and _is_run(whole)

    @property
    def weighing(self) -> _Weighing:
        """The least arithmetic that the taps allow."""
        if all(taps.only_picks for taps in self.taps):
            return _Weighing.PICKED
        has_zeros = not all(taps.weights.all() for taps in self.taps)
        return _Weighing.MASKED if has_zeros else _Weighing.WEIGHTED


def resample(builder: Builder, dst: Operand, src: Operand, taps: Sequence[Taps]) -> None:
    """Filters each spatial axis of `src` by its `taps`."""
    problem = _Problem(builder, dst, src, taps)
    work = _cpu_work(problem) if builder.is_cpu else _gpu_work(problem)
    constants = {
        "LANES": work.lanes,
        "SRC": form(View.of([]), work.accesses[0], src.dtype),
        "DST": form(View.of([]), work.accesses[1], dst.dtype),
        "SRC_PLANES": form(problem.views[0]),
        "DST_PLANES": form(problem.views[1]),
        "WEIGHING": problem.weighing,
        "HAS_DEPTH": problem.depth is not _ABSENT,
        "TAPS_H": problem.height.count * (problem.height.count <= MAX_TAPS),
        "TAPS_W": problem.width.count * (problem.width.count <= MAX_TAPS),
        **work.constants,
    }
    fields: Fields = ()
    extents = [t.extent for t in problem.taps], [t.outputs for t in problem.taps]
    for n, tensor in enumerate(problem.tensors):
        fields += problem.views[n].fields(PREFETCH_BYTES // tensor.dtype.itemsize)
        fields += (work.lane_steps[n], *problem.strides(tensor), *extents[n], tensor.span)
    start = 0
    for axis in problem.taps:
        fields += (start, axis.pitch, axis.count)
        start += axis.pitch * (1 + axis.count)
    for extent in (work.minor, work.columns, work.chunks, work.strips, problem.depth.outputs):
        fields += axis_fields(extent)
    fields += (work.majors, work.minor_pitch, work.major_pitch, work.strip_rows, work.group_share)
    table = Table(b"".join(axis.table() for axis in problem.taps))
    call = stage(work.staged) + Call(
        constants, fields, (dst.pointer, src.pointer, table, work.lookups)
    )
    builder.launch("resampling", call, work.groups, (work.group_size, 1), src.nbytes + dst.nbytes)


def _is_run(view: View) -> bool:
    return view.size == 1 or (view.step == 1 and not view.terms)


def _cpu_work(problem: _Problem) -> _Work:
    return _cpu_batches(problem) or _cpu_pixels(problem)


def _cpu_item_rows(problem: _Problem, rows: int, row_elements: int) -> int:
    """Enough rows for a work-item to pay, while all threads get some."""
    share = ceil_div(rows, 4 * problem.builder.compute_units)
    return min(ceil_div(_CPU_ITEM_ELEMENTS, row_elements), share)


def _cpu_batches(problem: _Problem) -> _Work | None:
    """Rows that go through a buffer, if they are contiguous and their pixels are short."""
    inner, width = problem.inner, problem.width
    length = width.extent * inner
    too_long = length > BUFFER_ELEMENTS or width.weights.size * inner > _CPU_LOOKUP_TAPS
    contiguous = problem.dst_is_dense and _is_run(problem.pixel_view(problem.src, 2))
    if inner >= CPU_WIDTH or too_long or not contiguous:
        return None
    majors = problem.planes // inner
    rows = majors * problem.depth.outputs * problem.height.outputs
    batch = min(batch_rows(length, width.outputs * inner), rows)
    windows, table = lookups(width, inner, batch)
    share = round_up(_cpu_item_rows(problem, rows, max(length, width.outputs * inner)), batch)
    stored = Access.STREAMED if problem.builder.streams(problem.dst) else Access.RUN
    return _Work(
        CPU_WIDTH,
        (Access.RUN, stored),
        (1, 1),
        majors,
        inner,
        strips=problem.height.outputs,
        strip_rows=batch,
        group_share=share,
        groups=ceil_div(rows, share),
        lookups=table,
        constants={"IN_BATCHES": True, "WINDOWS": windows, "IS_RAGGED": length % CPU_WIDTH != 0},
    )


def _cpu_pixels(problem: _Problem) -> _Work:
    src_view, dst_view = problem.views
    even = math.gcd(src_view.stretch, dst_view.stretch)
    planes = math.gcd(even, problem.inner if problem.inner > 1 else CPU_WIDTH)
    loaded = Access.RUN if src_view.step == 1 else Access.STRIDED
    stored = Access.RUN if dst_view.step == 1 else Access.STRIDED
    if stored == Access.RUN and problem.builder.streams(problem.dst):
        stored = Access.STREAMED
    images, height = problem.planes // planes * problem.depth.outputs, problem.height.outputs
    row = planes * max(problem.width.extent, problem.width.outputs)
    strip_rows = even_part(height, _cpu_item_rows(problem, images * height, row))
    strips = ceil_div(height, strip_rows)
    return _Work(
        CPU_WIDTH,
        (loaded, stored),
        (src_view.step, dst_view.step),
        problem.planes // planes,
        planes,
        strips=strips,
        strip_rows=strip_rows,
        groups=images * strips,
        constants={"IS_RAGGED": planes % CPU_WIDTH != 0},
    )


def _gpu_work(problem: _Problem) -> _Work:
    work = _along_width(problem) or _along_pixel(problem) or _across_images(problem)
    height = problem.height
    advances = np.diff(height.firsts).clip(max=height.count)
    work.constants["PAIRS_ROWS"] = height.count in (2, MAX_TAPS) and not (advances % 2).any()

    row = work.minor * work.columns * work.chunks
    images = work.majors * problem.depth.outputs
    wanted_items = 2 * problem.builder.compute_units * RESIDENT_ITEMS
    most_rows = images * height.outputs * row // wanted_items
    most_rows = min(max(most_rows, _GPU_STRIP_ROWS[0]), _GPU_STRIP_ROWS[-1])
    work.group_size = GROUP_SIZE
    if _needs_stage(problem, work):
        group_strips = max(GROUP_SIZE // row, 1)
        bytes_each = work.lanes * problem.dst.dtype.itemsize
        most_rows = min(most_rows, _GPU_STAGE_BYTES // (bytes_each * group_strips * row))
        work.group_share = group_strips * row
        work.group_size = round_up(even_part(work.group_share, GROUP_SIZE), _SUB_GROUP_SIZE)
        work.staged = Pieces(work.group_share * even_part(height.outputs, most_rows), bytes_each)
    work.strip_rows = even_part(height.outputs, most_rows)
    work.strips = ceil_div(height.outputs, work.strip_rows)
    work.groups = ceil_div(images * work.strips * row, work.group_share)
    return work


def _needs_stage(problem: _Problem, work: _Work) -> bool:
    """Whether single lanes would be stored in rows that end within a memory sector."""
    row_bytes = work.minor * work.columns * problem.dst.dtype.itemsize
    return (
        work.accesses[1] == Access.STRIDED
        and row_bytes % SECTOR_BYTES != 0
        and row_bytes * work.lanes <= _GPU_STAGE_BYTES
        and problem.dst_is_dense
        and problem.builder.is_aligned(problem.dst)
    )


def _scaling(width: Taps) -> tuple[_Scaling, int]:
    """Whether the taps are those of a doubled or a halved width, and the latter's phase."""
    outputs = np.arange(width.outputs)
    if width.outputs == 2 * width.extent and width.count <= 2:
        if np.array_equal(width.firsts, (outputs + 1 - width.count) // 2):
            return _Scaling.DOUBLED, 0
    elif 2 * width.outputs == width.extent:
        phase = int(width.firsts[0])
        if -1 <= phase <= 3 - width.count and np.array_equal(width.firsts, 2 * outputs + phase):
            return _Scaling.HALVED, phase
    return _Scaling.ANY, 0


def _along_width(problem: _Problem) -> _Work | None:
    """Lanes along a width that is doubled or halved, if all rows are aligned."""
    builder, width = problem.builder, problem.width
    scaling, phase = _scaling(width)
    lanes = _HALVED_LANES if scaling == _Scaling.HALVED else builder.full_lanes(problem.dst)
    row_bytes = width.outputs * problem.dst.dtype.itemsize
    if scaling == _Scaling.ANY or row_bytes % SECTOR_BYTES:
        return None
    runs = lanes * width.extent // width.outputs, lanes
    for tensor, view, run in zip(problem.tensors, problem.views, runs, strict=True):
        *outer, step = problem.strides(tensor)
        aligned = builder.aligned_lanes(tensor, [*outer, view.step, *view.jumps])
        if step != 1 or aligned < min(run, ALIGNMENT // tensor.dtype.itemsize):
            return None
    return _Work(
        lanes,
        (Access.RUN, Access.RUN),
        (1, 1),
        problem.planes,
        1,
        columns=width.outputs // lanes,
        constants={"SCALING": scaling, "PHASE": phase},
    )


def _along_pixel(problem: _Problem) -> _Work | None:
    """Lanes along the planes of a pixel, if dst can take at least half a vector of them whole."""
    builder, (src_view, dst_view) = problem.builder, problem.views
    full = builder.full_lanes(*problem.tensors)
    aligned = builder.aligned_lanes(problem.dst, [*problem.strides(problem.dst), *dst_view.jumps])
    lanes = math.gcd(full, aligned, problem.inner, src_view.stretch, dst_view.stretch)
    if dst_view.step != 1 or 2 * lanes < full:
        return None
    vectors = problem.inner // lanes
    # Neighbouring columns share taps, and a cache only if they are in one work-group.
    chunk = math.gcd(vectors, _GPU_CHUNK_VECTORS)
    if problem.width.count == 1 or chunk * lanes * problem.dst.dtype.itemsize < _GPU_LINE_BYTES:
        chunk = vectors
    loaded = builder.access(problem.src, src_view, lanes, problem.strides(problem.src))
    return _Work(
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


def _across_images(problem: _Problem) -> _Work:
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
    return _Work(
        lanes,
        (Access.STRIDED, Access.STRIDED),
        (src_step, dst_step),
        distance // problem.inner,
        problem.inner,
        columns=problem.width.outputs,
        minor=problem.inner,
    )
