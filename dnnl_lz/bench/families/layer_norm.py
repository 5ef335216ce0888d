"""Layer and RMS normalization."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from ... import _reference as reference, primitives
from ..._kernels.target import Target
from ...engine import Engine
from ...memory_desc import MemoryDesc
from ..operation import Case, Direction, Operation, Tensors, Work
from ..sampling import Array, Expected, Fetch, ends, summed
from ..suites import BERT, LANGUAGE_MODELS, TOKENS, both_ways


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

    def forward(self, engine: Engine | Target, case: Case) -> primitives.Primitive:
        return primitives.LayerNormForward(engine, case.src, **self.options(case))

    def expect(self, case: Case, inputs: Fetch) -> Iterator[Expected]:
        src, given = inputs("src", *case.corners), self._given(case, case.parameters)
        if not case.is_backward:
            results = reference.layer_norm_forward(src, rms=self.rms, **given)
            yield case.main_output(case.corners, results["dst"].value)
            return
        given = self._given(case, ["scale"]) | self._statistics(src)
        diff_dst = inputs("diff_dst", *case.corners)
        results = reference.layer_norm_backward(src, diff_dst=diff_dst, **given)
        yield case.main_output(case.corners, results["diff_src"].value)
        yield from self._expect_parameter_gradients(case, inputs)

    def _expect_parameter_gradients(self, case: Case, inputs: Fetch) -> Iterator[Expected]:
        sample = range(case.shape[0]), range(case.shape[1]), ends(case.shape[2])
        # Every row's statistics count, and all rows at once would fill the host's memory.
        parts = [self._statistics(inputs("src", [sequence])) for sequence in sample[0]]
        given: Tensors = {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
        given |= {name: inputs(name, *sample) for name in case.inputs}
        results = reference.layer_norm_backward(eps=self.eps, **given)
        for name in case.parameters:
            yield summed(f"diff_{name}", sample[2:], results[f"diff_{name}"], case.dtype)

    def _given(self, case: Case, names: Iterable[str]) -> Tensors:
        return {"eps": self.eps, **{name: case.parameter(name) for name in names}}

    def _statistics(self, src: Array) -> Tensors:
        statistics = reference.layer_norm_statistics(src, rms=self.rms)
        return {name: estimate.value for name, estimate in statistics.items()}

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
