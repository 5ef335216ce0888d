"""RNN, GRU and LSTM, each as one layer of the primitive."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Annotated, Any, Literal

from ... import primitives
from ..._graph import ops
from ..._graph.ir import Type, Value
from ..._graph.site import Site
from .registry import FLOATS, Flag, operator

Direction = Literal["forward", "reverse", "bidirectional"]
_DIRECTIONS = {
    "forward": "left2right",
    "reverse": "right2left",
    "bidirectional": "bidirectional_concat",
}
_ACTIVATIONS = {"Tanh": "tanh", "Relu": "relu", "Sigmoid": "logistic"}
# Where ONNX has each of the primitive's gates.
_GATES = {"vanilla": [0], "gru": [0, 1, 2], "lbr_gru": [0, 1, 2], "lstm": [0, 2, 3, 1]}
_PEEPHOLES = [0, 2, 1]


def _each_way(*activations: tuple[str, ...]) -> list[tuple[str, ...]]:
    """The lists of activations in which both directions have the same of these."""
    return [names * ways for names in activations for ways in (1, 2)]


@operator("RNN", takes=FLOATS, outputs=(0, 1))
def rnn(
    x: Value,
    w: Value,
    r: Value,
    b: Value | None = None,
    lengths: Value | None = None,
    h: Value | None = None,
    *,
    activations: Annotated[Sequence[str], _each_way(*zip(_ACTIVATIONS))] = ("Tanh",),
    direction: Direction = "forward",
    hidden_size: int | None = None,
    layout: Flag = 0,
) -> list[Value]:
    options = {"activation": _ACTIVATIONS[activations[0]]}
    return _layer("vanilla", x, w, r, b, direction, layout, options, lengths=lengths, src_iter=h)


@operator("GRU", takes=FLOATS, outputs=(0, 1))
def gru(
    x: Value,
    w: Value,
    r: Value,
    b: Value | None = None,
    lengths: Value | None = None,
    h: Value | None = None,
    *,
    activations: Annotated[Sequence[str], _each_way(("Sigmoid", "Tanh"))] = (),
    direction: Direction = "forward",
    hidden_size: int | None = None,
    layout: Flag = 0,
    linear_before_reset: int = 0,
) -> list[Value]:
    cell = "lbr_gru" if linear_before_reset else "gru"
    return _layer(cell, x, w, r, b, direction, layout, {}, lengths=lengths, src_iter=h)


@operator("LSTM", takes=FLOATS, outputs=(0, 1, 2))
def lstm(
    x: Value,
    w: Value,
    r: Value,
    b: Value | None = None,
    lengths: Value | None = None,
    h: Value | None = None,
    c: Value | None = None,
    p: Value | None = None,
    *,
    activations: Annotated[Sequence[str], _each_way(("Sigmoid", "Tanh", "Tanh"))] = (),
    direction: Direction = "forward",
    hidden_size: int | None = None,
    input_forget: Literal[0] = 0,
    layout: Flag = 0,
) -> list[Value]:
    peepholes = p and _by_gate(p, _PEEPHOLES)
    inputs = {"lengths": lengths, "src_iter": h, "src_iter_c": c, "weights_peephole": peepholes}
    return _layer("lstm", x, w, r, b, direction, layout, {}, **inputs)


def _by_gate(x: Value, order: list[int]) -> Value:
    """[D, G * H, ...] as [1, D, G, H, ...], with the gates in `order`."""
    gates = ops.reshape(x, (1, x.shape[0], len(order), x.shape[1] // len(order), *x.shape[2:]))
    if order == sorted(order):
        return gates
    return ops.concat([ops.narrow(gates, 2, gate, 1) for gate in order], 2)


def _bias(cell: str, b: Value) -> Value:
    half = b.shape[1] // 2
    own, recurrent = (_by_gate(ops.narrow(b, 1, at, half), _GATES[cell]) for at in (0, half))
    total = ops.binary("add", own, recurrent)
    if cell != "lbr_gru":
        return total
    parts = [ops.narrow(total, 2, 0, 2), ops.narrow(own, 2, 2, 1), ops.narrow(recurrent, 2, 2, 1)]
    return ops.concat(parts, 2)


def _layer(
    cell: str,
    x: Value,
    w: Value,
    r: Value,
    b: Value | None,
    direction: Direction,
    batch_first: int,
    options: dict[str, Any],
    **inputs: Value | None,
) -> list[Value]:
    if (x.ndim, w.ndim, r.ndim) != (3, 3, 3) or (b and b.ndim != 2):
        shapes = [y.shape for y in (x, w, r, b) if y]
        raise ValueError(f"X, W and R must have rank 3, and B rank 2; got the shapes {shapes}")

    def turned(y: Value) -> Value:
        return ops.transpose(y, 0, 1) if batch_first else y

    for name in ("src_iter", "src_iter_c"):
        if state := inputs.get(name):
            inputs[name] = ops.reshape(turned(state), (1, *turned(state).shape))
    for name, weights in (("weights_layer", w), ("weights_iter", r)):
        inputs[name] = ops.permute(_by_gate(weights, _GATES[cell]), (0, 1, 4, 2, 3))
    inputs["bias"] = b and _bias(cell, b)

    def make(site: Site) -> primitives.RNNForward:
        descs: dict[str, Any] = {name: site.optional(name) for name in inputs}
        return primitives.RNNForward(
            *(site.target, site.desc("src_layer"), cell),
            direction=_DIRECTIONS[direction],
            **descs | options,
        )

    (steps, batch, _), (ways, _, units) = turned(x).shape, r.shape
    states = ["dst_iter", "dst_iter_c"] if cell == "lstm" else ["dst_iter"]
    types = {name: Type((1, ways, batch, units), x.dtype) for name in states}
    types["dst_layer"] = Type((steps, batch, ways * units), x.dtype)
    results = ops.call(make, types, src_layer=turned(x), **inputs)
    y = ops.reshape(results["dst_layer"], (steps, batch, ways, units))
    finals = [turned(ops.reshape(results[name], (ways, batch, units))) for name in states]
    return [ops.permute(y, (1, 0, 2, 3) if batch_first else (0, 2, 1, 3)), *finals]
