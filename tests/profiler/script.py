"""Profiles with made-up times."""

from dataclasses import dataclass

import numpy as np

from dnnl_lz.profiler._operations import Operation, Queue
from dnnl_lz.profiler._records import Roofline
from dnnl_lz.profiler._snapshot import _ROW, Snapshot
from dnnl_lz.ze._core import FUNCTION_NAMES
from tests.profiler.support import COPY_GB_PER_S, PEAK_TFLOP_PER_S


@dataclass(frozen=True)
class ForeignDevice:
    name: str = "Another process's GPU"


class Script:
    """A capture with made-up times, as of a program that has no Engine. Times are microseconds."""

    initial_bytes = peak_bytes = (0, 0)
    start_ns = 0

    def __init__(self):
        self.subjects, self._logs, self.end_ns = [], [[], [], [], []], 1000

    def dropped(self):
        return (0,) * 5

    def rows(self, log):
        return np.array(self._logs[log], _ROW).tobytes()

    def _number(self, subject):
        if subject not in self.subjects:
            self.subjects.append(subject)
        return self.subjects.index(subject)

    def pause(self, us):
        self.end_ns += 1000 * us

    def call(self, name, us=1, result=0):
        self._logs[1].append((self.end_ns, 1000 * us, result, FUNCTION_NAMES.index(name), 1, 0))
        self.pause(us)

    def span(self, kind, name, us):
        self._logs[2].append((self.end_ns, 1000 * us, 0, self._number((kind, name)), 1, 0))
        self.pause(us)

    def run(self, *operations, us=100, immediate=True):
        """Submit them at once, and wait. A string stands for a kernel of that name."""
        submitted, queue = self.end_ns, self._number(Queue(0, immediate, ForeignDevice()))
        self.call(
            "zeCommandListAppendLaunchKernel" if immediate else "zeCommandQueueExecuteCommandLists"
        )
        for own in operations:
            subject = self._number(
                Operation(kind="kernel", name=own) if isinstance(own, str) else own
            )
            self._logs[0].append((self.end_ns, 1000 * us, submitted, subject, 1, queue))
            self.pause(us)

    def snapshot(self, roofs=(COPY_GB_PER_S, PEAK_TFLOP_PER_S)):
        return Snapshot(self, Roofline(*roofs), {})
