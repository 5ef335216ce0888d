"""How the GPU schedule covers pooling over windows."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from ..._kernels.plan import ALIGNMENT
from ..._layouts import CHANNEL_AXIS
from ...dtypes import F32
from ..core.builder import GPU_WIDTH, GROUP_SIZE, RESIDENT_ITEMS, Builder
from ..core.cells import fixes_order, spatial_strides
from ..core.contracts import Call
from ..core.space import Dim, Operand, ceil_div, even_part, size_of
from ..core.staging import UNSTAGED, Pieces, stage
from .sliding_problem import Footprint, Grid, Job, Planes, Pooling

# Shorter runs of channels are better read across planes.
GPU_SHORTEST_RUN_BYTES = 8
GPU_FEWEST_COLUMNS = 3
GPU_PAIRED_IMAGES = 2
GPU_STRIP_ROWS = 4
GPU_STAGED_ROWS = 6


class Tuning(NamedTuple):
    """The most that a work-item or a work-group takes on.

    Stores that are spread far apart slow memory down, which limits 32-bit elements. Smaller ones
    are bound by instructions, so they gain more from what neighbours share.
    """

    columns: int
    column_rows: int
    batch_rows: int
    paired_rows: int
    staged_paired_rows: int
    stage_bytes: int


GPU_FOR_WORDS = Tuning(
    columns=5, column_rows=2, batch_rows=3, paired_rows=2, staged_paired_rows=4, stage_bytes=30000
)
GPU_FOR_SMALLER = Tuning(
    columns=8, column_rows=3, batch_rows=5, paired_rows=4, staged_paired_rows=6, stage_bytes=46000
)


def _tuning(tensor: Operand) -> Tuning:
    return GPU_FOR_SMALLER if tensor.dtype.itemsize < F32.itemsize else GPU_FOR_WORDS


def channel_lanes(builder: Builder, problem: Pooling, planes: Planes) -> int:
    """The lanes of an aligned vector of the `minor` planes, or 1 if none is worth having."""
    image = problem.image
    view = image.view(planes.dims)
    aligned = builder.aligned_lanes(image, (*view.jumps, *spatial_strides(image)))
    lanes = math.gcd(builder.full_lanes(image, problem.pooled), planes.minor, aligned)
    return lanes if view.step == 1 and lanes * image.dtype.itemsize >= GPU_SHORTEST_RUN_BYTES else 1


def gpu_planes(
    builder: Builder, problem: Pooling, others: Sequence[Operand], columns: int = 1
) -> Planes:
    """Lanes that are planes, side by side if they can be. See `staged_planes` for `columns`."""
    planes = Planes.one_by_one(problem, others)
    dims, minor, count = planes.dims, planes.minor, size_of(planes.dims)
    if fixes_order(others):
        return planes
    if (lanes := channel_lanes(builder, problem, planes)) > 1:
        return Planes(dims, lanes, minor // lanes, lanes, count // minor, minor)
    if minor > 1 and minor == dims[-1].extent and dims[0].extent % 2 == 0:
        # Work-items follow the channels, and lanes go across the batch.
        turned = [dims[-1], *dims[:-1]]
        has_padding = problem.image.has_padding or problem.pooled.has_padding
        if dims[0].axis != CHANNEL_AXIS or not has_padding:
            most = GPU_WIDTH if columns == 1 else GPU_PAIRED_IMAGES
            lanes = math.gcd(most, count // minor, problem.stretch(turned))
            return Planes(turned, lanes, minor, count // minor, count // minor // lanes, lanes)
    if minor > 1:
        return planes
    lanes = math.gcd(GPU_WIDTH, problem.stretch(dims))
    return Planes(dims, lanes, 1, 0, count // lanes, lanes)


def column_planes(builder: Builder, problem: Pooling, others: Sequence[Operand]) -> Planes | None:
    """Lanes that are columns and so share their taps, where channels must move one by one.

    Only the first and the last lane may have taps outside the image.
    """
    planes, width = Planes.one_by_one(problem, others), problem.axes[-1]
    if planes.minor == 1 or channel_lanes(builder, problem, planes) > 1:
        return None
    steps = zip((problem.image, problem.pooled), (width.stride, 1), strict=True)
    if not all(builder.can_fix_step(spatial_strides(t)[-1] * stride) for t, stride in steps):
        return None
    slides = width.dilation == 1 and max(width.before, width.overhang) <= width.stride <= 2
    if not (slides and width.pooled >= GPU_FEWEST_COLUMNS and builder.is_large(problem.image)):
        return None
    return replace(
        planes, lanes=even_part(width.pooled, _tuning(problem.image).columns), along_width=True
    )


def staged_planes(
    builder: Builder, problem: Pooling, others: Sequence[Operand], columns: int = 1
) -> Planes | None:
    """For C-contiguous tensors, an order that gives each lane a contiguous share of the planes.

    A work-item that takes several `columns` has that many times fewer lanes.
    """
    tensors = problem.tensors
    if any(tensor.block > 1 for tensor in (*tensors, *others)):
        return None
    for tensor in tensors:
        view = tensor.view([Dim(axis, extent) for axis, extent in enumerate(tensor.shape)])
        fits = 0 < tensor.shape[-1] <= GROUP_SIZE and builder.is_aligned(tensor)
        if not (fits and view.size and view.step == 1 and not view.terms):
            return None
    batch, channels = problem.image.shape[:2]
    outer, inner = (Dim(0, batch), [Dim(1, channels)]) if batch > 1 else (Dim(1, channels), [])
    lanes = math.gcd(builder.full_lanes(*tensors) // columns, outer.extent)
    if lanes == 1:
        return None
    share = outer.extent // lanes
    dims = [Dim(outer.axis, share), *inner, Dim(outer.axis, lanes, share)]
    return Planes(dims, lanes, 1, 0, batch * channels // lanes, lanes, staged=True)


def gpu_grid(builder: Builder, planes: Planes, job: Job) -> Grid:
    """Strips as long as pay, while there are work-items enough to fill the device."""
    depth, rows, columns = job.extents
    across = planes.majors * depth * columns * planes.minor
    affordable = max(across * rows // (builder.target.compute_units * RESIDENT_ITEMS), 1)
    tuning = _tuning(job.written.tensors[0])
    strip_rows = even_part(rows, min(affordable, _longest_strip(planes, job, tuning)))
    group_size, staging = GROUP_SIZE, stage()
    if planes.staged:
        room = min(tuning.stage_bytes, builder.target.local_memory)
        strip_rows, group_size, staging = _stage(planes, job, strip_rows, room)
    strips = ceil_div(rows, strip_rows)
    return Grid(across * strips, strips, strip_rows, group_size, staging)


def _longest_strip(planes: Planes, job: Job, tuning: Tuning) -> int:
    paired = job.columns_each > 1
    if planes.staged:
        return tuning.staged_paired_rows if paired else GPU_STAGED_ROWS
    if not job.overlaps:
        return 1
    if paired:
        return tuning.paired_rows
    if planes.across_batch:
        return tuning.batch_rows
    return tuning.column_rows if planes.along_width else GPU_STRIP_ROWS


def _stage(planes: Planes, job: Job, longest: int, most_bytes: int) -> tuple[int, int, Call]:
    """The rows of a strip, the size of a work-group and the stage that fit local memory."""
    _, rows, columns = job.extents

    def pieces(footprint: Footprint | None, strip_rows: int, strips: int) -> Pieces:
        if footprint is None:
            return UNSTAGED
        height, width = (1, *footprint.tensors[0].shape[2:])[-2:]
        per_strip, per_image = strip_rows * footprint.per_step, ceil_div(rows, strip_rows)
        unread = ceil_div(strips, per_image) * max(height - per_image * per_strip, 0)
        itemsize = sum(tensor.dtype.itemsize for tensor in footprint.tensors)
        length = (strips * per_strip + footprint.margin + unread) * width
        return Pieces(length, planes.lanes * itemsize)

    tensors = [*job.written.tensors, *(job.read.tensors if job.read else ())]
    even_skew = all(tensor.stride(planes.dims[-1]) % ALIGNMENT == 0 for tensor in tensors)
    most_strips = max(GROUP_SIZE // job.columns_each // columns, 1)
    for strips in range(most_strips, 0, -1):
        # Shorter strips come before smaller work-groups, down to two rows.
        for length in range(longest, min(longest, 2) - 1 if strips > 1 else 0, -1):
            strip_rows = even_part(rows, length)
            written, read = (pieces(side, strip_rows, strips) for side in (job.written, job.read))
            if written.nbytes + read.nbytes <= most_bytes:
                return strip_rows, strips * columns, stage(written, read, even_skew=even_skew)
    return 1, GROUP_SIZE, stage()
