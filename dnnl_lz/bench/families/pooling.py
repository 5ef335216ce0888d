"""Max and average pooling."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from ... import primitives
from ...engine import Engine
from ...memory_desc import MemoryDesc
from ..operation import Case, Operation, Shape
from ..reference import Array, Expected, Fetch


@dataclass(frozen=True)
class Pooling(Operation):
    """The same window on each spatial axis, or global if `kernel` is None."""

    mode: Literal["forward", "training", "backward"]
    algorithm: Literal["max", "avg_include_padding"]
    kernel: int | None = None
    stride: int = 1
    padding: int = 0

    saves_a_tensor = False

    def dst(self, case: Case) -> MemoryDesc:
        return case.describe(self._output_shape(case.shape))

    def nbytes(self, case: Case) -> int:
        """The positions of the maxima count at their least useful size."""
        if self.algorithm != "max" or self.mode == "forward":
            return super().nbytes(case)
        index_size = 1 if math.prod(self._window(case.shape)) <= 256 else 2
        return super().nbytes(case) + index_size * case.dst.size

    def forward(self, engine: Engine, case: Case) -> primitives.Primitive:
        return primitives.PoolingForward(
            engine,
            case.src,
            self.algorithm,
            kernel=self.kernel,
            strides=self.kernel and self.stride,
            padding=self.padding,
            training=self.mode != "forward",
        )

    def backward(self, forward: Any) -> primitives.Primitive:
        return primitives.PoolingBackward(forward)

    def expect(self, case: Case, inputs: Fetch) -> Iterator[Expected]:
        given = [inputs(name, *case.corners) for name in case.inputs]
        values = self._gradient(*given) if case.is_backward else self.answer(*given)
        yield case.main_output(case.corners, values)

    def answer(self, src: Array) -> Array:
        """The result of the forward pass."""
        padded = self._padded(src)
        taps = [padded[tap] for tap in self._taps(src.shape)]
        result: Array = np.max(taps, axis=0) if self.algorithm == "max" else np.mean(taps, axis=0)
        return result

    def _gradient(self, src: Array, diff_dst: Array) -> Array:
        padded = self._padded(src)
        taps = list(self._taps(src.shape))
        winners = np.argmax([padded[tap] for tap in taps], axis=0)
        diff_src = np.zeros_like(padded)
        for index, tap in enumerate(taps):
            weight = winners == index if self.algorithm == "max" else 1 / len(taps)
            diff_src[tap] += weight * diff_dst
        inside = (slice(self.padding, self.padding + n) for n in src.shape[2:])
        return diff_src[:, :, *inside]

    def _padded(self, src: Array) -> Array:
        padding = [(0, 0)] * 2 + [(self.padding,) * 2] * (src.ndim - 2)
        return np.pad(src, padding, constant_values=-np.inf if self.algorithm == "max" else 0)

    def _taps(self, shape: Shape) -> Iterator[tuple[slice, ...]]:
        """For each position in the window, the elements of the padded input that it reads."""
        stride, outputs = self.stride, self._output_shape(shape)[2:]
        for position in np.ndindex(self._window(shape)):
            axes = zip(position, outputs, strict=True)
            spatial = (slice(start, start + (n - 1) * stride + 1, stride) for start, n in axes)
            yield (slice(None), slice(None), *spatial)

    def _window(self, shape: Shape) -> Shape:
        return shape[2:] if self.kernel is None else (self.kernel,) * len(shape[2:])

    def _output_shape(self, shape: Shape) -> Shape:
        spans = zip(shape[2:], self._window(shape), strict=True)
        return shape[:2] + tuple((n + 2 * self.padding - k) // self.stride + 1 for n, k in spans)
