"""Softmax and log-softmax, forward and backward."""

from __future__ import annotations

import numpy.typing as npt

from .. import dtypes
from .._base import checks
from .._kernels.target import Target
from .._planning.norm.softmax import Softmax
from ..engine import Engine
from ..memory_desc import MAX_RANK, MemoryDesc
from .base import Primitive, check_axis, check_desc, check_forward, float_like, writable_like


class SoftmaxForward(Primitive):
    """``dst = exp(src) / sum(exp(src))`` along `axis`, or with `log` its logarithm.

    A value of -inf is masked out. `dst` may be `src`.
    """

    def __init__(
        self,
        engine: Engine | Target,
        src: MemoryDesc,
        *,
        axis: int = -1,
        log: bool = False,
        dst_dtype: npt.DTypeLike | None = None,
    ) -> None:
        src = check_desc("src", src, dtypes.FLOAT_NAMES, (1, MAX_RANK))
        axis = check_axis(axis, src)
        self._layer = layer = Softmax(writable_like(src), axis, checks.flag("log", log))
        self._dst = float_like(layer.data, dst_dtype)
        self._set_up(engine, layer.forward(), {"src": src}, {"dst": self._dst}, [("dst", "src")])


class SoftmaxBackward(Primitive):
    """The gradient of a `SoftmaxForward`, from its `dst`. `diff_src` may be `diff_dst`."""

    def __init__(self, forward: SoftmaxForward) -> None:
        forward = check_forward(forward, SoftmaxForward)
        layer = forward._layer
        inputs = {"dst": forward._dst, "diff_dst": forward._dst}
        outputs = {"diff_src": layer.data}
        self._set_up(forward._home, layer.backward(), inputs, outputs, [("diff_src", "diff_dst")])
