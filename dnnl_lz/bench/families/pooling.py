"""Max and average pooling."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal

import numpy as np

from ... import primitives
from ...engine import Engine
from ...memory_desc import MemoryDesc
from ..operation import Case, Function, Operation, Shape, Work
from ..reference import Array, Expected, Fetch
from ..suites import (
    LAYOUTS,
    ODD,
    STANDARD,
    Layer,
    both_ways,
)


@dataclass(frozen=True)
class Pooling(Operation):
    """The same window on each spatial axis, or global if `kernel` is None."""

    mode: Literal["forward", "training", "backward"]
    algorithm: Literal["max", "avg_include_padding"]
    kernel: int | None = None
    stride: int = 1
    padding: int = 0

    backward = primitives.PoolingBackward
    saves_a_tensor = False

    def dst(self, case: Case) -> MemoryDesc:
        return case.describe(self._output_shape(case.shape))

    def nbytes(self, case: Case) -> int:
        """The positions of the maxima count at their least useful size."""
        if self.algorithm != "max" or self.mode == "forward":
            return super().nbytes(case)
        index_size = 1 if math.prod(self._window(case.shape)) <= 256 else 2
        return super().nbytes(case) + index_size * case.dst.size

    def options(self, case: Case) -> dict[str, Any]:
        """What dnnl_lz and oneDNN both take."""
        return {"kernel": self.kernel, "padding": self.padding, "training": self.mode != "forward"}

    def forward(self, engine: Engine, case: Case) -> primitives.Primitive:
        strides = self.kernel and self.stride
        return primitives.PoolingForward(
            engine, case.src, self.algorithm, strides=strides, **self.options(case)
        )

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

    def pytorch(self, torch: Any, case: Case) -> Work:
        return Work(
            self._pytorch_forward(torch.nn.functional, case), autograd=self.mode != "forward"
        )

    def _pytorch_forward(self, functional: Any, case: Case) -> Function:
        if self.kernel is not None:
            window = (self.kernel, self.stride, self.padding)
            maximum = functional.max_pool3d if len(case.shape) == 5 else functional.max_pool2d
            pool = maximum if self.algorithm == "max" else functional.avg_pool2d
            return lambda t: pool(t["src"], *window)
        if self.algorithm != "max":
            return lambda t: functional.adaptive_avg_pool2d(t["src"], 1)
        if case.is_backward:
            return lambda t: functional.adaptive_max_pool2d(t["src"], 1)
        # Faster than the pooling function, which also finds indices; but its gradient splits ties.
        return lambda t: t["src"].amax((2, 3), keepdim=True)

    def onednn(self, dnnl: Any, case: Case) -> Any:
        return dnnl.pooling_forward(
            case.src, case.dst, self.algorithm, strides=self.stride, **self.options(case)
        )


def _layers(maximum: Shape, average: Shape, volume: Shape, whole: list[Shape]) -> list[Layer]:
    pair = partial(both_ways, layouts=LAYOUTS, algorithm="avg_include_padding")
    layers = [
        Layer(f"max-pool-3x3-{mode}", Pooling(mode, "max", 3, 2, 1), maximum, LAYOUTS)
        for mode in ("forward", "training", "backward")
    ]
    layers += pair("avg-pool-3x3", Pooling, average, kernel=3, padding=1)
    layers += [Layer("max-pool-2x2x2-forward", Pooling("forward", "max", 2, 2), volume, LAYOUTS)]
    for shape in whole:
        layers += pair("global-avg-pool", Pooling, shape)
        layers += pair("global-max-pool", Pooling, shape, algorithm="max")
    return layers


LAYERS = {
    (STANDARD, 3): _layers(
        maximum=(256, 64, 112, 112),
        average=(256, 192, 35, 35),
        volume=(16, 64, 64, 64, 64),
        whole=[(256, 2048, 7, 7), (256, 144, 56, 56)],
    ),
    (ODD, 3): _layers(
        maximum=(256, 61, 111, 111),
        average=(256, 151, 37, 37),
        volume=(16, 45, 63, 75, 75),
        whole=[(256, 1173, 9, 9), (256, 117, 65, 65)],
    ),
}
