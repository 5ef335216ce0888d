"""Nearest and bilinear upsampling."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from ... import primitives
from ...engine import Engine
from ...memory_desc import MemoryDesc
from ..operation import Case, Direction, Operation, Shape, Work
from ..reference import Array, Expected, Fetch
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

    def forward(self, engine: Engine, case: Case) -> primitives.Primitive:
        return primitives.ResamplingForward(engine, case.src, self.algorithm, dst=case.dst)

    def expect(self, case: Case, inputs: Fetch) -> Iterator[Expected]:
        rows, columns = (self._weights(extent) for extent in case.shape[2:])
        if case.is_backward:
            values = rows.T @ inputs("diff_dst", *case.corners) @ columns
        else:
            values = rows @ inputs("src", *case.corners) @ columns.T
        yield case.main_output(case.corners, values)

    def _weights(self, extent: int) -> Array:
        """The matrix that resamples one axis."""
        centres = (np.arange(self.factor * extent) + 0.5) / self.factor
        positions = np.floor(centres) if self.algorithm == "nearest" else centres - 0.5
        distances = np.subtract.outer(positions.clip(0, extent - 1), np.arange(extent))
        weights: Array = np.maximum(1 - np.abs(distances), 0)
        return weights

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
