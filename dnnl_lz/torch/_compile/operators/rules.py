"""The table of rules, and what they share.

A rule takes a Context and then every argument of the operator's schema, with a Value for each
tensor. It gives a Value for each output, or raises Refusal.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeVar

from ...._graph import ir, ops
from ...._graph.ir import Shape, Type, Value
from ...._graph.ops.pointwise import is_float
from ....dtypes import DType
from ..layouts import Layout, Refusal

_Rule = TypeVar("_Rule", bound=Callable[..., Any])
Operand = Value | float
Results = Sequence[Value | None]

RULES: dict[str, Callable[..., Any]] = {}


class Context(NamedTuple):
    """What a rule knows beside the arguments."""

    # Those of the outputs. One that nothing reads has None, unless it is the first.
    types: Sequence[Type | None]
    # The type to which PyTorch's switches allow "matmul" or "conv" to round float32, if any.
    math: Callable[[str], str | None]
    # How the first argument lies, if it has all of its storage to itself.
    source: Layout | None

    @property
    def type(self) -> Type:
        """That of the first output."""
        return next(found for found in self.types if found)

    @property
    def shape(self) -> Shape:
        return self.type.shape

    @property
    def dtype(self) -> DType:
        return self.type.dtype

    def wants(self, *positions: int) -> bool:
        """Whether any of those outputs is read."""
        return any(self.types[position] for position in positions)

    def fitted(self, *results: Value | None) -> Results:
        """`results`, each in the shape and the type of its output."""
        pairs = zip(results, self.types, strict=False)
        return [x and to and ops.reshape(ops.cast(x, to.dtype), to.shape) for x, to in pairs]


def rule(*names: str) -> Callable[[_Rule], _Rule]:
    """Registers it for those of ATen's operators. A name without a dot is the default overload."""

    def register(function: _Rule) -> _Rule:
        RULES.update(dict.fromkeys(map(full_name, names), function))
        return function

    return register


def fused_rule(function: _Rule) -> _Rule:
    """Registers it for its namesake in the module `fused`."""
    RULES[function.__name__] = function
    return function


def full_name(name: str) -> str:
    """That of an operator of ATen."""
    return f"aten.{name}" if "." in name else f"aten.{name}.default"


def require(condition: object, reason: str) -> None:
    """Refuses the node unless `condition` holds."""
    if not condition:
        raise Refusal(reason)


def floats(*tensors: Value | None) -> None:
    """Refuses the node unless those that are present hold floats."""
    for x in tensors:
        if x is not None:
            require(is_float(x), f"{x.dtype} is not supported here")


def as_type(operand: Operand, dtype: DType) -> Value:
    """A tensor or a number, converted."""
    return ops.cast(operand, dtype) if isinstance(operand, Value) else ir.constant(operand, dtype)


def filled(shape: Sequence[int], number: float, dtype: DType) -> Value:
    """A constant that takes the memory of one element."""
    return ops.broadcast(ir.constant(number, dtype), shape)


def per_axis(values: Sequence[int] | int, axes: int) -> list[int]:
    """An option of a window, of which one value may stand for all."""
    given = [values] if isinstance(values, int) else list(values)
    return given * axes if len(given) == 1 else given
