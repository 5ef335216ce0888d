"""Softmax and log-softmax."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from ... import primitives
from ...engine import Engine
from ..operation import Case, Direction, Operation
from ..reference import PEAK, TOLERANCE, Array, Expected, Fetch

_SMALLEST_F16 = 2.0**-24


@dataclass(frozen=True)
class Softmax(Operation):
    """Over the last axis or the channels. `causal` masks what lies above the diagonal."""

    mode: Direction
    axis: Literal[-1, 1] = -1
    log: bool = False
    causal: bool = False

    def mask(self, case: Case) -> Array | None:
        if not self.causal:
            return None
        square = np.triu(np.full(case.shape[-2:], -np.inf), 1)
        return np.expand_dims(square, tuple(range(len(case.shape) - 2)))

    def forward(self, engine: Engine, case: Case) -> primitives.Primitive:
        return primitives.SoftmaxForward(engine, case.src, axis=self.axis, log=self.log)

    def backward(self, forward: Any) -> primitives.Primitive:
        return primitives.SoftmaxBackward(forward)

    def expect(self, case: Case, inputs: Fetch) -> Iterator[Expected]:
        sample = case.corners[:1] if self.axis == 1 else case.corners
        src = inputs("src", *sample)
        powers = np.exp(src)
        total = self._sum(powers)
        shares, logarithms = powers / total, src - np.log(total)
        if case.is_backward:
            values, size = self._gradient(shares, logarithms, inputs("diff_dst", *sample))
        else:
            values, size = (logarithms, 1 - logarithms) if self.log else (shares, shares)
        # Shares span many orders of magnitude, so each is held to its own size.
        underflow = PEAK * _SMALLEST_F16 if case.dtype == "f16" else 0
        yield case.main_output(sample, values, TOLERANCE[case.dtype] * size + underflow)

    def _gradient(self, shares: Array, logarithms: Array, diff_dst: Array) -> tuple[Array, Array]:
        """diff_src, and the size of its terms."""
        if self.log:
            # The exponential magnifies the rounding of the stored logarithm.
            spread = shares * self._sum(np.abs(diff_dst)) * (1 - logarithms / 4)
            return diff_dst - shares * self._sum(diff_dst), np.abs(diff_dst) + spread
        size = shares * (np.abs(diff_dst) + self._sum(shares * np.abs(diff_dst)))
        return shares * (diff_dst - self._sum(shares * diff_dst)), size

    def _sum(self, values: Array) -> Array:
        total: Array = values.sum(self.axis, keepdims=True)
        return total
