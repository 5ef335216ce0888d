"""Element-wise functions of one tensor, forward and backward."""

from __future__ import annotations

from collections.abc import Sequence

from .. import dtypes, post_ops
from .._base import checks
from .._planning.core.builder import Builder, Call, pointer
from .._planning.core.exact import Integer, exactness, magnitude
from .._planning.core.post_op_chain import PostOpChain, eltwise_code
from .._planning.core.space import NO_VIEW, with_padding
from .._planning.loops.map import Map
from .._planning.movement import moves
from ..engine import Engine
from ..memory_desc import MemoryDesc
from .base import Implementation, Primitive, check_desc, check_forward, writable_like
from .binary import plan_binary

_USES_DST = "_use_dst_for_bwd"
_INVERTIBLE = ("relu", "tanh", "elu", "sqrt", "logistic", "exp", "clip_v2")
_ALGORITHMS = (*post_ops._ELTWISE_ALGORITHMS, *(name + _USES_DST for name in _INVERTIBLE))
# As in spirv/eltwise.cl.
_FORWARD, _FROM_SRC, _FROM_DST = range(3)
_ROWS_IN_FLIGHT = 2


class EltwiseForward(Primitive):
    """``dst = f(src)``, with oneDNN's function `algorithm` and its parameters `alpha` and `beta`.

    The parameters default as in `post_ops.Eltwise`. `dst` may be `src`. The backward pass of an
    algorithm whose name ends in ``_use_dst_for_bwd`` takes `dst` instead of `src`.
    """

    def __init__(
        self,
        engine: Engine,
        src: MemoryDesc,
        algorithm: str,
        *,
        alpha: float | None = None,
        beta: float | None = None,
    ) -> None:
        self._src = check_desc("src", src)
        name = checks.choice("algorithm", algorithm, _ALGORITHMS).removesuffix(_USES_DST)
        self._function = post_ops.Eltwise(name, alpha, beta)
        self._uses_dst = name != algorithm
        if self._uses_dst and name in ("relu", "elu") and self._function.alpha < 0:
            raise ValueError(
                f"alpha must be at least 0 for {algorithm}, so that dst shows the sign of src; "
                f"got {alpha!r}"
            )
        self._set_up(engine, {"src": src}, {"dst": writable_like(src)}, [("dst", "src")])

    def _implementations(self) -> Sequence[Implementation]:
        return (("elementwise", self._plan_elementwise),)

    def _plan_elementwise(self, builder: Builder) -> None:
        chain, dtype = PostOpChain([self._function], self._src.shape), self._src.dtype
        exact = exactness(Integer(magnitude(dtype), dtype), chain.ops)
        if magnitude(dtype) and exact.steps and exact.is_needed:
            plan_binary(builder, "copy", ["src"], chain)
        else:
            _plan_pass(builder, self._function, _FORWARD, ("dst", "src"))


class EltwiseBackward(Primitive):
    """The gradient of an `EltwiseForward`. `diff_src` may be `diff_dst`."""

    def __init__(self, forward: EltwiseForward) -> None:
        forward = check_forward(forward, EltwiseForward)
        src = check_desc("the src of forward", forward._src, dtypes.FLOAT_NAMES)
        self._function = forward._function
        if self._function.algorithm == "round":
            raise ValueError("forward has the algorithm 'round', which has no backward pass")
        dst = writable_like(src)
        self._point = "dst" if forward._uses_dst else "src"
        inputs = {self._point: dst if forward._uses_dst else src, "diff_dst": dst}
        self._set_up(forward.engine, inputs, {"diff_src": dst}, [("diff_src", "diff_dst")])

    def _implementations(self) -> Sequence[Implementation]:
        return (("elementwise", self._plan_elementwise),)

    def _plan_elementwise(self, builder: Builder) -> None:
        which = _FROM_DST if self._point == "dst" else _FROM_SRC
        _plan_pass(builder, self._function, which, ("diff_src", self._point, "diff_dst"))


def _plan_pass(
    builder: Builder, function: post_ops.Eltwise, which: int, names: Sequence[str]
) -> None:
    """`names` are the output and the one or two inputs."""
    dst, src, *gradient = tensors = with_padding([builder.operand(name) for name in names])
    sweep = Map(builder, tensors, rows_in_flight=_ROWS_IN_FLIGHT)
    dst_form, dst_view = sweep.bind(dst, stored=True)
    src_form, src_view = sweep.bind(src)
    diff_form, diff_view = sweep.bind(gradient[0]) if gradient else (0, NO_VIEW.fields())
    constants = {
        "DST": dst_form,
        "SRC": src_form,
        "DIFF_DST": diff_form,
        "ALGORITHM": eltwise_code(function.algorithm),
        "PASS": which,
    }
    fields = (*dst_view, *src_view, *diff_view, float(function.alpha), float(function.beta))
    call = Call(constants, fields, tuple(map(pointer, (*tensors, None)[:3])))
    sweep.launch("eltwise", call, sum(tensor.nbytes for tensor in tensors))
    moves.zero_padding(builder, builder.operand(names[0]))
