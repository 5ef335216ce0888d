"""What the profiler's tests share."""

from dataclasses import dataclass

import numpy as np

import dnnl_lz as lz
from dnnl_lz.profiler._operations import Operation, Queue
from dnnl_lz.profiler._records import Roofline
from dnnl_lz.profiler._snapshot import _ROW, Snapshot
from dnnl_lz.ze._core import FUNCTION_NAMES

# Given to profilers in place of a measurement, which takes a second.
COPY_GB_PER_S = 50.0
PEAK_TFLOP_PER_S = 0.5
AWKWARD_NAMES = [
    '=HYPERLINK("a","b"),\'c\'',
    "</script><img src=x onerror=\"document.title='run'\"><!--",
    "<b>&amp; {braces} %s $x$ \\ é",
]
UNPRINTABLE_NAME = "two\nlines\x1b[31m\0\udc80"


def profiler(engine=None, **options):
    roofs = {"copy_gb_per_s": COPY_GB_PER_S, "peak_tflop_per_s": PEAK_TFLOP_PER_S}
    return lz.Profiler(engine, **roofs | options)


def names(items):
    return [item.name for item in items]


def end_of(item):
    return item.start_ns + item.duration_ns


class Addition:
    """A Sum with its tensors, on random numbers."""

    def __init__(self, engine, shape=(2, 3, 40, 50)):
        self.values = np.random.default_rng(0).normal(size=(2, *shape)).astype(np.float32)
        self.srcs = [engine.from_numpy(values) for values in self.values]
        self.dst = engine.from_numpy(np.full(shape, np.nan, np.float32))
        self.primitive = lz.Sum(engine, [src.desc for src in self.srcs])

    def __call__(self):
        return self.primitive(srcs=self.srcs, dst=self.dst)

    def recorded(self, count=1):
        with self.primitive.engine.record() as commands:
            for _ in range(count):
                self.primitive.append(commands, srcs=self.srcs, dst=self.dst)
        return commands

    def check(self):
        expected = self.values.astype(np.float64).sum(axis=0)
        np.testing.assert_allclose(self.dst.numpy(), expected, rtol=1e-6)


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
