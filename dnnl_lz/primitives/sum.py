"""Sum: a weighted sum of tensors."""

from __future__ import annotations

from collections.abc import Sequence

from .. import dtypes
from .._base import checks
from .._layouts import CHANNEL_AXIS
from .._planning.core.builder import Builder, Unsuitable
from .._planning.core.space import Operand, with_padding
from .._planning.movement import moves
from .._planning.movement.weighted_sum import MAX_SOURCES, Arithmetic, Term, add_up, terms_of
from ..engine import Engine
from ..memory_desc import MemoryDesc
from .base import Implementation, Primitive, check_dst, check_srcs, like_srcs


class Sum(Primitive):
    """``dst = scales[0] * srcs[0] + scales[1] * srcs[1] + ...``, rounded once.

    The sources have one shape, and each its own type and layout. By default `dst` has the type of
    a first source that is a float, or else one that holds them all, and the layout of the first
    blocked source or else of the first. It may be any source that has an equal descriptor.
    """

    def __init__(
        self,
        engine: Engine,
        srcs: Sequence[MemoryDesc],
        *,
        scales: Sequence[float] | None = None,
        dst: MemoryDesc | None = None,
    ) -> None:
        descs = check_srcs(srcs)
        shape = descs[0].shape
        for n, desc in enumerate(descs):
            if desc.shape != shape:
                raise ValueError(f"srcs[{n}] must have shape {shape} as srcs[0]; got {desc.shape}")
        factors = checks.sequence(
            "scales", [1] * len(descs) if scales is None else scales, "numbers"
        )
        if len(factors) != len(descs):
            raise ValueError(
                f"scales must have one value per source: {len(descs)}; got {len(factors)}"
            )
        self._scales = [checks.real(f"scales[{n}]", value) for n, value in enumerate(factors)]
        if dst is None:
            dst = like_srcs(descs, shape, dtypes.of_arithmetic([desc.dtype for desc in descs]))
        self._dst = check_dst(dst, shape)
        self._set_up(engine, {"srcs": descs}, {"dst": self._dst}, [("dst", "srcs")])

    def _implementations(self) -> Sequence[Implementation]:
        return ("one_pass", self._plan_one_pass), ("staged", self._plan_staged)

    def _operands(self, builder: Builder) -> tuple[Operand, list[Term]]:
        sources = [builder.operand("srcs", n) for n in range(len(self._scales))]
        dst, *sources = with_padding([builder.operand("dst"), *sources])
        return dst, terms_of(sources, self._scales)

    def _plan_one_pass(self, builder: Builder) -> None:
        dst, terms = self._operands(builder)
        if len(terms) > MAX_SOURCES:
            raise Unsuitable(f"one launch takes {MAX_SOURCES} sources")
        add_up(builder, [dst], terms, Arithmetic.of(terms, saturates=dst.dtype.kind in "iu"))
        moves.zero_padding(builder, dst)

    def _plan_staged(self, builder: Builder) -> None:
        """Partial sums are not rounded to dst, which only the last launch of each slice writes."""
        whole_dst, terms = self._operands(builder)
        arithmetic = Arithmetic.of(terms)
        operands = [whole_dst, *(term.source for term in terms)]
        blocked = any(operand.block > 1 for operand in operands)
        if not self._dst.ndim:
            operands = [Operand(t.pointer, t.dtype, (1,), (1,)) for t in operands]
        shape = operands[0].shape
        axes = [axis for axis in range(len(shape)) if axis != CHANNEL_AXIS or not blocked]
        axis = max(axes, key=lambda axis: min(shape[axis], moves.MOST_SLICES))
        model = self._dst if self._dst.ndim else MemoryDesc(shape, self._dst.dtype)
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
