"""Plans of resampling: the choice between its tiled, separable and general kernels."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from ... import dtypes
from ...memory_desc import MemoryDesc
from ..core.builder import Builder, Unsuitable
from ..core.planner import Implementations
from ..core.space import Operand, with_padding
from ..movement import moves
from ..movement.weighted_sum import fill
from .general import resample_any
from .scaling import Scaling
from .separable import resample
from .tiled_gpu import resample_tiles


@dataclass(frozen=True)
class Resampling:
    """What both passes know."""

    src: MemoryDesc
    dst: MemoryDesc
    algorithm: str
    coordinates: str

    @property
    def _scalings(self) -> list[Scaling]:
        pairs = zip(self.src.shape[2:], self.dst.shape[2:], strict=True)
        return [Scaling(*pair, self.algorithm, self.coordinates) for pair in pairs]

    def forward(self) -> Implementations:
        """The ways to plan the forward pass."""
        return (
            ("tiled", self._tiled),
            ("separable", self._separable),
            ("general", self._general),
        )

    @property
    def _in_integers(self) -> bool:
        """Whether it makes integers by interpolating s32, which float32 could not hold."""
        is_wide = self.src.dtype == dtypes.S32 and self.dst.dtype.kind in "iu"
        return is_wide and any(axis.interpolates for axis in self._scalings)

    def _operands(self, builder: Builder) -> list[Operand]:
        return with_padding([builder.operand("dst"), builder.operand("src")])

    def _tiled(self, builder: Builder) -> None:
        dst, src = self._operands(builder)
        resample_tiles(builder, dst, src, self._scalings)

    def _separable(self, builder: Builder) -> None:
        if self._in_integers:
            raise Unsuitable("the values are int32, which float32 cannot hold exactly")
        dst, src = self._operands(builder)
        resample(builder, dst, src, self._scalings)
        moves.zero_padding(builder, dst)

    def _general(self, builder: Builder) -> None:
        dst, src = self._operands(builder)
        resample_any(builder, dst, src, self._scalings, in_integers=self._in_integers)
        moves.zero_padding(builder, dst)

    def backward(self) -> Implementations:
        """The ways to plan its gradient."""
        return (
            ("tiled", partial(self._sums, resample_tiles)),
            ("separable", partial(self._sums, resample)),
            ("general", partial(self._sums, resample_any)),
        )

    def _sums(self, append: Callable[..., None], builder: Builder) -> None:
        operands = [builder.operand("diff_src"), builder.operand("diff_dst")]
        diff_src, diff_dst = with_padding(operands)
        if diff_dst.size:
            append(builder, diff_src, diff_dst, self._scalings, gradient=True)
        else:
            fill(builder, diff_src, 0.0)
        moves.zero_padding(builder, diff_src)
