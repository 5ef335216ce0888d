"""Modules for batch normalization, plain and synchronized."""

from __future__ import annotations

import abc
from collections.abc import Callable
from typing import Any, Literal

import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm
from torch.nn.parallel import DistributedDataParallel

from . import _batch_norm, _sync
from ._batch_norm import finish
from ._context import is_dynamo_compiling, is_observed
from ._layer import (
    BATCH_NORM_BYTES,
    FUSED_BATCH_NORM_BYTES,
    LEARNING_BATCH_NORM_BYTES,
    PATCHED,
    TOO_SMALL,
    UNREPLAYABLE,
    UNREPLAYED,
    Layer,
    Sizes,
    patch_obstacle,
    replay_shortfall,
)
from ._leases import end_leases
from ._module_replay import settle, trains_below
from ._replay import is_recording
from ._tensors import is_contiguous, may_lack_float64, needs_gradient


class BatchNormLayer(Layer, _BatchNorm):
    """The forward pass of every batch norm module."""

    _check_input_dim: Callable[[Tensor], None]

    def forward(self, input: Tensor) -> Tensor:
        return self._normalize(input, None, False)

    def _sizes_for(self, input: Tensor) -> Sizes:
        return LEARNING_BATCH_NORM_BYTES if self.training else BATCH_NORM_BYTES

    def _shortfall_with(self, input: Tensor, relu: bool) -> str | None:
        """The `_shortfall` of a call that may include a ReLU."""
        reason = self._shortfall(input)
        if not (reason and relu and input.is_cuda and torch.is_grad_enabled()):
            return reason
        if trains_below(input, FUSED_BATCH_NORM_BYTES):
            return reason
        # Not TOO_SMALL, which would let the block's fuser rest.
        return replay_shortfall() if self._can_be_taped() else UNREPLAYABLE

    def _can_be_taped(self) -> bool:
        # DataParallel makes new replicas for every step.
        if self.momentum is None or "_is_replica" in vars(self):
            return False
        # PyTorch would have to cast narrower vectors.
        return all(own is None or own.dtype is torch.float32 for own in self._vectors())

    def _is_still_small(self, input: Tensor, relu: bool) -> bool:
        nbytes = FUSED_BATCH_NORM_BYTES if relu else BATCH_NORM_BYTES.gpu
        if self._is_selective and trains_below(input, nbytes):
            return self._fallback == TOO_SMALL
        return self._hands_over(self._shortfall_with(input, relu))

    def _can_add(self, input: Tensor, addend: Any) -> bool:
        """Whether `_normalize` can take `addend`."""
        # With no gradient of its own, the layer must not start saving its input for the addend's.
        return _batch_norm.can_add(input, addend) and (
            needs_gradient(input) or not needs_gradient(addend) or needs_gradient(*self._affine())
        )

    def _statistics(self) -> tuple[Tensor | None, Tensor | None]:
        if self.training and not self.track_running_stats:
            return None, None
        return self._tensors(self._buffers, "running_mean", "running_var")

    def _vectors(self) -> tuple[Tensor | None, ...]:
        return self._affine() + self._statistics()

    def _count_batch(self) -> float | Tensor:
        """Count a training batch, and return its weight in the running statistics."""
        batches = None
        if self.training and self.track_running_stats:
            batches = self._buffers.get("num_batches_tracked")
            batches = self.num_batches_tracked if batches is None else batches
        if batches is not None:
            batches.add_(1)
        if self.momentum is not None:
            return self.momentum
        if batches is None:
            return 0.0
        return (batches.float() if may_lack_float64(batches) else batches.double()).reciprocal()

    def _normalize(self, input: Tensor, addend: Tensor | None, relu: bool) -> Tensor:
        if is_dynamo_compiling():
            result = self._outcome(input, addend, relu)
        elif self._fallback in (TOO_SMALL, UNREPLAYABLE) and self._is_still_small(input, relu):
            result = patch_obstacle(type(self)) or TOO_SMALL
        else:
            result = settle(self, BatchNormLayer._outcome, (input, addend, relu))
        if result is True:
            # The batch counts only now, since PyTorch's layer counts for itself.
            vectors, factor = self._vectors(), self._count_batch()
            return _batch_norm.normalize(input, vectors, True, factor, self.eps, addend, relu)
        if not isinstance(result, str):
            if self.training:
                # A replay does nothing but launch.
                self._count_batch()
                end_leases(self._statistics())
            return result
        if result in (TOO_SMALL, UNREPLAYED, UNREPLAYABLE):
            return _finish_in_place(self._by_pytorch(input), addend, relu)
        normalized = (
            super().forward(input) if result == PATCHED else _BatchNorm.forward(self, input)
        )
        return finish(normalized, addend, relu)

    def _by_pytorch(self, input: Tensor) -> Tensor:
        """Its own `forward` takes longer to find the tensors than we take to hand over."""
        if self.momentum is None:
            return _BatchNorm.forward(self, input)
        self._check_input_dim(input)
        self._count_batch()
        weight, bias, mean, variance = self._vectors()
        learns = self.training or (mean is None and variance is None)
        return nn.functional.batch_norm(
            input, mean, variance, weight, bias, learns, self.momentum, self.eps
        )

    def _outcome(
        self, input: Tensor, addend: Tensor | None, relu: bool
    ) -> Tensor | str | Literal[True]:
        """The result, or why PyTorch must compute it, or True if the kernels can train on it.

        It does not count the batch.
        """
        if reason := patch_obstacle(type(self)) or self._shortfall_with(input, relu):
            return reason
        self._check_input_dim(input)
        vectors = self._vectors()
        momentum = 0.0 if self.momentum is None else self.momentum
        if not (self.training or vectors[2] is None):
            return _batch_norm.infer(input, addend, relu, *vectors, momentum, self.eps)
        if reason := _batch_norm.obstacle(input, vectors, True, momentum, self.eps):
            return reason
        if is_dynamo_compiling() or self.momentum is None or not is_recording():
            return True
        # PyTorch would update these, unseen by a replay.
        if not all(own is None or is_contiguous(own) for own in vectors[2:]):
            return True
        return _batch_norm.normalize(input, vectors, True, momentum, self.eps, addend, relu)


