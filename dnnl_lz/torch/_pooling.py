"""Max and average pooling on tensors, with PyTorch's options."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from .._planning.pooling.window import MAX_EXTENT
from ..primitives import PoolingBackward, PoolingForward
from . import _obstacles, _runtime, _tensors
from ._autograd import Gradients, Kernel, Operation, Saved, differentiate, replayed, transpose
from ._cache import cached
from ._runtime import Passes, in_order
from ._tensors import contiguous, dense

# Up to this many taps, a byte names the winner.
_BYTE_TAPS = 256
_MAX_TAPS = 2**31 - 1

# A window is a flat list, as operators take nothing nested: kernel, stride, padding and dilation
# for the first spatial axis, then for the second and the third.
_FIELDS = 4


def _columns(window: Sequence[int]) -> list[tuple[int, ...]]:
    return [tuple(window[field::_FIELDS]) for field in range(_FIELDS)]


def _pooled_shape(shape: Sequence[int], window: Sequence[int], ceil_mode: bool) -> list[int]:
    result = [shape[0], shape[1]]
    for axis, extent in enumerate(shape[2:]):
        kernel, stride, padding, dilation = window[axis * _FIELDS : (axis + 1) * _FIELDS]
        room = extent + 2 * padding - (kernel - 1) * dilation - 1
        last = (room + stride - 1 if ceil_mode else room) // stride
        starts_outside = ceil_mode and last * stride >= extent + padding
        result.append(last if starts_outside else last + 1)
    return result


def _workspace_bytes(pooled: Sequence[int], window: Sequence[int]) -> int:
    return math.prod(pooled) * (1 if math.prod(window[::_FIELDS]) <= _BYTE_TAPS else 4)


@cached
def _steps(device: torch.device, shape: Sequence[int], dtype: torch.dtype, *options: Any) -> Passes:
    window, algorithm, ceil_mode, channels_last, training = options
    site = _runtime.site_of(device)
    kernel, strides, padding, dilation = _columns(window)
    forward = PoolingForward(
        site.engine,
        _runtime.describe(shape, dtype, channels_last),
        algorithm,
        kernel=kernel,
        strides=strides,
        padding=[(amount, amount) for amount in padding],
        dilation=dilation,
        ceil_mode=ceil_mode,
        training=training,
    )
    nbytes = _workspace_bytes(forward.outputs["dst"].shape, window)
    return Passes(site, forward, PoolingBackward, nbytes)


class Pooling(Operation, name="pooling"):
    """Forward gives dst, then for the maximum in `training` the winners."""

    read_by_kernels = slice(1)

    @staticmethod
    def forward(
        src: Tensor,
        window: Sequence[int],
        algorithm: str,
        ceil_mode: bool,
        channels_last: bool,
        training: bool,
    ) -> list[Tensor]:
        options = tuple(window), algorithm, ceil_mode, channels_last, training
        step = _steps(src.device, src.shape, src.dtype, *options).forward
        return in_order(step(src=dense(src, channels_last)), "dst", "workspace")

    @staticmethod
    def fake_forward(src: Tensor, *options: Any) -> list[Tensor]:
        window, algorithm, ceil_mode, channels_last, training = options
        shape = _pooled_shape(src.shape, window, ceil_mode)
        outputs = [_tensors.empty(src, shape, channels_last)]
        if algorithm == "max" and training:
            outputs.append(src.new_empty(_workspace_bytes(shape, window), dtype=torch.uint8))
        return outputs

    @staticmethod
    def backward(
        diff_dst: Tensor,
        winners: Tensor | None,
        shape: Sequence[int],
        window: Sequence[int],
        algorithm: str,
        ceil_mode: bool,
        channels_last: bool,
    ) -> list[Tensor]:
        options = tuple(window), algorithm, ceil_mode, channels_last, True
        step = _steps(diff_dst.device, tuple(shape), diff_dst.dtype, *options).backward
        return [
            step(diff_dst=dense(diff_dst, channels_last), workspace=contiguous(winners))["diff_src"]
        ]

    @staticmethod
    def fake_backward(diff_dst: Tensor, _: Any, shape: Sequence[int], *rest: Any) -> list[Tensor]:
        return [_tensors.empty(diff_dst, shape, rest[-1])]

    @staticmethod
    def save(ctx: Any, inputs: Sequence[Any], outputs: Sequence[Tensor]) -> None:
        ctx.shape, ctx.options = inputs[0].shape, inputs[1:-1]
        # Only second derivatives need the input, which PyTorch's max pooling would keep too.
        ctx.save_for_backward(*((outputs[1], inputs[0]) if len(outputs) > 1 else (None, None)))

    @staticmethod
    def gradients(ctx: Any, saved: Saved, gradient: Tensor, backward: Kernel) -> Gradients:
        return backward(gradient, saved[0], ctx.shape, *ctx.options)

    @staticmethod
    def gradients_by_pytorch(ctx: Any, saved: Saved, gradient: Tensor) -> Gradients:
        window, algorithm, ceil_mode, _ = ctx.options
        kernel, stride, padding, dilation = _columns(window)
        is_max = algorithm == "max"
        options = (
            (dilation, ceil_mode) if is_max else (ceil_mode, algorithm == "avg_include_padding")
        )
        pool = getattr(torch.nn.functional, f"{'max' if is_max else 'avg'}_pool{len(kernel)}d")

        def layer(src: Tensor) -> Any:
            return pool(src.float(), kernel, stride, padding, *options).to(src.dtype)

        if is_max:
            return differentiate(layer, saved[1:], gradient)
        return transpose(layer, ctx.shape, gradient.dtype, gradient)


def _per_axis(value: Any, axes: int) -> list[Any]:
    values = list(value) if isinstance(value, (tuple, list)) else [value]
    return values * axes if len(values) == 1 else values


def _is_count(value: Any, low: int) -> bool:
    return _obstacles.is_integer(value, low, MAX_EXTENT // 4)


def _fixed_window(
    src: Any, axes: int, kernel: Any, stride: Any, padding: Any, dilation: Any
) -> list[int] | str:
    """The window for PyTorch's options, or why PyTorch must run the layer or raise its error."""
    reason = _obstacles.obstacle(src, (axes + 1, axes + 2))
    if reason is not None:
        return reason
    if stride is None or (isinstance(stride, (tuple, list)) and not stride):
        stride = kernel
    columns = [_per_axis(option, axes) for option in (kernel, stride, padding, dilation)]
    if any(len(column) != axes for column in columns):
        return "an option has the wrong number of values"
    window = []
    for axis, extent in enumerate(src.shape[-axes:]):
        size, step, pad, spacing = (column[axis] for column in columns)
        counts = _is_count(size, 1), _is_count(step, 1), _is_count(pad, 0), _is_count(spacing, 1)
        if not all(counts) or 2 * pad > size:
            return "an option is out of range"
        if not (size - 1) * spacing < extent <= MAX_EXTENT // 2:
            return "the input is smaller than the window, or too long"
        window += [size, step, pad, spacing]
    return _checked(window)


