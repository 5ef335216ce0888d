"""Launches of spirv/ops/resampling.cl."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import accumulate

from ..._kernels.plan import Table
from ..core.batches import batch_parts, planes_as_images
from ..core.builder import Builder, Unsuitable, traits
from ..core.contracts import Call
from ..core.space import NO_VIEW, Operand, axes_of, axis_of
from ..core.staging import stage
from .scaling import Scaling, side_struct
from .separable_cpu import cpu_work
from .separable_gpu import gpu_work, has_one_lane
from .separable_work import MAX_TAPS, Problem
from .taps import Positions

# Tables hold a few numbers for each coordinate.
LONGEST_TABLE = 1 << 14
LONGEST_PLAIN_SUM = 128
# Of a GPU, for all but the last few of an odd number of images.
_LANES = 4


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
        raise Unsuitable(f"an axis of src or dst has more than {LONGEST_TABLE} elements")
    if gradient and any(axis.most_outputs > LONGEST_PLAIN_SUM for axis in scalings):
        raise Unsuitable(f"an axis is enlarged so much that a sum passes {LONGEST_PLAIN_SUM} terms")
    taps = [axis.backward() if gradient else axis.forward() for axis in map(Positions.of, scalings)]
    whole = Problem(builder, dst, src, taps)
    if not (builder.target.has_teams and has_one_lane(whole)):
        _launch(whole, gradient=gradient)
        return
    for dst_part, src_part in batch_parts(builder, planes_as_images(builder, [dst, src]), _LANES):
        _launch(Problem(builder, dst_part, src_part, taps), gradient=gradient)


def _launch(problem: Problem, *, gradient: bool) -> None:
    builder, dst, src = problem.builder, problem.dst, problem.src
    work = builder.by_schedule(cpu=cpu_work, gpu=gpu_work)(problem)
    constants: dict[str, int | str] = {
        "LANES": work.lanes,
        "SRC": traits(NO_VIEW, work.accesses[0], src.dtype),
        "DST": traits(NO_VIEW, work.accesses[1], dst.dtype),
        "SRC_PLANES": traits(problem.views[0]),
        "DST_PLANES": traits(problem.views[1]),
        "WEIGHING": problem.weighing,
        "HAS_DEPTH": problem.has_depth,
        "TAPS_H": problem.height.count * (problem.height.count <= MAX_TAPS),
        "TAPS_W": problem.width.count * (problem.width.count <= MAX_TAPS),
        "MAY_OVERFLOW": gradient,
        **work.constants,
    }
    extents = [t.extent for t in problem.taps], [t.outputs for t in problem.taps]
    sides = zip(problem.tensors, problem.views, work.lane_steps, extents, strict=True)
    src_side, dst_side = (side_struct(*side, work.ahead) for side in sides)
    starts = accumulate((axis.pitch * (1 + axis.count) for axis in problem.taps), initial=0)
    params = {
        "src": src_side,
        "dst": dst_side,
        "filters": [
            {"start": start, "pitch": axis.pitch, "taps": axis.count}
            for start, axis in zip(starts, problem.taps, strict=False)
        ],
        **axes_of(minor=work.minor, columns=work.columns, chunks=work.chunks, strips=work.strips),
        "depths": axis_of(problem.depth.outputs),
        "majors": work.majors,
        "minor_pitch": work.minor_pitch,
        "major_pitch": work.major_pitch,
        "strip_rows": work.strip_rows,
        "group_share": work.group_share,
    }
    table = Table(b"".join(axis.table() for axis in problem.taps))
    even_skew = bool(work.staged.length) and builder.is_aligned(dst, [work.lane_steps[1]])
    call = stage(work.staged, even_skew=even_skew) + Call(
        constants, params, {"dst": dst, "src": src, "table": table, "lookups": work.lookups}
    )
    builder.launch("resampling", call, work.groups, (work.group_size, 1), src.nbytes + dst.nbytes)
