"""Quantization, and the operators that take codes with their scales and zero points."""

from __future__ import annotations

from typing import Any, Literal

import numpy as np

from ... import dtypes
from ..._graph import ir, ops
from ..._graph.ir import Array, Value
from ..._graph.ops.views import checked_axis, with_axis
from ...dtypes import DType
from .._tensors import dtype_of
from .products import options_of, zero_points
from .registry import FLOATS, Context, Flag, Ints, Quantized, constant_only, operator
from .shapes import repeated
from .windows import AutoPad, kernel_of, window

# uint8 and int8, or that of the zero point.
Bytes = Literal[0, 2, 3]
# f32, f16 and bf16, or that of the scale.
Floats = Literal[0, 1, 10, 16]


def _described(
    x: Value, scales: Value, zeros: Value | None, axis: int, block: int = 0
) -> Quantized:
    """`x`, with scales and zero points of its rank."""
    shape = (1,) * x.ndim
    if scales.size == 1 and not block:
        axis = 0
    else:
        axis = checked_axis(axis, x)
        count = -(-x.shape[axis] // block) if block > 0 else x.shape[axis]
        shape = with_axis(x.shape if block else shape, axis, count)
        if scales.shape != (shape if block else (count,)):
            raise ValueError(f"scales {scales.shape} do not suit axis {axis} of shape {x.shape}")
    if zeros:
        zeros = ops.reshape(zeros, (1,) * x.ndim if zeros.size == 1 else shape)
    return Quantized(x, ops.reshape(scales, shape), zeros, axis, block)


def _spread(of: Quantized, x: Value) -> Value:
    """Its scales or zero points in f32, so that they broadcast to its codes."""
    x = ops.cast(x, dtypes.F32)
    if not of.block or x.shape[of.axis] == 1:
        return x
    return ops.narrow(
        repeated(x, of.axis, of.block, each=True), of.axis, 0, of.codes.shape[of.axis]
    )


def _dequantized(of: Quantized, dtype: DType) -> Value:
    x = ops.cast(of.codes, dtypes.F32)
    if of.zero_points and zero_points(of.zero_points):
        x = ops.binary("sub", x, _spread(of, of.zero_points))
    return ops.binary("mul", x, _spread(of, of.scales), dtype)


def _quantized(of: Quantized, dtype: DType) -> Value:
    """`of` has the values in place of the codes."""
    if dtypes.name(dtype) not in dtypes.BYTE_NAMES:
        raise NotImplementedError(f"quantization to {dtype}")
    x = ops.binary("div", ops.cast(of.codes, dtypes.F32), _spread(of, of.scales))
    if zeros := zero_points(of.zero_points):
        # A tie goes to even before the zero point is added, which Reorder does first.
        x = ops.binary("add", ops.unary("round", x), _spread(of, zeros))
    return ops.cast(x, dtype, saturate=True)


@operator("QuantizeLinear", "com.microsoft.QuantizeLinear")
def quantize(
    x: Value,
    scales: Value,
    zeros: Value | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: Bytes = 0,
    precision: Literal[0, 1] = 0,
    saturate: Flag = 1,
) -> Value:
    dtype = zeros.dtype if zeros else dtype_of(output_dtype) if output_dtype else dtypes.U8
    return _quantized(_described(x, scales, zeros, axis, block_size), dtype)


@operator("DequantizeLinear", "com.microsoft.DequantizeLinear")
def dequantize(
    x: Value,
    scales: Value,
    zeros: Value | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: Floats = 0,
    at: Context,
) -> Value:
    source = _described(x, scales, zeros, axis, block_size)
    y = _dequantized(source, dtype_of(output_dtype) if output_dtype else scales.dtype)
    at.quantized[y] = source
    return y


@operator("DynamicQuantizeLinear", takes=FLOATS, outputs=(0, 1, 2))
def quantize_dynamically(x: Value) -> list[Value]:
    low, high = (
        ops.binary(side, ops.reduce(side, x, range(x.ndim), keep=False), 0)
        if x.size
        else ir.constant(0, x.dtype)
        for side in ("min", "max")
    )
    scale = ops.binary("div", ops.binary("sub", high, low), 255)
    # As in ONNX Runtime, a tensor of zeros gets the scale 1.
    scale = ops.where(ops.binary("eq", scale, 0), ir.constant(1, scale.dtype), scale)
    zero = ops.cast(ops.unary("neg", ops.binary("div", low, scale)), dtypes.U8, saturate=True)
    return [_quantized(_described(x, scale, zero, 0), dtypes.U8), scale, zero]


def _per_line(x: Value, factor: Value, axis: int) -> Value:
    """Scales or zero points with the rank of `factor`. A vector has one for each line of `axis`."""
    if x.ndim > 1 and x.size > 1:
        return x
    return ops.reshape(x, with_axis((1,) * factor.ndim, checked_axis(axis, factor), x.size))


def _zeros_of(side: str, factor: Value, zeros: Value | None, axis: int) -> dict[str, Any]:
    return {f"{side}_zero_points": zero_points(zeros and _per_line(zeros, factor, axis))}


def _scaled(side: str, factor: Value, scales: Value, zeros: Value, axis: int) -> dict[str, Any]:
    scales, zeros = (_per_line(x, factor, axis) for x in (scales, zeros))
    return options_of(side, Quantized(factor, scales, zeros))


@operator("MatMulInteger")
def matmul_integer(
    a: Value, b: Value, a_zeros: Value | None = None, b_zeros: Value | None = None
) -> Value:
    rows = _zeros_of("src", a, a_zeros, -min(a.ndim, 2))
    return ops.matmul(a, b, **rows, **_zeros_of("weights", b, b_zeros, -1))


@operator("QLinearMatMul", takes=dtypes.BYTE_NAMES)
def matmul_linear(
    a: Value,
    a_scales: Value,
    a_zeros: Value,
    b: Value,
    b_scales: Value,
    b_zeros: Value,
    scale: Value,
    zero: Value,
) -> Value:
    rows = _scaled("src", a, a_scales, a_zeros, -min(a.ndim, 2))
    y = ops.matmul(a, b, **rows, **_scaled("weights", b, b_scales, b_zeros, -1))
    return quantize(y, scale, zero, axis=-2)


@operator("ConvInteger")
def convolution_integer(
    x: Value,
    weights: Value,
    x_zero: Value | None = None,
    weights_zeros: Value | None = None,
    *,
    auto_pad: AutoPad = "NOTSET",
    dilations: Ints = (),
    group: int = 1,
    kernel_shape: Ints = (),
    pads: Ints = (),
    strides: Ints = (),
) -> Value:
    options = window(x, kernel_of(weights, kernel_shape), auto_pad, strides, dilations, pads)
    options |= _zeros_of("src", x, x_zero, 1) | _zeros_of("weights", weights, weights_zeros, 0)
    return ops.convolution(x, weights, groups=group, **options)


@operator("QLinearConv")
def convolution_linear(
    x: Value,
    x_scale: Value,
    x_zero: Value,
    weights: Value,
    weights_scales: Value,
    weights_zeros: Value,
    scale: Value,
    zero: Value,
    bias: Value | None = None,
    *,
    auto_pad: AutoPad = "NOTSET",
    dilations: Ints = (),
    group: int = 1,
    kernel_shape: Ints = (),
    pads: Ints = (),
    strides: Ints = (),
) -> Value:
    options = window(x, kernel_of(weights, kernel_shape), auto_pad, strides, dilations, pads)
    options |= _scaled("src", x, x_scale, x_zero, 1)
    options |= _scaled("weights", weights, weights_scales, weights_zeros, 0)
    if bias:
        unit = ops.binary("mul", ops.reshape(x_scale, []), ops.reshape(weights_scales, [-1]))
        bias = ops.binary("mul", ops.cast(bias, dtypes.F32), unit)
    return quantize(ops.convolution(x, weights, bias, groups=group, **options), scale, zero)


@operator("com.microsoft.MatMulNBits", takes=FLOATS)
def matmul_n_bits(
    a: Value,
    packed: Value,
    scales: Value,
    zeros: Value | None = None,
    groups: None = None,
    bias: Value | None = None,
    *,
    K: int,
    N: int,
    block_size: int,
    bits: Literal[2, 4, 8] = 4,
    accuracy_level: int = 0,
) -> Value:
    blocks = -(-K // block_size)
    codes = _unpacked(packed, bits, (N, K), blocks * block_size)
    if zeros is None:
        zeros = ir.constant([[1 << bits - 1]], dtypes.S32)
    elif zeros.dtype == dtypes.U8:
        zeros = _unpacked(zeros, bits, (N, blocks), blocks)
    else:
        zeros = ops.reshape(zeros, (N, blocks))
    codes, scales, zeros = map(ops.transpose, (codes, ops.reshape(scales, (N, blocks)), zeros))
    weights = Quantized(codes, scales, zeros, 0, block_size)
    if dtypes.name(zeros.dtype) in FLOATS:
        # The primitive takes only whole zero points.
        centred = ops.binary("sub", ops.cast(codes, dtypes.F32), _spread(weights, zeros))
        return ops.matmul(a, ops.binary("mul", centred, _spread(weights, scales), a.dtype), bias)
    return ops.matmul(a, codes, bias, group_size=block_size, **options_of("weights", weights))


def _unpacked(packed: Value, bits: int, shape: tuple[int, int], room: int) -> Value:
    """The matrix of codes whose rows lie low bits first, in the whole bytes that `room` fill."""
    rows = constant_only(ops.reshape(packed, (shape[0], -(-room * bits // 8))))
    if packed.dtype != dtypes.U8:
        raise TypeError(f"packed codes must be uint8; got {packed.dtype}")
    dtype = dtypes.as_dtype("u8" if bits == 8 else "u4", among=dtypes.STORABLE_NAMES)

    def load() -> Array:
        raw = rows.array()
        parts = [raw >> shift & (1 << bits) - 1 for shift in range(0, 8, bits)]
        return np.stack(parts, 2).reshape(shape[0], -1)[:, : shape[1]].view(dtype)

    return ir.weight(f"{bits} bits of {rows.node.key!r}", shape, dtype, load)
