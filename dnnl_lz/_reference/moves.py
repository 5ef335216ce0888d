"""Concat, shuffle and resampling: each output comes from a few places of the input."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import numpy.typing as npt

from .estimate import ROUNDING, Array, Estimate, Estimates, Shape, as_float32, quiet, wide

# The absolute error of a weight: two conversions, a division of 2.5 ulp, and a complement.
_WEIGHT = 8 * ROUNDING
# That of a weighted term which is subnormal.
_UNDERFLOW = 2.0**-149

_Taps = tuple[Array, Array, Array]


@quiet
def concat(srcs: Sequence[Array], axis: int, dst_dtype: npt.DTypeLike) -> Estimates:
    parts = [wide(src) if src.dtype == dst_dtype else as_float32(src) for src in srcs]
    return {"dst": Estimate(np.concatenate(parts, axis))}


def _shuffled(extent: int, group_size: int) -> Array:
    """For each position of dst, its position in src."""
    groups = extent // group_size
    return np.array([c % groups * group_size + c // groups for c in range(extent)], int)


@quiet
def shuffle_forward(src: Array, group_size: int, *, axis: int = 1) -> Estimates:
    return {"dst": Estimate(np.take(wide(src), _shuffled(src.shape[axis], group_size), axis))}


@quiet
def shuffle_backward(diff_dst: Array, group_size: int, *, axis: int = 1) -> Estimates:
    places = np.argsort(_shuffled(diff_dst.shape[axis], group_size))
    return {"diff_src": Estimate(np.take(wide(diff_dst), places, axis))}


def _taps(inputs: int, outputs: int, algorithm: str, coordinates: str) -> _Taps:
    """On one axis, the output, the input and the weight of each input that counts in an output."""
    places = np.arange(outputs)
    # The position of each output, as a ratio of integers.
    above, below = {
        "half_pixel": ((2 * places + 1) * inputs - outputs, 2 * outputs),
        "align_corners": (places * (inputs - 1), max(outputs - 1, 1)),
        "asymmetric": (2 * places * inputs - outputs, 2 * outputs),
    }[coordinates]
    if algorithm == "nearest":
        return places, (above + outputs) // below, np.ones(outputs)
    left, rest = np.divmod(above, below)
    weights = np.concatenate([below - rest, rest]) / below
    origins = np.clip(np.concatenate([left, left + 1]), 0, inputs - 1)
    return np.tile(places, 2)[weights > 0], origins[weights > 0], weights[weights > 0]


def _scatter(
    array: Array, axes_taps: Sequence[_Taps], extents: Shape, weighted: bool = True
) -> Array:
    """`array` after each spatial axis has been mapped by its (to, from, weight) taps."""
    for axis, (to, origins, weights) in enumerate(axes_taps, start=2):
        terms = np.moveaxis(array, axis, -1)[..., origins] * (weights if weighted else 1)
        result = np.zeros((*terms.shape[:-1], extents[axis - 2]))
        places: Any = (..., to)
        np.add.at(result, places, terms)
        array = np.moveaxis(result, -1, axis)
    return array


def _resampled(
    array: Array, axes_taps: Sequence[_Taps], extents: Shape, algorithm: str
) -> Estimate:
    """The terms may be added in any order, and across all axes at once."""
    terms = _scatter(np.ones((1, 1, *array.shape[2:])), axes_taps, extents, weighted=False)
    error = np.maximum(terms - 1, 0) * ROUNDING * _scatter(abs(array), axes_taps, extents)
    if algorithm == "linear":
        reach = _scatter(abs(array), axes_taps, extents, weighted=False)
        error = error + len(extents) * (_WEIGHT + ROUNDING) * reach
    error = error + (terms > (algorithm == "nearest")) * terms * len(extents) * _UNDERFLOW
    return Estimate(_scatter(array, axes_taps, extents), error)


@quiet
def resampling_forward(
    src: Array,
    algorithm: str,
    size: Shape,
    *,
    coordinates: str = "half_pixel",
    dst_dtype: npt.DTypeLike | None = None,
) -> Estimates:
    pairs = zip(src.shape[2:], size, strict=True)
    taps = [_taps(*pair, algorithm, coordinates) for pair in pairs]
    x = wide(src) if algorithm == "nearest" and src.dtype == dst_dtype else as_float32(src)
    return {"dst": _resampled(x, taps, size, algorithm)}


@quiet
def resampling_backward(
    diff_dst: Array, algorithm: str, size: Shape, *, coordinates: str = "half_pixel"
) -> Estimates:
    """`size` holds the spatial extents of src."""
    pairs = zip(size, diff_dst.shape[2:], strict=True)
    forward = [_taps(*pair, algorithm, coordinates) for pair in pairs]
    taps = [(origins, to, weights) for to, origins, weights in forward]
    return {"diff_src": _resampled(wide(diff_dst), taps, size, algorithm)}
