"""Reductions."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

import numpy as np

from ... import primitives
from ...engine import Engine
from ...memory_desc import MemoryDesc
from ..operation import Case, Operation
from ..reference import PEAK, Expected, Fetch, ends


@dataclass(frozen=True)
class Reduction(Operation):
    """The norm is the L2 norm, and the maximum is over everything."""

    algorithm: Literal["mean", "sum", "norm_lp_sum", "max"]
    axes: tuple[int, ...]

    def dst(self, case: Case) -> MemoryDesc:
        return case.describe(tuple(1 if i in self.axes else n for i, n in enumerate(case.shape)))

    def forward(self, engine: Engine, case: Case) -> primitives.Primitive:
        return primitives.Reduction(engine, case.src, self.algorithm, axes=self.axes)

    def expect(self, case: Case, inputs: Fetch) -> Iterator[Expected]:
        sample = tuple(ends(extent) for extent in case.dst.shape[:2])
        if self.algorithm == "max":
            yield case.main_output(sample, np.full(case.dst.shape, PEAK))
            return
        needed = (range(case.shape[axis]) if axis in self.axes else sample[axis] for axis in (0, 1))
        src = inputs("src", *needed)
        if self.algorithm == "mean":
            values = src.mean(self.axes, keepdims=True)
        elif self.algorithm == "sum":
            values = src.sum(self.axes, keepdims=True)
        else:
            values = np.sqrt((src**2).sum(self.axes, keepdims=True))
        yield case.main_output(sample, values)
