"""All that the tests take data from and run primitives with, of the package's and their own."""

import ctypes
import mmap

import numpy as np

import dnnl_lz as lz
from dnnl_lz._check.guarded import FLOAT_POISON, GUARD_BYTES, Guarded, random_tensor, run
from dnnl_lz._check.values import few_values, generator, is_integer, ordinary, uniform

__all__ = [
    "GUARD_BYTES",
    "Guarded",
    "all_pairs",
    "any_bits",
    "before_a_hole",
    "desc_of",
    "few_values",
    "generator",
    "is_integer",
    "ordinary",
    "random_tensor",
    "run",
    "sweep",
    "uniform",
    "with_specials",
]


def with_specials(rng, count, dtype):
    """Ordinary values, and about one in 25 NaN or infinite."""
    specials = rng.choice([np.nan, np.inf, -np.inf], count)
    return np.where(rng.random(count) < 0.04, specials, ordinary(rng, count, dtype))


_SPECIALS = [np.nan, np.inf, -np.inf, 0.0, 1.0, -1.0, 2.5]


def sweep():
    """Arguments for a function: both signs from tiny to huge, NaN and infinities."""
    magnitudes = np.concatenate([np.geomspace(1e-10, 1e10, 401), np.arange(0, 110, 0.125)])
    return np.float32([*magnitudes, *-magnitudes, *_SPECIALS])


def all_pairs():
    """Two arrays that pair each of some numbers, NaN and infinities with each."""
    values = [*_SPECIALS, *np.random.default_rng(0).normal(0, 10, 9)]
    return [np.float32(grid).ravel() for grid in np.meshgrid(values, values)]


def any_bits(rng, desc):
    """Random bytes as an array, with subnormals and signalling NaNs, but without poison."""
    data = rng.bytes(desc.size * desc.itemsize).replace(FLOAT_POISON, b"\x01\x7f")
    return np.frombuffer(data, desc.dtype).reshape(desc.shape)


def before_a_hole(array):
    """A copy of `array` that ends where the process may read no further."""
    size = -(-array.nbytes // mmap.PAGESIZE) * mmap.PAGESIZE
    pages = np.frombuffer(mmap.mmap(-1, size + mmap.PAGESIZE), np.uint8)
    hole = ctypes.c_void_p(pages[size:].ctypes.data)
    assert ctypes.CDLL(None).mprotect(hole, ctypes.c_size_t(mmap.PAGESIZE), 0) == 0
    copy = pages[size - array.nbytes : size].view(array.dtype).reshape(array.shape)
    copy[...] = array
    return copy


def desc_of(array):
    """The plain descriptor of `array`."""
    return lz.MemoryDesc(array.shape, array.dtype)
