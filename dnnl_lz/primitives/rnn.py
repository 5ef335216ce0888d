"""RNNForward and RNNBackward: stacks of recurrent layers over whole sequences."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from typing import Any

import numpy.typing as npt

from .. import dtypes
from .._base import checks
from .._kernels.target import Target
from .._planning.recurrent.backward import backward as plan_backward
from .._planning.recurrent.forward import forward as plan_forward
from .._planning.recurrent.network import ACTIVATIONS, CELLS, DIRECTIONS, Network
from .._planning.recurrent.steps import implementations
from .._planning.recurrent.storage import Workspace
from ..engine import Engine
from ..memory_desc import MemoryDesc
from . import _flops
from .base import (
    Primitive,
    check_desc,
    check_forward,
    check_unblocked,
    float_dtype,
    float_like,
    require_training,
    target_of,
    writable_like,
)

# Each step of each layer may take launches of its own, which the plan has to hold.
MAX_STEPS = 1 << 20

_AXES = {
    "src_layer": "TNC",
    "weights_layer": "LDCGH",
    "weights_iter": "LDPGH",
    "bias": "LDGH",
    "src_iter": "LDNP",
    "src_iter_c": "LDNH",
    "weights_peephole": "LD3H",
    "weights_projection": "LDHP",
    "lengths": "N",
}
_OF_LSTM = ("src_iter_c", "weights_peephole", "weights_projection")
_OF_ANY_FLOAT = ("bias", "src_iter_c", "weights_peephole")
# What the workspace spares the backward pass.
_NOT_READ_AGAIN = ("bias", "src_iter", "src_iter_c")


class RNNForward(Primitive):
    """L layers of `cell` in D directions, over N sequences of up to T steps.

    `cell` is "vanilla", "lstm", "gru", "lbr_gru", "augru" or "lbr_augru", with G = 1, 4 or 3 gates
    of H units. `src` is the input `src_layer` [T, N, C], `weights_layer` is [L, D, C, G, H] and
    `weights_iter` [L, D, P, G, H], where P is H unless an LSTM projects. Each further descriptor
    adds the input of its name. The outputs are `dst_layer`, and with `final_states` also `dst_iter`
    and an LSTM's `dst_iter_c`. With `merge_layers` each layer takes both directions of the one
    below, as in PyTorch; without, each direction is a stack of its own, as in oneDNN.
    """

    def __init__(
        self,
        engine: Engine | Target,
        src: MemoryDesc,
        cell: str,
        weights_layer: MemoryDesc,
        weights_iter: MemoryDesc,
        bias: MemoryDesc | None = None,
        *,
        direction: str = "left2right",
        merge_layers: bool = False,
        activation: str | None = None,
        alpha: float = 0.0,
        src_iter: MemoryDesc | None = None,
        src_iter_c: MemoryDesc | None = None,
        weights_peephole: MemoryDesc | None = None,
        weights_projection: MemoryDesc | None = None,
        lengths: MemoryDesc | None = None,
        final_states: bool = True,
        training: bool = False,
    ) -> None:
        target, cell = target_of(engine), checks.choice("cell", cell, CELLS)
        src = _check_tensor("src", src, "TNC", dtypes.FLOAT_NAMES)
        optional = {
            "bias": bias,
            "src_iter": src_iter,
            "src_iter_c": src_iter_c,
            "weights_peephole": weights_peephole,
            "weights_projection": weights_projection,
            "lengths": lengths,
        }
        inputs = {"src_layer": src, "weights_layer": weights_layer, "weights_iter": weights_iter}
        inputs |= {name: desc for name, desc in optional.items() if desc is not None}
        for name, desc in inputs.items():
            if name in _OF_LSTM and cell != "lstm":
                raise ValueError(f"{name} needs the cell 'lstm'; got {cell!r}")
            types = dtypes.FLOAT_NAMES if name in _OF_ANY_FLOAT else [dtypes.name(src.dtype)]
            _check_tensor(name, desc, _AXES[name], ["int32"] if name == "lengths" else types)
        (steps, rows, channels), (layers, *_, units) = src.shape, weights_iter.shape
        activation, alpha = _check_activation(cell, activation, alpha)
        net = self._network = Network(
            cell=CELLS[cell],
            activation=activation,
            alpha=alpha,
            direction=checks.choice("direction", direction, DIRECTIONS),
            merges_layers=checks.flag("merge_layers", merge_layers),
            projects=weights_projection is not None,
            training=checks.flag("training", training),
            dtype=src.dtype,
            layers=layers,
            steps=steps,
            rows=rows,
            channels=channels,
            units=units,
            width=weights_projection.shape[3] if weights_projection else units,
        )
        _check_shapes(net, cell, inputs)
        self._flops = _flops.recurrent(net)
        if net.cell.has_attention:
            inputs["augru_attention"] = MemoryDesc((steps, rows, 1), src.dtype)

        layout = "bac" if src._order.index(1) < src._order.index(0) else "abc"
        shape = steps, rows, net.output_channels(layers - 1)
        outputs = {"dst_layer": MemoryDesc(shape, src.dtype, layout)}
        if checks.flag("final_states", final_states):
            outputs["dst_iter"] = MemoryDesc((layers, net.directions, rows, net.width), src.dtype)
            if cell == "lstm":
                dtype = (src_iter_c or src).dtype
                outputs["dst_iter_c"] = MemoryDesc((layers, net.directions, rows, units), dtype)
        if net.training:
            outputs["workspace"] = Workspace.of(target, net).desc
        # A layer's first step reads the initial states, and its last writes the final ones.
        in_place = [("dst_iter", "src_iter"), ("dst_iter_c", "src_iter_c")]
        plans = implementations(target, net, plan_forward, backward=False)
        self._set_up(engine, plans, inputs, outputs, in_place)


class RNNBackward(Primitive):
    """The gradients of all float inputs of a training `forward`, from those of all its outputs.

    It also takes the workspace, and the inputs of `forward` other than the bias and the initial
    states. The gradients of the weights and the bias have their types, or `diff_weights_dtype`.
    """

    def __init__(
        self, forward: RNNForward, *, diff_weights_dtype: npt.DTypeLike | None = None
    ) -> None:
        net = check_forward(forward, RNNForward)._network
        require_training(net.training)
        self._flops = 2 * forward._flops
        if diff_weights_dtype is not None:
            diff_weights_dtype = float_dtype("diff_weights_dtype", diff_weights_dtype)
        inputs, outputs = {}, {}
        for name, desc in forward.inputs.items():
            if name not in _NOT_READ_AGAIN:
                inputs[name] = desc
            if name != "lengths":
                is_parameter = name.startswith(("weights", "bias"))
                dtype = diff_weights_dtype if is_parameter else None
                outputs[f"diff_{name}"] = float_like(writable_like(desc), dtype)
        for name, desc in forward.outputs.items():
            inputs[name if name == "workspace" else f"diff_{name}"] = desc
        plans = implementations(forward.plan.target, net, plan_backward, backward=True)
        self._set_up(forward._home, plans, inputs, outputs)


def _check_tensor(name: str, desc: Any, axes: str, types: Collection[str]) -> MemoryDesc:
    checked = check_unblocked(name, check_desc(name, desc, types))
    if checked.ndim != len(axes):
        raise ValueError(f"{name} must be [{', '.join(axes)}]; got shape {checked.shape}")
    return checked


def _check_activation(cell: str, activation: Any, alpha: Any) -> tuple[str, float]:
    if activation is not None and cell != "vanilla":
        raise ValueError(f"activation needs the cell 'vanilla'; got {cell!r}")
    name = checks.choice("activation", "tanh" if activation is None else activation, ACTIVATIONS)
    slope = checks.real("alpha", alpha)
    if slope and name != "relu":
        raise ValueError(f"alpha needs the activation 'relu'; got {name!r}")
    return name, slope


def _check_shapes(net: Network, cell: str, inputs: Mapping[str, MemoryDesc]) -> None:
    if not (net.layers and net.units and net.width):
        raise ValueError(
            f"L, H and P must be at least 1; got {net.layers}, {net.units} and {net.width}"
        )
    if max(net.steps, 1) * net.layers > MAX_STEPS:
        raise ValueError(
            f"T times L must be at most {MAX_STEPS}; got {net.steps} steps and {net.layers} layers"
        )
    extents = {
        "T": net.steps,
        "N": net.rows,
        "L": net.layers,
        "D": net.directions,
        "H": net.units,
        "P": net.width,
        "3": 3,
    }
    widest = max(net.channels, net.input_channels(net.layers - 1))
    for name, desc in inputs.items():
        extents["C"] = widest if name == "weights_layer" else net.channels
        extents["G"] = net.cell.biases if name == "bias" else net.cell.gates
        shape = tuple(extents[axis] for axis in _AXES[name])
        if desc.shape != shape:
            raise ValueError(
                f"{name} must be [{', '.join(_AXES[name])}], which is {shape} for {cell!r} in the "
                f"direction {net.direction!r}; got shape {desc.shape}"
            )
