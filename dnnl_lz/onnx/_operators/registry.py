"""How an operator is declared, and what its function can ask for.

A function's signature says what is implemented. Its positional parameters are the inputs and its
keyword-only ones the attributes, whose values a Literal or the list in an Annotated may limit. A
model that needs more is refused when it is loaded, and what only the first run can tell raises
NotImplementedError. A parameter `at` gets the `Context`.
"""

from __future__ import annotations

import functools
import inspect
import typing
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Annotated, Any, Literal, NamedTuple, TypeVar

from ... import dtypes
from ..._graph import ir
from ..._graph.ir import Array, Value
from .._network import Network, Node, printable

FLOATS = dtypes.FLOAT_NAMES
ALL = (*dtypes.NAMES, "int64", "bool")
Flag = Literal[0, 1]
Ints = Sequence[int]
Function = TypeVar("Function", bound=Callable[..., Value | Sequence[Value]])


class Quantized(NamedTuple):
    """What a tensor was dequantized from. `scales` and `zero_points` have the rank of `codes`.

    With a `block`, they have a value for so many codes along `axis`.
    """

    codes: Value
    scales: Value
    zero_points: Value | None
    axis: int = 0
    block: int = 0


class Context(NamedTuple):
    """The opset of a node and the number of its outputs, and what all nodes of a model share."""

    opset: int
    outputs: int
    math: str | None
    quantized: dict[Value, Quantized]
    inline: Callable[[Network], list[Value]]


class NotConstant(Exception):
    """The node `reader` needs `value` before anything runs."""

    def __init__(self, value: Value) -> None:
        self.value, self.reader = value, ""

    def can_fold(self) -> bool:
        """Whether the host could compute it, if it had the values of the feeds."""
        return not self._obstacles()

    def __str__(self) -> str:
        source = self._obstacles()[-1].label
        return f"a shape or an option of {self.reader} that depends on the result of {source}"

    def _obstacles(self) -> list[ir.Node]:
        nodes = ir.ancestors([self.value])
        return [node for node in nodes if not node.op.folds and not isinstance(node.op, ir.Input)]


@dataclass(frozen=True)
class Operator:
    """`takes` has the types of the first input. `since` is the first opset, if it is a late one."""

    function: Callable[..., Value | Sequence[Value]]
    takes: tuple[str, ...]
    outputs: Ints | None
    since: int | None

    def __call__(
        self, at: Context, inputs: Sequence[Value | None], attributes: Mapping[str, Any]
    ) -> dict[int, Value]:
        """The outputs, by their places."""
        given = list(inputs)
        while len(given) > len(self._signature.args) and given[-1] is None:
            given.pop()
        context = {"at": at} if "at" in self._signature.kwonlyargs else {}
        results = self.function(*given, **attributes, **context)
        results = [results] if isinstance(results, Value) else results
        return dict(zip(self.outputs or range(len(results)), results, strict=False))

    def lacking(self, node: Node) -> Iterator[str]:
        """What `node` asks for and the function does not do, each to follow the operator's name."""
        signature = self._signature
        for name, value in node.attributes.items():
            if name == "at" or name not in signature.kwonlyargs:
                yield f"with the attribute {printable(name)}"
            elif name in self._choices and value not in self._choices[name]:
                yield f"with {name}={value!r}"
        for name in set(signature.kwonlyargs) - {"at", *(signature.kwonlydefaults or ())}:
            if name not in node.attributes:
                yield f"without the attribute {name}"
        required = len(signature.args) - len(signature.defaults or ())
        for n, name in enumerate([*node.inputs, *[""] * (required - len(node.inputs))]):
            if not name and not (n < len(node.inputs) and self._may_lack(n)):
                yield f"without input {n + 1}"
            if name and not signature.varargs and not self._takes_input(n):
                yield f"with input {n + 1}"
        for n, name in enumerate(node.outputs):
            if name and self.outputs is not None and n not in self.outputs:
                yield f"with output {n + 1}"

    def _may_lack(self, n: int) -> bool:
        names = self._signature.args
        if n >= len(names):
            return not self._signature.varargs
        return self._hints[names[n]] in (type(None), Value | None)

    def _takes_input(self, n: int) -> bool:
        """A parameter of the type None only keeps the place of an input."""
        names = self._signature.args
        return n < len(names) and self._hints[names[n]] is not type(None)

    @functools.cached_property
    def _signature(self) -> inspect.FullArgSpec:
        return inspect.getfullargspec(self.function)

    @functools.cached_property
    def _hints(self) -> dict[str, Any]:
        function = getattr(self.function, "func", self.function)
        return typing.get_type_hints(function, include_extras=True)

    @functools.cached_property
    def _choices(self) -> dict[str, tuple[Any, ...]]:
        kinds = {name: typing.get_origin(hint) for name, hint in self._hints.items()}
        return {
            name: typing.get_args(hint) if kinds[name] is Literal else typing.get_args(hint)[1]
            for name, hint in self._hints.items()
            if kinds[name] in (Literal, Annotated)
        }


OPERATORS: dict[str, Operator] = {}


def operator(
    *names: str, takes: tuple[str, ...] = ALL, outputs: Ints | None = (0,), since: int | None = None
) -> Callable[[Function], Function]:
    """Registers a function under `names`. It returns the `outputs` at these places, or all."""

    def register(function: Function) -> Function:
        OPERATORS.update(dict.fromkeys(names, Operator(function, takes, outputs, since)))
        return function

    return register


def constant_only(x: Value) -> Value:
    """`x`, which must be a constant. A feed that it depends on becomes one."""
    if not x.is_constant:
        raise NotConstant(x)
    return x


def known(x: Value) -> Array:
    """The values of `x`, which must be a constant."""
    return constant_only(x).array()


def ints(x: Value | None, attribute: Ints | None = None) -> list[int]:
    """The integers of an input, or else of the attribute that older opsets have in its place."""
    return list(attribute or ()) if x is None else list(map(int, known(x).ravel()))
