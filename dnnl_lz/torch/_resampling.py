"""Nearest and linear interpolation on tensors, with PyTorch's options."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from ..primitives import ResamplingBackward, ResamplingForward
from . import _obstacles, _runtime, _tensors
from ._autograd import Gradients, Kernel, Operation, Saved, replayed, transpose
from ._cache import cached
from ._runtime import FLOATS, Passes
from ._tensors import dense

_LINEAR_MODES = ("linear", "bilinear", "trilinear")
_NEAREST_COORDINATES = {"nearest": "asymmetric", "nearest-exact": "half_pixel"}
_MAX_EXTENT = 2**20
# Up to this, the product of a float32 scale and an index is off by less than one step of a ratio.
_EXACT_PRODUCT = 2**21
# The reciprocals of whole factors up to this are exact in float32, or round up, which is harmless.
_SAFE_FACTOR = 16


@cached
def _passes(device: torch.device, shape: Sequence[int], size: Sequence[int], *rest: Any) -> Passes:
    src_dtype, dst_dtype, mode, align_corners, channels_last = rest
    site = _runtime.site_of(device)
    forward = ResamplingForward(
        site.engine,
        _runtime.describe(shape, src_dtype, channels_last),
        "linear" if mode in _LINEAR_MODES else "nearest",
        size=size,
        coordinates="align_corners"
        if align_corners
        else _NEAREST_COORDINATES.get(mode, "half_pixel"),
        dst_dtype=FLOATS[dst_dtype],
    )
    return Passes(site, forward, ResamplingBackward)


def _fake(model: Tensor, size: Sequence[int], dtype: torch.dtype, *options: Any) -> list[Tensor]:
    return [_tensors.empty(model, (*model.shape[:2], *size), options[-1], dtype)]


class Resampling(Operation, name="resampling"):
    """`size` and `dtype` are the spatial extents and the type of each pass's result."""

    fake_forward = fake_backward = staticmethod(_fake)

    @staticmethod
    def forward(
        src: Tensor,
        size: Sequence[int],
        dtype: torch.dtype,
        mode: str,
        align_corners: bool,
        channels_last: bool,
    ) -> list[Tensor]:
        options = src.dtype, dtype, mode, align_corners, channels_last
        step = _passes(src.device, src.shape, tuple(size), *options).forward
        return [step(src=dense(src, channels_last))["dst"]]

    @staticmethod
    def backward(
        diff_dst: Tensor,
        size: Sequence[int],
        dtype: torch.dtype,
        mode: str,
        align_corners: bool,
        channels_last: bool,
    ) -> list[Tensor]:
        shapes = (*diff_dst.shape[:2], *size), tuple(diff_dst.shape[2:])
        options = dtype, diff_dst.dtype, mode, align_corners, channels_last
        step = _passes(diff_dst.device, *shapes, *options).backward
        return [step(diff_dst=dense(diff_dst, channels_last))["diff_src"]]

    @staticmethod
    def save(ctx: Any, inputs: Sequence[Any], outputs: Sequence[Tensor]) -> None:
        ctx.options = inputs[0].shape[2:], inputs[0].dtype, *inputs[3:]

    @staticmethod
    def gradients(ctx: Any, saved: Saved, gradient: Tensor, backward: Kernel) -> Gradients:
        return backward(gradient, *ctx.options)

    @staticmethod
    def gradients_by_pytorch(ctx: Any, saved: Saved, gradient: Tensor) -> Gradients:
        size, dtype, mode, align_corners, _ = ctx.options

        def layer(src: Tensor) -> Any:
            options = gradient.shape[2:], None, mode, align_corners or None
            return torch.nn.functional.interpolate(src.to(gradient.dtype), *options)

        return transpose(layer, (*gradient.shape[:2], *size), dtype, gradient)


def refusal(mode: Any, align_corners: Any) -> str | None:
    """Why the options rule out the kernels, whatever the input."""
    if mode in _LINEAR_MODES:
        return None if align_corners in (None, False, True) else "align_corners is not a flag"
    if mode not in tuple(_NEAREST_COORDINATES):
        return f"the mode {mode} is not supported"
    return None if align_corners is None else "align_corners needs a linear mode"


def _per_axis(value: Any, axes: int) -> list[Any]:
    return list(value) if isinstance(value, (tuple, list)) else [value] * axes


def _scaled(extents: Sequence[int], scale_factor: Any, is_exact: bool) -> list[int] | str:
    """With `is_exact`, PyTorch finds positions by the factors, and not by the extents' ratios."""
    factors = _per_axis(scale_factor, len(extents))
    if len(factors) != len(extents) or not all(_obstacles.is_number(f, 0, 1e6) for f in factors):
        return "scale_factor is out of range, or has the wrong number of values"
    sizes = []
    for extent, factor in zip(extents, factors, strict=True):
        # Integer arithmetic is far easier on the compiler's symbolic shapes.
        product = extent * int(factor) if factor == int(factor) else extent * factor
        if is_exact and product != int(product):
            return "scale_factor gives a fractional extent"
        sizes.append(int(product))
    return sizes


def _picks_as_pytorch(extent: int, size: int, mode: str) -> bool:
    """Whether PyTorch's float32 positions surely fall on the same pixels as exact ones do."""
    if size % extent == 0 and size <= _SAFE_FACTOR * extent:
        return True
    if extent % size == 0:
        return True
    if torch.compiler.is_compiling():
        return False
    common = math.gcd(extent, size)
    numerator, denominator = extent // common, size // common
    if extent * denominator > _EXACT_PRODUCT:
        return False
    # Rounding matters only to a position that lies right on the border of two pixels.
    meets_a_border = common > 1 if mode == "nearest" else numerator % 2 == 0
    return denominator.bit_count() == 1 or not meets_a_border


def _output_size(src: Tensor, size: Any, scale_factor: Any, *options: Any) -> list[int] | str:
    mode, align_corners, recompute = options
    extents = src.shape[2:]
    if (size is None) == (scale_factor is None) or (recompute and size is not None):
        return "the options do not give the size in just one way"
    sizes: Any = _per_axis(size, len(extents))
    if size is None:
        sizes = _scaled(extents, scale_factor, not (recompute or align_corners))
        if isinstance(sizes, str):
            return sizes
    if len(sizes) != len(extents):
        return "size has the wrong number of values"
    for extent, wanted in zip(extents, sizes, strict=True):
        if not _obstacles.is_integer(wanted, 1, _MAX_EXTENT) or extent > _MAX_EXTENT:
            return "an extent is out of range"
        if mode not in _LINEAR_MODES and not _picks_as_pytorch(extent, wanted, mode):
            return "PyTorch's rounding may pick other pixels at this size"
    return list(sizes)


@replayed
def interpolate(
    src: Any, size: Any, scale_factor: Any, mode: Any, align_corners: Any, recompute: Any
) -> Tensor | str:
    """The result, or why PyTorch must compute it."""
    ranks = (_LINEAR_MODES.index(mode) + 3,) if mode in _LINEAR_MODES else (3, 4, 5)
    if reason := refusal(mode, align_corners) or _obstacles.obstacle(src, ranks):
        return reason
    sizes = _output_size(src, size, scale_factor, mode, align_corners, recompute)
    if isinstance(sizes, str):
        return sizes
    dtype = torch.float32 if _tensors.in_gpu_autocast(src) else src.dtype
    options = dtype, mode, bool(align_corners), _tensors.is_channels_last(src)
    return Resampling.run(_tensors.needs_gradient(src), src, sizes, *options)[0]
