"""What the host pays for a launch, a primitive, a replay and a start.

Every figure is a median of batches, on a sum of two tensors so small that the device's work is
negligible. Host times include the driver's, but not any wait for the device.
"""

from __future__ import annotations

import os
import statistics
import struct
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np

from .. import Engine, Memory, Sum, ze
from .._kernels.plan import KernelArgument, Launch
from .._timing.method import host_sample
from . import _twin

REPLAYED_PRIMITIVES = 100

_ELEMENTS = 256
# A longer batch outgrows the allocator's warm heap, and then mostly measures page faults.
_CALLS = 32
_SAMPLES = 201
_STARTS = 3
_FIRST_RESULT = f"""\
import time
start = time.perf_counter()
import numpy as np
import dnnl_lz as lz
engine = lz.Engine()
src = engine.from_numpy(np.ones({_ELEMENTS}, np.float32))
result = lz.Sum(engine, [src.desc] * 2)(srcs=[src, src]).dst.numpy()
print(time.perf_counter() - start if (result == 2).all() else "wrong")
"""


def measure(engine: Engine) -> dict[str, float]:
    """Each overhead on `engine`, under a name that ends in its unit."""
    srcs = [engine.from_numpy(np.ones(_ELEMENTS, np.float32)) for _ in range(2)]
    primitive = Sum(engine, [src.desc for src in srcs])
    dst = engine.empty(primitive.outputs["dst"])
    from_python, from_c = _launch_seconds(engine, primitive.plan.launches[0], dst)

    def append() -> float:
        with engine.record() as commands:
            start = time.perf_counter()
            for _ in range(_CALLS):
                primitive.append(commands, srcs=srcs, dst=dst)
            return (time.perf_counter() - start) / _CALLS

    def call() -> float:
        engine.synchronize()
        start = time.perf_counter()
        for _ in range(_CALLS):
            primitive(srcs=srcs, dst=dst)
        return (time.perf_counter() - start) / _CALLS

    with engine.record() as recorded:
        for _ in range(REPLAYED_PRIMITIVES):
            primitive.append(recorded, srcs=srcs, dst=dst)

    def replay() -> None:
        engine.execute(recorded)
        engine.synchronize()

    return {
        "append_launch from Python, µs": 1e6 * from_python,
        "the same driver calls from C, µs": 1e6 * from_c,
        "primitive append, µs": 1e6 * _median(append),
        "one-shot call with given outputs, µs": 1e6 * _median(call),
        f"replay of {REPLAYED_PRIMITIVES} tiny primitives, to their end, µs": (
            1e6 * _median(lambda: host_sample(replay))
        ),
        "import to first result with a warm cache, ms": (
            1e3 * _median(lambda: _first_result_seconds(engine.device), _STARTS)
        ),
    }


def _median(sample: Callable[[], float], count: int = _SAMPLES) -> float:
    sample()
    return statistics.median(sample() for _ in range(count))


def _launch_seconds(engine: Engine, launch: Launch, memory: Memory) -> tuple[float, float]:
    """The time to record `launch` with append_launch, and with its C twin. It is never run."""
    kernel = engine._modules.shipped(launch, engine._target)
    groups, group_size = launch.groups, launch.group_size
    args = tuple(
        _as_written(parameter, value, memory)
        for parameter, value in zip(kernel.parameters, launch.args, strict=True)
    )
    commands = ze.CommandList(engine.context, engine.device)

    def from_python() -> float:
        commands.reset()
        start = time.perf_counter()
        for _ in range(_CALLS):
            commands.append_launch(kernel, groups=groups, group_size=group_size, args=args)
        return (time.perf_counter() - start) / _CALLS

    def from_c() -> float:
        commands.reset()
        return _twin.time_launches(commands, kernel, groups, group_size, args, _CALLS) / _CALLS

    return _median(from_python), _median(from_c)


def _as_written(parameter: ze.Parameter, data: KernelArgument, memory: Memory) -> object:
    """A planned argument as a user would pass it, with `memory` for every tensor."""
    if not isinstance(data, bytes):
        return None if data is None else memory
    if parameter.kind == "int":
        return int.from_bytes(data, "little")
    return struct.unpack("f", data)[0] if str(parameter) == "float32" else data


def _first_result_seconds(device: ze.Device) -> float:
    # `python -c` imports from its working directory first, so the child gets this very package.
    output = subprocess.check_output(
        [sys.executable, "-c", _FIRST_RESULT],
        cwd=Path(__file__).parents[2],
        env={**os.environ, "DNNL_LZ_DEVICE": ze.discovery.selector_of(device)},
    )
    return float(output)
