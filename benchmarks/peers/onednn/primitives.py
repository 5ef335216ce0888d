"""oneDNN's primitives, with dnnl_lz's names for options and arguments."""

from __future__ import annotations

import ctypes
from collections.abc import Sequence
from typing import Any

from dnnl_lz.memory_desc import MemoryDesc
from dnnl_lz.post_ops import Binary, Eltwise, PostOp

from .library import call, create, dims, engine, enum
from .runtime import DST, SRC, Primitive, describe

Arguments = dict[str, tuple[int, MemoryDesc | None]]

_TRAINING, _INFERENCE, _BACKWARD, _BACKWARD_DATA = 64, 96, 128, 160
_GLOBAL_STATS, _USE_SCALE, _USE_SHIFT, _FUSE_RELU = 1, 2, 4, 8
_SECOND_SRC = 2
_NUMBERED_SRC = 1024
_SCALES, _ZERO_POINTS, _POST_OP = 4096, 8192, 32768
_IDS = {
    "src": SRC,
    "dst": DST,
    "mean": 49,
    "variance": 50,
    "scale": 51,
    "shift": 52,
    "diff_src": 129,
    "diff_dst": 145,
    "diff_scale": 255,
    "diff_shift": 256,
    "src_scales": _SCALES | SRC,
    "dst_scales": _SCALES | DST,
    "src_zero_points": _ZERO_POINTS | SRC,
    "dst_zero_points": _ZERO_POINTS | DST,
}


def _arguments(**descs: MemoryDesc | None) -> Arguments:
    return {name: (_IDS[name], desc) for name, desc in descs.items() if desc is not None}


def _propagation(training: bool) -> int:
    return _TRAINING if training else _INFERENCE


def _attributes(post_ops: Sequence[PostOp], arguments: Arguments) -> ctypes.c_void_p:
    """Attributes that hold `post_ops`, whose inputs are added to `arguments`."""
    chain = create("post_ops", "post_ops_create")
    for i, op in enumerate(post_ops):
        if isinstance(op, Eltwise):
            algorithm = enum("alg_kind", f"eltwise_{op.algorithm}")
            call("post_ops_append_eltwise", chain, algorithm, float(op.alpha), float(op.beta))
        elif isinstance(op, Binary):
            algorithm = enum("alg_kind", f"binary_{op.algorithm}")
            call("post_ops_append_binary", chain, algorithm, describe(op.src1))
            arguments[f"post_op_{i}"] = (_POST_OP * (i + 1) | _SECOND_SRC, op.src1)
        else:
            call("post_ops_append_sum", chain, float(op.scale), op.zero_point, 0)
    attributes = create("primitive_attr", "primitive_attr_create")
    call("primitive_attr_set_post_ops", attributes, chain)
    return attributes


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
    args = (engine(), _propagation(training), kind, data, data, *window, None)
    return Primitive("lrn_forward", args, _arguments(src=src, dst=src), (src, kind, window))


def lrn_backward(forward: Primitive) -> Primitive:
    """The gradient of a training `forward`. Pass on its workspace, if it has one."""
    src, kind, window = forward.options
    data = describe(src)
    args = (engine(), kind, data, data, data, *window, forward.descriptor, None)
    return Primitive("lrn_backward", args, _arguments(src=src, diff_dst=src, diff_src=src))


def batch_norm_forward(
    src: MemoryDesc,
    *,
    eps: float = 1e-5,
    training: bool = False,
    use_global_stats: bool = False,
    use_scale: bool = False,
    use_shift: bool = False,
    fuse_relu: bool = False,
) -> Primitive:
    """Batch normalization. oneDNN has no fused add and ReLU on a CPU."""
    flags = _GLOBAL_STATS * use_global_stats | _FUSE_RELU * fuse_relu
    flags |= _USE_SCALE * use_scale | _USE_SHIFT * use_shift
    data, channels = describe(src), MemoryDesc(src.shape[1:2], "f32")
    statistic = channels if training or use_global_stats else None
    arguments = _arguments(
        src=src,
        dst=src,
        mean=statistic,
        variance=statistic,
        scale=channels if use_scale else None,
        shift=channels if use_shift else None,
    )
    args = (engine(), _propagation(training), data, data, float(eps), flags, None)
    return Primitive("batch_normalization_forward", args, arguments, (src, float(eps), flags))


