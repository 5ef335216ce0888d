"""Batch normalization on tensors, alone or fused with an add and a ReLU."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch._functorch.pyfunctorch import temporarily_clear_interpreter_stack

from ..primitives import BatchNormBackward, BatchNormForward, Sum
from . import _context, _obstacles, _runtime, _tensors
from ._autograd import Gradients, Kernel, Operation, Saved, differentiate, eager_function, replayed
from ._cache import cached, counted
from ._leases import end_leases
from ._runtime import Passes, in_order, type_name
from ._tensors import contiguous, dense

RANKS = (2, 3, 4, 5)
# A byte of the ReLU mask covers at least this many bytes of data.
_MASK_RATIO = 16
# The order of the values that _steps takes, as keywords would slow its cache down.
_OPTIONS = (
    "eps",
    "training",
    "use_global_stats",
    "use_scale",
    "use_shift",
    "fuse_add_relu",
    "fuse_relu",
    "scale_shift_dtype",
    "statistics_dtype",
)
_F32_VECTORS = "float32", "float32"


def plan(
    device: torch.device,
    shape: Sequence[int],
    dtype: torch.dtype,
    channels_last: bool,
    **options: Any,
) -> Passes:
    """Both passes of one configuration."""
    site, desc = _runtime.site_of(device), _runtime.describe(shape, dtype, channels_last)
    forward = BatchNormForward(site.engine, desc, **options)
    return Passes(site, forward, BatchNormBackward, _mask_bytes(shape, dtype))


def _mask_bytes(shape: Sequence[int], dtype: torch.dtype) -> int:
    return (math.prod(shape) * dtype.itemsize + _MASK_RATIO - 1) // _MASK_RATIO


@cached
def _steps(device: torch.device, shape: Sequence[int], dtype: torch.dtype, *options: Any) -> Passes:
    channels_last, *values = options
    return plan(device, shape, dtype, channels_last, **dict(zip(_OPTIONS, values, strict=True)))


def _new_vector(src: Tensor) -> Tensor:
    return src.new_empty(src.shape[1], dtype=torch.float32)


class BatchNorm(Operation, name="batch_norm"):
    """Forward gives dst, then the batch's mean and biased variance unless they are given, then
    the ReLU's mask in `training`. An addend implies a ReLU, and batch statistics `training`.
    """

    read_by_kernels = slice(6)

    @staticmethod
    def forward(
        src: Tensor,
        scale: Tensor | None,
        shift: Tensor | None,
        addend: Tensor | None,
        mean: Tensor | None,
        variance: Tensor | None,
        eps: float,
        relu: bool,
        training: bool,
        channels_last: bool,
    ) -> list[Tensor]:
        present = mean is not None, scale is not None, shift is not None, addend is not None
        given = {} if mean is None else {"mean": contiguous(mean), "variance": contiguous(variance)}
        types = type_name(scale, shift), type_name(mean, variance)
        options = channels_last, eps, training, *present, relu, *types
        outputs = _steps(src.device, src.shape, src.dtype, *options).forward(
            src=dense(src, channels_last),
            scale=contiguous(scale),
            shift=contiguous(shift),
            addend=None if addend is None else dense(addend, channels_last),
            **given,
        )
        return in_order(outputs, "dst", "mean", "variance", "workspace")

    @staticmethod
    def fake_forward(src: Tensor, *inputs: Any) -> list[Tensor]:
        *_, mean, _, _, relu, training, channels_last = inputs
        outputs = [_tensors.empty(src, src.shape, channels_last)]
        if mean is None:
            outputs += [_new_vector(src), _new_vector(src)]
        if relu and training:
            outputs.append(src.new_empty(_mask_bytes(src.shape, src.dtype), dtype=torch.uint8))
        return outputs

    @staticmethod
    def backward(
        diff_dst: Tensor,
        src: Tensor,
        scale: Tensor | None,
        mean: Tensor,
        variance: Tensor,
        mask: Tensor | None,
        eps: float,
        given: bool,
        shift: bool,
        add: bool,
        channels_last: bool,
    ) -> list[Tensor]:
        options = channels_last, eps, True, given, scale is not None, shift, add, mask is not None
        outputs = _steps(src.device, src.shape, src.dtype, *options, *_F32_VECTORS).backward(
            src=dense(src, channels_last),
            diff_dst=dense(diff_dst, channels_last),
            mean=contiguous(mean),
            variance=contiguous(variance),
            scale=contiguous(scale),
            workspace=contiguous(mask),
        )
        return in_order(outputs, "diff_src", "diff_scale", "diff_shift", "diff_addend")

    @staticmethod
    def fake_backward(_: Tensor, src: Tensor, scale: Tensor | None, *inputs: Any) -> list[Tensor]:
        shift, add, channels_last = inputs[-3:]
        full = [_tensors.empty(src, src.shape, channels_last) for _ in range(1 + add)]
        vectors = [_new_vector(src) for _ in range((scale is not None) + shift)]
        return [full[0], *vectors, *full[1:]]

    @staticmethod
    def save(ctx: Any, inputs: Sequence[Any], outputs: Sequence[Tensor]) -> None:
        src, scale, shift, addend, mean, variance, ctx.eps, relu, _, ctx.channels_last = inputs
        ctx.given, ctx.add = mean is not None, addend is not None
        if not ctx.given:
            mean, variance = outputs[1:3]
        ctx.save_for_backward(src, scale, shift, mean, variance, *relu_state(src, outputs, relu))

    @staticmethod
    def gradients(ctx: Any, saved: Saved, gradient: Tensor, backward: Kernel) -> Gradients:
        src, scale, shift, mean, variance, mask, dst = saved
        gradient, mask = through_relu(gradient, mask, dst)
        adds = ctx.add and mask is not None
        options = ctx.eps, ctx.given, shift is not None, adds, ctx.channels_last
        found = iter([*backward(gradient, src, scale, mean, variance, mask, *options), gradient])
        present = True, scale is not None, shift is not None, ctx.add
        return [next(found) if is_present else None for is_present in present]

    @staticmethod
    def gradients_by_pytorch(ctx: Any, saved: Saved, gradient: Tensor) -> Gradients:
        src, scale, shift, mean, variance, _, dst = saved
        gradient = through_relu(gradient, None, dst)[0]
        mean, variance = (mean, variance) if ctx.given else (None, None)

        def layer(src: Tensor, scale: Tensor | None, shift: Tensor | None) -> Tensor:
            return torch.nn.functional.batch_norm(
                src, mean, variance, scale, shift, not ctx.given, 0.0, ctx.eps
            )

        return [*differentiate(layer, (src, scale, shift), gradient), gradient if ctx.add else None]


def relu_state(src: Tensor, outputs: Sequence[Tensor], relu: bool) -> tuple[Tensor | None, ...]:
    """The mask and the result to save. PyTorch's ReLU would keep the result too.

    A hook can keep just one of a checkpoint's two runs from fusing. A blank in place of the mask
    makes a batch norm and a ReLU save the same tensors apart as they do together.
    """
    if relu:
        return outputs[-1], outputs[0]
    if not _context.has_saved_tensor_hooks():
        return None, None
    return src.new_empty((), dtype=torch.uint8).expand(_mask_bytes(src.shape, src.dtype)), None


def through_relu(
    gradient: Tensor, mask: Tensor | None, dst: Tensor | None
) -> tuple[Tensor, Tensor | None]:
    """`gradient` and the mask that the kernel must still apply to it, from a `relu_state`."""
    if dst is None:
        return gradient, None
    if mask is not None and mask.stride(0):
        return gradient, mask
    return torch.ops.aten.threshold_backward(gradient, dst, 0), None


def finish(normalized: Tensor, addend: Tensor | None, relu: bool) -> Tensor:
    """What follows a batch norm, from PyTorch's operators."""
    result = normalized if addend is None else normalized + addend
    return torch.relu(result) if relu else result


