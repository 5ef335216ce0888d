"""From the nodes of an FX graph to the values of ours."""

from __future__ import annotations

import operator
import re
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np
import torch
from torch.fx import Node
from torch.fx.node import map_arg

from ..._graph import ir
from ..._graph.ir import Value
from .._products import math_for
from .layouts import SYMBOLIC, Layout, Promises, Refusal
from .operators import FACTORIES, RULES, Context

# What the graph layer raises for an option, a type or a constant that it does not take.
REFUSALS = (Refusal, TypeError, ValueError, IndexError, OverflowError)
_LONGEST_LITERAL = 4096
# Dynamo writes a path as in L['self']._modules['fc'].
_AROUND_NAMES = re.compile(r"^L\['\w+'\]\.?|'\]")


def name_of(node: Node) -> str:
    """That of its operator, as in ``aten.add.Tensor``."""
    target = node.target
    return str(target) if hasattr(target, "_schema") else getattr(target, "__name__", str(target))


def label_of(node: Node) -> str:
    """Its name, after the path of the module that it belongs to."""
    modules = node.meta.get("nn_module_stack") or node.meta.get("fwd_nn_module_stack") or {}
    path = next(reversed(modules.values()), ("",))[0]
    path = _AROUND_NAMES.sub("", path.replace("._modules['", "."))
    return f"{path}:{node.name}".lstrip(":")


def is_view(node: Node) -> bool:
    """Whether its result shares the memory of its first argument."""
    if node.target is operator.getitem:
        return is_view(first_of(node))
    is_unsafe_view = node.target is torch.ops.aten._unsafe_view.default
    return is_unsafe_view or bool(getattr(node.target, "is_view", False))


def is_factory(node: Node) -> bool:
    """Whether it makes a tensor from numbers alone."""
    return name_of(node) in FACTORIES


def is_random(node: Node) -> bool:
    """Whether it draws from PyTorch's random numbers, or from a seed of theirs."""
    return torch.Tag.nondeterministic_seeded in getattr(node.target, "tags", ())


def first_of(node: Node) -> Node:
    """Its first argument."""
    source = node.args[0]
    assert isinstance(source, Node)
    return source


def layouts_in(promise: Any) -> Iterator[Layout]:
    """Those of one result or of several."""
    if isinstance(promise, Layout):
        yield promise
    elif isinstance(promise, tuple):
        yield from (item for item in promise if isinstance(item, Layout))


class Translator:
    """Translates nodes for one set of shapes. `known` has the values of get_attr nodes."""

    def __init__(self, promises: Promises, known: Mapping[Node, Any]) -> None:
        self.promises, self._known = promises, known

    def device_of(self, node: Node) -> torch.device:
        """That of its result."""
        return next(layouts_in(self.promises[node])).device

    def placeholder(self, node: Node) -> Value:
        """Stands for the result of `node`."""
        layout = self.promises[node]
        if not isinstance(layout, Layout):
            raise Refusal("an argument is no tensor")
        if 0 in layout.shape:
            return ir.constant(np.empty(layout.shape), layout.type.dtype)
        return ir.placeholder(node.name, *layout.type)

    def translate(self, node: Node, resolve: Callable[[Node], Any]) -> Any:
        """A Value, or a tuple of them. `resolve` gives those of the tensors among its arguments."""
        if node.target is operator.getitem:
            return resolve(first_of(node))[node.args[1]]
        rule = RULES.get(name_of(node))
        if rule is None:
            raise Refusal(_why_no_rule(node))
        if node.kwargs.get("pin_memory"):
            raise Refusal("its result is in pinned memory")
        promise = self.promises[node]
        is_single = isinstance(promise, Layout)
        used = {0} if is_single else {0, *(user.args[1] for user in node.users if user.users)}
        layouts = (promise,) if is_single else promise
        types = [
            layout.type if n in used and isinstance(layout, Layout) else None
            for n, layout in enumerate(layouts)
        ]

        def argument(source: Node) -> Any:
            if isinstance(source.meta.get("val"), (*SYMBOLIC, int, float)):
                return self.promises[source]
            if node.target is torch.ops.aten.lift_fresh_copy.default:
                return self._literal(source)
            return resolve(source)

        with ir.labelled(label_of(node)):
            context = Context(types, self._math(node), self._source(node))
            results = rule(context, *map_arg(arguments_of(node), argument))
        _check_results(node, types, (results,) if isinstance(results, Value) else results)
        return results if is_single or not isinstance(results, Value) else (results,)

    def _literal(self, node: Node) -> Value:
        tensor = self._known.get(node)
        if tensor is None or tensor.numel() > _LONGEST_LITERAL:
            raise Refusal("the constant is large")
        return ir.constant(as_array(tensor))

    def _math(self, node: Node) -> Callable[[str], str | None]:
        return lambda kind: math_for(probe(self.device_of(node)), kind)

    def _source(self, node: Node) -> Layout | None:
        source = node.args[0] if node.args else None
        is_fresh = isinstance(source, Node) and source.op == "call_function" and not is_view(source)
        return next(layouts_in(self.promises[first_of(node)]), None) if is_fresh else None


def probe(device: torch.device) -> torch.Tensor:
    """A tensor by which to ask for the precision of float32 on `device`."""
    return torch.empty(0, dtype=torch.float32, device=device)


def as_array(tensor: torch.Tensor) -> ir.Array:
    """Its values on the host. NumPy knows bfloat16 only by its bits."""
    dtype = Layout.of(tensor).type.dtype
    bits = tensor.detach().view(torch.int16) if tensor.dtype == torch.bfloat16 else tensor.detach()
    return bits.cpu().numpy().view(dtype)


def arguments_of(node: Node) -> list[Any]:
    """All that its schema has, in that order."""
    schema = getattr(node.target, "_schema", None)
    rest = schema.arguments[len(node.args) :] if schema else ()
    return [*node.args, *(node.kwargs.get(item.name, item.default_value) for item in rest)]


def _check_results(node: Node, types: list[ir.Type | None], results: Any) -> None:
    wanted = {user.args[1] for user in node.users if user.users} if len(types) > 1 else {0}
    for n, promised in enumerate(types):
        found = results[n] if n < len(results) else None
        if n in wanted and promised is not None and (found is None or found.type != promised):
            raise Refusal(f"dnnl_lz does not compute its output {n} as PyTorch does")


def _why_no_rule(node: Node) -> str:
    if is_random(node):
        return "it draws from PyTorch's random numbers"
    if name_of(node).startswith("dnnl_lz."):
        return "it is a converted layer, which runs its kernels by itself"
    return "dnnl_lz lacks this operator"
