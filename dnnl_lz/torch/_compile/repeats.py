"""Merges the equal nodes of a forward pass, so that it saves their result only once.

A program does that too, but only within itself, and must still give each output its own tensor.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable

from torch.fx import GraphModule, Node
from torch.utils._pytree import tree_leaves

from .operators import RULES
from .translation import first_of, is_random, is_view, name_of


def merge_repeats(joint: GraphModule, forward_outputs: int) -> None:
    """Changes the graph of both passes, whose first outputs are those of the forward one."""
    nodes = list(joint.graph.nodes)
    if any(getattr(getattr(node.target, "_schema", None), "is_mutable", False) for node in nodes):
        return
    outputs = tree_leaves(nodes[-1].args)
    forward = _reached(outputs[:forward_outputs], lambda node: node.all_input_nodes)
    # The caller may write to these.
    given_away = _reached(outputs, lambda node: [first_of(node)] if is_view(node) else [])
    first: dict[str, Node] = {}
    for node in nodes:
        if node in forward and node not in given_away and _is_plain(node):
            # Unlike ==, the text tells 1 from 1.0 and 0.0 from -0.0.
            key = repr((name_of(node), node.args, node.kwargs))
            if (earlier := first.setdefault(key, node)) is not node:
                node.replace_all_uses_with(earlier)
                joint.graph.erase_node(node)


def _is_plain(node: Node) -> bool:
    """Whether it depends on its arguments alone. A checkpoint decides itself what to save."""
    is_ours = node.op == "call_function" and name_of(node) in RULES
    is_single = not isinstance(node.meta.get("val"), list | tuple)
    return is_ours and is_single and "recompute" not in node.meta and not is_random(node)


def _reached(starts: Iterable[object], sources: Callable[[Node], Iterable[Node]]) -> set[Node]:
    seen: set[Node] = set()
    waiting = [node for node in starts if isinstance(node, Node)]
    while waiting:
        if (node := waiting.pop()) not in seen:
            seen.add(node)
            waiting += sources(node)
    return seen
