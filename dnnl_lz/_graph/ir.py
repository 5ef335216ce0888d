"""The graph: immutable nodes that point at their inputs."""

from __future__ import annotations

import contextlib
import hashlib
import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import numpy.typing as npt

from ..dtypes import DType
from ..post_ops import Eltwise

Array = npt.NDArray[Any]
Shape = tuple[int, ...]
Loader = Callable[[], Array]

# Constants up to this size, such as shapes, are remembered once they have been computed.
_MOST_REMEMBERED = 4096
_label: ContextVar[str] = ContextVar("label", default="")
_serials = itertools.count()


class Type(NamedTuple):
    """What is known of a tensor before it has a layout."""

    shape: Shape
    dtype: DType


@dataclass(frozen=True)
class Op:
    """What a node does. Its fields are its options."""

    @property
    def folds(self) -> bool:
        """Whether the host computes it from constants, which it does in `fold`."""
        return False

    def fold(self, result: Type, inputs: Mapping[str, Array]) -> Array:
        """The values of dst, in any type."""
        raise NotImplementedError


@dataclass(frozen=True)
class Input(Op):
    """A tensor that is given at each run."""

    name: str


@dataclass(frozen=True)
class Literal(Op):
    """A constant, whose `key` differs from that of any other values.

    If loading it takes time, `sample` loads a few of its values.
    """

    key: str
    load: Loader = field(repr=False, compare=False)
    sample: Loader | None = field(default=None, repr=False, compare=False)

    @property
    def folds(self) -> bool:
        return True

    def fold(self, result: Type, inputs: Mapping[str, Array]) -> Array:
        return self.load()


class Node:
    """An operation on values. Inputs and outputs have the names of its primitive's arguments.

    `post` has its post-ops. A string is a binary one, whose operand is the input ``post_op_<i>``.
    A constant node has a `key`, which is the same wherever the same constants are combined alike.
    """

    __slots__ = ("inputs", "key", "label", "op", "outputs", "post", "remembered", "serial")

    def __init__(
        self,
        op: Op,
        inputs: Mapping[str, Value],
        outputs: Mapping[str, Type],
        post: Sequence[Eltwise | str] = (),
        label: str | None = None,
    ) -> None:
        self.op, self.inputs, self.outputs, self.post = op, inputs, outputs, tuple(post)
        self.label = _label.get() if label is None else label
        self.serial = next(_serials)
        self.remembered: Array | None = None
        self.key: bytes | None = None
        keys = {name: value.node.key for name, value in inputs.items()}
        if op.folds and not post and all(keys.values()):
            self.key = hashlib.blake2b(repr((op, keys, outputs)).encode()).digest()[:20]

    def __getitem__(self, name: str) -> Value:
        return self.inputs[name]

    @property
    def dst(self) -> Value:
        """Its usual output."""
        return Value(self, "dst")


@dataclass(frozen=True, slots=True, repr=False)
class Value:
    """A tensor: the output `name` of `node`."""

    node: Node
    name: str

    @property
    def type(self) -> Type:
        return self.node.outputs[self.name]

    @property
    def shape(self) -> Shape:
        return self.type.shape

    @property
    def dtype(self) -> DType:
        return self.type.dtype

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def is_constant(self) -> bool:
        """Whether `array` can give its values."""
        return self.node.key is not None

    def array(self) -> Array:
        """The values of a constant, which are not to be changed."""
        if not self.is_constant:
            raise ValueError(f"{self!r} is known only when the network runs")
        known: dict[Node, Array] = {}
        for node in ancestors([self], stop=lambda node: node.remembered is not None):
            array = node.remembered
            if array is None:
                result = node.outputs["dst"]
                with np.errstate(all="ignore"):
                    given = {name: known[value.node] for name, value in node.inputs.items()}
                    array = np.asarray(node.op.fold(result, given)).astype(result.dtype, copy=False)
                if array.size <= _MOST_REMEMBERED:
                    # A view would keep all of a larger array alive.
                    node.remembered = array.copy()
            known[node] = array
        return known[self.node]

    def __repr__(self) -> str:
        return (
            f"<{self.dtype}{list(self.shape)} of {self.node.label or type(self.node.op).__name__}>"
        )


class Graph(NamedTuple):
    """A network. Whatever its outputs do not depend on is no part of it."""

    inputs: Sequence[Value]
    outputs: Sequence[Value]

    def nodes(self) -> list[Node]:
        """In an order in which they can run. A constant stands for all that it is made from."""
        return ancestors(self.outputs, stop=lambda node: node.key is not None)


def ancestors(
    values: Iterable[Value], stop: Callable[[Node], bool] = lambda node: False
) -> list[Node]:
    """The nodes that make `values`, oldest first, without looking behind those that `stop`."""
    seen: set[Node] = set()
    waiting = [value.node for value in values]
    while waiting:
        node = waiting.pop()
        if node not in seen:
            seen.add(node)
            if not stop(node):
                waiting += (value.node for value in node.inputs.values())
    return sorted(seen, key=lambda node: node.serial)


def apply(op: Op, shape: Sequence[int], dtype: DType, **inputs: Value | None) -> Value:
    """dst of a new node. Inputs that are None are left out."""
    given = {name: value for name, value in inputs.items() if value is not None}
    return Node(op, given, {"dst": Type(tuple(map(int, shape)), dtype)}).dst


def placeholder(name: str, shape: Sequence[int], dtype: DType) -> Value:
    """An input of a graph."""
    return apply(Input(name), shape, dtype)


def constant(values: npt.ArrayLike, dtype: DType | None = None) -> Value:
    """A small constant, which is known by its bytes."""
    with np.errstate(over="ignore"):
        array = np.array(values, dtype)
    key = hashlib.blake2b(array.tobytes()).hexdigest()
    return apply(Literal(key, lambda: array), array.shape, array.dtype)


def weight(
    name: str, shape: Sequence[int], dtype: DType, load: Loader, sample: Loader | None = None
) -> Value:
    """A constant that is loaded only if needed. Within a Store, `name` stands for its values."""
    return apply(Literal(f"weight {name}", load, sample), shape, dtype)


@contextlib.contextmanager
def labelled(label: str) -> Iterator[None]:
    """Names the nodes that are made in a `with` block, for errors and profiles."""
    token = _label.set(label)
    try:
        yield
    finally:
        _label.reset(token)
