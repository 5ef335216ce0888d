"""Launches of spirv/ops/pooling.cl and pooling_backward.cl, as common/window.h describes."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

from ..._kernels.plan import Table
from ..._layouts import CHANNEL_AXIS
from ...dtypes import F32
from ..core.batches import batch_parts, planes_as_images
from ..core.builder import GPU_WIDTH, PREFETCH_BYTES, Access, Builder, Unsuitable, traits
from ..core.cells import plane_view, spatial_strides
from ..core.contracts import Call, Pointer, limit
from ..core.post_op_chain import PostOpChain
from ..core.space import Operand, Struct, axes_of, ceil_div
from ..core.staging import SECTOR_BYTES
from .sliding_cpu import (
    NO_JOINED_ROWS,
    cpu_gradient_planes,
    cpu_grid,
    cpu_planes,
    joined_rows,
    many_planes,
)
from .sliding_gpu import channel_lanes, column_planes, gpu_grid, gpu_planes, staged_planes
from .sliding_problem import (
    Algorithm,
    Footprint,
    Job,
    Planes,
    Pooling,
    planes_struct,
    post_op_pitches,
)
from .window import Window

GPU_MAX_CARRIED = limit("pooling", "MAX_CARRIED")
GPU_MAX_HELD = limit("pooling_backward", "MAX_HELD")
GPU_FEWEST_PAIRED_CHANNELS = 32
# Without a limit, NVIDIA's compiler gives up occupancy for the sake of the code that mends.
GPU_PAIRED_REGISTERS = 48
GPU_UNSTAGED_ROW_BYTES = 768
_USUAL_KERNEL = 3
_HALF_VECTOR = GPU_WIDTH // 2
# The general kernels take over past these.
CHEAP_VISITS = 512
VISITS_PER_USEFUL_TAP = 8
LONGEST_PLAIN_SUM = 40


def pool(builder: Builder, problem: Pooling, chain: PostOpChain) -> None:
    """Appends the forward pass, unless its windows are Unsuitable."""
    if problem.exact_result(chain):
        raise Unsuitable("the result is of integers that float32 cannot hold exactly")
    axes = problem.axes
    _require_useful([w.kernel for w in axes], [w.pooled for w in axes], axes)
    if problem.averages:
        _require_short([w.most_taps for w in axes])
    for part in [problem] if chain.operands(builder) else _parts(builder, problem):
        _pool(builder, part, chain)


def unpool(builder: Builder, problem: Pooling) -> None:
    """Appends the backward pass, which writes the image, unless its windows are Unsuitable."""
    if mirrored := _mirrored(problem):
        pool(builder, mirrored, PostOpChain((), problem.image.shape))
        return
    axes = problem.axes
    _require_useful([w.reach for w in axes], [w.image for w in axes], axes)
    _require_short([w.most_windows for w in axes])
    for part in _parts(builder, problem):
        _unpool(builder, part)


def _require_useful(visits: Sequence[int], outputs: Sequence[int], axes: Sequence[Window]) -> None:
    """Along each axis, these kernels pay for `visits` taps of each output, wherever those lie."""
    if any(max(w.stride, w.dilation) > max(w.image, CHEAP_VISITS) for w in axes):
        raise Unsuitable("a stride or a dilation is far longer than the image")
    each, useful = math.prod(visits), math.prod(w.useful_taps for w in axes)
    if each > CHEAP_VISITS and each * math.prod(outputs) > VISITS_PER_USEFUL_TAP * useful:
        raise Unsuitable(f"most of the {each} taps of a window lie outside the image")


def _require_short(terms: Sequence[int]) -> None:
    """A sum has so many `terms` along each axis. The depth's are added up with another axis's."""
    depth, *others = terms
    if depth * max(others) + min(others) > LONGEST_PLAIN_SUM:
        raise Unsuitable(
            f"a sum has {math.prod(terms)} terms, too many to add up plainly in float32"
        )


def _parts(builder: Builder, problem: Pooling) -> Iterator[Pooling]:
    """Where a GPU's lanes are not channels they are images, so those should come in vectors."""
    by_channels = channel_lanes(builder, problem, Planes.one_by_one(problem, [])) > 1
    tensors = planes_as_images(builder, problem.tensors)
    # Half a vector of planes is quicker than another launch.
    is_whole = by_channels or (tensors[0].shape[1] == 1 and tensors[0].shape[0] % _HALF_VECTOR == 0)
    for image, pooled, *rest in batch_parts(builder, tensors, 1 if is_whole else GPU_WIDTH):
        yield replace(problem, image=image, pooled=pooled, workspace=rest[0] if rest else None)


