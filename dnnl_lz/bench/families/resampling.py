"""Nearest and bilinear upsampling."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from ... import primitives
from ...engine import Engine
from ...memory_desc import MemoryDesc
from ..operation import Case, Direction, Operation
from ..reference import Array, Expected, Fetch


@dataclass(frozen=True)
class Resampling(Operation):
    """Enlarges images by a whole `factor`, with half-pixel coordinates."""

    mode: Direction
    algorithm: Literal["nearest", "linear"]
    factor: int = 2

    saves_a_tensor = False

    def dst(self, case: Case) -> MemoryDesc:
        return case.describe((*case.shape[:2], *(self.factor * n for n in case.shape[2:])))

    def forward(self, engine: Engine, case: Case) -> primitives.Primitive:
        return primitives.ResamplingForward(engine, case.src, self.algorithm, dst=case.dst)

    def backward(self, forward: Any) -> primitives.Primitive:
        return primitives.ResamplingBackward(forward)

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
