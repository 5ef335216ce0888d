"""A convolution's tensors as the factors of spirv/common/gather.h."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from ... import dtypes
from ..core.builder import Builder
from ..core.contracts import limit
from ..core.space import Operand, Struct, axis_of, round_up
from ..matrix.factors import Factor, Flag
from ..matrix.product import steps
from .sweeps import Sweep

KERNEL = "convolution_tiled"
_ALONG_SHIFT, _ACROSS_SHIFT, _EDGES_SHIFT, _PADDED_SHIFT = (
    limit(KERNEL, f"{name}_SHIFT") for name in ("ALONG", "ACROSS", "EDGES", "PADDED")
)
_SHORTEST_RUN = 8


class Digit(NamedTuple):
    """`values` that lie `step` apart, followed by `padding`, which counts as zeros."""

    values: int
    step: int
    padding: int = 0

    @property
    def extent(self) -> int:
        """How far the digit counts."""
        return self.values + self.padding


@dataclass(frozen=True)
class Gathered:
    """A batch of matrices in `values`, from the offset `start`. Digits are listed outermost first.

    If some of the `sweeps` has an edge, then the index that goes across is an image and its
    windows, and the one along which the lanes run is the taps and a channel.
    """

    values: Operand
    start: int
    batch: tuple[Digit, ...]
    lines: tuple[Digit, ...]
    depth: tuple[Digit, ...]
    is_along_depth: bool = True
    sweeps: tuple[Sweep, ...] = ()

    @property
    def has_edges(self) -> bool:
        """Whether some of its elements lie outside the image."""
        return any(sweep.has_edge for sweep in self.sweeps)

    def transposed(self) -> Gathered:
        """With its depth as its lines."""
        return replace(
            self, lines=self.depth, depth=self.lines, is_along_depth=not self.is_along_depth
        )

    def at(self, index: int) -> Gathered:
        """The matrices that have `index` on the outermost batch axis."""
        return replace(self, start=self.start + index * self.batch[0].step, batch=self.batch[1:])

    def run(self, builder: Builder, width: int) -> int:
        """The lanes that lie in a row, if they can be read in whole vectors, and else 0.

        Each vector starts a multiple of `width` into its run. A CPU can skip every other element.
        """
        run = self._walks()[0][-1]
        is_quick = self._is_whole(builder, width) or (builder.target.has_simd and run.step == 2)
        return run.values * is_quick

    def oriented(self, builder: Builder, width: int) -> Gathered:
        """With the lanes the other way, if that makes them whole or their runs longer."""
        turned = replace(self, is_along_depth=not self.is_along_depth)
        least = self.run(builder, width) + 1 if self.run(builder, width) else _SHORTEST_RUN
        return turned if not self.has_edges and turned.run(builder, width) >= least else self

    def factor(
        self, builder: Builder, name: str, width: int, stored_as: dtypes.DType | None = None
    ) -> Factor:
        """It as the factor `name`. Bytes of another type than `stored_as` are flipped."""
        along, across = self._walks()
        is_padded = bool(along[-1].padding or across[-1].padding)
        inward = self.sweeps[::-1]
        gathering = (
            (len(along) - 1) << _ALONG_SHIFT
            | (len(across) - 1) << _ACROSS_SHIFT
            | sum(sweep.has_edge << n for n, sweep in enumerate(inward)) << _EDGES_SHIFT
            | is_padded << _PADDED_SHIFT
        )
        is_whole = self._is_whole(builder, width)
        # Of a CPU's ways to read, only that of gathered factors skips elements quickly.
        is_gathered = bool(gathering or (self.run(builder, width) and not is_whole))
        flags = (
            Flag.ALONG_DEPTH * self.is_along_depth
            | Flag.WHOLE * is_whole
            | Flag.FLIPPED * (stored_as is not None and stored_as != self.values.dtype)
            | Flag.GATHERED * is_gathered
        )
        names = ("origin", "stride", "spacing", "extent")
        layout = {
            "along": _walk(along),
            "across": _walk(across),
            "edges": [{name: getattr(sweep, name) for name in names} for sweep in inward],
            "batch": [digit.step for digit in reversed(self.batch) if digit.values > 1],
            "start": self.start,
            "span": self.values.span,
        }
        return Factor(name, self.values, Flag(flags | gathering), layout, along[-1].values)

    def _walks(self) -> tuple[Sequence[Digit], Sequence[Digit]]:
        """The digits along and across."""
        pair = (self.depth, self.lines) if self.is_along_depth else (self.lines, self.depth)
        return pair if self.has_edges else (merged(pair[0]), merged(pair[1]))

    def _is_whole(self, builder: Builder, width: int) -> bool:
        (*outer, run), across = self._walks()
        if (run.step != 1 and run.values > 1) or (outer and run.extent % width):
            return False
        others = (digit.step for digit in (*outer, *across, *self.batch) if digit.values > 1)
        return builder.target.has_simd or builder.is_aligned(self.values, (self.start, *others))


def extent_of(digits: Sequence[Digit]) -> int:
    """How far an index of those digits counts."""
    return math.prod(digit.extent for digit in digits)


def patches(image: Operand, sweeps: Sequence[Sweep], width: int) -> Gathered:
    """The windows of `image` [N, G, C, ...] as lines, for each class and group."""
    (batch, groups, channels, *_), (*outer, channel_step), spatial = (
        image.shape,
        steps(image)[:3],
        list(zip(sweeps, steps(image)[3:], strict=True)),
    )
    taps = [Digit(sweep.taps, sweep.spacing * step) for sweep, step in spatial]
    return Gathered(
        image,
        start=sum(sweep.origin * step for sweep, step in spatial),
        batch=(*(Digit(sweep.classes, 0) for sweep in sweeps), Digit(groups, outer[1])),
        lines=(Digit(batch, outer[0]), *(Digit(s.windows, s.stride * step) for s, step in spatial)),
        depth=_with_channels(taps, channels, channel_step, width),
        sweeps=tuple(sweeps),
    )


def filters(weights: Operand, sweeps: Sequence[Sweep], width: int) -> Gathered:
    """`weights` [G, O, C, ...] with a line for each of O, and the depth of `patches`."""
    groups, outputs, channels = map(Digit, weights.shape[:3], steps(weights)[:3])
    spatial = list(zip(sweeps, steps(weights)[3:], strict=True))
    taps = [Digit(sweep.taps, sweep.tap_step * step) for sweep, step in spatial]
    return Gathered(
        weights,
        start=sum(sweep.first_tap * step for sweep, step in spatial),
        batch=(*(Digit(sweep.classes, step) for sweep, step in spatial), groups),
        lines=(outputs,),
        depth=_with_channels(taps, channels.values, channels.step, width),
    )


def _with_channels(taps: Sequence[Digit], count: int, step: int, width: int) -> tuple[Digit, ...]:
    """The channels of each tap start a vector of `width`."""
    padding = round_up(count, width) - count if extent_of(taps) > 1 else 0
    return (*taps, Digit(count, step, padding))


def merged(digits: Sequence[Digit]) -> list[Digit]:
    """The fewest digits for the same offsets."""
    if not extent_of(digits):
        return [Digit(0, 1)]
    merged: list[Digit] = []
    for digit in (digit for digit in digits if digit.extent > 1):
        if merged and not digit.padding and merged[-1].step == digit.values * digit.step > 0:
            merged[-1] = Digit(merged[-1].values * digit.values, digit.step)
        else:
            merged.append(digit)
    return merged or [Digit(1, 1)]


def _walk(digits: Sequence[Digit]) -> Struct:
    inward = digits[::-1]
    return {
        "digits": [axis_of(digit.extent) for digit in inward[:-1]],
        "steps": [digit.step for digit in inward],
        "run": inward[0].values,
    }
