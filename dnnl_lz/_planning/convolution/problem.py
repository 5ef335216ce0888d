"""The two problems that all passes of convolutions and deconvolutions come down to.

Both join an image [N, C, ...], which the windows slide over, a tensor [N, O, ...] with one element
for each window, and weights [O, C / groups, ...]. Tap t of window p lies at
``p * stride + t * dilation - before`` in the image. The tensors may have any layout.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import TypeAlias

from ..core.post_op_chain import PostOpChain
from ..core.space import Operand
from ..matrix.product import Arithmetic
from ..pooling.window import Window
from .views import part_of


@dataclass(frozen=True)
class Convolution:
    """`src` is the image, and each element of `dst` the sum over a window.

    If it `is_transposed`, `dst` is the image, to which each element of `src` adds a window.
    `options` holds the bias, the scales and the zero points by the arguments' names, and `operands`
    those of `chain`. They have the rank of `dst` and broadcast to it. If the weights are packed in
    a CPU's `panels`, then `weights` gives only their shape and type.
    """

    src: Operand
    weights: Operand
    dst: Operand
    windows: tuple[Window, ...]
    groups: int
    is_transposed: bool
    options: Mapping[str, Operand]
    chain: PostOpChain
    math: str
    panels: Operand | None = None
    operands: Mapping[str, Operand] = field(default_factory=dict)

    @property
    def results(self) -> dict[str, Operand]:
        """dst, and all that broadcasts to it."""
        return {**self.options, **self.operands, "dst": self.dst}

    def with_results(self, view: Callable[[str, Operand], Operand]) -> Convolution:
        """With that `view` of each of those."""
        options, operands = (
            {name: view(name, tensor) for name, tensor in tensors.items()}
            for tensors in (self.options, self.operands)
        )
        return replace(self, options=options, operands=operands, dst=view("dst", self.dst))

    def sliced(self, axis: int, start: int, stop: int) -> Convolution:
        """That part of the batch or of a spatial axis of dst, with as much of src as it reads."""
        cut = _part_of_image if self.is_transposed else _part_of_windows
        windows, read = _cut(self.windows, axis, start, stop, cut)
        part = self.with_results(lambda _, tensor: part_of(tensor, axis, start, stop))
        return replace(part, src=self.src.sliced(axis, *read), windows=windows)

    @property
    def arithmetic(self) -> Arithmetic:
        """How its sums are taken."""
        return Arithmetic(self.src.dtype, self.weights.dtype, math=self.math)

    @property
    def taps(self) -> int:
        """The taps of a window."""
        return math.prod(window.kernel for window in self.windows)

    @property
    def depth(self) -> int:
        """The most terms of a sum."""
        return self.src.shape[1] // self.groups * self.taps


@dataclass(frozen=True)
class WeightsGradient:
    """`diff_weights` is the sum of the windows of `image`, each times its element of `pooled`."""

    image: Operand
    pooled: Operand
    diff_weights: Operand
    windows: tuple[Window, ...]
    groups: int
    math: str

    @property
    def arithmetic(self) -> Arithmetic:
        """How its sums are taken."""
        return Arithmetic(self.pooled.dtype, self.image.dtype, math=self.math)

    def sliced(self, axis: int, start: int, stop: int) -> WeightsGradient:
        """The terms of that part of the batch or of a spatial axis of `pooled`."""
        windows, read = _cut(self.windows, axis, start, stop, _part_of_windows)
        image, pooled = self.image.sliced(axis, *read), self.pooled.sliced(axis, start, stop)
        return replace(self, image=image, pooled=pooled, windows=windows)


Problem: TypeAlias = Convolution | WeightsGradient


def _cut(
    windows: tuple[Window, ...],
    axis: int,
    start: int,
    stop: int,
    cut: Callable[[Window, int, int], tuple[Window, tuple[int, int]]],
) -> tuple[tuple[Window, ...], tuple[int, int]]:
    if not axis:
        return windows, (start, stop)
    window, read = cut(windows[axis - 2], start, stop)
    return (*windows[: axis - 2], window, *windows[axis - 1 :]), read


def _part_of_windows(window: Window, start: int, stop: int) -> tuple[Window, tuple[int, int]]:
    """Those windows, and the bounds of the image that they read."""
    first = start * window.stride - window.before
    reach = (stop - start - 1) * window.stride + window.span
    # Windows that read only padding keep one place, which follows them.
    low = min(max(first, 0), max(window.image - 1, 0))
    high = min(max(first + reach, low + 1), window.image)
    before = reach if first > low else low - first
    return _fitted(window, high - low, before, stop - start), (low, high)


def _part_of_image(window: Window, start: int, stop: int) -> tuple[Window, tuple[int, int]]:
    """That part of the image, and the bounds of the windows that reach it."""
    last = window.pooled - 1
    low = min(max((start + window.before - window.span + 1) // window.stride, 0), last)
    high = min((stop - 1 + window.before) // window.stride, last) + 1
    before = window.before + start - low * window.stride
    return _fitted(window, stop - start, before, high - low), (low, high)


def _fitted(window: Window, image: int, before: int, count: int) -> Window:
    """With the padding after the image that gives it `count` windows."""
    after = (count - 1) * window.stride + window.span - before - image
    return replace(window, image=image, before=before, after=after)
