"""Convolutions and pooling."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import Any, Literal

from ... import dtypes
from ..._graph import ops
from ..._graph.ir import Value
from .pointwise import widened
from .products import quantization_of
from .registry import FLOATS, Context, Flag, Ints, operator

AutoPad = Literal["NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"]
Padding = list[tuple[int, int]]


def window(
    x: Value, kernel: Ints, auto_pad: AutoPad, strides: Ints, dilations: Ints, pads: Ints
) -> dict[str, Any]:
    """The options `strides`, `dilation` and `padding`, from ONNX's attributes."""
    rank = x.ndim - 2
    strides, dilations, pads = (
        strides or [1] * rank,
        dilations or [1] * rank,
        pads or [0] * 2 * rank,
    )
    if {len(kernel), len(strides), len(dilations), len(pads) / 2} != {rank} or min(strides) < 1:
        raise ValueError(
            f"the window {tuple(kernel)}, strides {tuple(strides)}, dilations {tuple(dilations)} "
            f"and pads {tuple(pads)} do not suit shape {x.shape}"
        )
    padding = list(zip(pads[:rank], pads[rank:], strict=True))
    if auto_pad != "NOTSET":
        axes = zip(x.shape[2:], _spans(kernel, dilations), strides, strict=True)
        totals = [max((-(-n // step) - 1) * step + span - n, 0) for n, span, step in axes]
        padding = _halved([0] * rank if auto_pad == "VALID" else totals, auto_pad)
    return {"strides": strides, "dilation": dilations, "padding": padding}


def _spans(kernel: Ints, dilations: Ints) -> list[int]:
    return [(taps - 1) * step + 1 for taps, step in zip(kernel, dilations, strict=True)]


def _halved(totals: Sequence[int], auto_pad: AutoPad) -> Padding:
    pairs = [(total // 2, total - total // 2) for total in totals]
    return pairs if auto_pad == "SAME_UPPER" else [(after, before) for before, after in pairs]


def kernel_of(weights: Value, declared: Ints) -> Ints:
    """The window of a convolution."""
    if declared and tuple(declared) != weights.shape[2:]:
        raise ValueError(f"weights of shape {weights.shape} have no window {tuple(declared)}")
    return weights.shape[2:]


@operator("Conv", takes=FLOATS)
def convolution(
    x: Value,
    weights: Value,
    bias: Value | None = None,
    *,
    auto_pad: AutoPad = "NOTSET",
    dilations: Ints = (),
    group: int = 1,
    kernel_shape: Ints = (),
    pads: Ints = (),
    strides: Ints = (),
    at: Context,
) -> Value:
    options = window(x, kernel_of(weights, kernel_shape), auto_pad, strides, dilations, pads)
    src, filters = at.quantized.get(x), at.quantized.get(weights)
    if src and filters and (codes := quantization_of(src, filters, 0)):
        options |= {"dtype": x.dtype, **codes}
        return ops.convolution(src.codes, filters.codes, bias, groups=group, **options)
    return ops.convolution(x, weights, bias, groups=group, math=at.math, **options)


@operator("ConvTranspose", takes=FLOATS)
def deconvolution(
    x: Value,
    weights: Value,
    bias: Value | None = None,
    *,
    auto_pad: AutoPad = "NOTSET",
    dilations: Ints = (),
    group: int = 1,
    kernel_shape: Ints = (),
    output_padding: Ints = (),
    output_shape: Ints = (),
    pads: Ints = (),
    strides: Ints = (),
    at: Context,
) -> Value:
    kernel = kernel_of(weights, kernel_shape)
    options = window(x, kernel, "NOTSET", strides, dilations, pads if auto_pad == "NOTSET" else ())
    steps, more = options["strides"], list(output_padding or [0] * len(kernel))
    if output_shape or auto_pad.startswith("SAME"):
        axes = list(zip(x.shape[2:], steps, _spans(kernel, options["dilation"]), more, strict=True))
        wanted = output_shape[-len(axes) :] or [n * step for n, step, _, _ in axes]
        whole = [(n - 1) * step + span + extra for n, step, span, extra in axes]
        totals = [n - size for n, size in zip(whole, wanted, strict=True)]
        options["padding"] = _halved([max(total, 0) for total in totals], auto_pad)
        more = [extra - min(total, 0) for extra, total in zip(more, totals, strict=True)]
    return ops.convolution(
        x, weights, bias, groups=group, output_padding=more, math=at.math, **options
    )


@operator("MaxPool", takes=dtypes.NAMES)
def max_pool(
    x: Value,
    *,
    kernel_shape: Ints,
    auto_pad: AutoPad = "NOTSET",
    ceil_mode: Flag = 0,
    dilations: Ints = (),
    pads: Ints = (),
    storage_order: Flag = 0,
    strides: Ints = (),
) -> Value:
    options = window(x, kernel_shape, auto_pad, strides, dilations, pads)
    return ops.pool(x, "max", kernel=kernel_shape, ceil_mode=bool(ceil_mode), **options)


@operator("AveragePool", takes=FLOATS)
def average_pool(
    x: Value,
    *,
    kernel_shape: Ints,
    auto_pad: AutoPad = "NOTSET",
    ceil_mode: Flag = 0,
    count_include_pad: Flag = 0,
    dilations: Ints = (),
    pads: Ints = (),
    strides: Ints = (),
) -> Value:
    options = window(x, kernel_shape, auto_pad, strides, dilations, pads)
    algorithm = "avg_include_padding" if count_include_pad else "avg_exclude_padding"
    return ops.pool(x, algorithm, kernel=kernel_shape, ceil_mode=bool(ceil_mode), **options)


@operator("LpPool", takes=FLOATS)
def lp_pool(
    x: Value,
    *,
    kernel_shape: Ints,
    auto_pad: AutoPad = "NOTSET",
    ceil_mode: Literal[0] = 0,
    dilations: Ints = (),
    p: int = 2,
    pads: Ints = (),
    strides: Ints = (),
) -> Value:
    options = window(x, kernel_shape, auto_pad, strides, dilations, pads)
    if p < 1:
        raise ValueError(f"p must be at least 1; got {p}")
    powers = ops.binary("pow", ops.unary("abs", widened(x)), p)
    mean = ops.pool(powers, "avg_include_padding", kernel=kernel_shape, **options)
    total = ops.binary("mul", mean, math.prod(kernel_shape))
    return ops.cast(ops.binary("pow", total, 1 / p), x.dtype)


def _global_pool(algorithm: str, x: Value, *, p: int = 2) -> Value:
    return ops.reduce(algorithm, x, range(2, x.ndim), p=p)


for _name, _algorithm in {"Average": "mean", "Max": "max", "Lp": "norm_lp_sum"}.items():
    operator(f"Global{_name}Pool", takes=FLOATS)(functools.partial(_global_pool, _algorithm))
