"""Activation functions."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal

import numpy as np

from ... import primitives
from ...engine import Engine
from ..operation import Case, Direction, Operation, Shape, Work
from ..reference import Array, Expected, Fetch
from ..suites import (
    BERT,
    IMAGES,
    LANGUAGE_MODELS,
    STABLE_DIFFUSION,
    TOKENS,
    VISION,
    Layer,
    both_ways,
)

# Each activation here is x * gate(x). These give the gate and its derivative.
Gate = Callable[[Array], tuple[Array, Array]]


def _step(x: Array) -> tuple[Array, Array]:
    return (x > 0).astype(np.float64), np.zeros_like(x)


def _logistic(x: Array) -> tuple[Array, Array]:
    gate = 1 / (1 + np.exp(-x))
    return gate, gate * (1 - gate)


def _normal_distribution(x: Array) -> tuple[Array, Array]:
    gate = np.vectorize(math.erfc)(-x / math.sqrt(2)) / 2
    return gate, np.exp(-(x**2) / 2) / math.sqrt(2 * math.pi)


def _approximate_normal_distribution(x: Array) -> tuple[Array, Array]:
    factor, cubic = 2 * math.sqrt(2 / math.pi), 0.044715
    gate, slope = _logistic(factor * (x + cubic * x**3))
    return gate, slope * factor * (1 + 3 * cubic * x**2)


GATES: dict[str, Gate] = {
    "relu": _step,
    "swish": _logistic,
    "gelu_erf": _normal_distribution,
    "gelu_tanh": _approximate_normal_distribution,
}


@dataclass(frozen=True)
class Eltwise(Operation):
    """The backward pass reads src."""

    mode: Direction
    algorithm: Literal["relu", "swish", "gelu_erf", "gelu_tanh"]

    backward = primitives.EltwiseBackward

    @property
    def alpha(self) -> float:
        return 1.0 if self.algorithm == "swish" else 0.0

    def forward(self, engine: Engine, case: Case) -> primitives.Primitive:
        return primitives.EltwiseForward(engine, case.src, self.algorithm, alpha=self.alpha)

    def expect(self, case: Case, inputs: Fetch) -> Iterator[Expected]:
        src = inputs("src", *case.corners)
        gate, slope = GATES[self.algorithm](src)
        if case.is_backward:
            values = inputs("diff_dst", *case.corners) * (gate + src * slope)
        else:
            values = src * gate
        yield case.main_output(case.corners, values)

    def pytorch(self, torch: Any, case: Case) -> Work:
        functional, aten = torch.nn.functional, torch.ops.aten
        forward, backward, options = {
            "relu": (functional.relu, partial(aten.threshold_backward, threshold=0), {}),
            "swish": (functional.silu, aten.silu_backward, {}),
            "gelu_erf": (functional.gelu, aten.gelu_backward, {}),
            "gelu_tanh": (functional.gelu, aten.gelu_backward, {"approximate": "tanh"}),
        }[self.algorithm]
        if case.is_backward:
            return Work(lambda t: backward(t["diff_dst"], t["src"], **options))
        return Work(lambda t: forward(t["src"], **options))

    def onednn(self, dnnl: Any, case: Case) -> Any:
        return dnnl.eltwise_forward(
            case.src, self.algorithm, alpha=self.alpha, training=case.is_backward
        )


def _layers(algorithm: str, shape: Shape, layouts: tuple[str, ...] = TOKENS) -> list[Layer]:
    name = algorithm.replace("_", "-")
    return both_ways(name, Eltwise, shape, layouts=layouts, algorithm=algorithm)


LAYERS = {
    (BERT, 1): _layers("gelu_erf", (64, 512, 3072)),
    (LANGUAGE_MODELS, 1): _layers("swish", (24, 512, 11008)),
    (STABLE_DIFFUSION, 2): _layers("gelu_tanh", (24, 4096, 1280)),
    (VISION, 1): _layers("relu", (32, 64, 256, 256), IMAGES),
}
