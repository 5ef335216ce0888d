"""Where the time went: a profile's findings and totals, in text or HTML."""

from __future__ import annotations

import textwrap
from collections import Counter, defaultdict

import numpy as np

from .. import ze
from . import _text
from ._findings import findings
from ._records import PeakMemory
from ._snapshot import Snapshot
from ._tables import Table, escape
from ._totals import Rows, Total, groups, peaks, totals

_LINE_WIDTH = 120


class Summary:
    """The findings and the totals of a profile. Print it, or let a notebook show it."""

    def __init__(self, snapshot: Snapshot, limit: int | None) -> None:
        self._limit = limit
        self._totals = totals(snapshot)
        self._findings = findings(snapshot)
        self._facts = facts(snapshot) + [("Findings", "none")] * (not self._findings)
        self._warnings = gaps(snapshot)
        tables = (
            _device_table(self._totals),
            _layer_table(snapshot),
            _passed_over_table(self._totals),
            _span_table(snapshot),
            _call_table(snapshot),
        )
        self._tables = [table for table in tables if table.rows]

    def __str__(self) -> str:
        lines = self._findings_lines()
        lines += [_text.printable(f"{name}: {value}") for name, value in self._facts]
        lines += self._warnings
        for table in self._tables:
            lines += ["", *table.lines(self._limit)]
        return "\n".join(lines)

    __repr__ = __str__

    def _findings_lines(self) -> list[str]:
        lines = []
        for number, finding in enumerate(self._findings, 1):
            lines += textwrap.wrap(
                _text.printable(f"{finding.text} {finding.advice}"),
                _LINE_WIDTH,
                initial_indent=f"{number:>2}. ",
                subsequent_indent="    ",
                break_on_hyphens=False,
            )
        return ["Findings", *lines, ""] if lines else []

    def _repr_html_(self) -> str:
        facts = "<br>".join(escape(f"{name}: {value}") for name, value in self._facts)
        # The classes stop notebooks from reading dollar signs in names as mathematics.
        return (
            f'<div class="tex2jax_ignore mathjax_ignore">{self._findings_html()}'
            f"<p>{facts}</p>{self._warnings_html()}{self._tables_html()}</div>"
        )

    def _findings_html(self) -> str:
        items = [
            f"<li><b>{escape(own.text)}</b> {escape(own.advice)}</li>" for own in self._findings
        ]
        return f'<ol class="findings">{"".join(items)}</ol>' if items else ""

    def _warnings_html(self) -> str:
        return "".join(f'<p class="warning">{escape(line)}</p>' for line in self._warnings)

    def _tables_html(self) -> str:
        return "\n".join(
            f'<h2>{table.title}</h2><div class="scroll">{table.html(self._limit)}</div>'
            for table in self._tables
        )


def _by_total_time(rows: Rows) -> list[Rows]:
    return sorted(groups(rows, rows["subject"]), key=lambda group: -group["extent"].sum())


def facts(snapshot: Snapshot) -> list[tuple[str, str]]:
    """The headline figures, by name."""
    busy, called = (int(rows["extent"].sum()) for rows in (snapshot.commands, snapshot.call_rows))
    spans = Counter(snapshot.subjects[number][0] for number in snapshot.span_rows["subject"])
    built, hits = spans["build"], spans["disk hit"] + spans["memory hit"]
    return [
        *(("Device", _device_fact(snapshot, device)) for device in snapshot.bandwidths),
        ("Wall time", _text.duration(snapshot.duration_ns)),
        ("Device time", f"{_text.duration(busy)} in {len(snapshot.commands)} commands"),
        ("Driver time", f"{_text.duration(called)} in {len(snapshot.call_rows)} calls"),
        *[("Modules", f"{built} built, {hits} cached")] * bool(built or hits),
        ("Peak memory", _memory_fact(snapshot.peak_memory)),
    ]


def _device_fact(snapshot: Snapshot, device: ze.Device) -> str:
    bandwidth, given = snapshot.bandwidths[device], snapshot.roofline.given_peak
    copies = "could not be measured" if bandwidth is None else f"{bandwidth:.1f} GB/s"
    rates = [
        f"{_text.figure(peak)} TFLOP/s in {of}" for of, peak in peaks(snapshot, device).items()
    ]
    peak = f"given peak {given:g} TFLOP/s" if given else f"a large product {', '.join(rates)}"
    return ", ".join([device.name, f"copy bandwidth {copies}", *[peak] * bool(rates)])


def _memory_fact(peak: PeakMemory) -> str:
    meanings = ("allocated", "in use", "of PyTorch's tensors")
    parts = [f"{_text.size(n)} {words}" for n, words in zip(peak, meanings, strict=True) if n]
    return ", ".join(parts) or "none"


