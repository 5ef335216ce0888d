"""Parameters as constants, and what tells that they have changed."""

from __future__ import annotations

import contextlib
import operator
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from typing import NamedTuple

from torch import Tensor
from torch.fx import Node

from ..._graph import ir
from .._leases import lease_of
from .layouts import Layout
from .translation import as_array

_version_of = operator.attrgetter("_version")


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

    def sample(node: Node) -> ir.Array:
        return as_array(held[node][:1] if held[node].ndim else held[node])

    def weight(node: Node, tensor: Tensor) -> ir.Value:
        layout = Layout.of(tensor)
        name = repr((lease_of(tensor).number, tensor.storage_offset(), tensor._version, layout))
        return ir.weight(name, *layout.type, partial(load, node), partial(sample, node))

    try:
        yield {node: weight(node, tensor) for node, tensor in tensors.items()}
    finally:
        held.clear()