def batch_norm_backward(forward: Primitive, *, data_only: bool = False) -> Primitive:
    """The gradients of a training `forward`."""
    src, eps, flags = forward.options
    data, channels = describe(src), MemoryDesc(src.shape[1:2], "f32")
    arguments = _arguments(
        src=src,
        diff_dst=src,
        diff_src=src,
        mean=channels,
        variance=channels,
        scale=channels if flags & _USE_SCALE else None,
        diff_scale=channels if flags & _USE_SCALE and not data_only else None,
        diff_shift=channels if flags & _USE_SHIFT and not data_only else None,
    )
    propagation = _BACKWARD_DATA if data_only else _BACKWARD
    args = (engine(), propagation, data, data, data, eps, flags, forward.descriptor, None)
    return Primitive("batch_normalization_backward", args, arguments)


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

    def per_axis(value: Any) -> list[Any]:
        return [value] * (src.ndim - 2) if isinstance(value, int) else list(value)

    kernel = per_axis(src.shape[2:] if kernel is None else kernel)
    pads = [(pad, pad) if isinstance(pad, int) else pad for pad in per_axis(padding)]
    window = (
        dims(per_axis(kernel if strides is None else strides)),
        dims(kernel),
        dims([step - 1 for step in per_axis(dilation)]),
        dims([before for before, _ in pads]),
        dims([after for _, after in pads]),
    )
    kind, arguments = enum("alg_kind", f"pooling_{algorithm}"), _arguments(src=src, dst=dst)
    args = (engine(), _propagation(training), kind, describe(src), describe(dst), *window)
    attributes = _attributes(post_ops, arguments)
    return Primitive("pooling_forward", (*args, attributes), arguments, (src, dst, kind, window))


def pooling_backward(forward: Primitive) -> Primitive:
    """The gradient of a training `forward`. Pass on its workspace, if it has one."""
    src, dst, kind, window = forward.options
    args = (engine(), kind, describe(src), describe(dst), *window, forward.descriptor, None)
    return Primitive("pooling_backward", args, _arguments(diff_dst=dst, diff_src=src))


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
    kind, arguments = enum("alg_kind", f"reduction_{algorithm}"), _arguments(src=src, dst=dst)
    args = (engine(), kind, describe(src), describe(dst), float(p), float(eps))
    return Primitive("reduction", (*args, _attributes(post_ops, arguments)), arguments)


def weighted_sum(
    srcs: Sequence[MemoryDesc], dst: MemoryDesc, *, scales: Sequence[float] | None = None
) -> Primitive:
    """oneDNN's sum primitive. Bind its inputs as the list ``srcs``."""
    count = len(srcs)
    described = [describe(src) for src in srcs]
    factors = (ctypes.c_float * count)(*([1.0] * count if scales is None else scales))
    args = (engine(), describe(dst), count, factors, (ctypes.c_void_p * count)(*described), None)
    numbered = {f"src_{i}": (_NUMBERED_SRC + i, src) for i, src in enumerate(srcs)}
    return Primitive("sum", args, {**numbered, **_arguments(dst=dst)})


def binary(
    src: MemoryDesc,
    src1: MemoryDesc,
    dst: MemoryDesc,
    algorithm: str,
    *,
    post_ops: Sequence[PostOp] = (),
) -> Primitive:
    """An element-wise operation on two tensors, such as ``add``."""
    arguments = {**_arguments(src=src, dst=dst), "src1": (_SECOND_SRC, src1)}
    kind = enum("alg_kind", f"binary_{algorithm}")
    args = (engine(), kind, describe(src), describe(src1), describe(dst))
    return Primitive("binary", (*args, _attributes(post_ops, arguments)), arguments)


def reorder(
    src: MemoryDesc,
    dst: MemoryDesc,
    *,
    post_ops: Sequence[PostOp] = (),
    **quantization: MemoryDesc,
) -> Primitive:
    """A reorder. The keywords ``src_scales`` to ``dst_zero_points`` describe dense tensors."""
    arguments = _arguments(src=src, dst=dst, **quantization)
    attributes = _attributes(post_ops, arguments)
    for name, desc in quantization.items():
        side, what = name.split("_", 1)
        mask = sum(1 << axis for axis, extent in enumerate(desc.shape) if extent != 1)
        call(f"primitive_attr_set_{what}_mask", attributes, _IDS[side], mask)
    args = (describe(src), engine(), describe(dst), engine(), attributes)
    return Primitive("reorder", args, arguments)
