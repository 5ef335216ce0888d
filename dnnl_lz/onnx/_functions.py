"""A model's own functions. onnx's inliner drops their default attributes, so it is not used."""

from __future__ import annotations

import graphlib
import itertools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

import onnx

# A few functions that each call the next twice would otherwise fill any memory.
_MOST_NODES = 10**6
_Key = tuple[str, str, str]
Attributes = Mapping[str, tuple[onnx.AttributeProto, "Scope"]]


@dataclass(frozen=True)
class Scope:
    """What the nodes of the model see, or those of one call, whose own names get a `suffix`."""

    opsets: Mapping[str, int]
    suffix: str = ""
    arguments: Mapping[str, str] = field(default_factory=dict)
    given: Attributes = field(default_factory=dict)

    def name(self, own: str) -> str:
        """The one that a tensor has in the whole model."""
        return self.arguments.get(own, f"{own}{self.suffix}") if own and self.suffix else own

    def attributes(self, node: onnx.NodeProto) -> Attributes:
        """Each with the scope that it is written in. A reference to an absent one is absent."""
        return {
            own.name: self.given[own.ref_attr_name] if own.ref_attr_name else (own, self)
            for own in node.attribute
            if not own.ref_attr_name or own.ref_attr_name in self.given
        }


class Functions:
    """Expands the calls of a model's functions."""

    def __init__(self, model: onnx.ModelProto) -> None:
        self._functions = {(f.domain, f.name, f.overload): f for f in model.functions}
        self._numbers = itertools.count(1)
        calls = {key: list(_callees(f.node)) for key, f in self._functions.items()}
        sizes: dict[_Key, int] = {}
        try:
            for key in graphlib.TopologicalSorter(calls).static_order():
                sizes[key] = 1 + sum(sizes[callee] for callee in calls.get(key, ()))
        except graphlib.CycleError as error:
            raise ValueError(f"the function {error.args[1][0][1]!r} calls itself") from None
        if sum(sizes.get(key, 0) for key in _callees(model.graph.node)) > _MOST_NODES:
            raise ValueError(f"its functions expand to more than {_MOST_NODES} nodes")

    def expanded(
        self, nodes: Iterable[onnx.NodeProto], scope: Scope
    ) -> Iterator[tuple[onnx.NodeProto, Scope]]:
        """`nodes`, with the bodies of functions in place of their calls."""
        for node in nodes:
            if function := self._functions.get((node.domain, node.op_type, node.overload)):
                yield from self.expanded(function.node, self._scope(function, node, scope))
            else:
                yield node, scope

    def _scope(self, function: onnx.FunctionProto, call: onnx.NodeProto, outer: Scope) -> Scope:
        if len(call.input) > len(function.input) or len(call.output) > len(function.output):
            raise ValueError(f"the function {function.name!r} is called with too many arguments")
        arguments = dict.fromkeys(function.input, "")
        for own, given in ((function.input, call.input), (function.output, call.output)):
            arguments |= {a: outer.name(b) for a, b in zip(own, given, strict=False) if b}
        opsets = {**outer.opsets, **opsets_of(function.opset_import)}
        defaults = {a.name: (a, Scope(opsets)) for a in function.attribute_proto}
        suffix = f" in {function.name} #{next(self._numbers)}"
        return Scope(opsets, suffix, arguments, {**defaults, **outer.attributes(call)})


def opsets_of(imports: Sequence[onnx.OperatorSetIdProto]) -> dict[str, int]:
    """The version of each domain."""
    opsets = {domain_of(entry.domain): entry.version for entry in imports}
    if not all(0 <= version < 2**31 for version in opsets.values()):
        raise ValueError(f"its opsets are {opsets}")
    return opsets


def domain_of(name: str) -> str:
    """ONNX's own has two names, of which this gives the empty one."""
    return "" if name == "ai.onnx" else name


def _callees(nodes: Iterable[onnx.NodeProto]) -> Iterator[_Key]:
    for node in nodes:
        yield node.domain, node.op_type, node.overload
        for attribute in node.attribute:
            yield from _callees(attribute.g.node)
