"""Convolutions and deconvolutions over 1 to 3 spatial axes, forward and backward."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from math import prod
from typing import Any, ClassVar

import numpy.typing as npt

from .. import dtypes
from .._base import checks
from .._kernels.target import Target
from .._planning.convolution.layer import ConvolutionLayer
from .._planning.convolution.packing import PackedWeights
from .._planning.core.post_op_chain import PostOpChain
from .._planning.pooling.window import Window
from ..engine import Engine
from ..memory_desc import MemoryDesc
from ..post_ops import PostOp
from . import _products, _windows
from .base import Primitive, check_desc, check_forward, result_desc, target_of, writable_like

_PerAxis = int | Sequence[int]


class _Forward(_products.LayerPrimitive):
    """What the two directions share, once the windows are known."""

    _is_deconvolution: ClassVar[bool]

    def _set_up_layer(
        self,
        engine: Engine | Target,
        src: MemoryDesc,
        weights: MemoryDesc,
        windows: Sequence[Window],
        options: Mapping[str, MemoryDesc],
        *,
        groups: int,
        dst_dtype: npt.DTypeLike | None,
        dst: MemoryDesc | None,
        post_ops: Sequence[PostOp],
        math: str | None,
        packed: bool,
    ) -> None:
        target, is_transposed = target_of(engine), self._is_deconvolution
        groups = checks.integer("groups", groups, low=1)
        channels = _dst_channels(src, weights, groups, is_transposed=is_transposed)
        shape = (src.shape[0], channels, *(w.image if is_transposed else w.pooled for w in windows))
        depth = src.shape[1] // groups * prod(weights.shape[2:])
        arithmetic = _products.check_arithmetic(src, weights, depth, (), math)
        model = src._like(dtype=_products.default_type(arithmetic, options))
        dst = result_desc(model, shape, dst, dst_dtype)
        _check_options(options, src, weights, dst, channel_axis=int(is_transposed))

        self._layer = ConvolutionLayer(
            target, tuple(windows), groups, is_transposed, arithmetic.math
        )
        chain, stored = PostOpChain(post_ops, shape), None
        if checks.flag("packed", packed):
            stored = PackedWeights.of(weights, groups)
            if not is_transposed:
                stored = stored.for_convolution(target, dst, windows, arithmetic, list(options))
            self._packing = weights, stored.pack
        self._weights = weights
        self._flops = 2 * shape[0] * prod(w.pooled for w in windows) * weights.size
        self._is_linear = not chain and options.keys() <= {"bias"}
        self._set_up(
            engine,
            self._layer.forward(tuple(options), chain, stored),
            {"src": src, "weights": stored.desc if stored else weights, **options, **chain.inputs},
            {"dst": dst},
            (),
            chain.accumulated,
        )


class ConvolutionForward(_Forward):
    """``dst = post_ops(sum(window of src * weights[o]) + bias[o]) / dst_scales + dst_zero_points``.

    `src` is [N, C, ...] and `weights` [O, C / groups, ...], each in any layout. Window options take
    one integer or one per axis, and `padding` also ``(before, after)`` pairs. A `dilation` of 1 is
    dense. The other options are those of MatMul, but the scales and zero points of a factor change
    along its first axis alone, and the padding counts as the zero point.
    """

    _is_deconvolution = False

    def __init__(
        self,
        engine: Engine | Target,
        src: MemoryDesc,
        weights: MemoryDesc,
        bias: MemoryDesc | None = None,
        *,
        strides: _PerAxis = 1,
        padding: int | Sequence[_PerAxis] = 0,
        dilation: _PerAxis = 1,
        groups: int = 1,
        dst_dtype: npt.DTypeLike | None = None,
        dst: MemoryDesc | None = None,
        post_ops: Sequence[PostOp] = (),
        src_scales: MemoryDesc | None = None,
        weights_scales: MemoryDesc | None = None,
        dst_scales: MemoryDesc | None = None,
        src_zero_points: MemoryDesc | None = None,
        weights_zero_points: MemoryDesc | None = None,
        dst_zero_points: MemoryDesc | None = None,
        math: str | None = None,
        packed: bool = False,
    ) -> None:
        _check_factors(src, weights)
        windows = _windows.convolution_windows(
            src.shape[2:], weights.shape[2:], strides, padding, dilation
        )
        options = _products.given_options(
            bias=bias,
            src_scales=src_scales,
            weights_scales=weights_scales,
            dst_scales=dst_scales,
            src_zero_points=src_zero_points,
            weights_zero_points=weights_zero_points,
            dst_zero_points=dst_zero_points,
        )
        self._set_up_layer(
            *(engine, src, weights, windows, options),
            groups=groups,
            dst_dtype=dst_dtype,
            dst=dst,
            post_ops=post_ops,
            math=math,
            packed=packed,
        )


class DeconvolutionForward(_Forward):
    """The transpose of a convolution: each element of `src` adds its `weights` to a window of dst.

    `weights` are [C, O / groups, ...]. `padding` is cut off dst, and `output_padding` added to its
    end. The other options are those of ConvolutionForward. The weights' scales and zero points
    hold one value, or are [1, O, 1, ...].
    """

    _is_deconvolution = True

    def __init__(
        self,
        engine: Engine | Target,
        src: MemoryDesc,
        weights: MemoryDesc,
        bias: MemoryDesc | None = None,
        *,
        strides: _PerAxis = 1,
        padding: int | Sequence[_PerAxis] = 0,
        output_padding: _PerAxis = 0,
        dilation: _PerAxis = 1,
        groups: int = 1,
        dst_dtype: npt.DTypeLike | None = None,
        dst: MemoryDesc | None = None,
        post_ops: Sequence[PostOp] = (),
        src_scales: MemoryDesc | None = None,
        weights_scales: MemoryDesc | None = None,
        dst_scales: MemoryDesc | None = None,
        src_zero_points: MemoryDesc | None = None,
        weights_zero_points: MemoryDesc | None = None,
        dst_zero_points: MemoryDesc | None = None,
        math: str | None = None,
        packed: bool = False,
    ) -> None:
        _check_factors(src, weights)
        windows = _windows.deconvolution_windows(
            src.shape[2:], weights.shape[2:], strides, padding, dilation, output_padding
        )
        options = _products.given_options(
            bias=bias,
            src_scales=src_scales,
            weights_scales=weights_scales,
            dst_scales=dst_scales,
            src_zero_points=src_zero_points,
            weights_zero_points=weights_zero_points,
            dst_zero_points=dst_zero_points,
        )
        self._set_up_layer(
            *(engine, src, weights, windows, options),
            groups=groups,
            dst_dtype=dst_dtype,
            dst=dst,
            post_ops=post_ops,
            math=math,
            packed=packed,
        )


class _BackwardData(Primitive):
    def __init__(self, forward: _Forward) -> None:
        _products.check_differentiable(forward)
        self._flops = forward._flops
        self._set_up(
            forward._home,
            forward._layer.backward_data(),
            {"diff_dst": forward.outputs["dst"], "weights": forward._weights},
            {"diff_src": writable_like(forward.inputs["src"])},
        )


class _BackwardWeights(Primitive):
    def __init__(self, forward: _Forward, diff_weights_dtype: npt.DTypeLike | None) -> None:
        _products.check_differentiable(forward)
        self._flops = forward._flops
        self._set_up(
            forward._home,
            forward._layer.backward_weights(),
            {"src": forward.inputs["src"], "diff_dst": forward.outputs["dst"]},
            _products.parameter_gradients(forward, diff_weights_dtype),
        )


class ConvolutionBackwardData(_BackwardData):
    """The gradient of a ConvolutionForward's `src`. `weights` are never the packed ones."""

    def __init__(self, forward: ConvolutionForward) -> None:
        super().__init__(check_forward(forward, ConvolutionForward))


