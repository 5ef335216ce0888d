"""Modules for layer, RMS, group and local response normalization."""

from __future__ import annotations

from typing import Any

from torch import Tensor, nn

from . import _lrn, _sample_norm
from ._layer import (
    NORM_BYTES,
    RMS_NORM_BYTES,
    SEVERAL_OPERATORS_BYTES,
    FusibleLayer,
    SimpleLayer,
)


class LocalResponseNorm(SimpleLayer, nn.LocalResponseNorm):
    """torch.nn.LocalResponseNorm on dnnl_lz."""

    _worthwhile_bytes = SEVERAL_OPERATORS_BYTES

    def _attempt(self, input: Tensor) -> Tensor | str:
        return _lrn.normalize(input, self.size, self.alpha, self.beta, self.k)


class _SampleNorm(FusibleLayer):
    _worthwhile_bytes = NORM_BYTES

    @classmethod
    def _refusal(cls, module: Any) -> str | None:
        return _sample_norm.eps_refusal(module.eps, rms=isinstance(module, nn.RMSNorm))


class LayerNorm(_SampleNorm, nn.LayerNorm):
    """torch.nn.LayerNorm on dnnl_lz."""

    def _attempt(self, input: Tensor) -> Tensor | str:
        shape, (weight, bias) = self.normalized_shape, self._affine()
        return _sample_norm.layer_norm(input, shape, weight, bias, self.eps)


class RMSNorm(_SampleNorm, nn.RMSNorm):
    """torch.nn.RMSNorm on dnnl_lz."""

    _worthwhile_bytes = RMS_NORM_BYTES

    def _attempt(self, input: Tensor) -> Tensor | str:
        shape = self.normalized_shape
        return _sample_norm.layer_norm(input, shape, self.weight, None, self.eps, True)


class GroupNorm(_SampleNorm, nn.GroupNorm):
    """torch.nn.GroupNorm on dnnl_lz."""

    def _attempt(self, input: Tensor) -> Tensor | str:
        weight, bias = self._affine()
        return _sample_norm.group_norm(input, self.num_groups, weight, bias, self.eps)
