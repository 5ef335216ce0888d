"""Reductions."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from ... import _reference as reference, primitives
from ..._kernels.target import Target
from ..._timing.tensors import PEAK
from ...engine import Engine
from ...memory_desc import MemoryDesc
from ..operation import Case, Operation, Shape, Work
from ..sampling import Expected, Fetch, ends
from ..suites import (
    ODD,
    STANDARD,
    Layer,
)


@dataclass(frozen=True)
class Reduction(Operation):
    """The norm is the L2 norm, and the maximum is over everything."""

    algorithm: Literal["mean", "sum", "norm_lp_sum", "max"]
    axes: tuple[int, ...]

    def dst(self, case: Case) -> MemoryDesc:
        return case.describe(tuple(1 if i in self.axes else n for i, n in enumerate(case.shape)))

    def forward(self, engine: Engine | Target, case: Case) -> primitives.Primitive:
        return primitives.Reduction(engine, case.src, self.algorithm, axes=self.axes)

    def expect(self, case: Case, inputs: Fetch) -> Iterator[Expected]:
        sample = tuple(ends(extent) for extent in case.dst.shape[:2])
        if self.algorithm == "max":
            yield case.main_output(sample, np.full(case.dst.shape, PEAK))
            return
        needed = (range(case.shape[axis]) if axis in self.axes else sample[axis] for axis in (0, 1))
        results = reference.reduction(inputs("src", *needed), self.algorithm, axes=self.axes)
        yield case.main_output(sample, results["dst"].value)

    def pytorch(self, torch: Any, case: Case) -> Work:
        def norm(src: Any, dim: Shape, keepdim: bool) -> Any:
            if src.is_cuda:
                return torch.linalg.vector_norm(src, dim=dim, keepdim=keepdim)
            # On a CPU, vector_norm over an outer axis is many times slower than this.
            return src.square().sum(dim, keepdim).sqrt_()

        functions = {"mean": torch.mean, "sum": torch.sum, "max": torch.amax}
        reduce, axes = functions.get(self.algorithm, norm), self.axes
        return Work(lambda t: reduce(t["src"], dim=axes, keepdim=True))

    def onednn(self, dnnl: Any, case: Case) -> Any:
        return dnnl.reduction(case.src, case.dst, self.algorithm)


def _layers(shape: Shape) -> list[Layer]:
    return [
        Layer("reduce-mean-hw", Reduction("mean", (2, 3)), shape),
        Layer("reduce-sum-c", Reduction("sum", (1,)), shape),
        Layer("reduce-l2-n", Reduction("norm_lp_sum", (0,)), shape),
        Layer("reduce-max-all", Reduction("max", (0, 1, 2, 3)), shape),
    ]


LAYERS = {(STANDARD, 4): _layers((256, 144, 56, 56)), (ODD, 4): _layers((256, 117, 65, 65))}
