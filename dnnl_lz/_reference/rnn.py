"""Recurrent networks. Their gradients follow from the forward formulas, by way of a tape.

A bound on the worst error would grow exponentially with the steps. So the error is estimated: the
network runs again several times with noise for each rounding, whose deviation is the most that it
can be off.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Collection, Mapping
from typing import Any

import numpy as np

from .estimate import ROUNDING, SMALLEST_NORMAL, Array, Estimate, Estimates, quiet, wide
from .tape import Node, Tape, joined

# The disturbed runs, and how many of their standard deviations a result may be off.
RUNS, _DEVIATIONS = 16, 6
# The error of storing a value: relative, and among the subnormal numbers.
_STORING = {"float16": (2.0**-11, 2.0**-25), "bfloat16": (2.0**-8, 0.0)}
_STATES = {"src_iter": "dst_iter", "src_iter_c": "dst_iter_c"}


def _logistic(x: Node) -> Node:
    return x.squashed(lambda v: 1 / (1 + np.exp(-v)), lambda y: y * (1 - y))


def _tanh(x: Node) -> Node:
    return x.squashed(np.tanh, lambda y: 1 - y * y)


def _relu(x: Node, alpha: float) -> Node:
    value = np.where(x.value < 0, x.value * alpha if alpha else 0.0, x.value)
    return Node(x.tape, value, (x, lambda g: g * np.where(x.value > 0, 1.0, alpha)))


class _Run:
    """One pass through a network. With a generator, it is disturbed.

    With `exact_sums` only the roundings to 16 bits are, which is much quicker.
    """

    def __init__(
        self,
        tensors: Mapping[str, Array],
        rng: np.random.Generator | None,
        cell: str,
        direction: str = "left2right",
        merge_layers: bool = False,
        activation: str | None = None,
        alpha: float = 0.0,
        wanted: Collection[str] | None = None,
        *,
        exact_sums: bool = False,
    ) -> None:
        self._tensors, self._rng, self._cell = tensors, rng, cell
        self._wanted = tensors if wanted is None else wanted
        activations: dict[str | None, Callable[[Node], Node]] = {
            "relu": functools.partial(_relu, alpha=float(np.float32(alpha))),
            "logistic": _logistic,
        }
        self._activation = activations.get(activation, _tanh)
        self._tape = Tape(self._rounded if rng and not exact_sums else None)
        # The parts of the inputs and of the outputs, by name and place.
        self._leaves: dict[tuple[str, tuple[int, ...]], Node] = {}
        self._results: dict[tuple[str, tuple[int, ...]], Node] = {}

        steps, rows, _ = tensors["src_layer"].shape
        layers, directions, width, _, units = tensors["weights_iter"].shape
        self._shapes = {
            "dst_layer": (steps, rows, width * (1 + (direction == "bidirectional_concat"))),
            "dst_iter": (layers, directions, rows, width),
            "dst_iter_c": (layers, directions, rows, units),
        }
        lengths = tensors.get("lengths", np.full(rows, steps))
        self._keeps = [(time < lengths)[:, None] for time in range(steps)]
        src = [self._leaf("src_layer", t).where(keeps) for t, keeps in enumerate(self._keeps)]
        inputs = [src] * directions
        for layer in range(layers):
            outputs = [
                self._layer((layer, n), inputs[n], is_reversed=n == 1 or direction == "right2left")
                for n in range(directions)
            ]
            if merge_layers or layer == layers - 1:
                pairs = zip(*outputs, strict=True)
                adds = direction == "bidirectional_sum"
                outputs = [[p[0] + p[1] if adds else joined(p, 1) for p in pairs]] * directions
            inputs = [[self._stored(node) for node in nodes] for nodes in outputs]
        self._results |= {("dst_layer", (time,)): node for time, node in enumerate(outputs[0])}

    def outputs(self) -> dict[str, Array]:
        """Those of the forward pass."""
        arrays = {name: np.zeros(shape) for name, shape in self._shapes.items()}
        for (name, place), node in self._results.items():
            arrays[name][place] = node.value
        return arrays

    def gradients(self) -> dict[str, Array]:
        """Those of the backward pass."""
        for (name, place), node in self._results.items():
            if f"diff_{name}" in self._tensors:
                node.gain(wide(self._tensors[f"diff_{name}"][place]))
        self._tape.run_backward()
        arrays = {f"diff_{name}": np.zeros(self._tensors[name].shape) for name in self._wanted}
        for (name, place), node in self._leaves.items():
            if node.is_wanted and node.gradient is not None:
                arrays[f"diff_{name}"][place].flat = node.gradient
        return arrays

    def _noise(self, size: Array) -> Array:
        assert self._rng is not None
        return np.asarray(size * self._rng.standard_normal(size.shape, np.float32))

    def _rounded(self, value: Array, size: Array | None) -> Array:
        size = value if size is None else size
        return np.asarray(value + self._noise(ROUNDING * np.where(np.isfinite(size), size, 0)))

    def _narrowed(self, value: Array) -> Array:
        relative, least = _STORING.get(self._tensors["src_layer"].dtype.name, (0.0, 0.0))
        if not (self._rng and relative):
            return value
        size = relative * abs(value) + least * (value != 0)
        return np.asarray(value + self._noise(np.where(np.isfinite(size), size, 0)))

    def _stored(self, x: Node) -> Node:
        """A factor of a product has the type of src."""
        return Node(self._tape, self._narrowed(x.value), (x, lambda g: g))

    def _summed(self, x: Node) -> Node:
        """So has the gradient of a product's sums."""
        return Node(self._tape, x.value, (x, self._narrowed))

    def _leaf(self, name: str, *place: int) -> Node:
        """A part of an input, as a matrix."""
        if (name, place) not in self._leaves:
            part = wide(self._tensors[name][place])
            rows = part.shape[0] if part.ndim > 1 else 1
            matrix = part.reshape(rows, int(np.prod(part.shape[part.ndim > 1 :])))
            self._leaves[name, place] = Node(self._tape, matrix)
            self._leaves[name, place].is_wanted = name in self._wanted
        return self._leaves[name, place]

    def _layer(self, at: tuple[int, int], inputs: list[Node], *, is_reversed: bool) -> list[Node]:
        states = {
            name: self._leaf(name, *at)
            if name in self._tensors
            else Node(self._tape, np.zeros(self._shapes[final][2:]))
            for name, final in _STATES.items()
        }
        state, memory = states.values()
        outputs = {}
        if inputs:
            rows, channels = inputs[0].value.shape
            incoming = joined(inputs, 0) @ self._leaf("weights_layer", *at)[:channels]
        for time in range(len(inputs))[:: -1 if is_reversed else 1]:
            keeps, sums = self._keeps[time], incoming[time * rows : (time + 1) * rows]
            # In the padding, a NaN times a gradient of 0 would reach the weights.
            seen = (x if keeps.all() else x.where(keeps) for x in (state, memory))
            new, new_memory = self._step(at, time, sums, *seen)
            outputs[time], memory = new.where(keeps), new_memory.where(keeps, memory)
            self._results["dst_iter", at] = new.where(keeps, state)
            state = self._stored(new).where(keeps, state)
        self._results.setdefault(("dst_iter", at), state)
        self._results["dst_iter_c", at] = memory
        return [outputs[time] for time in range(len(inputs))]

    def _step(
        self, at: tuple[int, int], time: int, incoming: Node, state: Node, memory: Node
    ) -> tuple[Node, Node]:
        """The next state, and what an LSTM's cell holds then."""
        units, weights = self._shapes["dst_iter_c"][3], self._leaf("weights_iter", *at)

        def part(x: Node, gate: int) -> Node:
            return x[:, gate * units : (gate + 1) * units]

        def biased(x: Node, gate: int) -> Node:
            return x + self._leaf("bias", *at, gate) if "bias" in self._tensors else x

        def total(gate: int, recurrent: Node, peephole: int = 0, seen: Node | None = None) -> Node:
            x = self._summed(biased(part(incoming, gate), gate) + recurrent)
            if seen and "weights_peephole" in self._tensors:
                return x + seen * self._leaf("weights_peephole", *at, peephole)
            return x

        sums = state @ weights
        if self._cell == "vanilla":
            return self._activation(total(0, sums)), memory
        if self._cell == "lstm":
            entering, staying = (_logistic(total(n, part(sums, n), n, memory)) for n in (0, 1))
            memory = staying * memory + entering * _tanh(total(2, part(sums, 2)))
            new = _logistic(total(3, part(sums, 3), 2, memory)) * _tanh(memory)
            if "weights_projection" in self._tensors:
                new = self._summed(self._stored(new) @ self._leaf("weights_projection", *at))
            return new, memory
        update, reset = (_logistic(total(n, part(sums, n))) for n in (0, 1))
        if self._cell.startswith("lbr"):
            recurrent = reset * self._summed(biased(part(sums, 2), 3))
        else:
            recurrent = self._stored(reset * state) @ part(weights, 2)
        if "augru" in self._cell:
            scores = self._leaf("augru_attention", time).where(self._keeps[time])
            update = update * scores.complement()
        return update * state + update.complement() * _tanh(total(2, recurrent)), memory


