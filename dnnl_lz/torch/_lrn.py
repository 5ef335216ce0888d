"""Local response normalization on tensors."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from ..primitives import LRNBackward, LRNForward
from . import _obstacles, _runtime, _tensors
from ._autograd import Gradients, Kernel, Operation, Saved, differentiate, replayed
from ._cache import cached
from ._runtime import Step
from ._tensors import dense

_LARGEST = 1e9


@cached
def _step(
    backward: bool,
    device: torch.device,
    shape: Sequence[int],
    dtype: torch.dtype,
    channels_last: bool,
    **options: Any,
) -> Step:
    site = _runtime.site_of(device)
    desc = _runtime.describe(shape, dtype, channels_last)
    forward = LRNForward(site.engine, desc, convention="torch", **options)
    return Step(site, LRNBackward(forward) if backward else forward)


def _launch(src: Tensor, diff_dst: Tensor | None, *options: Any) -> list[Tensor]:
    size, alpha, beta, k, channels_last = options
    place = src.device, src.shape, src.dtype, channels_last
    step = _step(diff_dst is not None, *place, local_size=size, alpha=alpha, beta=beta, k=k)
    gradient = None if diff_dst is None else dense(diff_dst, channels_last)
    return list(step(src=dense(src, channels_last), diff_dst=gradient).values())


class LRN(Operation, name="lrn"):
    """Across channels, with PyTorch's window."""

    fake_forward = fake_backward = staticmethod(_tensors.fake_like_input)

    @staticmethod
    def forward(
        src: Tensor, size: int, alpha: float, beta: float, k: float, channels_last: bool
    ) -> list[Tensor]:
        return _launch(src, None, size, alpha, beta, k, channels_last)

    @staticmethod
    def backward(
        src: Tensor,
        diff_dst: Tensor,
        size: int,
        alpha: float,
        beta: float,
        k: float,
        channels_last: bool,
    ) -> list[Tensor]:
        return _launch(src, diff_dst, size, alpha, beta, k, channels_last)

    @staticmethod
    def save(ctx: Any, inputs: Sequence[Any], outputs: Sequence[Tensor]) -> None:
        ctx.save_for_backward(inputs[0])
        ctx.options = inputs[1:]

    @staticmethod
    def gradients(ctx: Any, saved: Saved, gradient: Tensor, backward: Kernel) -> Gradients:
        return backward(*saved, gradient, *ctx.options)

    @staticmethod
    def gradients_by_pytorch(ctx: Any, saved: Saved, gradient: Tensor) -> Gradients:
        def layer(src: Tensor) -> Tensor:
            wide = torch.nn.functional.local_response_norm(src.float(), *ctx.options[:-1])
            return wide.to(src.dtype)

        return differentiate(layer, saved, gradient)


@replayed
def normalize(src: Any, size: Any, alpha: Any, beta: Any, k: Any) -> Tensor | str:
    """The result, or why PyTorch must compute it."""
    if reason := _obstacles.obstacle(src, (3, 4, 5)):
        return reason
    usual = _obstacles.is_integer(size, 1, _LARGEST)
    for value in (alpha, beta, k):
        usual = usual and _obstacles.is_number(value, -_LARGEST, _LARGEST)
    if not usual:
        return "an option is out of range"
    # Autocast gives float32 in PyTorch: through pow on a GPU, and through avg_pool3d on the CPU.
    if torch.is_autocast_enabled(src.device.type) and (not src.is_cpu or src.ndim > 3):
        src = src.float()
    options = size, float(alpha), float(beta), float(k), _tensors.is_channels_last(src)
    return LRN.run(_tensors.needs_gradient(src), src, *options)[0]
