"""A script's capture in files, which it writes as it runs and another process reads.

Each process has a folder with its four logs and its state, all mapped, and with a line of JSON for
each subject. The script can die at any point, so a row that makes no sense counts as dropped.
"""

from __future__ import annotations

import contextlib
import json
import os
import time
from pathlib import Path
from typing import Any, cast
from uuid import UUID

import numpy as np
import numpy.typing as npt

from .. import ze
from ..ze._core import FUNCTION_NAMES
from ._operations import Operation, Queue, Tensor
from ._profiler import Profiler
from ._record_file import Rows
from ._snapshot import _ROW, SOURCES
from ._traced_items import LARGEST_ALLOCATION, AbsentDevice

_PREFIX = "capture-"
_LOGS = ("commands", "calls", "spans", "allocations")
# Log and State, of _capture.pxd.
_LOG = np.dtype(
    [(name, "u8") for name in ("rows", "count", "capacity", "limit", "dropped", "file")]
)
_STATE = np.dtype([("logs", _LOG, len(_LOGS)), ("awaited", "i8"), ("peaks", "i8", len(SOURCES))])


class StoringProfiler(Profiler):
    """Records this process, and the children that it forks, in `folder`."""

    def __init__(self, folder: Path, max_records: int) -> None:
        super().__init__(max_records=max_records)
        self._parent_folder, self._process = folder, os.getpid()
        self._open_files()
        os.register_at_fork(after_in_child=self._follow_fork)

    def _open_files(self) -> None:
        self._folder = self._parent_folder / f"{_PREFIX}{time.monotonic_ns():020}-{os.getpid()}"
        self._folder.mkdir()
        state, *logs = (os.fsencode(self._folder / name) for name in ("state", *_LOGS))
        self._capture.keep_in(state, logs, self._write_subject)

    def _follow_fork(self) -> None:
        # The folder is gone if the script itself has ended.
        with contextlib.suppress(OSError):
            self._open_files()
            self._write("threads", {os.getpid(): f"process {os.getpid()}"})

    def _note_threads(self) -> None:
        known = dict(self._threads)
        super()._note_threads()
        # After a fork, Python's threads keep the numbers that they had in the parent.
        if self._threads != known and os.getpid() == self._process:
            self._write("threads", self._threads)

    def _write_subject(self, number: int, subject: Any) -> None:
        if isinstance(subject, Operation):
            self._write("operation", vars(subject), number)
        elif isinstance(subject, Queue):
            device = subject.device.name, subject.device.properties.uuid.hex
            self._write("queue", (subject.is_immediate, *device), number)
        else:
            self._write("span", subject, number)
        self._note_threads()

    def _write(self, kind: str, value: object, number: int = 0) -> None:
        line = json.dumps([kind, value, number], default=int).encode()
        # The file is opened each time, as scripts close descriptors that they do not know.
        with contextlib.suppress(OSError), (self._folder / "subjects").open("ab", 0) as file:
            file.write(b"\n" + line)


class StoredCapture:
    """What one process has written so far. Its `subjects` name their devices only."""

    def __init__(self, folder: Path) -> None:
        self.start_ns = int(folder.name.removeprefix(_PREFIX).partition("-")[0])
        # In this order, all that one part refers to is in the next.
        state = _read(folder / "state", _STATE.itemsize).ljust(_STATE.itemsize, b"\0")
        self._state = np.frombuffer(state, _STATE)[0]
        sizes = [count * _ROW.itemsize for count in self._state["logs"]["count"].tolist()]
        self._logs = [_read(folder / name, size) for name, size in zip(_LOGS, sizes, strict=True)]
        self.subjects: dict[int, Any] = {}
        self.threads: dict[int, str] = {}
        for line in _read(folder / "subjects").splitlines():
            with contextlib.suppress(ValueError):
                self._note(*json.loads(line))
        self.peak_bytes: list[int] = self._state["peaks"].clip(0, LARGEST_ALLOCATION).tolist()

    def logs(self, start_ns: int, end_ns: int) -> tuple[list[Rows], list[int]]:
        """The sound rows of each log, and the counts that Capture.dropped gives."""
        logs = [np.frombuffer(data, _ROW, len(data) // _ROW.itemsize) for data in self._logs]
        commands, calls, spans, allocations = logs
        are_known = (
            self._is(commands["subject"], Operation) & self._is(commands["queue"], Queue),
            calls["subject"] < len(FUNCTION_NAMES),
            self._is(spans["subject"], tuple),
            allocations["subject"] < len(SOURCES),
        )
        kept, dropped = [], self._state["logs"]["dropped"].tolist()
        for log, (rows, is_known) in enumerate(zip(logs, are_known, strict=True)):
            longest = 2 * (end_ns - start_ns)
            low, high = (
                (-LARGEST_ALLOCATION, LARGEST_ALLOCATION) if rows is allocations else (0, longest)
            )
            is_timely = (start_ns <= rows["start"]) & (rows["start"] <= end_ns)
            kept.append(
                rows[is_known & is_timely & (low <= rows["extent"]) & (rows["extent"] <= high)]
            )
            dropped[log] += len(rows) - len(kept[log])
        return kept, [*dropped, max(int(self._state["awaited"]), 0)]

    def _is(self, numbers: npt.NDArray[Any], kind: type) -> npt.NDArray[np.bool_]:
        return np.isin(numbers, [n for n, own in self.subjects.items() if type(own) is kind])

    def _note(self, kind: str, value: Any, number: int) -> None:
        if kind == "threads":
            self.threads |= {int(thread): name for thread, name in value.items()}
        elif kind == "queue":
            is_immediate, name, uuid = value
            device = cast("ze.Device", AbsentDevice(name, UUID(uuid)))
            self.subjects[number] = Queue(number, is_immediate, device)
        elif kind == "span":
            self.subjects[number] = tuple(value)
        else:
            fields = {name: _with_tuples(item) for name, item in value.items()}
            for name in ("inputs", "outputs"):
                fields[name] = tuple(Tensor(*tensor) for tensor in fields[name])
            self.subjects[number] = Operation(**fields)


def stored_in(folder: Path) -> list[StoredCapture]:
    """The script's capture, and then those of its forked children."""
    return [StoredCapture(own) for own in sorted(folder.glob(f"{_PREFIX}*"))]


def _read(path: Path, nbytes: int | None = None) -> bytes:
    try:
        return path.read_bytes()[:nbytes]
    except OSError:
        return b""


def _with_tuples(value: Any) -> Any:
    return tuple(map(_with_tuples, value)) if isinstance(value, list) else value
