"""Modules for activation functions and softmax."""

from __future__ import annotations

from typing import Any, ClassVar

from torch import Tensor, nn

from . import _eltwise, _obstacles, _prelu, _softmax
from ._eltwise import Formula
from ._layer import PRELU_BYTES, SOFTMAX_BYTES, FusibleLayer


class _Activation(FusibleLayer):
    _fixed: ClassVar[Formula]

    @classmethod
    def _formula(cls, module: Any) -> Formula:
        return cls._fixed

    @classmethod
    def _refusal(cls, module: Any) -> str | None:
        formula = cls._formula(module)
        return formula if isinstance(formula, str) else None

    def _attempt(self, input: Tensor) -> Tensor | str:
        return _eltwise.activate(input, self._formula(self))


class _InPlaceActivation(_Activation):
    def _attempt(self, input: Tensor) -> Tensor | str:
        return _eltwise.activate(input, self._formula(self), self.inplace)


class _Clip(_InPlaceActivation):
    @classmethod
    def _formula(cls, module: Any) -> Formula:
        return _eltwise.hardtanh(module.min_val, module.max_val)


class ReLU(_InPlaceActivation, nn.ReLU):
    """torch.nn.ReLU on dnnl_lz."""

    _fixed = _eltwise.RELU


class LeakyReLU(_InPlaceActivation, nn.LeakyReLU):
    """torch.nn.LeakyReLU on dnnl_lz."""

    @classmethod
    def _formula(cls, module: Any) -> Formula:
        return _eltwise.leaky_relu(module.negative_slope, module.inplace)


class ReLU6(_Clip, nn.ReLU6):
    """torch.nn.ReLU6 on dnnl_lz."""


class Hardtanh(_Clip, nn.Hardtanh):
    """torch.nn.Hardtanh on dnnl_lz."""


class ELU(_InPlaceActivation, nn.ELU):
    """torch.nn.ELU on dnnl_lz."""

    @classmethod
    def _formula(cls, module: Any) -> Formula:
        return _eltwise.elu(module.alpha, module.inplace)


class GELU(_Activation, nn.GELU):
    """torch.nn.GELU on dnnl_lz."""

    @classmethod
    def _formula(cls, module: Any) -> Formula:
        return _eltwise.gelu(module.approximate)


class SiLU(_InPlaceActivation, nn.SiLU):
    """torch.nn.SiLU on dnnl_lz."""

    _fixed = _eltwise.SILU


class Mish(_InPlaceActivation, nn.Mish):
    """torch.nn.Mish on dnnl_lz."""

    _fixed = _eltwise.MISH


class Sigmoid(_Activation, nn.Sigmoid):
    """torch.nn.Sigmoid on dnnl_lz."""

    _fixed = _eltwise.SIGMOID


class Tanh(_Activation, nn.Tanh):
    """torch.nn.Tanh on dnnl_lz."""

    _fixed = _eltwise.TANH


class Softplus(_Activation, nn.Softplus):
    """torch.nn.Softplus on dnnl_lz."""

    @classmethod
    def _formula(cls, module: Any) -> Formula:
        return _eltwise.softplus(module.beta, module.threshold)

    def _attempt(self, input: Tensor) -> Tensor | str:
        return _eltwise.activate_softplus(input, self._formula(self))


class LogSigmoid(_Activation, nn.LogSigmoid):
    """torch.nn.LogSigmoid on dnnl_lz."""

    _fixed = _eltwise.LOGSIGMOID


class Hardsigmoid(_InPlaceActivation, nn.Hardsigmoid):
    """torch.nn.Hardsigmoid on dnnl_lz."""

    _fixed = _eltwise.HARDSIGMOID


class Hardswish(_InPlaceActivation, nn.Hardswish):
    """torch.nn.Hardswish on dnnl_lz."""

    _fixed = _eltwise.HARDSWISH


class PReLU(FusibleLayer, nn.PReLU):
    """torch.nn.PReLU on dnnl_lz."""

    _worthwhile_bytes = PRELU_BYTES

    def _attempt(self, input: Tensor) -> Tensor | str:
        return _prelu.activate(input, self.weight)


class _AlongAxis(FusibleLayer):
    _worthwhile_bytes = SOFTMAX_BYTES
    _log: ClassVar[bool]

    @classmethod
    def _refusal(cls, module: Any) -> str | None:
        return _softmax.refusal(module.dim)

    def _attempt(self, input: Tensor) -> Tensor | str:
        return _softmax.normalize(input, self.dim, self._log)


class Softmax(_AlongAxis, nn.Softmax):
    """torch.nn.Softmax on dnnl_lz."""

    _log = False


class LogSoftmax(_AlongAxis, nn.LogSoftmax):
    """torch.nn.LogSoftmax on dnnl_lz."""

    _log = True


class Softmax2d(FusibleLayer, nn.Softmax2d):
    """torch.nn.Softmax2d on dnnl_lz."""

    _worthwhile_bytes = SOFTMAX_BYTES

    def _attempt(self, input: Tensor) -> Tensor | str:
        return _obstacles.obstacle(input, (3, 4)) or _softmax.normalize(input, -3, False)
