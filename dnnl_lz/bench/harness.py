"""Checks and times dnnl_lz on benchmark cases, in the way that `method` describes."""

from __future__ import annotations

import functools
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from dataclasses import replace

from .. import __version__
from .._timing import device, method, tensors
from ..engine import Engine
from ..ze.discovery import usable_cores
from . import sampling
from .operation import Case
from .results import Result, Run
from .workload import Workload

LIBRARY = "dnnl_lz"
SCALING_FACTOR = 10
_MAX_THREADS = 16


class Harness:
    """Measures `cases` on `engine`, and with `scaling` also at ten times their size."""

    def __init__(self, engine: Engine, cases: Sequence[Case], *, scaling: bool = False) -> None:
        self._engine = engine
        self._device_type = device.device_type(engine)
        self._cases = cases
        self._scaling = scaling
        self._random = tensors.RandomTensors(engine)

    def describe(self) -> Run:
        """A run without results, with our copy bandwidth measured now."""
        engine = self._engine
        threads = engine.target.compute_units if self._device_type == "cpu" else None
        software = f"{LIBRARY} {__version__}"
        bandwidth = device.copy_bandwidth(engine)
        return Run(software, engine.device.name, self._device_type, bandwidth, threads)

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
        threads = ThreadPoolExecutor(min(usable_cores(), _MAX_THREADS))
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

        def call() -> None:
            primitive(**first)
            self._engine.synchronize()

        def outputs(name: str, *sample: Sequence[int]) -> sampling.Array:
            return tensors.read(self._engine, first[name], *sample)

        call()
        sampling.check(workload.expectations, outputs)
        rotation = method.rotation_for(call, workload.case.footprint, self._device_type)
        sets = [first, *(workload.arguments() for _ in range(rotation.sets - 1))]
        appends = [functools.partial(primitive.append, **arguments) for arguments in sets]
        return device.seconds(self._engine, appends, rotation.calls)
