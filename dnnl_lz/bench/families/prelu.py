"""PReLU."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from ... import _reference as reference, primitives
from ..._kernels.target import Target
from ...engine import Engine
from ...memory_desc import MemoryDesc
from ..operation import Case, Direction, Operation, Tensors, Work
from ..sampling import Expected, Fetch, summed
from ..suites import VISION, both_ways


@dataclass(frozen=True)
class PReLU(Operation):
    """With a slope for each channel, in src's type."""

    mode: Direction

    backward = primitives.PReLUBackward

    def parameters(self, case: Case) -> dict[str, MemoryDesc]:
        return {"weights": case.along(1)}

    def forward(self, engine: Engine | Target, case: Case) -> primitives.Primitive:
        return primitives.PReLUForward(engine, case.src, case.along(1))

    def expect(self, case: Case, inputs: Fetch) -> Iterator[Expected]:
        images, channels = case.corners
        weights = case.parameter("weights")[:, channels]
        if not case.is_backward:
            dst = reference.prelu_forward(inputs("src", images, channels), weights)["dst"]
            yield case.main_output(case.corners, dst.value)
            return
        src, diff_dst = (inputs(name, range(case.shape[0]), channels) for name in case.inputs)
        results = reference.prelu_backward(src, weights, diff_dst)
        yield case.main_output(case.corners, results["diff_src"].value[images])
        yield summed("diff_weights", ([0], channels), results["diff_weights"], case.dtype)

    def pytorch(self, torch: Any, case: Case) -> Work:
        prelu, gradients = torch.nn.functional.prelu, torch.ops.aten._prelu_kernel_backward

        def backward(t: Tensors) -> Any:
            diff_src, terms = gradients(t["diff_dst"], t["src"], t["weights"])
            return diff_src, terms.sum_to_size(t["weights"].shape)

        return Work(
            backward if case.is_backward else lambda t: prelu(t["src"], t["weights"].flatten())
        )

    def onednn(self, dnnl: Any, case: Case) -> Any:
        # The fast kernels want the weights in src's layout.
        weights = case.describe(case.along(1).shape)
        return dnnl.prelu_forward(case.src, weights, training=case.is_backward)


# As in face recognition networks.
LAYERS = {(VISION, 6): both_ways("prelu", PReLU, (128, 64, 112, 112))}
