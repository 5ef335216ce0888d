"""Launches of spirv/pooling.cl and pooling_backward.cl, which spirv/common/window.h describes."""

from __future__ import annotations

import enum
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

from .._layouts import CHANNEL_AXIS
from ..dtypes import F32
from ..plan import ALIGNMENT, KernelArgument, Table
from .builder import (
    GPU_WIDTH,
    GROUP_SIZE,
    PREFETCH_BYTES,
    RESIDENT_ITEMS,
    Access,
    Builder,
    Call,
    Fields,
    form,
    pointer,
    type_code,
)
from .post_op_chain import PostOpChain
from .space import Dim, Operand, axis_fields, ceil_div, even_part, size_of, walk
from .staging import UNSTAGED, Pieces, stage
from .window import Window

GPU_MAX_CARRIED = 4
GPU_MAX_HELD = 4
GPU_STRIP_ROWS = 4
# The rows that strips share cost more where 16-bit elements are loaded one by one.
GPU_SCALAR_STRIP_ROWS = 5
GPU_STAGED_ROWS = 6
GPU_STAGE_BYTES = 46000
# Shorter runs of channels are better read across planes.
GPU_SHORTEST_RUN_BYTES = 8
CPU_ITEM_ELEMENTS = 32768

_SPATIAL_AXES = 3


class Algorithm(enum.IntEnum):
    """As in spirv/common/window.h."""

    MAXIMUM = 0
    MAXIMUM_OF_INTS = 1
    AVERAGE = 2
    CLIPPED_AVERAGE = 3


@dataclass(frozen=True)
class Pooling:
    """One pooling problem. An average counts the padding if it `includes_padding`."""

    image: Operand
    pooled: Operand
    workspace: Operand | None
    windows: Sequence[Window]
    algorithm: Algorithm
    includes_padding: bool

    @property
    def axes(self) -> list[Window]:
        """The windows along depth, height and width."""
        return [Window()] * (_SPATIAL_AXES - len(self.windows)) + list(self.windows)

    @property
    def nbytes(self) -> int:
        """The bytes of all its tensors."""
        return sum(tensor.nbytes for tensor in (self.image, self.pooled, self.workspace) if tensor)


@dataclass(frozen=True)
class _Planes:
    """The order of the planes, and how work-items and lanes share them out."""

    dims: list[Dim]
    lanes: int
    minor: int
    minor_pitch: int
    majors: int
    major_pitch: int
    along_width: bool = False
    staged: bool = False


@dataclass(frozen=True)
class _Footprint:
    """Tensors of one shape, and the rows of them that `n` steps touch: `n * per_step + margin`."""

    tensors: Sequence[Operand]
    per_step: int
    margin: int = 0


@dataclass(frozen=True)
class _Job:
    """The steps along each axis, what they write, and what they read if that can be staged."""

    extents: tuple[int, int, int]
    written: _Footprint
    read: _Footprint | None
    overlaps: bool
    columns_each: int = 1


def pool(builder: Builder, problem: Pooling, chain: PostOpChain) -> None:
    """Appends the forward pass."""
    image, pooled = problem.image, problem.pooled
    others = chain.operands(builder)
    depth, height, width = problem.axes
    shared = height.kernel - height.stride
    slides = depth.kernel == 1 and height.dilation == 1 and 0 < shared <= GPU_MAX_CARRIED
    # Strips spread a work-group's accesses, which pays only if most rows are carried.
    overlaps = slides and shared >= height.stride
    # Without overlap, only 16-bit planes have too many loads to take straight from memory.
    pays = overlaps or (depth == Window() and image.dtype.itemsize < F32.itemsize)
    staged = _staged_planes(builder, problem, others) if pays else None
    planes = staged or _order_planes(builder, problem, others)
    read = (
        _Footprint([image], height.stride, max(height.span - height.stride, 0) + height.before + 1)
        if depth == Window()
        else None
    )
    written = [pooled, problem.workspace] if problem.workspace else [pooled]
    job = _Job((depth.pooled, height.pooled, width.pooled), _Footprint(written, 1), read, overlaps)

    # Post-ops see the lanes as consecutive indices.
    positions = [Dim(axis, extent) for axis, extent in enumerate(pooled.shape)][2:]
    planes_first = planes.along_width or planes.lanes == 1
    dims = planes.dims + positions if planes_first else positions + planes.dims
    pitches = (size_of(positions), 1) if planes_first else (1, size_of(planes.dims))
    # Taps outside the image are loaded from its edge, and an empty image has none.
    source: KernelArgument = image.pointer if image.size else Table(bytes(64))
    repeats_edge = problem.algorithm <= Algorithm.MAXIMUM_OF_INTS and not any(
        axis.dilation > 1 or axis.has_empty_window() for axis in problem.axes
    )
    constants = {} if builder.is_cpu else {"CARRIED": shared * slides, "REPEATS_EDGE": repeats_edge}
    joined = _joined_rows(problem, planes, 0, 0) if not chain else Call({}, (0, 0))
    call = joined + Call(constants, pitches, (pooled.pointer, pointer(problem.workspace), source))
    call += chain.bind(builder, lambda tensor: tensor.view(dims))
    _launch(builder, "pooling", problem, planes, job, call)


