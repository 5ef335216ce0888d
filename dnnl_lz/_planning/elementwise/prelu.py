"""Plans of PReLU."""

from __future__ import annotations

from functools import partial

from ...memory_desc import MemoryDesc
from ..core.builder import Builder, traits
from ..core.contracts import Call
from ..core.planner import Implementations
from ..core.post_op_chain import PostOpChain
from ..core.range import has_wide_range
from ..core.space import walk
from ..loops.reduce import Stage, reduce
from ..loops.reduce_problem import Problem
from ..movement import moves
from ..movement.weighted_sum import fill
from .binary import binary


def prelu(shape: tuple[int, ...]) -> Implementations:
    """The ways to plan the forward pass."""
    return binary("prelu", ("src", "weights"), PostOpChain((), shape))


def prelu_gradient(data: MemoryDesc) -> Implementations:
    """The ways to plan its gradients. All full-size tensors lie as `data` does."""
    return (("one_pass", partial(_one_pass, data)),)


def _one_pass(data: MemoryDesc, builder: Builder) -> None:
    names = ("diff_weights", "diff_src", "diff_dst", "weights")
    diff_weights, diff_src, diff_dst, weights = map(builder.operand, names)
    if not data.size:
        fill(builder, diff_weights.padded(), 0.0)
        return
    src = moves.source_like(builder, "src", data)
    dims = walk(diff_dst, [weights])
    kept = [dim for dim in dims if weights.shape[dim.axis] > 1]
    reduced = diff_dst.view([dim for dim in dims if dim not in kept])
    sums = diff_weights.view(kept)
    problem = Problem(
        diff_dst, diff_dst.view(kept), reduced, sums.stretch, reads=2, written=diff_src
    )
    tensors = {**{name: builder.operand(name) for name in names}, "src": src}

    def arguments(stage: Stage) -> Call:
        view = weights.view(kept).repeated(stage.repeats)
        weights_traits, broadcast = builder.broadcast(weights, view, stage.lanes)
        access = builder.access(diff_weights, sums, stage.lanes)
        constants = {"WEIGHTS": weights_traits, "DIFF_WEIGHTS": traits(sums, access, weights.dtype)}
        return Call(constants, {"weights": broadcast, "diff_weights": sums.struct()}, tensors)

    nbytes = sum(tensor.nbytes for tensor in tensors.values())
    reduce(
        builder,
        "prelu_backward",
        problem,
        arguments,
        nbytes=nbytes,
        rescales=has_wide_range(src),
    )
    moves.zero_padding(builder, diff_src, diff_weights)
