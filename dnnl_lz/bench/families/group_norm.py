"""Group normalization."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from ... import post_ops, primitives
from ...engine import Engine
from ...memory_desc import MemoryDesc
from ..operation import Case, Direction, Operation, data_bytes
from ..reference import Array, Expected, Fetch, ends, summed
from ._normalization import gradient, normalize
from .eltwise import GATES

# The reference's tensors have the axes image, group, channel in the group, and position.
_AXES = (2, 3)


@dataclass(frozen=True)
class GroupNorm(Operation):
    """With scale and shift. The forward pass is inference, and may end in a `swish`."""

    mode: Direction
    swish: bool = False
    groups: int = 32
    eps: float = 1e-5

    @property
    def chain(self) -> list[post_ops.Eltwise]:
        """The post-ops."""
        return [post_ops.Eltwise("swish", alpha=1.0)] if self.swish else []

    def parameters(self, case: Case) -> dict[str, MemoryDesc]:
        return dict.fromkeys(("scale", "shift"), MemoryDesc(case.shape[1:2], "f32"))

    def nbytes(self, case: Case) -> int:
        """As in batch normalization, the statistics cost a second read."""
        return (5 if case.is_backward else 3) * data_bytes(case.src)

    def forward(self, engine: Engine, case: Case) -> primitives.Primitive:
        return primitives.GroupNormForward(
            engine,
            case.src,
            self.groups,
            eps=self.eps,
            training=case.is_backward,
            use_scale=True,
            use_shift=True,
            post_ops=self.chain,
        )

    def backward(self, forward: Any) -> primitives.Primitive:
        return primitives.GroupNormBackward(forward)

    def expect(self, case: Case, inputs: Fetch) -> Iterator[Expected]:
        images, width = ends(case.shape[0]), case.shape[1] // self.groups
        channels = [group * width + i for group in ends(self.groups) for i in range(width)]
        grouped = (-1, len(channels) // width, width, math.prod(case.shape[2:]))
        flat = (-1, len(channels), *case.shape[2:])

        def fetch(name: str, chosen: Sequence[int]) -> Array:
            return inputs(name, chosen, channels).reshape(grouped)

        scale, shift = (
            case.parameter(name)[channels].reshape(-1, width, 1) for name in case.parameters
        )
        if not case.is_backward:
            dst = normalize(fetch("src", images), _AXES, self.eps)[0] * scale + shift
            if self.swish:
                dst *= GATES["swish"](dst)[0]
            yield case.main_output((images, channels), dst.reshape(flat))
            return
        diff_src = gradient(
            fetch("src", images), fetch("diff_dst", images) * scale, _AXES, self.eps
        )
        yield case.main_output((images, channels), diff_src.reshape(flat))
        src, diff_dst = (fetch(name, range(case.shape[0])) for name in case.inputs)
        terms = diff_dst * normalize(src, _AXES, self.eps)[0]
        yield summed("diff_scale", channels, terms.reshape(flat), 1, "f32")
        yield summed("diff_shift", channels, diff_dst.reshape(flat), 1, "f32")
