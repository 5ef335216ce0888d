"""Functions with autograd. Those named as in torch.nn.functional take the same arguments.

What the kernels do not support goes to PyTorch, which also raises the errors.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as pytorch

from . import (
    _attention,
    _batch_norm,
    _concat,
    _convolution,
    _eltwise,
    _lrn,
    _matmul,
    _pooling,
    _prelu,
    _resampling,
    _sample_norm,
    _shuffle,
    _softmax,
)
from ._batch_norm import finish

__all__ = [
    "avg_pool1d",
    "avg_pool2d",
    "avg_pool3d",
    "batch_norm",
    "batch_norm_add_relu",
    "batch_norm_relu",
    "cat",
    "channel_shuffle",
    "conv1d",
    "conv2d",
    "conv3d",
    "conv_transpose1d",
    "conv_transpose2d",
    "conv_transpose3d",
    "elu",
    "gelu",
    "global_avg_pool",
    "global_max_pool",
    "group_norm",
    "hardsigmoid",
    "hardswish",
    "hardtanh",
    "interpolate",
    "layer_norm",
    "leaky_relu",
    "linear",
    "local_response_norm",
    "log_softmax",
    "logsigmoid",
    "matmul",
    "max_pool1d",
    "max_pool2d",
    "max_pool3d",
    "mish",
    "prelu",
    "relu",
    "relu6",
    "rms_norm",
    "scaled_dot_product_attention",
    "sigmoid",
    "silu",
    "softmax",
    "softplus",
    "tanh",
]

_Sizes = int | Sequence[int]


def _normalize(
    input: Tensor,
    addend: Tensor | None,
    relu: bool,
    running_mean: Tensor | None,
    running_var: Tensor | None,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    training: bool = False,
    momentum: float = 0.1,
    eps: float = 1e-5,
) -> Tensor:
    vectors = weight, bias, running_mean, running_var
    arguments = *vectors, momentum, eps
    normalize = _batch_norm.train if training else _batch_norm.infer
    is_fused = addend is None or _batch_norm.can_add(input, addend)
    result = normalize(input, *((addend, relu) if is_fused else (None, False)), *arguments)
    if isinstance(result, str):
        options = training, momentum, eps
        result = pytorch.batch_norm(input, running_mean, running_var, weight, bias, *options)
    elif is_fused:
        return result
    return finish(result, addend, relu)


def batch_norm(input: Tensor, *args: Any, **kwargs: Any) -> Tensor:
    """``batch_norm(input, running_mean, running_var, weight, bias, training, momentum, eps)``."""
    return _normalize(input, None, False, *args, **kwargs)


def batch_norm_relu(input: Tensor, *args: Any, **kwargs: Any) -> Tensor:
    """``relu(batch_norm(input, ...))`` in one pass."""
    return _normalize(input, None, True, *args, **kwargs)


def batch_norm_add_relu(input: Tensor, addend: Tensor, *args: Any, **kwargs: Any) -> Tensor:
    """``relu(batch_norm(input, ...) + addend)`` in one pass."""
    if addend is None:
        raise TypeError("addend must be a tensor; got None")
    return _normalize(input, addend, True, *args, **kwargs)


def local_response_norm(
    input: Tensor, size: int, alpha: float = 1e-4, beta: float = 0.75, k: float = 1.0
) -> Tensor:
    """Local response normalization across `size` channels."""
    arguments = input, size, alpha, beta, k
    return _or_pytorch(_lrn.normalize(*arguments), "local_response_norm", *arguments)


def _named(function: Callable[..., Any], name: str) -> Callable[..., Any]:
    function.__name__ = function.__qualname__ = name
    function.__doc__ = f"torch.nn.functional.{name} on dnnl_lz."
    return function


def _max_pool(axes: int) -> Callable[..., Any]:
    name = f"max_pool{axes}d"

    def pool(
        input: Tensor,
        kernel_size: _Sizes,
        stride: _Sizes | None = None,
        padding: _Sizes = 0,
        dilation: _Sizes = 1,
        ceil_mode: bool = False,
        return_indices: bool = False,
    ) -> Any:
        options = kernel_size, stride, padding, dilation
        result = "" if return_indices else _pooling.pool(input, axes, "max", ceil_mode, *options)
        return _or_pytorch(result, name, input, *options, ceil_mode, return_indices=return_indices)

    return _named(pool, name)


def _avg_pool(axes: int) -> Callable[..., Tensor]:
    name = f"avg_pool{axes}d"

    def pool(
        input: Tensor,
        kernel_size: _Sizes,
        stride: _Sizes | None = None,
        padding: _Sizes = 0,
        ceil_mode: bool = False,
        count_include_pad: bool = True,
        divisor_override: int | None = None,
    ) -> Any:
        options = kernel_size, kernel_size if stride is None else stride, padding
        divisor = () if divisor_override is None else (divisor_override,)
        algorithm = _pooling.average_algorithm(count_include_pad)
        result = "" if divisor else _pooling.pool(input, axes, algorithm, ceil_mode, *options, 1)
        return _or_pytorch(result, name, input, *options, ceil_mode, count_include_pad, *divisor)

    return _named(pool, name)


max_pool1d, max_pool2d, max_pool3d = map(_max_pool, (1, 2, 3))
avg_pool1d, avg_pool2d, avg_pool3d = map(_avg_pool, (1, 2, 3))


def _global_pool(input: Tensor, algorithm: str, name: str) -> Tensor:
    axes = input.ndim - 2
    if axes not in (1, 2, 3):
        raise ValueError(f"input must have rank 3 to 5; got shape {tuple(input.shape)}")
    result = _pooling.pool_adaptively(input, axes, algorithm, 1)
    return _or_pytorch(result, f"adaptive_{name}_pool{axes}d", input, 1)


def global_avg_pool(input: Tensor) -> Tensor:
    """The mean over all axes after N and C, which stay with extent 1."""
    return _global_pool(input, "avg_include_padding", "avg")


def global_max_pool(input: Tensor) -> Tensor:
    """The maximum over all axes after N and C, which stay with extent 1."""
    return _global_pool(input, "max", "max")


def _or_pytorch(result: Tensor | str, name: str, *args: Any, **kwargs: Any) -> Tensor:
    """`result`, unless it is the reason why PyTorch's function `name` must run."""
    return getattr(pytorch, name)(*args, **kwargs) if isinstance(result, str) else result


