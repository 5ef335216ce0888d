"""The primitives that follow NumPy. Integers stay in int64, which float64 could not hold."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ..dtypes import DType
from .estimate import (
    FUNCTION,
    ROUNDING,
    SMALLEST_NORMAL,
    Array,
    Estimate,
    Estimates,
    as_float32,
    quiet,
    summation,
    wide,
)

_Formula = Callable[..., Any]

_FUNCTIONS: dict[str, _Formula] = {
    "sin": np.sin,
    "cos": np.cos,
    "erf": np.vectorize(math.erf, otypes=[float]),
    "expm1": np.expm1,
    "log1p": np.log1p,
}
# NumPy defines these alike for float64 and int64.
_SHARED: dict[str, _Formula] = {
    "cast": np.positive,
    "neg": np.negative,
    "abs": np.abs,
    "sign": np.sign,
    "is_nan": np.isnan,
    "is_inf": np.isinf,
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "floor_div": np.floor_divide,
    "mod": np.mod,
    "fmod": np.fmod,
    "max": np.maximum,
    "min": np.minimum,
    "eq": np.equal,
    "ne": np.not_equal,
    "lt": np.less,
    "le": np.less_equal,
    "gt": np.greater,
    "ge": np.greater_equal,
    "select": lambda a, b, condition: np.where(condition != 0, a, b),
}
_OF_FLOATS: dict[str, _Formula] = {
    **_SHARED,
    **_FUNCTIONS,
    "floor": np.floor,
    "ceil": np.ceil,
    "trunc": np.trunc,
    "div": np.divide,
    "pow": np.power,
}
_RELATIVE_ERRORS = {
    **dict.fromkeys((*_FUNCTIONS, "pow"), FUNCTION),
    "div": 2 * ROUNDING,
    "floor_div": 4 * ROUNDING,
}


def _holds_integers(dtype: DType) -> bool:
    return dtype.kind in "iub"


def _truncated(x: Array, dtype: type[np.signedinteger[Any]]) -> Array:
    """Saturates, and takes NaN to 0."""
    limits, x = np.iinfo(dtype), np.trunc(x)
    whole = np.where(abs(x) < -float(limits.min), x, 0).astype(dtype)
    return np.where(x >= limits.max, limits.max, np.where(x <= limits.min, limits.min, whole))


def _integer_power(base: Array, exponent: Array) -> Array:
    if not _holds_integers(exponent.dtype):
        is_whole = (exponent == np.trunc(exponent)) & (abs(exponent) < 2.0**63)
        exact = _integer_power(base, np.where(is_whole, exponent, 0).astype(np.int64))
        return np.where(is_whole, exact, _truncated(as_float32(wide(base) ** exponent), np.int64))
    power = base ** np.where(exponent < 0, exponent & 1, exponent)
    return np.where((exponent < 0) & (base != 1) & (base != -1), 0, power)


_OF_INTEGERS: dict[str, _Formula] = {
    **_SHARED,
    **dict.fromkeys(("floor", "ceil", "trunc"), np.positive),
    "and": np.bitwise_and,
    "or": np.bitwise_or,
    "xor": np.bitwise_xor,
    "div": lambda a, b: (a - np.fmod(a, b)) // b,
    "pow": _integer_power,
}


@quiet
def general_elementwise(algorithm: str, dtype: DType, **sources: Array) -> Estimates:
    """The operation on src0, src1 and src2, as far as there are any, for a dst of `dtype`."""
    arrays = [np.asarray(sources[name]) for name in sorted(sources)]
    in_floats = not _holds_integers(arrays[0].dtype) or algorithm in _FUNCTIONS
    if algorithm == "pow":
        in_floats |= not (_holds_integers(arrays[1].dtype) or _holds_integers(dtype))
    if in_floats:
        value = wide(_OF_FLOATS[algorithm](*map(as_float32, arrays)))
        if not _holds_integers(dtype):
            error = _RELATIVE_ERRORS.get(algorithm, 0.0)
            return {"dst": Estimate(value, error and error * abs(value) + SMALLEST_NORMAL)}
        value = as_float32(value)
        if dtype.kind != "b":
            value = _truncated(value, np.int64 if dtype.itemsize == 8 else np.int32)
    elif algorithm == "not":
        value = np.asarray(~arrays[0])
    else:
        operands = (x.astype(np.int64) if _holds_integers(x.dtype) else wide(x) for x in arrays)
        value = np.asarray(_OF_INTEGERS[algorithm](*operands))
    return {"dst": Estimate(value.astype(dtype if _holds_integers(dtype) else np.float32))}


def _named(
    table: Array, indices: Array, axis: int, elements: bool
) -> tuple[tuple[Array, ...], Array]:
    """The coordinates in `table` of all that `indices` name, and which of those exist."""
    axis %= table.ndim
    at: list[Array]
    if elements:
        at = list(np.indices(indices.shape))
        at[axis] = indices
    else:
        grid = list(np.indices((*table.shape[:axis], *indices.shape, *table.shape[axis + 1 :])))
        own = slice(axis, axis + indices.ndim)
        at = [*grid[:axis], np.asarray(indices[tuple(grid[own])]), *grid[own.stop :]]
    at = list(np.broadcast_arrays(*at))
    exists = np.asarray((-table.shape[axis] <= at[axis]) & (at[axis] < table.shape[axis]))
    return tuple(coordinate[exists] for coordinate in at), exists


def _with_faults(dst: Array, exists: Array) -> Estimates:
    return {"dst": Estimate(dst), "faults": Estimate(np.array([not exists.all()], np.int32))}


def gather(src: Array, indices: Array, axis: int = 0, elements: bool = False) -> Estimates:
    """What `indices` name in `src`, with 0 for those that are out of range."""
    at, exists = _named(src, indices, axis, elements)
    dst = np.zeros(exists.shape, src.dtype)
    dst[exists] = src[at]
    return _with_faults(dst, exists)


@quiet
def scatter(
    dst: Array,
    indices: Array,
    updates: Array,
    axis: int = 0,
    elements: bool = False,
    add: bool = False,
) -> Estimates:
    """`dst` after each of `updates` in turn. Every sum is rounded to its type."""
    at, exists = _named(dst, indices, axis, elements)
    values, dst = np.asarray(updates[tuple(map(slice, exists.shape))])[exists], dst.copy()
    if add:
        np.add.at(dst, at, values)
    else:
        for *place, value in zip(*at, values, strict=True):
            dst[tuple(place)] = value
    return _with_faults(dst, exists)


def pad(
    src: Array, padding: Sequence[Sequence[int]], mode: Any = "constant", value: float = 0
) -> Estimates:
    """`src` with its margins."""
    if not src.ndim:
        return {"dst": Estimate(src)}
    fill: Any = {"constant_values": np.array(value).astype(src.dtype)} if mode == "constant" else {}
    return {"dst": Estimate(np.pad(src, padding, mode, **fill))}


def arg_reduction(src: Array, algorithm: str, axis: int, last: bool = False) -> Estimates:
    """Where `src` has its first extreme along `axis`, or its `last`."""
    values = src if _holds_integers(src.dtype) else wide(src)
    find = np.argmax if algorithm == "max" else np.argmin
    places = find(np.flip(values, axis) if last else values, axis, keepdims=True)
    return {"dst": Estimate(src.shape[axis] - 1 - places if last else places)}


@quiet
def cumulative_sum(
    src: Array, axis: int, exclusive: bool = False, reverse: bool = False
) -> Estimates:
    """The running sums of `src` along `axis`."""

    def running(terms: Array) -> Array:
        terms = np.moveaxis(terms, axis, 0)[:: -1 if reverse else 1]
        if exclusive:
            terms = np.concatenate([np.zeros_like(terms[:1]), terms[:-1]])
        return np.moveaxis(np.cumsum(terms, 0, terms.dtype)[:: -1 if reverse else 1], 0, axis)

    if _holds_integers(src.dtype):
        return {"dst": Estimate(running(src))}
    error = summation(src.shape[axis]) * running(abs(wide(src)))
    return {"dst": Estimate(running(wide(src)), error)}
