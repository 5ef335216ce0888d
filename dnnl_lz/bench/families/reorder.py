"""Changes of layout and type."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Literal

from ... import primitives
from ...engine import Engine
from ...memory_desc import MemoryDesc
from ..operation import Case, Operation
from ..reference import Expected, Fetch


@dataclass(frozen=True)
class Reorder(Operation):
    """Between nchw and nhwc, or from f32 to bf16 in the same layout."""

    change: Literal["layout", "bf16"]

    def dst(self, case: Case) -> MemoryDesc:
        if self.change == "bf16":
            return replace(case, dtype="bf16").src
        return replace(case, layout="nhwc" if case.layout == "nchw" else "nchw").src

    def forward(self, engine: Engine, case: Case) -> primitives.Primitive:
        return primitives.Reorder(engine, case.src, case.dst)

    def expect(self, case: Case, inputs: Fetch) -> Iterator[Expected]:
        yield case.main_output(case.corners, inputs("src", *case.corners))
