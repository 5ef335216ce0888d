"""One layer's part of the arguments that both passes read."""

from __future__ import annotations

from dataclasses import replace

from ..core.builder import Builder
from ..core.space import Operand
from .network import Network
from .products import read_joined
from .views import expanded, indexed, layer_of


def layer_weights(builder: Builder, net: Network, layer: int) -> Operand:
    """Those of the input, as [D, channels, G H]."""
    weights = indexed(builder.operand("weights_layer"), 0, layer)
    return read_joined(builder, weights.sliced(1, 0, net.input_channels(layer)), 2)


def step_weights(builder: Builder, net: Network, layer: int) -> list[Operand]:
    """Those of each phase of a forward step, as [D, depth, columns]."""
    weights = read_joined(builder, indexed(builder.operand("weights_iter"), 0, layer), 2)
    if net.cell.kind == "GRU":
        candidate = 2 * net.units
        return [weights.sliced(2, 0, candidate), weights.sliced(2, candidate, weights.shape[2])]
    projection = layer_of(builder.optional("weights_projection"), layer)
    return [weights, projection] if projection else [weights]


def per_unit(tensor: Operand | None) -> Operand | None:
    """[D, n, H] as an array of the steps, which all sequences share."""
    return tensor and expanded(tensor, 2)


def attention(builder: Builder) -> Operand | None:
    """As an array of the steps, which all directions and units share."""
    scores = builder.optional("augru_attention")
    return scores and expanded(replace(scores, strides=(*scores.strides[:2], 0)), 0)


def end_states(builder: Builder, layer: int, prefix: str = "") -> dict[str, Operand | None]:
    """The initial and final states as arrays of the steps, or with a `prefix` their gradients."""
    names = {
        "first_state": "src_iter",
        "first_cell": "src_iter_c",
        "last_state": "dst_iter",
        "last_cell": "dst_iter_c",
    }
    states = {
        role: layer_of(builder.optional(prefix + name), layer) for role, name in names.items()
    }
    return {role: state and expanded(state, 1) for role, state in states.items()}
