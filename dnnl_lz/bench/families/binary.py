"""Element-wise operations on two tensors."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Literal

from ... import _reference as reference, primitives
from ..._kernels.target import Target
from ...engine import Engine
from ...memory_desc import MemoryDesc
from ..operation import Case, Operation, Work
from ..sampling import Expected, Fetch, broadcast_sample
from ..suites import (
    BERT,
    LANGUAGE_MODELS,
    TOKENS,
    VISION,
    Layer,
)


@dataclass(frozen=True)
class Binary(Operation):
    """src1 is as large as src0, or with `axis` has one value for each position on that axis."""

    algorithm: Literal["add", "mul"]
    axis: int | None = None

    def sources(self, case: Case) -> dict[str, MemoryDesc]:
        return dict.fromkeys(("src0", "src1") if self.axis is None else ("src0",), case.src)

    def parameters(self, case: Case) -> dict[str, MemoryDesc]:
        return {} if self.axis is None else {"src1": self.src1(case)}

    def src1(self, case: Case) -> MemoryDesc:
        return case.src if self.axis is None else case.along(self.axis)

    def forward(self, engine: Engine | Target, case: Case) -> primitives.Primitive:
        return primitives.Binary(engine, case.src, self.src1(case), self.algorithm)

    def expect(self, case: Case, inputs: Fetch) -> Iterator[Expected]:
        src0 = inputs("src0", *case.corners)
        if self.axis is None:
            src1 = inputs("src1", *case.corners)
        else:
            src1 = broadcast_sample(case.parameter("src1"), case.shape, case.corners)
        dst = reference.binary(src0, src1, self.algorithm)["dst"]
        yield case.main_output(case.corners, dst.value)

    def pytorch(self, torch: Any, case: Case) -> Work:
        combine = getattr(torch, self.algorithm)
        return Work(lambda t: combine(t["src0"], t["src1"]))

    def onednn(self, dnnl: Any, case: Case) -> Any:
        return dnnl.binary(case.src, self.src1(case), case.dst, self.algorithm)


LAYERS = {
    (BERT, 4): [
        Layer("binary-add-bias", Binary("add", axis=-1), (256, 512, 768), TOKENS),
        Layer("binary-add", Binary("add"), (256, 512, 768), TOKENS),
    ],
    (LANGUAGE_MODELS, 2): [Layer("binary-mul", Binary("mul"), (24, 512, 11008), TOKENS)],
    # A scale as in ConvNeXt.
    (VISION, 5): [Layer("binary-mul-channel", Binary("mul", axis=1), (384, 96, 56, 56))],
}
