"""PReLU: a leaky ReLU whose slopes are learnt."""

from __future__ import annotations

from collections.abc import Sequence

from .. import dtypes
from .._planning.core.builder import Builder, Call, form, pointer
from .._planning.core.post_op_chain import PostOpChain, check_broadcast
from .._planning.core.range import has_wide_range
from .._planning.core.space import walk
from .._planning.loops.reduce import Stage, reduce
from .._planning.loops.reduce_problem import Problem
from .._planning.movement import moves
from .._planning.movement.weighted_sum import fill
from ..engine import Engine
from ..memory_desc import MemoryDesc
from .base import Implementation, Primitive, check_desc, check_forward, writable_like
from .binary import plan_binary


class PReLUForward(Primitive):
    """``dst = src if src > 0 else src * weights``. `dst` may be `src`.

    `weights` has the rank of `src`, and is broadcast along its axes of extent 1.
    """

    def __init__(self, engine: Engine, src: MemoryDesc, weights: MemoryDesc) -> None:
        self._src = check_desc("src", src, dtypes.FLOAT_NAMES)
        self._weights = check_desc("weights", weights, dtypes.FLOAT_NAMES)
        check_broadcast("weights", weights, src.shape)
        inputs = {"src": src, "weights": weights}
        self._set_up(engine, inputs, {"dst": writable_like(src)}, [("dst", "src")])

    def _implementations(self) -> Sequence[Implementation]:
        return (("elementwise", self._plan_elementwise),)

    def _plan_elementwise(self, builder: Builder) -> None:
        plan_binary(builder, "prelu", ("src", "weights"), PostOpChain((), self._src.shape))


class PReLUBackward(Primitive):
    """The gradients of a `PReLUForward`, for `src` and for `weights`."""

    def __init__(self, forward: PReLUForward) -> None:
        forward = check_forward(forward, PReLUForward)
        self._data = writable_like(forward._src)
        inputs = {"src": forward._src, "weights": forward._weights, "diff_dst": self._data}
        outputs = {"diff_src": self._data, "diff_weights": writable_like(forward._weights)}
        self._set_up(forward.engine, inputs, outputs)

    def _implementations(self) -> Sequence[Implementation]:
        return (("one_pass", self._plan_one_pass),)

    def _plan_one_pass(self, builder: Builder) -> None:
        names = ("diff_weights", "diff_src", "diff_dst", "weights")
        diff_weights, diff_src, diff_dst, weights = map(builder.operand, names)
        if not self._data.size:
            fill(builder, diff_weights.padded(), 0.0)
            return
        src = moves.source_like(builder, "src", self._data)
        dims = walk(diff_dst, [weights])
        kept = [dim for dim in dims if weights.shape[dim.axis] > 1]
        reduced = diff_dst.view([dim for dim in dims if dim not in kept])
        sums = diff_weights.view(kept)
        problem = Problem(
            diff_dst, diff_dst.view(kept), reduced, sums.stretch, reads=2, written=diff_src
        )
        tensors = (diff_weights, diff_src, src, diff_dst, weights)

        def arguments(stage: Stage) -> Call:
            view = weights.view(kept).repeated(stage.repeats)
            weights_form, fields = builder.broadcast(weights, view, stage.lanes)
            access = builder.access(diff_weights, sums, stage.lanes)
            constants = {"WEIGHTS": weights_form, "DIFF_WEIGHTS": form(sums, access, weights.dtype)}
            return Call(constants, (*fields, *sums.fields()), tuple(map(pointer, tensors)))

        nbytes = sum(tensor.nbytes for tensor in tensors)
        reduce(
            builder,
            "prelu_backward",
            problem,
            arguments,
            fields=1,
            nbytes=nbytes,
            rescales=has_wide_range(src),
        )
        moves.zero_padding(builder, diff_src, diff_weights)
