"""The benchmark cases as a PyTorch user writes them, checked and timed.

A training case runs with gradients on, so that it saves what its backward needs. A backward case
runs its forward beforehand, and times autograd alone.
"""

from __future__ import annotations

import functools
import math
import sys
from collections.abc import Callable, Sequence
from dataclasses import replace

import torch
import torch.nn.functional as F

from dnnl_lz.bench import method, reference
from dnnl_lz.bench.cases import LRN, BatchNorm, Case, Pooling, Reduction, Reorder, Shape, Sum
from dnnl_lz.bench.overheads import REPLAYED_PRIMITIVES

Tensors = dict[str, torch.Tensor]
Function = Callable[[Tensors], torch.Tensor]
Call = Callable[[], torch.Tensor]

_DTYPES = {"f32": torch.float32, "bf16": torch.bfloat16, "f16": torch.float16}
_FORMATS = {"nchw": torch.contiguous_format, "nhwc": torch.channels_last}
_TRAINING_MODES = ("training", "add-relu", "backward")
# Eager PyTorch rounds every intermediate tensor, and should not be disqualified for it.
_SLACK = 4
_TINY_ELEMENTS = 256
# About 25 ms, in which the host can queue a whole batch.
_SLEEP_CYCLES = 50_000_000


def forward_function(case: Case) -> Function:
    """The forward pass of `case`, from its named inputs to its output."""
    match case.operation:
        case LRN(size=size, alpha=alpha, beta=beta, k=k):
            return lambda t: F.local_response_norm(t["src"], size, alpha, beta, k)
        case BatchNorm() as operation:
            return _batch_norm(operation)
        case Pooling() as operation:
            return _pooling(operation, case)
        case Reduction(algorithm=algorithm, axes=axes):
            reduce = {"mean": torch.mean, "sum": torch.sum, "max": torch.amax}.get(algorithm, _norm)
            return lambda t: reduce(t["src"], dim=axes, keepdim=True)
        case Sum(count=count):
            return _sum([f"src{index}" for index in range(count)])
        case Reorder(change="layout"):
            memory_format = _FORMATS[case.dst_layout]
            return lambda t: t["src"].contiguous(memory_format=memory_format)
        case _:
            return lambda t: t["src"].to(torch.bfloat16)


def check(case: Case, function: Function, device: str) -> None:
    """Raise WrongResult unless `function` gives the right output, or gradient, for `case`."""
    inputs = _inputs(case, device)
    output = _call(case, function, inputs)()
    if output.untyped_storage().nbytes() < output.nbytes:
        raise reference.WrongResult("the output is a broadcast view, which nobody has written")

    def fetch(name: str, images: Sequence[int], channels: Sequence[int]) -> reference.Array:
        tensor = inputs.get(name, output).detach()
        rows = torch.tensor(list(images), device=device)[:, None]
        return tensor[rows, torch.tensor(list(channels), device=device)].cpu().double().numpy()

    main = reference.expect(case, fetch)[0]
    reference.check([replace(main, allowed=_SLACK * main.allowed)], fetch)


def seconds(case: Case, function: Function, device: str) -> float:
    """The time of one call, as dnnl_lz.bench.method describes it."""
    rotation = method.rotation(case.footprint, _device_type(device))
    calls = [_call(case, function, _inputs(case, device)) for _ in range(rotation.sets)]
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


def _batch_norm(operation: BatchNorm) -> Function:
    training, add_relu = operation.mode != "inference", operation.mode == "add-relu"
    eps = operation.eps

    def normalize(t: Tensors) -> torch.Tensor:
        mean, variance = (None, None) if training else (t["mean"], t["variance"])
        dst = F.batch_norm(t["src"], mean, variance, t["scale"], t["shift"], training, eps=eps)
        return dst.add_(t["addend"]).relu_() if add_relu else dst

    return normalize


def _pooling(operation: Pooling, case: Case) -> Function:
    if operation.kernel is not None:
        window = (operation.kernel, operation.stride, operation.padding)
        maximum = F.max_pool3d if len(case.shape) == 5 else F.max_pool2d
        pool = maximum if operation.algorithm == "max" else F.avg_pool2d
        return lambda t: pool(t["src"], *window)
    if operation.algorithm != "max":
        return lambda t: F.adaptive_avg_pool2d(t["src"], 1)
    if case.is_backward:
        return lambda t: F.adaptive_max_pool2d(t["src"], 1)
    # Faster than the pooling function, which also finds indices; but its gradient splits ties.
    return lambda t: t["src"].amax((2, 3), keepdim=True)


def _norm(src: torch.Tensor, dim: Shape, keepdim: bool) -> torch.Tensor:
    if src.is_cuda:
        return torch.linalg.vector_norm(src, dim=dim, keepdim=keepdim)
    # On a CPU, vector_norm over an outer axis is many times slower than this.
    return src.square().sum(dim, keepdim).sqrt_()


def _sum(names: list[str]) -> Function:
    def add(t: Tensors) -> torch.Tensor:
        total = t[names[0]] + t[names[1]]
        for name in names[2:]:
            total += t[name]
        return total

    return add


def _random(shape: Shape, case: Case, device: str) -> torch.Tensor:
    flat = torch.empty(math.prod(shape), dtype=_DTYPES[case.dtype], device=device)
    flat.normal_(reference.MEAN)[-1] = reference.PEAK
    if case.layout == "nchw":
        return flat.view(shape)
    return flat.view(shape[0], *shape[2:], shape[1]).movedim(-1, 1).detach()


def _inputs(case: Case, device: str) -> Tensors:
    inputs = {name: _random(shape, case, device) for name, shape in case.tensor_inputs.items()}
    for name in case.channel_inputs:
        inputs[name] = torch.from_numpy(reference.channel_values(name, case.shape[1])).to(device)
    if getattr(case.operation, "mode", None) in _TRAINING_MODES:
        for name in inputs.keys() - {"diff_dst"}:
            inputs[name].requires_grad_()
    return inputs


def _call(case: Case, function: Function, inputs: Tensors) -> Call:
    if not case.is_backward:
        return functools.partial(function, inputs)
    dst = function(inputs)
    leaves = [tensor for tensor in inputs.values() if tensor.requires_grad]
    return lambda: torch.autograd.grad(dst, leaves, inputs["diff_dst"], retain_graph=True)[0]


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
