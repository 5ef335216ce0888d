"""A profile in the Trace Event format of Chrome, which Perfetto reads.

The host is one process with a track for each thread, and each device is one with a track for each
queue. Slices that would cross on a track go to a further track of the same name.
"""

from __future__ import annotations

import heapq
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import TextIO

import numpy as np

from ._data_files import Fields, flat_fields, overview, write_object
from ._lanes import Lanes
from ._records import Call, Span
from ._snapshot import Snapshot

_HOST = 1


def write_trace(snapshot: Snapshot, file: TextIO) -> None:
    head = {"displayTimeUnit": "ns", "otherData": overview(snapshot)}
    write_object(file, head, {"traceEvents": _Trace(snapshot).events()})


class _Trace:
    def __init__(self, snapshot: Snapshot) -> None:
        self._snapshot = snapshot
        self._pids = {device: pid for pid, device in enumerate(snapshot.bandwidths, _HOST + 1)}
        self._tids: dict[tuple[int, int | str, int], int] = {}

    def events(self) -> Iterator[Fields]:
        yield _metadata("process_name", _HOST, 0, "Host")
        for device, pid in self._pids.items():
            yield _metadata("process_name", pid, 0, device.name)
        yield from self._host_events()
        yield from self._device_events()
        yield from self._memory_events()
        for (pid, track, lane), tid in self._tids.items():
            name = track if isinstance(track, str) else self._snapshot.thread_name(track)
            yield _metadata("thread_name", pid, tid, f"{name} ({lane + 1})" if lane else name)

    def _host_events(self) -> Iterator[Fields]:
        lanes: dict[int, Lanes] = defaultdict(lambda: Lanes(nesting=True))
        sources: list[Iterable[Span | Call]] = [self._snapshot.spans, self._snapshot.calls]
        for item in heapq.merge(*sources, key=_nesting_order):
            lane = lanes[item.thread].place(item.start_ns, item.duration_ns)
            event = self._event("X", item.start_ns, _HOST, item.thread, lane)
            event |= {"name": item.name, "dur": item.duration_ns / 1e3}
            if isinstance(item, Call):
                yield event | {"cat": "call", "args": {"result": item.result}}
            else:
                yield event | {"cat": item.kind, "args": {}}

    def _device_events(self) -> Iterator[Fields]:
        snapshot = self._snapshot
        lanes: dict[str, Lanes] = defaultdict(Lanes)
        # An arrow needs a slice to start from, and that call may have been dropped.
        has_call = np.isin(snapshot.commands["value"], snapshot.call_rows["start"])
        for index, record in enumerate(snapshot.records):
            lane = lanes[record.queue].place(record.start_ns, record.duration_ns)
            place = record.start_ns, self._pids[record.device], record.queue, lane
            details = {"cat": record.kind, "name": record.name, "args": flat_fields(record)}
            yield self._event("X", *place) | {"dur": record.duration_ns / 1e3} | details
            if has_call[index]:
                flow = {"cat": "submission", "name": "submit", "id": index + 1}
                yield self._event("s", record.submit_ns, _HOST, record.thread, 0) | flow
                yield self._event("f", *place) | flow | {"bp": "e"}

    def _memory_events(self) -> Iterator[Fields]:
        for source, total in self._snapshot.initial_memory.items():
            if source in self._snapshot.memory_sources:
                yield self._counter(source, self._snapshot.start_ns, total)
        for allocation in self._snapshot.allocations:
            yield self._counter(allocation.source, allocation.time_ns, allocation.total)

    def _counter(self, source: str, time_ns: int, total: int) -> Fields:
        place = {"ph": "C", "ts": self._microseconds(time_ns), "pid": _HOST, "tid": 0}
        return place | {"cat": "memory", "name": f"{source} memory", "args": {"bytes": total}}

    def _event(self, phase: str, time_ns: int, pid: int, track: int | str, lane: int) -> Fields:
        # A thread whose number is a process's would be taken for that process's main thread.
        first_tid = _HOST + len(self._pids) + 1
        tid = self._tids.setdefault((pid, track, lane), first_tid + len(self._tids))
        return {"ph": phase, "ts": self._microseconds(time_ns), "pid": pid, "tid": tid}

    def _microseconds(self, time_ns: int) -> float:
        return (time_ns - self._snapshot.start_ns) / 1e3


def _nesting_order(item: Span | Call) -> tuple[int, int]:
    return item.start_ns, -item.duration_ns


def _metadata(kind: str, pid: int, tid: int, name: str) -> Fields:
    return {"ph": "M", "name": kind, "pid": pid, "tid": tid, "args": {"name": name}}
