"""Plans of a change of layout and type, with quantization."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

from ...dtypes import U8
from ..core.builder import Builder, Unsuitable
from ..core.planner import Implementations
from ..core.space import Operand, with_padding
from . import moves
from .transpose import transpose


@dataclass(frozen=True)
class Conversion:
    """`options` names the scales and zero points, and `beta` scales the old dst if it counts."""

    options: Sequence[str]
    beta: float | None

    def forward(self) -> Implementations:
        """The ways to plan it."""
        return ("transpose", self._transpose), ("elementwise", self._elementwise)

    @property
    def _only_moves(self) -> bool:
        return not self.options and self.beta is None

    def _transpose(self, builder: Builder) -> None:
        if not self._only_moves:
            raise Unsuitable(f"the reorder also applies {' and '.join(self.options) or 'a sum'}")
        dst, src = moves.as_bits(builder.operand("dst"), builder.operand("src"))
        if moves.rounds_twice(dst, src):
            raise Unsuitable(f"{src.dtype} would be rounded twice on its way to {dst.dtype}")
        if moves.is_float8(dst) or moves.is_float8(src):
            raise Unsuitable(f"{src.dtype} becomes {dst.dtype}, and one is an 8-bit float")
        transpose(builder, dst, src)
        moves.zero_padding(builder, dst)

    def _elementwise(self, builder: Builder) -> None:
        dst, src = builder.operand("dst"), builder.operand("src")
        if self._only_moves:
            dst, src = with_padding(moves.as_bits(dst, src))
        options = {name: builder.operand(name) for name in self.options}
        for name, option in options.items():
            if option.size == 1:
                rank = len(src.shape)
                options[name] = Operand(option.pointer, option.dtype, (1,) * rank, (0,) * rank)
        moves.convert(builder, dst, src, options, self.beta)
        moves.zero_padding(builder, dst)


def relayout(builder: Builder, dst: Operand, src: Operand) -> None:
    """Copies `src` to `dst` of the same type, as a step of another primitive."""
    if src.dtype.itemsize == 1:
        dst, src = replace(dst, dtype=U8), replace(src, dtype=U8)
    dst, src = moves.as_bits(dst, src)
    try:
        transpose(builder, dst, src)
    except Unsuitable:
        moves.convert(builder, dst, src)
    moves.zero_padding(builder, dst)
