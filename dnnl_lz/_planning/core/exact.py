"""Where integers need spirv/common/exact.h: bounds on the values that an operation goes through."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

from ...dtypes import S8, S32, U8, DType
from ...post_ops import Binary, Eltwise, PostOp
from .contracts import limit
from .space import Struct

# Up to here float32 holds every integer, and rounds a quotient of two to the right one.
FLOAT_LIMIT = 2**22
# Up to here the header's arithmetic is exact. It saturates somewhat later.
EXACT_LIMIT = 2**62 - 1
_SATURATED = limit("binary_exact", "SATURATED")

_MAGNITUDES = {S8: 2**7, U8: 2**8, S32: 2**31}
# A longest chain of terms this large cannot bring a saturated value back into range.
_LARGEST_TERM = 2**56


def magnitude(dtype: DType) -> int:
    """A bound on the absolute values of an integer type, and 0 for any other."""
    return _MAGNITUDES.get(dtype, 0)


def int64_of(number: float) -> Struct:
    """The Int64 of the header that is nearest to `number`."""
    high, low = divmod(round(min(max(number, -_SATURATED), _SATURATED)), 2**32)
    return {"high": high, "low": low}


class Integer(NamedTuple):
    """What a primitive hands its post-ops, on the way to a tensor of `dst_dtype`.

    That is an integer, over another whose magnitude is at most `divisor`. No value on the way to
    the first has a magnitude above `bound`.
    """

    bound: int
    dst_dtype: DType
    divisor: int = 1


class Exactness(NamedTuple):
    """The leading post-ops that stay in integers, and whether float32 could not do as well."""

    steps: int
    is_needed: bool


def binary_bound(algorithm: str, first: int, second: int) -> int:
    """A bound on the operands and the result, from the bounds of the operands."""
    if algorithm in ("add", "sub"):
        return first + second
    return first * second if algorithm == "mul" else max(first, second)


def exactness(result: Integer, ops: Sequence[PostOp]) -> Exactness:
    """How far `ops` can take `result` in integers. Of a quotient, they take the numerator."""
    stores_integers = bool(magnitude(result.dst_dtype))
    bounds = [result.bound]
    for n, op in enumerate(ops, start=1):
        bound = _bound_after(op, bounds[-1], result, may_round=stores_integers and n == len(ops))
        if bound is None:
            break
        bounds.append(min(max(bound, bounds[-1]), _SATURATED))
    if len(bounds) <= len(ops) or not stores_integers or result.divisor > magnitude(S32):
        # A float, or so large a divisor, could tell a saturated value from the true one.
        bounds = bounds[:1] + [bound for bound in bounds[1:] if bound < _SATURATED]
    return Exactness(len(bounds) - 1, bounds[-1] > FLOAT_LIMIT)


def _is_whole(number: float) -> bool:
    return math.isinf(number) or number == round(number)


def _plus(bound: int, term: int) -> int | None:
    return bound + term if term <= _LARGEST_TERM or bound + term < _SATURATED else None


def _bound_after(op: PostOp, bound: int, result: Integer, *, may_round: bool) -> int | None:
    """A bound on what `op` goes through, or None if it leaves the integers."""
    unit = result.divisor
    if isinstance(op, Eltwise):
        return _eltwise_bound(op, bound, unit, may_round=may_round)
    if isinstance(op, Binary):
        other = magnitude(op.src1.dtype)
        may_divide = may_round and (unit == 1 or bound < _SATURATED)
        if not other or (op.algorithm == "div" and not may_divide):
            return None
        if op.algorithm in ("add", "sub"):
            return _plus(bound, other * unit)
        return binary_bound(op.algorithm, bound, other * (1 if op.algorithm == "mul" else unit))
    old = magnitude(result.dst_dtype)
    term = math.ceil(abs(op.scale)) * (old + abs(op.zero_point))
    return _plus(bound, term * unit) if old and _is_whole(op.scale) else None


def _eltwise_bound(op: Eltwise, bound: int, unit: int, *, may_round: bool) -> int | None:
    are_whole = _is_whole(op.alpha) and _is_whole(op.beta)
    alpha, beta = (math.ceil(abs(n)) if math.isfinite(n) else 0 for n in (op.alpha, op.beta))
    match op.algorithm:
        case "abs":
            return bound
        case "round":
            return bound + unit - 1
        case "square" if unit == 1:
            return bound * bound
        case "relu" if _is_whole(op.alpha) or (may_round and unit == 1):
            return bound * alpha
        case "clip" | "clip_v2" if are_whole or may_round:
            return math.ceil(min(max(op.alpha, -op.beta, 0), _SATURATED)) * unit
        case "linear" if are_whole:
            return _plus(bound * alpha, beta * unit)
        case "pow" if unit == 1 and are_whole and 0 <= op.beta <= _LARGEST_TERM:
            return alpha * int(bound ** min(beta, 64))
    return None