class DeconvolutionBackwardData(_BackwardData):
    """The gradient of a DeconvolutionForward's `src`. `weights` are never the packed ones."""

    def __init__(self, forward: DeconvolutionForward) -> None:
        super().__init__(check_forward(forward, DeconvolutionForward))


class ConvolutionBackwardWeights(_BackwardWeights):
    """The gradients of a ConvolutionForward's `weights`, and of its `bias` if it has one.

    Each has the type of its tensor, unless `diff_weights_dtype` names one for both.
    """

    def __init__(
        self, forward: ConvolutionForward, *, diff_weights_dtype: npt.DTypeLike | None = None
    ) -> None:
        super().__init__(check_forward(forward, ConvolutionForward), diff_weights_dtype)


class DeconvolutionBackwardWeights(_BackwardWeights):
    """The gradients of a DeconvolutionForward's `weights`, and of its `bias` if it has one.

    Each has the type of its tensor, unless `diff_weights_dtype` names one for both.
    """

    def __init__(
        self, forward: DeconvolutionForward, *, diff_weights_dtype: npt.DTypeLike | None = None
    ) -> None:
        super().__init__(check_forward(forward, DeconvolutionForward), diff_weights_dtype)


def _check_factors(src: Any, weights: Any) -> None:
    check_desc("src", src, _products.SRC_TYPES, (3, 5))
    check_desc("weights", weights, _products.SRC_TYPES, (3, 5))
    if dtypes.name(src.dtype) in dtypes.FLOAT_NAMES:
        check_desc(f"weights beside a src of {src.dtype}", weights, dtypes.FLOAT_NAMES)
    if weights.ndim != src.ndim or 0 in weights.shape[2:]:
        raise ValueError(
            f"src has shape {src.shape} and weights {weights.shape}, but the weights must have "
            "the same rank, and at least one tap on each spatial axis"
        )


def _dst_channels(src: MemoryDesc, weights: MemoryDesc, groups: int, *, is_transposed: bool) -> int:
    shapes = f"src has shape {src.shape} and weights {weights.shape}"
    channels, (first, second) = src.shape[1], weights.shape[:2]
    if channels % groups:
        raise ValueError(f"groups is {groups}, which does not divide src's {channels} channels")
    if is_transposed:
        if first != channels:
            raise ValueError(
                f"{shapes}, but they must be [N, C, ...] and [C, O / groups, ...] with the same C"
            )
        return second * groups
    if second * groups != channels:
        raise ValueError(
            f"{shapes}, but with groups={groups} the weights must be "
            f"[O, {channels // groups}, ...]: the channels of src in one group"
        )
    if first % groups:
        raise ValueError(
            f"groups is {groups}, which does not divide the {first} output channels of weights"
        )
    return first


def _check_options(
    options: Mapping[str, MemoryDesc],
    src: MemoryDesc,
    weights: MemoryDesc,
    dst: MemoryDesc,
    channel_axis: int,
) -> None:
    """`channel_axis` is that of the weights along which the channels of dst lie."""
    batch, channels = dst.shape[:2]
    owners = {
        "src": (src.dtype, (batch, *[1] * (dst.ndim - 1))),
        "weights": (
            weights.dtype,
            tuple(channels if axis == channel_axis else 1 for axis in range(dst.ndim)),
        ),
        "dst": (dst.dtype, dst.shape),
    }
    for name, desc in options.items():
        if name != "bias":
            _products.check_quantization(name, desc, *owners[name.partition("_")[0]])
        elif desc.shape != (channels,):
            raise ValueError(f"bias has shape {desc.shape}, but dst has {channels} channels")
