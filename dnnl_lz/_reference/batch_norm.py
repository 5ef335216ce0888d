"""Batch normalization."""

from __future__ import annotations

import numpy as np

from .estimate import Array, Estimate, Estimates, Shape, parameter, quiet, wide
from .normalization import NORMALIZING, Sums, normalize, statistics


def _channels(shape: Shape) -> Sums:
    return Sums(shape, axes=(0, *range(2, len(shape))), result_shape=shape[1:2])


@quiet
def batch_norm_forward(
    src: Array,
    mean: Array | None = None,
    variance: Array | None = None,
    scale: Array | None = None,
    shift: Array | None = None,
    addend: Array | None = None,
    *,
    eps: float = 1e-5,
    relu: bool = False,
) -> Estimates:
    """``dst``, the statistics, and ``before_relu``, whose sign is the mask of the backward."""
    x, channels = wide(src), _channels(src.shape)
    if mean is None:
        centre, spread = statistics(x, channels)
    else:
        centre, spread = Estimate(channels.spread(mean)), Estimate(channels.spread(variance))
    offsets = (channels.spread(shift), wide(0 if addend is None else addend))
    y, error = normalize(x, centre, spread, eps, channels.spread(scale, 1.0), offsets)
    return {
        "dst": Estimate(np.maximum(y, 0), np.where(y < -error, 0, error))
        if relu
        else Estimate(y, error),
        "before_relu": Estimate(y, error),
        "mean": channels.result(centre),
        "variance": channels.result(spread),
    }


@quiet
def batch_norm_backward(
    src: Array,
    diff_dst: Array,
    mean: Array,
    variance: Array,
    scale: Array | None = None,
    *,
    eps: float = 1e-5,
    mask: Array | bool = True,
    use_global_stats: bool = False,
) -> Estimates:
    channels = _channels(src.shape)
    inverse_deviation = 1 / np.sqrt(channels.spread(variance) + parameter(eps))
    normalized = (wide(src) - channels.spread(mean)) * inverse_deviation
    gain = channels.spread(scale, 1.0) * inverse_deviation
    gradient = np.where(mask, wide(diff_dst), 0.0)
    diff_shift = channels.total(gradient)
    diff_scale = channels.total(gradient * normalized, NORMALIZING)
    inner, magnitude, inherited = gradient, abs(gradient), wide(0)
    if not use_global_stats:
        share = 1 / max(channels.count, 1)
        through_mean, through_variance = diff_shift.value, normalized * diff_scale.value
        inner = inner - share * (through_mean + through_variance)
        magnitude = magnitude + share * (abs(through_mean) + 2 * abs(through_variance))
        inherited = share * (diff_shift.error + abs(normalized) * diff_scale.error)
    return {
        "diff_src": Estimate(gain * inner, abs(gain) * (NORMALIZING * magnitude + inherited)),
        "diff_scale": channels.result(diff_scale),
        "diff_shift": channels.result(diff_shift),
        "diff_addend": Estimate(gradient),
    }