def _mirrored(problem: Pooling) -> Pooling | None:
    """With strides of 1, a plain average's gradient is an average too, whose kernel is faster."""
    is_plain = problem.algorithm == Algorithm.AVERAGE and problem.pooled.size
    if not is_plain or any(w.stride > 1 or w.has_empty_window() for w in problem.windows):
        return None
    windows = [
        replace(
            w,
            image=w.pooled,
            before=w.span - 1 - w.before,
            after=w.span - 1 - w.overhang,
            ceil_mode=False,
        )
        for w in problem.windows
    ]
    return replace(problem, image=problem.pooled, pooled=problem.image, windows=windows)


def _pool(builder: Builder, problem: Pooling, chain: PostOpChain) -> None:
    image, pooled = problem.image, problem.pooled
    others = chain.operands(builder)
    depth, height, width = problem.axes
    shared = height.kernel - height.stride
    slides = depth.kernel == 1 and height.dilation == 1 and 0 < shared <= GPU_MAX_CARRIED
    # Strips spread a work-group's accesses, which pays only if most rows are carried.
    overlaps = slides and shared >= height.stride
    columns, joined = width.pooled, NO_JOINED_ROWS
    constants: dict[str, int] = {}
    if builder.target.has_simd:
        planes = cpu_planes(problem, others)
        joined = joined if chain else joined_rows(problem, planes, 0, 0)
        joined += many_planes(planes)
    else:
        # With little overlap, only 16-bit maxima have too many loads to take straight from memory.
        pays = overlaps or (slides and not problem.averages and image.dtype.itemsize < F32.itemsize)
        # Long rows of whole sectors gain nothing, and leave a stage room for few of them.
        row_bytes = width.pooled * pooled.dtype.itemsize
        pays = pays and (row_bytes < GPU_UNSTAGED_ROW_BYTES or row_bytes % SECTOR_BYTES != 0)
        special = staged_planes(builder, problem, others) if pays else None
        # The last vector of columns repeats some, which must not be added to twice.
        if not special and not chain.accumulated:
            special = column_planes(builder, problem, others)
        planes = special or gpu_planes(builder, problem, others)
        columns = ceil_div(columns, planes.lanes if planes.along_width else 1)
        repeats_edge = not problem.averages and not any(
            axis.dilation > 1 or axis.has_empty_window() for axis in problem.axes
        )
        constants = {"CARRIED": shared * slides, "REPEATS_EDGE": repeats_edge}
    read = (
        Footprint([image], height.stride, max(height.span - height.stride, 0) + height.before + 1)
        if depth == Window()
        else None
    )
    written = Footprint(problem.pooled_tensors, 1)
    job = Job((depth.pooled, height.pooled, columns), written, read, overlaps)

    dims, pitches = problem.post_op_order(
        planes.dims, planes_first=planes.along_width or planes.lanes == 1
    )
    # Taps outside the image are loaded from its edge, and an empty image has none.
    source = image if image.size else Table(bytes(64))
    pointers: dict[str, Pointer] = {"dst": pooled, "workspace": problem.workspace, "src": source}
    call = joined + pitches + Call(constants, pointers=pointers)
    call += chain.bind(builder, lambda tensor: tensor.view(dims))
    _launch(builder, "pooling", problem, planes, job, call)


def _fits_registers(builder: Builder, problem: Pooling) -> bool:
    """Intel's compiler puts held rows in private memory if many maxima's taps add to them."""
    if builder.target.architecture != "xe" or problem.averages:
        return True
    if all(axis.kernel <= axis.stride for axis in problem.axes):
        return True
    _, height, width = problem.axes
    is_usual = all(axis.kernel <= _USUAL_KERNEL for axis in problem.axes)
    longest_stride = 2 if problem.image.dtype == F32 else 1
    return is_usual and height.stride == width.stride <= longest_stride


