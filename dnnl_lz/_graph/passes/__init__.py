"""The passes over a graph. Each is a rule that sees one node, and may give a value in its place."""

from __future__ import annotations

from ..ir import Graph
from .activations import recognize_activation
from .attention import recognize_attention
from .fusion import fuse_post_op, move_before_views
from .norms import extend_layer_norm, recognize_layer_norm
from .rewriting import rewrite, without_repeats
from .weights import fold_into_product, fold_padding

_RULES = (
    recognize_activation,
    recognize_layer_norm,
    recognize_attention,
    move_before_views,
    extend_layer_norm,
    fold_padding,
    fold_into_product,
    fuse_post_op,
)


def optimize(graph: Graph) -> Graph:
    """A graph that gives the same outputs, but for rounding, in fewer passes over memory."""
    graph = without_repeats(graph)
    for rule in _RULES:
        graph = rewrite(graph, rule)
    return graph
