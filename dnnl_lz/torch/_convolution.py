"""Convolutions and their transposes."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as pytorch

from .. import primitives
from ..memory_desc import MemoryDesc
from ..primitives import Primitive
from . import _mixed_precision, _obstacles, _products, _runtime, _tensors
from ._autograd import Gradients, Kernel, Operation, Saved, replayed, transpose
from ._cache import cached, counted
from ._runtime import FLOATS, Site

# Within these, an axis with its padding is never too long for the primitives.
_LARGEST_OPTION, _LONGEST_AXIS = 2**20, 2**28
_PER_AXIS = 5
_RANKS = (2, 3, 4, 5)

_Run = tuple[Site, Primitive, Callable[[], Tensor]]


class _Axis(NamedTuple):
    """The operators take these in one list, axis after axis."""

    stride: int
    before: int
    after: int
    dilation: int
    output_padding: int


def _axes(window: Sequence[int]) -> list[_Axis]:
    return [_Axis(*window[at : at + _PER_AXIS]) for at in range(0, len(window), _PER_AXIS)]


def _result_shape(
    src: Sequence[int], weights: Sequence[int], window: Sequence[int], groups: int, transposed: bool
) -> list[int] | None:
    """None if those shapes do not fit together, or leave no result."""
    axes = _axes(window)
    if not len(src) == len(weights) == len(axes) + 2 or weights[0] % groups:
        return None
    if src[1] != (weights[0] if transposed else weights[1] * groups):
        return None
    shape = [src[0], weights[1] * groups if transposed else weights[0]]
    for extent, taps, axis in zip(src[2:], weights[2:], axes, strict=True):
        overhang = (taps - 1) * axis.dilation - axis.before - axis.after
        if transposed:
            shape.append((extent - 1) * axis.stride + overhang + axis.output_padding + 1)
        else:
            shape.append((extent - overhang - 1) // axis.stride + 1)
        if shape[-1] < 1:
            return None
    return shape


def _forward(
    home: Any, descs: Sequence[MemoryDesc], dst: MemoryDesc, options: tuple[Any, ...]
) -> Any:
    window, groups, transposed, math = options
    strides, before, after, dilation, output_padding = zip(*_axes(window), strict=True)
    padding = list(zip(before, after, strict=True))
    common = {"strides": strides, "padding": padding, "dilation": dilation, "groups": groups}
    if transposed:
        common["output_padding"] = output_padding
    kind: Any = primitives.DeconvolutionForward if transposed else primitives.ConvolutionForward
    return kind(home, *descs, dst=dst, math=math, **common)


def _ready(site: Site, primitive: Primitive, dtype: torch.dtype) -> _Run:
    (result,) = primitive.outputs.values()
    layout = result.shape, result.strides
    make = functools.partial(torch.empty_strided, *layout, dtype=dtype, device=site.device)
    return site, counted(primitive), make


def _key(tensor: Tensor) -> tuple[Any, ...]:
    return tensor.device, tensor.dtype, tensor.shape, tensor.stride()


def _mismatch(tensors: Sequence[Any]) -> RuntimeError:
    """Module.to() and saved-tensor hooks can replace what the forward pass saved."""
    given = " and ".join(f"{tuple(own[2])} of {own[1]} on {own[0]}" for own in tensors)
    return RuntimeError(f"cannot convolve {given}. Did one change after the forward pass?")


@cached
def _plan(options: tuple[Any, ...], channels_last: bool, *tensors: Any) -> _Run:
    """Where and how to convolve, and a maker of results. A tensor is what `_key` makes it."""
    (device, dtype, src, _), (_, _, weights, _), *_ = tensors
    shape = _result_shape(src, weights, *options[:3])
    if shape is None or not _products.go_together(tensors):
        raise _mismatch(tensors)
    site = _runtime.site_of(device)
    descs = [_runtime.describe_strided(own[2], own[1], own[3]) for own in tensors]
    dst = _runtime.describe(shape, dtype, channels_last)
    return _ready(site, _forward(site.engine, descs, dst, options), dtype)


@cached
def _plan_gradient(
    options: tuple[Any, ...], wanted: tuple[Any, ...], gradient: Any, other: Any
) -> _Run:
    """`wanted` is as in `Convolution.backward_to`, and `other` the factor that is not."""
    (device, dtype, dst_shape, dst_strides), (of_weights, shape, channels_last, wide) = (
        gradient,
        wanted,
    )
    descs = [
        _runtime.describe(shape, dtype, channels_last),
        _runtime.describe_strided(other[2], dtype, other[3]),
    ]
    src, weights = reversed(descs) if of_weights else descs
    if other[:2] != gradient[:2] or _result_shape(src.shape, weights.shape, *options[:3]) != [
        *dst_shape
    ]:
        raise _mismatch((gradient, other))
    site = _runtime.site_of(device)
    dst = _runtime.describe_strided(dst_shape, dtype, dst_strides)
    # Planned for a target, the forward pass has no kernels built.
    forward = _forward(site.engine.target, (src, weights), dst, options)
    name = type(forward).__name__.replace(
        "Forward", "BackwardWeights" if of_weights else "BackwardData"
    )
    types = {"diff_weights_dtype": FLOATS[wide]} if of_weights else {}
    backward = getattr(primitives, name)(forward, **types)
    primitives.build(site.engine, [backward])
    return _ready(site, backward, wide if of_weights else dtype)


def _run(planned: _Run, *tensors: Tensor) -> list[Tensor]:
    site, primitive, make = planned
    result = make()
    site.run(primitive, [*tensors, result])
    return [result]


def _by_pytorch(
    src: Tensor, weights: Tensor, window: Sequence[int], groups: int, transposed: bool
) -> Tensor:
    strides, before, after, dilation, output_padding = zip(*_axes(window), strict=True)
    if before != after:
        src = pytorch.pad(
            src, [n for a, b in zip(before[::-1], after[::-1], strict=True) for n in (0, b - a)]
        )
    return torch.convolution(
        src, weights, None, strides, before, dilation, transposed, output_padding, groups
    )


class Convolution(Operation, name="convolution"):
    """`backward` gives the gradient of one factor, with that `shape`, from the `other` one."""

    @staticmethod
    def forward(
        src: Tensor,
        weights: Tensor,
        bias: Tensor | None,
        window: Sequence[int],
        groups: int,
        transposed: bool,
        channels_last: bool,
    ) -> list[Tensor]:
        tensors = (src, weights) if bias is None else (src, weights, bias)
        options = tuple(window), groups, transposed, _products.math_for(src, "conv")
        return _run(_plan(options, channels_last, *map(_key, tensors)), *tensors)

    @staticmethod
    def fake_forward(src: Tensor, weights: Tensor, _: Any, *options: Any) -> list[Tensor]:
        shape: Any = _result_shape(src.shape, weights.shape, *options[:-1])
        return [_tensors.empty(src, shape, options[-1])]

    @staticmethod
    def backward(
        gradient: Tensor,
        other: Tensor,
        window: Sequence[int],
        groups: int,
        transposed: bool,
        of_weights: bool,
        shape: Sequence[int],
        channels_last: bool,
    ) -> list[Tensor]:
        options = window, groups, transposed, of_weights, shape, channels_last
        return Convolution.backward_to(gradient.dtype, gradient, other, *options)

    @staticmethod
    def backward_to(
        dtype: torch.dtype, gradient: Tensor, other: Tensor, *rest: Any
    ) -> list[Tensor]:
        """Only the weights' gradient gets that type."""
        window, groups, transposed, of_weights, shape, channels_last = rest
        gradient = _tensors.dense(gradient, _tensors.is_channels_last(gradient))
        options = tuple(window), groups, transposed, _products.math_for(gradient, "conv")
        wanted = of_weights, tuple(shape), channels_last, dtype
        planned = _plan_gradient(options, wanted, _key(gradient), _key(other))
        return _run(planned, other, gradient) if of_weights else _run(planned, gradient, other)

    @staticmethod
    def fake_backward(gradient: Tensor, *inputs: Any) -> list[Tensor]:
        return [_tensors.empty(gradient, *inputs[-2:])]

    @staticmethod
    def save(ctx: Any, inputs: Sequence[Any], outputs: Sequence[Tensor]) -> None:
        src, weights, bias, *ctx.options, ctx.channels_last = inputs
        # Autograd would copy a parameter's gradient that lies otherwise than the parameter.
        ctx.factors = [(own.shape, _tensors.is_channels_last(own)) for own in (src, weights)]
        ctx.trains_bias = bias is not None and bias.requires_grad
        # Each is needed only for the other's gradient.
        ctx.save_for_backward(
            src if weights.requires_grad else None, weights if src.requires_grad else None
        )

    @staticmethod
    def gradients(ctx: Any, saved: Saved, gradient: Tensor, backward: Kernel) -> Gradients:
        gradient = _tensors.dense(gradient, ctx.channels_last)
        found = [
            None
            if other is None
            else backward(gradient, other, *ctx.options, n == 1, *ctx.factors[n])[0]
            for n, other in enumerate(saved[::-1])
        ]
        return *found, _bias_gradient(ctx, gradient)

    @staticmethod
    def gradients_by_pytorch(ctx: Any, saved: Saved, gradient: Tensor) -> Gradients:
        src, weights = saved
        functions = (
            lambda x: _by_pytorch(x, weights, *ctx.options),
            lambda w: _by_pytorch(src, w, *ctx.options),
        )
        found = [
            None if other is None else transpose(function, shape, gradient.dtype, gradient)[0]
            for other, function, (shape, _) in zip(
                (weights, src), functions, ctx.factors, strict=True
            )
        ]
        return *found, _bias_gradient(ctx, gradient)


