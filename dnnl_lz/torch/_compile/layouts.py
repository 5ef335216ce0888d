"""What a traced graph promises of its values, in concrete numbers."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.fx import Node

from ... import dtypes
from ..._graph.ir import Shape, Type
from ..._graph.places import dense_strides
from ...memory_desc import MemoryDesc

SYMBOLIC = (torch.SymInt, torch.SymFloat, torch.SymBool)
TYPES: dict[torch.dtype, dtypes.DType] = {
    getattr(torch, name): dtypes.BF16 if name == "bfloat16" else np.dtype(name)
    for name in dtypes.INDEXABLE_NAMES
}


class Refusal(Exception):
    """Why PyTorch must run a node."""


class Layout(NamedTuple):
    """All of a tensor but its values and its address."""

    shape: Shape
    strides: Shape
    dtype: torch.dtype
    device: torch.device

    @classmethod
    def of(cls, tensor: Tensor) -> Layout:
        return cls(tensor.shape, tensor.stride(), tensor.dtype, tensor.device)

    @property
    def type(self) -> Type:
        if self.dtype not in TYPES:
            raise Refusal(f"{self.dtype} is not supported")
        return Type(tuple(self.shape), TYPES[self.dtype])

    @property
    def desc(self) -> MemoryDesc:
        return MemoryDesc(*self.type, strides=self.strides)

    @property
    def order(self) -> Shape:
        """Its axes, outermost first."""
        return order_of(self.strides)

    def arranged(self, order: Sequence[int]) -> Layout:
        """Dense, with its axes in `order`."""
        return self._replace(strides=dense_strides(self.shape, order))

    def lies_as(self, other: Layout) -> bool:
        """Whether they differ at most in strides that are never taken."""
        steps = zip(self.shape, self.strides, other.strides, strict=True)
        return self._replace(strides=other.strides) == other and (
            0 in self.shape or all(n == 1 or a == b for n, a, b in steps)
        )

    def empty(self) -> Tensor:
        return torch.empty_strided(self.shape, self.strides, dtype=self.dtype, device=self.device)

    def conformed(self, tensor: Tensor) -> Tensor:
        """`tensor`, or a copy if it has other strides or another type."""
        found = Layout.of(tensor)
        if found == self or self.lies_as(found):
            return tensor
        if (found.shape, found.device) != (self.shape, self.device):
            raise RuntimeError(
                f"a tensor was traced with shape {tuple(self.shape)} on {self.device}, "
                f"but has shape {tuple(found.shape)} on {found.device}"
            )
        return self.copied(tensor)

    def copied(self, tensor: Tensor) -> Tensor:
        """A new tensor with its values."""
        copy, once = self.empty(), tuple(slice(None if step else 1) for step in self.strides)
        copy[once] = tensor[once]
        return copy


def order_of(strides: Sequence[int]) -> Shape:
    """The axes from the longest stride to the shortest."""
    return tuple(sorted(range(len(strides)), key=lambda axis: -strides[axis]))


def numbers_in(value: Any) -> list[Any]:
    """The extents and strides of a tensor, or else the value itself."""
    return [*value.shape, *value.stride()] if is_strided(value) else [value]


def is_strided(value: Any) -> bool:
    """Whether it is a tensor that a Layout describes."""
    return (
        isinstance(value, Tensor)
        and value.layout == torch.strided
        and not (value.is_nested or value.is_neg() or value.is_conj())
    )


class Promises:
    """Gives the symbols of a graph the values that they have in one call."""

    def __init__(self, arguments: Iterable[tuple[Node, Any]]) -> None:
        self._numbers: dict[Any, Any] = {}
        self._known: dict[Node, Any] = {}
        for node, argument in arguments:
            traced: Any = node.meta.get("val")
            # A tensor that was saved for the backward pass may have other strides by now.
            are_tensors = is_strided(traced) and is_strided(argument)
            pairs = zip(traced.shape, argument.shape, strict=False) if are_tensors else ()
            for symbol, number in [(traced, argument), *pairs]:
                if isinstance(symbol, SYMBOLIC) and isinstance(number, int | float):
                    self._numbers.setdefault(symbol.node.expr, number)
        self._symbols = dict(self._numbers)

    def __getitem__(self, node: Node) -> Any:
        """A Layout, a number, None, or a tuple of those."""
        if node not in self._known:
            self._known[node] = self._concrete(node.meta.get("val"))
        return self._known[node]

    def _concrete(self, value: Any) -> Any:
        if isinstance(value, list | tuple):
            return tuple(map(self._concrete, value))
        if isinstance(value, Tensor):
            if not is_strided(value):
                raise Refusal("a tensor is sparse, nested, or lazily negated or conjugated")
            shape, strides = self._concrete(value.shape), self._concrete(value.stride())
            return Layout(shape, strides, value.dtype, value.device)
        if not isinstance(value, SYMBOLIC):
            return value
        expression = value.node.expr
        if expression not in self._numbers:
            result = expression.xreplace(self._symbols)
            if getattr(result, "free_symbols", None):
                raise Refusal("a size or a number depends on the values of a tensor")
            self._numbers[expression] = result
        return value.node.pytype(self._numbers[expression])
