"""Findings about the host: the device waits for it, or it records the same list again."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator

import numpy as np
import numpy.typing as npt

from .. import _text
from .._records import Finding
from .._snapshot import Snapshot
from .._totals import Rows, groups
from .shared import is_kernel, where

_Times = npt.NDArray[np.int64]

# So many of the longest gaps may be pauses between a program's phases, and count as the next.
_PAUSES = 3
_FEWEST_GAPS = 5
_LEAST_WAIT_NS = 2_000_000
# A gap that is shorter than this is mostly the cost of launching.
_LAUNCH_NS = 100_000
_FEWEST_RECORDINGS = 5
# PyTorch moves its tensors now and then, which is worth a word only if it costs this much.
_NOTABLE_SHARE = 0.1

_CLOSE = "zeCommandListClose"
_EXECUTE = "zeCommandQueueExecuteCommandLists"
_LAUNCH = (
    "zeCommandListAppendLaunchKernel",
    "zeCommandListAppendLaunchKernelWithArguments",
    "zeCommandListAppendLaunchKernelWithParameters",
    "zeCommandListAppendLaunchKernelIndirect",
    "zeCommandListAppendLaunchCooperativeKernel",
)
_OPEN = ("zeCommandListCreate", "zeCommandListReset")


def waits(snapshot: Snapshot) -> Iterator[Finding]:
    """A device that, in work that repeats, has nothing to do for longer than it works."""
    # A framework's own operators fill the gaps unseen, as do commands that could not be timed.
    if snapshot.peak_memory.framework or snapshot.dropped.untimed >= _FEWEST_GAPS:
        return
    for device in snapshot.bandwidths:
        rows = snapshot.commands_on(device)
        is_repeat = np.ones(len(rows), bool)
        is_repeat[np.unique(rows["subject"], return_index=True)[1]] = False
        # Uploads before the first kernel that repeats, and downloads after the last, are no loop.
        loop = np.flatnonzero(is_repeat & where(snapshot, rows, is_kernel))
        if not len(loop):
            continue
        ends = np.maximum.accumulate(rows["start"] + rows["extent"])
        inside = np.arange(loop[0], loop[-1] + 1)
        rows, idle_from = rows[inside], ends[inside - 1]
        gaps = rows["value"] - idle_from - _spent(snapshot, "profiler", idle_from, rows["value"])
        counted = np.flatnonzero((gaps > 0) & is_repeat[inside])
        if len(counted) < _FEWEST_GAPS:
            continue
        gaps = np.minimum(gaps[counted], np.sort(gaps[counted])[-1 - _PAUSES])
        waited, busy = int(gaps.sum()), int(rows["extent"].sum())
        if waited > max(busy, _LEAST_WAIT_NS):
            rows, idle_from = rows[counted], idle_from[counted]
            after = snapshot.subjects[np.bincount(rows["subject"], gaps).argmax()]
            creating = _spent(snapshot, "create", idle_from, rows["value"])
            name = device.name if len(snapshot.bandwidths) > 1 else "The device"
            yield Finding(
                "host",
                waited,
                f"{name} waits for the host {waited / (waited + busy):.0%} of the time: "
                f"{_text.duration(waited)} in {len(gaps)} gaps, most of it before {after.name}.",
                _advice(snapshot, rows, gaps, int(np.minimum(creating, gaps).sum())),
            )


def _advice(snapshot: Snapshot, rows: Rows, gaps: _Times, creating_ns: int) -> str:
    if 2 * creating_ns > gaps.sum():
        return "The host is creating primitives then. Create each once, and keep it."
    if 2 * gaps[gaps > _LAUNCH_NS].sum() > gaps.sum():
        return "Submit the next work before the host turns to its own, and wait less often."
    if snapshot.subjects[np.bincount(rows["queue"]).argmax()].is_immediate:
        return "The commands are shorter than their launches. Record them in a list, and replay it."
    return "The lists are shorter than their submissions. Put more in each, and wait less often."


def _spent(snapshot: Snapshot, kind: str, starts: _Times, ends: _Times) -> _Times:
    """The time of the spans of `kind` that begin in each interval."""
    spans = snapshot.span_rows[where(snapshot, snapshot.span_rows, lambda own: own[0] == kind)]
    running = np.concatenate([[0], np.cumsum(spans["extent"])])
    first, last = (np.searchsorted(spans["start"], times) for times in (starts, ends))
    return np.asarray(np.maximum(running[last] - running[first], 0))


def recordings(snapshot: Snapshot) -> Iterator[Finding]:
    """The same kernels, recorded anew before most of their runs."""
    if np.count_nonzero(snapshot.calls_of(_CLOSE)) < _FEWEST_RECORDINGS:
        return
    regular = [n for n in snapshot.queue_names if not snapshot.subjects[n].is_immediate]
    commands = snapshot.commands[np.isin(snapshot.commands["queue"], regular)]
    calls, runs = _Calls(snapshot), defaultdict[bytes, list[tuple[int, int]]](list)
    kernels = commands[where(snapshot, commands, is_kernel)]
    for own in groups(kernels, kernels["thread"]):
        for run in groups(own, own["value"]):
            recording = calls.recording_ns(int(run["thread"][0]), int(run["value"][0]), len(run))
            runs[np.sort(run["subject"]).tobytes()].append((recording, int(run["extent"].sum())))
    for key, times in runs.items():
        recorded = sum(recording > 0 for recording, _ in times)
        spent, busy = map(sum, zip(*times, strict=True))
        if recorded < max(_FEWEST_RECORDINGS, len(times) / 2):
            continue
        names = [snapshot.subjects[number].name for number in np.frombuffer(key, np.uint32)]
        advice = "Record it once and execute it again, with new inputs in the same memory."
        if snapshot.peak_memory.framework:
            if spent < _NOTABLE_SHARE * busy:
                continue
            advice = "Its tensors lie elsewhere each time. Reuse the inputs, and drop old results."
        yield Finding(
            "recording",
            spent,
            f"A list of {_text.some(names)} is recorded again for {recorded} of its {len(times)} "
            f"runs, which takes {_text.duration(spent)} beside {_text.duration(busy)} of work.",
            advice,
        )


class _Calls:
    """When each thread opened, filled, closed and executed lists."""

    def __init__(self, snapshot: Snapshot) -> None:
        self._starts: dict[tuple[str, int], _Times] = {}
        for role, names in {
            "open": _OPEN,
            "launch": _LAUNCH,
            "close": (_CLOSE,),
            "execute": (_EXECUTE,),
        }.items():
            rows = snapshot.call_rows[snapshot.calls_of(*names)]
            for own in groups(rows, rows["thread"]):
                self._starts[role, int(own["thread"][0])] = np.ascontiguousarray(own["start"])

    def recording_ns(self, thread: int, submitted: int, launches: int) -> int:
        """How long `thread` took to record so many launches since it last executed a list, or 0."""
        earlier = self._before("execute", thread, submitted)
        opened, closed = (self._before(role, thread, submitted) for role in ("open", "close"))
        if not (len(opened) and len(closed)) or (len(earlier) and closed[-1] < earlier[-1]):
            return 0
        appended = self._before("launch", thread, closed[-1])[-launches - 1 :]
        if np.count_nonzero(appended > opened[-1]) != launches:
            return 0
        return int(closed[-1] - opened[-1])

    def _before(self, role: str, thread: int, time: int) -> _Times:
        starts = self._starts.get((role, thread), np.empty(0, np.int64))
        return starts[: starts.searchsorted(time)]
