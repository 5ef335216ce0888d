"""Checks and times dnnl_lz on benchmark cases, in the way that `method` describes."""

from __future__ import annotations

import functools
import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from dataclasses import replace
from typing import Any

from .. import __version__, ze
from ..engine import Engine
from ..memory_desc import MemoryDesc
from ..primitives import Reorder
from . import method, reference, tensors
from .operation import Case
from .results import Result, Run
from .workload import Workload

Append = Callable[[ze.CommandList], object]

LIBRARY = "dnnl_lz"
SCALING_FACTOR = 10
_MAX_THREADS = 16


class Runner:
    """Measures `cases` on `engine`, and with `scaling` also at ten times their size."""

    def __init__(self, engine: Engine, cases: Sequence[Case], *, scaling: bool = False) -> None:
        self._engine = engine
        self._device_type = "cpu" if engine.device.type == "cpu" else "gpu"
        self._cases = cases
        self._scaling = scaling
        self._random = tensors.RandomTensors(engine, ["f32", *(case.dtype for case in cases)])

    def describe(self) -> Run:
        """A run without results, with our copy bandwidth measured now."""
        engine = self._engine
        threads = engine.target.compute_units if self._device_type == "cpu" else None
        software = f"{LIBRARY} {__version__}"
        return Run(software, engine.device.name, self._device_type, self._copy_bandwidth(), threads)

    def results(self) -> Iterator[Result]:
        """A result for each case, whether it works or not."""
        previous_shape = None
        for case, prepared in zip(self._cases, self._prepare(), strict=True):
            if case.shape != previous_shape:
                self._engine.pool.release()
                previous_shape = case.shape
            try:
                result = self._measure(prepared.result())
            except Exception as error:
                result = Result.failure(LIBRARY, case, error)
            yield result

    def _prepare(self) -> list[Future[Workload]]:
        """Kernels build side by side, and all before any timing, which they would disturb."""
        threads = ThreadPoolExecutor(min(len(os.sched_getaffinity(0)), _MAX_THREADS))
        try:
            prepared = [threads.submit(self._workload, case) for case in self._cases]
            wait(prepared)
        finally:
            threads.shutdown(cancel_futures=True)
        return prepared

    def _workload(self, case: Case) -> Workload:
        return Workload(self._engine, case, self._random)

    def _measure(self, workload: Workload) -> Result:
        seconds = self._checked_seconds(workload)
        result = Result.of(
            LIBRARY,
            workload.case,
            seconds=seconds,
            implementation=workload.primitive.implementation,
            scratch_share=workload.scratch_bytes / workload.input_bytes,
        )
        if not self._scaling:
            return result
        large = self._workload(workload.case.enlarged(SCALING_FACTOR))
        try:
            time_growth = self._checked_seconds(large) / seconds
        finally:
            self._engine.pool.release()
        scratch = workload.scratch_bytes
        scratch_growth = large.scratch_bytes / scratch if scratch else None
        return replace(result, time_growth=time_growth, scratch_growth=scratch_growth)

    def _checked_seconds(self, workload: Workload) -> float:
        primitive, first = workload.primitive, workload.arguments()
        primitive(**first)

        def outputs(name: str, *sample: Sequence[int]) -> reference.Array:
            return tensors.read(self._engine, first[name], *sample)

        def bound(arguments: dict[str, Any]) -> Append:
            return functools.partial(primitive.append, **arguments)

        reference.check(workload.expectations, outputs)
        rotation = method.rotation(workload.case.footprint, self._device_type)
        sets = [first, *(workload.arguments() for _ in range(rotation.sets - 1))]
        return self._seconds([bound(arguments) for arguments in sets], rotation.calls)

    def _copy_bandwidth(self) -> float:
        """That of the driver's copy or of a copying kernel, whichever is faster."""
        engine = self._engine
        nbytes = min(method.COPY_BYTES[self._device_type], engine.device.properties.max_allocation)
        desc = MemoryDesc((nbytes // 4,), "f32")
        src, dst = self._random.make("src", desc), engine.empty(desc)
        copies: list[Append] = [
            lambda commands: commands.append_copy(dst, src),
            functools.partial(Reorder(engine, desc, desc).append, src=src, dst=dst),
        ]
        calls = method.rotation(2 * nbytes, self._device_type).calls
        return 2 * nbytes / min(self._seconds([copy], calls) for copy in copies)

    def _seconds(self, sets: Sequence[Append], calls: int) -> float:
        def append_batch(commands: ze.CommandList) -> None:
            for index in range(calls):
                sets[index % len(sets)](commands)

        sampler = _host_sampler if self._device_type == "cpu" else device_sampler
        return method.median_seconds(sampler(self._engine, append_batch), calls)


def _host_sampler(engine: Engine, append_batch: Append) -> Callable[[], float]:
    with engine.record() as commands:
        append_batch(commands)

    def batch() -> None:
        engine.execute(commands)
        engine.synchronize()

    return lambda: method.host_sample(batch)


def device_sampler(engine: Engine, append_batch: Append) -> Callable[[], float]:
    """A function that runs the batch and returns its seconds on the device's clock."""
    events = ze.EventPool(engine.context, 2, timestamps=True)
    start, end = events.event(), events.event()
    with engine.record() as commands:
        # While the device works through this first batch, the host gets ahead of it.
        append_batch(commands)
        commands.append_barrier(signal=start)
        append_batch(commands)
        commands.append_barrier(signal=end)

    def sample() -> float:
        engine.execute(commands)
        engine.synchronize()
        nanoseconds = end.timestamps().ns_since(start.timestamps())
        start.reset()
        end.reset()
        return nanoseconds / 1e9

    return sample
