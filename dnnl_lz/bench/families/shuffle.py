"""Channel shuffle."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from ... import _reference as reference, primitives
from ..._kernels.target import Target
from ...engine import Engine
from ..operation import Case, Direction, Operation, Tensors, Work
from ..sampling import Expected, Fetch, ends
from ..suites import VISION, both_ways


@dataclass(frozen=True)
class Shuffle(Operation):
    """Interleaves the channels of `groups` groups."""

    mode: Direction
    groups: int

    backward = primitives.ShuffleBackward
    saves_a_tensor = False

    def rows(self, case: Case) -> int:
        """The timed pass transposes the channels, seen as a matrix of this many rows."""
        return case.shape[1] // self.groups if case.is_backward else self.groups

    def forward(self, engine: Engine | Target, case: Case) -> primitives.Primitive:
        return primitives.ShuffleForward(engine, case.src, case.shape[1] // self.groups)

    def expect(self, case: Case, inputs: Fetch) -> Iterator[Expected]:
        images = ends(case.shape[0])
        given = inputs("diff_dst" if case.is_backward else "src", images)
        function = reference.shuffle_backward if case.is_backward else reference.shuffle_forward
        results = function(given, case.shape[1] // self.groups)
        yield case.main_output((images,), results[case.output].value)

    def pytorch(self, torch: Any, case: Case) -> Work:
        name, rows = "diff_dst" if case.is_backward else "src", self.rows(case)
        place = 3 if case.layout == "nhwc" else 1

        def transpose(t: Tensors) -> Any:
            """One strided copy that keeps the layout."""
            matrix = t[name].movedim(1, place).unflatten(place, (rows, -1))
            return matrix.transpose(place, place + 1).flatten(place, place + 1).movedim(place, 1)

        def shuffle(t: Tensors) -> Any:
            return transpose(t) if t[name].is_cuda else torch.channel_shuffle(t[name], rows)

        return Work(shuffle, for_compiler=transpose)

    def onednn(self, dnnl: Any, case: Case) -> Any:
        return dnnl.shuffle_forward(
            case.src, case.shape[1] // self.groups, training=case.is_backward
        )


# ShuffleNet v2.
LAYERS = {(VISION, 7): both_ways("shuffle", Shuffle, (1280, 116, 28, 28), groups=2)}
