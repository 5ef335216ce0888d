"""The sum of several tensors."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from ... import _reference as reference, primitives
from ..._kernels.target import Target
from ...engine import Engine
from ...memory_desc import MemoryDesc
from ..operation import Case, Operation, Tensors, Work
from ..sampling import Expected, Fetch
from ..suites import (
    ODD,
    STANDARD,
    Layer,
)


@dataclass(frozen=True)
class Sum(Operation):
    """Of `count` tensors named src0, src1 and so on, unscaled."""

    count: int

    def sources(self, case: Case) -> dict[str, MemoryDesc]:
        return {f"src{index}": case.src for index in range(self.count)}

    def forward(self, engine: Engine | Target, case: Case) -> primitives.Primitive:
        return primitives.Sum(engine, [case.src] * self.count)

    def expect(self, case: Case, inputs: Fetch) -> Iterator[Expected]:
        terms = [inputs(name, *case.corners) for name in case.inputs]
        yield case.main_output(case.corners, reference.weighted_sum(terms)["dst"].value)

    def pytorch(self, torch: Any, case: Case) -> Work:
        names = list(case.inputs)

        def add(t: Tensors) -> Any:
            total = t[names[0]] + t[names[1]]
            for name in names[2:]:
                total += t[name]
            return total

        return Work(add)

    def onednn(self, dnnl: Any, case: Case) -> Any:
        return dnnl.weighted_sum([case.src] * self.count, case.dst)


LAYERS = {
    (STANDARD, 5): [Layer(f"sum-{count}", Sum(count), (256, 256, 56, 56)) for count in (2, 4)],
    (ODD, 5): [Layer(f"sum-{count}", Sum(count), (256, 185, 65, 65)) for count in (2, 4)],
}
