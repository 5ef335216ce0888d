"""Concat, shuffle and resampling: each output comes from a few places of the input."""

import math
from fractions import Fraction

import numpy as np

from .estimate import ROUNDING, Estimate, as_float32, quiet, wide

# The absolute error of a weight: two conversions, a division of 2.5 ulp, and a complement.
_WEIGHT = 8 * ROUNDING


@quiet
def concat(srcs, axis, dst_dtype):
    parts = [wide(src) if src.dtype == dst_dtype else as_float32(src) for src in srcs]
    return {"dst": Estimate(np.concatenate(parts, axis))}


def _shuffled(extent, group_size):
    """For each position of dst, its position in src."""
    groups = extent // group_size
    return np.array([c % groups * group_size + c // groups for c in range(extent)], int)


@quiet
def shuffle_forward(src, group_size, *, axis=1):
    return {"dst": Estimate(np.take(wide(src), _shuffled(src.shape[axis], group_size), axis))}


@quiet
def shuffle_backward(diff_dst, group_size, *, axis=1):
    places = np.argsort(_shuffled(diff_dst.shape[axis], group_size))
    return {"diff_src": Estimate(np.take(wide(diff_dst), places, axis))}


def _taps(inputs, outputs, algorithm, coordinates):
    """On one axis, an (output, input, weight) for each input that counts in an output."""
    half = Fraction(1, 2)
    for output in range(outputs):
        if coordinates == "align_corners":
            position = Fraction(output * (inputs - 1), max(outputs - 1, 1))
        elif coordinates == "asymmetric":
            position = Fraction(output * inputs, outputs) - half
        else:
            position = (output + half) * inputs / outputs - half
        if algorithm == "nearest":
            yield output, math.floor(position + half), 1.0
            continue
        left = math.floor(position)
        for tap, weight in ((left, 1 - (position - left)), (left + 1, position - left)):
            if weight:
                yield output, min(max(tap, 0), inputs - 1), float(weight)


def _scatter(array, axes_taps, extents, weighted=True):
    """`array` after each spatial axis has been mapped by its (to, from, weight) taps."""
    for axis, (taps, extent) in enumerate(zip(axes_taps, extents, strict=True), start=2):
        source = np.moveaxis(array, axis, 0)
        result = np.zeros((extent, *source.shape[1:]))
        for to, origin, weight in taps:
            result[to] += source[origin] * (weight if weighted else 1)
        array = np.moveaxis(result, 0, axis)
    return array


def _resampled(array, axes_taps, extents, algorithm):
    """The terms may be added in any order, and across all axes at once."""
    terms = _scatter(np.ones((1, 1, *array.shape[2:])), axes_taps, extents, weighted=False)
    error = np.maximum(terms - 1, 0) * ROUNDING * _scatter(abs(array), axes_taps, extents)
    if algorithm == "linear":
        reach = _scatter(abs(array), axes_taps, extents, weighted=False)
        error = error + len(extents) * (_WEIGHT + ROUNDING) * reach
    return Estimate(_scatter(array, axes_taps, extents), error)


@quiet
def resampling_forward(src, algorithm, size, *, coordinates="half_pixel"):
    pairs = zip(src.shape[2:], size, strict=True)
    taps = [list(_taps(*pair, algorithm, coordinates)) for pair in pairs]
    return {"dst": _resampled(as_float32(src), taps, size, algorithm)}


@quiet
def resampling_backward(diff_dst, algorithm, size, *, coordinates="half_pixel"):
    """`size` holds the spatial extents of src."""
    taps = [
        [(origin, to, weight) for to, origin, weight in _taps(*pair, algorithm, coordinates)]
        for pair in zip(size, diff_dst.shape[2:], strict=True)
    ]
    return {"diff_src": _resampled(wide(diff_dst), taps, size, algorithm)}
