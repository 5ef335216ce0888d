"""oneDNN's reorder, concat and shuffle."""

from __future__ import annotations

import ctypes
from collections.abc import Sequence

from dnnl_lz.memory_desc import MemoryDesc
from dnnl_lz.post_ops import PostOp

from .arguments import IDS, attributes_of, named, numbered, propagation
from .library import call, engine
from .runtime import Primitive, describe


def reorder(
    src: MemoryDesc,
    dst: MemoryDesc,
    *,
    post_ops: Sequence[PostOp] = (),
    **quantization: MemoryDesc,
) -> Primitive:
    """A reorder. The keywords ``src_scales`` to ``dst_zero_points`` describe dense tensors."""
    arguments = named(src=src, dst=dst, **quantization)
    attributes = attributes_of(post_ops, arguments)
    for name, desc in quantization.items():
        side, what = name.split("_", 1)
        mask = sum(1 << axis for axis, extent in enumerate(desc.shape) if extent != 1)
        call(f"primitive_attr_set_{what}_mask", attributes, IDS[side], mask)
    args = (describe(src), engine(), describe(dst), engine(), attributes)
    return Primitive("reorder", args, arguments)


def concat(srcs: Sequence[MemoryDesc], dst: MemoryDesc, axis: int = 1) -> Primitive:
    """Concatenation along `axis`. Bind its inputs as the list ``srcs``."""
    # The array holds bare addresses; this list keeps the descriptors alive.
    described = [describe(src) for src in srcs]
    sources = (ctypes.c_void_p * len(srcs))(*described)
    args = (engine(), describe(dst), len(srcs), axis % dst.ndim, sources, None)
    return Primitive("concat", args, numbered(srcs) | named(dst=dst))


def shuffle_forward(
    src: MemoryDesc, group_size: int, *, axis: int = 1, training: bool = False
) -> Primitive:
    """Transposes `axis`, seen as rows of `group_size` elements."""
    data, groups = describe(src), (axis % src.ndim, ctypes.c_int64(group_size))
    args = (engine(), propagation(training), data, data, *groups, None)
    return Primitive("shuffle_forward", args, named(src=src, dst=src), (src, groups))


def shuffle_backward(forward: Primitive) -> Primitive:
    """The inverse of a training `forward`."""
    src, groups = forward.options
    data = describe(src)
    args = (engine(), data, data, *groups, forward.descriptor, None)
    return Primitive("shuffle_backward", args, named(diff_dst=src, diff_src=src))
