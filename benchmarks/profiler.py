"""How well the profiler's kernel times agree with another clock, and what profiling costs.

    python -m benchmarks.profiler [--device gpu]

The other clock encloses a batch of kernels that runs without the profiler: PyTorch's CUDA events
on an NVIDIA GPU, else the host's clock. Costs compare batches with and without a profiler, in
turns, each until the device has finished; "after" is the same list once profiling has ended.
"""

import argparse
import functools
import statistics
import time
from pathlib import Path

import numpy as np

import dnnl_lz as lz
from dnnl_lz.bench.report import align

KERNEL_MICROSECONDS = (100, 200, 500, 1000)
BATCH_SECONDS = 0.008
ROUNDS = 5
# Each of a list's two timed twins becomes a CUDA graph on its second run.
WARM_UP = 4
MILLION = 1_000_000


def host_seconds(run):
    started = time.perf_counter()
    run()
    return time.perf_counter() - started


def cuda_seconds(run):
    import torch

    start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    start.record()
    start.synchronize()
    run()
    end.record()
    end.synchronize()
    return start.elapsed_time(end) / 1e3


def median_seconds(run, clock=host_seconds, warm_up=1):
    for _ in range(warm_up):
        run()
    return statistics.median(clock(run) for _ in range(3))


class Batch:
    """`count` sums of two tensors of `size` numbers, recorded in a list or called one by one."""

    def __init__(self, engine, size, count):
        self.engine, self.count = engine, count
        desc = lz.MemoryDesc((size,), "f32")
        self.arguments = {"srcs": [engine.empty(desc) for _ in "ab"], "dst": engine.empty(desc)}
        self.primitive = lz.Sum(engine, [desc, desc])
        with engine.record() as commands:
            for memory in self.arguments["srcs"]:
                commands.append_fill(memory, np.float32(1.2345))
        engine.execute(commands)
        self.commands = self.record()

    def record(self):
        with self.engine.record() as commands:
            for _ in range(self.count):
                self.primitive.append(commands, **self.arguments)
        return commands

    def replay(self):
        self.engine.execute(self.commands)
        self.engine.synchronize()

    def call(self):
        for _ in range(self.count):
            self.primitive(**self.arguments)
        self.engine.synchronize()


def compare(batch, run, clock):
    """Seconds a kernel: by the other clock, by the profiler, and of batches off, on and after."""
    rounds = []
    for _ in range(ROUNDS):
        other, off = median_seconds(run, clock, warm_up=2), median_seconds(run, warm_up=0)
        with lz.Profiler(batch.engine) as profile:
            on = median_seconds(run, warm_up=WARM_UP)
        after = median_seconds(run)
        recorded = sum(record.duration_ns for record in profile.records[-batch.count :]) / 1e9
        rounds.append((other, recorded, off, on, after))
    return [statistics.median(column) / batch.count for column in zip(*rounds, strict=True)]


def long_kernels(engine, clock):
    probe = Batch(engine, 1 << (20 if engine.device.type == "cpu" else 25), 20)
    per_number = median_seconds(probe.replay) / probe.count / probe.arguments["dst"].desc.size
    table = [["", "other clock, us", "profiler, us", "difference", "cost on", "cost after"]]
    for microseconds in KERNEL_MICROSECONDS:
        seconds = microseconds / 1e6
        size = 1024 * round(1.05 * seconds / per_number / 1024)
        batch = Batch(engine, size, round(BATCH_SECONDS / seconds))
        for name, run in (("replayed", batch.replay), ("one-shot", batch.call)):
            other, recorded, off, on, after = compare(batch, run, clock)
            times = [f"{value * 1e6:.1f}" for value in (other, recorded)]
            changes = [f"{ratio - 1:+.1%}" for ratio in (recorded / other, on / off, after / off)]
            table.append([name, *times, *changes])
    return table


def short_kernels(engine):
    batch = Batch(engine, 1024, 500)
    table = [["smallest kernel, us each", "off", "on", "after"]]
    for name, run in (("replayed", batch.replay), ("one-shot", batch.call)):
        times = compare(batch, run, host_seconds)[2:]
        table.append([name, *(f"{value * 1e6:.2f}" for value in times)])
    return table


def resident_megabytes():
    status = Path("/proc/self/status").read_text()
    return int(status.partition("VmRSS:")[2].split()[0]) * 1024 / 1e6


def million_records(engine):
    event = lz.ze.EventPool(engine.context, 1).event()

    def poll(count):
        for _ in range(count):
            event.reset()

    off = host_seconds(functools.partial(poll, MILLION))
    before = resident_megabytes()
    with lz.Profiler(engine):
        on = host_seconds(functools.partial(poll, MILLION))
        grown = resident_megabytes() - before
    return f"a million driver calls: {(on - off) * 1e3:.0f} ns more each, {grown:.1f} MB in all"


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--device")
    engine = lz.Engine(parser.parse_args().device)
    on_cuda = engine.device.module.spirv_version is None
    print(f"{engine.device.name}; the other clock is {'CUDA events' if on_cuda else 'the host'}")
    print(million_records(engine))
    for table in (
        long_kernels(engine, cuda_seconds if on_cuda else host_seconds),
        short_kernels(engine),
    ):
        print("", *align(table), sep="\n")


if __name__ == "__main__":
    main()
