"""Parameters as constants, and what tells that they have changed."""

from __future__ import annotations

import contextlib
import functools
import itertools
import operator
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.fx import Node
from torch.optim.optimizer import Optimizer, register_optimizer_step_post_hook
from torch.utils.weak import WeakIdKeyDictionary

from ..._graph import ir
from .layouts import Layout
from .translation import as_array

_leases: Any = WeakIdKeyDictionary()
_counter = itertools.count()
_version_of = operator.attrgetter("_version")


class _Lease:
    """Unlike an address, its number is never used again."""

    def __init__(self) -> None:
        self.number = next(_counter)


def lease_of(tensor: Tensor) -> _Lease:
    """It lives until the storage of `tensor` is freed, or an optimizer writes to it."""
    _watch_optimizers()
    lease: _Lease = _leases.setdefault(tensor.untyped_storage(), _Lease())
    return lease


@functools.cache
def _watch_optimizers() -> None:
    """PyTorch does not count the writes of fused ones, nor of those that go through ``data``."""

    def end_leases(optimizer: Optimizer, *_: Any) -> None:
        if torch.compiler.is_compiling() or not _leases:
            return
        for group in optimizer.param_groups:
            for parameter in group["params"]:
                if parameter.requires_grad and torch._C._has_storage(parameter):
                    _leases.pop(parameter.untyped_storage(), None)

    register_optimizer_step_post_hook(end_leases)


class State(NamedTuple):
    """That of some tensors. It stands for their values for as long as their leases live."""

    addresses: tuple[int, ...] = ()
    versions: tuple[int, ...] = ()

    @classmethod
    def of(cls, tensors: Sequence[Tensor]) -> State:
        """Empty if one was made in inference mode, where nothing counts changes."""
        try:
            return cls(tuple(map(Tensor.data_ptr, tensors)), tuple(map(_version_of, tensors)))
        except RuntimeError:
            return cls()

    def supersedes(self, old: State) -> bool:
        """Whether one of the same tensors has been changed since."""
        rows = zip(self.addresses, old.addresses, self.versions, old.versions, strict=False)
        return any(here == there and now != then for here, there, now, then in rows)


@contextlib.contextmanager
def weights(tensors: Mapping[Node, Tensor]) -> Iterator[dict[Node, ir.Value]]:
    """Constants that can be loaded in a `with` block. After it they keep no tensor alive."""
    held = dict(tensors)

    def load(node: Node) -> ir.Array:
        return as_array(held[node])

    def weight(node: Node, tensor: Tensor) -> ir.Value:
        layout = Layout.of(tensor)
        name = repr((lease_of(tensor).number, tensor.storage_offset(), tensor._version, layout))
        return ir.weight(name, *layout.type, functools.partial(load, node))

    try:
        yield {node: weight(node, tensor) for node, tensor in tensors.items()}
    finally:
        held.clear()
