"""Modules that rearrange images: channel shuffle and upsampling."""

from __future__ import annotations

from typing import Any

from torch import Tensor, nn

from . import _resampling, _shuffle
from ._layer import FusibleLayer, WindowLayer


class ChannelShuffle(FusibleLayer, nn.ChannelShuffle):
    """torch.nn.ChannelShuffle on dnnl_lz."""

    def _attempt(self, input: Tensor) -> Tensor | str:
        return _shuffle.shuffle(input, self.groups)


class _Resampler(FusibleLayer, WindowLayer):
    @classmethod
    def _refusal(cls, module: Any) -> str | None:
        return _resampling.refusal(module.mode, module.align_corners)

    def _attempt(self, input: Tensor) -> Tensor | str:
        options = self.mode, self.align_corners, self.recompute_scale_factor
        return _resampling.interpolate(input, self.size, self.scale_factor, *options)


class Upsample(_Resampler, nn.Upsample):
    """torch.nn.Upsample on dnnl_lz."""


class UpsamplingNearest2d(_Resampler, nn.UpsamplingNearest2d):
    """torch.nn.UpsamplingNearest2d on dnnl_lz."""


class UpsamplingBilinear2d(_Resampler, nn.UpsamplingBilinear2d):
    """torch.nn.UpsamplingBilinear2d on dnnl_lz."""
