"""Seeded random tensors for the primitives that take any strides, and int64 and bool."""

import math

import numpy as np
import pytest

from dnnl_lz import MemoryDesc

from .harness import generator
from .strategies import DEPTH, FLOATS, SEED

INTEGERS = ("s8", "u8", "s32", "s64")
TYPES = (*FLOATS, *INTEGERS, "bool")

_EXTENTS = (1, 2, 3, 4, 5, 8, 16, 17, 32, 48, 67, 130)
_MOST_ELEMENTS = 20_000


def seeds(count):
    """Runs a test with about `count` generators, as its argument ``rng``, all in the long suite."""
    numbers = range(math.ceil(count * DEPTH))
    cases = pytest.mark.parametrize("rng", numbers, indirect=True)
    return lambda test: pytest.mark.long(cases(test))


@pytest.fixture
def rng(request):
    return generator(request.node.originalname, request.param, SEED)


def pick(rng, *choices):
    return choices[rng.integers(len(choices))]


def random_shape(rng, low=0, high=6, most=_MOST_ELEMENTS):
    shape = []
    for _ in range(rng.integers(low, high, endpoint=True)):
        shape.append(pick(rng, *(n for n in _EXTENTS if n * math.prod(shape) <= most)))
    return tuple(int(n) for n in rng.permutation(shape))


def random_desc(rng, shape, dtype, *, written=False):
    """Plain or permuted, perhaps with gaps, and unless it is `written` perhaps with repeats."""
    order = range(len(shape)) if rng.random() < 0.5 else rng.permutation(len(shape))
    strides, stride = [0] * len(shape), pick(rng, 1, 1, 1, 1, 2)
    for axis in reversed(order):
        if written or rng.random() < 0.9:
            strides[axis], stride = stride, stride * max(shape[axis], 1) + pick(rng, 0, 0, 0, 1, 16)
    return MemoryDesc(shape, dtype, strides=strides)


def extremes(dtype):
    """The values of an integer type at which mistakes show."""
    low, high = int(np.iinfo(dtype).min), int(np.iinfo(dtype).max)
    values = {low, low + 1, high - 1, high, -7, -2, -1, 0, 1, 2, 3, 7, 2**24 + 1, 2**32, 2**53 + 1}
    return np.array(sorted(n for n in values if low <= n <= high), dtype)
