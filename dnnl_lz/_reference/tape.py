"""Arrays that remember how they were made, so that gradients follow from a forward formula."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from .estimate import Array

# Stands for float32 arithmetic: it gets each value or gradient, and the size of what was summed.
Disturb = Callable[[Array, "Array | None"], Array]


class Tape:
    """Holds the nodes in the order in which they were made."""

    def __init__(self, disturb: Disturb | None = None) -> None:
        self.nodes: list[Node] = []
        self._disturb = disturb

    def rounded(self, value: Array, size: Callable[[], Array] | None = None) -> Array:
        """`value` after one operation. The error of a sum goes by its `size`."""
        return self._disturb(value, size() if size else None) if self._disturb else value

    def product(self, a: Array, b: Array) -> Array:
        """``a @ b``. Each partial sum is rounded, and they wander from 0 to the result."""
        depth, sums = a.shape[-1], a @ b

        def size() -> Array:
            squares = (a * a) @ (b * b)
            return np.asarray(np.sqrt(squares + depth * (squares / 24 + sums * sums / 12)))

        return self.rounded(sums, size)

    def run_backward(self) -> None:
        """Takes the gradients that have been set on to all nodes that they depend on."""
        for node in reversed(self.nodes):
            if node.gradient is not None:
                for source, rule in node.sources:
                    source.gain(rule(node.gradient))


class Node:
    """A value, with the rule that gives each of its `sources` a part of its gradient."""

    def __init__(
        self, tape: Tape, value: Array, *sources: tuple[Node, Callable[[Array], Array]]
    ) -> None:
        self.tape, self.value = tape, value
        self.sources = [(source, rule) for source, rule in sources if source.is_wanted]
        # Whether its gradient is of use.
        self.is_wanted: bool = bool(self.sources)
        self.gradient: Array | None = None
        tape.nodes.append(self)

    def gain(self, part: Array) -> None:
        """Adds to the gradient. Axes along which the value was broadcast are summed."""
        spread = tuple(n for n, extent in enumerate(self.value.shape) if extent != part.shape[n])
        summed = self.tape.rounded(
            part.sum(spread, keepdims=True), lambda: abs(part).sum(spread, keepdims=True)
        )
        is_first = self.gradient is None
        self.gradient = summed if is_first else self.tape.rounded(self.gradient + summed)

    def __add__(self, other: Node) -> Node:
        value = self.tape.rounded(self.value + other.value)
        return Node(self.tape, value, (self, lambda g: g), (other, lambda g: g))

    def __mul__(self, other: Node) -> Node:
        value = self.tape.rounded(self.value * other.value)
        rules = (self, lambda g: g * other.value), (other, lambda g: g * self.value)
        return Node(self.tape, value, *rules)

    def __matmul__(self, other: Node) -> Node:
        product = self.tape.product
        return Node(
            self.tape,
            product(self.value, other.value),
            (self, lambda g: product(g, other.value.T)),
            (other, lambda g: product(self.value.T, g)),
        )

    def __getitem__(self, index: Any) -> Node:
        def rule(gradient: Array) -> Array:
            whole = np.zeros_like(self.value)
            whole[index] = gradient
            return whole

        return Node(self.tape, self.value[index], (self, rule))

    def complement(self) -> Node:
        """1 less this."""
        return Node(self.tape, 1 - self.value, (self, np.negative))

    def squashed(self, function: Callable[[Array], Array], slope: Callable[[Array], Array]) -> Node:
        """A bounded `function`, whose `slope` is worked out from its value."""
        exact = function(self.value)
        value = self.tape.rounded(exact, lambda: 4 * abs(exact))
        return Node(self.tape, value, (self, lambda g: g * slope(value)))

    def where(self, keeps: Array, other: Node | None = None) -> Node:
        """This in the rows that it `keeps`, and elsewhere `other` or 0."""
        value = np.where(keeps, self.value, other.value if other else 0.0)
        rest = [(other, lambda g: np.where(keeps, 0.0, g))] if other else []
        return Node(self.tape, value, (self, lambda g: np.where(keeps, g, 0.0)), *rest)


def joined(parts: Sequence[Node], axis: int) -> Node:
    """Matrices of one shape, as one."""

    def rule(n: int) -> Callable[[Array], Array]:
        return lambda gradient: np.split(gradient, len(parts), axis)[n]

    value = np.concatenate([part.value for part in parts], axis)
    return Node(parts[0].tape, value, *((part, rule(n)) for n, part in enumerate(parts)))
