"""The comparison of a sample of a case's outputs with float64 NumPy answers.

The sample is the first and last image in the first and last channel, or in all that a result
depends on. It guards a measurement against a wrong kernel; the test suite checks every element.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np
import numpy.typing as npt

Array = npt.NDArray[np.float64]
# Ascending positions on each of a tensor's first axes. The other axes are taken whole.
Sample = tuple[Sequence[int], ...]

TOLERANCE = {"f32": 1e-4, "f16": 2.0**-9, "bf16": 2.0**-6}


class Fetch(Protocol):
    """Gives a sample of the tensor `name`, in the logical axis order."""

    def __call__(self, name: str, /, *sample: Sequence[int]) -> Array: ...


class WrongResult(Exception):
    """An output differs from the reference."""


@dataclass(frozen=True)
class Expected:
    """The right `values` of a `sample` of the output `name`, and the error allowed."""

    name: str
    sample: Sample
    values: Array
    allowed: Array


def ends(extent: int) -> Sequence[int]:
    """The first and last position on an axis."""
    return sorted({0, extent - 1})


def broadcast_sample(values: Array, shape: Sequence[int], sample: Sample) -> Array:
    """A sample of `values`, broadcast to `shape`."""
    return np.broadcast_to(values, shape)[np.ix_(*sample)]


def allowed_error(values: Array, dtype: str) -> Array:
    """A share of each value's size plus the typical size, which allows for cancellation."""
    allowed: Array = TOLERANCE[dtype] * (np.abs(values) + np.sqrt(np.mean(values**2)))
    return allowed


def summed(name: str, positions: Sequence[int], terms: Array, axis: int, dtype: str) -> Expected:
    """The expectation of a parameter's gradient: the sums of `terms` over all but `axis`.

    Rounding in the sum counts against the size of the terms, and the last one against the result.
    """
    columns = np.moveaxis(terms, axis, 0).reshape(len(positions), -1)
    values = columns.sum(1)
    allowed = TOLERANCE["f32"] * np.abs(columns).sum(1) + TOLERANCE[dtype] * np.abs(values)
    return Expected(name, (positions,), values, allowed)


def compare(name: str, actual: Array, values: Array, allowed: Array) -> None:
    """Raise WrongResult unless all of `actual` is close enough. NaN is never close."""
    if actual.shape != values.shape:
        raise WrongResult(f"{name} has shape {actual.shape}, not {values.shape}")
    wrong = ~(np.abs(actual - values) <= allowed)
    if wrong.any():
        raise WrongResult(
            f"{name} is wrong in {wrong.sum()} of {wrong.size} checked values, "
            f"such as {actual[wrong][0]:.6g} for {values[wrong][0]:.6g}"
        )


def check(expectations: Iterable[Expected], outputs: Fetch) -> None:
    """Raise WrongResult unless `outputs` meets every expectation."""
    for item in expectations:
        compare(item.name, outputs(item.name, *item.sample), item.values, item.allowed)