_mixed_convolution = _mixed_precision.node_of(Convolution, 1)


def _bias_gradient(ctx: Any, gradient: Tensor) -> Tensor | None:
    axes = (0, *range(2, gradient.ndim))
    return gradient.sum(axes, dtype=gradient.dtype) if ctx.trains_bias else None


def _per_axis(option: Any, rank: int, least: int) -> list[int] | None:
    values = list(option) if isinstance(option, (tuple, list)) else [option]
    for value in values:
        if not _obstacles.is_integer(value, least, _LARGEST_OPTION):
            return None
    return values * rank if len(values) == 1 else values if len(values) == rank else None


def _window(
    taps: Sequence[int],
    stride: Any,
    padding: Any,
    dilation: Any,
    output_padding: Any,
    transposed: bool,
) -> list[int] | None:
    """None for options that PyTorch refuses, or takes in a form of its own."""
    is_named = isinstance(padding, str) and not transposed and padding in ("same", "valid")
    is_same, rank = is_named and padding == "same", len(taps)
    strides, dilations = _per_axis(stride, rank, 1), _per_axis(dilation, rank, 1)
    pads, extras = (
        _per_axis(0 if is_named else padding, rank, 0),
        _per_axis(output_padding, rank, 0),
    )
    if strides is None or dilations is None or pads is None or extras is None:
        return None
    window: list[int] = []
    for count, step, pad, spacing, extra in zip(
        taps, strides, pads, dilations, extras, strict=True
    ):
        if (is_same and step != 1) or extra >= max(step, spacing):
            return None
        total = (count - 1) * spacing if is_same else 2 * pad
        window += [step, total // 2, total - total // 2, spacing, extra]
    return window


@replayed
def convolve(
    rank: int,
    src: Any,
    weights: Any,
    bias: Any,
    stride: Any,
    padding: Any,
    dilation: Any,
    groups: Any,
    output_padding: Any = 0,
    transposed: bool = False,
) -> Tensor | str:
    """The result over `rank` spatial axes, or why PyTorch must compute it."""
    if reason := _products.obstacle(src, _RANKS, weights, bias):
        return reason
    if not rank < src.ndim <= weights.ndim == rank + 2 or weights.numel() == 0:
        return "a tensor has another rank, or the weights are empty"
    window = _window(weights.shape[2:], stride, padding, dilation, output_padding, transposed)
    if window is None or not _obstacles.is_integer(groups, 1):
        return "the options are not supported"
    is_batched = src.ndim == rank + 2
    src = src if is_batched else src.unsqueeze(0)
    shape = _result_shape(src.shape, weights.shape, window, groups, transposed)
    if shape is None or (bias is not None and bias.shape != (shape[1],)):
        return "the shapes do not fit together"
    if max(*src.shape[2:], *shape[2:]) > _LONGEST_AXIS or max(window) > _LONGEST_AXIS // 2:
        return "an axis is too long"
    is_mixed = _mixed_precision.applies(src, weights, bias)
    tensors = (src, weights, bias) if is_mixed else _products.in_one_type(src, weights, bias)
    if isinstance(tensors, str):
        return tensors
    channels_last = any(map(_tensors.suggests_channels_last, (src, weights)))
    options = window, groups, transposed, channels_last
    if is_mixed:
        result = _mixed_convolution(*tensors, *options)[0]
    else:
        result = Convolution.run(_tensors.needs_gradient(*tensors), *tensors, *options)[0]
    return result if is_batched else result.squeeze(0)
