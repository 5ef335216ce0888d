"""How the CPU schedule covers pooling over windows."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from ...dtypes import U8
from ..core.builder import CPU_WIDTH, Builder
from ..core.cells import fixes_order, spatial_strides
from ..core.contracts import Call, limit
from ..core.space import Operand, ceil_div, round_up
from .sliding_problem import Grid, Job, Planes, Pooling
from .window import Window

CPU_ITEM_ELEMENTS = 32768
# A strip's sums should stay in the first cache, but not be mostly edge.
CPU_SCATTERED_ELEMENTS = 6144
CPU_FEWEST_SCATTERED_ROWS = 6
# The shares of lanes in use up to which it pays, for windows that lie apart, overlap, or are dense.
_MOST_USED_APART = 0.5
_MOST_USED_OVERLAPPING = 0.85
_MOST_USED_DENSE = 0.75
_BUFFER_ELEMENTS = limit("pooling_backward", "SCATTER_ELEMENTS", "cpu")
_LONGEST_ROW = limit("pooling_backward", "LONGEST_SCATTERED_ROW", "cpu")
_MANY_PLANES = CPU_WIDTH * limit("pooling", "VECTORS_AT_ONCE", "cpu")
NO_JOINED_ROWS = Call(params={"joined_first": 0, "joined_end": 0})


def cpu_planes(problem: Pooling, others: Sequence[Operand]) -> Planes:
    """Lanes that are planes where those lie side by side, and else columns."""
    planes = Planes.one_by_one(problem, others)
    lanes = 1 if fixes_order(others) else CPU_WIDTH
    return replace(planes, lanes=lanes, along_width=planes.minor == 1)


def cpu_gradient_planes(problem: Pooling) -> Planes:
    """Those of the backward pass, which scatters a maximum's gradient if that is quicker."""
    planes = cpu_planes(problem, [])
    return replace(planes, scatters=_can_scatter(problem, planes) and _pays(problem, planes))


def _can_scatter(problem: Pooling, planes: Planes) -> bool:
    """What spirv/loops/cpu/pooling_scatter.h counts on."""
    depth, height, width = problem.axes
    if not problem.workspace or problem.workspace.dtype != U8 or depth != Window():
        return False
    channels = planes.minor
    is_dense = all(
        spatial_strides(tensor)[1:] == [columns * channels, channels]
        and (channels == 1 or tensor.view(planes.dims).step == 1)
        for tensor, columns in ((problem.image, width.image), (problem.pooled, width.pooled))
    )
    row = max(width.image, width.pooled) * channels
    rows = CPU_FEWEST_SCATTERED_ROWS + 2 * height.span + 1
    fits = row <= _LONGEST_ROW and CPU_SCATTERED_ELEMENTS + rows * row <= _BUFFER_ELEMENTS
    is_empty = not problem.pooled.size or height.has_empty_window() or width.has_empty_window()
    return is_dense and fits and width.span <= width.image and not is_empty


def _pays(problem: Pooling, planes: Planes) -> bool:
    """Whether gathering would leave so many lanes empty that it is slower."""
    _, height, width = problem.axes
    lanes = width.pooled if planes.along_width else planes.minor
    used = lanes / round_up(lanes, CPU_WIDTH)
    if height.reach == width.reach == 1:
        return used < _MOST_USED_APART
    if height.stride == width.stride == 1:
        return used <= _MOST_USED_DENSE and not planes.along_width
    return used < _MOST_USED_OVERLAPPING


def cpu_grid(builder: Builder, planes: Planes, job: Job) -> Grid:
    """Strips that run on from one plane into the next."""
    depth, rows, columns = job.extents
    total = planes.majors * depth * rows
    per_item = CPU_ITEM_ELEMENTS // (columns * planes.minor)
    if planes.scatters:
        per_item = max(
            CPU_SCATTERED_ELEMENTS // (columns * planes.minor), CPU_FEWEST_SCATTERED_ROWS
        )
    sides = (side.tensors for side in (job.read, job.written) if side)
    items = builder.cpu_items(4, sum(tensor.nbytes for side in sides for tensor in side))
    strip_rows = max(min(per_item, ceil_div(total, items)), 1)
    return Grid(ceil_div(total, strip_rows), rows, strip_rows)


def many_planes(planes: Planes) -> Call:
    """Whether a pixel has several vectors of planes to take at once."""
    return Call({"MANY_PLANES": planes.lanes == CPU_WIDTH and planes.minor >= _MANY_PLANES})


def joined_rows(problem: Pooling, planes: Planes, first_shift: int, end_shift: int) -> Call:
    """The rows that are taken as one: those of the whole windows, with both bounds shifted."""
    _, height, width = problem.axes
    dense = all(spatial_strides(t)[1:] == [width.image, 1] for t in (problem.image, problem.pooled))
    alike = width.image == width.pooled and width.stride == height.stride == 1
    if not (planes.along_width and dense and alike):
        return NO_JOINED_ROWS
    end = min(height.image + height.before - height.span + 1, height.pooled)
    rows = {"joined_first": height.before + first_shift, "joined_end": end + end_shift}
    return Call({"JOINS_ROWS": True}, rows)
