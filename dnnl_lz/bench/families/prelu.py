"""PReLU."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from ... import primitives
from ...engine import Engine
from ...memory_desc import MemoryDesc
from ..operation import Case, Direction, Operation
from ..reference import Expected, Fetch, broadcast_sample, ends, summed


@dataclass(frozen=True)
class PReLU(Operation):
    """With a slope for each channel, in src's type."""

    mode: Direction

    def parameters(self, case: Case) -> dict[str, MemoryDesc]:
        return {"weights": case.along(1)}

    def forward(self, engine: Engine, case: Case) -> primitives.Primitive:
        return primitives.PReLUForward(engine, case.src, case.along(1))

    def backward(self, forward: Any) -> primitives.Primitive:
        return primitives.PReLUBackward(forward)

    def expect(self, case: Case, inputs: Fetch) -> Iterator[Expected]:
        src = inputs("src", *case.corners)
        weights = broadcast_sample(case.parameter("weights"), case.shape, case.corners)
        factor = inputs("diff_dst", *case.corners) if case.is_backward else src
        yield case.main_output(case.corners, np.where(src > 0, factor, factor * weights))
        if case.is_backward:
            yield _expect_diff_weights(case, inputs)


def _expect_diff_weights(case: Case, inputs: Fetch) -> Expected:
    channels = ends(case.shape[1])
    src, diff_dst = (inputs(name, range(case.shape[0]), channels) for name in case.inputs)
    flat = summed("diff_weights", channels, np.minimum(src, 0) * diff_dst, 1, case.dtype)
    shape = (1, -1, *case.along(1).shape[2:])
    sample = ([0], channels)
    return Expected(flat.name, sample, flat.values.reshape(shape), flat.allowed.reshape(shape))
