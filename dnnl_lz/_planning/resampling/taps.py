"""Taps: which elements of an axis make each output of resampling or of its gradient."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
import numpy.typing as npt

from ..core.builder import GPU_WIDTH
from ..core.space import Integers, round_up
from .scaling import Scaling

Reals = npt.NDArray[np.float64]


@dataclass(frozen=True)
class Taps:
    """Output o is the sum over t of ``weights[t, o] * src[firsts[o] + t]``.

    A coordinate outside src's `extent` stands for the nearest one inside.
    """

    extent: int
    firsts: Integers
    weights: npt.NDArray[np.float32]

    @classmethod
    def picking(cls, extent: int, sources: Integers) -> Taps:
        """The taps that copy each output from its one source."""
        return cls(extent, sources, np.ones((1, len(sources)), np.float32))

    @classmethod
    def between(
        cls, extent: int, lows: Integers, highs: Integers, weigh: Callable[[Integers], Reals]
    ) -> Taps:
        """The taps from each output's low to its high coordinate, with the weights `weigh` gives.

        Spare taps at an edge hang over it and share its weight, which spares a kernel from masking
        them, and keeps the firsts of an integer factor evenly spaced.
        """
        count = max(int((highs - lows).max()) + 1, 1)
        firsts = np.where(lows == 0, highs + 1 - count, lows)
        sources = (firsts + np.arange(count)[:, None]).clip(0, extent - 1)
        shares = np.ones_like(sources)
        for edge in (0, extent - 1):
            at_edge = sources == edge
            shares = np.where(at_edge, at_edge.sum(axis=0), shares)
        return cls(extent, firsts, (weigh(sources) / shares).astype(np.float32))

    @property
    def count(self) -> int:
        """The taps of each output."""
        return len(self.weights)

    @property
    def outputs(self) -> int:
        """The extent of the result."""
        return len(self.firsts)

    @property
    def pitch(self) -> int:
        """The length of the rows of `table`, which start on whole vectors."""
        return round_up(self.outputs, GPU_WIDTH)

    @property
    def only_picks(self) -> bool:
        """Whether each output is a copy of one source."""
        return self.count == 1 and bool((self.weights == 1).all())

    @property
    def sources(self) -> Integers:
        """The coordinate of each tap of each output."""
        return (self.firsts + np.arange(self.count)[:, None]).clip(0, self.extent - 1)

    def padded(self, multiple: int) -> Taps:
        """These taps, and more of weight 0 up to a `multiple`."""
        spare = round_up(self.count, multiple) - self.count
        return Taps(self.extent, self.firsts, np.pad(self.weights, [(0, spare), (0, 0)]))

    def table(self) -> bytes:
        """A row of firsts and a row for each tap's weights, as spirv/common/resampling.h reads."""
        rows = np.zeros((1 + self.count, self.pitch), np.int32)
        rows[0, : self.outputs] = self.firsts
        rows[1:, : self.outputs] = self.weights.view(np.int32)
        return rows.tobytes()


@dataclass(frozen=True)
class Positions:
    """Where each output lies on an axis of `extent`: `fractions` of the way from `lows` on."""

    extent: int
    lows: Integers
    fractions: Reals

    @classmethod
    def of(cls, axis: Scaling) -> Positions:
        """The positions of resampling, from exact ratios of integers."""
        slope, start, unit = axis.line
        numerators = np.arange(axis.outputs, dtype=np.int64) * slope + start
        lows, remainders = np.divmod(numerators.clip(0, (axis.extent - 1) * unit), unit)
        return cls(axis.extent, lows, remainders / unit * axis.interpolates)

    @property
    def _highs(self) -> Integers:
        return self.lows + (self.fractions > 0)

    def _weights(self, outputs: Integers, sources: Integers) -> Reals:
        steps, fractions = sources - self.lows[outputs], self.fractions[outputs]
        weights: Reals = (steps == 0) * (1 - fractions) + (steps == 1) * fractions
        return weights

    def forward(self) -> Taps:
        """The taps of resampling."""
        outputs = np.arange(len(self.lows))
        taps = Taps.between(
            self.extent, self.lows, self._highs, lambda taps: self._weights(outputs, taps)
        )
        # Weights that are rounded to a sum above 1 would take the largest number to infinity.
        weights = taps.weights
        lowered = (weights.sum(axis=0, dtype=np.float64) > 1) & (weights > 0.5)
        return replace(taps, weights=np.where(lowered, np.nextafter(weights, 0), weights))

    def backward(self) -> Taps:
        """The taps of its gradient: for each source, the outputs that it has a part in."""
        sources = np.arange(self.extent)
        lows = np.searchsorted(self._highs, sources, "left")
        highs = np.searchsorted(self.lows, sources, "right") - 1
        return Taps.between(len(self.lows), lows, highs, lambda taps: self._weights(taps, sources))