def unpool(builder: Builder, problem: Pooling) -> None:
    """Appends the backward pass, which writes the image."""
    depth, height, width = problem.axes
    held = max(height.kernel, height.stride)
    slides = not builder.is_cpu and height.dilation == 1 and held <= GPU_MAX_HELD
    staged = _staged_planes(builder, problem, [], 2 if width.stride == 2 else 1) if slides else None
    planes = staged or _order_planes(builder, problem, [])
    paired = planes.staged and width.stride == 2
    step_rows = height.stride if slides else 1
    rows = ceil_div(height.image + height.before % step_rows, step_rows)
    extents = depth.image, rows, ceil_div(width.image, 1 + paired)
    pooled = [tensor for tensor in (problem.pooled, problem.workspace) if tensor]
    read = _Footprint(pooled, 1, height.span + height.before) if depth == Window() else None
    overlaps = slides and height.kernel > height.stride
    job = _Job(
        extents, _Footprint([problem.image], step_rows, height.before), read, overlaps, 1 + paired
    )
    pointers = tuple(map(pointer, (problem.image, problem.workspace, problem.pooled)))
    joined = _joined_rows(problem, planes, height.span - 1 - height.before, -height.before)
    call = joined + Call({"HELD": held * slides, "PAIRED": paired}, (0, 0), pointers)
    _launch(builder, "pooling_backward", problem, planes, job, call)


def _joined_rows(problem: Pooling, planes: _Planes, first_shift: int, end_shift: int) -> Call:
    """The rows that a CPU takes as one: those of the whole windows, with both bounds shifted."""
    _, height, width = problem.axes
    dense = all(
        _spatial_strides(t)[1:] == [width.image, 1] for t in (problem.image, problem.pooled)
    )
    alike = width.image == width.pooled and width.stride == height.stride == 1
    if not (planes.along_width and dense and alike):
        return Call({}, (0, 0))
    end = min(height.image + height.before - height.span + 1, height.pooled)
    return Call({"JOINS_ROWS": True}, (height.before + first_shift, end + end_shift))


def _spatial_strides(tensor: Operand) -> list[int]:
    strides = [
        tensor.stride(Dim(axis, 0)) if tensor.size else 0 for axis in range(2, len(tensor.shape))
    ]
    return [0] * (_SPATIAL_AXES - len(strides)) + strides


