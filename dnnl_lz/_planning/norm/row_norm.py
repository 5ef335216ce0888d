"""Launches that layer and group normalization share."""

from __future__ import annotations

import enum
from collections.abc import Sequence
from dataclasses import dataclass

from ...post_ops import Eltwise
from ..core.builder import CPU_WIDTH, Builder, Call, form, pointer, type_code
from ..core.post_op_chain import eltwise_code
from ..core.range import has_wide_range
from ..core.space import NO_VIEW, Operand, View
from ..loops.reduce import Stage, reduce
from ..loops.reduce_problem import Problem
from ..loops.rows import rewrite_rows
from ..loops.rows_problem import RowProblem, Vectors

# The functions that spirv/layer_norm.cl can apply to its result.
ACTIVATIONS = ("relu", "swish", "gelu_tanh", "gelu_erf")


@dataclass(frozen=True)
class RowNorm:
    """A normalization of rows, as spirv/common/layer_norm.h sees it.

    Row k has its statistics at statistics(k). Its element j has its scale and shift at
    affine_start(k) + affine(j).
    """

    kept: View
    reduced: View
    statistics: View
    affine: View
    affine_start: View
    eps: float
    rms: bool = False
    activation: Eltwise | None = None

    def problem(
        self,
        builder: Builder,
        dst: Operand,
        sources: Sequence[Operand],
        fields: int,
        column_fields: int = 0,
    ) -> RowProblem:
        """The rows of these tensors."""
        # The rows of one vector must share their scales.
        stretch = self.statistics.stretch if self.affine_start.period == 1 else 1
        small = map(builder.optional, ("mean", "variance", "scale", "shift"))
        nbytes = sum(tensor.nbytes for tensor in small if tensor)
        # Only a backward pass, which has two sources, multiplies the terms of its sums by scales.
        rescales = has_wide_range(*sources, builder.optional("scale") if sources[1:] else None)
        return RowProblem(
            dst, sources, self.kept, self.reduced, fields, stretch, column_fields, nbytes, rescales
        )

    def arguments(self, builder: Builder, vectors: Vectors) -> Call:
        """The constants and the rest of the Params struct."""
        variance, scale = builder.optional("variance"), builder.optional("scale")
        constants: dict[str, int] = {"RMS": self.rms, "HAS_SCALE": scale is not None}
        if variance:
            access = builder.access(variance, self.statistics, vectors.row_lanes)
            constants["STATISTICS"] = form(self.statistics, access)
        # Without a scale or a shift, any tensor serves to fill the struct.
        values = scale or builder.optional("shift") or builder.operand("src")
        start = self.affine_start
        constants["AFFINE_START"] = form(start)
        constants["AFFINE"], affine = builder.broadcast(
            values, self.affine, vectors.column_lanes, strides=(start.step, *start.jumps)
        )
        function = self.activation or Eltwise("linear")
        fields = (*self.statistics.fields(), *start.fields(), *affine)
        numbers = (self.eps, 1 / self.reduced.size, function.alpha, function.beta)
        return Call(constants, (*fields, *map(float, numbers)))

    def forward(self, builder: Builder, dst: Operand, src: Operand, *, given: bool) -> None:
        """Appends the forward pass. The arguments mean and variance are inputs if `given`."""
        statistics = [builder.optional("mean"), builder.optional("variance")]
        saved, read = ([None, None], statistics) if given else (statistics, [None, None])
        shift = builder.optional("shift")
        constants = {
            "HAS_SHIFT": shift is not None,
            "SAVES_STATISTICS": any(saved),
            "ACTIVATION": 1 + eltwise_code(self.activation.algorithm) if self.activation else 0,
        }
        tensors = (*saved, *read, builder.optional("scale"), shift)
        own = Call(constants, (), tuple(map(pointer, tensors)))
        problem = self.problem(builder, dst, [src], 0 if given else 1 if self.rms else 4)
        rewrite_rows(builder, "layer_norm", problem, lambda v: self.arguments(builder, v) + own)


class Terms(enum.IntEnum):
    """What spirv/norm_sums.cl adds up."""

    PLAIN = 0
    WEIGHTED = 1
    NORMALIZED = 2
    RESCALED = 3


@dataclass(frozen=True)
class Factors:
    """The term at position j of output k takes its `u` and `v` at by_output(k) + by_position(j).

    The sums are multiplied by `worth`.
    """

    terms: Terms = Terms.PLAIN
    u: Operand | None = None
    v: Operand | None = None
    by_position: View = NO_VIEW
    by_output: View = NO_VIEW
    eps: float = 0.0
    worth: float = 1.0


def sum_pairs(
    builder: Builder,
    sums: Sequence[Operand | None],
    sources: Sequence[Operand],
    views: tuple[View, View, View],
    factors: Factors,
) -> None:
    """Reduces two `sources` that lie alike to those of the two `sums` that are wanted.

    `views` are the sources' kept and reduced ones, and that of the sums.
    """
    kept, reduced, view = views
    first, second = sources
    dst = next(tensor for tensor in sums if tensor)
    lanes = min(builder.full_lanes(*sources), *(builder.aligned_lanes(t, ()) for t in sources))
    problem = Problem(first, kept, reduced, view.stretch, CPU_WIDTH if builder.is_cpu else lanes)
    constants = {
        "TERMS": factors.terms,
        "STORED": sum(1 << n for n, tensor in enumerate(sums) if tensor),
        "BY_POSITION": form(factors.by_position),
        "BY_OUTPUT": form(factors.by_output),
        "SECOND_TYPE": type_code(second.dtype),
    }
    fields = (*view.fields(), *factors.by_position.fields(), *factors.by_output.fields())
    pointers = tuple(map(pointer, (*sums, first, second, factors.u, factors.v)))
    call = Call(constants, (*fields, reduced.size - 1, factors.eps, factors.worth), pointers)

    def arguments(stage: Stage) -> Call:
        return call + Call({"DST": form(view, builder.access(dst, view, stage.lanes), dst.dtype)})

    nbytes = first.nbytes + second.nbytes
    rescales = has_wide_range(*sources)
    reduce(
        builder,
        "norm_sums",
        problem,
        arguments,
        fields=2,
        nbytes=nbytes,
        in_order=True,
        rescales=rescales,
    )
