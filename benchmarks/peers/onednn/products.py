"""oneDNN's matrix product and inner products."""

from __future__ import annotations

from collections.abc import Sequence

from dnnl_lz.dtypes import FLOAT_NAMES, name as type_name
from dnnl_lz.memory_desc import MemoryDesc
from dnnl_lz.post_ops import PostOp

from .arguments import attributes_of, named, optional, propagation, quantize
from .library import call, engine, enum
from .runtime import Primitive, any_layout, describe


def matmul(
    src: MemoryDesc,
    weights: MemoryDesc,
    dst: MemoryDesc,
    bias: MemoryDesc | None = None,
    *,
    post_ops: Sequence[PostOp] = (),
    group_size: int | None = None,
    packed: bool = False,
    **quantization: MemoryDesc,
) -> Primitive:
    """A product of tensors that all have one rank. With `packed`, binding lays the weights out.

    The keywords ``src_scales`` to ``dst_zero_points`` describe plain tensors. Those of the weights
    that change along K have one value for each `group_size`.
    """
    arguments = named(src=src, weights=weights, bias=bias, dst=dst, **quantization)
    attributes = attributes_of(post_ops, arguments)
    quantize(attributes, quantization, group_size)
    if type_name(src.dtype) in FLOAT_NAMES and type_name(weights.dtype) not in FLOAT_NAMES:
        # Integer weights are expanded only beside a mode of arithmetic that applies to them.
        mode = {"float32": "strict", "bfloat16": "bf16", "float16": "f16"}[type_name(src.dtype)]
        call("primitive_attr_set_fpmath_mode_v2", attributes, enum("fpmath_mode", mode), 1)
    factors = describe(src), (any_layout if packed else describe)(weights)
    args = (engine(), *factors, optional(bias), describe(dst), attributes)
    return Primitive("matmul", args, arguments, chosen=["weights"] * packed)


def inner_product_forward(
    src: MemoryDesc,
    weights: MemoryDesc,
    dst: MemoryDesc,
    bias: MemoryDesc | None = None,
    *,
    post_ops: Sequence[PostOp] = (),
    training: bool = False,
    **quantization: MemoryDesc,
) -> Primitive:
    """A fully connected layer. The keywords are those of `matmul`."""
    arguments = named(src=src, weights=weights, bias=bias, dst=dst, **quantization)
    attributes = attributes_of(post_ops, arguments)
    quantize(attributes, quantization)
    tensors = describe(src), describe(weights), optional(bias), describe(dst)
    args = (engine(), propagation(training), *tensors, attributes)
    return Primitive("inner_product_forward", args, arguments, (src, weights, bias, dst))


def inner_product_backward_data(forward: Primitive) -> Primitive:
    """The gradient of a training `forward`'s src."""
    src, weights, _, dst = forward.options
    args = (engine(), describe(src), describe(weights), describe(dst), forward.descriptor, None)
    arguments = named(diff_dst=dst, weights=weights, diff_src=src)
    return Primitive("inner_product_backward_data", args, arguments)


def inner_product_backward_weights(forward: Primitive) -> Primitive:
    """The gradients of a training `forward`'s weights and bias."""
    src, weights, bias, dst = forward.options
    tensors = describe(src), describe(weights), optional(bias), describe(dst)
    arguments = named(src=src, diff_dst=dst, diff_weights=weights, diff_bias=bias)
    args = (engine(), *tensors, forward.descriptor, None)
    return Primitive("inner_product_backward_weights", args, arguments)
