"""Layer and RMS normalization."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from ... import primitives
from ...engine import Engine
from ...memory_desc import MemoryDesc
from ..operation import Case, Direction, Operation, Tensors, Work
from ..reference import Array, Expected, Fetch, ends, summed
from ..suites import BERT, LANGUAGE_MODELS, TOKENS, both_ways
from ._normalization import gradient, normalize

_AXES = (-1,)


@dataclass(frozen=True)
class LayerNorm(Operation):
    """Of sequences of tokens. It has a scale in src's type and, unless `rms`, a shift."""

    mode: Direction
    rms: bool = False
    eps: float = 1e-5

    backward = primitives.LayerNormBackward

    def parameters(self, case: Case) -> dict[str, MemoryDesc]:
        names = ("scale",) if self.rms else ("scale", "shift")
        return dict.fromkeys(names, MemoryDesc(case.shape[-1:], case.dtype))

    def options(self, case: Case) -> dict[str, Any]:
        """What dnnl_lz and oneDNN both take."""
        affine = {"use_scale": True, "use_shift": not self.rms, "scale_shift_dtype": case.dtype}
        return {"eps": self.eps, "rms": self.rms, "training": case.is_backward, **affine}

    def forward(self, engine: Engine, case: Case) -> primitives.Primitive:
        return primitives.LayerNormForward(engine, case.src, **self.options(case))

    def expect(self, case: Case, inputs: Fetch) -> Iterator[Expected]:
        src, scale = inputs("src", *case.corners), case.parameter("scale")
        if case.is_backward:
            diff = inputs("diff_dst", *case.corners) * scale
            yield case.main_output(case.corners, gradient(src, diff, _AXES, self.eps, rms=self.rms))
            yield from self._expect_parameter_gradients(case, inputs)
        else:
            shift = 0 if self.rms else case.parameter("shift")
            yield case.main_output(case.corners, self._normalized(src) * scale + shift)

    def _expect_parameter_gradients(self, case: Case, inputs: Fetch) -> Iterator[Expected]:
        sequences, tokens = range(case.shape[0]), range(case.shape[1])
        columns = ends(case.shape[2])
        diff_dst = inputs("diff_dst", sequences, tokens, columns)
        # Every row's statistics count, and all rows at once would fill the host's memory.
        normalized = [self._normalized(inputs("src", [i]))[0][:, columns] for i in sequences]
        yield summed("diff_scale", columns, diff_dst * np.stack(normalized), -1, case.dtype)
        if not self.rms:
            yield summed("diff_shift", columns, diff_dst, -1, case.dtype)

    def _normalized(self, src: Array) -> Array:
        return normalize(src, _AXES, self.eps, rms=self.rms)[0]

    def pytorch(self, torch: Any, case: Case) -> Work:
        functional, row, eps = torch.nn.functional, list(case.shape[-1:]), self.eps
        if case.is_backward:
            backward = _pytorch_rms_backward if self.rms else _pytorch_layer_backward
            return backward(torch.ops.aten, row, eps)
        if self.rms:
            return Work(lambda t: functional.rms_norm(t["src"], row, t["scale"], eps))
        return Work(lambda t: functional.layer_norm(t["src"], row, t["scale"], t["shift"], eps))

    def onednn(self, dnnl: Any, case: Case) -> Any:
        return dnnl.layer_norm_forward(case.src, **self.options(case))


def _pytorch_layer_backward(aten: Any, row: list[int], eps: float) -> Work:
    def statistics(t: Tensors) -> Tensors:
        _, mean, rstd = aten.native_layer_norm(t["src"], row, t["scale"], t["shift"], eps)
        return {"mean": mean, "rstd": rstd}

    def backward(t: Tensors) -> Any:
        saved = (t["mean"], t["rstd"], t["scale"], t["shift"])
        return tuple(
            aten.native_layer_norm_backward(t["diff_dst"], t["src"], row, *saved, [True] * 3)
        )

    return Work(backward, statistics)


def _pytorch_rms_backward(aten: Any, row: list[int], eps: float) -> Work:
    def statistics(t: Tensors) -> Tensors:
        return {"rstd": (t["src"].float().square().mean(-1, keepdim=True) + eps).rsqrt()}

    def backward(t: Tensors) -> Any:
        if not t["src"].is_cuda:
            # Only CUDA has a fused kernel.
            return _rms_gradients(t)
        saved = (t["rstd"], t["scale"])
        return tuple(
            aten._fused_rms_norm_backward(t["diff_dst"], t["src"], row, *saved, [True] * 2)
        )

    return Work(backward, statistics, for_compiler=_rms_gradients)


def _rms_gradients(t: Tensors) -> Any:
    dtype, diff_dst, scale = t["src"].dtype, t["diff_dst"].float(), t["scale"].float()
    normalized = t["src"] * t["rstd"]
    terms = diff_dst * normalized
    projection = (terms * scale).mean(-1, keepdim=True)
    diff_src = (diff_dst * scale).addcmul_(normalized, projection, value=-1).mul_(t["rstd"])
    return diff_src.to(dtype), terms.sum((0, 1)).to(dtype)


_layers = partial(both_ways, layouts=TOKENS)
LAYERS = {
    (BERT, 3): _layers("layer-norm", LayerNorm, (256, 512, 1024), (256, 512, 768)),
    (LANGUAGE_MODELS, 3): _layers(
        "rms-norm", LayerNorm, (64, 512, 4096), (32, 512, 8192), rms=True
    ),
}