def parameter_obstacle(src: Tensor, eps: Any, vectors: Sequence[Tensor | None]) -> str | None:
    """Why the weight, bias and running statistics in `vectors` are not for the kernels."""
    if not _obstacles.parameters_suit(src, (src.shape[1],), vectors):
        return "a parameter or statistic does not suit the input"
    mean, variance = vectors[2:]
    if (mean is None) != (variance is None) or _tensors.needs_gradient(mean, variance):
        return "the running statistics are incomplete or need gradients"
    return _obstacles.eps_obstacle(eps)


def obstacle(
    src: Any, vectors: Sequence[Tensor | None], training: bool, momentum: Any, eps: Any
) -> str | None:
    """Why PyTorch must run this batch norm, or raise its own error."""
    reason = _obstacles.obstacle(src, RANKS) or parameter_obstacle(src, eps, vectors)
    if reason is not None:
        return reason
    if not _obstacles.is_number(momentum):
        return "momentum is not a number"
    if src.numel() == src.shape[1] if training else vectors[2] is None:
        return "there is nothing to take statistics from"
    return None


def can_add(src: Tensor, addend: Any) -> bool:
    """Whether adding `addend` to a tensor like `src` needs no broadcast or change of type."""
    return (
        isinstance(src, Tensor)
        and not src.is_nested
        and (_context.is_compiling() or not _context.is_tracing())
        and _obstacles.is_plain(addend)
        and addend.shape == src.shape
        and addend.dtype == src.dtype
        and addend.device == src.device
    )