def _activation(name: str, formula: _eltwise.Formula) -> Callable[[Tensor], Tensor]:
    def activate(input: Tensor) -> Tensor:
        return _or_pytorch(_eltwise.activate(input, formula), name, input)

    return _named(activate, name)


def _in_place_activation(name: str, formula: _eltwise.Formula) -> Callable[..., Tensor]:
    def activate(input: Tensor, inplace: bool = False) -> Tensor:
        return _or_pytorch(_eltwise.activate(input, formula, inplace), name, input, inplace)

    return _named(activate, name)


sigmoid = _activation("sigmoid", _eltwise.SIGMOID)
tanh = _activation("tanh", _eltwise.TANH)
logsigmoid = _activation("logsigmoid", _eltwise.LOGSIGMOID)
relu = _in_place_activation("relu", _eltwise.RELU)
relu6 = _in_place_activation("relu6", _eltwise.RELU6)
silu = _in_place_activation("silu", _eltwise.SILU)
mish = _in_place_activation("mish", _eltwise.MISH)
hardsigmoid = _in_place_activation("hardsigmoid", _eltwise.HARDSIGMOID)
hardswish = _in_place_activation("hardswish", _eltwise.HARDSWISH)


def leaky_relu(input: Tensor, negative_slope: float = 0.01, inplace: bool = False) -> Tensor:
    """`input`, times `negative_slope` where it is negative."""
    result = _eltwise.activate(input, _eltwise.leaky_relu(negative_slope, inplace), inplace)
    return _or_pytorch(result, "leaky_relu", input, negative_slope, inplace)


def hardtanh(
    input: Tensor, min_val: float = -1.0, max_val: float = 1.0, inplace: bool = False
) -> Tensor:
    """`input`, clipped to the two bounds."""
    result = _eltwise.activate(input, _eltwise.hardtanh(min_val, max_val), inplace)
    return _or_pytorch(result, "hardtanh", input, min_val, max_val, inplace)


def elu(input: Tensor, alpha: float = 1.0, inplace: bool = False) -> Tensor:
    """`input` where it is positive, and ``alpha * (exp(input) - 1)`` elsewhere."""
    result = _eltwise.activate(input, _eltwise.elu(alpha, inplace), inplace)
    return _or_pytorch(result, "elu", input, alpha, inplace)


def gelu(input: Tensor, approximate: str = "none") -> Tensor:
    """GELU by the error function, or by "tanh"."""
    result = _eltwise.activate(input, _eltwise.gelu(approximate))
    return _or_pytorch(result, "gelu", input, approximate=approximate)


def softplus(input: Tensor, beta: float = 1.0, threshold: float = 20.0) -> Tensor:
    """``log(1 + exp(beta * input)) / beta``."""
    result = _eltwise.activate_softplus(input, _eltwise.softplus(beta, threshold))
    return _or_pytorch(result, "softplus", input, beta, threshold)


def prelu(input: Tensor, weight: Tensor) -> Tensor:
    """A leaky ReLU whose slope is learned, for all channels or for each."""
    return _or_pytorch(_prelu.activate(input, weight), "prelu", input, weight)


def _along_axis(name: str, log: bool) -> Callable[..., Tensor]:
    def normalize(
        input: Tensor,
        dim: int | None = None,
        _stacklevel: int = 3,
        dtype: torch.dtype | None = None,
    ) -> Tensor:
        result = _softmax.normalize(input, dim, log, dtype)
        return _or_pytorch(result, name, input, dim, _stacklevel + 2, dtype)

    return _named(normalize, name)