def gaps(snapshot: Snapshot) -> list[str]:
    """A sentence for each way in which the profile is incomplete."""
    counts = snapshot.dropped._asdict()
    untimed = counts.pop("untimed")
    lines = []
    if dropped := [f"{count} {kind}" for kind, count in counts.items() if count]:
        lines.append(f"Dropped at the profiler's limits: {', '.join(dropped)}.")
    if untimed:
        lines.append(f"Not timed, as they had not ended or the driver failed: {untimed} commands.")
    return lines


def _device_table(found: list[Total]) -> Table:
    whole = sum(total.total_ns for total in found) or 1
    rows = [
        [
            _text.title(total.operation),
            _text.some(total.layers),
            _text.method(total.operation),
            _text.problem(total.operation),
            str(total.runs),
            _text.duration(total.total_ns),
            _text.percent(total.total_ns / whole),
            _text.duration(total.median_ns),
            "" if total.gb_per_s is None else f"{total.gb_per_s:.1f}",
            _text.percent(total.roofline_share),
            _text.figure(total.tflop_per_s),
            _text.percent(total.peak_share),
        ]
        for total in found
    ]
    header = ["Command", "Layer", "Implementation", "Problem", "Runs", "Total", "Share", "Median"]
    return Table("Device commands", [*header, "GB/s", "Of copy", "TFLOP/s", "Of peak"], rows, 4)


def _layer_table(snapshot: Snapshot) -> Table:
    times: dict[str, Counter[str]] = defaultdict(Counter)
    for runs in groups(snapshot.commands, snapshot.commands["subject"]):
        operation = snapshot.subjects[runs["subject"][0]]
        if operation.layer:
            times[operation.layer][_text.title(operation)] += int(runs["extent"].sum())
    whole = int(snapshot.commands["extent"].sum()) or 1
    rows = [
        [
            layer,
            _text.some([title for title, _ in own.most_common()]),
            _text.duration(own.total()),
            _text.percent(own.total() / whole),
        ]
        for layer, own in sorted(times.items(), key=lambda item: -item[1].total())
    ]
    return Table("Layers", ["Layer", "Primitives", "Total", "Share"], rows, 2)


def _passed_over_table(found: list[Total]) -> Table:
    rows = dict.fromkeys(
        (total.operation.name, name, reason)
        for total in found
        for name, reason in total.operation.passed_over
    )
    header = ["Primitive", "Passed over", "Because"]
    return Table("Implementations that did not apply", header, list(map(list, rows)), 3)


def _span_table(snapshot: Snapshot) -> Table:
    submitted = _SubmittedTime(snapshot.commands)
    rows = []
    for spans in _by_total_time(snapshot.span_rows):
        kind, name = snapshot.subjects[spans["subject"][0]]
        on_device = _text.duration(submitted.within(spans)) if kind == "range" else ""
        on_host = _text.duration(int(spans["extent"].sum()))
        if kind not in ("memory hit", "profiler"):
            rows.append([name, kind, str(len(spans)), on_host, on_device])
    header = ["Span", "Kind", "Count", "Host time", "Device time"]
    return Table("Ranges, primitives and modules", header, rows, 2)


class _SubmittedTime:
    """The device time of the commands that threads submitted during spans."""

    def __init__(self, commands: Rows) -> None:
        self._by_thread = {}
        for rows in groups(commands, commands["thread"]):
            order = np.argsort(rows["value"])
            running = np.concatenate([[0], np.cumsum(rows["extent"][order])])
            self._by_thread[rows["thread"][0]] = rows["value"][order], running

    def within(self, spans: Rows) -> int:
        total = 0
        for rows in groups(spans, spans["thread"]):
            if rows["thread"][0] in self._by_thread:
                submissions, running = self._by_thread[rows["thread"][0]]
                first = np.searchsorted(submissions, rows["start"])
                last = np.searchsorted(submissions, rows["start"] + rows["extent"])
                total += int((running[last] - running[first]).sum())
        return total


def _call_table(snapshot: Snapshot) -> Table:
    errors = Counter(snapshot.call_rows["subject"][snapshot.failed].tolist())
    rows = [
        [
            snapshot.function_name(calls["subject"][0]),
            str(len(calls)),
            _text.duration(int(calls["extent"].sum())),
            _text.duration(float(np.median(calls["extent"]))),
            str(errors[calls["subject"][0]]),
        ]
        for calls in _by_total_time(snapshot.call_rows)
    ]
    return Table("Driver calls", ["Driver call", "Count", "Total", "Median", "Errors"], rows, 1)
