"""The passes over a graph. Each is a rule that sees one node, and may give a value in its place."""

from __future__ import annotations

import functools

from ..ir import Graph
from .activations import recognize_activation
from .attention import recognize_attention
from .casts import compute_in_16_bits, read_before_cast, widen_weights_gradient
from .fusion import fuse_post_op, move_before_views, scale_after_select
from .masks import with_small_masks
from .norms import extend_layer_norm, recognize_layer_norm
from .rewriting import join_reshapes, rewrite, without_repeats
from .weights import fold_into_product, fold_padding

_RECOGNIZING = (recognize_activation, recognize_layer_norm, recognize_attention)
_FUSING = (
    join_reshapes,
    read_before_cast,
    widen_weights_gradient,
    compute_in_16_bits,
    scale_after_select,
    move_before_views,
    extend_layer_norm,
    fold_padding,
    fold_into_product,
    fuse_post_op,
)


def optimize(graph: Graph) -> Graph:
    """A graph that gives the same outputs, but for rounding, in fewer passes over memory."""
    graph = functools.reduce(rewrite, _RECOGNIZING, without_repeats(graph))
    return functools.reduce(rewrite, _FUSING, with_small_masks(graph))
