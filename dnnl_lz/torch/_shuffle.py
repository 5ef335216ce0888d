"""Channel shuffle on tensors."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from ..primitives import ShuffleForward
from . import _obstacles, _runtime, _tensors
from ._autograd import Gradients, Kernel, Operation, Saved, replayed
from ._cache import cached
from ._runtime import Step
from ._tensors import dense


@cached
def _step(device: torch.device, shape: Sequence[int], dtype: torch.dtype, *options: Any) -> Step:
    groups, channels_last = options
    site, src = _runtime.site_of(device), _runtime.describe(shape, dtype, channels_last)
    return Step(site, ShuffleForward(site.engine, src, shape[1] // groups))


def _shuffle(src: Tensor, groups: int, channels_last: bool) -> list[Tensor]:
    step = _step(src.device, src.shape, src.dtype, groups, channels_last)
    return [step(src=dense(src, channels_last))["dst"]]


class Shuffle(Operation, name="shuffle"):
    """A shuffle is undone by one that swaps the number of groups with their size."""

    forward = backward = staticmethod(_shuffle)
    fake_forward = fake_backward = staticmethod(_tensors.fake_like_input)

    @staticmethod
    def save(ctx: Any, inputs: Sequence[Any], outputs: Sequence[Tensor]) -> None:
        _, ctx.groups, ctx.channels_last = inputs

    @staticmethod
    def gradients(ctx: Any, saved: Saved, gradient: Tensor, backward: Kernel) -> Gradients:
        return backward(gradient, gradient.shape[1] // ctx.groups, ctx.channels_last)

    @staticmethod
    def gradients_by_pytorch(ctx: Any, saved: Saved, gradient: Tensor) -> Gradients:
        return [torch.channel_shuffle(gradient, gradient.shape[1] // ctx.groups)]


@replayed
def shuffle(src: Any, groups: Any) -> Tensor | str:
    """The result, or why PyTorch must compute it."""
    if reason := _obstacles.obstacle(src, (3, 4, 5)):
        return reason
    if not _obstacles.is_integer(groups, 1) or src.shape[1] % groups:
        return "groups does not divide the channels"
    return Shuffle.run(_tensors.needs_gradient(src), src, groups, _tensors.is_channels_last(src))[0]