def _finish_in_place(normalized: Tensor, addend: Tensor | None, relu: bool) -> Tensor:
    """`finish`, for a new tensor and an addend that it `can_add`."""
    if (addend is None and not relu) or is_observed():
        return finish(normalized, addend, relu)
    result = normalized if addend is None else normalized.add_(addend)
    return result.relu_() if relu else result


class BatchNorm1d(BatchNormLayer, nn.BatchNorm1d):
    """torch.nn.BatchNorm1d on dnnl_lz."""


class BatchNorm2d(BatchNormLayer, nn.BatchNorm2d):
    """torch.nn.BatchNorm2d on dnnl_lz."""


class BatchNorm3d(BatchNormLayer, nn.BatchNorm3d):
    """torch.nn.BatchNorm3d on dnnl_lz."""


class BatchNormNd(BatchNormLayer, nn.BatchNorm1d, nn.BatchNorm2d, nn.BatchNorm3d):
    """Batch norm of any rank. Tools find it whichever of PyTorch's three they look for."""

    _unquantizable = "use PyTorch's batch norm of the input's rank, and its ReLU"

    def _check_input_dim(self, input: Tensor) -> None:
        if input.dim() < 2:
            raise ValueError(f"input must have a batch and a channel axis; got rank {input.dim()}")


class _Synchronized(BatchNormLayer):
    _unquantizable = "its statistics would no longer be synchronized; call lz.torch.restore first"

    process_group: Any = None

    def _drop_state(self) -> None:
        super()._drop_state()
        group = vars(self).pop("process_group", None)
        if self._dnnl_lz_original is nn.SyncBatchNorm:
            self.process_group = group

    def _normalize(self, input: Tensor, addend: Tensor | None, relu: bool) -> Tensor:
        if not (self.training and _sync.has_peers(self.process_group)):
            return super()._normalize(input, addend, relu)
        if obstacle := patch_obstacle(type(self)):
            raise RuntimeError(f"batch norm cannot be synchronized: {obstacle}")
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


class SyncBatchNorm1d(_Synchronized, nn.BatchNorm1d):
    """What `sync_batch_norm` makes of a BatchNorm1d."""

    _dnnl_lz_original = nn.BatchNorm1d


class SyncBatchNorm2d(_Synchronized, nn.BatchNorm2d):
    """What `sync_batch_norm` makes of a BatchNorm2d."""

    _dnnl_lz_original = nn.BatchNorm2d


class SyncBatchNorm3d(_Synchronized, nn.BatchNorm3d):
    """What `sync_batch_norm` makes of a BatchNorm3d."""

    _dnnl_lz_original = nn.BatchNorm3d


class SyncBatchNormNd(_Synchronized, BatchNormNd):
    """What `sync_batch_norm` makes of a BatchNormNd."""

    _dnnl_lz_original = BatchNormNd


class TorchSyncBatchNorm(_Synchronized, nn.SyncBatchNorm):
    """What `sync_batch_norm` makes of a torch.nn.SyncBatchNorm."""

    _dnnl_lz_original = nn.SyncBatchNorm


class SyncBatchNorm(_Synchronized, BatchNormNd, metaclass=abc.ABCMeta):
    """Batch norm whose training statistics cover the batches of all ranks of `process_group`.

    It takes the arguments of torch.nn.SyncBatchNorm, and also runs on the CPU. Every
    synchronized layer of dnnl_lz counts as an instance.
    """

    _dnnl_lz_original = nn.SyncBatchNorm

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


# The synchronized class for each kind of batch norm.
SYNCHRONIZED: dict[type, type[_Synchronized]] = {
    nn.BatchNorm1d: SyncBatchNorm1d,
    nn.BatchNorm2d: SyncBatchNorm2d,
    nn.BatchNorm3d: SyncBatchNorm3d,
    nn.SyncBatchNorm: TorchSyncBatchNorm,
    BatchNorm1d: SyncBatchNorm1d,
    BatchNorm2d: SyncBatchNorm2d,
    BatchNorm3d: SyncBatchNorm3d,
    BatchNormNd: SyncBatchNormNd,
}
_CONVERTED = tuple(dict.fromkeys(SYNCHRONIZED.values()))
for _kind in _CONVERTED:
    SyncBatchNorm.register(_kind)
BATCH_NORMS = (BatchNorm1d, BatchNorm2d, BatchNorm3d, BatchNormNd, SyncBatchNorm, *_CONVERTED)


def _check_stock_layers(self: DistributedDataParallel, module: nn.Module) -> None:
    """DistributedDataParallel refuses every nn.SyncBatchNorm on the CPU, where ours can run."""
    layers = [own for own in module.modules() if isinstance(own, nn.SyncBatchNorm)]
    _check_layers(self, nn.ModuleList(own for own in layers if not isinstance(own, _Synchronized)))


_check_layers: Any = DistributedDataParallel._passing_sync_batchnorm_handle
DistributedDataParallel._passing_sync_batchnorm_handle = _check_stock_layers  # type: ignore[method-assign]
