"""oneDNN's recurrent networks."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from dnnl_lz.memory_desc import MemoryDesc

from .arguments import optional, propagation, retyped
from .library import engine, enum
from .runtime import Call, Primitive, Tensor, any_layout

_IDS = {
    "src_layer": 1,
    "src_iter": 2,
    "src_iter_c": 3,
    "augru_attention": 4,
    "weights_layer": 33,
    "weights_iter": 34,
    "weights_peephole": 35,
    "weights_projection": 36,
    "bias": 41,
    "dst_layer": 17,
    "dst_iter": 18,
    "dst_iter_c": 19,
}
_DIFF = 128
_BACKWARD = 128
_OVERWRITES_GRADIENTS = 1
_DIRECTIONS = ("left2right", "right2left", "bidirectional_concat", "bidirectional_sum")
_OF_LSTM = ("src_iter_c", "weights_peephole", "weights_projection", "dst_iter_c")
_PACKED = ("weights_layer", "weights_iter", "weights_projection")


def rnn_forward(
    cell: str,
    descs: Mapping[str, MemoryDesc],
    *,
    direction: str = "left2right",
    activation: str = "tanh",
    alpha: float = 0.0,
    training: bool = False,
) -> Primitive:
    """`descs` has the inputs and the outputs. Binding lays the weights out as oneDNN likes them."""
    return _primitive(propagation(training), (cell, descs, direction, activation, alpha))


def rnn_backward(forward: Any) -> Any:
    """The gradients of a training `forward`, or of such a stack."""
    if isinstance(forward, RnnStack):
        return RnnStack([rnn_backward(layer) for layer in forward.layers], is_backward=True)
    return _primitive(_BACKWARD, forward.options, forward)


def _primitive(kind: int, options: tuple[Any, ...], forward: Primitive | None = None) -> Primitive:
    cell, descs, direction, activation, alpha = options
    names = [
        name
        for name in _IDS
        if (cell == "lstm" or name not in _OF_LSTM) and ("augru" in cell or "augru" not in name)
    ]
    arguments = {name: (_IDS[name], descs[name]) for name in names if name in descs}
    chosen = [name for name in _PACKED if name in descs]
    if forward:
        # It has gradients only in f32.
        arguments |= {
            f"diff_{name}": (_DIFF + n, retyped(desc, "f32"))
            for name, (n, desc) in arguments.items()
        }
        names += [f"diff_{name}" for name in names]
        chosen += [f"diff_{name}" for name in chosen]
    given = {name: desc for name, (_, desc) in arguments.items()}
    tensors = [any_layout(given[n]) if n in chosen else optional(given.get(n)) for n in names]
    is_vanilla = cell == "vanilla"
    args = (
        engine(),
        kind,
        *[enum("alg_kind", f"eltwise_{activation}")] * is_vanilla,
        1 + _DIRECTIONS.index(direction),
        *tensors,
        _OVERWRITES_GRADIENTS if forward else 0,
        *[float(alpha), 0.0] * is_vanilla,
        *([forward.descriptor] if forward else []),
        None,
    )
    name = f"{'vanilla_rnn' if is_vanilla else cell}_{'backward' if forward else 'forward'}"
    return Primitive(name, args, arguments, options, chosen=chosen)


class RnnStack:
    """Primitives of one layer each, since oneDNN's own stacks keep their directions apart.

    It is bound like one primitive, to the weights of all layers.
    """

    def __init__(self, layers: Sequence[Primitive], *, is_backward: bool = False) -> None:
        self.layers, self._is_backward = layers, is_backward
        # What oneDNN calls "ref" here is no slow reference: it multiplies with its fast products.
        self.implementation = f"{len(layers)} of {layers[0].implementation}"
        own = ("diff_dst", "saved") if is_backward else ("src_layer",)
        self.arguments = (*own, "weights_layer", "weights_iter", "bias")

    def bind(self, **given: Any) -> StackCall:
        """A backward takes what the forward's call has `saved`."""
        calls: list[Call] = []
        first, last = ("diff_dst_layer", "diff_src_layer")
        if not self._is_backward:
            first, last = "src_layer", "dst_layer"
        passed: Any = given["diff_dst" if self._is_backward else first]
        for n, layer in list(enumerate(self.layers))[:: -1 if self._is_backward else 1]:
            own: dict[str, Any] = dict(given["saved"][n]) if self._is_backward else {}
            for name in ("weights_layer", "weights_iter", "bias"):
                desc = layer.arguments[name][1]
                assert desc is not None
                own[name] = given[name][n : n + 1, :, : desc.shape[2]]
            calls.append(layer.bind(**own, **{first: passed}))
            passed = calls[-1][last]
        return StackCall(self, calls, {last: passed})


class StackCall(dict[str, Any]):
    """Calling it runs all layers."""

    def __init__(self, stack: RnnStack, calls: Sequence[Call], outputs: dict[str, Tensor]) -> None:
        super().__init__(outputs, saved=calls)
        self.primitive = stack

    def __call__(self) -> StackCall:
        for call in self["saved"]:
            call()
        return self
