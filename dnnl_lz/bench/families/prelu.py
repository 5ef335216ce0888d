"""PReLU."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from ... import primitives
from ...engine import Engine
from ...memory_desc import MemoryDesc
from ..operation import Case, Direction, Operation, Tensors, Work
from ..reference import Expected, Fetch, broadcast_sample, ends, summed
from ..suites import VISION, both_ways


@dataclass(frozen=True)
class PReLU(Operation):
    """With a slope for each channel, in src's type."""

    mode: Direction

    backward = primitives.PReLUBackward

    def parameters(self, case: Case) -> dict[str, MemoryDesc]:
        return {"weights": case.along(1)}

    def forward(self, engine: Engine, case: Case) -> primitives.Primitive:
        return primitives.PReLUForward(engine, case.src, case.along(1))

    def expect(self, case: Case, inputs: Fetch) -> Iterator[Expected]:
        src = inputs("src", *case.corners)
        weights = broadcast_sample(case.parameter("weights"), case.shape, case.corners)
        factor = inputs("diff_dst", *case.corners) if case.is_backward else src
        yield case.main_output(case.corners, np.where(src > 0, factor, factor * weights))
        if case.is_backward:
            yield _expect_diff_weights(case, inputs)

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


def _expect_diff_weights(case: Case, inputs: Fetch) -> Expected:
    channels = ends(case.shape[1])
    src, diff_dst = (inputs(name, range(case.shape[0]), channels) for name in case.inputs)
    flat = summed("diff_weights", channels, np.minimum(src, 0) * diff_dst, 1, case.dtype)
    shape = (1, -1, *case.along(1).shape[2:])
    sample = ([0], channels)
    return Expected(flat.name, sample, flat.values.reshape(shape), flat.allowed.reshape(shape))


# As in face recognition networks.
LAYERS = {(VISION, 6): both_ways("prelu", PReLU, (128, 64, 112, 112))}
