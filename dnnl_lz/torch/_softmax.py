"""Softmax and log-softmax on tensors."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from ..primitives import SoftmaxBackward, SoftmaxForward
from . import _obstacles, _runtime, _tensors
from ._autograd import Gradients, Kernel, Operation, Saved, replayed
from ._cache import cached
from ._runtime import FLOATS, Passes


@cached
def _passes(device: torch.device, shape: Sequence[int], axis: int, *options: Any) -> Passes:
    log, src_dtype, dst_dtype = options
    site = _runtime.site_of(device)
    merged = math.prod(shape[:axis]), shape[axis], math.prod(shape[axis + 1 :])
    src = _runtime.describe(merged, src_dtype)
    forward = SoftmaxForward(site.engine, src, axis=1, log=log, dst_dtype=FLOATS[dst_dtype])
    return Passes(site, forward, SoftmaxBackward)


def _new(model: Tensor, *inputs: Any) -> list[Tensor]:
    return [model.new_empty(model.shape, dtype=inputs[-1])]


class Softmax(Operation, name="softmax"):
    """Results are contiguous, as PyTorch's are. `dtype` is the type of each pass's result."""

    fake_forward = fake_backward = staticmethod(_new)

    @staticmethod
    def forward(src: Tensor, axis: int, log: bool, dtype: torch.dtype) -> list[Tensor]:
        step = _passes(src.device, src.shape, axis, log, src.dtype, dtype).forward
        return list(step(src=src.contiguous(), dst=_new(src, dtype)[0]).values())

    @staticmethod
    def backward(
        diff_dst: Tensor, dst: Tensor, axis: int, log: bool, dtype: torch.dtype
    ) -> list[Tensor]:
        step = _passes(diff_dst.device, diff_dst.shape, axis, log, dtype, diff_dst.dtype).backward
        diff_src = _new(diff_dst, dtype)[0]
        step(dst=dst.contiguous(), diff_dst=diff_dst.contiguous(), diff_src=diff_src)
        return [diff_src]

    @staticmethod
    def save(ctx: Any, inputs: Sequence[Any], outputs: Sequence[Tensor]) -> None:
        src, axis, log, _ = inputs
        ctx.options = axis, log, src.dtype
        ctx.save_for_backward(outputs[0])

    @staticmethod
    def gradients(ctx: Any, saved: Saved, gradient: Tensor, backward: Kernel) -> Gradients:
        return backward(gradient, *saved, *ctx.options)

    @staticmethod
    def gradients_by_pytorch(ctx: Any, saved: Saved, gradient: Tensor) -> Gradients:
        (dst,), (axis, log, dtype) = saved, ctx.options
        backward = torch._log_softmax_backward_data if log else torch._softmax_backward_data
        return [backward(gradient, dst, axis, dst.dtype).to(dtype)]


def refusal(dim: Any) -> str | None:
    """PyTorch guesses a missing `dim`, and warns."""
    return None if _obstacles.is_integer(dim) else "dim is not given as an integer"


@replayed
def normalize(src: Any, dim: Any, log: bool, dtype: Any = None) -> Tensor | str:
    """The result, or why PyTorch must compute it."""
    if reason := refusal(dim) or _obstacles.obstacle(src):
        return reason
    if not -src.ndim <= dim < src.ndim:
        return "dim is out of range"
    if dtype is None:
        dtype = torch.float32 if _tensors.in_gpu_autocast(src) else src.dtype
    elif not (isinstance(dtype, torch.dtype) and dtype in FLOATS):
        return f"{dtype} is not supported"
    # PyTorch converts the input first, which only matters if that rounds it.
    src = src if dtype == torch.float32 else src.to(dtype)
    return Softmax.run(_tensors.needs_gradient(src), src, dim % src.ndim, log, dtype)[0]
