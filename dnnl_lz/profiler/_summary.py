"""Where the time went: totals of a profile, as tables in text or HTML."""

from __future__ import annotations

import html
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import numpy.typing as npt

from .._base.tables import align
from . import _text
from ._operations import Operation
from ._records import rate
from ._snapshot import Snapshot

_Rows = npt.NDArray[np.void]

_NOT_READY = 1
_LONGEST_CELL = 60


@dataclass(frozen=True)
class Total:
    """All runs of one operation on one device. The rates are those of the median run."""

    operation: Operation
    runs: int
    total_ns: int
    median_ns: float
    gb_per_s: float | None
    roofline_share: float | None


@dataclass(frozen=True)
class Table:
    """Rows of text, of which the first `text_columns` are flush left."""

    title: str
    header: list[str]
    rows: list[list[str]]
    text_columns: int


class Summary:
    """The totals of a profile. Print it, or let a notebook show it."""

    def __init__(self, snapshot: Snapshot, limit: int | None) -> None:
        self._limit = limit
        self._totals = operation_totals(snapshot)
        self._facts = facts(snapshot)
        self._warnings = gaps(snapshot)
        tables = (
            _device_table(self._totals),
            _passed_over_table(self._totals),
            _span_table(snapshot),
            _call_table(snapshot),
        )
        self._tables = [table for table in tables if table.rows]

    def __str__(self) -> str:
        lines = [f"{name}: {value}" for name, value in self._facts] + self._warnings
        for table in self._tables:
            rows = [[_shortened(cell) for cell in row] for row in table.rows[: self._limit]]
            lines += ["", *align([table.header, *rows], range(table.text_columns))]
            lines += self._omission(table)
        return "\n".join(lines)

    __repr__ = __str__

    def _repr_html_(self) -> str:
        facts = "<br>".join(escape(f"{name}: {value}") for name, value in self._facts)
        # The classes stop notebooks from reading dollar signs in names as mathematics.
        return (
            '<div class="tex2jax_ignore mathjax_ignore">'
            f"<p>{facts}</p>{self._warnings_html()}{self._tables_html()}</div>"
        )

    def _warnings_html(self) -> str:
        return "".join(f'<p class="warning">{escape(line)}</p>' for line in self._warnings)

    def _tables_html(self) -> str:
        parts = []
        for table in self._tables:
            rows = [_html_row("td", row, table.text_columns) for row in table.rows[: self._limit]]
            header = _html_row("th", table.header, table.text_columns)
            parts += [
                f"<h2>{table.title}</h2>",
                f"<table><thead>{header}</thead><tbody>{''.join(rows)}</tbody></table>",
                *[f"<p>{line}</p>" for line in self._omission(table)],
            ]
        return "\n".join(parts)

    def _omission(self, table: Table) -> list[str]:
        omitted = len(table.rows) - len(table.rows[: self._limit])
        return [f"... and {omitted} more"] if omitted else []


def escape(text: str) -> str:
    """`text` as HTML."""
    return html.escape(_text.printable(text))


def _html_row(tag: str, cells: list[str], text_columns: int) -> str:
    sides = ["left"] * text_columns + ["right"] * (len(cells) - text_columns)
    shown = [
        f'<{tag} style="text-align:{side}">{escape(cell)}</{tag}>'
        for cell, side in zip(cells, sides, strict=True)
    ]
    return f"<tr>{''.join(shown)}</tr>"


def _shortened(cell: str) -> str:
    cell = _text.printable(cell)
    return cell if len(cell) <= _LONGEST_CELL else cell[: _LONGEST_CELL - 3] + "..."


def _groups(rows: _Rows, keys: npt.NDArray[np.integer]) -> Iterator[_Rows]:
    """The rows that share each key."""
    if len(rows):
        order = np.argsort(keys, kind="stable")
        for group in np.split(order, np.flatnonzero(np.diff(keys[order])) + 1):
            yield rows[group]


def _by_total_time(rows: _Rows) -> list[_Rows]:
    return sorted(_groups(rows, rows["subject"]), key=lambda group: -group["extent"].sum())


