"""Layer, RMS and group normalization on tensors: those whose statistics stay within a sample."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as pytorch

from .._base.checks import INT32_MAX
from .._planning.norm.channel_passes import MAX_CHANNELS
from ..primitives import GroupNormBackward, GroupNormForward, LayerNormBackward, LayerNormForward
from . import _obstacles, _runtime, _tensors
from ._autograd import Gradients, Kernel, Operation, Saved, differentiate, replayed
from ._cache import cached
from ._runtime import FLOATS, Passes, in_order
from ._tensors import as_float, contiguous, dense

# RMS norm's default for every type that the kernels take, since PyTorch computes in float32.
_RMS_EPS = torch.finfo(torch.float32).eps
_RMS_WIDENS = _tensors.gpu_autocast_widens("rms_norm")

_Vector = Tensor | None


def _new_gradients(scale: _Vector, shift: _Vector, data_only: bool) -> dict[str, Tensor]:
    vectors = {} if data_only else {"diff_scale": scale, "diff_shift": shift}
    return {name: like.new_empty(like.shape) for name, like in vectors.items() if like is not None}


class _NormPasses(Passes):
    @functools.cached_property
    def data_backward(self) -> _runtime.Step:
        """The backward pass for frozen parameters."""
        return self._backward_step(data_only=True)


def _launch_backward(passes: _NormPasses, data: dict[str, Tensor], *inputs: Any) -> list[Tensor]:
    scale, shift, mean, variance, data_only = inputs
    outputs = (passes.data_backward if data_only else passes.backward)(
        scale=contiguous(scale),
        mean=contiguous(mean),
        variance=contiguous(variance),
        **data,
        **_new_gradients(scale, shift, data_only),
    )
    return in_order(outputs, "diff_src", "diff_scale", "diff_shift")


class _Norm:
    """Forward takes src, scale, shift, options and `training`, in which it also gives statistics.

    Backward takes diff_dst, those three tensors, the statistics, `data_only` and the options.
    """

    @staticmethod
    def save(ctx: Any, inputs: Sequence[Any], outputs: Sequence[Tensor]) -> None:
        ctx.options = inputs[3:-1]
        mean, variance = (None, None, *outputs[1:])[-2:]
        ctx.save_for_backward(*inputs[:3], mean, variance)

    @staticmethod
    def gradients(ctx: Any, saved: Saved, gradient: Tensor, backward: Kernel) -> Gradients:
        _, scale, shift, *_ = saved
        data_only = not any(ctx.needs_input_grad[1:3])
        found = iter(backward(gradient, *saved, data_only, *ctx.options))
        present = True, scale is not None, shift is not None
        return [next(found, None) if is_present else None for is_present in present]


def _differentiate_wide(layer: Callable[..., Tensor], saved: Saved, gradient: Tensor) -> Gradients:
    """In float32, as PyTorch does not take every mix of types that the kernels do."""

    def wide_layer(*tensors: _Vector) -> Tensor:
        return layer(*map(as_float, tensors)).to(gradient.dtype)

    return differentiate(wide_layer, saved[:3], gradient)


@cached
def _layer_passes(device: torch.device, shape: Sequence[int], *options: Any) -> _NormPasses:
    dtype, scale_dtype, shift_dtype, axes, eps, rms, dst_dtype, training = options
    site = _runtime.site_of(device)
    forward = LayerNormForward(
        site.engine,
        _runtime.describe((math.prod(shape[:-axes]), math.prod(shape[-axes:])), dtype),
        eps=eps,
        rms=rms,
        training=training,
        use_scale=scale_dtype is not None,
        use_shift=shift_dtype is not None,
        scale_shift_dtype=FLOATS[scale_dtype or shift_dtype or torch.float32],
        dst_dtype=FLOATS[dst_dtype],
    )
    return _NormPasses(site, forward, LayerNormBackward)


def _layer_passes_for(src: Tensor, scale: _Vector, shift: _Vector, *options: Any) -> _NormPasses:
    types = None if scale is None else scale.dtype, None if shift is None else shift.dtype
    return _layer_passes(src.device, src.shape, src.dtype, *types, *options)


class LayerNorm(_Norm, Operation, name="layer_norm"):
    """Over the last `axes` axes, to a contiguous result of `dtype`. With `rms` there is no mean."""

    @staticmethod
    def forward(
        src: Tensor,
        scale: Tensor | None,
        shift: Tensor | None,
        axes: int,
        eps: float,
        rms: bool,
        dtype: torch.dtype,
        training: bool,
    ) -> list[Tensor]:
        outputs = _layer_passes_for(src, scale, shift, axes, eps, rms, dtype, training).forward(
            src=src.contiguous(),
            scale=contiguous(scale),
            shift=contiguous(shift),
            dst=src.new_empty(src.shape, dtype=dtype),
        )
        return in_order(outputs, "dst", "mean", "variance")

    @staticmethod
    def fake_forward(src: Tensor, *inputs: Any) -> list[Tensor]:
        axes, _, rms, dtype, training = inputs[2:]
        rows, count = math.prod(src.shape[:-axes]), training * (2 - rms)
        statistics = [src.new_empty(rows, dtype=torch.float32) for _ in range(count)]
        return [src.new_empty(src.shape, dtype=dtype), *statistics]

    @staticmethod
    def backward(
        diff_dst: Tensor,
        src: Tensor,
        scale: Tensor | None,
        shift: Tensor | None,
        mean: Tensor | None,
        variance: Tensor,
        data_only: bool,
        axes: int,
        eps: float,
        rms: bool,
        dtype: torch.dtype,
    ) -> list[Tensor]:
        passes = _layer_passes_for(src, scale, shift, axes, eps, rms, dtype, True)
        data = {"src": src.contiguous(), "diff_dst": diff_dst.contiguous()}
        data["diff_src"] = src.new_empty(src.shape)
        return _launch_backward(passes, data, scale, shift, mean, variance, data_only)

    @staticmethod
    def fake_backward(_: Tensor, src: Tensor, *inputs: Any) -> list[Tensor]:
        scale, shift, _, _, data_only = inputs[:5]
        return [src.new_empty(src.shape), *_new_gradients(scale, shift, data_only).values()]

    @staticmethod
    def gradients_by_pytorch(ctx: Any, saved: Saved, gradient: Tensor) -> Gradients:
        axes, eps, rms, _ = ctx.options

        def layer(src: Tensor, scale: _Vector, shift: _Vector) -> Tensor:
            if rms:
                return pytorch.rms_norm(src, list(src.shape[-axes:]), scale, eps)
            return pytorch.layer_norm(src, src.shape[-axes:], scale, shift, eps)

        return _differentiate_wide(layer, saved, gradient)


@cached
def _group_passes(device: torch.device, shape: Sequence[int], *options: Any) -> _NormPasses:
    dtype, use_scale, use_shift, vector_dtype, groups, eps, channels_last, training = options
    site, src = _runtime.site_of(device), _runtime.describe(shape, dtype, channels_last)
    flags = {"training": training, "use_scale": use_scale, "use_shift": use_shift}
    forward = GroupNormForward(
        site.engine, src, groups, eps=eps, scale_shift_dtype=vector_dtype, **flags
    )
    return _NormPasses(site, forward, GroupNormBackward)


def _group_passes_for(src: Tensor, scale: _Vector, shift: _Vector, *options: Any) -> _NormPasses:
    present = scale is not None, shift is not None, _runtime.type_name(scale, shift)
    return _group_passes(src.device, src.shape, src.dtype, *present, *options)


class GroupNorm(_Norm, Operation, name="group_norm"):
    """The scale and shift are float32 in `training`."""

    @staticmethod
    def forward(
        src: Tensor,
        scale: Tensor | None,
        shift: Tensor | None,
        groups: int,
        eps: float,
        channels_last: bool,
        training: bool,
    ) -> list[Tensor]:
        outputs = _group_passes_for(
            src, scale, shift, groups, eps, channels_last, training
        ).forward(src=dense(src, channels_last), scale=contiguous(scale), shift=contiguous(shift))
        return in_order(outputs, "dst", "mean", "variance")

    @staticmethod
    def fake_forward(src: Tensor, *inputs: Any) -> list[Tensor]:
        groups, _, channels_last, training = inputs[2:]
        shape = src.shape[0], groups
        statistics = [src.new_empty(shape, dtype=torch.float32) for _ in range(2 * training)]
        return [_tensors.empty(src, src.shape, channels_last), *statistics]

    @staticmethod
    def backward(
        diff_dst: Tensor,
        src: Tensor,
        scale: Tensor | None,
        shift: Tensor | None,
        mean: Tensor,
        variance: Tensor,
        data_only: bool,
        groups: int,
        eps: float,
        channels_last: bool,
    ) -> list[Tensor]:
        passes = _group_passes_for(src, scale, shift, groups, eps, channels_last, True)
        data = {"src": dense(src, channels_last), "diff_dst": dense(diff_dst, channels_last)}
        return _launch_backward(passes, data, scale, shift, mean, variance, data_only)

    @staticmethod
    def fake_backward(_: Tensor, src: Tensor, *inputs: Any) -> list[Tensor]:
        scale, shift, _, _, data_only, _, _, channels_last = inputs
        diff_src = _tensors.empty(src, src.shape, channels_last)
        return [diff_src, *_new_gradients(scale, shift, data_only).values()]

    @staticmethod
    def gradients_by_pytorch(ctx: Any, saved: Saved, gradient: Tensor) -> Gradients:
        groups, eps, _ = ctx.options

        def layer(src: Tensor, scale: _Vector, shift: _Vector) -> Tensor:
            return pytorch.group_norm(src.contiguous(), groups, scale, shift, eps)

        return _differentiate_wide(layer, saved, gradient)


def eps_refusal(eps: Any, rms: bool = False) -> str | None:
    """Why the kernels cannot take `eps`."""
    return _obstacles.eps_obstacle(_RMS_EPS if rms and eps is None else eps)


def _parameter_obstacle(src: Tensor, shape: Sequence[int], weight: Any, bias: Any) -> str | None:
    if not _obstacles.parameters_suit(src, shape, (weight, bias)):
        return "a parameter does not suit the input"
    are_mixed = weight is not None and bias is not None and weight.dtype != bias.dtype
    return "the parameters differ in type" if are_mixed else None


@replayed
def layer_norm(
    src: Any, shape: Any, weight: Any, bias: Any, eps: Any, rms: bool = False, /
) -> Tensor | str:
    """The result, or why PyTorch must compute it."""
    if reason := _obstacles.obstacle(src) or eps_refusal(eps, rms):
        return reason
    axes = len(shape) if isinstance(shape, (tuple, list)) else 0
    if not axes or tuple(shape) != tuple(src.shape[-axes:]):
        return "normalized_shape is not the end of the input's shape"
    if max(math.prod(src.shape[:-axes]), math.prod(src.shape[-axes:])) > INT32_MAX:
        return "the rows are too many or too long"
    if reason := _parameter_obstacle(src, tuple(shape), weight, bias):
        return reason
    widens = _tensors.in_gpu_autocast(src) and (_RMS_WIDENS or not rms)
    options = axes, float(eps or _RMS_EPS), rms, torch.float32 if widens else src.dtype
    differentiable = _tensors.needs_gradient(src, weight, bias)
    return LayerNorm.run(differentiable, src, weight, bias, *options, differentiable)[0]


@replayed
def group_norm(src: Any, groups: Any, weight: Any, bias: Any, eps: Any) -> Tensor | str:
    """The result, or why PyTorch must compute it."""
    if reason := _obstacles.obstacle(src, (2, 3, 4, 5)) or eps_refusal(eps):
        return reason
    if not _obstacles.is_integer(groups, 1) or src.shape[1] % groups or src.numel() == 1:
        return "num_groups does not divide the channels, or there is only one value"
    if src.shape[0] * src.shape[1] > MAX_CHANNELS:
        return "the batch has too many channels"
    if reason := _parameter_obstacle(src, (src.shape[1],), weight, bias):
        return reason
    if _tensors.in_gpu_autocast(src):
        src = src.float()
    differentiable = _tensors.needs_gradient(src, weight, bias)
    vectors = _tensors.norm_vectors(weight, bias, differentiable)
    options = groups, float(eps), _tensors.is_channels_last(src), differentiable
    return GroupNorm.run(differentiable, src, *vectors, *options)[0]