def _order_planes(builder: Builder, problem: Pooling, others: Sequence[Operand]) -> _Planes:
    image, pooled = problem.image, problem.pooled
    dims = [dim for dim in walk(image, [pooled, *others]) if dim.axis <= CHANNEL_AXIS]
    count = size_of(dims)

    def stretch(order: list[Dim]) -> int:
        return math.gcd(image.view(order).stretch, pooled.view(order).stretch)

    # The views of such post-op operands need channels outermost of all, so lanes cannot be planes.
    if any(tensor.has_padding and tensor.shape[CHANNEL_AXIS] > tensor.block for tensor in others):
        return _Planes(dims, 1, 1, 0, count, 1, along_width=builder.is_cpu)
    finest = min((stride for stride in _spatial_strides(image) if stride), default=math.inf)
    planes_inner = bool(dims) and image.stride(dims[-1]) < finest
    minor = math.gcd(dims[-1].extent, stretch(dims)) if planes_inner else 1
    if builder.is_cpu:
        return _Planes(dims, builder.full_lanes(), minor, 1, count // minor, minor, minor == 1)

    view = image.view(dims)
    aligned = builder.aligned_lanes(image, (*view.jumps, *_spatial_strides(image)))
    lanes = math.gcd(builder.full_lanes(image, pooled), minor, aligned)
    if view.step == 1 and lanes * image.dtype.itemsize >= GPU_SHORTEST_RUN_BYTES:
        return _Planes(dims, lanes, minor // lanes, lanes, count // minor, minor)
    if minor > 1 and minor == dims[-1].extent and dims[0].extent % 2 == 0:
        # Work-items follow the channels, and lanes go across the batch.
        turned = [dims[-1], *dims[:-1]]
        if dims[0].axis != CHANNEL_AXIS or not (image.has_padding or pooled.has_padding):
            lanes = math.gcd(GPU_WIDTH, count // minor, stretch(turned))
            return _Planes(turned, lanes, minor, count // minor, count // minor // lanes, lanes)
    if minor > 1:
        return _Planes(dims, 1, minor, 1, count // minor, minor)
    lanes = math.gcd(GPU_WIDTH, stretch(dims))
    return _Planes(dims, lanes, 1, 0, count // lanes, lanes)


def _staged_planes(
    builder: Builder, problem: Pooling, others: Sequence[Operand], columns: int = 1
) -> _Planes | None:
    """For C-contiguous tensors, an order that gives each lane a contiguous share of the planes.

    A work-item that takes several `columns` has that many times fewer lanes.
    """
    tensors = [tensor for tensor in (problem.image, problem.pooled, problem.workspace) if tensor]
    if builder.is_cpu or any(tensor.block > 1 for tensor in (*tensors, *others)):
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
    return _Planes(dims, lanes, 1, 0, batch * channels // lanes, lanes, staged=True)


def _launch(
    builder: Builder, kernel: str, problem: Pooling, planes: _Planes, job: _Job, own: Call
) -> None:
    depth, rows, columns = job.extents
    lines = planes.majors * depth
    staging, group_size = stage(), GROUP_SIZE
    if builder.is_cpu:
        per_item = CPU_ITEM_ELEMENTS // (columns * planes.minor)
        strip_rows = max(min(per_item, lines * rows // (4 * builder.compute_units)), 1)
        strips, items = rows, ceil_div(lines * rows, strip_rows)
    else:
        across = lines * columns * planes.minor
        affordable = max(across * rows // (builder.compute_units * RESIDENT_ITEMS), 1)
        longest = GPU_STRIP_ROWS if job.overlaps else 1
        if job.overlaps and planes.minor_pitch > planes.lanes and problem.image.dtype != F32:
            longest = GPU_SCALAR_STRIP_ROWS
        if planes.staged:
            longest = GPU_STAGED_ROWS * job.columns_each
        strip_rows = even_part(rows, min(affordable, longest))
        if planes.staged:
            strip_rows, group_size, staging = _stage(planes, job, strip_rows)
        strips = ceil_div(rows, strip_rows)
        items = across * strips

    call = staging + _geometry(builder, problem, planes, job.written.tensors[0])
    loops = [field for n in (planes.minor, columns, strips, depth) for field in axis_fields(n)]
    call += Call({}, (*loops, planes.majors, planes.minor_pitch, planes.major_pitch, strip_rows))
    builder.launch_items(kernel, call + own, items, problem.nbytes, group_size)


def _stage(planes: _Planes, job: _Job, longest: int) -> tuple[int, int, Call]:
    """The rows of a strip, the size of a work-group and the stage that fit local memory."""
    _, rows, columns = job.extents

    def pieces(footprint: _Footprint | None, strip_rows: int, strips: int) -> Pieces:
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
            if written.nbytes + read.nbytes <= GPU_STAGE_BYTES:
                return strip_rows, strips * columns, stage(written, read, even_skew=even_skew)
    return 1, GROUP_SIZE, stage()


def _geometry(builder: Builder, problem: Pooling, planes: _Planes, written: Operand) -> Call:
    """The constants of spirv/common/window.h, and its Pooling struct up to the loops."""
    image_form, image_fields = _side(
        builder, problem.image, planes, problem.axes[1].stride, written
    )
    pooled_form, pooled_fields = _side(builder, problem.pooled, planes, 1, written)
    constants = {
        "LANES": planes.lanes,
        "ALGORITHM": problem.algorithm,
        "IMAGE": image_form,
        "POOLED": pooled_form,
        "WORKSPACE_TYPE": type_code(problem.workspace.dtype) if problem.workspace else 0,
        "PADDING_W": problem.axes[-1].before,
        "ALONG_WIDTH": planes.along_width,
    }
    fields = image_fields + pooled_fields
    for letter, axis in zip("DHW", problem.axes, strict=True):
        constants[f"KERNEL_{letter}"] = axis.kernel
        constants[f"STRIDE_{letter}"] = axis.stride
        constants[f"DILATION_{letter}"] = axis.dilation
        low, high = (axis.before, axis.after) if problem.includes_padding else (0, 0)
        fields += (axis.image, axis.pooled, axis.before, -low, axis.image + high)
    return Call(constants, fields)


def _side(
    builder: Builder, tensor: Operand, planes: _Planes, rows_per_step: int, written: Operand
) -> tuple[int, Fields]:
    """The form and the Planes struct of the image or of the pooled tensor."""
    strides = _spatial_strides(tensor)
    if planes.along_width and tensor.shape[-1] == 1:
        strides[-1] = 1
    view = tensor.view(planes.dims)
    if not tensor.size:
        view = replace(view, step=0, terms=())
    if not builder.is_cpu:
        access = builder.access(tensor, view, planes.lanes, strides)
    elif (strides[-1] if planes.along_width else view.step) != 1:
        access = Access.STRIDED
    else:
        access = Access.STREAMED if tensor is written and builder.streams(tensor) else Access.RUN
    # A CPU prefetches the same column of rows that it will reach soon.
    step = max(rows_per_step * strides[1], 1)
    ahead = step * ceil_div(PREFETCH_BYTES // tensor.dtype.itemsize, step)
    tensor_form = form(view, access, tensor.dtype) | builder.fixed_step(tensor, view, access)
    return tensor_form, (*view.fields(ahead), *strides, tensor.span)
