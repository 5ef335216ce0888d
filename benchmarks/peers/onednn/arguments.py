"""What all of oneDNN's primitives share: argument ids under dnnl_lz's names, and post-ops."""

from __future__ import annotations

import ctypes
from collections.abc import Mapping, Sequence

import numpy.typing as npt

from dnnl_lz.dtypes import as_dtype
from dnnl_lz.memory_desc import MemoryDesc
from dnnl_lz.post_ops import Binary, Eltwise, PostOp

from .library import call, create, dims, enum
from .runtime import DST, SRC, data_type, describe

Arguments = dict[str, tuple[int, MemoryDesc | None]]

_TRAINING, _INFERENCE = 64, 96
_WEIGHTS = 33
_NUMBERED_SRC = 1024
_SCALES, _ZERO_POINTS, _POST_OP = 4096, 8192, 32768
IDS = {
    "src": SRC,
    "src0": SRC,
    "src1": 2,
    "src2": 3,
    "dst": DST,
    "weights": _WEIGHTS,
    "bias": 41,
    "mean": 49,
    "variance": 50,
    "scale": 51,
    "shift": 52,
    "diff_src": 129,
    "diff_dst": 145,
    "diff_weights": 161,
    "diff_bias": 169,
    "diff_scale": 255,
    "diff_shift": 256,
    "src_scales": _SCALES | SRC,
    "weights_scales": _SCALES | _WEIGHTS,
    "dst_scales": _SCALES | DST,
    "src_zero_points": _ZERO_POINTS | SRC,
    "weights_zero_points": _ZERO_POINTS | _WEIGHTS,
    "dst_zero_points": _ZERO_POINTS | DST,
}


def named(**descs: MemoryDesc | None) -> Arguments:
    """The arguments that are not None."""
    return {name: (IDS[name], desc) for name, desc in descs.items() if desc is not None}


def numbered(srcs: Sequence[MemoryDesc]) -> Arguments:
    """The inputs of a primitive that takes any number."""
    return {f"src_{i}": (_NUMBERED_SRC + i, src) for i, src in enumerate(srcs)}


def retyped(desc: MemoryDesc, dtype: npt.DTypeLike | None) -> MemoryDesc:
    """`desc`, or a dense tensor of `dtype` in its layout."""
    return desc if dtype is None else desc._like(dtype=as_dtype(dtype))


def propagation(training: bool) -> int:
    return _TRAINING if training else _INFERENCE


def attributes_of(post_ops: Sequence[PostOp], arguments: Arguments) -> ctypes.c_void_p:
    """Attributes that hold `post_ops`, whose inputs are added to `arguments`."""
    chain = create("post_ops", "post_ops_create")
    for i, op in enumerate(post_ops):
        if isinstance(op, Eltwise):
            algorithm = enum("alg_kind", f"eltwise_{op.algorithm}")
            call("post_ops_append_eltwise", chain, algorithm, float(op.alpha), float(op.beta))
        elif isinstance(op, Binary):
            algorithm = enum("alg_kind", f"binary_{op.algorithm}")
            call("post_ops_append_binary", chain, algorithm, describe(op.src1))
            arguments[f"post_op_{i}"] = (_POST_OP * (i + 1) | IDS["src1"], op.src1)
        else:
            call("post_ops_append_sum", chain, float(op.scale), op.zero_point, 0)
    attributes = create("primitive_attr", "primitive_attr_create")
    call("primitive_attr_set_post_ops", attributes, chain)
    return attributes


def optional(desc: MemoryDesc | None) -> ctypes.c_void_p | None:
    """`describe`, for a tensor that may be absent."""
    return None if desc is None else describe(desc)


def quantize(
    attributes: ctypes.c_void_p,
    options: Mapping[str, MemoryDesc],
    group_size: int | None = None,
    kept_axes: Mapping[str, int] | None = None,
) -> None:
    """Sets the scales and zero points in `options`, which have their tensors' rank.

    `kept_axes` counts the first axes along which an option varies even if their extent is 1.
    """
    for name, desc in options.items():
        owner, what = name.split("_", 1)
        mask = sum(1 << axis for axis, extent in enumerate(desc.shape) if extent != 1)
        mask |= (1 << (kept_axes or {}).get(name, 0)) - 1
        groups: tuple[int, ...] = ()
        if group_size and owner == "weights" and desc.ndim > 1 and desc.shape[-2] > 1:
            groups = (group_size, 1)
        args = (IDS[owner], mask, len(groups), dims(groups), data_type(desc))
        call(f"primitive_attr_set_{what}", attributes, *args)
