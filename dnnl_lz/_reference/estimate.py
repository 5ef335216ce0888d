"""An exact value with a bound on its error, and the comparison of a result with it."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple, ParamSpec, TypeVar

import numpy as np
import numpy.typing as npt

# The relative error of one rounding to float32.
ROUNDING = 2.0**-24
# That of pow, exp and their kin: 8 ulp, where OpenCL allows pow 16.
FUNCTION = 16 * ROUNDING
# Functions may flush results below this to 0.
SMALLEST_NORMAL = 2.0**-126
_LARGEST_E4M3 = 448.0
_NIBBLE_RANGES = {"int4": (-8, 7), "uint4": (0, 15)}

Array = npt.NDArray[Any]
Shape = tuple[int, ...]
# An array, or one number for all of its elements.
Numbers = Array | float

_Parameters = ParamSpec("_Parameters")
_Result = TypeVar("_Result")


class WrongResult(AssertionError):
    """An output differs from the reference."""


class Estimate(NamedTuple):
    """`value`, which float32 arithmetic reaches to within `error` before it is stored."""

    value: Array
    error: Numbers = 0.0


# By the names of a primitive's outputs.
Estimates = dict[str, Estimate]


def quiet(function: Callable[_Parameters, _Result]) -> Callable[_Parameters, _Result]:
    """`function` without NumPy's warnings: NaN and infinities are data here."""

    @functools.wraps(function)
    def call(*args: _Parameters.args, **options: _Parameters.kwargs) -> _Result:
        # One for each call: before NumPy 2, an errstate can be neither nested nor shared.
        with np.errstate(all="ignore"):
            return function(*args, **options)

    return call


@quiet
def wide(array: npt.ArrayLike) -> Array:
    """`array` in float64, which holds every supported type but int64 exactly."""
    return np.asarray(array).astype(np.float64)


def as_float32(array: Array) -> Array:
    """`array` as a kernel loads it, in float64: only int32 changes."""
    return wide(np.asarray(array).astype(np.float32))


def parameter(number: float) -> float:
    """An option as a kernel gets it: rounded to float32."""
    return float(np.float32(number))


def summation(count: int) -> float:
    """The error of a sum of `count` terms, relative to the sum of their magnitudes.

    Short sums may run in any order. Long ones must do about as well as a tree, so the bound
    grows with the logarithm of the length, and one serial accumulator would break it.
    """
    return ROUNDING * min(count, 8 + 2 * math.log2(max(count, 1)))


def through(function: Callable[[Array], Array], x: Array, error: Numbers) -> Estimate:
    """`function` at `x`, and how far it moves when `x` moves by `error`."""
    value = function(x)
    moved = np.fmax(abs(function(x - error) - value), abs(function(x + error) - value))
    return Estimate(value, np.nan_to_num(moved, posinf=0.0))


def integer_range(dtype: npt.DTypeLike) -> tuple[int, int] | None:
    """The least and the greatest value of an integer type, and None for any other type."""
    dtype = np.dtype(dtype)
    if dtype.kind not in "iu":
        return _NIBBLE_RANGES.get(dtype.name)
    limits = np.iinfo(dtype.name)
    return limits.min, limits.max


@quiet
def store(value: npt.ArrayLike, dtype: npt.DTypeLike) -> Array:
    """`value` rounded to nearest even in `dtype`. Integers saturate, and take NaN as 0.

    e4m3 has no infinity, and saturates too.
    """
    if np.asarray(value).dtype == dtype == np.int64:
        return np.asarray(value)
    value = wide(value)
    if limits := integer_range(dtype):
        return np.asarray(np.clip(np.rint(np.nan_to_num(value)), *limits)).astype(dtype)
    if np.dtype(dtype).name == "float8_e4m3fn":
        value = np.asarray(np.clip(value, -_LARGEST_E4M3, _LARGEST_E4M3))
    return value.astype(np.float32).astype(dtype)


@quiet
def assert_within(result: Array, expected: Estimate, name: str = "result") -> None:
    """Raises WrongResult unless each element is the stored form of a number that `expected` allows.

    Rounding is monotonic, so both ends of the interval are stored as the result was. That
    leaves narrow types no tolerance of their own: a second rounding, or a truncation, fails.
    """
    value = wide(expected.value)
    if result.shape != value.shape:
        raise WrongResult(f"{name} has shape {result.shape}, not {value.shape}")
    # Next to an infinity the bound is meaningless, and the result must be exact.
    error = np.where(np.isfinite(value) & np.isfinite(expected.error), expected.error, 0.0)
    low, high = (wide(store(value + side * error, result.dtype)) for side in (-1, 1))
    got = wide(result)
    wrong = ~np.where(np.isnan(low), np.isnan(got), (low <= got) & (got <= high))
    form = ".9g"
    if result.dtype in (np.int64, np.bool_):
        # float64 holds neither all of the one nor a byte of the other that is more than 1.
        got = result.view(np.uint8) if result.dtype == np.bool_ else result
        value, form = np.asarray(expected.value).astype(np.int64), "d"
        wrong = np.asarray(got != value)
    if wrong.any():
        lines = [
            f"  {list(map(int, at))}: got {got[at]:{form}}, "
            f"want {value[at]:{form}} +- {error[at]:.2g}"
            for at in map(tuple, np.argwhere(wrong)[:5])
        ]
        heading = f"{name} ({result.dtype}) is wrong at {wrong.sum()} of {wrong.size} places:"
        raise WrongResult("\n".join([heading, *lines]))
