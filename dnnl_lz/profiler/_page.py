"""The HTML report: one file with its style, script and data. report.js draws the timeline."""

from __future__ import annotations

import json
from collections import defaultdict
from pathlib import Path
from typing import Any, TextIO

from . import _charts, _text
from ._lanes import Lanes
from ._records import Record
from ._snapshot import Snapshot
from ._summary import Summary
from ._tables import escape

# Browsers cope with this many of each kind of item. The tables cover them all.
MAX_SLICES = 100_000
_TABLE_ROWS = 200
_MAX_LANES = 8

_PAGE = """<!DOCTYPE html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy"
      content="default-src 'none'; style-src 'unsafe-inline'; script-src 'unsafe-inline'">
<title>dnnl_lz profile</title>
<style>{style}</style>
</head>
<body>
<h1>dnnl_lz profile</h1>
{findings}
<dl>{facts}</dl>
{warnings}
<h2>Timeline</h2>
<div class="controls">
<button id="zoom-in">Zoom in</button><button id="zoom-out">Zoom out</button>
<button id="show-device">Device work</button><button id="show-all">Everything</button>
<output id="view"></output>
<span class="hint">Scroll to zoom, drag to pan, double-click a slice to fit it.</span>
</div>
<canvas id="timeline" role="img" aria-label="Timeline of threads, queues and memory"></canvas>
<div id="tip" hidden></div>
{roofline}
{chart}
{tables}
<script id="data" type="application/json">{data}</script>
<script>{script}</script>
</body>
</html>
"""


def write_page(snapshot: Snapshot, file: TextIO) -> None:
    summary = Summary(snapshot, _TABLE_ROWS)
    folder = Path(__file__).parent
    facts = [
        f'<div class="{"device" if name == "Device" else "fact"}">'
        f"<dt>{name}</dt><dd>{escape(value)}</dd></div>"
        for name, value in summary._facts
    ]
    data = json.dumps(_Timeline(snapshot).data(), separators=(",", ":"), allow_nan=False)
    page = _PAGE.format(
        style=(folder / "report.css").read_text(encoding="utf-8"),
        script=(folder / "report.js").read_text(encoding="utf-8"),
        facts="".join(facts),
        warnings=summary._warnings_html() + _truncation(snapshot),
        findings=summary._findings_html(),
        roofline=_charts.roofline(snapshot, summary._totals),
        chart=_charts.bandwidth(summary._totals),
        tables=summary._tables_html(),
        # Inside a script element, only "<" can start markup.
        data=data.replace("<", "\\u003c"),
    )
    file.write(page)


def _truncation(snapshot: Snapshot) -> str:
    logs = (snapshot.commands, snapshot.call_rows, snapshot.span_rows, snapshot.allocation_rows)
    if max(map(len, logs)) <= MAX_SLICES:
        return ""
    return (
        f'<p class="warning">The timeline shows the first {MAX_SLICES} items of each kind. '
        "The tables and the Chrome trace cover all.</p>"
    )


class _Timeline:
    """The data of report.js: rows of slices, each a list that starts with start and duration."""

    def __init__(self, snapshot: Snapshot) -> None:
        self._snapshot = snapshot
        self._styles: dict[tuple[str, ...], int] = {}
        self._lanes: dict[tuple[int, int, str], Lanes] = defaultdict(Lanes)
        self._rows: dict[tuple[int, int, str, int], list[list[Any]]] = defaultdict(list)

    def data(self) -> dict[str, Any]:
        snapshot = self._snapshot
        for span in snapshot.spans[:MAX_SLICES]:
            track = span.thread, 0, snapshot.thread_name(span.thread)
            self._add(track, span.start_ns, span.duration_ns, (span.kind, span.name, span.kind))
        for call, has_failed in zip(snapshot.calls[:MAX_SLICES], snapshot.failed, strict=False):
            style = "error" if has_failed else "call", call.name, call.result
            track = call.thread, 1, f"{snapshot.thread_name(call.thread)} calls"
            self._add(track, call.start_ns, call.duration_ns, style)
        for record in snapshot.records[:MAX_SLICES]:
            self._add_record(record)
        # Threads by their number, each above its calls, and then the queues.
        keys = sorted(self._rows, key=lambda key: (key[1] == 2, key))
        return {
            "duration": snapshot.duration_ns,
            "styles": [list(map(_text.printable, style)) for style in self._styles],
            "rows": [self._row(*key) for key in keys],
            "memory": self._memory(),
        }

    def _row(self, thread: int, level: int, name: str, lane: int) -> dict[str, Any]:
        return {
            "name": "" if lane else _text.printable(name),
            "callsOf": thread if level == 1 else None,
            "onDevice": level == 2,
            "slices": self._rows[thread, level, name, lane],
        }

    def _add(
        self, track: tuple[int, int, str], start: int, duration: int, style: tuple[str, ...]
    ) -> list[Any]:
        lane = min(self._lanes[track].place(start, duration), _MAX_LANES - 1)
        number = self._styles.setdefault(style, len(self._styles))
        item = [start - self._snapshot.start_ns, duration, number]
        self._rows[*track, lane].append(item)
        return item

    def _add_record(self, record: Record) -> None:
        lines = [record.variant, record.layer or "", _text.method(record)]
        lines += map(str, record.inputs + record.outputs)
        style = record.kind, record.name, *lines, _text.geometry(record)
        item = self._add((0, 2, record.queue), record.start_ns, record.duration_ns, style)
        item += [record.submit_ns - self._snapshot.start_ns, record.thread]
        figures = record.gb_per_s, record.roofline_share
        item += [None if figure is None else round(figure, 3) for figure in figures]
        item.append(_text.figure(record.tflop_per_s))

    def _memory(self) -> dict[str, list[tuple[int, int]]]:
        snapshot = self._snapshot
        steps = {source: [(0, held)] for source, held in snapshot.initial_memory.items()}
        for change in snapshot.allocations[:MAX_SLICES]:
            steps[change.source].append((change.time_ns - snapshot.start_ns, change.total))
        return steps
