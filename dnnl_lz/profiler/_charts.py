"""The charts of the HTML report: the roofline, and the bars of bandwidth."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from . import _text
from ._snapshot import Snapshot
from ._tables import Table, escape
from ._totals import Total, peaks

_BARS = 16
_POINTS = 12
_WIDTH, _HEIGHT = 560, 270
_LEFT, _RIGHT, _TOP, _BOTTOM = 58, 546, 10, 232
_MOST_TICKS = 8
_FEW_DECADES = 4
# The speed of what takes less than this share of the time is no cause for alarm.
_MINOR_SHARE = 0.01
_LINE_HEIGHT = 13


def bandwidth(totals: Sequence[Total]) -> str:
    """A bar for each of the most costly operations that do not multiply, against a large copy."""
    rated = [total for total in totals if total.roofline_share is not None]
    shown = [total for total in rated if total.tflop_per_s is None][:_BARS]
    if not shown:
        return ""
    whole = sum(total.total_ns for total in totals)
    major = [total for total in shown if total.total_ns >= _MINOR_SHARE * whole]
    # Work that fits in a cache can be many times faster than a copy, and would dwarf the rest.
    scale = min(max([1.0, *(total.roofline_share or 0.0 for total in major)]), 2.0)
    rows = []
    for total in shown:
        share, operation = total.roofline_share or 0.0, total.operation
        level = _level(share) if total in major else "minor"
        rows.append(
            f'<div class="name"><b>{escape(_text.title(operation))}</b> '
            f"{escape(_text.problem(operation))} "
            f'<span class="hint">{escape(operation.kernel or "")}</span></div>'
            f'<div class="figure">{total.total_ns / whole:.0%} of the time</div>'
            f'<div class="track"><div class="bar {level}" '
            f'style="width:{min(share / scale, 1):.2%}"></div></div>'
            f'<div class="figure">{total.gb_per_s:.1f} GB/s</div>'
            f'<div class="figure"><b>{_text.percent(total.roofline_share)}</b></div>'
        )
    return (
        '<h2>Bandwidth <span class="hint">The dashed line is a large copy on the same device.'
        f'</span></h2>\n<div id="chart" style="--roofline:{1 / scale:.2%}">{"".join(rows)}</div>'
    )


def roofline(snapshot: Snapshot, totals: Sequence[Total]) -> str:
    """For each device, the most costly operations whose arithmetic is known, under its roofs."""
    parts = []
    flat = "the given peak" if snapshot.roofline.given_peak else "a large MatMul"
    for device, gb_per_s in snapshot.bandwidths.items():
        counted = [total for total in totals if total.device == device and total.tflop_per_s]
        # A user's kernel is on the chart however little time it takes.
        own = [total for total in counted if total.operation.implementation is None][:_POINTS]
        shown = [total for n, total in enumerate(counted) if n < _POINTS or total in own]
        if shown:
            roofs = peaks(snapshot, device)
            parts.append(
                f'<h2>Roofline <span class="hint">The slope is a large copy on '
                f"{escape(device.name)}, and the flat roof is {flat}.</span></h2>\n"
                f'<div class="roofline">{_Plot(shown, gb_per_s, roofs).svg()}'
                f"{_legend(shown).html()}</div>"
            )
    return "\n".join(parts)


def _level(share: float) -> str:
    return "low" if share < 0.4 else "fair" if share < 0.7 else "good"


def _intensity(total: Total) -> float | None:
    flops, nbytes = total.operation.flops, total.operation.nbytes
    return flops / nbytes if flops and nbytes else None


def _legend(shown: Sequence[Total]) -> Table:
    rows = [
        [
            str(number),
            _text.title(total.operation),
            _text.some(total.layers) or _text.problem(total.operation),
            _text.figure(_intensity(total)) or "unknown",
            _text.figure(total.tflop_per_s),
            _text.percent(total.roof_share),
        ]
        for number, total in enumerate(shown, 1)
    ]
    return Table("", ["", "Command", "For", "FLOP/B", "TFLOP/s", "Of roof"], rows, 3)


class _Axis(NamedTuple):
    """A logarithmic scale between two values, and their places on the page."""

    low: float
    high: float
    start: float
    end: float

    def place(self, value: float) -> float:
        share = math.log(value / self.low) / math.log(self.high / self.low)
        return round(self.start + share * (self.end - self.start), 1)

    def ticks(self) -> list[float]:
        powers = range(math.floor(math.log10(self.low)), math.ceil(math.log10(self.high)) + 1)
        factors = (1, 2, 5) if len(powers) <= _FEW_DECADES else (1,)
        spaced = powers[:: -(-len(powers) // _MOST_TICKS)]
        ticks = (factor * 10.0**power for power in spaced for factor in factors)
        return [tick for tick in ticks if self.low <= tick <= self.high]


class _Plot:
    """Operations a byte against TFLOP/s. A kernel whose bytes are unknown is at the right edge."""

    def __init__(
        self, shown: Sequence[Total], gb_per_s: float | None, roofs: Mapping[str, float]
    ) -> None:
        self._shown, self._slope = shown, gb_per_s and gb_per_s / 1e3
        self._roofs: dict[float, list[str]] = {}
        for name, peak in roofs.items():
            self._roofs.setdefault(peak, []).append(name)
        ridges = [peak / self._slope for peak in self._roofs] if self._slope else []
        across = [*filter(None, map(_intensity, shown)), *ridges, *(x / 3 for x in ridges)] or [1]
        self._x = _Axis(min(across) / 2, max(across) * 3, _LEFT, _RIGHT)
        rates = [*(total.tflop_per_s or 0 for total in shown), *self._roofs]
        self._y = _Axis(min(rates) / 3, max(rates) * 2, _BOTTOM, _TOP)

    def svg(self) -> str:
        parts = "".join([*self._grid(), *self._lines(), *self._points()])
        return (
            f'<svg viewBox="0 0 {_WIDTH} {_HEIGHT}" role="img" aria-label="Roofline">{parts}</svg>'
        )

    def _grid(self) -> Iterator[str]:
        yield f'<path class="grid" d="M{_LEFT} {_TOP}V{_BOTTOM}H{_RIGHT}V{_TOP}Z"/>'
        for tick in self._x.ticks():
            x = self._x.place(tick)
            yield f'<path class="grid" d="M{x} {_TOP}V{_BOTTOM}"/>'
            yield f'<text x="{x}" y="{_BOTTOM + 15}" text-anchor="middle">{tick:g}</text>'
        for tick in self._y.ticks():
            y = self._y.place(tick)
            yield f'<path class="grid" d="M{_LEFT} {y}H{_RIGHT}"/>'
            yield f'<text x="{_LEFT - 6}" y="{y + 4}" text-anchor="end">{tick:g}</text>'
        middle = 'text-anchor="middle"'
        yield f'<text x="{(_LEFT + _RIGHT) / 2}" y="{_HEIGHT - 5}" {middle}>FLOP a byte</text>'
        yield f'<text transform="translate(11 {_BOTTOM / 2}) rotate(-90)" {middle}>TFLOP/s</text>'

    def _lines(self) -> Iterator[str]:
        free = -math.inf
        for peak, names in sorted(self._roofs.items(), reverse=True):
            y = self._y.place(peak)
            start = f"{_LEFT} {y}"
            if self._slope:
                first = max(self._x.low, self._y.low / self._slope)
                start = f"{self._x.place(first)} {self._y.place(first * self._slope)}"
                start += f"L{self._x.place(peak / self._slope)} {y}"
            yield f'<path class="roof" d="M{start}H{_RIGHT}"/>'
            # Roofs can lie closer together than their names.
            free = max(y - 9, free + _LINE_HEIGHT)
            label = f"{', '.join(names)}: {_text.figure(peak)} TFLOP/s"
            yield f'<text class="roof-name" x="{_RIGHT - 4}" y="{free}">{label}</text>'

    def _points(self) -> Iterator[str]:
        dots = [
            (self._x.place(_intensity(own) or self._x.high), self._y.place(own.tflop_per_s or 0))
            for own in self._shown
        ]
        taken = list(dots)
        for number, (total, (x, y)) in enumerate(zip(self._shown, dots, strict=True), 1):
            about = f"{_text.title(total.operation)} {_text.problem(total.operation)}"
            yield (
                f'<circle class="{_level(total.roof_share or 0)}" cx="{x}" cy="{y}" r="6">'
                f"<title>{escape(about)}</title></circle>"
            )
            # Its number goes under it, as far down as it takes to be read.
            while any(math.dist((x, y), other) < _LINE_HEIGHT for other in taken):
                y += 1
            taken.append((x, y))
            yield f'<text class="number" x="{x}" y="{y + 5}">{number}</text>'
