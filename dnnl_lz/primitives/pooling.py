"""Max and average pooling, windowed and global, forward and backward."""

from __future__ import annotations

from collections.abc import Sequence

import numpy.typing as npt

from .. import dtypes
from .._base import checks
from .._kernels.target import Target
from .._planning.core.post_op_chain import PostOpChain
from .._planning.pooling.pooling import PoolingLayer
from ..engine import Engine
from ..memory_desc import MemoryDesc
from ..post_ops import PostOp
from ._windows import parse_windows
from .base import (
    Primitive,
    check_desc,
    check_forward,
    check_not_empty,
    result_desc,
    retyped,
    writable_like,
)

_ALGORITHMS = ("max", "avg_include_padding", "avg_exclude_padding")
_BYTE_VALUES = 256

_PerAxis = int | Sequence[int]


class PoolingForward(Primitive):
    """The maximum or the average of each window over 1 to 3 spatial axes.

    `algorithm` is ``max``, ``avg_include_padding`` or ``avg_exclude_padding``. Without a `kernel`
    the window is the whole image, and `strides` default to the kernel. Window options take one
    integer or one per axis, and `padding` also ``(before, after)`` pairs. A `dilation` of 1 is
    dense, and `ceil_mode` is PyTorch's. In `training`, max pooling writes a `workspace`.
    """

    def __init__(
        self,
        engine: Engine | Target,
        src: MemoryDesc,
        algorithm: str,
        *,
        kernel: _PerAxis | None = None,
        strides: _PerAxis | None = None,
        padding: int | Sequence[_PerAxis] = 0,
        dilation: _PerAxis = 1,
        ceil_mode: bool = False,
        training: bool = False,
        dst_dtype: npt.DTypeLike | None = None,
        dst: MemoryDesc | None = None,
        post_ops: Sequence[PostOp] = (),
    ) -> None:
        src = check_desc("src", src, ranks=(3, 5))
        checks.choice("algorithm", algorithm, _ALGORITHMS)
        ceil_mode = checks.flag("ceil_mode", ceil_mode)
        windows = parse_windows(src.shape[2:], kernel, strides, padding, dilation, ceil_mode)
        is_global = kernel is None
        if is_global:
            check_not_empty(algorithm, src, range(2, src.ndim))
        elif algorithm == "avg_exclude_padding" and any(w.has_empty_window() for w in windows):
            raise ValueError(
                f"padding {padding!r} with kernel {kernel!r} and dilation {dilation!r} leaves a "
                "window without a tap inside src, which avg_exclude_padding cannot average"
            )
        shape = (*src.shape[:2], *(1 if is_global else w.pooled for w in windows))
        dst = result_desc(src, shape, dst, dst_dtype)
        self._layer = layer = PoolingLayer(src, dst, algorithm, windows, is_global)
        # Each winner's number among its window's taps.
        self._workspace = None
        if checks.flag("training", training) and algorithm == "max":
            self._workspace = retyped(dst, dtypes.U8 if layer.taps <= _BYTE_VALUES else dtypes.S32)
        if not is_global or self._workspace or src.dtype == dtypes.S32:
            checks.integer("the number of taps in kernel", layer.taps, high=checks.INT32_MAX)
        self._chain = PostOpChain(post_ops, shape)
        inputs, outputs = (
            {"src": src, **self._chain.inputs},
            {"dst": dst, "workspace": self._workspace},
        )
        self._set_up(
            engine, layer.forward(self._chain), inputs, outputs, (), self._chain.accumulated
        )


class PoolingBackward(Primitive):
    """The gradient of a `PoolingForward`, which for ``max`` needs ``training=True``."""

    def __init__(self, forward: PoolingForward) -> None:
        layer = check_forward(forward, PoolingForward)._layer
        if layer.algorithm == "max" and not forward._workspace:
            raise ValueError("forward must be made with training=True for max pooling's gradient")
        if forward._chain:
            raise ValueError("forward must have no post_ops to have a backward pass")
        check_desc("src of forward", layer.src, dtypes.FLOAT_NAMES)
        check_desc("dst of forward", layer.dst, dtypes.FLOAT_NAMES)
        inputs = {"diff_dst": layer.dst, "workspace": forward._workspace}
        self._set_up(
            forward._home, layer.backward(), inputs, {"diff_src": writable_like(layer.src)}
        )
