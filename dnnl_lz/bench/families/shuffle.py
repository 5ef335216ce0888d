"""Channel shuffle."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from ... import primitives
from ...engine import Engine
from ..operation import Case, Direction, Operation
from ..reference import Expected, Fetch, ends


@dataclass(frozen=True)
class Shuffle(Operation):
    """Interleaves the channels of `groups` groups."""

    mode: Direction
    groups: int

    saves_a_tensor = False

    def rows(self, case: Case) -> int:
        """The timed pass transposes the channels, seen as a matrix of this many rows."""
        return case.shape[1] // self.groups if case.is_backward else self.groups

    def forward(self, engine: Engine, case: Case) -> primitives.Primitive:
        return primitives.ShuffleForward(engine, case.src, case.shape[1] // self.groups)

    def backward(self, forward: Any) -> primitives.Primitive:
        return primitives.ShuffleBackward(forward)

    def expect(self, case: Case, inputs: Fetch) -> Iterator[Expected]:
        images = ends(case.shape[0])
        given = inputs("diff_dst" if case.is_backward else "src", images)
        order = np.arange(case.shape[1]).reshape(self.rows(case), -1).T.ravel()
        yield case.main_output((images,), given[:, order])
