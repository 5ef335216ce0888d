"""Modules for linear layers and convolutions, and where they beat PyTorch's libraries."""

from __future__ import annotations

import functools
import warnings
from typing import Any, ClassVar

import torch
from torch import Tensor, nn

from . import _convolution, _matmul, _mixed_precision, _runtime
from ._context import is_compiling, is_tracing
from ._layer import (
    NEVER,
    PATCHED,
    TOO_SMALL,
    SimpleLayer,
    is_pytorchs,
    replay_shortfall,
    thread_pairs,
)
from ._module_replay import is_reentrant, trains_below
from ._replay import setting
from ._tensors import needs_gradient

_HALVES = (torch.float16, torch.bfloat16)
# For each pair of a CPU's threads. Python's part of the gradients takes more to make up for.
LEAST_MULTIPLICATIONS = 2**23
_LEARNING_FACTOR = 4
# A product of fewer rows takes as long, since it waits for its weights.
_LEAST_ROWS = 16
_NO_FASTER = "PyTorch's library is as fast for this device, type or pass"


@functools.cache
def _has_wgmma(index: int) -> bool:
    device = torch.device("cuda", index)
    if _runtime.device_obstacle(device):
        return False
    return "wgmma" in _runtime.site_of(device).engine.target.matrix_instructions


@functools.cache
def _outruns_mkl() -> bool:
    """MKL leaves AVX-512 unused on AMD's CPUs."""
    device = torch.device("cpu")
    if not torch.backends.mkl.is_available() or _runtime.device_obstacle(device):  # type: ignore[no-untyped-call]
        return False
    engine = _runtime.site_of(device).engine
    return "AMD" in engine.device.properties.name and "avx512" in engine.target.matrix_instructions


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def _has_stock_function(name: str) -> bool:
    """Libraries that shard or offload weights assign their own to `torch.nn.functional`."""
    return setting(getattr, nn.functional, name) is getattr(
        torch._C._nn if name == "linear" else torch, name
    )


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def _has_stock_helper(kind: Any) -> bool:
    """Image generators assign `_conv_forward`, for pictures that tile."""
    return is_pytorchs(setting(getattr, kind, "_conv_forward"))


def _learns(input: Tensor, weight: Tensor) -> bool:
    return needs_gradient(input, weight) or setting(is_reentrant)


class ProductLayer(SimpleLayer):
    """After `convert` it runs the kernels only where they were measured to be the faster."""

    def _is_still_short(self, input: Tensor) -> bool:
        weight = self._parameters.get("weight")
        learns = weight is not None and weight.requires_grad and trains_below(input, NEVER)
        if learns and self._is_selective and not torch.is_autocast_enabled("cuda"):
            return self._fallback == _NO_FASTER
        return self._hands_over(self._shortfall(input))

    def _shortfall(self, input: Tensor) -> str | None:
        if not self._is_selective:
            return None
        if is_compiling() or is_tracing():
            return "a compiler or tracer takes PyTorch's own products"
        # A weight that is computed, as by spectral_norm, must be read only once.
        weight = self._parameters.get("weight")
        if type(weight) is not nn.Parameter or type(input) is not Tensor:
            return "the input or the weight is not a plain tensor"
        if input.is_cuda and _mixed_precision.narrow_type(input, weight, None):
            return replay_shortfall() if _has_wgmma(input.get_device()) else _NO_FASTER
        dtype = weight.dtype
        if input.dtype is not dtype:
            return _NO_FASTER
        if not input.is_cuda:
            return self._shortfall_on_cpu(input, weight) if input.is_cpu else _NO_FASTER
        suits = dtype in _HALVES and not _learns(input, weight)
        return None if suits and _has_wgmma(input.get_device()) else _NO_FASTER

    def _shortfall_on_cpu(self, input: Tensor, weight: Tensor) -> str | None:
        return _NO_FASTER


class MatrixLayer(ProductLayer):
    """The last axis of the input times a matrix."""

    def _shortfall_on_cpu(self, input: Tensor, weight: Tensor) -> str | None:
        if input.dtype is not torch.float32 or torch.is_autocast_enabled("cpu"):
            return _NO_FASTER
        rows = input.numel() // max(input.size(-1), 1) if input.ndim and not input.is_nested else 0
        factor = thread_pairs() * (_LEARNING_FACTOR if _learns(input, weight) else 1)
        if max(rows, _LEAST_ROWS) * weight.numel() < LEAST_MULTIPLICATIONS * factor:
            return TOO_SMALL
        return None if _outruns_mkl() else _NO_FASTER


class Linear(MatrixLayer, nn.Linear):
    """torch.nn.Linear on dnnl_lz."""

    def __setattr__(self, name: str, value: Any) -> None:
        # That is all that a layer sees of a specification by class, such as quantize_dynamic's.
        if name == "qconfig" and value is None and self._is_selective:
            warnings.warn(
                "quantization passes over a converted Linear unless it is named; to quantize by "
                "class, call dnnl_lz.torch.restore(model) first",
                stacklevel=2,
            )
        super().__setattr__(name, value)

    def _attempt(self, input: Tensor) -> Tensor | str:
        if not _has_stock_function("linear"):
            return PATCHED
        weight, bias = self._affine()
        return _matmul.multiply(input, weight, bias, True)


class _Convolution(ProductLayer):
    _axes: ClassVar[int]

    @classmethod
    def _refusal(cls, module: Any) -> str | None:
        return None if module.padding_mode == "zeros" else "it pads with other values than zeros"

    def _attempt(self, input: Tensor) -> Tensor | str:
        if reason := self._refusal(self):
            return reason
        is_stock = _has_stock_helper(type(self)) and _has_stock_function(f"conv{self._axes}d")
        if not is_stock or "_conv_forward" in self.__dict__:
            return PATCHED
        weight, bias = self._affine()
        options = self.stride, self.padding, self.dilation, self.groups
        return _convolution.convolve(self._axes, input, weight, bias, *options)


class Conv1d(_Convolution, nn.Conv1d):
    """torch.nn.Conv1d on dnnl_lz."""

    _axes = 1


class Conv2d(_Convolution, nn.Conv2d):
    """torch.nn.Conv2d on dnnl_lz."""

    _axes = 2


class Conv3d(_Convolution, nn.Conv3d):
    """torch.nn.Conv3d on dnnl_lz."""

    _axes = 3
