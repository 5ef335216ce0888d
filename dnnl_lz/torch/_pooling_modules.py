"""Modules for pooling."""

from __future__ import annotations

from typing import Any, ClassVar

from torch import Tensor, nn

from . import _pooling
from ._layer import GLOBAL_AVERAGE_BYTES, Sizes, WindowLayer

_NO_INDICES = "return_indices is not supported"


class _Pool(WindowLayer):
    _axes: ClassVar[int]

    @classmethod
    def _refusal(cls, module: Any) -> str | None:
        return _NO_INDICES if getattr(module, "return_indices", False) else None


class _Max(_Pool):
    def _attempt(self, input: Tensor) -> Tensor | str:
        options = self.ceil_mode, self.kernel_size, self.stride, self.padding, self.dilation
        return self._refusal(self) or _pooling.pool(input, self._axes, "max", *options)


class _Average(_Pool):
    count_include_pad: bool

    @classmethod
    def _refusal(cls, module: Any) -> str | None:
        overridden = getattr(module, "divisor_override", None) is not None
        return "divisor_override is not supported" if overridden else None

    def _attempt(self, input: Tensor) -> Tensor | str:
        algorithm = _pooling.average_algorithm(self.count_include_pad)
        options = self.ceil_mode, self.kernel_size, self.stride, self.padding, 1
        return self._refusal(self) or _pooling.pool(input, self._axes, algorithm, *options)


class _Adaptive(_Pool):
    _algorithm: ClassVar[str]

    def _attempt(self, input: Tensor) -> Tensor | str:
        options = self._axes, self._algorithm, self.output_size
        return self._refusal(self) or _pooling.pool_adaptively(input, *options)


class _AdaptiveMax(_Adaptive):
    _algorithm = "max"


class _AdaptiveAverage(_Adaptive):
    _algorithm = "avg_include_padding"

    def _sizes_for(self, input: Tensor) -> Sizes:
        # PyTorch takes a plain mean then.
        size, ones = self.output_size, (1, (1,) * self._axes, [1] * self._axes)
        is_global = isinstance(size, (int, tuple, list)) and size in ones
        return GLOBAL_AVERAGE_BYTES if is_global else super()._sizes_for(input)


class MaxPool1d(_Max, nn.MaxPool1d):
    """torch.nn.MaxPool1d on dnnl_lz."""

    _axes = 1


class MaxPool2d(_Max, nn.MaxPool2d):
    """torch.nn.MaxPool2d on dnnl_lz."""

    _axes = 2


class MaxPool3d(_Max, nn.MaxPool3d):
    """torch.nn.MaxPool3d on dnnl_lz."""

    _axes = 3


class AvgPool1d(_Average, nn.AvgPool1d):
    """torch.nn.AvgPool1d on dnnl_lz."""

    _axes = 1


class AvgPool2d(_Average, nn.AvgPool2d):
    """torch.nn.AvgPool2d on dnnl_lz."""

    _axes = 2


class AvgPool3d(_Average, nn.AvgPool3d):
    """torch.nn.AvgPool3d on dnnl_lz."""

    _axes = 3


class AdaptiveMaxPool1d(_AdaptiveMax, nn.AdaptiveMaxPool1d):
    """torch.nn.AdaptiveMaxPool1d on dnnl_lz."""

    _axes = 1


class AdaptiveMaxPool2d(_AdaptiveMax, nn.AdaptiveMaxPool2d):
    """torch.nn.AdaptiveMaxPool2d on dnnl_lz."""

    _axes = 2


class AdaptiveMaxPool3d(_AdaptiveMax, nn.AdaptiveMaxPool3d):
    """torch.nn.AdaptiveMaxPool3d on dnnl_lz."""

    _axes = 3


class AdaptiveAvgPool1d(_AdaptiveAverage, nn.AdaptiveAvgPool1d):
    """torch.nn.AdaptiveAvgPool1d on dnnl_lz."""

    _axes = 1


class AdaptiveAvgPool2d(_AdaptiveAverage, nn.AdaptiveAvgPool2d):
    """torch.nn.AdaptiveAvgPool2d on dnnl_lz."""

    _axes = 2


class AdaptiveAvgPool3d(_AdaptiveAverage, nn.AdaptiveAvgPool3d):
    """torch.nn.AdaptiveAvgPool3d on dnnl_lz."""

    _axes = 3
