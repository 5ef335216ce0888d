"""Max, average and adaptive average pooling, over two or three axes."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

from ...._graph import ops
from ...._graph.ir import Value
from ...._graph.ops import gradients
from ...._graph.ops.views import with_rank
from .rules import Context, floats, fused_rule, per_axis, require, rule

Window = tuple[str, dict[str, Any]]


def _window(
    axes: int, kernel: Any, strides: Any, padding: Any, dilation: Any, ceil_mode: bool
) -> dict[str, Any]:
    return {
        "kernel": per_axis(kernel, axes),
        "strides": per_axis(strides or kernel, axes),
        "padding": [(n, n) for n in per_axis(padding, axes)],
        "dilation": per_axis(dilation, axes),
        "ceil_mode": ceil_mode,
    }


def _average(axes: int, *options: Any) -> Window:
    *window, ceil_mode, counts_padding, divisor = options
    require(divisor is None, "divisor_override is not supported")
    algorithm = "avg_include_padding" if counts_padding else "avg_exclude_padding"
    return algorithm, _window(axes, window[0], window[1], window[2], 1, ceil_mode)


def _adaptive(axes: int, image: Sequence[int], pooled: Sequence[int]) -> Window:
    pairs = list(zip(image[-axes:], pooled[-axes:], strict=True))
    require(all(m and n % m == 0 for n, m in pairs), "the output does not divide the input")
    return "avg_include_padding", _window(axes, [n // m for n, m in pairs], None, 0, 1, False)


def _pool(at: Context, x: Value, algorithm: str, window: dict[str, Any]) -> Value:
    floats(x)
    batch = with_rank(x, len(window["kernel"]) + 2)
    pooled = ops.pool(batch, algorithm, **window)
    return ops.reshape(pooled, pooled.shape[-x.ndim :])


def _pull_back(gradient: Value, x: Value, algorithm: str, window: dict[str, Any]) -> Value:
    floats(x)
    gradient, batch = (with_rank(tensor, len(window["kernel"]) + 2) for tensor in (gradient, x))
    return ops.reshape(gradients.pooling_gradient(gradient, batch, algorithm, **window), x.shape)


def _max(axes: int, at: Context, x: Value, *options: Any) -> Value:
    require(not at.wants(1), "the indices of the maxima are not supported")
    return _pool(at, x, "max", _window(axes, *options))


@fused_rule
def max_pool_backward(at: Context, gradient: Value, x: Value, *options: Any) -> Value:
    *window, axes, _ = options
    return _pull_back(gradient, x, "max", _window(axes, *window))


def _mean(axes: int, at: Context, x: Value, *options: Any) -> Value:
    return _pool(at, x, *_average(axes, *options))


def _mean_gradient(axes: int, at: Context, gradient: Value, x: Value, *options: Any) -> Value:
    return _pull_back(gradient, x, *_average(axes, *options))


def _adaptive_mean(axes: int, at: Context, x: Value, _: Any) -> Value:
    return _pool(at, x, *_adaptive(axes, x.shape, at.shape))


def _adaptive_gradient(axes: int, at: Context, gradient: Value, x: Value) -> Value:
    return _pull_back(gradient, x, *_adaptive(axes, x.shape, gradient.shape))


for _axes in (2, 3):
    for _name, _function in (
        ("max_pool{}d_with_indices", _max),
        ("avg_pool{}d", _mean),
        ("avg_pool{}d_backward", _mean_gradient),
        ("_adaptive_avg_pool{}d", _adaptive_mean),
        ("_adaptive_avg_pool{}d_backward", _adaptive_gradient),
    ):
        rule(_name.format(_axes))(functools.partial(_function, _axes))
