"""Launches of spirv/ops/sum.cl."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction
from typing import NamedTuple

import numpy as np

from ...dtypes import F32, S32, DType
from ..core.builder import Builder
from ..core.contracts import Call, limit
from ..core.exact import EXACT_LIMIT, FLOAT_LIMIT, int64_of, magnitude
from ..core.range import has_wide_range
from ..core.space import Operand
from ..loops.map import Map

MAX_SOURCES = limit("sum", "MAX_SOURCES")

_CARRY_BITS = limit("sum", "CARRY_BITS")
_MOST_FRACTION_BITS = 61
# Within these, a float sum tells whether an integer one that may have wrapped around saturates.
_WRAPPING_SCALES = 2**47
_WRAPPING_FRACTION_BITS = 29
_SMALLEST_NORMAL = 2.0**-126
_LARGEST_EXPONENT = 127


class Term(NamedTuple):
    """A tensor times a number."""

    source: Operand
    scale: float


@dataclass(frozen=True)
class Arithmetic:
    """How a sum is worked out: in integers with so many `fraction_bits`, or else in floats.

    A float sum that may overflow on its way is also taken in a `unit` that is so many times larger.
    """

    fraction_bits: int | None = None
    unit: float | None = None
    may_wrap: bool = False

    @classmethod
    def of(cls, terms: Sequence[Term], *, saturates: bool = False) -> Arithmetic:
        """The cheapest way that is right for all values of `terms`.

        A sum `saturates` if one launch takes all of it to an integer.
        """
        bounds = [magnitude(term.source.dtype) for term in terms]
        scales = [abs(term.scale) for term in terms]
        if terms and all(bounds):
            total = sum(n * abs(Fraction(t.scale)) for n, t in zip(bounds, terms, strict=True))
            # Failing all their bits, scales keep those of a float32, and an int32 all of its own.
            for kind in (float, np.float32) if max(bounds) > FLOAT_LIMIT else (float,):
                denominator = max(kind(term.scale).as_integer_ratio()[1] for term in terms)
                bits, largest = denominator.bit_length() - 1, total * denominator
                if bits <= _MOST_FRACTION_BITS and FLOAT_LIMIT < largest <= EXACT_LIMIT:
                    return cls(fraction_bits=bits)
                can_tell = saturates and bits <= _WRAPPING_FRACTION_BITS
                if (
                    can_tell
                    and largest > EXACT_LIMIT
                    and sum(scales) * denominator <= _WRAPPING_SCALES
                ):
                    return cls(fraction_bits=bits, may_wrap=True)
        is_narrow = not has_wide_range(*(term.source for term in terms))
        # Products that fit and one addition overflow only if the sum does.
        if (len(terms) <= 2 and max(scales, default=0) <= 1) or (is_narrow and sum(scales) < 2**90):
            return cls()
        return cls(unit=2.0 ** max(math.frexp(sum(scales))[1] + 1, 0))

    @property
    def partial_dtype(self) -> DType:
        """The type of a part of a long sum, and of its carry."""
        return F32 if self.fraction_bits is None else S32

    @property
    def worth(self) -> float:
        """The part of the `unit` that a scale can hold."""
        return min(self.unit or 1.0, 2.0**_LARGEST_EXPONENT)

    @property
    def partial_scales(self) -> tuple[float, ...]:
        """The scales with which a part of a long sum, and its carry if it needs one, go on."""
        if self.fraction_bits is not None:
            return 2.0**-self.fraction_bits, 2.0 ** (_CARRY_BITS - self.fraction_bits)
        return (1.0, self.worth) if self.unit else (1.0,)

    def arguments(self, scales: Sequence[float]) -> Call:
        """The constants, and the members of the Params that hold scales."""
        scales = [*scales, *[0.0] * (MAX_SOURCES - len(scales))]
        unit, bits = self.unit or 1.0, self.fraction_bits
        # A scale that became 0 would turn an infinity into NaN.
        small = [math.copysign(max(abs(n) / unit, _SMALLEST_NORMAL), n) for n in scales]
        params = {
            "scales": scales,
            "small_scales": small,
            "worth": self.worth,
            "rest": unit / self.worth,
            "whole_scales": [int64_of(n * 2 ** (bits or 0)) for n in scales],
        }
        may_return = self.unit is not None or self.may_wrap
        constants = {"MAY_RETURN": may_return, "EXACT": 0 if bits is None else 1 + bits}
        return Call(constants, params)


def terms_of(sources: Sequence[Operand], scales: Sequence[float]) -> list[Term]:
    """The terms that count. As in BLAS, a scale of 0 does not read its tensor."""
    return [Term(*pair) for pair in zip(sources, scales, strict=True) if np.float32(pair[1])]


def add_up(
    builder: Builder, outputs: Sequence[Operand], terms: Sequence[Term], arithmetic: Arithmetic
) -> None:
    """Sums up to MAX_SOURCES terms. The `outputs` are dst, and a carry if that is a part."""
    sources = [term.source for term in terms]
    _launch(builder, outputs, sources, arithmetic.arguments([term.scale for term in terms]))


def fill(builder: Builder, dst: Operand | None, value: float) -> None:
    """Sets every element of `dst`, if there is one."""
    if dst is not None and dst.size:
        _launch(builder, [dst], [], Arithmetic().arguments([]) + Call(params={"scales": [value]}))


def _launch(
    builder: Builder, outputs: Sequence[Operand], sources: Sequence[Operand], scales: Call
) -> None:
    dst, carry = outputs[0], outputs[1] if outputs[1:] else None
    sweep = Map(builder, "sum", [dst, *sources])
    constants = {"SOURCES": len(sources), "CARRIES": carry is not None}
    pointers, views = {"carry": carry}, []
    for n, source in enumerate(sources):
        constants[f"SRC{n}"], view = sweep.bind(source)
        pointers[f"src{n}"] = source
        views.append(view)
    call = sweep.argument("dst", dst, stored=True) + Call(constants, {"srcs": views}, pointers)
    sweep.launch(call + scales, sum(tensor.nbytes for tensor in (*outputs, *sources)))
