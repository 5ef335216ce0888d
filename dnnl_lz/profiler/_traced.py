"""A profile that covers other processes too, which the tracer in csrc/tracer/ records."""

from __future__ import annotations

import shutil
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any, cast

import numpy as np

from ..ze._core import result_name
from . import _record_file, _tracer_setup
from ._capture import Capture
from ._profiler import Profiler
from ._record_file import RecordFile, Rows
from ._records import Call, Roofline
from ._snapshot import _ROW, SOURCES, Items, Snapshot
from ._traced_items import UNFINISHED, TracedItems

_SPANS, _ALLOCATIONS = 2, 3
_DRIVER = SOURCES.index("driver")


class TracingProfiler(Profiler):
    """Records this process, and each that starts with `environment` while it runs."""

    def __init__(self, *, max_records: int, **roofs: float | None) -> None:
        super().__init__(None, max_records=max_records, **roofs)
        self._max_records = max_records
        self._file: RecordFile | None = None
        self.environment: dict[str, str] = {}
        self.warnings: list[str] = []

    def start(self) -> None:
        """Begin to record, and fill `environment` with the variables to add to a process's."""
        self._folder = Path(tempfile.mkdtemp(prefix="dnnl-lz-profile-"))
        self._path = self._folder / "records"
        try:
            _record_file.create(self._path, self._max_records)
            self.environment = _tracer_setup.variables(self._path)
            super().start()
        except BaseException:
            shutil.rmtree(self._folder, ignore_errors=True)
            raise

    def stop(self) -> None:
        """End recording, also for the processes that still run."""
        if self._state != "running":
            return
        # First, so that all that it holds lies within the profile's time.
        self._file = RecordFile(self._path)
        shutil.rmtree(self._folder, ignore_errors=True)
        if self._file.is_damaged:
            self.warnings.append("The record file was damaged, so any items may be missing.")
        if self._file.unattached:
            self.warnings.append(
                "A process was not recorded, as its loader lacks libze_tracing_layer.so.1."
            )
        super().stop()

    def _snapshot(self) -> Snapshot:
        if self._final is None and self._file is not None:
            merged = _MergedCapture(self._capture, self._file)
            self._final = _TracedSnapshot(merged, self._roofline, self._threads)
        return super()._snapshot()


class _MergedCapture:
    """Reads as a Capture that has the items of a record file besides its own."""

    def __init__(self, own: Capture, file: RecordFile) -> None:
        self._own, self._file = own, file
        self.subjects = list(own.subjects)
        self.traced = traced = TracedItems(file, own.start_ns, own.end_ns, self.subjects)
        added = (traced.commands, traced.calls, self._others_builds(), traced.allocations)
        self._logs: list[Rows] = [
            np.concatenate([np.frombuffer(own.rows(log), _ROW), rows], dtype=_ROW)
            for log, rows in enumerate(added)
        ]
        self.peak_bytes = list(own.peak_bytes)
        if len(traced.allocations):
            self._add_up_memory()

    def __getattr__(self, name: str) -> Any:
        return getattr(self._own, name)

    def rows(self, log: int) -> bytes:
        return self._logs[log].tobytes()

    def dropped(self) -> list[int]:
        offered, traced = self._file.offered, self.traced
        missing = (
            offered["records"] - len(traced.commands),
            offered["calls"] - len(traced.calls),
            0,
            offered["allocations"] - traced.allocations_read,
            self._file.submitted - offered["records"],
        )
        return [own + max(more, 0) for own, more in zip(self._own.dropped(), missing, strict=True)]

    def _others_builds(self) -> Rows:
        """Without those that a child does for a build of this process, which has its own span."""
        builds = self.traced.spans
        for start, extent, _, subject, *_ in np.frombuffer(self._own.rows(_SPANS), _ROW).tolist():
            if self.subjects[subject][0] == "build":
                builds = builds[(builds["start"] < start) | (builds["start"] > start + extent)]
        return builds

    def _add_up_memory(self) -> None:
        rows = self._logs[_ALLOCATIONS]
        changes = np.flatnonzero(rows["subject"] == _DRIVER)
        changes = changes[np.argsort(rows["start"][changes], kind="stable")]
        totals = self._own.initial_bytes[_DRIVER] + np.cumsum(rows["extent"][changes])
        rows["value"][changes] = totals.clip(0)
        self.peak_bytes[_DRIVER] = max(self.peak_bytes[_DRIVER], int(totals.max()))


class _TracedSnapshot(Snapshot):
    def __init__(
        self, capture: _MergedCapture, roofline: Roofline, threads: Mapping[int, str]
    ) -> None:
        super().__init__(cast("Capture", capture), roofline, {**capture.traced.threads, **threads})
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
