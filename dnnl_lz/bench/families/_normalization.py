"""The arithmetic that the references of all normalizations share."""

from __future__ import annotations

import numpy as np

from ..reference import Array

Axes = tuple[int, ...]


def normalize(src: Array, axes: Axes, eps: float, *, rms: bool = False) -> tuple[Array, Array]:
    """`src` normalized over `axes`, and the deviation that it was divided by."""
    centred = src if rms else src - src.mean(axes, keepdims=True)
    deviation = np.sqrt(np.square(centred).mean(axes, keepdims=True) + eps)
    return centred / deviation, deviation


def gradient(src: Array, diff: Array, axes: Axes, eps: float, *, rms: bool = False) -> Array:
    """The gradient of `normalize`, where `diff` is that of its result."""
    normalized, deviation = normalize(src, axes, eps, rms=rms)
    centred = diff if rms else diff - diff.mean(axes, keepdims=True)
    result: Array = centred - normalized * (diff * normalized).mean(axes, keepdims=True)
    return result / deviation
