"""Plans of pooling: the choice among its global, tiled, sliding and general kernels."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

from ... import dtypes
from ...memory_desc import MemoryDesc
from ..core.builder import Builder, Unsuitable
from ..core.planner import Implementations
from ..core.post_op_chain import PostOpChain
from ..core.space import Operand, with_padding
from ..movement import moves
from ..reduction.reduction import RECIPES, reduce_axes
from .general import pool_any, unpool_any
from .global_pooling import spread_over_planes
from .sliding import pool, unpool
from .sliding_problem import Algorithm, Pooling
from .tiled_gpu import pool_tiles, unpool_tiles
from .window import Window


@dataclass(frozen=True)
class PoolingLayer:
    """What both passes know."""

    src: MemoryDesc
    dst: MemoryDesc
    algorithm: str
    windows: Sequence[Window]
    # Without a kernel, even an empty image is one window.
    is_global: bool

    @property
    def taps(self) -> int:
        """Those of one window."""
        return math.prod(window.kernel for window in self.windows)

    def _require_global(self) -> None:
        if not all(window.is_global for window in self.windows):
            raise Unsuitable("the window is not the whole image")

    def _problem(self, image: Operand, pooled: Operand, workspace: Operand | None) -> Pooling:
        includes_padding = self.algorithm == "avg_include_padding"
        if includes_padding:
            clipped = any(w.ceil_mode and w.overhang > max(w.after, 0) for w in self.windows)
        else:
            clipped = any(w.before or w.overhang > 0 for w in self.windows)
        average = Algorithm.CLIPPED_AVERAGE if clipped else Algorithm.AVERAGE
        algorithm = Algorithm.MAXIMUM if self.algorithm == "max" else average
        return Pooling(image, pooled, workspace, self.windows, algorithm, includes_padding)

    def forward(self, chain: PostOpChain) -> Implementations:
        """The ways to plan the forward pass."""
        return (
            ("global", partial(self._pool_planes, chain)),
            ("tiled", partial(self._pool_windows, pool_tiles, chain)),
            ("windowed", partial(self._pool_windows, pool, chain)),
            ("general", partial(self._pool_windows, pool_any, chain)),
        )

    def _pool_planes(self, chain: PostOpChain, builder: Builder) -> None:
        if not self.is_global:
            self._require_global()
        recipe = RECIPES["max" if self.algorithm == "max" else "mean"]
        reduce_axes(builder, range(2, self.src.ndim), recipe, chain)

    def _pool_windows(
        self,
        append: Callable[[Builder, Pooling, PostOpChain], None],
        chain: PostOpChain,
        builder: Builder,
    ) -> None:
        src, dst = builder.operand("src"), builder.operand("dst")
        workspace = builder.optional("workspace")
        if not chain and not any(w.has_empty_window() for w in self.windows):
            src, dst = with_padding([src, dst])
        problem = self._problem(src, dst, workspace)
        are_ints = src.dtype == dst.dtype == dtypes.S32
        if problem.algorithm == Algorithm.MAXIMUM and are_ints and not chain:
            image, pooled = moves.as_bits(src, dst)
            problem = replace(
                problem, image=image, pooled=pooled, algorithm=Algorithm.MAXIMUM_OF_INTS
            )
        append(builder, problem, chain)
        if dst.has_padding:
            moves.zero_padding(builder, dst, workspace)

    def backward(self) -> Implementations:
        """The ways to plan its gradient."""
        return (
            ("global", self._unpool_planes),
            ("tiled", partial(self._unpool_windows, unpool_tiles)),
            ("windowed", partial(self._unpool_windows, unpool)),
            ("general", partial(self._unpool_windows, unpool_any)),
        )

    def _gradients(self, builder: Builder) -> list[Operand]:
        return with_padding([builder.operand("diff_src"), builder.operand("diff_dst")])

    def _unpool_planes(self, builder: Builder) -> None:
        self._require_global()
        diff_src, diff_dst = self._gradients(builder)
        spread_over_planes(builder, diff_src, diff_dst, builder.optional("workspace"))
        moves.zero_padding(builder, diff_src)

    def _unpool_windows(self, append: Callable[[Builder, Pooling], None], builder: Builder) -> None:
        diff_src, diff_dst = self._gradients(builder)
        append(builder, self._problem(diff_src, diff_dst, builder.optional("workspace")))
        moves.zero_padding(builder, diff_src)
