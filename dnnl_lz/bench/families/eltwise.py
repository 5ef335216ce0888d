"""Activation functions."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal

from ... import _reference as reference, primitives
from ..._kernels.target import Target
from ...engine import Engine
from ..operation import Case, Direction, Operation, Shape, Work
from ..sampling import Expected, Fetch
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


@dataclass(frozen=True)
class Eltwise(Operation):
    """The backward pass reads src."""

    mode: Direction
    algorithm: Literal["relu", "swish", "gelu_erf", "gelu_tanh"]

    backward = primitives.EltwiseBackward

    @property
    def alpha(self) -> float:
        return 1.0 if self.algorithm == "swish" else 0.0

    def forward(self, engine: Engine | Target, case: Case) -> primitives.Primitive:
        return primitives.EltwiseForward(engine, case.src, self.algorithm, alpha=self.alpha)

    def expect(self, case: Case, inputs: Fetch) -> Iterator[Expected]:
        src = inputs("src", *case.corners)
        if case.is_backward:
            diff_dst = inputs("diff_dst", *case.corners)
            results = reference.eltwise_backward(diff_dst, self.algorithm, src, alpha=self.alpha)
        else:
            results = reference.eltwise_forward(src, self.algorithm, alpha=self.alpha)
        yield case.main_output(case.corners, results[case.output].value)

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
