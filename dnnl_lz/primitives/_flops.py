"""The arithmetic of primitives, for profiles: two operations for each term of a product."""

from __future__ import annotations

from math import prod

from .._planning.recurrent.network import Network
from ..memory_desc import MemoryDesc


def attention(
    query: MemoryDesc, value: MemoryDesc, causal: str | None, backward: bool = False
) -> int:
    """Of the scores that a causal mask leaves. Going backward, they are computed again."""
    (*batch, queries, width), (*_, keys, value_width) = query.shape, value.shape
    scores = queries * keys
    if causal is not None:
        # The last query sees `reach` keys, if there are so many, and each earlier one a key less.
        reach = queries if causal == "top_left" else keys
        scores = _triangle(reach) - _triangle(reach - keys) - _triangle(reach - queries)
    depth = 3 * width + 2 * value_width if backward else width + value_width
    return 2 * prod(batch) * scores * depth


def _triangle(side: int) -> int:
    return side * (side + 1) // 2 if side > 0 else 0


def recurrent(net: Network) -> int:
    """Of the products with the input, with the state, and of a projection, going forward."""
    inputs = sum(net.input_channels(layer) + net.width for layer in range(net.layers))
    projections = net.layers * net.width if net.projects else 0
    terms = net.directions * net.units * (net.cell.gates * inputs + projections)
    return 2 * net.steps * net.rows * terms
