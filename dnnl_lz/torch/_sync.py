"""Batch normalization over the joint batch of a process group, with one all-reduce a pass."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

from .. import post_ops
from . import _batch_norm, _obstacles, _runtime, _tensors
from ._autograd import differentiate, kernels_can_pull_back
from ._batch_norm import BatchNorm, relu_state, through_relu
from ._cache import cached
from ._leases import end_leases
from ._tensors import as_float


@cached
def _adder(eps: float, *place: Any) -> _runtime.Step:
    """A batch norm with given statistics that adds its result to `dst`."""
    flags: dict[str, Any] = dict.fromkeys(("use_global_stats", "use_scale", "use_shift"), True)
    return _batch_norm.plan(*place, eps=eps, post_ops=[post_ops.Sum(1.0)], **flags).forward


def has_peers(group: Any) -> bool:
    """Whether other ranks share the batch."""
    return dist.is_available() and dist.is_initialized() and dist.get_world_size(group) > 1


class _AllReduce(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, values: Tensor, group: Any) -> Tensor:
        ctx.group = group
        total = values.clone(memory_format=torch.contiguous_format)
        dist.all_reduce(total, group=group)
        return total

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
        return _all_reduce(gradient, ctx.group), None

    @staticmethod
    def jvp(ctx: Any, tangent: Tensor, _: Any) -> Any:
        return _all_reduce(tangent, ctx.group)


_all_reduce: Any = _AllReduce.apply


def _pool_statistics(
    count: int, mean: Tensor, variance: Tensor, group: Any
) -> tuple[Tensor, Tensor, Tensor]:
    """The joint count, mean and variance. In float64, the squared mean cancels harmlessly."""
    if _tensors.may_lack_float64(mean):
        return _pool_by_rank(count, mean, variance, group)
    mean = mean.double()
    moments = torch.cat([mean.new_ones(1), mean, torch.addcmul(variance.double(), mean, mean)])
    totals = _all_reduce(moments * count, group)
    mean, square = (totals[1:] / totals[0].clamp(min=1)).chunk(2)
    return totals[0], mean, torch.addcmul(square, mean, mean, value=-1).clamp(min=0)


def _pool_by_rank(
    count: int, mean: Tensor, variance: Tensor, group: Any
) -> tuple[Tensor, Tensor, Tensor]:
    """The same with nothing that cancels, at the price of a row for each rank in the all-reduce."""
    rank, ranks = dist.get_rank(group), dist.get_world_size(group)
    own = torch.cat([mean.new_full((1,), count), mean, variance])
    rows = _all_reduce(torch.nn.functional.pad(own[None], (0, 0, rank, ranks - 1 - rank)), group)
    counts, means, variances = rows.split([1, len(mean), len(mean)], dim=1)
    total = counts.sum()
    shares = counts / total.clamp(min=1)
    mean = (shares * means).sum(0)
    offsets = means - mean
    return total, mean, (shares * variances + shares * offsets * offsets).sum(0)


def _count(src: Tensor) -> int:
    return src.numel() // src.shape[1]


class _SyncBatchNorm(torch.autograd.Function):
    """A rank with an empty batch launches nothing, but takes part in each all-reduce."""

    @staticmethod
    def forward(ctx: Any, src: Tensor, *inputs: Any) -> Tensor:
        scale, shift, addend, ctx.eps, relu, ctx.group, update = inputs
        ctx.add, ctx.channels_last = addend is not None, _tensors.is_channels_last(src)
        zeros = src.new_zeros(src.shape[1], dtype=torch.float32)
        local: Sequence[Tensor] = [zeros, zeros]
        if src.numel():
            options = ctx.eps, False, True, ctx.channels_last
            local = BatchNorm.run(False, src, None, None, None, None, None, *options)[1:]
        count, mean, variance = _pool_statistics(_count(src), local[0], local[1], ctx.group)
        mean, variance = mean.float(), variance.float()
        update(count, mean, variance)
        outputs: Sequence[Tensor] = [torch.empty_like(src), src.new_empty(0, dtype=torch.uint8)]
        if src.numel():
            options = ctx.eps, relu, True, ctx.channels_last
            outputs = BatchNorm.run(False, src, scale, shift, addend, mean, variance, *options)
        state = relu_state(src, outputs, relu)
        ctx.save_for_backward(src, scale, shift, count, mean, variance, *state)
        return outputs[0]

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        src, scale, shift, *_, dst = saved = ctx.saved_tensors
        if not kernels_can_pull_back(gradient, saved[:-1]):
            gradient = through_relu(gradient, None, dst)[0]
            layer = functools.partial(_by_pytorch, eps=ctx.eps, group=ctx.group)
            found = [*differentiate(layer, (src, scale, shift), gradient), gradient]
        else:
            found = list(_gradients(ctx, gradient, saved))
        needed = zip(found, ctx.needs_input_grad, strict=False)
        return (*[value if is_needed else None for value, is_needed in needed], *[None] * 4)


def _gradients(ctx: Any, gradient: Tensor, saved: Sequence[Any]) -> list[Tensor]:
    """First as if the statistics were constants, then their share, which all ranks add up."""
    src, scale, _, count, mean, variance, mask, dst = saved
    gradient, mask = through_relu(gradient, mask, dst)
    adds = ctx.add and mask is not None
    scale = torch.ones_like(mean) if scale is None else scale
    found = [gradient, torch.zeros_like(mean), torch.zeros_like(mean), gradient]
    if src.numel():
        options = ctx.eps, True, True, adds, ctx.channels_last
        found = BatchNorm.backward(gradient, src, scale, mean, variance, mask, *options)
    totals = _all_reduce(torch.stack(found[1:3]), ctx.group)
    if src.numel():
        factor = scale * torch.rsqrt(variance + ctx.eps) / -count.float()
        _adder(ctx.eps, src.device, src.shape, src.dtype, ctx.channels_last)(
            src=_tensors.dense(src, ctx.channels_last),
            mean=mean,
            variance=variance,
            scale=totals[0] * factor,
            shift=totals[1] * factor,
            dst=found[0],
        )
    return found if adds else [*found[:3], gradient]


def _by_pytorch(
    src: Tensor,
    scale: Tensor | None,
    shift: Tensor | None,
    eps: float,
    group: Any,
    update: Any = None,
) -> Tensor:
    """The same from PyTorch's operators, whose own layer does not run on the CPU."""
    axes, shape = [0, *range(2, src.ndim)], [-1] + [1] * (src.ndim - 2)
    wide = src.to(torch.promote_types(src.dtype, torch.float32))
    divisor = max(_count(src), 1)
    mean = wide.sum(axes) / divisor
    variance = (wide - mean.view(shape)).square().sum(axes) / divisor
    count, mean, variance = _pool_statistics(_count(src), mean, variance, group)
    mean, variance = mean.to(wide.dtype), variance.to(wide.dtype)
    if update is not None:
        update(count, mean, variance)
    dst = (wide - mean.view(shape)) * torch.rsqrt(variance + eps).view(shape)
    dst = dst if scale is None else dst * scale.view(shape)
    dst = dst if shift is None else dst + shift.view(shape)
    return dst.to(src.dtype)