def normalize(
    src: Tensor,
    vectors: Sequence[Tensor | None],
    training: bool,
    factor: float | Tensor,
    eps: float,
    addend: Tensor | None,
    relu: bool,
) -> Tensor:
    """Batch norm with no `obstacle`. `vectors` are the weight, bias, running mean and variance."""
    weight, bias, mean, variance = vectors
    differentiable = _tensors.needs_gradient(src, weight, bias, addend)
    learns = bool(training) or differentiable
    given = (None, None) if training else _tensors.norm_vectors(mean, variance, learns)
    options = float(eps), relu, learns, _tensors.is_channels_last(src)
    inputs = src, *_tensors.norm_vectors(weight, bias, learns), addend, *given, *options
    if not training or mean is None:
        return BatchNorm.run(differentiable, *inputs)[0]
    if differentiable and _context.has_saved_tensor_hooks():
        with temporarily_clear_interpreter_stack():
            return _update_then_save(*inputs, (mean, variance, factor))[0]  # type: ignore[no-any-return]
    outputs = BatchNorm.run(differentiable, *inputs)
    _update(outputs, mean, variance, factor)
    return outputs[0]


def _attempt(training: bool, src: Any, addend: Any, relu: bool, *options: Any) -> Tensor | str:
    *vectors, momentum, eps = options
    reason = obstacle(src, vectors, training, momentum, eps)
    return reason or normalize(src, vectors, training, momentum, eps, addend, relu)


def train(*arguments: Any) -> Tensor | str:
    """The result, or why PyTorch must compute it.

    It takes src, an addend that it `can_add` or None, relu, the four vectors, momentum and eps.
    """
    return _attempt(True, *arguments)


@replayed
def infer(*arguments: Any) -> Tensor | str:
    """The same with the running statistics."""
    return _attempt(False, *arguments)


def _update(outputs: Sequence[Tensor], mean: Any, variance: Any, factor: Any) -> None:
    """Move the running statistics towards those among `outputs`.

    As in PyTorch, their version counters stay, since earlier layers may have saved them.
    """
    channels = outputs[1].numel()
    count, keep = outputs[0].numel() // channels, 1 - factor
    site = None
    if not (_context.needs_dispatcher() or isinstance(factor, Tensor)):
        site = _runtime.site_of(mean.device)
    for running, batch, take in (
        (mean, outputs[1], factor),
        (variance, outputs[2], factor * count / (count - 1)),
    ):
        if site is not None and running.is_contiguous():
            site.run(_blender(site, channels, running.dtype, keep, take), [running, batch, running])
        else:
            target = running if _context.is_compiling() else running.data
            target.copy_(keep * target.float() + take * batch)
    if not _context.is_compiling():
        end_leases((mean, variance))


def _forward_with_update(ctx: Any, *inputs: Any) -> tuple[Tensor, ...]:
    """A checkpoint's second run stops at its last save, which in PyTorch follows the update."""
    outputs = BatchNorm.run(False, *inputs[:-1])
    _update(outputs, *inputs[-1])
    BatchNorm.set_up(ctx, inputs[:-1], outputs)
    ctx.arity += 1
    return tuple(outputs)


_update_then_save = eager_function("BatchNorm", _forward_with_update, BatchNorm.eager_backward)


@cached
def _blender(site: _runtime.Site, size: int, dtype: torch.dtype, *scales: float) -> Sum:
    descs = [_runtime.describe((size,), dtype), _runtime.describe((size,), torch.float32)]
    return counted(Sum(site.engine, descs, scales=scales, dst=descs[0]))
