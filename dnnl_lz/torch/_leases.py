"""Notices the writes to a frozen tensor that its version counter does not count."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch import Tensor
from torch.optim.optimizer import Optimizer, register_optimizer_step_post_hook
from torch.utils.weak import WeakIdKeyDictionary

# All that update running statistics. Each does so unless its argument "training" is False.
_BATCH_NORMS = (
    *("native_batch_norm", "cudnn_batch_norm", "miopen_batch_norm"),
    *("_native_batch_norm_legit", "_batch_norm_with_update", "batch_norm_update_stats"),
    *("batch_norm_gather_stats", "batch_norm_gather_stats_with_counts"),
)
# Every call on real tensors passes this key, with or without autograd, and it has no other use.
_KEY = torch._C.DispatchKey.BackendSelect
_PAST_KEY = torch._C._dispatch_keyset_full_after(_KEY)

_leases: Any = WeakIdKeyDictionary()
_counter = itertools.count()


class Lease:
    """Unlike an address, its number is never used again."""

    def __init__(self) -> None:
        self.number = next(_counter)


def lease_of(tensor: Tensor) -> Lease:
    """It lives until the storage of `tensor` is freed, or a watched writer changes it."""
    lease: Lease = _leases.setdefault(tensor.untyped_storage(), Lease())
    return lease


def end_leases(tensors: Iterable[Tensor | None]) -> None:
    """For whoever writes to `tensors` and leaves their version counters as they are."""
    if _leases:
        for tensor in tensors:
            if tensor is not None and torch._C._has_storage(tensor):
                _leases.pop(tensor.untyped_storage(), None)


@functools.cache
def watch_writers() -> object:
    """From now on optimizers and batch norms end leases. The cache keeps the library alive.

    Watching the operators, and not a module's count of batches, covers the functions too.
    """
    register_optimizer_step_post_hook(_after_step)
    library: Any = torch.library.Library("aten", "IMPL")  # type: ignore[no-untyped-call]
    for name in _BATCH_NORMS:
        forms = getattr(torch.ops.aten, name)
        for operator in (forms.default, forms.out):
            library.impl(operator, _watching(operator), _KEY.name, with_keyset=True)
    return library


def _after_step(optimizer: Optimizer, *_: Any) -> None:
    """PyTorch does not count the writes of fused ones, nor of those that go through ``data``."""
    if not torch.compiler.is_compiling():
        groups = optimizer.param_groups
        end_leases(x for group in groups for x in group["params"] if x.requires_grad)


def _watching(operator: Any) -> Callable[..., Any]:
    names = [argument.name for argument in operator._schema.arguments]
    statistics = [names.index(name) for name in ("running_mean", "running_var")]
    training = names.index("training") if "training" in names else None

    def kernel(keys: Any, *arguments: Any, **outs: Tensor) -> Any:
        results = operator.redispatch(keys & _PAST_KEY, *arguments, **outs)
        if training is None or arguments[training]:
            end_leases(arguments[n] for n in statistics)
        return results

    # It may be called from the eager parts of a compiled function, where Dynamo would trace it.
    untraced: Callable[..., Any] = torch.compiler.disable(kernel)  # type: ignore[no-untyped-call]
    return untraced
