"""Profiler and named ranges. The code for reports loads only when one is asked for."""

from __future__ import annotations

import contextlib
import os
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Self, TextIO

from .._base import checks
from .._base.checks import shown
from .._runtime import echoes, notes
from ..engine import Engine
from ..ze import _notes
from . import _borrowed, _capture, _tracer
from ._records import Allocation, Call, Dropped, Finding, PeakMemory, Record, Roofline, Span
from ._snapshot import Snapshot

if TYPE_CHECKING:
    from ._summary import Summary

FilePath = str | os.PathLike[str]

DEFAULT_MAX_RECORDS = 1_000_000
_MOST_RECORDS = 1 << 32
_LEAST_GB_PER_S = 0.001
_LEAST_TFLOP_PER_S = 1e-6


def _module_span(how: str, name: str, start_ns: int) -> None:
    _capture.add_span((how, name), start_ns)


def _creation_span(origin: notes.Origin, start_ns: int) -> None:
    _capture.add_span(("create", origin.primitive), start_ns)


_switching = threading.RLock()


def _update_hooks() -> None:
    _tracer.update()
    echoes.listen(_capture.any_open())
    if _module_span in _notes.listeners:
        _notes.listeners.remove(_module_span)
    if _creation_span in notes.listeners:
        notes.listeners.remove(_creation_span)
    if _capture.any_open():
        _notes.listeners.append(_module_span)
        notes.listeners.append(_creation_span)
    else:
        _borrowed.forget()


def named_range(name: str) -> contextlib._GeneratorContextManager[None]:
    """Name a `with` block, or the calls of a decorated function, in every running profile."""
    if not isinstance(name, str):
        raise TypeError(f"name must be a str; got {type(name).__name__}")
    return _named_range(name)


@contextlib.contextmanager
def _named_range(name: str) -> Iterator[None]:
    started = time.monotonic_ns()
    try:
        yield
    finally:
        _capture.add_span(("range", name), started)


class Profiler:
    """Records device commands, driver calls, module builds and allocations in a `with` block.

    With `engine`, it times the commands of that engine's context and device; without, all. What
    happens on the host is recorded for the whole process. It keeps the first `max_records` of each
    kind of item, at 40 bytes each. `copy_gb_per_s` and `peak_tflop_per_s` replace the measured
    roofs.
    """

    def __init__(
        self,
        engine: Engine | None = None,
        *,
        max_records: int = DEFAULT_MAX_RECORDS,
        copy_gb_per_s: float | None = None,
        peak_tflop_per_s: float | None = None,
    ) -> None:
        if engine is not None and not isinstance(engine, Engine):
            raise TypeError(f"engine must be an Engine or None; got {shown(engine)}")
        self._engine = engine
        self._capture = _capture.Capture(
            checks.integer("max_records", max_records, 1, _MOST_RECORDS)
        )
        if copy_gb_per_s is not None:
            copy_gb_per_s = checks.real("copy_gb_per_s", copy_gb_per_s, _LEAST_GB_PER_S)
        if peak_tflop_per_s is not None:
            peak_tflop_per_s = checks.real("peak_tflop_per_s", peak_tflop_per_s, _LEAST_TFLOP_PER_S)
        self._roofline = Roofline(copy_gb_per_s, peak_tflop_per_s)
        self._threads: dict[int, str] = {}
        self._state = "new"
        self._final: Snapshot | None = None

    def start(self) -> None:
        """Begin to record. A profiler runs once."""
        with _switching:
            if self._state != "new":
                raise RuntimeError(f"this Profiler is {self._state} already; make a new one")
            if self._engine is not None:
                self._engine._stream.check_alive()
            self._note_threads()
            self._capture.open(None if self._engine is None else self._engine._stream.queue)
            self._state, self._engine = "running", None
            _update_hooks()

    def stop(self) -> None:
        """Wait for the commands submitted so far, and end recording. It is safe to repeat."""
        if self._state != "running":
            return
        try:
            _tracer.finish(self._capture)
        finally:
            with _switching:
                self._capture.close()
                self._state = "stopped"
                _update_hooks()
            self._note_threads()

    def __enter__(self) -> Self:
        self.start()
        return self

    def __exit__(self, *exception: object) -> None:
        self.stop()

    @property
    def records(self) -> Sequence[Record]:
        """One Record for each kernel, copy and fill, in the order of their starts."""
        return self._snapshot().records

    @property
    def calls(self) -> Sequence[Call]:
        """One Call for each Level Zero call."""
        return self._snapshot().calls

    @property
    def spans(self) -> Sequence[Span]:
        """Named ranges, creations of primitives, module builds and cache hits."""
        return self._snapshot().spans

    @property
    def allocations(self) -> Sequence[Allocation]:
        """Each time that memory was taken or given back."""
        return self._snapshot().allocations

    @property
    def peak_memory(self) -> PeakMemory:
        """The most memory that was held, counting what was held at the start."""
        return self._snapshot().peak_memory

    @property
    def dropped(self) -> Dropped:
        """How many items are missing from the profile."""
        return self._snapshot().dropped

    @property
    def findings(self) -> Sequence[Finding]:
        """What could be done better, in plain words, the most costly first."""
        from ._findings import findings

        return findings(self._snapshot())

    def summary(self, rows: int | None = 20) -> Summary:
        """Tables of at most `rows` rows, to print or to show in a notebook."""
        from ._summary import Summary

        limit = None if rows is None else checks.integer("rows", rows, 1, _MOST_RECORDS)
        return Summary(self._snapshot(), limit)

    def export_trace(self, path: FilePath) -> None:
        """Write a Chrome trace, which Perfetto opens."""
        from ._trace import write_trace

        self._export(path, write_trace)

    def export_json(self, path: FilePath) -> None:
        """Write every item as JSON."""
        from ._data_files import write_json

        self._export(path, write_json)

    def export_csv(self, path: FilePath) -> None:
        """Write every item as a row of one table."""
        from ._data_files import write_csv

        self._export(path, write_csv)

    def export_html(self, path: FilePath) -> None:
        """Write a report that needs no other file and no network."""
        from ._page import write_page

        self._export(path, write_page)

    def __repr__(self) -> str:
        return f"<Profiler, {self._state}>"

    def __reduce__(self) -> tuple[object, ...]:
        raise TypeError("a Profiler cannot be pickled or copied; export it")

    def _repr_html_(self) -> str | None:
        return self.summary()._repr_html_() if self._state == "stopped" else None

    def _export(self, path: FilePath, write: Callable[[Snapshot, TextIO], None]) -> None:
        snapshot = self._snapshot()
        with Path(path).open("w", encoding="utf-8", newline="") as file:
            write(snapshot, file)

    def _snapshot(self) -> Snapshot:
        if self._state == "new":
            raise RuntimeError("this Profiler has not run; use it in a `with` block")
        if self._state == "running":
            _tracer.finish(self._capture)
            return Snapshot(self._capture, self._roofline, self._threads)
        if self._final is None:
            self._final = Snapshot(self._capture, self._roofline, self._threads)
        return self._final

    def _note_threads(self) -> None:
        for thread in threading.enumerate():
            if thread.native_id is not None:
                self._threads[thread.native_id] = thread.name
