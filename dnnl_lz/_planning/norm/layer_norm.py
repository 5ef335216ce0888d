"""Plans of layer and RMS normalization."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import partial

from ... import dtypes
from ...memory_desc import MemoryDesc
from ..core.builder import Builder
from ..core.contracts import Call
from ..core.planner import Implementations
from ..core.space import NO_VIEW, Operand, View, walk
from ..loops.rows import sums_columns
from ..movement import moves
from ..movement.weighted_sum import fill
from .layer_norm_gpu import stream_backward, stream_forward
from .row_norm import Factors, RowNorm, Terms, add_up_columns, column_fields, sum_pairs


@dataclass(frozen=True)
class LayerNorm:
    """What both passes know. All full-size tensors lie as `data` does."""

    data: MemoryDesc
    dst: MemoryDesc
    eps: float
    rms: bool
    training: bool
    global_stats: bool
    scale: MemoryDesc | None
    shift: MemoryDesc | None

    @property
    def statistics(self) -> dict[str, MemoryDesc | None]:
        """The descriptors of the mean and the variance."""
        per_row = MemoryDesc(self.data.shape[:-1], dtypes.F32)
        return {"mean": None if self.rms else per_row, "variance": per_row}

    def _rows(self, src: Operand) -> RowNorm:
        last = len(src.shape) - 1
        dims = walk(src)
        kept = [dim for dim in dims if dim.axis != last]
        columns = sorted((dim for dim in dims if dim.axis == last), key=lambda dim: -dim.unit)
        per_row = Operand.of(src.pointer, MemoryDesc((*src.shape[:-1], 1), dtypes.F32))
        affine = View.of([(src.shape[last], 1)])
        views = src.view(kept), src.view(columns), per_row.view(kept), affine, NO_VIEW
        return RowNorm(*views, self.eps, self.rms)

    def forward(self) -> Implementations:
        """The ways to plan the forward pass."""
        streams = partial(stream_forward, eps=self.eps, rms=self.rms)
        return *([] if self.global_stats else [("stream", streams)]), ("rows", self._forward)

    def _forward(self, builder: Builder) -> None:
        if not self.data.size:
            fill(builder, builder.optional("mean"), math.nan)
            fill(builder, builder.optional("variance"), math.nan)
            return
        dst, src = builder.operand("dst"), moves.source_like(builder, "src", self.data)
        self._rows(src).forward(builder, dst, src, given=self.global_stats)
        moves.zero_padding(builder, dst)

    def backward(self) -> Implementations:
        """The ways to plan its gradients."""
        streams = partial(stream_backward, eps=self.eps, rms=self.rms)
        return *([] if self.global_stats else [("stream", streams)]), ("rows", self._backward)

    def _backward(self, builder: Builder) -> None:
        sums = builder.optional("diff_scale"), builder.optional("diff_shift")
        if not self.data.size:
            for tensor in sums:
                fill(builder, tensor, 0.0)
            return
        diff_src, small = (
            builder.operand("diff_src"),
            builder.optionals("mean", "variance", "scale"),
        )
        sources = moves.source_like(builder, "src", self.data), builder.operand("diff_dst")
        rows = self._rows(diff_src)
        problem = rows.problem(
            builder, diff_src, sources, given=self.global_stats, column_fields=column_fields(sums)
        )
        if any(sums) and not sums_columns(builder, problem):
            # This pass goes first, since the other may overwrite diff_dst.
            terms = Terms.RESCALED if self.rms else Terms.NORMALIZED
            factors = Factors(
                terms, small["mean"], small["variance"], rows.statistics, eps=self.eps
            )
            sum_pairs(builder, sums, sources, (rows.reduced, rows.kept, rows.affine), factors)

        if partials := rows.rewrite(builder, problem, Call(pointers=small)):
            add_up_columns(builder, sums, partials, partials.shape[1:])
        moves.zero_padding(builder, diff_src)
