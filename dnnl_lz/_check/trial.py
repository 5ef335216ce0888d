"""Trial: a primitive and its backward pass on random data, each held to its reference."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

from .. import _reference as reference
from .._reference import Array, Estimates
from ..memory_desc import MemoryDesc
from ..post_ops import PostOp, Sum
from ..primitives import Primitive
from . import guarded
from .values import Source, few_values, generator, masks, operands, ordinary, uniform

_MAIN_INPUTS = ("src", "src0", "src1", "srcs", "query", "key", "updates")
_SOURCES: dict[str, Source] = {
    "src2": few_values,
    "mask": masks,
    "variance": uniform(0.25, 4),
    "src_scales": uniform(0.25, 4),
    "weights_scales": uniform(0.25, 4),
    "weights_zero_points": uniform(-20, 20),
    "dst_scales": uniform(0.25, 4),
    "src_zero_points": uniform(-20, 20),
    "dst_zero_points": uniform(-20, 20),
}


@dataclass(frozen=True)
class Step:
    """`primitive` must give what `formula` does, followed by `post_ops`.

    `formula` takes those of the tensors `names` that exist. `in_place` is as in `guarded.run`.
    """

    primitive: Primitive
    formula: Callable[..., Estimates]
    names: Sequence[str]
    post_ops: Sequence[PostOp] = ()
    in_place: Mapping[str, str] | None = None
    # The weights as they are given, to a primitive that takes them packed.
    unpacked: MemoryDesc | None = None


class Trial:
    """Steps that start with `first`, and their inputs, results and expectations by argument name.

    `values` is the source of the main inputs' numbers, `given` holds arrays to use as they are,
    and `offset` is as in `guarded.run`.
    """

    def __init__(
        self,
        first: Step,
        *,
        values: Source = ordinary,
        given: Mapping[str, Any] | None = None,
        offset: guarded.Offset = 0,
    ) -> None:
        self.steps = [first]
        self.inputs = dict(given or {})
        self.descs: dict[str, Any] = {}
        self.results: dict[str, Array] = {}
        self.expected: Estimates = {}
        self._rng = generator(dict(first.primitive.inputs))
        self._values = values
        self._offset = offset

    def then(self, step: Step) -> Self:
        """Adds a step, whose inputs may be the results of those before it."""
        self.steps.append(step)
        return self

    def verify(self, step: Step) -> None:
        """Runs `step`, and raises WrongResult unless each of its outputs is as expected."""
        self.execute(step)
        self.compare(step)

    def execute(self, step: Step) -> None:
        """Works out what `step` must give, and runs it between guards."""
        self._draw(step)
        expected = step.formula(**{n: self.inputs[n] for n in step.names if n in self.inputs})
        if step.post_ops:
            expected["dst"] = reference.apply_post_ops(expected["dst"], step.post_ops, self.inputs)
        self.expected |= {name: expected[name] for name in _compared(step)}
        self.results |= guarded.run(
            step.primitive,
            self.inputs,
            offset=self._offset,
            in_place=step.in_place,
            unpacked=step.unpacked,
        )

    def outputs(self, step: Step) -> dict[str, tuple[Array, reference.Estimate]]:
        """The results of `step`, once it has been executed, each with its expectation."""
        return {name: (self.results[name], self.expected[name]) for name in _compared(step)}

    def compare(self, step: Step) -> None:
        """Raises WrongResult unless the results of `step` meet their expectations."""
        for name, pair in self.outputs(step).items():
            reference.assert_within(*pair, f"{name} of {step.primitive.implementation}")

    def _draw(self, step: Step) -> None:
        """Makes up the inputs that are still missing, and the old dst for a step that reads it."""
        primitive = step.primitive
        self.descs.update(primitive.inputs, **primitive.outputs)
        if step.unpacked is not None:
            self.descs["weights"] = step.unpacked
        reads_dst = "dst" in step.names or any(isinstance(op, Sum) for op in step.post_ops)
        for name in (*primitive.inputs, *["dst"] * reads_dst):
            if name not in self.inputs:
                self.inputs[name] = self.results[name] if name in self.results else self._new(name)

    def _new(self, name: str) -> Array | list[Array]:
        desc, source = self.descs[name], _SOURCES.get(name, ordinary)
        if name in _MAIN_INPUTS:
            source = self._values
        elif name == "dst" or name.startswith("post_op"):
            source = operands
        if name == "srcs":
            return [guarded.random_tensor(self._rng, item, source) for item in desc]
        return guarded.random_tensor(self._rng, desc, source)


def _compared(step: Step) -> list[str]:
    """A workspace has no reference: it shows in the gradient."""
    return [name for name in step.primitive.outputs if name != "workspace"]