def obstacle(src: Tensor, vectors: Sequence[Tensor | None], eps: float) -> str | None:
    """Why PyTorch's operators must do the work. All ranks must agree, whatever their batch."""
    sample = src if src.numel() else src.new_empty([1] * src.ndim)
    reason = _obstacles.obstacle(sample, _batch_norm.RANKS)
    return reason or _batch_norm.parameter_obstacle(src, eps, vectors)


@torch.compiler.disable  # type: ignore[untyped-decorator]
def normalize(
    src: Tensor,
    vectors: Sequence[Tensor | None],
    factor: float | Tensor,
    eps: float,
    addend: Tensor | None,
    relu: bool,
    group: Any,
) -> Tensor:
    """One training step's batch norm. `addend` and `relu` need there to be no `obstacle`."""
    weight, bias, *running = vectors
    update = functools.partial(_update, running, factor)
    if obstacle(src, vectors, eps) is not None:
        return _by_pytorch(src, weight, bias, eps, group, update)
    apply: Any = _SyncBatchNorm.apply
    dst: Tensor = apply(
        src, as_float(weight), as_float(bias), addend, float(eps), relu, group, update
    )
    return dst


def _update(running: Sequence[Any], factor: float | Tensor, *statistics: Tensor) -> None:
    """It runs before the layer's last save, at which a checkpoint's second run stops."""
    count, mean, variance = (value.detach() for value in statistics)
    if running[0] is not None and running[1] is not None:
        # The count stays on the device. Too small a batch leaves the statistics as they are.
        take = factor * (count > 1).to(count.dtype)
        unbiased = variance * count / (count - 1).clamp(min=1)
        for old, batch in zip(running, (mean, unbiased), strict=True):
            old.data.copy_((1 - take) * old.data.to(batch.dtype) + take * batch)
        end_leases(running)