def _estimates(
    results: Callable[[_Run], dict[str, Array]], runs: int, arguments: Mapping[str, Any]
) -> Estimates:
    tensors = {name: x for name, x in arguments.items() if isinstance(x, np.ndarray)}
    options = {name: x for name, x in arguments.items() if name not in tensors}
    exact = results(_Run(tensors, None, **options))
    if not runs:
        return {name: Estimate(value) for name, value in exact.items()}
    others = [results(_Run(tensors, np.random.default_rng(n), **options)) for n in range(runs)]
    estimates = {}
    for name, value in exact.items():
        variance = np.mean([(other[name] - value) ** 2 for other in others], 0)
        # So few runs can all but agree by chance. What is 0 in each of them must be 0.
        usual = np.median(found) if (found := variance[variance > 0]).size else 0.0
        is_zero = (variance == 0) & (value == 0)
        error = _DEVIATIONS * np.sqrt(variance + usual / 2) + SMALLEST_NORMAL
        estimates[name] = Estimate(value, np.where(is_zero, 0.0, error))
    return estimates


@quiet
def rnn_forward(*, runs: int = RUNS, **arguments: Any) -> Estimates:
    """It takes RNNForward's inputs and options. Without `runs`, no error is estimated."""
    return _estimates(_Run.outputs, runs, arguments)


@quiet
def rnn_backward(*, runs: int = RUNS, **arguments: Any) -> Estimates:
    """It takes the same, the gradients of the outputs, and the `wanted` inputs if not all are."""
    return _estimates(_Run.gradients, runs, arguments)