def operation_totals(snapshot: Snapshot) -> list[Total]:
    """A Total for each operation and device, the most costly first."""
    subjects, totals = snapshot.subjects, []
    for device in snapshot.bandwidths:
        queues = [number for number in snapshot.queue_names if subjects[number].device is device]
        rows = snapshot.commands[np.isin(snapshot.commands["queue"], queues)]
        for runs in _groups(rows, rows["subject"]):
            operation = subjects[runs["subject"][0]]
            median = float(np.median(runs["extent"]))
            speed = rate(operation.nbytes, median)
            share = snapshot.roofline.share(device, speed)
            total = int(runs["extent"].sum())
            totals.append(Total(operation, len(runs), total, median, speed, share))
    return sorted(totals, key=lambda total: -total.total_ns)


def facts(snapshot: Snapshot) -> list[tuple[str, str]]:
    """The headline figures, by name."""
    found = []
    for device, bandwidth in snapshot.bandwidths.items():
        copies = "could not be measured" if bandwidth is None else f"{bandwidth:.1f} GB/s"
        found.append(("Device", f"{device.name}, copy bandwidth {copies}"))
    busy, called = (int(rows["extent"].sum()) for rows in (snapshot.commands, snapshot.call_rows))
    spans = Counter(snapshot.subjects[number][0] for number in snapshot.span_rows["subject"])
    hits = spans["disk hit"] + spans["memory hit"]
    driver, pool = map(_text.size, snapshot.peak_memory)
    return [
        *found,
        ("Wall time", _text.duration(snapshot.duration_ns)),
        ("Device time", f"{_text.duration(busy)} in {len(snapshot.commands)} commands"),
        ("Driver time", f"{_text.duration(called)} in {len(snapshot.call_rows)} calls"),
        ("Modules", f"{spans['build']} built, {hits} cached"),
        ("Peak memory", f"{driver} allocated, {pool} in use"),
    ]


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


def _device_table(totals: list[Total]) -> Table:
    whole = sum(total.total_ns for total in totals) or 1
    rows = [
        [
            total.operation.name,
            _text.method(total.operation),
            _text.problem(total.operation),
            str(total.runs),
            _text.duration(total.total_ns),
            _text.percent(total.total_ns / whole),
            _text.duration(total.median_ns),
            "" if total.gb_per_s is None else f"{total.gb_per_s:.1f}",
            _text.percent(total.roofline_share),
        ]
        for total in totals
    ]
    header = ["Command", "Implementation", "Problem", "Runs", "Total", "Share", "Median", "GB/s"]
    return Table("Device commands", [*header, "Of copy"], rows, 3)


def _passed_over_table(totals: list[Total]) -> Table:
    rows = dict.fromkeys(
        (total.operation.name, name, reason)
        for total in totals
        for name, reason in total.operation.passed_over
    )
    header = ["Primitive", "Passed over", "Because"]
    return Table("Faster implementations that did not apply", header, list(map(list, rows)), 3)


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

    def __init__(self, commands: _Rows) -> None:
        self._by_thread = {}
        for rows in _groups(commands, commands["thread"]):
            order = np.argsort(rows["value"])
            running = np.concatenate([[0], np.cumsum(rows["extent"][order])])
            self._by_thread[rows["thread"][0]] = rows["value"][order], running

    def within(self, spans: _Rows) -> int:
        total = 0
        for rows in _groups(spans, spans["thread"]):
            if rows["thread"][0] in self._by_thread:
                submissions, running = self._by_thread[rows["thread"][0]]
                first = np.searchsorted(submissions, rows["start"])
                last = np.searchsorted(submissions, rows["start"] + rows["extent"])
                total += int((running[last] - running[first]).sum())
        return total


def _call_table(snapshot: Snapshot) -> Table:
    rows = [
        [
            snapshot.function_names[calls["subject"][0]],
            str(len(calls)),
            _text.duration(int(calls["extent"].sum())),
            _text.duration(float(np.median(calls["extent"]))),
            str(np.count_nonzero(calls["value"] > _NOT_READY)),
        ]
        for calls in _by_total_time(snapshot.call_rows)
    ]
    return Table("Driver calls", ["Driver call", "Count", "Total", "Median", "Errors"], rows, 1)