softmax, log_softmax = _along_axis("softmax", False), _along_axis("log_softmax", True)


def layer_norm(
    input: Tensor,
    normalized_shape: Sequence[int],
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    eps: float = 1e-5,
) -> Tensor:
    """Normalization over the last axes, whose extents are `normalized_shape`."""
    arguments = input, normalized_shape, weight, bias, eps
    return _or_pytorch(_sample_norm.layer_norm(*arguments), "layer_norm", *arguments)


def rms_norm(
    input: Tensor,
    normalized_shape: Sequence[int],
    weight: Tensor | None = None,
    eps: float | None = None,
) -> Tensor:
    """Division by the root mean square over the last axes, whose extents are `normalized_shape`."""
    result = _sample_norm.layer_norm(input, normalized_shape, weight, None, eps, True)
    return _or_pytorch(result, "rms_norm", input, normalized_shape, weight, eps)


def group_norm(
    input: Tensor,
    num_groups: int,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    eps: float = 1e-5,
) -> Tensor:
    """Normalization over each group of channels of each sample."""
    arguments = input, num_groups, weight, bias, eps
    return _or_pytorch(_sample_norm.group_norm(*arguments), "group_norm", *arguments)


def channel_shuffle(input: Tensor, groups: int) -> Tensor:
    """Interleaves the channels of `groups` groups."""
    return _or_pytorch(_shuffle.shuffle(input, groups), "channel_shuffle", input, groups)


def interpolate(
    input: Tensor,
    size: _Sizes | None = None,
    scale_factor: float | Sequence[float] | None = None,
    mode: str = "nearest",
    align_corners: bool | None = None,
    recompute_scale_factor: bool | None = None,
    antialias: bool = False,
) -> Tensor:
    """Resamples the axes after N and C."""
    arguments = input, size, scale_factor, mode, align_corners, recompute_scale_factor
    result = "antialias is not supported" if antialias else _resampling.interpolate(*arguments)
    return _or_pytorch(result, "interpolate", *arguments, antialias)


def cat(tensors: Sequence[Tensor], dim: int = 0, *, out: Tensor | None = None) -> Tensor:
    """torch.cat on dnnl_lz."""
    if out is not None:
        return torch.cat(tensors, dim, out=out)  # type: ignore[arg-type]
    result = _concat.concatenate(tensors, dim)
    return torch.cat(tensors, dim) if isinstance(result, str) else result  # type: ignore[arg-type]


def linear(input: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """``input @ weight.T + bias``."""
    result = _matmul.multiply(input, weight, bias, True)
    return _or_pytorch(result, "linear", input, weight, bias)


def _convolution_of(rank: int) -> Callable[..., Tensor]:
    name = f"conv{rank}d"

    def convolve(
        input: Tensor,
        weight: Tensor,
        bias: Tensor | None = None,
        stride: _Sizes = 1,
        padding: _Sizes | str = 0,
        dilation: _Sizes = 1,
        groups: int = 1,
    ) -> Tensor:
        arguments = input, weight, bias, stride, padding, dilation, groups
        return _or_pytorch(_convolution.convolve(rank, *arguments), name, *arguments)

    return _named(convolve, name)


def _transposed_convolution_of(rank: int) -> Callable[..., Tensor]:
    name = f"conv_transpose{rank}d"

    def convolve(
        input: Tensor,
        weight: Tensor,
        bias: Tensor | None = None,
        stride: _Sizes = 1,
        padding: _Sizes = 0,
        output_padding: _Sizes = 0,
        groups: int = 1,
        dilation: _Sizes = 1,
    ) -> Tensor:
        first = input, weight, bias, stride, padding
        result = _convolution.convolve(rank, *first, dilation, groups, output_padding, True)
        return _or_pytorch(result, name, *first, output_padding, groups, dilation)

    return _named(convolve, name)


conv1d, conv2d, conv3d = map(_convolution_of, (1, 2, 3))
conv_transpose1d, conv_transpose2d, conv_transpose3d = map(_transposed_convolution_of, (1, 2, 3))


def matmul(input: Tensor, other: Tensor, *, out: Tensor | None = None) -> Tensor:
    """torch.matmul on dnnl_lz."""
    if out is not None:
        return torch.matmul(input, other, out=out)
    result = _matmul.multiply(input, other, None, False)
    return torch.matmul(input, other) if isinstance(result, str) else result


def scaled_dot_product_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    *,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Tensor:
    """torch.nn.functional.scaled_dot_product_attention on dnnl_lz."""
    arguments = query, key, value, attn_mask, dropout_p, is_causal
    result = _attention.attend(*arguments, scale, enable_gqa)
    name = "scaled_dot_product_attention"
    return _or_pytorch(result, name, *arguments, scale=scale, enable_gqa=enable_gqa)
