"""The operators that `pairing` puts into graphs, as they run outside a segment.

Each `order` is that of the axes of a result, which its readers were traced with.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

Order = Sequence[int]
_ours = torch.ops.dnnl_lz


def attention(*arguments: Any) -> tuple[Tensor, Tensor]:
    """From query, key, value, mask, scale, is_causal and order: the result and a workspace."""
    dst, workspace = _ours.attention(*arguments[:-1], True)
    return _arranged(dst, arguments[-1]), workspace


def attention_backward(
    gradient: Tensor, dst: Tensor, workspace: Tensor, *arguments: Any
) -> tuple[Tensor, ...]:
    """The gradients of query, key and value. `arguments` are as above, with three orders."""
    *tensors, scale, is_causal, orders = arguments
    found = _ours.attention_backward(*tensors, dst, workspace, gradient, scale, is_causal)
    return tuple(map(_arranged, found, orders))


def batch_norm_relu(
    x: Tensor,
    weight: Tensor,
    bias: Tensor,
    running_mean: Tensor,
    running_variance: Tensor,
    addend: Tensor | None,
    momentum: float,
    eps: float,
    channels_last: bool,
    order: Order,
) -> tuple[Tensor, ...]:
    """The result, the batch's mean and variance, the new running ones, and the ReLU's mask."""
    dst, mean, variance, mask = _ours.batch_norm(
        x, weight.float(), bias.float(), addend, None, None, eps, True, True, channels_last
    )
    count = x.numel() // x.shape[1]
    pairs = (running_mean, mean), (running_variance, variance * count / (count - 1))
    running = [torch.lerp(old.float(), new, momentum).to(old.dtype) for old, new in pairs]
    return _arranged(dst, order), mean, variance, *running, mask


def batch_norm_relu_backward(
    gradient: Tensor,
    x: Tensor,
    weight: Tensor,
    mean: Tensor,
    variance: Tensor,
    mask: Tensor,
    adds: bool,
    eps: float,
    channels_last: bool,
    orders: Sequence[Order],
) -> tuple[Tensor, ...]:
    """The gradients of x, weight and bias, and if it `adds`, of the addend."""
    of_x, of_weight, of_bias, *of_addend = _ours.batch_norm_backward(
        gradient, x, weight.float(), mean, variance, mask, eps, False, True, adds, channels_last
    )
    vectors = of_weight.to(weight.dtype), of_bias.to(weight.dtype)
    return _arranged(of_x, orders[0]), *vectors, *map(_arranged, of_addend, orders[1:])


def max_pool_backward(gradient: Tensor, x: Tensor, *options: Any) -> Tensor:
    """The gradient of `x`, from kernel, stride, padding, dilation, ceil_mode, axes and order."""
    *window, axes, order = options
    name = f"max_pool{axes}d_with_indices"
    indices = getattr(torch.ops.aten, name)(x, *window)[1]
    backward = getattr(torch.ops.aten, f"{name}_backward")
    return _arranged(backward(gradient, x, *window, indices), order)


def _arranged(x: Tensor, order: Order) -> Tensor:
    if x.permute(*order).is_contiguous():
        return x
    return torch.empty_permuted(x.shape, list(order), dtype=x.dtype, device=x.device).copy_(x)
