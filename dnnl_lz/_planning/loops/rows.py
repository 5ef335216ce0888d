"""Launches of kernels that sum up rows and rewrite them, which spirv/common/rows.h describes."""

from __future__ import annotations

from collections.abc import Callable

from ..._kernels.plan import Local
from ...dtypes import F32
from ...memory_desc import MemoryDesc
from ..core.builder import Access, Builder, traits
from ..core.contracts import Call
from ..core.space import NO_VIEW, Operand, axes_of, ceil_div
from .row_tiles_gpu import tiled_layout
from .rows_cpu import cpu_grid, cpu_vectors
from .rows_gpu import gpu_grid, gpu_vectors, summing_grid
from .rows_problem import Grid, RowProblem, Vectors


def sums_columns(builder: Builder, problem: RowProblem) -> bool:
    """Whether `rewrite_rows` can sum the problem's column fields as it goes."""
    return rows_layout(builder, problem)[1].sums_columns


def rewrite_rows(
    builder: Builder, problem: RowProblem, arguments: Callable[[Vectors], Call]
) -> Operand | None:
    """Appends the launches. `arguments` gives the kernel's own part of each.

    Returns the column sums, if it made any, as a tensor of [field][part][column]. A CPU pads
    the columns, or has a part for each planar row.
    """
    vectors, grid = rows_layout(builder, problem)
    kept, reduced = problem.kept, problem.reduced
    splits = ceil_div(vectors.steps, grid.split_steps)
    phases = ["WHOLE" if problem.fields else "REWRITE_ONLY"]
    rescales = problem.rescales and problem.fields > 0
    partials = None
    if grid.sums_columns:
        columns = reduced.size if builder.target.has_teams else vectors.steps * vectors.lanes
        sums = (
            (kept.size, reduced.size // reduced.stretch)
            if problem.is_planar
            else (grid.bands, columns)
        )
        partials = builder.scratch(MemoryDesc((problem.column_fields, *sums), F32))
    elif splits > 1 and problem.fields:
        phases = ["SUMMARIZE_SPLITS", "FINISH_SPLITS"]
        partials = builder.scratch(MemoryDesc((splits, problem.fields + rescales, kept.size), F32))

    constants = {
        "LANES": vectors.lanes,
        "KEPT": traits(kept),
        "REDUCED": traits(reduced, Access.RUN if reduced.step == 1 else Access.STRIDED),
        "ALONG_ROWS": vectors.along,
        "RAGGED": vectors.ragged,
        "WIDE_RANGE": rescales,
        "SUMMED_COLUMNS": problem.column_fields * grid.sums_columns,
        **_tensor_traits(builder, problem, vectors, rereads=grid.has_long_rows),
        **grid.constants,
    }
    stretch = reduced.stretch if vectors.along else problem.row_stretch
    shape = {
        "kept": kept.struct(),
        "reduced": reduced.struct(),
        "lanes": (reduced if vectors.along else kept).struct(grid.ahead),
        "count": kept.size,
        "length": reduced.size,
        "span": problem.dst.span,
        "steps": vectors.steps,
        "split_steps": grid.split_steps,
        "band": grid.band,
        "bands": grid.bands,
        "stretch": stretch,
        **grid.shape,
        **axes_of(splits=splits, slots=ceil_div(stretch, vectors.lanes)),
        **({"tiles": grid.tiles} if builder.target.has_teams else {}),
    }
    sources = {f"src{n}": source for n, source in enumerate(problem.sources)}
    pointers = {"partials": partials, "dst": problem.dst, **sources}
    call = Call(constants, {"shape": shape}, pointers) + arguments(vectors)
    if grid.local_floats:
        call += Call(pointers={"shared": Local(F32.itemsize * grid.local_floats)})
    for phase in phases:
        moved = problem.sources if phase == "SUMMARIZE_SPLITS" else problem.tensors
        nbytes = sum(tensor.nbytes for tensor in moved) + problem.other_bytes
        groups, size = grid.bands * splits * grid.cluster, (grid.group_size, 1)
        builder.launch(problem.kernel, call + Call({"PHASE": phase}), groups, size, nbytes)
    return partials if grid.sums_columns else None


def rows_layout(builder: Builder, problem: RowProblem) -> tuple[Vectors, Grid]:
    """How `rewrite_rows` covers the problem."""
    if not builder.target.has_teams:
        vectors = cpu_vectors(problem)
        return vectors, cpu_grid(builder, problem, vectors)
    vectors = gpu_vectors(builder, problem)
    if tiled := tiled_layout(builder, problem, vectors):
        return tiled
    grid = summing_grid(builder, problem, vectors) or gpu_grid(builder, problem, vectors)
    return vectors, grid


def _tensor_traits(
    builder: Builder, problem: RowProblem, vectors: Vectors, *, rereads: bool
) -> dict[str, int]:
    """A GPU's lanes are always side by side, or else there is only one."""
    kept, reduced = problem.kept, problem.reduced
    along, other = (reduced, kept) if vectors.along else (kept, reduced)
    access = stored = Access.STRIDED if builder.target.has_simd and along.step != 1 else Access.RUN
    strides = () if vectors.along and vectors.ragged else (*along.jumps, other.step, *other.jumps)
    if access == Access.RUN and builder.streams(problem.dst, strides):
        stored = Access.STREAMED
    if rereads:
        # What is done with must not push what will be read again out of the cache.
        access = stored = Access.STREAMED
    sources = {
        f"SRC{n}": traits(NO_VIEW, access, src.dtype) for n, src in enumerate(problem.sources)
    }
    return {"DST": traits(NO_VIEW, stored, problem.dst.dtype), **sources}
