"""Max and average pooling, windowed and global, forward and backward."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy.typing as npt

from .. import dtypes
from .._base import checks
from .._planning.core.builder import Builder, Unsuitable
from .._planning.core.post_op_chain import PostOpChain
from .._planning.core.space import Operand, with_padding
from .._planning.movement import moves
from .._planning.pooling.general import pool_any, unpool_any
from .._planning.pooling.global_pooling import spread_over_planes
from .._planning.pooling.sliding import pool, unpool
from .._planning.pooling.sliding_problem import Algorithm, Pooling
from .._planning.pooling.window import Window, parse_windows
from ..engine import Engine
from ..memory_desc import MemoryDesc
from ..post_ops import PostOp
from .base import (
    Implementation,
    Primitive,
    check_desc,
    check_forward,
    result_desc,
    retyped,
    writable_like,
)
from .reduction import RECIPES, check_not_empty, plan_reduction

_ALGORITHMS = ("max", "avg_include_padding", "avg_exclude_padding")
_BYTE_VALUES = 256

_PerAxis = int | Sequence[int]


@dataclass(frozen=True)
class _Layer:
    """What both passes know."""

    src: MemoryDesc
    dst: MemoryDesc
    algorithm: str
    windows: Sequence[Window]
    training: bool

    @property
    def taps(self) -> int:
        return math.prod(window.kernel for window in self.windows)

    @property
    def workspace(self) -> MemoryDesc | None:
        """Each winner's number among its window's taps."""
        if self.algorithm != "max" or not self.training:
            return None
        return retyped(self.dst, dtypes.U8 if self.taps <= _BYTE_VALUES else dtypes.S32)

    def require_global(self) -> None:
        if not all(window.is_global for window in self.windows):
            raise Unsuitable("the window is not the whole image")

    def problem(self, image: Operand, pooled: Operand, workspace: Operand | None) -> Pooling:
        includes_padding = self.algorithm == "avg_include_padding"
        if includes_padding:
            clipped = any(w.ceil_mode and w.overhang > max(w.after, 0) for w in self.windows)
        else:
            clipped = any(w.before or w.overhang > 0 for w in self.windows)
        average = Algorithm.CLIPPED_AVERAGE if clipped else Algorithm.AVERAGE
        algorithm = Algorithm.MAXIMUM if self.algorithm == "max" else average
        return Pooling(image, pooled, workspace, self.windows, algorithm, includes_padding)


class PoolingForward(Primitive):
    """The maximum or the average of each window over 1 to 3 spatial axes.

    `algorithm` is ``max``, ``avg_include_padding`` or ``avg_exclude_padding``. Without a `kernel`
    the window is the whole image, and `strides` default to the kernel. Window options take one
    integer or one per axis, and `padding` also ``(before, after)`` pairs. A `dilation` of 1 is
    dense, and `ceil_mode` is PyTorch's. In `training`, max pooling writes a `workspace`.
    """

    def __init__(
        self,
        engine: Engine,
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
        self._is_global = kernel is None
        if self._is_global:
            check_not_empty(algorithm, src, range(2, src.ndim))
        elif algorithm == "avg_exclude_padding" and any(w.has_empty_window() for w in windows):
            raise ValueError(
                f"padding {padding!r} with kernel {kernel!r} and dilation {dilation!r} leaves a "
                "window without a tap inside src, which avg_exclude_padding cannot average"
            )
        shape = (*src.shape[:2], *(1 if self._is_global else w.pooled for w in windows))
        dst = result_desc(src, shape, dst, dst_dtype)
        self._layer = layer = _Layer(
            src, dst, algorithm, windows, checks.flag("training", training)
        )
        if not self._is_global or layer.workspace or src.dtype == dtypes.S32:
            checks.integer("the number of taps in kernel", layer.taps, high=checks.INT32_MAX)
        self._chain = PostOpChain(post_ops, shape)
        inputs, outputs = (
            {"src": src, **self._chain.inputs},
            {"dst": dst, "workspace": layer.workspace},
        )
        self._set_up(engine, inputs, outputs, (), self._chain.accumulated)

    def _implementations(self) -> Sequence[Implementation]:
        return (
            ("global", self._plan_global),
            ("windowed", partial(self._plan_windows, pool)),
            ("general", partial(self._plan_windows, pool_any)),
        )

    def _plan_global(self, builder: Builder) -> None:
        layer = self._layer
        if not self._is_global:
            layer.require_global()
        recipe = RECIPES["max" if layer.algorithm == "max" else "mean"]
        plan_reduction(builder, range(2, layer.src.ndim), recipe, self._chain)

    def _plan_windows(
        self, append: Callable[[Builder, Pooling, PostOpChain], None], builder: Builder
    ) -> None:
        src, dst = builder.operand("src"), builder.operand("dst")
        workspace = builder.optional("workspace")
        if not self._chain and not any(w.has_empty_window() for w in self._layer.windows):
            src, dst = with_padding([src, dst])
        problem = self._layer.problem(src, dst, workspace)
        are_ints = src.dtype == dst.dtype == dtypes.S32
        if problem.algorithm == Algorithm.MAXIMUM and are_ints and not self._chain:
            image, pooled = moves.as_bits(src, dst)
            problem = replace(
                problem, image=image, pooled=pooled, algorithm=Algorithm.MAXIMUM_OF_INTS
            )
        append(builder, problem, self._chain)
        if dst.has_padding:
            moves.zero_padding(builder, dst, workspace)


class PoolingBackward(Primitive):
    """The gradient of a `PoolingForward`, which for ``max`` needs ``training=True``."""

    def __init__(self, forward: PoolingForward) -> None:
        self._layer = layer = check_forward(forward, PoolingForward)._layer
        if layer.algorithm == "max" and not layer.training:
            raise ValueError("forward must be made with training=True for max pooling's gradient")
        if forward._chain:
            raise ValueError("forward must have no post_ops to have a backward pass")
        check_desc("src of forward", layer.src, dtypes.FLOAT_NAMES)
        check_desc("dst of forward", layer.dst, dtypes.FLOAT_NAMES)
        inputs = {"diff_dst": layer.dst, "workspace": layer.workspace}
        self._set_up(forward.engine, inputs, {"diff_src": writable_like(layer.src)})

    def _implementations(self) -> Sequence[Implementation]:
        return (
            ("global", self._plan_global),
            ("windowed", partial(self._plan_windows, unpool)),
            ("general", partial(self._plan_windows, unpool_any)),
        )

    def _operands(self, builder: Builder) -> list[Operand]:
        return with_padding([builder.operand("diff_src"), builder.operand("diff_dst")])

    def _plan_global(self, builder: Builder) -> None:
        self._layer.require_global()
        diff_src, diff_dst = self._operands(builder)
        spread_over_planes(builder, diff_src, diff_dst, builder.optional("workspace"))
        moves.zero_padding(builder, diff_src)

    def _plan_windows(self, append: Callable[[Builder, Pooling], None], builder: Builder) -> None:
        diff_src, diff_dst = self._operands(builder)
        append(builder, self._layer.problem(diff_src, diff_dst, builder.optional("workspace")))
        moves.zero_padding(builder, diff_src)
