"""The sum of several tensors."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from ... import primitives
from ...engine import Engine
from ...memory_desc import MemoryDesc
from ..operation import Case, Operation
from ..reference import Expected, Fetch


@dataclass(frozen=True)
class Sum(Operation):
    """Of `count` tensors named src0, src1 and so on, unscaled."""

    count: int

    def sources(self, case: Case) -> dict[str, MemoryDesc]:
        return {f"src{index}": case.src for index in range(self.count)}

    def forward(self, engine: Engine, case: Case) -> primitives.Primitive:
        return primitives.Sum(engine, [case.src] * self.count)

    def expect(self, case: Case, inputs: Fetch) -> Iterator[Expected]:
        terms = [inputs(name, *case.corners) for name in case.inputs]
        yield case.main_output(case.corners, np.sum(terms, axis=0))
