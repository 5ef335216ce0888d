"""Rewrites a forward operator together with its gradient, where ours save other tensors."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.fx import GraphModule, Node
from torch.fx.experimental.symbolic_shapes import free_unbacked_symbols, statically_known_true
from torch.fx.node import map_arg

from ..._planning.attention.attention import MAX_WIDTH
from .._runtime import FLOATS
from .._tensors import CHANNELS_LAST, is_channels_last
from . import fused
from .layouts import order_of
from .operators.attention import ATTENTIONS
from .partition import obstacle
from .translation import arguments_of, first_of, name_of

aten = torch.ops.aten
_ALIASES = (aten.detach.default, aten.alias.default)
_MAX_POOLS = {f"aten.max_pool{axes}d_with_indices.default": axes for axes in (2, 3)}


def pair_passes(joint: GraphModule) -> None:
    """Changes the graph of both passes, before it is cut into two."""
    graph = joint.graph
    positions = {node: n for n, node in enumerate(graph.nodes)}
    for node in list(graph.nodes):
        name = name_of(node).replace("_backward", "")
        if name == name_of(node) or node.op != "call_function" or not _suits(node):
            continue
        if name in ATTENTIONS:
            _pair_attention(node, name)
        elif name == "aten.native_batch_norm.default":
            _pair_batch_norm(node, positions)
        elif name in _MAX_POOLS:
            # Finding the maxima again takes less than to store and load indices of 64 bits.
            _become(node, fused.max_pool_backward, *node.args[:-1], _MAX_POOLS[name], _order(node))
    for node in reversed(graph.nodes):
        if not node.users and node.target in (*_ALIASES, operator.getitem):
            graph.erase_node(node)
    graph.lint()
    joint.recompile()


def _pair_attention(backward: Node, name: str) -> None:
    given = _named(backward)
    forward = _producer(given["logsumexp"], 1)
    if forward is None or name_of(forward) != name:
        return
    options, results = _named(forward), _results(forward)
    mask = options.get("attn_mask", options.get("attn_bias"))
    tensors = [options["query"], options["key"], options["value"]]
    query, key, value = (node.meta["val"] for node in tensors)
    extras = [user for n, part in results.items() if n for user in _readers(part)]
    mask_gradient = _results(backward).get(3)
    if (
        options["dropout_p"]
        or any(reader is not backward for reader in extras)
        or (mask_gradient is not None and mask_gradient.users)
        or any(x.shape[-1] > MAX_WIDTH for x in (query, value))
        or (ATTENTIONS[name] != "top_left" and options["is_causal"] and not _is_square(query, key))
    ):
        return
    scale = int(query.shape[-1]) ** -0.5 if options["scale"] is None else options["scale"]
    shared = (*tensors, mask, scale, options["is_causal"])
    orders = [_order(backward, n) for n in range(3)]
    _become(forward, fused.attention, *shared, _order(forward, 0))
    saved = given["out"], results[1]
    _become(backward, fused.attention_backward, backward.args[0], *saved, *shared, orders)


def _is_square(query: Tensor, key: Tensor) -> bool:
    return statically_known_true(query.shape[2] == key.shape[2])


def _pair_batch_norm(backward: Node, positions: dict[Node, int]) -> None:
    """One that is followed by a ReLU, perhaps after an add, takes those over in both passes."""
    given, gate = _named(backward), first_of(backward)
    forward = _producer(given["save_mean"], 1)
    if forward is None or forward.target is not aten._native_batch_norm_legit_functional.default:
        return
    x, weight, bias, mean, variance, training, momentum, eps = forward.args
    results = _results(forward)
    chain = _chain_to_relu(results[0]) if 0 in results else []
    if not (chain and training and weight and bias and isinstance(x, Node)):
        return
    relu, traced = chain[-1], x.meta["val"]
    addend = next((n for n in chain[-2].all_input_nodes if n is not chain[0]), None)
    addend = addend if len(chain) == 3 else None
    statistics = [reader for n in (1, 2) for reader in _readers(results[n])]
    later = [user for n, part in results.items() if n for user in part.users]
    if (
        gate.target is not aten.threshold_backward.default
        or (_behind_aliases(gate.args[1]), gate.args[2]) != (relu, 0)
        or (addend is None and len(gate.users) > 1)
        or any(reader is not backward for reader in statistics)
        or any(positions[user] < positions[relu] for user in later)
        or any("recompute" in node.meta for node in (forward, *chain))
        or traced.ndim not in (2, 3, *CHANNELS_LAST)
        or not (isinstance(momentum, float) and isinstance(eps, float) and eps > 0)
    ):
        return
    from_convolution = x.target is aten.convolution.default and traced.ndim in CHANNELS_LAST
    options = eps, from_convolution or is_channels_last(traced)

    _move_before(relu, forward)
    inputs: tuple[Any, ...] = x, weight, bias, mean, variance, addend, momentum
    forward.meta["val"] = (relu.meta["val"], *forward.meta["val"][1:])
    _become(forward, fused.batch_norm_relu, *inputs, *options, _order(relu))
    relu.target, relu.args = operator.getitem, (forward, 0)
    for node in reversed(chain[:-1]):
        forward.graph.erase_node(node)
    with forward.graph.inserting_after(relu):
        mask = forward.graph.call_function(operator.getitem, (forward, 5))
    mask.meta = {**results[1].meta, "val": forward.meta["val"][5]}

    _move_before(gate, backward)
    inputs = gate.args[0], x, weight, results[1], results[2], mask, addend is not None
    orders = [_order(backward, 0) if 0 in _results(backward) else _order(x), _order(gate)]
    backward.meta["val"] = (*backward.meta["val"], gate.meta["val"])
    _become(backward, fused.batch_norm_relu_backward, *inputs, *options, orders)
    gate.target, gate.args = operator.getitem, (backward, 3)


def _chain_to_relu(node: Node) -> list[Node]:
    """`node`, perhaps an add of a tensor like it, and a ReLU, if each has only that one reader."""
    chain = [node]
    while len(chain[-1].users) == 1 and len(chain) < 3:
        chain += chain[-1].users
        last = chain[-1]
        if last.target is aten.relu.default:
            return chain
        is_sum = last.target is aten.add.Tensor and len(last.all_input_nodes) == len(last.args) == 2
        if (
            not is_sum
            or last.kwargs
            or not _are_alike(*(x.meta["val"] for x in last.all_input_nodes))
        ):
            break
    return []


def _are_alike(a: Any, b: Any) -> bool:
    return (
        isinstance(a, Tensor)
        and isinstance(b, Tensor)
        and (a.dtype, a.device, a.ndim) == (b.dtype, b.device, b.ndim)
        and all(statically_known_true(m == n) for m, n in zip(a.shape, b.shape, strict=True))
    )


def _suits(node: Node) -> bool:
    """Whether its tensors are for the kernels, which the new operators run in any case."""
    gradient = first_of(node).meta.get("val") if isinstance(node.args[0], Node) else None
    return (
        isinstance(gradient, Tensor)
        and gradient.dtype in FLOATS
        and not free_unbacked_symbols([source.meta.get("val") for source in node.all_input_nodes])
        and statically_known_true(gradient.numel() > 0)
        and not obstacle(gradient.device)
    )


def _become(node: Node, function: Callable[..., Any], *args: Any) -> None:
    """Makes `node` a call of `function`. Results that keep their type keep their promise."""
    old = node.meta["val"]
    values = map_arg(args, lambda source: source.meta["val"])
    node.target, node.args, node.kwargs = function, args, {}
    if isinstance(old, Tensor):
        return
    with values[0].fake_mode:
        new = function(*values)
    kept = [a if _are_alike(a, b) else b for a, b in zip([*old, None], new, strict=False)]
    node.meta["val"] = tuple(kept)
    for n, part in _results(node).items():
        if n < len(kept):
            part.meta["val"] = kept[n]


def _move_before(anchor: Node, node: Node) -> None:
    for moved in (node, *node.users):
        anchor.prepend(moved)


def _named(node: Node) -> dict[str, Any]:
    schema: Any = node.target
    names = [argument.name for argument in schema._schema.arguments]
    return dict(zip(names, arguments_of(node), strict=True))


def _results(node: Node) -> dict[Any, Node]:
    return {user.args[1]: user for user in node.users}


def _behind_aliases(node: Any) -> Any:
    while isinstance(node, Node) and node.target in _ALIASES:
        node = node.args[0]
    return node


def _readers(node: Node) -> list[Node]:
    """Its users, behind aliases."""
    groups = (_readers(user) if user.target in _ALIASES else [user] for user in node.users)
    return [reader for group in groups for reader in group]


def _producer(node: Any, position: int) -> Node | None:
    """The node whose result at `position` this is."""
    node = _behind_aliases(node)
    is_part = isinstance(node, Node) and node.target is operator.getitem
    return first_of(node) if is_part and node.args[1] == position else None


def _order(node: Node, position: int | None = None) -> Sequence[int]:
    """That of the axes of a result, at the sizes that it was traced with."""
    value = node.meta["val"] if position is None else node.meta["val"][position]
    return order_of([n if isinstance(n, int) else n.node.hint for n in value.stride()])
