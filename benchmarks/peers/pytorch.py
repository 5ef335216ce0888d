"""Checks and times PyTorch on a benchmark case.

A training case runs with gradients on, so that it saves what its backward needs. A backward case
runs its forward beforehand, and times the gradients alone.
"""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np
import torch

from dnnl_lz._reference import WrongResult
from dnnl_lz._timing import method, tensors
from dnnl_lz.bench import sampling
from dnnl_lz.bench.operation import Case, Tensors, Work
from dnnl_lz.bench.overheads import REPLAYED_PRIMITIVES
from dnnl_lz.dtypes import short_name
from dnnl_lz.memory_desc import MemoryDesc

Call = Callable[[], torch.Tensor | tuple[torch.Tensor, ...]]

_DTYPES = {
    "f32": torch.float32,
    "bf16": torch.bfloat16,
    "f16": torch.float16,
    "u8": torch.uint8,
    "s8": torch.int8,
    # A byte each, until a case packs them.
    "s4": torch.int8,
}
# Eager PyTorch rounds every intermediate tensor, and should not be disqualified for it.
_SLACK = 4
_TINY_ELEMENTS = 256
# About 25 ms, in which the host can queue a whole batch.
_SLEEP_CYCLES = 50_000_000


def compiled(work: Work) -> Work:
    """The same work through torch.compile."""
    function = torch.compile(work.for_compiler or work.function, dynamic=False, fullgraph=True)
    return replace(work, function=function)


def usable(case: Case, work: Work, device: str) -> list[Work]:
    """The forms of `work` that pass the check on `device`. If none does, the last one's error."""
    functions = (work.on_a_gpu if device != "cpu" else ()) or (work.function,)
    found = []
    for function in functions:
        try:
            check(case, replace(work, function=function), device)
        except (RuntimeError, WrongResult):
            if function is functions[-1] and not found:
                raise
        else:
            found.append(replace(work, function=function))
    return found


def check(case: Case, work: Work, device: str) -> None:
    """Raise WrongResult unless `work` gives the right output, or gradient, for `case`."""
    inputs = _inputs(case, device)
    outputs = _call(case, work, inputs)()
    output = outputs if isinstance(outputs, torch.Tensor) else outputs[0]
    if output.untyped_storage().nbytes() < output.nbytes:
        raise WrongResult("the output is a broadcast view, which nobody has written")

    def fetch(name: str, *sample: Sequence[int]) -> sampling.Array:
        index = tuple(torch.tensor(positions, device=device) for positions in np.ix_(*sample))
        return inputs.get(name, output).detach()[index].cpu().double().numpy()

    main = next(case.operation.expect(case, fetch))
    sampling.check([replace(main, allowed=_SLACK * main.allowed)], fetch)


def seconds(case: Case, work: Work, device: str) -> float:
    """The time of one call, as dnnl_lz._timing.method describes it."""
    calls = [_call(case, work, _inputs(case, device))]
    wait = torch.get_device_module(device).synchronize
    rotation = method.rotation_for(
        lambda: (calls[0](), wait()), case.footprint, _device_type(device)
    )
    calls += [_call(case, work, _inputs(case, device)) for _ in range(rotation.sets - 1)]
    return _time(calls, rotation.calls, device)


def copy_bandwidth(device: str) -> float:
    """Bytes read plus written a second by a large copy or a kernel like it, whichever is faster."""
    nbytes = method.COPY_BYTES[_device_type(device)]
    src = torch.rand(nbytes // 4, device=device)
    dst = torch.empty_like(src)
    count = method.rotation(2 * nbytes, _device_type(device)).calls
    # Neither goes into a graph, where a copy becomes a slower kind of node.
    copies = (lambda: dst.copy_(src), lambda: torch.neg(src, out=dst))
    return 2 * nbytes / min(_time([copy], count, device, graph=False) for copy in copies)


def eager_overheads(device: str) -> dict[str, float]:
    """The counterpart of replaying a command list of tiny sums: the same calls, then a wait."""
    first, second, dst = torch.ones(3, _TINY_ELEMENTS, device=device)

    def batch() -> None:
        for _ in range(REPLAYED_PRIMITIVES):
            torch.add(first, second, out=dst)
        if device != "cpu":
            torch.cuda.synchronize()

    seconds = method.median_seconds(lambda: method.host_sample(batch), 1)
    return {f"{REPLAYED_PRIMITIVES} tiny sums in eager PyTorch, µs": seconds * 1e6}


def _device_type(device: str) -> str:
    return "cpu" if device == "cpu" else "gpu"


def _random(desc: MemoryDesc, device: str, *, centred: bool) -> torch.Tensor:
    flat = torch.empty(desc.size, dtype=_DTYPES[short_name(desc.dtype)], device=device)
    kind = tensors.Distribution.of(desc.dtype, centred=centred)
    if kind.limits:
        flat.random_(kind.limits[0], kind.limits[1] + 1)
    else:
        flat.normal_(kind.mean, kind.deviation)
    if kind.has_peak:
        flat[-1] = tensors.PEAK
    return flat.as_strided(desc.shape, desc.strides).detach()


def _inputs(case: Case, device: str) -> Tensors:
    inputs = {
        name: _random(desc, device, centred=name in case.operation.centred)
        for name, desc in case.inputs.items()
    }
    for name, values in case.parameters.items():
        dtype = _DTYPES[short_name(values.dtype)]
        inputs[name] = torch.from_numpy(values.astype(np.float32)).to(device, dtype)
    if (mask := case.operation.mask(case)) is not None:
        inputs["src"] += torch.from_numpy(mask).to(inputs["src"])
    return inputs


def _call(case: Case, work: Work, inputs: Tensors) -> Call:
    inputs = inputs | work.prepare(inputs)
    trained = inputs.keys() - {"diff_dst", "mask", "zeros"} if work.autograd else ()
    leaves = [tensor.requires_grad_() for name, tensor in inputs.items() if name in trained]
    if not (work.autograd and case.is_backward):
        return functools.partial(work.function, inputs)
    dst = work.function(inputs)
    return lambda: torch.autograd.grad(dst, leaves, inputs["diff_dst"], retain_graph=True)


def _time(calls: Sequence[Call], count: int, device: str, *, graph: bool = True) -> float:
    # Each set's last output stays alive, or the allocator would hand every call the same memory.
    outputs = [call() for call in calls]

    def batch() -> None:
        for index in range(count):
            outputs[index % len(calls)] = calls[index % len(calls)]()

    if device == "cpu":
        return method.median_seconds(lambda: method.host_sample(batch), count)
    replay: Callable[[], None] = batch
    lead_in: Callable[[], None] = functools.partial(torch.cuda._sleep, _SLEEP_CYCLES)
    if graph:
        try:
            replay = lead_in = _capture(batch).replay
        except RuntimeError as error:
            print(f"Timing queued launches, since a graph was refused: {error}", file=sys.stderr)
    return method.median_seconds(lambda: _device_sample(lead_in, replay), count)


def _capture(batch: Callable[[], None]) -> torch.cuda.CUDAGraph:
    """Capture on the current stream, which is where autograd runs the backward passes."""
    torch.cuda.synchronize()
    graph = torch.cuda.CUDAGraph()
    graph.capture_begin(capture_error_mode="relaxed")
    try:
        batch()
    finally:
        graph.capture_end()
    return graph


def _device_sample(lead_in: Callable[[], None], batch: Callable[[], None]) -> float:
    start, end = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
    lead_in()
    start.record()
    batch()
    end.record()
    end.synchronize()
    return float(start.elapsed_time(end)) / 1e3
