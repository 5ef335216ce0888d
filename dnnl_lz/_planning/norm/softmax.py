"""Plans of softmax and log-softmax."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from ..._layouts import CHANNEL_AXIS
from ...memory_desc import MemoryDesc
from ..core.builder import Builder
from ..core.contracts import Call
from ..core.planner import Implementations
from ..core.range import has_wide_range
from ..core.space import Operand, walk, with_padding
from ..loops.rows import rewrite_rows
from ..loops.rows_problem import RowProblem
from ..movement import moves


@dataclass(frozen=True)
class Softmax:
    """What both passes know. All tensors lie as `data` does."""

    data: MemoryDesc
    axis: int
    log: bool

    def forward(self) -> Implementations:
        """The ways to plan the forward pass."""
        return (("rows", self._forward),)

    def backward(self) -> Implementations:
        """The ways to plan its gradient."""
        return (("rows", self._backward),)

    def _forward(self, builder: Builder) -> None:
        src = moves.source_like(builder, "src", self.data)
        self._rewrite(builder, "softmax", [builder.operand("dst"), src])

    def _backward(self, builder: Builder) -> None:
        tensors = [builder.operand(name) for name in ("diff_src", "dst", "diff_dst")]
        self._rewrite(builder, "softmax_backward", tensors)

    def _rewrite(self, builder: Builder, kernel: str, tensors: Sequence[Operand]) -> None:
        """`tensors` are the output and the inputs."""
        dst, *sources = tensors if self.axis == CHANNEL_AXIS else with_padding(tensors)
        dims = walk(dst)
        kept = dst.view([dim for dim in dims if dim.axis != self.axis])
        reduced = dst.view([dim for dim in dims if dim.axis == self.axis])
        # Only a gradient sums terms that can be large.
        fields, rescales = builder.limit(kernel, "FIELDS"), has_wide_range(*sources[1:])
        problem = RowProblem(
            kernel, dst, sources, kept, reduced, fields, rescales=rescales, can_stride=True
        )
        rewrite_rows(builder, problem, lambda _: Call({"TAKES_LOG": self.log}))
        moves.zero_padding(builder, tensors[0])
