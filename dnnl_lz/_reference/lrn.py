"""Local response normalization."""

from __future__ import annotations

from typing import Any

import numpy as np

from .estimate import (
    FUNCTION,
    ROUNDING,
    SMALLEST_NORMAL,
    Array,
    Estimate,
    Estimates,
    Shape,
    parameter,
    quiet,
    summation,
    wide,
)


def _window_sum(array: Array, axes: Shape, before: int, after: int) -> Array:
    """At each position, the sum from `before` places back to `after` places on, on each axis."""
    for axis in axes:
        source = np.moveaxis(array, axis, 0)
        total, extent = np.zeros_like(source), len(source)
        for shift in range(-min(before, extent - 1), min(after, extent - 1) + 1):
            first, last = max(0, -shift), min(extent, extent - shift)
            total[first:last] += source[first + shift : last + shift]
        array = np.moveaxis(total, 0, axis)
    return array


class _Normalizer:
    """omega = k + alpha / S * (the sum of squares over the window), and its power -beta."""

    def __init__(
        self,
        x: Array,
        local_size: int = 5,
        alpha: float = 1e-4,
        beta: float = 0.75,
        k: float = 1.0,
        algorithm: str = "across_channels",
        convention: str = "onednn",
    ) -> None:
        short, long = (local_size - 1) // 2, local_size // 2
        reaches = {"onednn": (short, short), "torch": (long, short), "onnx": (short, long)}
        self.before, self.after = reaches[convention]
        self.axes = (1,) if algorithm == "across_channels" else tuple(range(2, x.ndim))
        divisor = local_size ** len(self.axes)
        self.beta, self.weight = parameter(beta), parameter(alpha) / divisor
        squares = _window_sum(x * x, self.axes, self.before, self.after)
        self.omega = parameter(k) + self.weight * squares
        self.factor = self.omega**-self.beta
        self.omega_error = summation(divisor) + 4 * ROUNDING
        self.factor_error = abs(self.beta) * self.omega_error + FUNCTION

    def over_mirrored_window(self, array: Array) -> Array:
        """At each position, the sum over the windows that hold it."""
        return _window_sum(array, self.axes, self.after, self.before)


@quiet
def lrn_forward(src: Array, **options: Any) -> Estimates:
    x = wide(src)
    normalizer = _Normalizer(x, **options)
    y = x * normalizer.factor
    return {"dst": Estimate(y, normalizer.factor_error * abs(y))}


@quiet
def lrn_backward(src: Array, diff_dst: Array, **options: Any) -> Estimates:
    x = wide(src)
    normalizer = _Normalizer(x, **options)
    direct = wide(diff_dst) * normalizer.factor
    terms = direct * x / normalizer.omega
    slope = 2 * normalizer.weight * normalizer.beta * x
    diff_src = direct - slope * normalizer.over_mirrored_window(terms)
    magnitude = abs(direct) + abs(slope) * normalizer.over_mirrored_window(abs(terms))
    relative = normalizer.factor_error + 2 * normalizer.omega_error
    # The terms may be subnormal, and the slope enlarges what they then lose.
    return {"diff_src": Estimate(diff_src, relative * magnitude + SMALLEST_NORMAL)}
