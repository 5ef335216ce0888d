"""What the profiler's tests share."""

import numpy as np

import dnnl_lz as lz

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
