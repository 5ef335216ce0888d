"""oneDNN's LRN, pooling, reduction and resampling: each output comes from a window of inputs."""

from __future__ import annotations

import ctypes
from collections.abc import Sequence
from typing import Any

from dnnl_lz.memory_desc import MemoryDesc
from dnnl_lz.post_ops import PostOp

from .arguments import attributes_of, named, propagation
from .library import dims, engine, enum
from .runtime import Primitive, describe


def lrn_forward(
    src: MemoryDesc,
    *,
    local_size: int = 5,
    alpha: float = 1e-4,
    beta: float = 0.75,
    k: float = 1.0,
    algorithm: str = "across_channels",
    training: bool = False,
) -> Primitive:
    """Local response normalization."""
    kind, data = enum("alg_kind", f"lrn_{algorithm}"), describe(src)
    window = (ctypes.c_int64(local_size), float(alpha), float(beta), float(k))
    args = (engine(), propagation(training), kind, data, data, *window, None)
    return Primitive("lrn_forward", args, named(src=src, dst=src), (src, kind, window))


def lrn_backward(forward: Primitive) -> Primitive:
    """The gradient of a training `forward`. Pass on its workspace, if it has one."""
    src, kind, window = forward.options
    data = describe(src)
    args = (engine(), kind, data, data, data, *window, forward.descriptor, None)
    return Primitive("lrn_backward", args, named(src=src, diff_dst=src, diff_src=src))


def _per_axis(src: MemoryDesc, value: Any) -> list[Any]:
    return [value] * (src.ndim - 2) if isinstance(value, int) else list(value)


def window_of(src: MemoryDesc, strides: Any, padding: Any, dilation: Any) -> tuple[Any, ...]:
    """dnnl_lz's options as oneDNN's strides, gaps between taps, and padding before and after."""
    pads = [(pad, pad) if isinstance(pad, int) else pad for pad in _per_axis(src, padding)]
    return (
        dims(_per_axis(src, strides)),
        dims([step - 1 for step in _per_axis(src, dilation)]),
        dims([before for before, _ in pads]),
        dims([after for _, after in pads]),
    )


def pooling_forward(
    src: MemoryDesc,
    dst: MemoryDesc,
    algorithm: str,
    *,
    kernel: int | Sequence[int] | None = None,
    strides: int | Sequence[int] | None = None,
    padding: int | Sequence[int | tuple[int, int]] = 0,
    dilation: int | Sequence[int] = 1,
    training: bool = False,
    post_ops: Sequence[PostOp] = (),
) -> Primitive:
    """Pooling. As in dnnl_lz, no kernel means global and a dilation of 1 means dense."""
    kernel = _per_axis(src, src.shape[2:] if kernel is None else kernel)
    steps, *rest = window_of(src, kernel if strides is None else strides, padding, dilation)
    window = (steps, dims(kernel), *rest)
    kind, arguments = enum("alg_kind", f"pooling_{algorithm}"), named(src=src, dst=dst)
    args = (engine(), propagation(training), kind, describe(src), describe(dst), *window)
    attributes = attributes_of(post_ops, arguments)
    return Primitive("pooling_forward", (*args, attributes), arguments, (src, dst, kind, window))


def pooling_backward(forward: Primitive) -> Primitive:
    """The gradient of a training `forward`. Pass on its workspace, if it has one."""
    src, dst, kind, window = forward.options
    args = (engine(), kind, describe(src), describe(dst), *window, forward.descriptor, None)
    return Primitive("pooling_backward", args, named(diff_dst=dst, diff_src=src))


def reduction(
    src: MemoryDesc,
    dst: MemoryDesc,
    algorithm: str,
    *,
    p: float = 2.0,
    eps: float = 0.0,
    post_ops: Sequence[PostOp] = (),
) -> Primitive:
    """A reduction over the axes on which `dst` differs from `src`."""
    kind, arguments = enum("alg_kind", f"reduction_{algorithm}"), named(src=src, dst=dst)
    args = (engine(), kind, describe(src), describe(dst), float(p), float(eps))
    return Primitive("reduction", (*args, attributes_of(post_ops, arguments)), arguments)


def resampling_forward(
    src: MemoryDesc, dst: MemoryDesc, algorithm: str, *, training: bool = False
) -> Primitive:
    """``nearest`` or ``linear`` resampling to the extents of `dst`, with half-pixel coordinates."""
    kind = enum("alg_kind", f"resampling_{algorithm}")
    args = (engine(), propagation(training), kind, None, describe(src), describe(dst), None)
    return Primitive("resampling_forward", args, named(src=src, dst=dst), (src, dst, kind))


def resampling_backward(forward: Primitive) -> Primitive:
    """The gradient of a training `forward`."""
    src, dst, kind = forward.options
    args = (engine(), kind, None, describe(src), describe(dst), forward.descriptor, None)
    return Primitive("resampling_backward", args, named(diff_dst=dst, diff_src=src))
