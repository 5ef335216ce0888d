"""Time dnnl_lz and both peers on a CPU, case by case: python -m benchmarks.run_in_turns FOLDER.

A shared machine's bandwidth can change twofold within a minute. So the libraries take turns at each
case, and our large copy is timed beside it. Each has its own process, which is stopped while
another runs, as its threads would spin. DNNL_LZ_ONEDNN names oneDNN's library.
"""

from __future__ import annotations

import argparse
import contextlib
import functools
import math
import multiprocessing
import os
import signal
from collections.abc import Callable, Mapping
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeVar
from unittest import mock

from dnnl_lz._timing import device
from dnnl_lz.bench import harness, options
from dnnl_lz.bench.operation import Case
from dnnl_lz.bench.results import Result, ResultLog, Run
from dnnl_lz.engine import Engine

from . import run_onednn, run_pytorch
from .peers import cpu

_T = TypeVar("_T")
_ROUNDS = 3


class _Process:
    """One library's, which runs only during a call."""

    def __init__(self, stack: contextlib.ExitStack, environment: Mapping[str, str]) -> None:
        context = multiprocessing.get_context("spawn")
        self._pool = stack.enter_context(ProcessPoolExecutor(1, context))
        with mock.patch.dict(os.environ, environment):
            self._id = self._pool.submit(os.getpid).result()
        stack.callback(os.kill, self._id, signal.SIGCONT)

    def call(self, function: Callable[..., _T], *arguments: Any) -> _T:
        os.kill(self._id, signal.SIGCONT)
        answer = self._pool.submit(function, *arguments).result()
        os.kill(self._id, signal.SIGSTOP)
        return answer


@functools.cache
def _engine() -> Engine:
    return Engine("cpu")


@functools.cache
def _copy() -> Callable[[], float]:
    return device.copy_sampler(_engine())


def _describe_ours() -> Run:
    return harness.Harness(_engine(), []).describe()


def _measure_ours(case: Case) -> Result:
    (result,) = harness.Harness(_engine(), [case]).results()
    return replace(result, copy_bandwidth=_copy()())


def _describe_pytorch() -> Run:
    run_pytorch.in_worker("start", "cpu")
    run: Run = run_pytorch.in_worker("describe", "cpu")
    return run


def _measure_pytorch(case: Case) -> Result:
    job = case, run_pytorch.EAGER, "cpu"
    result: Result | None = run_pytorch.in_worker("prepare", *job, math.inf)
    return result or run_pytorch.in_worker("measure", *job)


def _median(results: list[Result]) -> Result:
    """A failure, if there is one."""
    failed = next((result for result in results if result.error), None)
    return failed or sorted(results, key=lambda result: result.seconds or 0)[len(results) // 2]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="gets a JSON file for each library")
    parser.add_argument(
        "--rounds",
        type=int,
        default=_ROUNDS,
        choices=range(1, 10, 2),
        help=f"turns at each case, of which the median is kept (default: {_ROUNDS})",
    )
    parser.add_argument("--update", action="store_true", help="keep the folder's other cases")
    options.add_selection_options(parser)
    args = parser.parse_intermixed_args()
    # The stopped processes would otherwise stay.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with contextlib.ExitStack() as stack:
        turns = []
        try:
            cases = options.chosen_cases(args, "cpu", cpu.matrix_instructions())
            args.folder.mkdir(parents=True, exist_ok=True)
            for name, environment, describe, measure in (
                ("dnnl_lz", {}, _describe_ours, _measure_ours),
                ("onednn", run_onednn.environment(), run_onednn.describe, run_onednn.measure),
                ("pytorch", run_pytorch.ENVIRONMENT["cpu"], _describe_pytorch, _measure_pytorch),
            ):
                own = run_pytorch.suitable(cases) if name == "pytorch" else cases
                process, path = _Process(stack, environment), args.folder / f"{name}.json"
                earlier = Run.load(path) if args.update and path.exists() else None
                log = ResultLog(process.call(describe), len(own), path, earlier)
                turns.append((own, functools.partial(process.call, measure), log))
        except (ValueError, OSError) as error:
            parser.error(str(error))
        for case in cases:
            takers = [(timer, log) for own, timer, log in turns if case in own]
            rounds = [[timer(case) for timer, _ in takers] for _ in range(args.rounds)]
            for (_, log), *results in zip(takers, *rounds, strict=True):
                log.add(_median(results))


if __name__ == "__main__":
    main()