def _unpool(builder: Builder, problem: Pooling) -> None:
    depth, height, width = problem.axes
    held = max(height.kernel, height.stride)
    slides = builder.target.has_teams and height.dilation == 1 and held <= GPU_MAX_HELD
    slides = slides and _fits_registers(builder, problem)
    pairs = slides and width.stride == 2
    if builder.target.has_simd:
        planes = cpu_gradient_planes(problem)
    else:
        # Where all windows overlap, finding the maxima's taps takes longer than any store.
        pays = slides and (problem.averages or height.stride > 1 or width.stride > 1)
        staged = staged_planes(builder, problem, [], 1 + pairs) if pays else None
        # With few channels, neighbouring pairs would store pieces of memory sectors.
        pairs &= bool(staged) or problem.image.shape[CHANNEL_AXIS] >= GPU_FEWEST_PAIRED_CHANNELS
        planes = staged or gpu_planes(builder, problem, [], 1 + pairs)
    # Pairs of whole vectors halve the work-items, and need more registers than Intel's GPUs have.
    is_roomy = builder.is_large(problem.image) and builder.target.architecture != "xe"
    paired = pairs and (planes.staged or planes.across_batch or (planes.are_channels and is_roomy))
    step_rows = height.stride if slides else 1
    rows = ceil_div(height.image + height.before % step_rows, step_rows)
    extents = depth.image, rows, ceil_div(width.image, 1 + paired)
    read = Footprint(problem.pooled_tensors, 1, height.span + height.before)
    written = Footprint([problem.image], step_rows, height.before)
    overlaps = slides and height.kernel > height.stride
    job = Job(extents, written, read if depth == Window() else None, overlaps, 1 + paired)
    pointers = problem.gradient_pointers
    joined = joined_rows(problem, planes, height.span - 1 - height.before, -height.before)
    call = (
        joined + post_op_pitches() + Call({"HELD": held * slides, "PAIRED": paired}, {}, pointers)
    )
    if planes.scatters:
        call += Call({"SCATTERS": True})
    is_narrow_window = max(height.kernel, width.kernel) <= _USUAL_KERNEL
    is_float32 = problem.image.dtype == F32
    if builder.target.capability and paired and planes.staged and is_narrow_window and is_float32:
        call += Call({"REGISTERS": GPU_PAIRED_REGISTERS})
    _launch(builder, "pooling_backward", problem, planes, job, call)


def _launch(
    builder: Builder, kernel: str, problem: Pooling, planes: Planes, job: Job, own: Call
) -> None:
    depth, _, columns = job.extents
    grid = builder.by_schedule(cpu=cpu_grid, gpu=gpu_grid)(builder, planes, job)
    call = grid.staging + _geometry(builder, problem, planes, job.written.tensors[0])
    loops = {
        **axes_of(minor=planes.minor, columns=columns, strips=grid.strips, depths=depth),
        "majors": planes.majors,
        "minor_pitch": planes.minor_pitch,
        "major_pitch": planes.major_pitch,
        "strip_rows": grid.strip_rows,
    }
    call += Call(params=loops)
    nbytes = sum(tensor.nbytes for tensor in problem.tensors)
    builder.launch_items(kernel, call + own, grid.items, nbytes, grid.group_size)


def _geometry(builder: Builder, problem: Pooling, planes: Planes, written: Operand) -> Call:
    """The constants of spirv/common/window.h, and its Pooling struct but for the loops."""
    _, height, width = problem.axes
    steps = height.stride, width.stride
    image_traits, image = _side(builder, problem.image, planes, steps, written)
    pooled_traits, pooled = _side(builder, problem.pooled, planes, (1, 1), written)
    constants = {
        "LANES": planes.lanes,
        "IMAGE": image_traits,
        "POOLED": pooled_traits,
        "ALONG_WIDTH": planes.along_width,
    }
    return Call(constants, {"image": image, "pooled": pooled}) + problem.window_call()


def _side(
    builder: Builder, tensor: Operand, planes: Planes, steps: tuple[int, int], written: Operand
) -> tuple[int, Struct]:
    """The traits and the Planes struct of the image or of the pooled tensor.

    From one window to the next it moves by `steps` rows and columns.
    """
    strides = spatial_strides(tensor)
    if planes.along_width and tensor.shape[-1] == 1:
        strides[-1] = 1
    view = plane_view(tensor, planes.dims)
    fixed = 0
    if not builder.target.has_simd and planes.along_width:
        access, fixed = Access.STRIDED, steps[1] * strides[-1]
    elif not builder.target.has_simd:
        access = builder.access(tensor, view, planes.lanes, strides)
        fixed = builder.step_to_fix(tensor, view, access)
    elif (strides[-1] if planes.along_width else view.step) != 1:
        access = Access.STRIDED
    else:
        access = Access.STREAMED if tensor is written and builder.streams(tensor) else Access.RUN
    # A CPU prefetches the same column of rows that it will reach soon.
    step = max(steps[0] * strides[1], 1)
    ahead = step * ceil_div(PREFETCH_BYTES // tensor.dtype.itemsize, step)
    if tensor.shape[CHANNEL_AXIS] > 1 and view.step == 1:
        view = view.for_any_batch()
    return traits(view, access, tensor.dtype, fixed), planes_struct(tensor, view, strides, ahead)
