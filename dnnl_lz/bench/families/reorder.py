"""Changes of layout and type."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, Literal

from ... import primitives
from ..._kernels.target import Target
from ...engine import Engine
from ...memory_desc import MemoryDesc
from ..operation import Case, Operation, Shape, Work
from ..sampling import Expected, Fetch
from ..suites import (
    ODD,
    STANDARD,
    Layer,
)


@dataclass(frozen=True)
class Reorder(Operation):
    """Between nchw and nhwc, or from f32 to bf16 in the same layout."""

    change: Literal["layout", "bf16"]

    def dst(self, case: Case) -> MemoryDesc:
        if self.change == "bf16":
            return replace(case, dtype="bf16").src
        return replace(case, layout="nhwc" if case.layout == "nchw" else "nchw").src

    def forward(self, engine: Engine | Target, case: Case) -> primitives.Primitive:
        return primitives.Reorder(engine, case.src, case.dst)

    def expect(self, case: Case, inputs: Fetch) -> Iterator[Expected]:
        yield case.main_output(case.corners, inputs("src", *case.corners))

    def pytorch(self, torch: Any, case: Case) -> Work:
        if self.change == "bf16":
            return Work(lambda t: t["src"].to(torch.bfloat16))
        other = torch.channels_last if case.layout == "nchw" else torch.contiguous_format
        return Work(lambda t: t["src"].contiguous(memory_format=other))

    def onednn(self, dnnl: Any, case: Case) -> Any:
        return dnnl.reorder(case.src, case.dst)


def _layers(shape: Shape) -> list[Layer]:
    return [
        Layer("reorder-layout", Reorder("layout"), shape),
        Layer("reorder-to-bf16", Reorder("bf16"), shape, dtypes=("f32",)),
    ]


LAYERS = {(STANDARD, 6): _layers((256, 256, 56, 56)), (ODD, 6): _layers((256, 185, 65, 65))}
