"""Launches that layer and group normalization share."""

from __future__ import annotations

import enum
from collections.abc import Sequence
from dataclasses import dataclass

from ...post_ops import Eltwise
from ..core.builder import CPU_WIDTH, Access, Builder, traits, type_code
from ..core.contracts import Call, code, limit, usual_contract
from ..core.range import HEADROOM, has_wide_range
from ..core.space import NO_VIEW, Operand, View
from ..loops.reduce import Stage, reduce
from ..loops.reduce_problem import Problem
from ..loops.rows import rewrite_rows
from ..loops.rows_problem import RowProblem, Vectors

# The functions that spirv/ops/layer_norm.cl can apply to its result.
ACTIVATIONS = tuple(
    name.lower()
    for name, bit in usual_contract("layer_norm").enums["Eltwise"].items()
    if limit("layer_norm", "ACTIVATIONS") >> bit & 1
)


@dataclass(frozen=True)
class RowNorm:
    """A normalization of rows, as spirv/common/layer_norm.h sees it.

    Row k has its statistics at statistics(k). Its element j has its scale and shift at
    affine_start(k) + affine(j). If it `is_planar`, as a RowProblem is, j counts the runs.
    """

    kept: View
    reduced: View
    statistics: View
    affine: View
    affine_start: View
    eps: float
    rms: bool = False
    activation: Eltwise | None = None
    is_planar: bool = False

    def problem(
        self,
        builder: Builder,
        dst: Operand,
        sources: Sequence[Operand],
        *,
        given: bool = False,
        column_fields: int = 0,
    ) -> RowProblem:
        """The rows, whose statistics may be `given`. A gradient has two `sources`."""
        kernel = "layer_norm_backward" if sources[1:] else "layer_norm"
        fields = 0 if given else 1 if self.rms else builder.limit(kernel, "FIELDS")
        # The rows of one vector must share their scales.
        stretch = self.statistics.stretch if self.affine_start.period == 1 or self.is_planar else 1
        small = map(builder.optional, ("mean", "variance", "scale", "shift"))
        nbytes = sum(tensor.nbytes for tensor in small if tensor)
        # Only a backward pass, which has two sources, multiplies the terms of its sums by scales.
        rescales = has_wide_range(*sources, builder.optional("scale") if sources[1:] else None)
        return RowProblem(
            kernel,
            dst,
            sources,
            self.kept,
            self.reduced,
            fields,
            stretch,
            column_fields,
            nbytes,
            rescales,
            self.is_planar,
        )

    def rewrite(self, builder: Builder, problem: RowProblem, own: Call) -> Operand | None:
        """Appends the launches of one of its problems, and returns any sums of columns."""
        return rewrite_rows(builder, problem, lambda v: self._arguments(builder, v) + own)

    def _arguments(self, builder: Builder, vectors: Vectors) -> Call:
        variance, scale = builder.optional("variance"), builder.optional("scale")
        constants: dict[str, int] = {"RMS": self.rms, "HAS_SCALE": scale is not None}
        if variance:
            access = builder.access(variance, self.statistics, vectors.row_lanes)
            constants["STATISTICS"] = traits(self.statistics, access, variance.dtype)
        # Without a scale or a shift, any tensor serves to fill the struct.
        values = scale or builder.optional("shift") or builder.operand("src")
        start = self.affine_start
        constants["AFFINE_START"] = traits(start)
        # A GPU reads a run for ragged rows in whole vectors, however few lanes those rows have.
        lanes = builder.width if vectors.tiled and vectors.ragged else vectors.column_lanes
        constants["AFFINE"], affine = builder.broadcast(
            values, self.affine, lanes, strides=(start.step, *start.jumps)
        )
        if self.is_planar:
            constants["AFFINE"] = traits(self.affine, Access.SPLAT, values.dtype)
        function = self.activation or Eltwise("linear")
        params = {
            "statistics": self.statistics.struct(),
            "affine_start": start.struct(),
            "affine": affine,
            "eps": self.eps,
            "inverse_length": 1 / self.reduced.size,
            "alpha": function.alpha,
            "beta": function.beta,
        }
        return Call(constants, params)

    def forward(self, builder: Builder, dst: Operand, src: Operand, *, given: bool) -> None:
        """Appends the forward pass. The arguments mean and variance are inputs if `given`."""
        pointers, prefix = builder.optionals("scale", "shift"), "" if given else "saved_"
        pointers |= {prefix + name: builder.optional(name) for name in ("mean", "variance")}
        activation = 1 + code("layer_norm", self.activation.algorithm) if self.activation else 0
        constants = {
            "HAS_SHIFT": pointers["shift"] is not None,
            "SAVES_STATISTICS": pointers.get("saved_variance") is not None,
            "ACTIVATION": activation,
        }
        problem = self.problem(builder, dst, [src], given=given)
        self.rewrite(builder, problem, Call(constants, pointers=pointers))


class Terms(enum.StrEnum):
    """What spirv/ops/norm_sums.cl adds up."""

    PLAIN = enum.auto()
    WEIGHTED = enum.auto()
    NORMALIZED = enum.auto()
    RESCALED = enum.auto()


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


def column_fields(sums: Sequence[Operand | None]) -> int:
    """How many fields a gradient sums down the columns for diff_scale and diff_shift."""
    return 2 if sums[1] else int(any(sums))


def add_up_columns(
    builder: Builder, sums: Sequence[Operand | None], partials: Operand, shape: Sequence[int]
) -> None:
    """Finishes those `sums`. Each field of `partials` is a matrix of `shape`, with any padding."""
    count, (parts, pitch) = partials.shape[0], shape
    halves = partials.sliced(0, 0, 1), partials.sliced(0, count - 1, count)
    columns = View.of([(next(tensor.size for tensor in sums if tensor), 1)])
    views = columns, View.of([(parts, pitch)]), columns
    sum_pairs(builder, sums, halves, views, Factors(worth=1 / HEADROOM))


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
    problem = Problem(
        first, kept, reduced, view.stretch, CPU_WIDTH if builder.target.has_simd else lanes
    )
    constants: dict[str, int | str] = {
        "TERMS": factors.terms,
        "STORED": sum(1 << n for n, tensor in enumerate(sums) if tensor),
        "BY_POSITION": traits(factors.by_position),
        "BY_OUTPUT": traits(factors.by_output),
        "SECOND_TYPE": type_code(second.dtype),
    }
    params = {
        "dst": view.struct(),
        "by_position": factors.by_position.struct(),
        "by_output": factors.by_output.struct(),
        "last_position": reduced.size - 1,
        "eps": factors.eps,
        "worth": factors.worth,
    }
    pointers = {"first_sum": sums[0], "second_sum": sums[1], "first": first, "second": second}
    call = Call(constants, params, {**pointers, "u": factors.u, "v": factors.v})

    def arguments(stage: Stage) -> Call:
        return call + Call({"DST": traits(view, builder.access(dst, view, stage.lanes), dst.dtype)})

    nbytes = first.nbytes + second.nbytes
    rescales = has_wide_range(*sources)
    reduce(
        builder,
        "norm_sums",
        problem,
        arguments,
        nbytes=nbytes,
        in_order=True,
        rescales=rescales,
    )
