"""Recurrent networks, stacked as in PyTorch. A case's shape is T, N and the input's channels."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from importlib import import_module
from typing import Any, ClassVar

import numpy as np

from ... import _reference as reference, primitives
from ..._kernels.target import Target
from ..._runtime.memory import Memory
from ...engine import Engine
from ...memory_desc import MemoryDesc
from ..dice import Dice
from ..operation import Case, Direction, Operation, Shape, Tensors, Work, data_bytes
from ..sampling import Expected, Fetch, allowed_error, ends, spread
from ..suites import FLOATS, RECURRENT, RECURRENT_RANDOM, TOKENS, Layer

_WEIGHTS = ("weights_layer", "weights_iter", "bias")
# By PyTorch's name: our cell, and our gates in PyTorch's order.
_CELLS = {"lstm": ("lstm", [0, 1, 2, 3]), "gru": ("lbr_gru", [1, 0, 2])}
_SAMPLED_TIMES = 5


@dataclass(frozen=True)
class Recurrent(Operation):
    """`layers` of PyTorch's `kind` of cell, from states of zeros."""

    mode: Direction
    kind: str
    units: int
    layers: int = 2
    directions: int = 2

    backward: ClassVar[Any] = primitives.RNNBackward
    centred: ClassVar[tuple[str, ...]] = (*_WEIGHTS, "diff_dst")

    @property
    def _gates(self) -> int:
        return len(_CELLS[self.kind][1])

    @property
    def _options(self) -> dict[str, Any]:
        direction = "bidirectional_concat" if self.directions == 2 else "left2right"
        return {"cell": _CELLS[self.kind][0], "direction": direction}

    def _channels(self, case: Case) -> list[int]:
        return [case.shape[2], *[self.directions * self.units] * (self.layers - 1)]

    def sources(self, case: Case) -> dict[str, MemoryDesc]:
        stack, gates = (self.layers, self.directions), (self._gates, self.units)
        shapes = {
            "weights_layer": (*stack, max(self._channels(case)), *gates),
            "weights_iter": (*stack, self.units, *gates),
            "bias": (*stack, 4, self.units),
        }
        return {"src_layer": case.src} | {k: MemoryDesc(v, case.dtype) for k, v in shapes.items()}

    def dst(self, case: Case) -> MemoryDesc:
        return MemoryDesc((*case.shape[:2], self.directions * self.units), case.dtype)

    def output(self, case: Case) -> str:
        return "diff_src_layer" if case.is_backward else "dst_layer"

    def _weights(self, case: Case) -> int:
        depth = sum(self._channels(case)) + self.layers * self.units
        return self.directions * depth * self._gates * self.units

    def nbytes(self, case: Case) -> int:
        read = data_bytes(case.src) + self._weights(case) * case.src.itemsize
        return read * (1 + case.is_backward) + data_bytes(case.dst)

    def footprint(self, case: Case) -> int:
        return self.nbytes(case)

    def flops(self, case: Case) -> int:
        return (4 if case.is_backward else 2) * case.shape[0] * case.shape[1] * self._weights(case)

    def suits_a_compiler(self) -> bool:
        return False

    def forward(self, engine: Engine | Target, case: Case) -> primitives.Primitive:
        weights: dict[str, Any] = {name: self.sources(case)[name] for name in _WEIGHTS}
        return primitives.RNNForward(
            engine,
            case.src,
            **weights,
            **self._options,
            merge_layers=True,
            final_states=True,
            training=case.is_backward,
        )

    def prepare(self, primitive: Any, inputs: Mapping[str, Memory]) -> dict[str, Memory]:
        if "diff_dst" not in inputs:
            return {}
        # As in PyTorch, the final states have gradients of 0.
        zeros = {
            name: primitive.engine.from_numpy(np.zeros(desc.shape, desc.dtype))
            for name, desc in primitive.inputs.items()
            if name.startswith("diff_dst_iter")
        }
        return {"diff_dst_layer": inputs["diff_dst"], **zeros}

    def expect(self, case: Case, inputs: Fetch) -> Iterator[Expected]:
        every, rows = range(case.shape[0]), ends(case.shape[1])
        arguments: dict[str, Any] = {
            name: inputs(name, range(self.layers), range(self.directions)) for name in _WEIGHTS
        }
        src = inputs("src_layer", every, rows).astype(case.src.dtype)
        arguments |= {"src_layer": src, "merge_layers": True, **self._options}
        if case.is_backward:
            arguments |= {
                "diff_dst_layer": inputs("diff_dst", every, rows),
                "wanted": ["src_layer"],
            }
        formula = reference.rnn_backward if case.is_backward else reference.rnn_forward
        # Roundings to 16 bits add up over steps and layers, and one more run shows how far.
        result = formula(runs=int(case.dtype != "f32"), exact_sums=True, **arguments)[case.output]
        times = spread(case.shape[0], _SAMPLED_TIMES)
        values, error = result.value[times], np.broadcast_to(result.error, result.value.shape)
        allowed = np.maximum(allowed_error(values, case.dtype), error[times])
        yield case.main_output((times, rows), values, allowed)

    def pytorch(self, torch: Any, case: Case) -> Work:
        count = 4 * self.layers * self.directions
        # The first take the places of ours, which get no gradient.
        names = [*_WEIGHTS, *(f"weights_{n}" for n in range(len(_WEIGHTS), count))]
        both = self.directions == 2

        def prepare(t: Tensors) -> Tensors:
            parts = list(self._pytorch_weights(torch, case, t))
            if parts[0].is_cuda:
                # cuDNN copies them on each call unless they share one block of its own layout.
                mode = import_module("torch.backends.cudnn.rnn").get_cudnn_mode(self.kind.upper())
                sizes = case.shape[2], mode, self.units, 0, self.layers
                torch._cudnn_rnn_flatten_weight(parts, 4, *sizes, False, both)
            zeros = parts[0].new_zeros(self.layers * self.directions, case.shape[1], self.units)
            return dict(zip(names, parts, strict=True), zeros=zeros)

        def run(t: Tensors) -> Any:
            src, zeros = t["src_layer"], t["zeros"]
            states = (zeros, zeros) if self.kind == "lstm" else zeros
            options = True, self.layers, 0.0, case.is_backward, both, False
            return getattr(torch, self.kind)(src, states, [t[n] for n in names], *options)[0]

        return Work(run, prepare, autograd=case.is_backward)

    def _pytorch_weights(self, torch: Any, case: Case, t: Tensors) -> Iterator[Any]:
        order, channels = _CELLS[self.kind][1], self._channels(case)
        for at in itertools.product(range(self.layers), range(self.directions)):
            for weights in t["weights_layer"][at][: channels[at[0]]], t["weights_iter"][at]:
                yield weights[:, order].flatten(1).t().contiguous()
            bias = t["bias"][at]
            recurrent = torch.zeros_like(bias[order])
            if self.kind == "gru":
                recurrent[2] = bias[3]
            yield from (bias[order].flatten(), recurrent.flatten())

    def onednn(self, dnnl: Any, case: Case) -> Any:
        def layer(channels: int) -> Any:
            shape = (*case.shape[:2], channels)
            descs = replace(self, layers=1).sources(replace(case, shape=shape))
            descs |= {"bias": MemoryDesc(descs["bias"].shape, "f32"), "dst_layer": case.dst}
            return dnnl.rnn_forward(descs=descs, training=case.is_backward, **self._options)

        return dnnl.RnnStack([layer(channels) for channels in self._channels(case)])


