"""Local response normalization."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from ... import _reference as reference, primitives
from ..._kernels.target import Target
from ...engine import Engine
from ..operation import Case, Direction, Operation, Work
from ..sampling import Expected, Fetch, ends
from ..suites import LAYOUTS, ODD, STANDARD, both_ways


@dataclass(frozen=True)
class LRN(Operation):
    """Across channels. With the customary alpha of 1e-4 a plain copy would pass the check."""

    mode: Direction
    size: int = 5
    alpha: float = 1.0
    beta: float = 0.75
    k: float = 1.0

    backward = primitives.LRNBackward

    @property
    def _formula(self) -> dict[str, Any]:
        return {"local_size": self.size, "alpha": self.alpha, "beta": self.beta, "k": self.k}

    def options(self, case: Case) -> dict[str, Any]:
        """What dnnl_lz and oneDNN both take."""
        return {**self._formula, "training": case.is_backward}

    def forward(self, engine: Engine | Target, case: Case) -> primitives.Primitive:
        return primitives.LRNForward(engine, case.src, **self.options(case))

    def expect(self, case: Case, inputs: Fetch) -> Iterator[Expected]:
        sample = (ends(case.shape[0]),)
        function = reference.lrn_backward if case.is_backward else reference.lrn_forward
        results = function(**{name: inputs(name, *sample) for name in case.inputs}, **self._formula)
        yield case.main_output(sample, results[case.output].value)

    def pytorch(self, torch: Any, case: Case) -> Work:
        lrn = torch.nn.functional.local_response_norm
        options = (self.size, self.alpha, self.beta, self.k)
        return Work(lambda t: lrn(t["src"], *options), autograd=case.is_backward)

    def onednn(self, dnnl: Any, case: Case) -> Any:
        return dnnl.lrn_forward(case.src, **self.options(case))


LAYERS = {
    (STANDARD, 1): both_ways("lrn", LRN, (256, 96, 55, 55), (256, 256, 27, 27), layouts=LAYOUTS),
    (ODD, 1): both_ways("lrn", LRN, (256, 75, 57, 57), (256, 227, 29, 29), layouts=LAYOUTS),
}
