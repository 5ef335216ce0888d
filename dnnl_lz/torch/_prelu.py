"""PReLU on tensors."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from ..memory_desc import MAX_RANK
from ..primitives import PReLUBackward, PReLUForward
from . import _obstacles, _runtime, _tensors
from ._autograd import Gradients, Kernel, Operation, Saved, differentiate, replayed
from ._cache import cached
from ._runtime import Passes
from ._tensors import arranged_like

_RANKS = tuple(range(1, MAX_RANK + 1))


@cached
def _passes(device: torch.device, slopes: int, shape: Sequence[int], *layout: Any) -> Passes:
    dtype, strides = layout
    site = _runtime.site_of(device)
    src = _runtime.describe_strided(shape, dtype, strides)
    weights = _runtime.describe([slopes if axis == 1 else 1 for axis in range(src.ndim)], dtype)
    return Passes(site, PReLUForward(site.engine, src, weights), PReLUBackward)


def _passes_for(result: Tensor, weight: Tensor) -> Passes:
    return _passes(result.device, weight.numel(), result.shape, result.dtype, result.stride())


class PReLU(Operation, name="prelu"):
    """The result's axes lie in the order of the input's."""

    @staticmethod
    def forward(src: Tensor, weight: Tensor) -> list[Tensor]:
        dst = torch.empty_like(src)
        step = _passes_for(dst, weight).forward
        step(src=arranged_like(src, dst), weights=weight.contiguous(), dst=dst)
        return [dst]

    @staticmethod
    def fake_forward(src: Tensor, _: Tensor) -> list[Tensor]:
        return [torch.empty_like(src)]

    @staticmethod
    def backward(diff_dst: Tensor, src: Tensor, weight: Tensor) -> list[Tensor]:
        diff_src, diff_weight = PReLU.fake_backward(diff_dst, src, weight)
        _passes_for(diff_src, weight).backward(
            src=arranged_like(src, diff_src),
            weights=weight.contiguous(),
            diff_dst=arranged_like(diff_dst, diff_src),
            diff_src=diff_src,
            diff_weights=diff_weight,
        )
        return [diff_src, diff_weight]

    @staticmethod
    def fake_backward(_: Tensor, src: Tensor, weight: Tensor) -> list[Tensor]:
        return [torch.empty_like(src), weight.new_empty(weight.shape)]

    @staticmethod
    def save(ctx: Any, inputs: Sequence[Any], outputs: Sequence[Tensor]) -> None:
        ctx.save_for_backward(*inputs)

    @staticmethod
    def gradients(ctx: Any, saved: Saved, gradient: Tensor, backward: Kernel) -> Gradients:
        return backward(gradient, *saved)

    @staticmethod
    def gradients_by_pytorch(ctx: Any, saved: Saved, gradient: Tensor) -> Gradients:
        return differentiate(torch.prelu, saved, gradient)


@replayed
def activate(src: Any, weight: Any) -> Tensor | str:
    """The result, or why PyTorch must compute it."""
    if reason := _obstacles.obstacle(src, _RANKS) or _obstacles.obstacle(weight, (0, 1)):
        return reason
    if torch.is_autocast_enabled(src.device.type):
        narrow = torch.get_autocast_dtype(src.device.type)
        src, weight = src.to(narrow), weight.to(narrow)
    fits = weight.numel() == 1 or (src.ndim > 1 and weight.numel() == src.shape[1])
    if not fits or weight.dtype != src.dtype or weight.device != src.device:
        return "the weight does not suit the input"
    return PReLU.run(_tensors.needs_gradient(src, weight), src, weight)[0]
