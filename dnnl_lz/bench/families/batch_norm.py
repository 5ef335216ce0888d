"""Batch normalization."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from ... import _reference as reference, post_ops, primitives
from ..._kernels.target import Target
from ...engine import Engine
from ...memory_desc import MemoryDesc
from ..operation import Case, Operation, Shape, Tensors, Work, data_bytes
from ..sampling import TOLERANCE, Expected, Fetch, summed
from ..suites import LAYOUTS, ODD, STANDARD, Layer

_TENSORS = {"inference": 2, "training": 3, "add-relu": 4, "backward": 5}


@dataclass(frozen=True)
class BatchNorm(Operation):
    """With scale and shift. Inference is given its statistics; "add-relu" is in training."""

    mode: Literal["inference", "training", "add-relu", "backward"]
    eps: float = 1e-5

    backward = primitives.BatchNormBackward

    def sources(self, case: Case) -> dict[str, MemoryDesc]:
        return dict.fromkeys(("src", "addend") if self.mode == "add-relu" else ("src",), case.src)

    def parameters(self, case: Case) -> dict[str, MemoryDesc]:
        given = ("mean", "variance") if self.mode == "inference" else ()
        return dict.fromkeys(("scale", "shift", *given), MemoryDesc(case.shape[1:2], "f32"))

    def nbytes(self, case: Case) -> int:
        """The statistics cost a second read, and the ReLU's mask a bit an element."""
        mask = case.src.size // 8 if self.mode == "add-relu" else 0
        return _TENSORS[self.mode] * data_bytes(case.src) + mask

    def options(self, case: Case) -> dict[str, Any]:
        """What dnnl_lz and oneDNN both take."""
        given = self.mode == "inference"
        statistics = {"training": not given, "use_global_stats": given}
        return {"eps": self.eps, "use_scale": True, "use_shift": True, **statistics}

    def forward(self, engine: Engine | Target, case: Case) -> primitives.Primitive:
        fused = self.mode == "add-relu"
        return primitives.BatchNormForward(
            engine, case.src, fuse_add_relu=fused, **self.options(case)
        )

    def expect(self, case: Case, inputs: Fetch) -> Iterator[Expected]:
        images, channels = case.corners
        given = self.mode == "inference"
        # The statistics take every image.
        read = images if given else range(case.shape[0])
        tensors: Tensors = {name: inputs(name, read, channels) for name in case.inputs}
        tensors |= {name: case.parameter(name)[channels] for name in case.parameters}
        diff_dst = tensors.pop("diff_dst", None)
        results = reference.batch_norm_forward(**tensors, eps=self.eps, relu="addend" in tensors)
        mean, variance = results["mean"].value, results["variance"].value
        if case.is_backward:
            results = reference.batch_norm_backward(
                tensors["src"], diff_dst, mean, variance, tensors["scale"], eps=self.eps
            )
        main = results[case.output].value
        yield case.main_output(case.corners, main if given else main[images])
        if case.is_backward:
            for name in ("diff_scale", "diff_shift"):
                yield summed(name, (channels,), results[name], "f32")
        elif not given:
            yield Expected("mean", (channels,), mean, TOLERANCE["f32"] * np.sqrt(variance))
            yield Expected("variance", (channels,), variance, TOLERANCE["f32"] * variance)

    def pytorch(self, torch: Any, case: Case) -> Work:
        batch_norm, eps = torch.nn.functional.batch_norm, self.eps
        training, add_relu = self.mode != "inference", self.mode == "add-relu"

        def forward(t: Tensors) -> Any:
            mean, variance = (None, None) if training else (t["mean"], t["variance"])
            dst = batch_norm(t["src"], mean, variance, t["scale"], t["shift"], training, eps=eps)
            return dst.add_(t["addend"]).relu_() if add_relu else dst

        return Work(forward, autograd=training)

    def onednn(self, dnnl: Any, case: Case) -> Any:
        src = case.src
        forward = dnnl.batch_norm_forward(src, **self.options(case))
        if self.mode != "add-relu":
            return forward
        # Nothing fuses these on a CPU; the least work is an addition in place that ends in a ReLU.
        return forward, dnnl.binary(src, src, src, "add", post_ops=[post_ops.Eltwise("relu")])


def _layers(*shapes: Shape) -> list[Layer]:
    return [
        Layer(f"batch-norm-{mode}", BatchNorm(mode), shape, LAYOUTS)
        for shape in shapes
        for mode in ("inference", "training", "add-relu", "backward")
    ]


LAYERS = {
    (STANDARD, 2): _layers((256, 64, 112, 112), (256, 256, 56, 56), (256, 2048, 7, 7)),
    (ODD, 2): _layers((256, 27, 149, 149), (256, 185, 57, 57), (256, 1173, 9, 9)),
}
