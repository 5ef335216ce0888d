"""Local response normalization."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from ... import primitives
from ...engine import Engine
from ..operation import Case, Direction, Operation
from ..reference import Array, Expected, Fetch, ends


@dataclass(frozen=True)
class LRN(Operation):
    """Across channels. With the customary alpha of 1e-4 a plain copy would pass the check."""

    mode: Direction
    size: int = 5
    alpha: float = 1.0
    beta: float = 0.75
    k: float = 1.0

    def forward(self, engine: Engine, case: Case) -> primitives.Primitive:
        return primitives.LRNForward(
            engine,
            case.src,
            local_size=self.size,
            alpha=self.alpha,
            beta=self.beta,
            k=self.k,
            training=case.is_backward,
        )

    def backward(self, forward: Any) -> primitives.Primitive:
        return primitives.LRNBackward(forward)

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


def _window_sum(values: Array, size: int) -> Array:
    padding = [(size // 2,) * 2 if axis == 1 else (0, 0) for axis in range(values.ndim)]
    padded = np.pad(values, padding)
    total = np.zeros_like(values)
    for start in range(size):
        total += padded[:, start : start + values.shape[1]]
    return total
