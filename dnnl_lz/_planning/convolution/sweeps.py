"""Sweep: a part of one spatial axis of dst whose elements all sum over the same taps."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise, product

from ..core.space import ceil_div
from ..pooling.window import Window

_MOST_TAPS_APART = 16
_FEWEST_WINDOWS = 32
_USEFUL_SHARE = 0.75


@dataclass(frozen=True)
class Sweep:
    """Tap t of window p reads ``origin + p * stride + t * spacing`` of an axis of `extent`.

    Its weight is number ``first_tap + t * tap_step``, and the sum goes to ``first + p * step``.
    Each further one of the `classes` reads the same, takes the next weights, and writes
    `class_step` further on.
    """

    extent: int
    windows: int
    taps: int
    origin: int = 0
    stride: int = 1
    spacing: int = 1
    first: int = 0
    step: int = 1
    first_tap: int = 0
    tap_step: int = 1
    classes: int = 1
    class_step: int = 1

    @classmethod
    def of(cls, window: Window) -> Sweep:
        """That of a convolution."""
        taps = window.kernel if window.image else 0
        return cls(
            window.image, window.pooled, taps, -window.before, window.stride, window.dilation
        )

    @property
    def places(self) -> int:
        """How far the windows of a convolution reach from the `origin`."""
        return (self.windows - 1) * self.stride + (self.taps - 1) * self.spacing + 1

    def reaching(self, tap: int) -> range:
        """The windows in which `tap` is inside the image."""
        at = self.origin + tap * self.spacing
        stop = min(ceil_div(self.extent - at, self.stride), self.windows)
        return range(max(ceil_div(-at, self.stride), 0), stop)

    @property
    def interior(self) -> range:
        """The windows that lie wholly inside the image."""
        first, last = self.reaching(0), self.reaching(self.taps - 1)
        return range(max(first.start, last.start), min(first.stop, last.stop))

    @property
    def has_edge(self) -> bool:
        """Whether some tap lies outside the image."""
        return bool(self.taps) and len(self.interior) < self.windows

    @property
    def borders(self) -> Sweep:
        """The same with one window for all of the interior."""
        spared = max(len(self.interior) - 1, 0)
        return replace(
            self, extent=self.extent - spared * self.stride, windows=self.windows - spared
        )

    def part(self, start: int, stop: int) -> Sweep:
        """Those of its windows."""
        origin, first = self.origin + start * self.stride, self.first + start * self.step
        return replace(self, windows=stop - start, origin=origin, first=first)

    def without_edges(self) -> Iterator[Sweep]:
        """Its parts, each with the taps that are inside the image."""
        reaches = [self.reaching(tap) for tap in range(self.taps)]
        ends = {end for reach in reaches if reach for end in (reach.start, reach.stop)}
        for start, stop in pairwise(sorted({0, self.windows, *ends})):
            inside = [tap for tap, reach in enumerate(reaches) if start in reach]
            part, skipped = self.part(start, stop), min(inside, default=0)
            yield replace(
                part,
                taps=len(inside),
                origin=part.origin + skipped * self.spacing,
                first_tap=self.first_tap + skipped * self.tap_step,
            )


def residue_classes(window: Window) -> list[Sweep]:
    """The image of a transposed convolution, by the remainders of its places over the stride.

    Each has its own taps, so that no zero between the elements of src is multiplied.
    """
    stride, dilation = window.stride, window.dilation
    period = stride // math.gcd(stride, dilation)
    sweeps: list[Sweep] = []
    taken = [-1, min(stride, window.image)]

    def add(sweep: Sweep) -> None:
        if sweeps and sweep == _next_class(last := sweeps[-1]):
            sweeps[-1] = replace(last, classes=last.classes + 1)
        else:
            sweeps.append(sweep)

    def at(first: int) -> Sweep:
        windows = ceil_div(window.image - first, stride)
        return Sweep(window.pooled, windows, 0, first=first, step=stride)

    for tap in range(min(window.kernel, period)):
        shift, first = divmod(tap * dilation - window.before, stride)
        if first < window.image:
            taken.append(first)
            add(
                replace(
                    at(first),
                    taps=ceil_div(window.kernel - tap, period),
                    origin=-shift,
                    spacing=-window.period,
                    first_tap=tap,
                    tap_step=period,
                    class_step=dilation,
                )
            )
    # No tap reaches the others. From this one on, they have a window less.
    shorter = window.image % stride
    for before, stop in pairwise(sorted(taken)):
        cuts = {before + 1, stop, min(max(shorter, before + 1), stop)}
        sweeps += [replace(at(a), classes=b - a) for a, b in pairwise(sorted(cuts))]
    return sweeps


def _next_class(sweep: Sweep) -> Sweep:
    first = sweep.first + sweep.classes * sweep.class_step
    return replace(sweep, first=first, first_tap=sweep.first_tap + sweep.classes, classes=1)


def quickest_pieces(
    sweeps: Sequence[Sweep], launch_taps: float, most: int
) -> list[tuple[Sweep, ...]]:
    """At `most` so many, cut at the edges of those axes along which many taps miss the image.

    Starting a piece takes as long as `launch_taps`.
    """

    def cost(axes: Sequence[Sequence[Sweep]]) -> float:
        count = math.prod(map(len, axes))
        if count > max(min(most, math.prod(s.windows for s in sweeps) // _FEWEST_WINDOWS), 1):
            return math.inf
        taps = math.prod(sum(part.windows * part.taps for part in own) for own in axes)
        return taps + (count - 1) * launch_taps

    ways = [
        [[sweep], list(sweep.without_edges())] if sweep.taps <= _MOST_TAPS_APART else [[sweep]]
        for sweep in sweeps
    ]
    best = min(product(*ways), key=cost)
    is_quicker = cost(best) < _USEFUL_SHARE * cost([[sweep] for sweep in sweeps])
    return list(product(*best)) if is_quicker else [tuple(sweeps)]
