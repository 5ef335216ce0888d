"""Concatenation."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from ... import _reference as reference, primitives
from ..._kernels.target import Target
from ...engine import Engine
from ...memory_desc import MemoryDesc
from ..operation import Case, Operation, Work
from ..sampling import Expected, Fetch, ends
from ..suites import (
    VISION,
    Layer,
)


@dataclass(frozen=True)
class Concat(Operation):
    """Appends src1, which has `channels` channels, to the channels of src0."""

    channels: int

    def sources(self, case: Case) -> dict[str, MemoryDesc]:
        return {"src0": case.src, "src1": _with_channels(case, self.channels)}

    def dst(self, case: Case) -> MemoryDesc:
        return _with_channels(case, case.shape[1] + self.channels)

    def forward(self, engine: Engine | Target, case: Case) -> primitives.Primitive:
        return primitives.Concat(engine, list(case.inputs.values()), axis=1)

    def expect(self, case: Case, inputs: Fetch) -> Iterator[Expected]:
        images, first = case.corners
        second = ends(self.channels)
        parts = [inputs("src0", images, first), inputs("src1", images, second)]
        channels = [*first, *(case.shape[1] + channel for channel in second)]
        dst = reference.concat(parts, 1, np.float64)["dst"]
        yield case.main_output((images, channels), dst.value)

    def pytorch(self, torch: Any, case: Case) -> Work:
        return Work(lambda t: torch.cat((t["src0"], t["src1"]), dim=1))

    def onednn(self, dnnl: Any, case: Case) -> Any:
        return dnnl.concat(list(case.inputs.values()), case.dst)


def _with_channels(case: Case, channels: int) -> MemoryDesc:
    return case.describe((case.shape[0], channels, *case.shape[2:]))


# U-Net's skip connection.
LAYERS = {(VISION, 2): [Layer("concat-64+64", Concat(64), (16, 64, 256, 256))]}
