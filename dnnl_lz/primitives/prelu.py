"""PReLU: a leaky ReLU whose slopes are learnt."""

from __future__ import annotations

from .. import dtypes
from .._kernels.target import Target
from .._planning.core.post_op_chain import check_broadcast
from .._planning.elementwise.prelu import prelu, prelu_gradient
from ..engine import Engine
from ..memory_desc import MemoryDesc
from .base import Primitive, check_desc, check_forward, writable_like


class PReLUForward(Primitive):
    """``dst = src if src > 0 else src * weights``. `dst` may be `src`.

    `weights` has the rank of `src`, and is broadcast along its axes of extent 1.
    """

    def __init__(self, engine: Engine | Target, src: MemoryDesc, weights: MemoryDesc) -> None:
        self._src = check_desc("src", src, dtypes.FLOAT_NAMES)
        self._weights = check_desc("weights", weights, dtypes.FLOAT_NAMES)
        check_broadcast("weights", weights, src.shape)
        inputs = {"src": src, "weights": weights}
        self._set_up(
            engine, prelu(src.shape), inputs, {"dst": writable_like(src)}, [("dst", "src")]
        )


class PReLUBackward(Primitive):
    """The gradients of a `PReLUForward`, for `src` and for `weights`."""

    def __init__(self, forward: PReLUForward) -> None:
        forward = check_forward(forward, PReLUForward)
        data = writable_like(forward._src)
        inputs = {"src": forward._src, "weights": forward._weights, "diff_dst": data}
        outputs = {"diff_src": data, "diff_weights": writable_like(forward._weights)}
        self._set_up(forward._home, prelu_gradient(data), inputs, outputs)
