"""Layer and group normalization, and what they share with batch normalization."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from .estimate import ROUNDING, Array, Estimate, Estimates, Shape, parameter, quiet, summation, wide

# Of gamma * (x - mean) / sqrt(variance + eps): a reciprocal root of 2 ulp, and four roundings.
NORMALIZING = 8 * ROUNDING
_ZERO = Estimate(wide(0))


class Sums:
    """Sums over `axes` of tensors of one shape, kept ready to broadcast."""

    def __init__(self, shape: Shape, axes: Shape, result_shape: Shape) -> None:
        self.axes, self.result_shape = axes, result_shape
        self.count = math.prod(shape[axis] for axis in axes)
        self.shape = tuple(1 if axis in axes else extent for axis, extent in enumerate(shape))

    def sum(self, array: Array) -> Array:
        return np.asarray(array.sum(self.axes, keepdims=True))

    def mean(self, array: Array) -> Array:
        return self.sum(array) / np.float64(self.count)

    def total(self, terms: Array, relative: float = 0.0) -> Estimate:
        """The sum of `terms`, each of which has the error `relative`."""
        return Estimate(self.sum(terms), (relative + summation(self.count)) * self.sum(abs(terms)))

    def spread(self, array: Array | None, default: float = 0.0) -> Array:
        """An argument with one value per sum, ready to broadcast."""
        return wide(default) if array is None else wide(array).reshape(self.shape)

    def result(self, estimate: Estimate) -> Estimate:
        """`estimate` in the shape of such an argument."""
        return _reshaped(estimate, self.result_shape)


def _reshaped(estimate: Estimate, shape: Shape) -> Estimate:
    value, error = np.broadcast_arrays(*estimate)
    return Estimate(value.reshape(shape), error.reshape(shape))


def statistics(x: Array, sums: Sums) -> tuple[Estimate, Estimate]:
    """Mean and variance. Only the rounding of the mean itself may grow with the mean."""
    mean = sums.mean(x)
    variance = sums.mean((x - mean) ** 2)
    deviation, relative = np.sqrt(variance), summation(sums.count)
    mean_error = relative * deviation + 4 * ROUNDING * abs(mean)
    variance_error = (relative + 4 * ROUNDING) * variance + mean_error * (deviation + mean_error)
    return Estimate(mean, mean_error), Estimate(variance, variance_error)


def normalize(
    x: Array, mean: Estimate, variance: Estimate, eps: float, scale: Array, offsets: Sequence[Array]
) -> Estimate:
    """scale * (x - mean) / sqrt(variance + eps), plus each of `offsets`."""
    widened = variance.value + parameter(eps)
    gain = scale / np.sqrt(widened)
    normalized = gain * (x - mean.value)
    error = abs(normalized) * (NORMALIZING + variance.error / widened / 2) + abs(gain) * mean.error
    return Estimate(normalized + sum(offsets), error + 2 * ROUNDING * sum(map(abs, offsets)))


class _Layer:
    """A tensor seen as `shape`. `rows` sums for statistics, and `channels` for scale and shift."""

    def __init__(self, shape: Shape, rows: Sums, channels: Sums) -> None:
        self.shape, self.rows, self.channels = shape, rows, channels

    def statistics(self, x: Array, rms: bool) -> tuple[Estimate, Estimate]:
        if not rms:
            return statistics(x, self.rows)
        square = self.rows.mean(x * x)
        return _ZERO, Estimate(square, (summation(self.rows.count) + 4 * ROUNDING) * square)

    def named(self, mean: Estimate, variance: Estimate, rms: bool) -> Estimates:
        results = {"variance": self.rows.result(variance)}
        return results if rms else results | {"mean": self.rows.result(mean)}

    def forward(
        self,
        src: Array,
        mean: Array | None = None,
        variance: Array | None = None,
        scale: Array | None = None,
        shift: Array | None = None,
        *,
        eps: float,
        rms: bool = False,
    ) -> Estimates:
        x, rows, channels = wide(src).reshape(self.shape), self.rows, self.channels
        if variance is None:
            centre, spread = self.statistics(x, rms)
        else:
            centre, spread = Estimate(rows.spread(mean)), Estimate(rows.spread(variance))
        y = normalize(x, centre, spread, eps, channels.spread(scale, 1.0), [channels.spread(shift)])
        return {"dst": _reshaped(y, src.shape), **self.named(centre, spread, rms)}

    def backward(
        self,
        src: Array,
        diff_dst: Array,
        variance: Array,
        mean: Array | None = None,
        scale: Array | None = None,
        *,
        eps: float,
        use_global_stats: bool,
    ) -> Estimates:
        """Without a `mean`, this is the gradient of RMS normalization."""
        x, gradient = wide(src).reshape(self.shape), wide(diff_dst).reshape(self.shape)
        rows, channels = self.rows, self.channels
        inverse_deviation = 1 / np.sqrt(rows.spread(variance) + parameter(eps))
        normalized = (x - rows.spread(mean)) * inverse_deviation
        scaled = gradient * channels.spread(scale, 1.0)
        inner, magnitude, inherited = scaled, abs(scaled), wide(0)
        if not use_global_stats:
            share = 1 / max(rows.count, 1)
            through_mean = _ZERO if mean is None else rows.total(scaled, ROUNDING)
            projection = rows.total(scaled * normalized, NORMALIZING + ROUNDING)
            through_variance = normalized * projection.value
            inner = inner - share * (through_mean.value + through_variance)
            magnitude = magnitude + share * (abs(through_mean.value) + 2 * abs(through_variance))
            inherited = share * (through_mean.error + abs(normalized) * projection.error)
        error = inverse_deviation * (NORMALIZING * magnitude + inherited)
        return {
            "diff_src": _reshaped(Estimate(inverse_deviation * inner, error), src.shape),
            "diff_scale": channels.result(channels.total(gradient * normalized, NORMALIZING)),
            "diff_shift": channels.result(channels.total(gradient)),
        }


def _last_axis(shape: Shape) -> _Layer:
    flat = (math.prod(shape[:-1]), shape[-1])
    return _Layer(flat, Sums(flat, (1,), shape[:-1]), Sums(flat, (0,), shape[-1:]))


def _groups(shape: Shape, groups: int) -> _Layer:
    split = (shape[0], groups, shape[1] // groups, math.prod(shape[2:]))
    return _Layer(split, Sums(split, (2, 3), split[:2]), Sums(split, (0, 3), shape[1:2]))


@quiet
def layer_norm_statistics(src: Array, *, rms: bool = False) -> Estimates:
    """What `layer_norm_forward` gives beside ``dst``, for much less work."""
    layer = _last_axis(src.shape)
    return layer.named(*layer.statistics(wide(src).reshape(layer.shape), rms), rms)


@quiet
def layer_norm_forward(
    src: Array, *, eps: float = 1e-5, rms: bool = False, **tensors: Any
) -> Estimates:
    return _last_axis(src.shape).forward(src, **tensors, eps=eps, rms=rms)


@quiet
def layer_norm_backward(
    src: Array, *, eps: float = 1e-5, use_global_stats: bool = False, **tensors: Any
) -> Estimates:
    layer = _last_axis(src.shape)
    return layer.backward(src, **tensors, eps=eps, use_global_stats=use_global_stats)


@quiet
def group_norm_forward(src: Array, groups: int, *, eps: float = 1e-5, **tensors: Any) -> Estimates:
    return _groups(src.shape, groups).forward(src, **tensors, eps=eps)


@quiet
def group_norm_backward(
    src: Array, groups: int, *, eps: float = 1e-5, use_global_stats: bool = False, **tensors: Any
) -> Estimates:
    layer = _groups(src.shape, groups)
    return layer.backward(src, **tensors, eps=eps, use_global_stats=use_global_stats)
