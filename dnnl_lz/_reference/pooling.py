"""Pooling, as a gather of every tap of every window."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from .estimate import ROUNDING, Array, Estimate, Estimates, Shape, quiet, summation, wide

ALGORITHMS = ("max", "avg_include_padding", "avg_exclude_padding")

# For all axes, or for each. An axis may have a pair of paddings.
_Option = int | Sequence[int | Sequence[int]]


def _per_axis(value: _Option, rank: int) -> list[Any]:
    return [value] * rank if isinstance(value, int) else list(value)


def _positions(
    extent: int, size: int, stride: int, pad: int | Sequence[int], dilation: int, ceil_mode: bool
) -> tuple[Array, float]:
    """On one axis, the position of each (output, tap), and where ceil mode's overhang starts."""
    before, after = (pad, pad) if isinstance(pad, int) else pad
    room = extent + before + after - ((size - 1) * dilation + 1)
    count = (math.ceil if ceil_mode else math.trunc)(room / stride) + 1
    if ceil_mode and (count - 1) * stride >= extent + before:
        count -= 1
    starts = np.arange(count) * stride - before
    end = extent + max(after, 0) if ceil_mode else math.inf
    return starts[:, None] + np.arange(size) * dilation, end


class Windows:
    """Arrays of shape (outputs, taps), with both flattened in d, h, w order.

    `index` is a tap's place in the input plane, `valid` whether it has one, and `declared`
    whether it lies in the input or its padding rather than in the overhang of ceil mode.
    """

    def __init__(
        self,
        plane: Shape,
        kernel: _Option | None = None,
        strides: _Option | None = None,
        padding: _Option = 0,
        dilation: _Option = 1,
        ceil_mode: bool = False,
    ) -> None:
        rank = len(plane)
        kernel = plane if kernel is None else kernel
        options = (kernel, kernel if strides is None else strides, padding, dilation)
        index, valid, declared = np.array(0), np.array(True), np.array(True)
        self.plane: Shape = ()
        axes = zip(plane, *(_per_axis(option, rank) for option in options), strict=True)
        for axis, (extent, size, stride, pad, gap) in enumerate(axes):
            positions, end = _positions(extent, size, stride, pad, gap, ceil_mode)
            self.plane += (len(positions),)
            others = [other for other in range(2 * rank) if other % rank != axis]
            positions = np.expand_dims(positions, others)
            index = index * extent + positions
            valid = valid & (positions >= 0) & (positions < extent)
            declared = declared & (positions < end)
        self.taps = math.prod(index.shape[rank:])
        self.valid, self.declared = valid.reshape(-1, self.taps), declared.reshape(-1, self.taps)
        self.index = np.where(self.valid, index.reshape(-1, self.taps), 0)

    def gather(self, src: Array, outside: float) -> Array:
        """Shape (planes, outputs, taps), with `outside` at the taps that are not valid."""
        planes = wide(src).reshape(math.prod(src.shape[:2]), math.prod(src.shape[2:]))
        return np.where(self.valid, planes[:, self.index], outside)

    def divisors(self, algorithm: str) -> Array:
        counted = self.declared if algorithm == "avg_include_padding" else self.valid
        return np.asarray(counted.sum(-1))


@quiet
def pooling_forward(src: Array, algorithm: str, **window: Any) -> Estimates:
    windows = Windows(src.shape[2:], **window)
    shape = src.shape[:2] + windows.plane
    if algorithm == "max":
        return {"dst": Estimate(windows.gather(src, -np.inf).max(-1).reshape(shape))}
    taps, divisors = windows.gather(src, 0.0), windows.divisors(algorithm)
    error = (summation(windows.taps) + 3 * ROUNDING) * abs(taps).sum(-1) / divisors
    return {"dst": Estimate((taps.sum(-1) / divisors).reshape(shape), error.reshape(shape))}


@quiet
def pooling_backward(src: Array, diff_dst: Array, algorithm: str, **window: Any) -> Estimates:
    """The gradient. It finds the winners again in `src`, which must hold no NaN."""
    windows = Windows(src.shape[2:], **window)
    taps = windows.gather(src, -np.inf)
    gradient = wide(diff_dst).reshape(*taps.shape[:2], 1)
    if algorithm == "max":
        winners = windows.valid & (taps == taps.max(-1, keepdims=True))
        receives = winners & (winners.cumsum(-1) == 1)
    else:
        receives = np.broadcast_to(windows.valid, taps.shape)
        gradient = gradient / windows.divisors(algorithm)[:, None]
    places = np.arange(len(taps))[:, None, None] * math.prod(src.shape[2:]) + windows.index
    terms = np.broadcast_to(gradient, taps.shape)[receives]

    def scatter(weights: Array | None) -> Array:
        return np.bincount(places[receives], weights, src.size).reshape(src.shape)

    roundings = scatter(None) + (-1 if algorithm == "max" else 3)
    return {"diff_src": Estimate(scatter(terms), roundings * ROUNDING * scatter(abs(terms)))}
