"""Launches of spirv/pooling_general.cl and pooling_general_backward.cl."""

from __future__ import annotations

from dataclasses import replace

from ..core.builder import CPU_WIDTH, Builder, Call, Fields, pointer
from ..core.cells import Cells, plane_view, spatial_strides
from ..core.post_op_chain import PostOpChain
from ..core.space import Operand, axis_fields
from .sliding_problem import Algorithm, Pooling

# The members of the Pooling struct that only the loops of the other kernels use.
_NO_LOOPS = (*axis_fields(1) * 4, *[0] * 6)
_FEWEST_TERMS_AS_LANES = 4


def pool_any(builder: Builder, problem: Pooling, chain: PostOpChain) -> None:
    """Appends the forward pass."""
    image, pooled, width = problem.image, problem.pooled, problem.axes[-1]
    cells = Cells.of(builder, pooled, image, chain.operands(builder))
    exact = problem.exact_result(chain)
    if problem.algorithm >= Algorithm.AVERAGE:
        cells = _with_terms_as_lanes(builder, cells, width.most_taps)
    elif exact:
        problem = replace(problem, algorithm=Algorithm.MAXIMUM_OF_INTS)
    dims, pitches = problem.post_op_order(cells.dims, planes_first=not cells.along_planes)
    constants = {
        "IMAGE": cells.form(image, width.dilation),
        "POOLED": cells.form(pooled),
        "IS_EXACT": bool(exact),
    }
    fields = (*pitches, cells.lane_step(image, width.dilation), cells.lane_step(pooled))
    tensors = pooled, problem.workspace, image if image.size else None
    call = Call(constants, fields, tuple(map(pointer, tensors)))
    call += chain.bind(builder, lambda tensor: tensor.view(dims), exact)
    _launch(builder, "pooling_general", problem, cells, call)


def unpool_any(builder: Builder, problem: Pooling) -> None:
    """Appends the backward pass, which writes the image."""
    image, pooled, width = problem.image, problem.pooled, problem.axes[-1]
    cells = _with_terms_as_lanes(builder, Cells.of(builder, image, pooled), width.most_windows)
    constants = {"IMAGE": cells.form(image), "POOLED": cells.form(pooled, width.period)}
    fields = (0, 0, cells.lane_step(pooled, width.period), cells.lane_step(image))
    call = Call(constants, fields, tuple(map(pointer, (image, problem.workspace, pooled))))
    _launch(builder, "pooling_general_backward", problem, cells, call)


def _with_terms_as_lanes(builder: Builder, cells: Cells, terms: int) -> Cells:
    """Where a CPU's lanes cannot be planes, they share out a sum's `terms` along the width."""
    pays = builder.is_cpu and not cells.along_planes and terms >= _FEWEST_TERMS_AS_LANES
    return replace(cells, lanes=CPU_WIDTH) if pays else cells


def _launch(builder: Builder, kernel: str, problem: Pooling, cells: Cells, own: Call) -> None:
    def planes(tensor: Operand) -> Fields:
        return (*plane_view(tensor, cells.dims).fields(), *spatial_strides(tensor), tensor.span)

    sharing: Fields = ()
    for axis in problem.axes:
        common = axis.dilation // axis.period
        sharing += (axis.period, pow(axis.stride // common, -1, axis.period))
    constants = {"ALONG_WIDTH": cells.lanes > 1 and not cells.along_planes}
    call = Call(constants, planes(problem.image) + planes(problem.pooled)) + problem.window_call()
    call += Call(fields=_NO_LOOPS) + own + Call(fields=sharing)
    cells.launch(builder, kernel, call, sum(tensor.nbytes for tensor in problem.tensors))
