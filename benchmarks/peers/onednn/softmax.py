"""oneDNN's softmax and log-softmax."""

from __future__ import annotations

from dnnl_lz.memory_desc import MemoryDesc

from .arguments import named, propagation, retyped
from .library import engine, enum
from .runtime import Primitive, describe


def softmax_forward(
    src: MemoryDesc,
    *,
    axis: int = -1,
    log: bool = False,
    dst_dtype: str | None = None,
    training: bool = False,
) -> Primitive:
    """Softmax along `axis`, or its logarithm."""
    kind, axis = enum("alg_kind", "softmax_log" if log else "softmax_accurate"), axis % src.ndim
    dst = retyped(src, dst_dtype)
    args = (engine(), propagation(training), kind, describe(src), describe(dst), axis, None)
    return Primitive("softmax_forward", args, named(src=src, dst=dst), (src, dst, kind, axis))


def softmax_backward(forward: Primitive) -> Primitive:
    """The gradient of a training `forward`, from its ``dst``."""
    src, dst, kind, axis = forward.options
    result = describe(dst)
    args = (engine(), kind, describe(src), result, result, axis, forward.descriptor, None)
    return Primitive("softmax_backward", args, named(dst=dst, diff_dst=dst, diff_src=src))