_USUAL = {"cpu": ("f32", "bf16"), "gpu": ("bf16", "f16")}
_WITH_F32 = _USUAL | {"gpu": ("bf16", "f16", "f32")}
_MODES: tuple[Direction, ...] = ("forward", "backward")
# A CPU cuts the batch of a network that would take more multiplications than this.
_MUCH_WORK = 2e10


def _layer(
    prefix: str, net: Recurrent, shape: Shape, usual: Mapping[str, tuple[str, ...]] = _USUAL
) -> Layer:
    name = f"{prefix}{net.kind}-{net.layers}x{net.directions}x{net.units}-{net.mode}"
    is_much = _work(net, shape) > _MUCH_WORK and shape[1] > 1
    return Layer(name, net, shape, TOKENS, FLOATS, usual, 1 if is_much else None)


def _work(net: Recurrent, shape: Shape) -> int:
    forward = replace(net, mode="forward")
    return forward.flops(Case("", forward, shape)) // 2


def _listed_layers() -> list[Layer]:
    return [
        _layer("", Recurrent(mode, kind, units), (100, rows, units), _WITH_F32)
        for mode, kind, units, rows in itertools.product(_MODES, _CELLS, (256, 1024), (1, 64))
    ]


_RANDOM_COUNT, _LEAST_WORK, _MOST_WORK = 24, 1e7, 2e11


def _random_layers(seed: int) -> list[Layer]:
    """A third of them are backward."""
    dice, layers = Dice(seed), list[Layer]()
    while len(layers) < _RANDOM_COUNT:
        mode = _MODES[len(layers) % 3 == 2]
        stack = dice.pick([1, 1, 2, 3]), dice.pick([1, 2])
        net = Recurrent(mode, dice.pick(list(_CELLS)), dice.extent(32, 1536), *stack)
        shape = dice.count(8, 400), dice.extent(1, 512), dice.extent(16, 1024)
        if _LEAST_WORK <= _work(net, shape) <= _MOST_WORK:
            layers.append(_layer("random-", net, shape))
    return layers


LAYERS = {(RECURRENT, 0): _listed_layers(), (RECURRENT_RANDOM, 0): _random_layers}