def _adaptive_window(src: Any, axes: int, output_size: Any) -> list[int] | str:
    """The same for adaptive pooling, which has one window if the output divides the input."""
    reason = _obstacles.obstacle(src, (axes + 1, axes + 2))
    if reason is not None:
        return reason
    sizes = list(output_size) if isinstance(output_size, (tuple, list)) else [output_size] * axes
    if len(sizes) != axes or output_size is None:
        return "output_size has the wrong number of values"
    window = []
    for wanted, extent in zip(sizes, src.shape[-axes:], strict=True):
        count = extent if wanted is None else wanted
        if not _is_count(count, 1) or extent % count or extent > MAX_EXTENT // 2:
            return "output_size does not divide the input"
        window += [extent // count, extent // count, 0, 1]
    return _checked(window)


def _checked(window: list[int]) -> list[int] | str:
    return window if math.prod(window[::_FIELDS]) <= _MAX_TAPS else "the window is too large"


def _pool(src: Tensor, window: list[int], algorithm: str, ceil_mode: bool) -> Tensor:
    """Pool `src`, which may lack the batch axis."""
    axes = len(window) // _FIELDS
    if src.ndim == axes + 1:
        return _pool(src.unsqueeze(0), window, algorithm, ceil_mode).squeeze(0)
    # The CPU's autocast gives float32 for PyTorch's 3-D pooling.
    if axes == 3 and src.is_cpu and torch.is_autocast_enabled("cpu"):
        src = src.float()
    differentiable = _tensors.needs_gradient(src)
    options = algorithm, bool(ceil_mode), _tensors.is_channels_last(src), differentiable
    return Pooling.run(differentiable, src, window, *options)[0]


@replayed
def pool(src: Any, axes: int, algorithm: str, ceil_mode: Any, *options: Any) -> Tensor | str:
    """The result, or why PyTorch must compute it. `options` are kernel, stride, padding, dilation."""
    window = _fixed_window(src, axes, *options)
    return window if isinstance(window, str) else _pool(src, window, algorithm, ceil_mode)


@replayed
def pool_adaptively(src: Any, axes: int, algorithm: str, output_size: Any) -> Tensor | str:
    """The result, or why PyTorch must compute it."""
    window = _adaptive_window(src, axes, output_size)
    return window if isinstance(window, str) else _pool(src, window, algorithm, False)


def average_algorithm(count_include_pad: bool) -> str:
    """oneDNN's name of an average."""
    return "avg_include_padding" if count_include_pad else "avg_exclude_padding"
