"""PyTorch's Intel GPUs: their SYCL queues, and the check that comes before any layer runs there."""

from __future__ import annotations

from collections.abc import Callable

import torch
from torch import Tensor

from .._runtime import sycl, sycl_queue
from ..engine import Engine
from ..memory_desc import MemoryDesc
from ..primitives import EltwiseForward, Primitive

CAPTURING = "an XPU graph is being captured"


def library() -> sycl.Library:
    """The SYCL that PyTorch uses."""
    return sycl.Library(torch._C.__file__)


def current_queue(index: int | None) -> int:
    """The address of the sycl::queue that is a device's current stream."""
    queue: int = torch._C._xpu_getCurrentRawStream(index)  # type: ignore[arg-type]
    return queue


def is_capturing() -> bool:
    """Whether the current stream records a graph, which would miss our kernels."""
    # Older versions of PyTorch have no such graphs.
    ask = getattr(torch.xpu, "is_current_stream_capturing", None)
    return ask is not None and bool(ask())


def open_engine(index: int | None) -> Engine:
    """An engine in the context of PyTorch's memory, whose tensors may have any size."""
    device, context = sycl_queue.locate(library(), current_queue(index))
    return Engine(device, context=context, large_buffers=True)


def shared_queue(engine: Engine, queue: int) -> sycl_queue.SharedQueue:
    """The order of one of PyTorch's streams."""
    return sycl_queue.SharedQueue(library(), queue, engine.context, engine.device)


def disagreement(
    device: torch.device, engine: Engine, run: Callable[[Primitive, list[Tensor]], None]
) -> str | None:
    """How a kernel that `run` places between two of PyTorch's differs from PyTorch's own."""
    values = torch.linspace(-4, 4, 4099, dtype=torch.float32, device="cpu")
    tanh = EltwiseForward(engine, MemoryDesc(values.shape, "float32"), "tanh")
    src = values.to(device)
    # The first round also compiles, which hides any race.
    for factor in (0.5, 2.0):
        dst = torch.full_like(src, torch.nan)
        run(tanh, [src * factor, dst])
        # The CPU's result, since a device that computes nothing would agree with itself.
        error = ((-dst).cpu() + torch.tanh(values * factor)).abs().max().item()
        if not error <= 1e-5:
            return f"a trial kernel on {device} differs from PyTorch's result by {error:.2g}"
    return None
