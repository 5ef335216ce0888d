"""A capture's rows in order of time, and the items that they stand for."""

from __future__ import annotations

import functools
import time
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, Generic, TypeVar, overload

import numpy as np
import numpy.typing as npt

from .. import ze
from ..ze._core import FUNCTION_NAMES, result_name
from ._capture import Capture
from ._operations import Queue
from ._records import Allocation, Call, Dropped, PeakMemory, Record, Roofline, Span

_Item = TypeVar("_Item")

# Row, of _capture.pxd.
_ROW = np.dtype(
    [("start", "i8"), ("extent", "i8"), ("value", "i8")]
    + [(name, "u4") for name in ("subject", "thread", "queue")],
    align=True,
)
_CHUNK = 4096
SOURCES = PeakMemory._fields
_NOT_READY = 1
_STARTS = ("zeInit", "zeInitDrivers")


class Items(Sequence[_Item], Generic[_Item]):
    """A read-only list whose items are made on access, so that a million of them stay small."""

    def __init__(self, rows: npt.NDArray[np.void], make: Callable[..., _Item]) -> None:
        self._rows = rows
        self._make = make

    def __len__(self) -> int:
        return len(self._rows)

    @overload
    def __getitem__(self, index: int) -> _Item: ...

    @overload
    def __getitem__(self, index: slice) -> list[_Item]: ...

    def __getitem__(self, index: int | slice) -> _Item | list[_Item]:
        position = range(len(self))[index]
        if isinstance(position, range):
            return [self._make(*row) for row in self._rows[index].tolist()]
        return self._make(*self._rows[position].item())

    def __iter__(self) -> Iterator[_Item]:
        for first in range(0, len(self), _CHUNK):
            yield from self[first : first + _CHUNK]

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, (list, Items)):
            return NotImplemented
        return len(self) == len(other) and all(a == b for a, b in zip(self, other, strict=True))

    def __repr__(self) -> str:
        shown = [*map(repr, self[:3]), *([f"... {len(self)} in all"] if len(self) > 3 else [])]
        return f"[{', '.join(shown)}]"


class Snapshot:
    """All that a profile holds at one moment."""

    def __init__(self, capture: Capture, roofline: Roofline, threads: Mapping[int, str]) -> None:
        self.commands, self.call_rows, self.span_rows, self.allocation_rows = (
            _sorted_rows(capture.rows(log)) for log in range(4)
        )
        self.subjects: list[Any] = list(capture.subjects)
        self.roofline = roofline
        self.start_ns = capture.start_ns
        self.duration_ns = (capture.end_ns or time.monotonic_ns()) - capture.start_ns
        self.dropped = Dropped(*capture.dropped())
        self.initial_memory = PeakMemory(*capture.initial_bytes)._asdict()
        self.peak_memory = PeakMemory(*capture.peak_bytes)
        self._threads = threads
        self.queue_names = self._name_queues()

    @property
    def records(self) -> Items[Record]:
        return Items(self.commands, self._record)

    @property
    def calls(self) -> Items[Call]:
        return Items(self.call_rows, _call)

    @property
    def spans(self) -> Items[Span]:
        return Items(self.span_rows, self._span)

    @property
    def allocations(self) -> Items[Allocation]:
        return Items(self.allocation_rows, _allocation)

    @functools.cached_property
    def bandwidths(self) -> dict[ze.Device, float | None]:
        """The copy bandwidth of each device that ran anything."""
        devices = [self.subjects[number].device for number in self.queue_names]
        return {device: self.roofline.of(device) for device in devices}

    @functools.cached_property
    def failed(self) -> npt.NDArray[np.bool_]:
        """Which calls are errors. Asking a loader that has no driver is none, if another has."""
        results, starts = self.call_rows["value"], self.calls_of(*_STARTS)
        is_error = (results != 0) & (results != _NOT_READY)
        return np.asarray(is_error & ~starts if (results == 0).any() else is_error)

    @property
    def memory_sources(self) -> tuple[str, ...]:
        """Those to show: a framework only if one has lent any."""
        return SOURCES if self.peak_memory.framework else SOURCES[:-1]

    def function_name(self, number: int) -> str:
        """That of the calls whose subject is `number`."""
        return FUNCTION_NAMES[number]

    def calls_of(self, *names: str) -> npt.NDArray[np.bool_]:
        """Which calls are of one of these functions."""
        called = self.call_rows["subject"]
        wanted = [n for n in np.unique(called).tolist() if self.function_name(n) in names]
        return np.isin(called, wanted)

    def commands_on(self, device: ze.Device) -> npt.NDArray[np.void]:
        """The rows of all its queues."""
        queues = [number for number in self.queue_names if self.subjects[number].device == device]
        return self.commands[np.isin(self.commands["queue"], queues)]

    def thread_name(self, thread: int) -> str:
        return self._threads.get(thread, f"thread {thread}")

    def _name_queues(self) -> dict[int, str]:
        seen: Counter[str] = Counter()
        names = {}
        for number, subject in enumerate(self.subjects):
            if isinstance(subject, Queue):
                kind = "immediate list" if subject.is_immediate else "queue"
                seen[kind] += 1
                names[number] = f"{kind} {seen[kind]}"
        return names

    def _record(
        self, start: int, duration: int, submit: int, subject: int, thread: int, queue: int
    ) -> Record:
        return Record(
            **vars(self.subjects[subject]),
            start_ns=start,
            duration_ns=duration,
            submit_ns=submit,
            thread=thread,
            queue=self.queue_names[queue],
            device=self.subjects[queue].device,
            _roofline=self.roofline,
        )

    def _span(self, start: int, duration: int, _: int, subject: int, thread: int, __: int) -> Span:
        kind, name = self.subjects[subject]
        return Span(kind, name, start, duration, thread)


def _sorted_rows(data: bytes) -> npt.NDArray[np.void]:
    """By start, and of two that start together the longer first, as it holds the other."""
    rows = np.frombuffer(data, _ROW)
    return rows[np.lexsort((-rows["extent"], rows["start"]))]


def _call(start: int, duration: int, result: int, function: int, thread: int, _: int) -> Call:
    name = result_name(result)
    return Call(FUNCTION_NAMES[function], start, duration, thread, name)


def _allocation(when: int, change: int, total: int, source: int, thread: int, _: int) -> Allocation:
    return Allocation(SOURCES[source], when, change, total, thread)
