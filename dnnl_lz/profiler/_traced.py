"""A profile that covers other processes too, which the tracer in csrc/tracer/ records."""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence
from typing import Any, cast

import numpy as np

from ..ze._core import result_name
from . import _record_file, _tracer_setup
from ._capture import Capture
from ._capture_files import StoredCapture, stored_in
from ._operations import Queue
from ._profiler import Profiler
from ._record_file import RecordFile, Rows
from ._records import Call, Roofline
from ._scratch_folder import ScratchFolder
from ._snapshot import _ROW, SOURCES, Items, Snapshot
from ._traced_items import UNFINISHED, TracedItems, local_device

_COMMANDS, _SPANS, _ALLOCATIONS = 0, 2, 3


class TracingProfiler(Profiler):
    """Records this process, and each that starts with `environment` or stores in `folder`."""

    def __init__(self, *, max_records: int, **roofs: float | None) -> None:
        super().__init__(None, max_records=max_records, **roofs)
        self.max_records = max_records
        self._stored: list[StoredCapture] = []
        self._file: RecordFile | None = None
        self.environment: dict[str, str] = {}
        self.warnings: list[str] = []

    def start(self) -> None:
        """Begin to record, and fill `environment` with the variables to add to a process's."""
        self._scratch = ScratchFolder("dnnl-lz-profile-")
        self.folder = self._scratch.path
        self._path = self.folder / "records"
        try:
            _record_file.create(self._path, self.max_records)
            self.environment = _tracer_setup.variables(self._path)
            super().start()
        except BaseException:
            self._scratch.remove()
            raise

    def stop(self) -> None:
        """End recording, also for the processes that still run."""
        if self._state != "running":
            return
        # First, so that all that it holds lies within the profile's time.
        self._file, self._stored = RecordFile(self._path), stored_in(self.folder)
        self._scratch.remove()
        if self._file.is_damaged:
            self.warnings.append("The record file was damaged, so any items may be missing.")
        if self._file.unattached:
            self.warnings.append(
                "A process was not recorded, as its loader lacks libze_tracing_layer.so.1."
            )
        super().stop()

    def _snapshot(self) -> Snapshot:
        if self._final is None and self._file is not None:
            merged = _MergedCapture(self._capture, self._stored, self._file)
            self._final = _TracedSnapshot(merged, self._roofline, self._threads)
        return super()._snapshot()


