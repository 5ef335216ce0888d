"""The comparison of a sample of a case's outputs with the float64 references.

The sample is the first and last image in the first and last channel, or in all that a result
depends on. It guards a measurement against a wrong kernel; the test suite checks every element.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np
import numpy.typing as npt

from .._reference import Estimate, assert_within

Array = npt.NDArray[np.float64]
# Ascending positions on each of a tensor's first axes. The other axes are taken whole.
Sample = tuple[Sequence[int], ...]

TOLERANCE = {"f32": 1e-4, "f16": 2.0**-9, "bf16": 2.0**-6}
# A reference bounds one pass alone. Here, the error of the forward pass's statistics comes on top.
_TWO_PASSES = 16


class Fetch(Protocol):
    """Gives a sample of the tensor `name`, in the logical axis order."""

    def __call__(self, name: str, /, *sample: Sequence[int]) -> Array: ...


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


def spread(extent: int, count: int) -> Sequence[int]:
    """Up to `count` positions on an axis, from the first to the last."""
    return sorted({step * (extent - 1) // (count - 1) for step in range(count)})


def broadcast_sample(values: Array, shape: Sequence[int], sample: Sample) -> Array:
    """A sample of `values`, broadcast to `shape`."""
    return np.broadcast_to(values, shape)[np.ix_(*sample)]


def allowed_error(values: Array, dtype: str) -> Array:
    """A share of each value's size plus the typical size, which allows for cancellation."""
    allowed: Array = TOLERANCE[dtype] * (np.abs(values) + np.sqrt(np.mean(values**2)))
    return allowed


def summed(name: str, sample: Sample, sums: Estimate, dtype: str) -> Expected:
    """The expectation of a parameter's gradient, which is stored as `dtype`."""
    allowed = _TWO_PASSES * sums.error + TOLERANCE[dtype] * np.abs(sums.value)
    return Expected(name, sample, sums.value, allowed)


def check(expectations: Iterable[Expected], outputs: Fetch) -> None:
    """Raise WrongResult unless `outputs` meets every expectation."""
    for item in expectations:
        actual = outputs(item.name, *item.sample)
        assert_within(actual, Estimate(item.values, item.allowed), f"the sample of {item.name}")
