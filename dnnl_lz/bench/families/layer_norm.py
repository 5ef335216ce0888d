"""Layer and RMS normalization."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from ... import primitives
from ...engine import Engine
from ...memory_desc import MemoryDesc
from ..operation import Case, Direction, Operation
from ..reference import Array, Expected, Fetch, ends, summed
from ._normalization import gradient, normalize

_AXES = (-1,)


@dataclass(frozen=True)
class LayerNorm(Operation):
    """Of sequences of tokens. It has a scale in src's type and, unless `rms`, a shift."""

    mode: Direction
    rms: bool = False
    eps: float = 1e-5

    def parameters(self, case: Case) -> dict[str, MemoryDesc]:
        names = ("scale",) if self.rms else ("scale", "shift")
        return dict.fromkeys(names, MemoryDesc(case.shape[-1:], case.dtype))

    def forward(self, engine: Engine, case: Case) -> primitives.Primitive:
        return primitives.LayerNormForward(
            engine,
            case.src,
            eps=self.eps,
            rms=self.rms,
            training=case.is_backward,
            use_scale=True,
            use_shift=not self.rms,
            scale_shift_dtype=case.dtype,
        )

    def backward(self, forward: Any) -> primitives.Primitive:
        return primitives.LayerNormBackward(forward)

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
