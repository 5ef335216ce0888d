"""Turns the tracer's rows into those of a capture. A row that makes no sense is left out."""

from __future__ import annotations

import ctypes
import functools
import itertools
from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any, cast
from uuid import UUID

import numpy as np
import numpy.typing as npt

from .. import ze
from ..ze._core import FUNCTION_NAMES
from ._capture import MAX_SUBJECTS, unobserved
from ._operations import Operation, Queue
from ._probes import Clock
from ._record_file import Kind, RecordFile, Rows
from ._snapshot import _ROW

# The result of a call that had not returned. No driver uses this value.
UNFINISHED = 0x7FFFFF01
LARGEST_ALLOCATION = 1 << 48

_WORK_KINDS = ("kernel", "copy", "fill")
_CLOCK_SLACK_NS = 1_000_000


@dataclass(frozen=True)
class AbsentDevice:
    """A device of the program that this process does not find, and so cannot measure."""

    name: str
    uuid: UUID


@dataclass
class _Track:
    """A queue or an immediate list, and where its latest command ended."""

    queue: Queue
    clock: Clock
    end_ticks: int = 0
    end_ns: int = 0


class TracedItems:
    """The items in `file` from between two times. They add what they refer to to `subjects`."""

    def __init__(self, file: RecordFile, start_ns: int, end_ns: int, subjects: list[Any]) -> None:
        self._file, self._start_ns, self._end_ns = file, start_ns, end_ns
        self._subjects = subjects
        self._numbers: dict[Hashable, int] = {}
        self._local = functools.cache(local_device)
        self.function_names = list(FUNCTION_NAMES)
        self.threads = self._threads()
        self.calls = self._calls()
        self.spans = self._builds()
        self.commands = self._commands()
        self.allocations = self._allocations()

    def _is_within(self, *times: npt.NDArray[np.int64]) -> npt.NDArray[np.bool_]:
        """Whether the times are in order, and within the profile."""
        fit = (self._start_ns <= times[0]) & (times[-1] <= self._end_ns)
        for earlier, later in itertools.pairwise(times):
            fit &= earlier <= later
        return fit

    def _number_of(self, subject: Hashable) -> int | None:
        if subject not in self._numbers and len(self._subjects) < MAX_SUBJECTS:
            self._numbers[subject] = len(self._subjects)
            self._subjects.append(subject)
        return self._numbers.get(subject)

    def _threads(self) -> dict[int, str]:
        names = {}
        for _, thread, name, process in self._file.rows(Kind.THREAD).tolist():
            program = self._file.text(name) or "process"
            names[thread] = f"{program} {process}" + f", thread {thread}" * (thread != process)
        return names

    def _calls(self) -> Rows:
        rows = self._file.rows(Kind.CALL)
        is_open = rows["end_ns"] == 0
        rows["end_ns"][is_open], rows["result"][is_open] = self._end_ns, UNFINISHED
        rows = rows[self._is_within(rows["start_ns"], rows["end_ns"])]
        texts, positions = np.unique(rows["name"], return_inverse=True)
        known = {name: number for number, name in enumerate(self.function_names)}
        names = map(self._file.text, texts.tolist())
        numbers = [known.setdefault(name, len(known)) if name else -1 for name in names]
        self.function_names = list(known)
        functions = np.array(numbers, np.int64)[positions]
        rows, functions = rows[functions >= 0], functions[functions >= 0]
        return _capture_rows(
            start=rows["start_ns"],
            extent=rows["end_ns"] - rows["start_ns"],
            value=rows["result"],
            subject=functions,
            thread=rows["thread"],
        )

    def _builds(self) -> Rows:
        is_build = self.calls["subject"] == self.function_names.index("zeModuleCreate")
        spans: Rows = self.calls[is_build & (self.calls["value"] == 0)]
        if not len(spans) or (number := self._number_of(("build", "module"))) is None:
            return spans[:0]
        spans["subject"] = number
        return spans

    def _commands(self) -> Rows:
        file = self._file
        numbers = np.intersect1d(file.numbers(Kind.COMMAND), file.numbers(Kind.WORK) - 1)
        rows, works = file.rows(Kind.COMMAND, numbers), file.rows(Kind.WORK, numbers + 1)
        fit = self._is_within(rows["submit_ns"], rows["read_ns"])
        fit &= self._is_within(rows["anchor_ns"], rows["read_ns"])
        track_of, operation_of = functools.cache(self._track), functools.cache(self._operation)
        found = []
        for row, work in zip(rows[fit], works[fit], strict=True):
            _, thread, _, owner, submit, read, anchor_ns, anchor_ticks, start, end = row.item()
            track, subject = track_of(owner), operation_of(work.tobytes(), works.dtype)
            if track is None or subject is None or (queue := self._number_of(track.queue)) is None:
                continue
            duration = track.clock.duration(start, end)
            if not 0 <= duration <= 2 * (read - submit) + _CLOCK_SLACK_NS:
                continue
            # Anchors differ a little, which must not make commands overlap that did not.
            follows = 0 <= track.clock.duration(track.end_ticks, start) <= read - track.end_ns
            earliest = max(submit, track.end_ns if follows else 0)
            anchor = {"ns": anchor_ns, "ticks": anchor_ticks}
            placed = min(track.clock.place(anchor, start, duration, earliest, read), read)
            track.end_ticks, track.end_ns = end, placed + duration
            found.append((placed, duration, submit, subject, thread, queue))
        columns = np.array(found, np.int64).reshape(-1, 6).T
        names = ("start", "extent", "value", "subject", "thread", "queue")
        return _capture_rows(**dict(zip(names, columns, strict=True)))

    def _operation(self, data: bytes, layout: np.dtype[np.void]) -> int | None:
        work = np.frombuffer(data, layout)[0]
        name = self._file.text(int(work["work_name"]))
        if name is None or work["work"] >= len(_WORK_KINDS):
            return None
        groups, size = tuple(work["groups"].tolist()), tuple(work["group_size"].tolist())
        operation = Operation(
            kind=_WORK_KINDS[work["work"]],
            name=demangled(name),
            nbytes=int(work["nbytes"]) or None,
            groups=groups if any(groups) else None,
            group_size=size if any(size) else None,
        )
        return self._number_of(operation)

    def _track(self, number: int) -> _Track | None:
        queue = self._file.row(Kind.QUEUE, number)
        device = None if queue is None else self._file.row(Kind.DEVICE, int(queue["owner"]))
        if queue is None or device is None or not device["ticks_per_second"]:
            return None
        name = self._file.text(int(device["name"])) or "unknown device"
        local = self._local(AbsentDevice(name, UUID(bytes=bytes(device["uuid"]))))
        clock = Clock(float(device["ticks_per_second"]), min(int(device["tick_bits"]), 64))
        # The negative serial is none that a queue of this process has.
        return _Track(Queue(-number, bool(queue["is_immediate"]), local), clock)

    def _allocations(self) -> Rows:
        """Their totals are left to fill in."""
        rows = self._file.rows(Kind.ALLOCATION)
        is_likely = (rows["change"] > -LARGEST_ALLOCATION) & (rows["change"] < LARGEST_ALLOCATION)
        rows = rows[self._is_within(rows["time_ns"]) & is_likely]
        self.allocations_read = len(rows)
        rows = np.concatenate([rows, *self._left_at_exit(rows)])
        return _capture_rows(start=rows["time_ns"], extent=rows["change"], thread=rows["thread"])

    def _left_at_exit(self, rows: Rows) -> list[Rows]:
        """A release of what each program held at its last call, if others allocate after that."""
        threads, releases = self._file.rows(Kind.THREAD), []
        for process, name in set(threads[["owner", "name"]].tolist()):
            of_process = rows[rows["owner"] == process]
            own = of_process[of_process["name"] == name]
            if not len(own):
                continue
            its_threads = threads["thread"][threads["owner"] == process]
            calls = self.calls[np.isin(self.calls["thread"], its_threads)]
            # An exec keeps the numbers of the process and of its thread.
            later = of_process["time_ns"][of_process["time_ns"] > own["time_ns"].max()]
            ends = calls["start"] + calls["extent"]
            ends = ends[ends < later.min()] if len(later) else ends
            last = max(own["time_ns"].max(), ends.max(initial=0))
            if (held := own["change"].sum()) > 0 and last < rows["time_ns"].max():
                own[0]["time_ns"], own[0]["change"] = last, -held
                releases.append(own[:1])
        return releases


def _capture_rows(**columns: npt.NDArray[Any]) -> Rows:
    rows = np.zeros(len(columns["start"]), _ROW)
    for name, column in columns.items():
        rows[name] = column
    return rows


def local_device(wanted: AbsentDevice) -> ze.Device:
    """The same device in this process, or else `wanted`, which has all that reports need."""
    # The CPU comes first, as looking for it starts no GPU's driver.
    for kind in ("cpu", None):
        for device in unobserved(ze.devices, kind):
            if AbsentDevice(device.name, device.properties.uuid) == wanted:
                return device
    return cast("ze.Device", wanted)


def demangled(name: str) -> str:
    """A kernel's name as in its C++ source, if it is a mangled one."""
    if not name.startswith("_Z"):
        return name
    try:
        demangle = ctypes.CDLL("libstdc++.so.6")["__cxa_demangle"]
    except (OSError, AttributeError):
        return name
    demangle.restype = ctypes.c_void_p
    if not (address := demangle(name.encode(), None, None, None)):
        return name
    text = ctypes.string_at(address).decode(errors="backslashreplace")
    ctypes.CDLL(None).free(ctypes.c_void_p(address))
    # SYCL names a kernel after the name of its type.
    return text.removeprefix("typeinfo name for ")
