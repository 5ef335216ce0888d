"""Batch normalization."""

import math

import numpy as np

from .estimate import ROUNDING, Estimate, parameter, quiet, summation, wide

# Of gamma * (x - mean) / sqrt(variance + eps): a reciprocal root of 2 ulp, and four roundings.
_NORMALIZING = 8 * ROUNDING


class _Channels:
    """Per-channel sums over tensors of one shape, kept ready to broadcast."""

    def __init__(self, shape):
        self.axes = (0, *range(2, len(shape)))
        self.count = math.prod(shape[axis] for axis in self.axes)
        self.shape = (1, shape[1]) + (1,) * (len(shape) - 2)

    def sum(self, array):
        return array.sum(self.axes, keepdims=True)

    def mean(self, array):
        return self.sum(array) / np.float64(self.count)

    def spread(self, vector, default=None):
        return default if vector is None else wide(vector).reshape(self.shape)


def _statistics(x, channels):
    """Mean and variance. Only the rounding of the mean itself may grow with the mean."""
    mean = channels.mean(x)
    variance = channels.mean((x - mean) ** 2)
    deviation, relative = np.sqrt(variance), summation(channels.count)
    mean_error = relative * deviation + 4 * ROUNDING * abs(mean)
    variance_error = (relative + 4 * ROUNDING) * variance + mean_error * (deviation + mean_error)
    return Estimate(mean, mean_error), Estimate(variance, variance_error)


def _flat(estimate):
    return Estimate(estimate.value.ravel(), np.ravel(estimate.error))


@quiet
def batch_norm_forward(
    src, mean=None, variance=None, scale=None, shift=None, addend=None, *, eps=1e-5, relu=False
):
    """``dst``, the statistics, and ``before_relu``, whose sign is the mask of the backward."""
    x, channels = wide(src), _Channels(src.shape)
    if mean is None:
        mean, variance = _statistics(x, channels)
    else:
        mean, variance = Estimate(channels.spread(mean)), Estimate(channels.spread(variance))
    widened = variance.value + parameter(eps)
    gain = channels.spread(scale, 1.0) / np.sqrt(widened)
    normalized = gain * (x - mean.value)
    offset = channels.spread(shift, 0.0)
    extra = 0.0 if addend is None else wide(addend)
    y = normalized + offset + extra
    error = abs(normalized) * (_NORMALIZING + variance.error / widened / 2)
    error = error + abs(gain) * mean.error + 2 * ROUNDING * (abs(offset) + abs(extra))
    return {
        "dst": Estimate(np.maximum(y, 0), np.where(y < -error, 0, error))
        if relu
        else Estimate(y, error),
        "before_relu": Estimate(y, error),
        "mean": _flat(mean),
        "variance": _flat(variance),
    }


@quiet
def batch_norm_backward(
    src, diff_dst, mean, variance, scale=None, *, eps=1e-5, mask=True, use_global_stats=False
):
    channels = _Channels(src.shape)
    inverse_deviation = 1 / np.sqrt(channels.spread(variance) + parameter(eps))
    normalized = (wide(src) - channels.spread(mean)) * inverse_deviation
    gain = channels.spread(scale, 1.0) * inverse_deviation
    gradient = np.where(mask, wide(diff_dst), 0.0)

    def total(terms, relative):
        relative += summation(channels.count)
        return Estimate(channels.sum(terms), relative * channels.sum(abs(terms)))

    diff_shift, diff_scale = total(gradient, 0), total(gradient * normalized, _NORMALIZING)
    inner, magnitude, inherited = gradient, abs(gradient), 0.0
    if not use_global_stats:
        share = 1 / max(channels.count, 1)
        through_mean, through_variance = diff_shift.value, normalized * diff_scale.value
        inner = inner - share * (through_mean + through_variance)
        magnitude = magnitude + share * (abs(through_mean) + 2 * abs(through_variance))
        inherited = share * (diff_shift.error + abs(normalized) * diff_scale.error)
    return {
        "diff_src": Estimate(gain * inner, abs(gain) * (_NORMALIZING * magnitude + inherited)),
        "diff_scale": _flat(diff_scale),
        "diff_shift": _flat(diff_shift),
        "diff_addend": Estimate(gradient),
    }
