"""Launches of spirv/ops/pooling_general.cl and pooling_general_backward.cl."""

from __future__ import annotations

from dataclasses import replace

from ..core.builder import CPU_WIDTH, Builder
from ..core.cells import Cells, plane_view, spatial_strides
from ..core.contracts import Call
from ..core.post_op_chain import PostOpChain
from ..core.space import Operand, Struct, axes_of
from .sliding_cpu import NO_JOINED_ROWS
from .sliding_problem import Algorithm, Pooling, planes_struct, post_op_pitches

# The members of the Pooling struct that only the loops of the other kernels use.
_NO_LOOPS = NO_JOINED_ROWS + Call(
    params={
        **axes_of(minor=1, columns=1, strips=1, depths=1),
        **dict.fromkeys(("majors", "minor_pitch", "major_pitch", "strip_rows"), 0),
    }
)
_FEWEST_TERMS_AS_LANES = 4


def pool_any(builder: Builder, problem: Pooling, chain: PostOpChain) -> None:
    """Appends the forward pass."""
    image, pooled, width = problem.image, problem.pooled, problem.axes[-1]
    cells = Cells.of(builder, pooled, image, chain.operands(builder))
    exact = problem.exact_result(chain)
    if problem.averages:
        cells = _with_terms_as_lanes(builder, cells, width.most_taps)
    elif exact:
        problem = replace(problem, algorithm=Algorithm.MAXIMUM_OF_INTS)
    dims, pitches = problem.post_op_order(cells.dims, planes_first=not cells.along_planes)
    constants = {
        "IMAGE": cells.traits(image, width.dilation),
        "POOLED": cells.traits(pooled),
        "IS_EXACT": bool(exact),
    }
    steps = {
        "read_step": cells.lane_step(image, width.dilation),
        "written_step": cells.lane_step(pooled),
    }
    tensors = {"dst": pooled, "workspace": problem.workspace, "src": image if image.size else None}
    call = Call(constants, steps, tensors)
    call += chain.bind(builder, lambda tensor: tensor.view(dims), exact)
    _launch(builder, "pooling_general", problem, cells, pitches, call)


def unpool_any(builder: Builder, problem: Pooling) -> None:
    """Appends the backward pass, which writes the image."""
    image, pooled, width = problem.image, problem.pooled, problem.axes[-1]
    cells = _with_terms_as_lanes(builder, Cells.of(builder, image, pooled), width.most_windows)
    constants = {"IMAGE": cells.traits(image), "POOLED": cells.traits(pooled, width.period)}
    steps = {
        "read_step": cells.lane_step(pooled, width.period),
        "written_step": cells.lane_step(image),
    }
    call = Call(constants, steps, problem.gradient_pointers)
    _launch(builder, "pooling_general_backward", problem, cells, post_op_pitches(), call)


def _with_terms_as_lanes(builder: Builder, cells: Cells, terms: int) -> Cells:
    """Where a CPU's lanes cannot be planes, they share out a sum's `terms` along the width."""
    pays = builder.target.has_simd and not cells.along_planes and terms >= _FEWEST_TERMS_AS_LANES
    return replace(cells, lanes=CPU_WIDTH) if pays else cells


def _launch(
    builder: Builder, kernel: str, problem: Pooling, cells: Cells, pitches: Call, own: Call
) -> None:
    def planes(tensor: Operand) -> Struct:
        return planes_struct(tensor, plane_view(tensor, cells.dims), spatial_strides(tensor))

    sharing = []
    for axis in problem.axes:
        common = axis.dilation // axis.period
        inverse = pow(axis.stride // common, -1, axis.period)
        sharing.append({"period": axis.period, "inverse": inverse})
    constants = {"ALONG_WIDTH": cells.lanes > 1 and not cells.along_planes}
    sides = Call(constants, {"image": planes(problem.image), "pooled": planes(problem.pooled)})
    pooling = sides + problem.window_call() + _NO_LOOPS + pitches
    call = pooling.within("pooling") + own + Call(params={"sharing": sharing})
    cells.launch(builder, kernel, call, sum(tensor.nbytes for tensor in problem.tensors))
