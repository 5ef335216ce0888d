"""How the CPU schedule covers pooling over windows."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from ..core.builder import CPU_WIDTH, Builder
from ..core.cells import fixes_order, spatial_strides
from ..core.contracts import Call
from ..core.space import Operand, ceil_div
from .sliding_problem import Grid, Job, Planes, Pooling

CPU_ITEM_ELEMENTS = 32768
NO_JOINED_ROWS = Call(params={"joined_first": 0, "joined_end": 0})


def cpu_planes(problem: Pooling, others: Sequence[Operand]) -> Planes:
    """Lanes that are planes where those lie side by side, and else columns."""
    planes = Planes.one_by_one(problem, others)
    lanes = 1 if fixes_order(others) else CPU_WIDTH
    return replace(planes, lanes=lanes, along_width=planes.minor == 1)


def cpu_grid(builder: Builder, planes: Planes, job: Job) -> Grid:
    """Strips that run on from one plane into the next."""
    depth, rows, columns = job.extents
    total = planes.majors * depth * rows
    per_item = CPU_ITEM_ELEMENTS // (columns * planes.minor)
    strip_rows = max(min(per_item, total // (4 * builder.target.compute_units)), 1)
    return Grid(ceil_div(total, strip_rows), rows, strip_rows)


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
