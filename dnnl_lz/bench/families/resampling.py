"""Nearest and bilinear upsampling."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Literal

from ... import _reference as reference, primitives
from ..._kernels.target import Target
from ...engine import Engine
from ...memory_desc import MemoryDesc
from ..operation import Case, Direction, Operation, Shape, Work
from ..sampling import Expected, Fetch
from ..suites import STABLE_DIFFUSION, VISION, Layer, both_ways


@dataclass(frozen=True)
class Resampling(Operation):
    """Enlarges images by a whole `factor`, with half-pixel coordinates."""

    mode: Direction
    algorithm: Literal["nearest", "linear"]
    factor: int = 2

    backward = primitives.ResamplingBackward
    saves_a_tensor = False

    def dst(self, case: Case) -> MemoryDesc:
        return case.describe((*case.shape[:2], *(self.factor * n for n in case.shape[2:])))

    def forward(self, engine: Engine | Target, case: Case) -> primitives.Primitive:
        return primitives.ResamplingForward(engine, case.src, self.algorithm, dst=case.dst)

    def expect(self, case: Case, inputs: Fetch) -> Iterator[Expected]:
        if case.is_backward:
            diff_dst = inputs("diff_dst", *case.corners)
            results = reference.resampling_backward(diff_dst, self.algorithm, case.shape[2:])
        else:
            src = inputs("src", *case.corners)
            results = reference.resampling_forward(src, self.algorithm, case.dst.shape[2:])
        yield case.main_output(case.corners, results[case.output].value)

    def pytorch(self, torch: Any, case: Case) -> Work:
        aten, size, shape = torch.ops.aten, list(case.dst.shape[2:]), list(case.shape)
        # At a whole factor, PyTorch's "nearest" takes the same pixels as half-pixel coordinates.
        mode = "nearest" if self.algorithm == "nearest" else "bilinear"
        if not case.is_backward:
            return Work(lambda t: torch.nn.functional.interpolate(t["src"], size, mode=mode))
        if mode == "nearest":
            return Work(lambda t: aten.upsample_nearest2d_backward(t["diff_dst"], size, shape))
        return Work(lambda t: aten.upsample_bilinear2d_backward(t["diff_dst"], size, shape, False))

    def onednn(self, dnnl: Any, case: Case) -> Any:
        return dnnl.resampling_forward(
            case.src, case.dst, self.algorithm, training=case.is_backward
        )


def _layers(algorithm: str, shape: Shape) -> list[Layer]:
    return both_ways(f"resampling-{algorithm}", Resampling, shape, algorithm=algorithm)


LAYERS = {
    (STABLE_DIFFUSION, 4): _layers("nearest", (48, 640, 32, 32)),
    (VISION, 3): _layers("linear", (16, 128, 128, 128)),
}