class _MergedCapture:
    """Reads as a Capture that has the items of other processes besides its own."""

    def __init__(self, own: Capture, stored: Sequence[StoredCapture], file: RecordFile) -> None:
        self._own = own
        # A script's profile leaves out the start of its interpreter, and our imports there.
        self.start_ns = stored[0].start_ns if stored else own.start_ns
        self.subjects, self.peak_bytes = list(own.subjects), list(own.peak_bytes)
        self._numbers = {subject: number for number, subject in enumerate(self.subjects)}
        self._local = functools.cache(local_device)
        self._parts: list[list[Rows]] = [[np.frombuffer(own.rows(log), _ROW)] for log in range(4)]
        self._dropped = list(own.dropped())
        self.threads: dict[int, str] = {}
        for capture in stored:
            self._add_stored(capture, is_forked=capture is not stored[0])
        self.traced = TracedItems(file, self.start_ns, own.end_ns, self.subjects)
        self._add_traced(file)
        self._logs = [np.concatenate(parts, dtype=_ROW) for parts in self._parts]
        if any(map(len, self._parts[_ALLOCATIONS][1:])):
            self._add_up_memory()

    def __getattr__(self, name: str) -> Any:
        return getattr(self._own, name)

    def rows(self, log: int) -> bytes:
        return self._logs[log].tobytes()

    def dropped(self) -> list[int]:
        return self._dropped

    def _add(self, logs: Sequence[Rows], dropped: Sequence[int]) -> None:
        for parts, rows in zip(self._parts, logs, strict=True):
            parts.append(rows)
        self._dropped = [old + max(new, 0) for old, new in zip(self._dropped, dropped, strict=True)]

    def _add_stored(self, capture: StoredCapture, is_forked: bool) -> None:
        logs, dropped = capture.logs(self.start_ns, self._own.end_ns)
        numbers = np.zeros(max(capture.subjects, default=0) + 1, np.uint32)
        for number, subject in capture.subjects.items():
            numbers[number] = self._number_of(subject)
        for log, field in ((_COMMANDS, "subject"), (_COMMANDS, "queue"), (_SPANS, "subject")):
            logs[log][field] = numbers[logs[log][field]]
        if is_forked:
            last = max(int((rows["start"] + rows["extent"]).max(initial=0)) for rows in logs[:-1])
            logs[_ALLOCATIONS] = _held_by_fork(logs[_ALLOCATIONS], last)
        self._add(logs, dropped)
        self.peak_bytes = list(map(max, self.peak_bytes, capture.peak_bytes))
        self.threads |= capture.threads

    def _number_of(self, subject: Any) -> int:
        if isinstance(subject, Queue):
            # Each process has queues of its own, whatever their serials.
            self.subjects.append(subject._replace(device=self._local(subject.device)))
            return len(self.subjects) - 1
        if subject not in self._numbers:
            self._numbers[subject] = len(self.subjects)
            self.subjects.append(subject)
        return self._numbers[subject]

    def _add_traced(self, file: RecordFile) -> None:
        offered, traced = file.offered, self.traced
        missing = (
            offered["records"] - len(traced.commands),
            offered["calls"] - len(traced.calls),
            0,
            offered["allocations"] - traced.allocations_read,
            file.submitted - offered["records"],
        )
        self._add(
            (traced.commands, traced.calls, self._others_builds(), traced.allocations), missing
        )
        self.threads = traced.threads | self.threads

    def _others_builds(self) -> Rows:
        """Without those that a child does for a build of dnnl_lz's, which has its own span."""
        builds = self.traced.spans
        for spans in self._parts[_SPANS] if len(builds) else ():
            for start, extent, _, subject, *_ in spans.tolist():
                if self.subjects[subject][0] == "build":
                    builds = builds[(builds["start"] < start) | (builds["start"] > start + extent)]
        return builds

    def _add_up_memory(self) -> None:
        rows = self._logs[_ALLOCATIONS]
        for source, initial in enumerate(self._own.initial_bytes):
            changes = np.flatnonzero(rows["subject"] == source)
            changes = changes[np.argsort(rows["start"][changes], kind="stable")]
            totals = initial + np.cumsum(rows["extent"][changes])
            rows["value"][changes] = totals.clip(0)
            self.peak_bytes[source] = max(self.peak_bytes[source], int(totals.max(initial=0)))


def _held_by_fork(allocations: Rows, last_ns: int) -> Rows:
    """Without the releases of what a forked child inherited, and with those of what it left."""
    parts = []
    for source in range(len(SOURCES)):
        rows = allocations[allocations["subject"] == source]
        totals = np.cumsum(rows["extent"])
        totals -= np.minimum.accumulate(totals.clip(max=0))
        rows["extent"] = np.diff(totals, prepend=0)
        release = rows[-1:].copy()
        release["start"], release["extent"] = release["start"].clip(last_ns), -totals[-1:]
        parts += [rows, release]
    return np.concatenate([rows[rows["extent"] != 0] for rows in parts], dtype=_ROW)


class _TracedSnapshot(Snapshot):
    def __init__(
        self, capture: _MergedCapture, roofline: Roofline, threads: Mapping[int, str]
    ) -> None:
        super().__init__(cast("Capture", capture), roofline, {**capture.threads, **threads})
        self._function_names = capture.traced.function_names

    def function_name(self, number: int) -> str:
        return self._function_names[number]

    @property
    def calls(self) -> Items[Call]:
        return Items(self.call_rows, self._traced_call)

    def _traced_call(
        self, start: int, duration: int, result: int, function: int, thread: int, *_: int
    ) -> Call:
        outcome = "did not return" if result == UNFINISHED else result_name(result)
        return Call(self.function_name(function), start, duration, thread, outcome)
