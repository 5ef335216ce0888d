"""Time PyTorch on the cases of dnnl-lz bench: python -m benchmarks.run_pytorch --json FILE.

Worker processes first compile and check all cases side by side. Then, with the others idle, each
times its own cases, one at a time.
"""

from __future__ import annotations

import argparse
import contextlib
import multiprocessing
import os
import sys
import time
from concurrent.futures import Future, ProcessPoolExecutor, wait
from dataclasses import dataclass
from typing import Any

from dnnl_lz.bench import options
from dnnl_lz.bench.operation import Case
from dnnl_lz.bench.results import Result, ResultLog, Run

from .peers import cpu

EAGER = "PyTorch eager"
_MAX_WORKERS = 16
_PROGRESS_SECONDS = 10
ENVIRONMENT = {
    "cuda": {"TORCHINDUCTOR_COMPILE_THREADS": "1", "OMP_NUM_THREADS": "1"},
    # PyTorch allocates each output. These keep freed memory mapped, and in huge pages like the
    # other libraries', so that page faults do not count against it.
    "cpu": {
        "MALLOC_MMAP_MAX_": "0",
        "MALLOC_TRIM_THRESHOLD_": str(1 << 40),
        "GLIBC_TUNABLES": "glibc.malloc.hugetlb=1",
    },
}


@dataclass(frozen=True)
class _Job:
    case: Case
    library: str
    worker: ProcessPoolExecutor
    prepared: Future[Any]


def main() -> None:
    parser = _parser()
    args = parser.parse_args()
    try:
        cases = options.chosen_cases(args, args.device, cpu.matrix_instructions())
        earlier = options.earlier_run(args)
    except ValueError as error:
        parser.error(str(error))
    cases = suitable(cases)
    device = "cpu" if args.device == "cpu" else "cuda"
    compiled = device == "cuda" if args.compile is None else args.compile
    libraries = [EAGER, "torch.compile"] if compiled else [EAGER]
    count = args.workers or (min(cpu.threads(), _MAX_WORKERS) if device == "cuda" else 1)
    os.environ.update(ENVIRONMENT[device])

    with contextlib.ExitStack() as stack:
        workers = [_start_worker(stack, device) for _ in range(max(count, 1))]
        jobs = _prepare(cases, libraries, workers, device, time.time() + args.compile_seconds)
        run = _describe(workers, device)
        print(f"{run.software} on {run.device} copies {run.copy_bandwidth / 1e9:.1f} GB/s")
        log = ResultLog(run, len(jobs), args.json, earlier, best=args.best)
        for job in jobs:
            log.add(_measure(job, device))
    print(f"Timed {sum(result.error is None for result in run.results)} of {len(run.results)}")


def suitable(cases: list[Case]) -> list[Case]:
    """PyTorch has no blocked layouts."""
    return [case for case in cases if case.layout != "nChw16c"]


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=__doc__)
    options.add_case_options(parser)
    parser.add_argument("--device", choices=("cpu", "gpu"), required=True)
    parser.add_argument(
        "--compile",
        action=argparse.BooleanOptionalAction,
        help="time torch.compile as well (default: on a GPU)",
    )
    parser.add_argument(
        "--compile-seconds",
        type=float,
        default=100,
        metavar="S",
        help="start no compilation after this long; the rest fail (default: 100)",
    )
    parser.add_argument(
        "--workers", type=int, help="processes (default: up to 16 on a GPU, else 1)"
    )
    return parser


def in_worker(function: str, *args: Any) -> Any:
    """Only the workers import PyTorch, and only once their environment is set."""
    from .peers import pytorch_worker

    return getattr(pytorch_worker, function)(*args)


def _submit(worker: ProcessPoolExecutor, function: str, *args: Any) -> Future[Any]:
    return worker.submit(in_worker, function, *args)


def _start_worker(stack: contextlib.ExitStack, device: str) -> ProcessPoolExecutor:
    context = multiprocessing.get_context("spawn")
    worker = ProcessPoolExecutor(1, context, in_worker, ("start", device))
    stack.callback(worker.shutdown, wait=False, cancel_futures=True)
    return worker


def _prepare(
    cases: list[Case],
    libraries: list[str],
    workers: list[ProcessPoolExecutor],
    device: str,
    deadline: float,
) -> list[_Job]:
    """Deal the cases out to the workers, and wait until all are compiled and checked."""
    jobs = []
    for index, case in enumerate(cases):
        worker = workers[index % len(workers)]
        for library in libraries if case.operation.suits_a_compiler() else libraries[:1]:
            prepared = _submit(worker, "prepare", case, library, device, deadline)
            jobs.append(_Job(case, library, worker, prepared))
    while pending := wait([job.prepared for job in jobs], _PROGRESS_SECONDS).not_done:
        print(f"Prepared {len(jobs) - len(pending)} of {len(jobs)}", file=sys.stderr, flush=True)
    return jobs


def _describe(workers: list[ProcessPoolExecutor], device: str) -> Run:
    for worker in workers:
        try:
            run: Run = _submit(worker, "describe", device).result()
        except Exception as error:
            print(f"A worker has failed: {error}", file=sys.stderr)
        else:
            return run
    sys.exit(f"PyTorch cannot run on {device}")


def _measure(job: _Job, device: str) -> Result:
    try:
        result: Result | None = job.prepared.result()
        return result or _submit(job.worker, "measure", job.case, job.library, device).result()
    except Exception as error:
        # A worker that has died takes only its own cases with it.
        return Result.failure(job.library, job.case, error)


if __name__ == "__main__":
    main()
