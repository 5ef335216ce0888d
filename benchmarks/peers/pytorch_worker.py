"""One process of the PyTorch runner. It keeps the functions that it has compiled until timed."""

from __future__ import annotations

import contextlib
import gc
import time
from collections.abc import Iterator

import torch
import torch._dynamo
import torch._functorch.config

from dnnl_lz.bench.operation import Case, Work
from dnnl_lz.bench.results import Result, Run

from . import cpu, pytorch

_checked: dict[tuple[Case, str], list[Work]] = {}


def start(device: str) -> None:
    # Cases share their Python code, and each is a recompilation of it.
    torch._dynamo.config.recompile_limit = torch._dynamo.config.accumulated_recompile_limit = 1024
    # A backward that reuses its saved tensors' memory could run only once.
    torch._functorch.config.donated_buffer = False
    # f32 means f32 in every library: no TF32.
    torch.set_float32_matmul_precision("highest")
    torch.backends.cudnn.allow_tf32 = False
    if device == "cpu":
        torch.set_num_threads(cpu.threads())
    else:
        torch.set_num_threads(1)
        # The default stream cannot be captured.
        torch.cuda.set_stream(torch.cuda.Stream())


def describe(device: str) -> Run:
    """A run without results, with the copy bandwidth measured now."""
    software = f"PyTorch {torch.__version__}"
    with _releasing_memory(device):
        bandwidth = pytorch.copy_bandwidth(device)
    overheads = pytorch.eager_overheads(device)
    if device == "cpu":
        return Run(software, cpu.name(), "cpu", bandwidth, cpu.threads(), overheads=overheads)
    return Run(software, torch.cuda.get_device_name(), "gpu", bandwidth, overheads=overheads)


def prepare(case: Case, library: str, device: str, deadline: float) -> Result | None:
    """Compile and check a case. Returns the failure, if any. `deadline` is a time.time()."""
    _let_cudnn_search(False)
    with _releasing_memory(device):
        try:
            work = case.operation.pytorch(torch, case)
            if library == "torch.compile":
                if time.time() > deadline:
                    raise TimeoutError("not compiled within --compile-seconds")
                work = pytorch.compiled(work)
            _checked[case, library] = pytorch.usable(case, work, device)
        except Exception as error:
            return Result.failure(library, case, error)
    return None


def measure(case: Case, library: str, device: str) -> Result:
    """Time a case that `prepare` has passed."""
    _let_cudnn_search(True)
    with _releasing_memory(device):
        try:
            works = _checked.pop((case, library))
            if case.operation.family == "convolution" and device != "cpu":
                pytorch.check(case, works[0], device)
            seconds = min(pytorch.seconds(case, work, device) for work in works)
        except Exception as error:
            return Result.failure(library, case, error)
    return Result.of(library, case, seconds=seconds)


def _let_cudnn_search(is_alone: bool) -> None:
    """cuDNN picks a convolution by timing, which other processes on the GPU would disturb.

    PyTorch remembers each pick, but apart for each value of `deterministic`. So what was picked
    without a search is not timed.
    """
    torch.backends.cudnn.benchmark = is_alone
    torch.backends.cudnn.deterministic = not is_alone


@contextlib.contextmanager
def _releasing_memory(device: str) -> Iterator[None]:
    """Many processes share the GPU, so none may sit on cached memory."""
    try:
        yield
    finally:
        gc.collect()
        # What survives is the compiler's; scanning it again would cost more than timing a case.
        gc.freeze()
        if device != "cpu":
            torch.cuda.empty_cache()
