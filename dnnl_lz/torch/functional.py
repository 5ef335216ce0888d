"""Functions with autograd. Those named as in torch.nn.functional take the same arguments.

What the kernels do not support goes to PyTorch, which also raises the errors.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from torch import Tensor
from torch.nn import functional as pytorch

from . import _batch_norm, _lrn, _pooling
from ._normalization import finish

__all__ = [
    "avg_pool1d",
    "avg_pool2d",
    "avg_pool3d",
    "batch_norm",
    "batch_norm_add_relu",
    "batch_norm_relu",
    "global_avg_pool",
    "global_max_pool",
    "local_response_norm",
    "max_pool1d",
    "max_pool2d",
    "max_pool3d",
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
    if _batch_norm.obstacle(input, vectors, training, momentum, eps) is not None:
        options = training, momentum, eps
        normalized = pytorch.batch_norm(input, running_mean, running_var, weight, bias, *options)
    elif addend is None or _batch_norm.can_add(input, addend):
        return _batch_norm.normalize(input, vectors, training, momentum, eps, addend, relu)
    else:
        normalized = _batch_norm.normalize(input, vectors, training, momentum, eps, None, False)
    return finish(normalized, addend, relu)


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
    if _lrn.obstacle(input, size, alpha, beta, k) is not None:
        return pytorch.local_response_norm(input, size, alpha, beta, k)
    return _lrn.normalize(input, size, alpha, beta, k)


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
        window = _pooling.fixed_window(input, axes, *options)
        if isinstance(window, str) or return_indices:
            return getattr(pytorch, name)(input, *options, ceil_mode, return_indices=return_indices)
        return _pooling.pool(input, window, "max", ceil_mode)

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
        window = _pooling.fixed_window(input, axes, *options, 1)
        if isinstance(window, str) or divisor_override is not None:
            divisor = () if divisor_override is None else (divisor_override,)
            return getattr(pytorch, name)(input, *options, ceil_mode, count_include_pad, *divisor)
        algorithm = _pooling.average_algorithm(count_include_pad)
        return _pooling.pool(input, window, algorithm, ceil_mode)

    return _named(pool, name)


max_pool1d, max_pool2d, max_pool3d = map(_max_pool, (1, 2, 3))
avg_pool1d, avg_pool2d, avg_pool3d = map(_avg_pool, (1, 2, 3))


def _global_pool(input: Tensor, algorithm: str, name: str) -> Tensor:
    axes = input.ndim - 2
    if axes not in (1, 2, 3):
        raise ValueError(f"input must have rank 3 to 5; got shape {tuple(input.shape)}")
    window = _pooling.adaptive_window(input, axes, 1)
    if isinstance(window, str):
        result: Tensor = getattr(pytorch, f"adaptive_{name}_pool{axes}d")(input, 1)
        return result
    return _pooling.pool(input, window, algorithm)


def global_avg_pool(input: Tensor) -> Tensor:
    """The mean over all axes after N and C, which stay with extent 1."""
    return _global_pool(input, "avg_include_padding", "avg")


def global_max_pool(input: Tensor) -> Tensor:
    """The maximum over all axes after N and C, which stay with extent 1."""
    return _global_pool(input, "max", "max")
