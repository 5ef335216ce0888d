"""oneDNN's batch, layer and group normalization."""

from __future__ import annotations

import ctypes
from collections.abc import Sequence
from dataclasses import dataclass

from dnnl_lz.memory_desc import MemoryDesc
from dnnl_lz.post_ops import PostOp

from .arguments import Arguments, attributes_of, named, propagation, retyped
from .library import engine
from .runtime import Primitive, data_type, describe

_BACKWARD, _BACKWARD_DATA = 128, 160
_GLOBAL_STATS, _USE_SCALE, _USE_SHIFT, _FUSE_RELU, _RMS = 1, 2, 4, 8, 32


@dataclass(frozen=True)
class _Norm:
    """The tensors and flags of a normalization. `parameter` describes the scale and the shift."""

    src: MemoryDesc
    dst: MemoryDesc
    statistic: MemoryDesc
    parameter: MemoryDesc
    eps: float
    flags: int

    def forward_arguments(self, training: bool) -> Arguments:
        statistics = self._statistics() if training or self.flags & _GLOBAL_STATS else {}
        scale, shift = self._parameter(_USE_SCALE), self._parameter(_USE_SHIFT)
        return named(src=self.src, dst=self.dst, scale=scale, shift=shift) | statistics

    def backward_arguments(self, data_only: bool) -> Arguments:
        scale, shift = self._parameter(_USE_SCALE), self._parameter(_USE_SHIFT)
        gradients = {} if data_only else named(diff_scale=scale, diff_shift=shift)
        data = named(src=self.src, diff_dst=self.dst, diff_src=self.src, scale=scale)
        return data | self._statistics() | gradients

    def _statistics(self) -> Arguments:
        return named(mean=None if self.flags & _RMS else self.statistic, variance=self.statistic)

    def _parameter(self, flag: int) -> MemoryDesc | None:
        return self.parameter if self.flags & flag else None


def _flags(use_global_stats: bool, use_scale: bool, use_shift: bool) -> int:
    return _GLOBAL_STATS * use_global_stats | _USE_SCALE * use_scale | _USE_SHIFT * use_shift


def _backward(data_only: bool) -> int:
    return _BACKWARD_DATA if data_only else _BACKWARD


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
    flags = _flags(use_global_stats, use_scale, use_shift) | _FUSE_RELU * fuse_relu
    data, channels = describe(src), MemoryDesc(src.shape[1:2], "f32")
    norm = _Norm(src, src, channels, channels, float(eps), flags)
    args = (engine(), propagation(training), data, data, norm.eps, flags, None)
    return Primitive("batch_normalization_forward", args, norm.forward_arguments(training), (norm,))


def batch_norm_backward(forward: Primitive, *, data_only: bool = False) -> Primitive:
    """The gradients of a training `forward`."""
    (norm,) = forward.options
    tensors = [describe(norm.src)] * 3
    args = (
        engine(),
        _backward(data_only),
        *tensors,
        norm.eps,
        norm.flags,
        forward.descriptor,
        None,
    )
    return Primitive("batch_normalization_backward", args, norm.backward_arguments(data_only))


def layer_norm_forward(
    src: MemoryDesc,
    *,
    eps: float = 1e-5,
    rms: bool = False,
    training: bool = False,
    use_global_stats: bool = False,
    use_scale: bool = False,
    use_shift: bool = False,
    scale_shift_dtype: str = "f32",
    dst_dtype: str | None = None,
) -> Primitive:
    """Layer or RMS normalization over the last axis. oneDNN takes ranks 2 to 5."""
    flags = _flags(use_global_stats, use_scale, use_shift) | _RMS * rms
    rows, columns = MemoryDesc(src.shape[:-1], "f32"), MemoryDesc(src.shape[-1:], scale_shift_dtype)
    norm = _Norm(src, retyped(src, dst_dtype), rows, columns, float(eps), flags)
    tensors = (describe(src), describe(norm.dst), describe(rows), data_type(columns))
    args = (engine(), propagation(training), *tensors, norm.eps, flags, None)
    arguments = norm.forward_arguments(training)
    return Primitive("layer_normalization_forward", args, arguments, (norm,), suffix="_v2")


def layer_norm_backward(forward: Primitive, *, data_only: bool = False) -> Primitive:
    """The gradients of a training `forward`."""
    (norm,) = forward.options
    tensors = [describe(desc) for desc in (norm.src, norm.dst, norm.src, norm.statistic)]
    options = (*[data_type(norm.parameter)] * 2, norm.eps, norm.flags)
    args = (engine(), _backward(data_only), *tensors, *options, forward.descriptor, None)
    arguments = norm.backward_arguments(data_only)
    return Primitive("layer_normalization_backward", args, arguments, suffix="_v2")


def group_norm_forward(
    src: MemoryDesc,
    groups: int,
    *,
    eps: float = 1e-5,
    training: bool = False,
    use_global_stats: bool = False,
    use_scale: bool = False,
    use_shift: bool = False,
    post_ops: Sequence[PostOp] = (),
) -> Primitive:
    """Group normalization."""
    flags = _flags(use_global_stats, use_scale, use_shift)
    statistic = MemoryDesc((src.shape[0], groups), "f32")
    norm = _Norm(src, src, statistic, MemoryDesc(src.shape[1:2], "f32"), float(eps), flags)
    data, arguments = describe(src), norm.forward_arguments(training)
    options = (ctypes.c_int64(groups), norm.eps, flags)
    attributes = attributes_of(post_ops, arguments)
    args = (engine(), propagation(training), data, data, *options, attributes)
    return Primitive("group_normalization_forward", args, arguments, (norm, options))


def group_norm_backward(forward: Primitive, *, data_only: bool = False) -> Primitive:
    """The gradients of a training `forward`."""
    norm, options = forward.options
    tensors = [describe(norm.src)] * 3
    args = (engine(), _backward(data_only), *tensors, *options, forward.descriptor, None)
    return Primitive("group_normalization_backward", args, norm.backward_arguments(data_only))
