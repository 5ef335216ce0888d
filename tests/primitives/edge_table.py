"""The edge values of each type, and rows of them whose sums and squares leave float32's range."""

import ml_dtypes
import numpy as np

import dnnl_lz as lz
from dnnl_lz._reference.estimate import store

from .harness import is_integer


def edge_values(dtype):
    """Zeros, ones, the ends of the type's range and of its precision, and what lies beside them."""
    dtype = lz.dtypes.as_dtype(dtype)
    if is_integer(dtype):
        low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
        inner = [0, 1, 2, 3, 100, 46_341, 2**24, 2**24 + 1, 1_700_000_001, 1_700_000_050]
        values = {low, low + 1, high - 1, high, *inner, *(-n for n in inner)}
        return np.array(sorted(n for n in values if low <= n <= high), dtype)
    limits = ml_dtypes.finfo(dtype)
    ends = [float(n) for n in (limits.smallest_subnormal, limits.smallest_normal, limits.max)]
    magnitudes = [
        0,
        *ends,
        ends[1] ** 0.5 / 3,
        3 * ends[2] ** 0.5,
        0.88 * ends[2],
        0.25,
        1,
        1234,
        np.inf,
    ]
    return store([*magnitudes, *(-n for n in map(float, magnitudes)), np.nan], dtype)


def edge_grid(*types):
    """One flat array for each type, which together hold every combination of edge values."""
    tables = [edge_values(dtype) for dtype in types]
    places = np.meshgrid(*(np.arange(len(table)) for table in tables))
    return [table[index.ravel()] for table, index in zip(tables, places, strict=True)]


def edge_rows(dtype, length, count=None):
    """`count` rows, or each kind once. Ordinary ones stand between the extreme ones."""
    dtype = lz.dtypes.as_dtype(dtype)
    limits, rng = ml_dtypes.finfo(dtype), np.random.default_rng(length)
    top, bottom = float(limits.max), float(limits.smallest_normal)
    signs = np.where(np.arange(length) < length // 2, 1.0, -1.0)

    def noise(size=1.0):
        return size * rng.uniform(-1, 1, length)

    def with_one(value):
        return np.where(np.arange(length) == rng.integers(length), value, noise())

    rows = [
        noise(top),
        noise(),
        noise(bottom**0.75),
        np.full(length, 0.9 * top),
        with_one(np.nan),
        0.9 * top * signs,
        noise(0.3 * top**0.5),
        np.full(length, 1234.0),
        noise(100 * top**0.5),
        with_one(-top),
        np.zeros(length),
        with_one(np.inf),
        min(3e6, top / 64) + np.arange(length) % 3,
        np.where(signs > 0, top, -0.5 * top) * (1 - abs(noise(0.1))),
        noise(1e3 * bottom),
        np.full(length, -(top**0.8)),
        noise(3),
    ]
    return store(np.resize(rows, (count or len(rows), length)), dtype)
