"""A model's file as plain data, which keeps none of its protobuf messages alive."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from .._graph.ir import Value
from ..dtypes import DType


@dataclass(frozen=True)
class Argument:
    """An input or an output of a model, with the attributes of ONNX Runtime's NodeArg.

    An extent is a number, a name or None. `shape` is None if not even the rank is declared, and
    `dtype` if it is no tensor.
    """

    name: str
    type: str
    shape: list[int | str | None] | None
    dtype: DType | None


@dataclass(frozen=True)
class Node:
    """One use of an operator, whose name starts with its domain unless that is ONNX's own.

    An input or an output that is left out has the name "". `label` is safe to print.
    """

    operator: str
    opset: int
    label: str
    inputs: Sequence[str]
    outputs: Sequence[str]
    attributes: Mapping[str, Any]


@dataclass(frozen=True)
class Network:
    """A graph or a branch. An input that is also among the `weights` need not be fed."""

    inputs: Sequence[Argument]
    outputs: Sequence[Argument]
    weights: Mapping[str, Value]
    nodes: Sequence[Node]

    def operators(self) -> set[str]:
        """Those of its nodes, and of the nodes of their branches."""
        branches = (x for node in self.nodes for x in node.attributes.values())
        inner = (branch.operators() for branch in branches if isinstance(branch, Network))
        return {node.operator for node in self.nodes}.union(*inner)


def printable(name: object) -> str:
    """A name from a file, quoted if it could steer a terminal."""
    return name if isinstance(name, str) and name.isprintable() else repr(name)
