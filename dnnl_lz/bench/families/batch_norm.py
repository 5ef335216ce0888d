"""Batch normalization."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from ... import primitives
from ...engine import Engine
from ...memory_desc import MemoryDesc
from ..operation import Case, Operation, data_bytes
from ..reference import TOLERANCE, Array, Expected, Fetch, ends, summed
from ._normalization import gradient, normalize

_AXES = (0, 2, 3)
_TENSORS = {"inference": 2, "training": 3, "add-relu": 4, "backward": 5}


@dataclass(frozen=True)
class BatchNorm(Operation):
    """With scale and shift. Inference is given its statistics; "add-relu" is in training."""

    mode: Literal["inference", "training", "add-relu", "backward"]
    eps: float = 1e-5

    def sources(self, case: Case) -> dict[str, MemoryDesc]:
        return dict.fromkeys(("src", "addend") if self.mode == "add-relu" else ("src",), case.src)

    def parameters(self, case: Case) -> dict[str, MemoryDesc]:
        given = ("mean", "variance") if self.mode == "inference" else ()
        return dict.fromkeys(("scale", "shift", *given), MemoryDesc(case.shape[1:2], "f32"))

    def nbytes(self, case: Case) -> int:
        """The statistics cost a second read, and the ReLU's mask a bit an element."""
        mask = case.src.size // 8 if self.mode == "add-relu" else 0
        return _TENSORS[self.mode] * data_bytes(case.src) + mask

    def forward(self, engine: Engine, case: Case) -> primitives.Primitive:
        return primitives.BatchNormForward(
            engine,
            case.src,
            eps=self.eps,
            training=self.mode != "inference",
            use_global_stats=self.mode == "inference",
            use_scale=True,
            use_shift=True,
            fuse_add_relu=self.mode == "add-relu",
        )

    def backward(self, forward: Any) -> primitives.Primitive:
        return primitives.BatchNormBackward(forward)

    def expect(self, case: Case, inputs: Fetch) -> Iterator[Expected]:
        if self.mode == "inference":
            gain = _given(case, "scale") / np.sqrt(_given(case, "variance") + self.eps)
            centred = inputs("src", *case.corners) - _given(case, "mean")
            yield case.main_output(case.corners, centred * gain + _given(case, "shift"))
        elif self.mode == "backward":
            yield from self._expect_backward(case, inputs)
        else:
            yield from self._expect_training(case, inputs)

    def _expect_training(self, case: Case, inputs: Fetch) -> Iterator[Expected]:
        images, channels = case.corners
        src = inputs("src", range(case.shape[0]), channels)
        normalized, deviation = normalize(src, _AXES, self.eps)
        dst = normalized[images] * _given(case, "scale") + _given(case, "shift")
        if self.mode == "add-relu":
            dst = np.maximum(dst + inputs("addend", images, channels), 0)
        yield case.main_output(case.corners, dst)
        variance = src.var(_AXES)
        yield Expected("mean", (channels,), src.mean(_AXES), TOLERANCE["f32"] * deviation.ravel())
        yield Expected("variance", (channels,), variance, TOLERANCE["f32"] * variance)

    def _expect_backward(self, case: Case, inputs: Fetch) -> Iterator[Expected]:
        images, channels = case.corners
        src, diff_dst = (inputs(name, range(case.shape[0]), channels) for name in case.inputs)
        diff_src = gradient(src, diff_dst, _AXES, self.eps)[images] * _given(case, "scale")
        yield case.main_output(case.corners, diff_src)
        normalized, _ = normalize(src, _AXES, self.eps)
        yield summed("diff_scale", channels, diff_dst * normalized, 1, "f32")
        yield summed("diff_shift", channels, diff_dst, 1, "f32")


def _given(case: Case, name: str) -> Array:
    return case.parameter(name)[ends(case.shape[1])][:, None, None]
