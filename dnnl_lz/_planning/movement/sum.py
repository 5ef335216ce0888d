"""Plans of a weighted sum of tensors."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from ..._layouts import CHANNEL_AXIS
from ...memory_desc import MemoryDesc
from ..core.builder import Builder, Unsuitable
from ..core.planner import Implementations
from ..core.space import Operand, with_padding
from . import moves
from .weighted_sum import MAX_SOURCES, Arithmetic, Term, add_up, terms_of


@dataclass(frozen=True)
class WeightedSum:
    """The items of the argument srcs, each times one of `scales`."""

    dst: MemoryDesc
    scales: Sequence[float]

    def forward(self) -> Implementations:
        """The ways to plan it."""
        return ("one_pass", self._one_pass), ("staged", self._staged)

    def _operands(self, builder: Builder) -> tuple[Operand, list[Term]]:
        sources = [builder.operand("srcs", n) for n in range(len(self.scales))]
        dst, *sources = with_padding([builder.operand("dst"), *sources])
        return dst, terms_of(sources, self.scales)

    def _one_pass(self, builder: Builder) -> None:
        dst, terms = self._operands(builder)
        if len(terms) > MAX_SOURCES:
            raise Unsuitable(f"there are {len(terms)} sources, and one launch takes {MAX_SOURCES}")
        add_up(builder, [dst], terms, Arithmetic.of(terms, saturates=dst.dtype.kind in "iu"))
        moves.zero_padding(builder, dst)

    def _staged(self, builder: Builder) -> None:
        """Partial sums are not rounded to dst, which only the last launch of each slice writes."""
        whole_dst, terms = self._operands(builder)
        arithmetic = Arithmetic.of(terms)
        operands = [whole_dst, *(term.source for term in terms)]
        blocked = any(operand.block > 1 for operand in operands)
        if not self.dst.ndim:
            operands = [Operand(t.pointer, t.dtype, (1,), (1,)) for t in operands]
        shape = operands[0].shape
        axes = [axis for axis in range(len(shape)) if axis != CHANNEL_AXIS or not blocked]
        axis = max(axes, key=lambda axis: min(shape[axis], moves.MOST_SLICES))
        model = self.dst if self.dst.ndim else MemoryDesc(shape, self.dst.dtype)
        scales = arithmetic.partial_scales
        types = [arithmetic.partial_dtype] * len(scales)
        for dst, *parts in moves.slices(builder, axis, operands, model, types):
            left = [Term(part, term.scale) for part, term in zip(parts, terms, strict=False)]
            partial = parts[len(terms) :]
            carried: list[Term] = []
            while len(carried) + len(left) > MAX_SOURCES:
                count = MAX_SOURCES - len(carried)
                add_up(builder, partial, carried + left[:count], arithmetic)
                carried = terms_of(partial, scales)
                del left[:count]
            add_up(builder, [dst], carried + left, arithmetic)
        moves.zero_padding(builder, whole_dst)
