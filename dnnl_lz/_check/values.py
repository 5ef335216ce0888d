"""Sources of random numbers for inputs."""

from __future__ import annotations

import zlib
from collections.abc import Callable

import numpy as np
import numpy.typing as npt
from numpy.random import Generator

from .._reference import Array
from .._reference.estimate import integer_range
from ..dtypes import DType

# Gives a count of numbers that suit a type, not yet rounded to it.
Source = Callable[[Generator, int, DType], Array]


def is_integer(dtype: npt.DTypeLike) -> bool:
    return integer_range(dtype) is not None


def generator(*problem: object) -> Generator:
    """Random numbers that depend on the problem alone, so that a failure repeats."""
    return np.random.default_rng(zlib.crc32(repr(problem).encode()))


def ordinary(rng: Generator, count: int, dtype: DType) -> Array:
    """Normal floats with a mean other than 0; integers of any size, also past 2**24."""
    limits = (0, 1) if dtype == np.bool_ else integer_range(dtype)
    if limits is None:
        return rng.normal(0.25, 1.5, count)
    return rng.integers(*limits, count, endpoint=True) >> (
        rng.integers(0, 8 * dtype.itemsize - 4, count) if dtype.itemsize >= 4 else 0
    )


def uniform(low: float, high: float) -> Source:
    """A source of values between `low` and `high`."""
    return lambda rng, count, dtype: rng.uniform(low, high, count)


def few_values(rng: Generator, count: int, dtype: DType) -> Array:
    """So few different values that most windows hold a tie."""
    return rng.integers(-2, 2, count)


def masks(rng: Generator, count: int, dtype: DType) -> Array:
    """Values of an attention mask, of which a quarter hide their key."""
    hidden = 0 if is_integer(dtype) else -np.inf
    return np.where(rng.random(count) < 0.25, hidden, ordinary(rng, count, dtype))


def operands(rng: Generator, count: int, dtype: DType) -> Array:
    """Values of moderate size for post-ops, far enough from 0 to divide by."""
    return _signs(rng, count, dtype) * rng.uniform(0.75, 3, count)


def factors(rng: Generator, count: int, dtype: DType) -> Array:
    """Values whose products stay in range: most are 1 or -1."""
    signs = _signs(rng, count, dtype)
    others = rng.integers(2, 4, count) if is_integer(dtype) else rng.lognormal(0, 0.2, count)
    share = (20 if is_integer(dtype) else 2000) / max(count, 1)
    return signs * np.where(rng.random(count) < share, others, 1)


def _signs(rng: Generator, count: int, dtype: DType) -> Array | int:
    return 1 if dtype.name.startswith("uint") else rng.choice([-1, 1], count)
