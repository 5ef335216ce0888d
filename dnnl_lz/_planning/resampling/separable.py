"""Launches of spirv/resampling.cl."""

from __future__ import annotations

from collections.abc import Sequence

from ..._kernels.plan import Table
from ..core.builder import Builder, Call, Fields, Unsuitable, form
from ..core.space import NO_VIEW, Operand, axis_fields
from ..core.staging import stage
from .scaling import Scaling
from .separable_cpu import cpu_work
from .separable_gpu import gpu_work
from .separable_work import MAX_TAPS, Problem
from .taps import Positions

# Tables hold a few numbers for each coordinate.
LONGEST_TABLE = 1 << 14
LONGEST_PLAIN_SUM = 128


def resample(
    builder: Builder,
    dst: Operand,
    src: Operand,
    scalings: Sequence[Scaling],
    *,
    gradient: bool = False,
) -> None:
    """Resamples `src`, which for a `gradient` has the extents of the scalings' outputs."""
    if any(max(axis.extent, axis.outputs) > LONGEST_TABLE for axis in scalings):
        raise Unsuitable(f"an axis is longer than {LONGEST_TABLE}")
    if gradient and any(axis.most_outputs > LONGEST_PLAIN_SUM for axis in scalings):
        raise Unsuitable("its sums are so long that they would lose precision")
    taps = [axis.backward() if gradient else axis.forward() for axis in map(Positions.of, scalings)]
    problem = Problem(builder, dst, src, taps)
    work = cpu_work(problem) if builder.is_cpu else gpu_work(problem)
    constants = {
        "LANES": work.lanes,
        "SRC": form(NO_VIEW, work.accesses[0], src.dtype),
        "DST": form(NO_VIEW, work.accesses[1], dst.dtype),
        "SRC_PLANES": form(problem.views[0]),
        "DST_PLANES": form(problem.views[1]),
        "WEIGHING": problem.weighing,
        "HAS_DEPTH": problem.has_depth,
        "TAPS_H": problem.height.count * (problem.height.count <= MAX_TAPS),
        "TAPS_W": problem.width.count * (problem.width.count <= MAX_TAPS),
        "MAY_OVERFLOW": gradient,
        **work.constants,
    }
    fields: Fields = ()
    extents = [t.extent for t in problem.taps], [t.outputs for t in problem.taps]
    for n, tensor in enumerate(problem.tensors):
        fields += problem.views[n].fields(work.ahead)
        fields += (work.lane_steps[n], *problem.strides(tensor), *extents[n], tensor.span)
    start = 0
    for axis in problem.taps:
        fields += (start, axis.pitch, axis.count)
        start += axis.pitch * (1 + axis.count)
    for extent in (work.minor, work.columns, work.chunks, work.strips, problem.depth.outputs):
        fields += axis_fields(extent)
    fields += (work.majors, work.minor_pitch, work.major_pitch, work.strip_rows, work.group_share)
    table = Table(b"".join(axis.table() for axis in problem.taps))
    even_skew = bool(work.staged.length) and builder.is_aligned(dst, [work.lane_steps[1]])
    call = stage(work.staged, even_skew=even_skew) + Call(
        constants, fields, (dst.pointer, src.pointer, table, work.lookups)
    )
    builder.launch("resampling", call, work.groups, (work.group_size, 1), src.nbytes + dst.nbytes)
