"""Softmax and log-softmax."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from ... import _reference as reference, primitives
from ..._kernels.target import Target
from ..._timing.tensors import PEAK
from ...engine import Engine
from ..operation import Case, Direction, Operation, Tensors, Work
from ..sampling import TOLERANCE, Array, Expected, Fetch
from ..suites import BERT, LANGUAGE_MODELS, STABLE_DIFFUSION, TOKENS, VISION, Layer, both_ways

_SMALLEST_F16 = 2.0**-24


@dataclass(frozen=True)
class Softmax(Operation):
    """Over the last axis or the channels. `causal` masks what lies above the diagonal."""

    mode: Direction
    axis: Literal[-1, 1] = -1
    log: bool = False
    causal: bool = False

    backward = primitives.SoftmaxBackward

    def mask(self, case: Case) -> Array | None:
        if not self.causal:
            return None
        square = np.triu(np.full(case.shape[-2:], -np.inf), 1)
        return np.expand_dims(square, tuple(range(len(case.shape) - 2)))

    def forward(self, engine: Engine | Target, case: Case) -> primitives.Primitive:
        return primitives.SoftmaxForward(engine, case.src, axis=self.axis, log=self.log)

    def expect(self, case: Case, inputs: Fetch) -> Iterator[Expected]:
        sample = case.corners[:1] if self.axis == 1 else case.corners
        src = inputs("src", *sample)
        options: dict[str, Any] = {"axis": self.axis, "log": self.log}
        values = reference.softmax_forward(src, **options)["dst"].value
        if case.is_backward:
            diff_dst = inputs("diff_dst", *sample)
            size = self._size_of_gradient(values, np.abs(diff_dst))
            values = reference.softmax_backward(values, diff_dst, **options)["diff_src"].value
        else:
            size = 1 - values if self.log else values
        # Shares span many orders of magnitude, so each is held to its own size.
        underflow = PEAK * _SMALLEST_F16 if case.dtype == "f16" else 0
        yield case.main_output(sample, values, TOLERANCE[case.dtype] * size + underflow)

    def _size_of_gradient(self, dst: Array, magnitudes: Array) -> Array:
        """The size of the terms of diff_src, for those `magnitudes` of diff_dst."""
        if self.log:
            # The exponential magnifies the rounding of the stored logarithm.
            return magnitudes + np.exp(dst) * self._sum(magnitudes) * (1 - dst / 4)
        return dst * (magnitudes + self._sum(dst * magnitudes))

    def _sum(self, values: Array) -> Array:
        total: Array = values.sum(self.axis, keepdims=True)
        return total

    def pytorch(self, torch: Any, case: Case) -> Work:
        name = "log_softmax" if self.log else "softmax"
        softmax = getattr(torch.nn.functional, name)
        gradient = getattr(torch.ops.aten, f"_{name}_backward_data")
        # PyTorch would first copy a channels-last tensor, but not a view with the channels last.
        axis = self.axis
        place = -1 if case.layout == "nhwc" else axis

        def forward(t: Tensors) -> Any:
            return softmax(t["src"].movedim(axis, place), place).movedim(place, axis)

        def backward(t: Tensors) -> Any:
            diff_dst, dst = t["diff_dst"].movedim(axis, place), t["dst"].movedim(axis, place)
            return gradient(diff_dst, dst, place, dst.dtype).movedim(place, axis)

        return Work(backward, lambda t: {"dst": forward(t)}) if case.is_backward else Work(forward)

    def onednn(self, dnnl: Any, case: Case) -> Any:
        return dnnl.softmax_forward(
            case.src, axis=self.axis, log=self.log, training=case.is_backward
        )


LAYERS = {
    (BERT, 2): [
        *both_ways("softmax", Softmax, (32, 12, 512, 512), layouts=TOKENS),
        Layer(
            "softmax-masked-forward", Softmax("forward", causal=True), (32, 12, 512, 512), TOKENS
        ),
    ],
    # The vocabularies of Llama 2, GPT-2, Llama 3 and Gemma.
    (LANGUAGE_MODELS, 4): [
        *both_ways("log-softmax", Softmax, (32, 128, 32000), layouts=TOKENS, log=True),
        Layer("softmax-forward", Softmax("forward"), (32, 64, 50257), TOKENS),
        *both_ways("log-softmax", Softmax, (32, 32, 128256), layouts=TOKENS, log=True),
        Layer("softmax-forward", Softmax("forward"), (32, 16, 256000), TOKENS),
    ],
    (STABLE_DIFFUSION, 3): both_ways("softmax", Softmax, (48, 8, 4096, 77), layouts=TOKENS),
    (VISION, 4): both_ways("softmax-classes", Softmax, (128, 3, 512, 512), axis=1),
}
