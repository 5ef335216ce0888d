"""Element-wise functions of one tensor, forward and backward."""

from __future__ import annotations

from .. import dtypes, post_ops
from .._base import checks
from .._kernels.target import Target
from .._planning.elementwise.eltwise import eltwise, eltwise_gradient
from ..engine import Engine
from ..memory_desc import MemoryDesc
from .base import Primitive, check_desc, check_forward, writable_like

_USES_DST = "_use_dst_for_bwd"
_INVERTIBLE = ("relu", "tanh", "elu", "sqrt", "logistic", "exp", "clip_v2")
_ALGORITHMS = (*post_ops._ELTWISE_ALGORITHMS, *(name + _USES_DST for name in _INVERTIBLE))


class EltwiseForward(Primitive):
    """``dst = f(src)``, with oneDNN's function `algorithm` and its parameters `alpha` and `beta`.

    The parameters default as in `post_ops.Eltwise`. `dst` may be `src`. The backward pass of an
    algorithm whose name ends in ``_use_dst_for_bwd`` takes `dst` instead of `src`.
    """

    def __init__(
        self,
        engine: Engine | Target,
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
        self._set_up(
            engine,
            eltwise(self._function),
            {"src": src},
            {"dst": writable_like(src)},
            [("dst", "src")],
        )


class EltwiseBackward(Primitive):
    """The gradient of an `EltwiseForward`. `diff_src` may be `diff_dst`."""

    def __init__(self, forward: EltwiseForward) -> None:
        forward = check_forward(forward, EltwiseForward)
        src = check_desc("the src of forward", forward._src, dtypes.FLOAT_NAMES)
        if forward._function.algorithm == "round":
            raise ValueError("forward has the algorithm 'round', which has no backward pass")
        dst = writable_like(src)
        point = "dst" if forward._uses_dst else "src"
        inputs = {point: dst if forward._uses_dst else src, "diff_dst": dst}
        self._set_up(
            forward._home,
            eltwise_gradient(forward._function, point),
            inputs,
            {"diff_src": dst},
            [("diff_src", "diff_dst")],
        )
