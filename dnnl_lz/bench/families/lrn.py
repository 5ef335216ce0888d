"""Local response normalization."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from ... import primitives
from ...engine import Engine
from ..operation import Case, Direction, Operation, Work
from ..reference import Array, Expected, Fetch, ends
from ..suites import LAYOUTS, ODD, STANDARD, both_ways


@dataclass(frozen=True)
class LRN(Operation):
    """Across channels. With the customary alpha of 1e-4 a plain copy would pass the check."""

    mode: Direction
    size: int = 5
    alpha: float = 1.0
    beta: float = 0.75
    k: float = 1.0

    backward = primitives.LRNBackward

    def options(self, case: Case) -> dict[str, Any]:
        """What dnnl_lz and oneDNN both take."""
        formula = {"local_size": self.size, "alpha": self.alpha, "beta": self.beta, "k": self.k}
        return {**formula, "training": case.is_backward}

    def forward(self, engine: Engine, case: Case) -> primitives.Primitive:
        return primitives.LRNForward(engine, case.src, **self.options(case))

    def expect(self, case: Case, inputs: Fetch) -> Iterator[Expected]:
        sample = (ends(case.shape[0]),)
        yield case.main_output(
            sample, self.answer(*(inputs(name, *sample) for name in case.inputs))
        )

    def answer(self, src: Array, diff_dst: Array | None = None) -> Array:
        """The result, or with `diff_dst` the gradient."""
        factor = self.alpha / self.size
        omega = self.k + factor * _window_sum(src**2, self.size)
        gain: Array = omega**-self.beta
        if diff_dst is None:
            return src * gain
        shared = _window_sum(diff_dst * src * gain / omega, self.size)
        return diff_dst * gain - 2 * factor * self.beta * src * shared

    def pytorch(self, torch: Any, case: Case) -> Work:
        lrn = torch.nn.functional.local_response_norm
        options = (self.size, self.alpha, self.beta, self.k)
        return Work(lambda t: lrn(t["src"], *options), autograd=case.is_backward)

    def onednn(self, dnnl: Any, case: Case) -> Any:
        return dnnl.lrn_forward(case.src, **self.options(case))


def _window_sum(values: Array, size: int) -> Array:
    padding = [(size // 2,) * 2 if axis == 1 else (0, 0) for axis in range(values.ndim)]
    padded = np.pad(values, padding)
    total = np.zeros_like(values)
    for start in range(size):
        total += padded[:, start : start + values.shape[1]]
    return total


LAYERS = {
    (STANDARD, 1): both_ways("lrn", LRN, (256, 96, 55, 55), (256, 256, 27, 27), layouts=LAYOUTS),
    (ODD, 1): both_ways("lrn", LRN, (256, 75, 57, 57), (256, 227, 29, 29), layouts=LAYOUTS),
}
