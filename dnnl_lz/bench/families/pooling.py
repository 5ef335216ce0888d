"""Max and average pooling."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal

from ... import _reference as reference, primitives
from ..._kernels.target import Target
from ...engine import Engine
from ...memory_desc import MemoryDesc
from ..operation import Case, Function, Operation, Shape, Tensors, Work
from ..sampling import Expected, Fetch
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

    def forward(self, engine: Engine | Target, case: Case) -> primitives.Primitive:
        strides = self.kernel and self.stride
        return primitives.PoolingForward(
            engine, case.src, self.algorithm, strides=strides, **self.options(case)
        )

    def expect(self, case: Case, inputs: Fetch) -> Iterator[Expected]:
        given: Tensors = {name: inputs(name, *case.corners) for name in case.inputs}
        given |= {"kernel": self.kernel, "strides": self.stride, "padding": self.padding}
        function = reference.pooling_backward if case.is_backward else reference.pooling_forward
        results = function(algorithm=self.algorithm, **given)
        yield case.main_output(case.corners, results[case.output].value)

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
