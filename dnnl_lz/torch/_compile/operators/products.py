"""Matrix products and convolutions."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from .... import dtypes
from ...._graph import ops
from ...._graph.ir import Value
from ...._graph.ops import gradients
from .rules import Context, Results, floats, per_axis, require, rule


def _math(at: Context, kind: str, *factors: Value) -> str | None:
    floats(*factors)
    require(len({x.dtype for x in factors}) == 1, "the factors differ in type")
    return at.math(kind) if factors[0].dtype == dtypes.F32 else None


@rule("mm", "bmm", "mv", "dot")
def _product(at: Context, a: Value, b: Value, bias: Value | None = None) -> Value:
    return ops.matmul(a, b, bias, math=_math(at, "matmul", a, b))


@rule("addmm", "baddbmm")
def _product_and_sum(
    at: Context, addend: Value, a: Value, b: Value, beta: float, alpha: float
) -> Value:
    if alpha == beta == 1 and addend.shape == at.shape[-1:]:
        return _product(at, a, b, addend)
    require(alpha != 0, "alpha is 0")
    product = _product(at, a, b)
    product = product if alpha == 1 else ops.binary("mul", product, alpha)
    if beta == 0:
        return product
    return ops.binary("add", product, addend if beta == 1 else ops.binary("mul", addend, beta))


def _options(at: Context, x: Value, weights: Value, *window: Any) -> dict[str, Any]:
    strides, padding, dilation, is_transposed, output_padding, groups = window
    axes = weights.ndim - 2
    return {
        "strides": per_axis(strides, axes),
        "padding": [(n, n) for n in per_axis(padding, axes)],
        "dilation": per_axis(dilation, axes),
        "output_padding": per_axis(output_padding, axes) if is_transposed else None,
        "groups": groups,
        "math": _math(at, "conv", x, weights),
    }


@rule("convolution")
def _convolution(at: Context, x: Value, weights: Value, bias: Value | None, *window: Any) -> Value:
    return ops.convolution(x, weights, bias, **_options(at, x, weights, *window))


@rule("convolution_backward")
def _convolution_gradients(
    at: Context, gradient: Value, x: Value, weights: Value, _: Sequence[int] | None, *rest: Any
) -> Results:
    options = _options(at, x, weights, *rest[:-1])
    of_x = gradients.convolution_src_gradient(gradient, x, weights, **options)
    of_weights = gradients.convolution_weights_gradient(gradient, x, weights, **options)
    of_bias = ops.reduce("sum", gradient, [0, *range(2, gradient.ndim)])
    return at.fitted(of_x, of_weights, of_bias)
