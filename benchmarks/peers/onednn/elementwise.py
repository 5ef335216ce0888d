"""oneDNN's eltwise, binary, PReLU and sum."""

from __future__ import annotations

import ctypes
from collections.abc import Sequence

from dnnl_lz.memory_desc import MemoryDesc
from dnnl_lz.post_ops import PostOp

from .arguments import attributes_of, named, numbered, propagation
from .library import engine, enum
from .runtime import Primitive, describe


def eltwise_forward(
    src: MemoryDesc,
    algorithm: str,
    *,
    alpha: float = 0.0,
    beta: float = 0.0,
    training: bool = False,
) -> Primitive:
    """A function of each element."""
    kind, data = enum("alg_kind", f"eltwise_{algorithm}"), describe(src)
    parameters = (float(alpha), float(beta))
    args = (engine(), propagation(training), kind, data, data, *parameters, None)
    saved = "dst" if algorithm.endswith("use_dst_for_bwd") else "src"
    options = (src, kind, parameters, saved)
    return Primitive("eltwise_forward", args, named(src=src, dst=src), options)


def eltwise_backward(forward: Primitive) -> Primitive:
    """The gradient of a training `forward`, from ``src`` or, if its algorithm says so, ``dst``."""
    src, kind, parameters, saved = forward.options
    data = describe(src)
    args = (engine(), kind, data, data, data, *parameters, forward.descriptor, None)
    return Primitive("eltwise_backward", args, named(**{saved: src}, diff_dst=src, diff_src=src))


def binary(
    src0: MemoryDesc,
    src1: MemoryDesc,
    dst: MemoryDesc,
    algorithm: str,
    *,
    src2: MemoryDesc | None = None,
    post_ops: Sequence[PostOp] = (),
) -> Primitive:
    """An operation such as ``add`` on two tensors, or ``select`` by an s8 `src2`."""
    arguments = named(src0=src0, src1=src1, src2=src2, dst=dst)
    kind = enum("alg_kind", f"binary_{algorithm}")
    sources = (describe(src0), describe(src1), None if src2 is None else describe(src2))
    args = (engine(), kind, *sources, describe(dst), attributes_of(post_ops, arguments))
    return Primitive("binary", args, arguments, suffix="_v2")


def prelu_forward(src: MemoryDesc, weights: MemoryDesc, *, training: bool = False) -> Primitive:
    """A leaky ReLU whose slopes are the broadcast `weights`."""
    data = describe(src)
    args = (engine(), propagation(training), data, describe(weights), data, None)
    arguments = named(src=src, weights=weights, dst=src)
    return Primitive("prelu_forward", args, arguments, (src, weights))


def prelu_backward(forward: Primitive) -> Primitive:
    """The gradients of a training `forward`."""
    src, weights = forward.options
    data, slopes = describe(src), describe(weights)
    args = (engine(), data, slopes, data, slopes, data, forward.descriptor, None)
    arguments = named(src=src, weights=weights, diff_dst=src, diff_src=src, diff_weights=weights)
    return Primitive("prelu_backward", args, arguments)


def weighted_sum(
    srcs: Sequence[MemoryDesc], dst: MemoryDesc, *, scales: Sequence[float] | None = None
) -> Primitive:
    """oneDNN's sum primitive. Bind its inputs as the list ``srcs``."""
    count = len(srcs)
    described = [describe(src) for src in srcs]
    factors = (ctypes.c_float * count)(*([1.0] * count if scales is None else scales))
    args = (engine(), describe(dst), count, factors, (ctypes.c_void_p * count)(*described), None)
    return Primitive("sum", args, numbered(srcs) | named(dst=dst))
