"""Launches of spirv/pooling.cl and pooling_backward.cl, which spirv/common/window.h describes."""

from __future__ import annotations

import enum
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

from .._layouts import CHANNEL_AXIS
from ..plan import KernelArgument, Table
from .builder import (
    GPU_WIDTH,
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
from .window import Window

GPU_MAX_CARRIED = 4
GPU_MAX_HELD = 4
GPU_STRIP_ROWS = 8
GPU_PREFETCHES = True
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


def pool(builder: Builder, problem: Pooling, chain: PostOpChain) -> None:
    """Appends the forward pass."""
    image, pooled = problem.image, problem.pooled
    others = chain.operands(builder)
    planes = _order_planes(builder, problem, others)
    depth, height, width = problem.axes
    shared = height.kernel - height.stride
    slides = depth.kernel == 1 and height.dilation == 1 and 0 < shared <= GPU_MAX_CARRIED
    extents = depth.pooled, height.pooled, width.pooled
    call, items = _geometry(builder, problem, planes, extents, pooled)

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
    call += Call(constants, pitches, (pooled.pointer, pointer(problem.workspace), source))
    call += chain.bind(builder, lambda tensor: tensor.view(dims))
    builder.launch_items("pooling", call, items, problem.nbytes)


def unpool(builder: Builder, problem: Pooling) -> None:
    """Appends the backward pass, which writes the image."""
    planes = _order_planes(builder, problem, [])
    depth, height, width = problem.axes
    held = max(height.kernel, height.stride)
    slides = not builder.is_cpu and height.dilation == 1 and held <= GPU_MAX_HELD
    rows = height.image
    if slides:
        rows = (
            (height.image - 1 + height.before) // height.stride - height.before // height.stride + 1
        )
    call, items = _geometry(
        builder, problem, planes, (depth.image, rows, width.image), problem.image
    )
    pointers = tuple(map(pointer, (problem.image, problem.workspace, problem.pooled)))
    call += Call({"HELD": held if slides else 0}, (0, 0), pointers)
    builder.launch_items("pooling_backward", call, items, problem.nbytes)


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


def _geometry(
    builder: Builder,
    problem: Pooling,
    planes: _Planes,
    extents: tuple[int, int, int],
    written: Operand,
) -> tuple[Call, int]:
    """The constants and the Pooling struct up to its last two fields, and the work-items."""
    depth, rows, columns = extents
    if builder.is_cpu:
        strips, total = rows, planes.majors * depth * rows
        affordable = min(
            CPU_ITEM_ELEMENTS // (columns * planes.minor), total // (4 * builder.compute_units)
        )
        strip_rows = max(affordable, 1)
        items = ceil_div(total, strip_rows)
    else:
        items = planes.majors * depth * columns * planes.minor
        affordable = max(items * rows // (builder.compute_units * RESIDENT_ITEMS), 1)
        strip_rows = even_part(rows, min(affordable, GPU_STRIP_ROWS))
        strips = ceil_div(rows, strip_rows)
        items *= strips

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
        "PREFETCHES": GPU_PREFETCHES and not builder.is_cpu and strip_rows > 1,
    }
    fields = image_fields + pooled_fields
    for letter, axis in zip("DHW", problem.axes, strict=True):
        constants[f"KERNEL_{letter}"] = axis.kernel
        constants[f"STRIDE_{letter}"] = axis.stride
        constants[f"DILATION_{letter}"] = axis.dilation
        counted = (
            (-axis.before, axis.image + axis.after) if problem.includes_padding else (0, axis.image)
        )
        fields += (axis.image, axis.pooled, axis.before, *counted)
    for extent in (planes.minor, columns, strips, depth):
        fields += axis_fields(extent)
    fields += (planes.majors, planes.minor_pitch, planes.major_pitch, strip_rows)
    return Call(constants, fields), items


def _side(
    builder: Builder, tensor: Operand, planes: _Planes, rows_per_step: int, written: Operand
) -> tuple[int, Fields]:
    """The form and the Planes struct of the image or of the pooled tensor."""
    strides = _spatial_strides(tensor)
    view = tensor.view(planes.dims)
    if not tensor.size:
        view = replace(view, step=0, terms=())
    if not builder.is_cpu:
        access = builder.access(tensor, view, planes.lanes, strides)
    elif (strides[-1] or 1 if planes.along_width else view.step) != 1:
        access = Access.STRIDED
    else:
        access = Access.STREAMED if tensor is written and builder.streams(tensor) else Access.RUN
    # A CPU prefetches the same column of rows that it will reach soon.
    step = max(rows_per_step * strides[1], 1)
    ahead = step * ceil_div(PREFETCH_BYTES // tensor.dtype.itemsize, step)
    return form(view, access, tensor.dtype), (*view.fields(ahead), *strides, tensor.span)
