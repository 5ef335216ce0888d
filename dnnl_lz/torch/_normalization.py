"""Modules for batch, layer, RMS, group and local response normalization."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm

from . import _batch_norm, _lrn, _sample_norm, _sync
from ._layer import SLOW_IN_PYTORCH_BYTES, Layer, SelectiveLayer, SimpleLayer


class BatchNormLayer(Layer, _BatchNorm):
    """The forward pass of every batch norm module."""

    _check_input_dim: Callable[[Tensor], None]

    def forward(self, input: Tensor) -> Tensor:
        return self._normalize(input, None, False)

    def _with_relu(self, input: Tensor, *addends: Any, in_place: bool = False) -> Tensor:
        """``relu(self(input))``, or with one addend ``relu(self(input) + addend)``."""
        if not addends:
            return self._normalize(input, None, True)
        if isinstance(input, Tensor) and _batch_norm.can_add(input, addends[0]):
            return self._normalize(input, addends[0], True)
        result = self._normalize(input, None, False)
        if in_place:
            result += addends[0]
            return torch.relu(result)
        return torch.relu(result + addends[0])

    def _vectors(self) -> tuple[Tensor | None, ...]:
        if self.training and not self.track_running_stats:
            return self.weight, self.bias, None, None
        return self.weight, self.bias, self.running_mean, self.running_var

    def _count_batch(self) -> float | Tensor:
        """Count a training batch, and return its weight in the running statistics."""
        batches = self.num_batches_tracked if self.training and self.track_running_stats else None
        if batches is not None:
            batches.add_(1)
        if self.momentum is not None:
            return self.momentum
        return 0.0 if batches is None else batches.double().reciprocal()

    def _normalize(self, input: Tensor, addend: Tensor | None, relu: bool) -> Tensor:
        self._check_input_dim(input)
        vectors = self._vectors()
        from_batch = self.training or vectors[2] is None
        momentum = 0.0 if self.momentum is None else self.momentum
        obstacle = _batch_norm.obstacle(input, vectors, from_batch, momentum, self.eps)
        self._note(obstacle)
        if obstacle is not None:
            return finish(_BatchNorm.forward(self, input), addend, relu)
        factor = self._count_batch()
        return _batch_norm.normalize(input, vectors, from_batch, factor, self.eps, addend, relu)


def finish(normalized: Tensor, addend: Tensor | None, relu: bool) -> Tensor:
    """What follows a batch norm, from PyTorch's operators."""
    result = normalized if addend is None else normalized + addend
    return torch.relu(result) if relu else result


class BatchNorm1d(BatchNormLayer, nn.BatchNorm1d):
    """torch.nn.BatchNorm1d on dnnl_lz."""


class BatchNorm2d(BatchNormLayer, nn.BatchNorm2d):
    """torch.nn.BatchNorm2d on dnnl_lz."""


class BatchNorm3d(BatchNormLayer, nn.BatchNorm3d):
    """torch.nn.BatchNorm3d on dnnl_lz."""


class _AnyRank(BatchNormLayer):
    def _check_input_dim(self, input: Tensor) -> None:
        if input.dim() < 2:
            raise ValueError(f"input must have a batch and a channel axis; got rank {input.dim()}")


class BatchNormReLU(_AnyRank):
    """``relu(batch_norm(input))`` for any rank, with the arguments and state of BatchNorm2d."""

    def forward(self, input: Tensor) -> Tensor:
        return self._with_relu(input)


class BatchNormAddReLU(_AnyRank):
    """``relu(batch_norm(input) + addend)``, with the arguments and state of BatchNorm2d."""

    def forward(self, input: Tensor, addend: Tensor) -> Tensor:  # type: ignore[override]
        return self._with_relu(input, addend)


class SyncBatchNorm(_AnyRank):
    """Batch norm whose training statistics cover the batches of all ranks of `process_group`.

    It takes the arguments of torch.nn.SyncBatchNorm, and also runs on the CPU. It is no subclass
    of that, as DistributedDataParallel would then refuse the CPU.
    """

    process_group: Any = None

    def __init__(
        self,
        num_features: int,
        eps: float = 1e-5,
        momentum: float | None = 0.1,
        affine: bool = True,
        track_running_stats: bool = True,
        process_group: Any = None,
        *args: Any,
        **kwargs: Any,
    ) -> None:
        super().__init__(num_features, eps, momentum, affine, track_running_stats, *args, **kwargs)
        self.process_group = process_group

    def _normalize(self, input: Tensor, addend: Tensor | None, relu: bool) -> Tensor:
        if not (self.training and _sync.has_peers(self.process_group)):
            return super()._normalize(input, addend, relu)
        self._check_input_dim(input)
        if input.shape[1] != self.num_features:
            raise ValueError(f"input must have {self.num_features} channels; got {input.shape[1]}")
        vectors = self._vectors()
        obstacle = _sync.obstacle(input, vectors, self.eps)
        self._note(obstacle)
        fused = (addend, relu) if obstacle is None else (None, False)
        result: Tensor = _sync.normalize(
            input, vectors, self._count_batch(), self.eps, *fused, self.process_group
        )
        return result if obstacle is None else finish(result, addend, relu)


class LocalResponseNorm(SimpleLayer, nn.LocalResponseNorm):
    """torch.nn.LocalResponseNorm on dnnl_lz."""

    def _attempt(self, input: Tensor) -> Tensor | str:
        options = self.size, self.alpha, self.beta, self.k
        return _lrn.obstacle(input, *options) or _lrn.normalize(input, *options)


class _SampleNorm(SelectiveLayer):
    @classmethod
    def _refusal(cls, module: Any) -> str | None:
        return _sample_norm.eps_refusal(module.eps, rms=isinstance(module, nn.RMSNorm))


class LayerNorm(_SampleNorm, nn.LayerNorm):
    """torch.nn.LayerNorm on dnnl_lz."""

    def _attempt(self, input: Tensor) -> Tensor | str:
        shape = self.normalized_shape
        return _sample_norm.layer_norm(input, shape, self.weight, self.bias, self.eps)


class RMSNorm(_SampleNorm, nn.RMSNorm):
    """torch.nn.RMSNorm on dnnl_lz."""

    _worthwhile_bytes = SLOW_IN_PYTORCH_BYTES

    def _attempt(self, input: Tensor) -> Tensor | str:
        shape = self.normalized_shape
        return _sample_norm.layer_norm(input, shape, self.weight, None, self.eps, rms=True)


class GroupNorm(_SampleNorm, nn.GroupNorm):
    """torch.nn.GroupNorm on dnnl_lz."""

    def _attempt(self, input: Tensor) -> Tensor | str:
        return _sample_norm.group_norm(input, self.num_groups, self.weight, self.bias, self.eps)
