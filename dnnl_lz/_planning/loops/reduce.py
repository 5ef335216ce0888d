"""Launches of reduction kernels, which spirv/common/reduce.h describes."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

from ...dtypes import F32
from ...memory_desc import MemoryDesc
from ..core.builder import CPU_WIDTH, Access, Builder, traits
from ..core.contracts import Call
from ..core.space import Operand, View, axes_of, axis_of, ceil_div
from .reduce_cpu import CPU_FEWEST_STEPS, cpu_grid, cpu_repeats, cpu_vectors
from .reduce_gpu import gpu_grid, gpu_vectors
from .reduce_problem import Grid, Problem, Vectors


@dataclass(frozen=True)
class Stage:
    """What a kernel's own arguments depend on.

    A vector of outputs has `lanes` lanes, and the outputs are repeated `repeats` times over.
    """

    lanes: int
    repeats: int


def reduce(
    builder: Builder,
    kernel: str,
    problem: Problem,
    arguments: Callable[[Stage], Call],
    *,
    nbytes: int,
    in_order: bool = False,
    rescales: bool = False,
) -> None:
    """Appends the launches of one reduction.

    `arguments` gives the kernel's own part of each launch. A kernel that needs its
    elements' positions asks for them `in_order`. It `rescales` as spirv/common/range.h says.
    """
    outputs, fields = problem.kept.size, builder.limit(kernel, "SAVED_FIELDS")
    vectors_of = builder.by_schedule(cpu=cpu_vectors, gpu=gpu_vectors)
    grid_of = builder.by_schedule(cpu=cpu_grid, gpu=gpu_grid)
    is_fixed = in_order or problem.kept.terms
    repeats = 1 if is_fixed else rows_as_one(builder, problem, outputs, CPU_FEWEST_STEPS)
    stage = _widened(problem, repeats)
    while True:
        vectors = vectors_of(builder, stage)
        grid = grid_of(builder, stage, vectors, fields)
        splits = max(ceil_div(grid.turn_steps or vectors.steps, grid.split_steps), 1)
        parts = splits * repeats
        partials = None
        if parts > 1 or stage.groups:
            partials = builder.scratch(MemoryDesc((fields + rescales, parts, outputs), F32))
        own = arguments(Stage(vectors.output_lanes, repeats)) + Call({"WIDE_RANGE": rescales})
        shared = _shared_arguments(builder, stage, vectors, grid, splits, partials)
        groups = ceil_div(grid.tiles * splits, grid.item_tiles)
        builder.launch(kernel, shared + own, groups, grid.group_size, nbytes)
        if partials is None:
            return
        kept, members, distance = stage.groups or (View.of([(outputs, 1)]), 1, 0)
        reduced = View.of([(members, distance), (parts, outputs)])
        stretch = math.gcd(problem.output_stretch, kept.size)
        stage = Problem(partials, kept, reduced, stretch, merging=True)
        outputs, repeats, nbytes = kept.size, 1, partials.nbytes


def _shared_arguments(
    builder: Builder,
    problem: Problem,
    vectors: Vectors,
    grid: Grid,
    splits: int,
    partials: Operand | None,
) -> Call:
    kept, reduced = problem.kept, problem.reduced
    if not vectors.along_runs and not problem.merging:
        kept = kept.for_any_batch()

    def traits_of(view: View, has_lanes: bool) -> int:
        side_by_side = has_lanes and view.step == 1
        return traits(view, Access.RUN if side_by_side else Access.STRIDED, problem.source.dtype)

    constants = {
        "LANES": vectors.lanes,
        "KEPT": traits_of(kept, not vectors.along_runs),
        "REDUCED": traits_of(reduced, vectors.along_runs),
        "ALONG_RUNS": vectors.along_runs,
        "RAGGED": vectors.ragged,
        "MERGING": problem.merging,
        "SPLIT": partials is not None,
        "STREAMS": _streams(builder, problem, vectors),
        **grid.constants,
    }
    shape = {
        "kept": kept.struct(),
        "reduced": reduced.struct(),
        "lanes": (reduced if vectors.along_runs else kept).struct(grid.ahead),
        "outputs": kept.size,
        "steps": vectors.steps,
        "split_steps": grid.split_steps,
        "splits": splits,
        "turn_steps": grid.turn_steps,
        "run_length": vectors.run_length,
        "row_outputs": grid.row_outputs,
        "tile_outputs": grid.tile_outputs,
        "item_tiles": grid.item_tiles,
        "merged_field": kept.size * reduced.size,
        **axes_of(tiles=grid.tiles, slots=vectors.slots),
        "row_tiles": axis_of(ceil_div(grid.row_outputs, grid.tile_outputs)),
    }
    merged = problem.source if problem.merging else None
    return Call(constants, {"shape": shape}, {"partials": partials, "merged": merged})


def _streams(builder: Builder, problem: Problem, vectors: Vectors) -> bool:
    """Whether all vectors of the written tensor are whole and aligned, and it is large."""
    kept, reduced = problem.kept, problem.reduced
    along, other = (reduced, kept) if vectors.along_runs else (kept, reduced)
    if problem.written is None or vectors.ragged or along.step != 1:
        return False
    return builder.streams(problem.written, (*along.jumps, other.step, *other.jumps))


def rows_as_one(builder: Builder, problem: Problem, columns: int, fewest: int) -> int:
    """How many rows of dense matrices to take as one, so that whole vectors tile a row.

    At least `fewest` must remain, for the partial results to stay small beside the source.
    """
    reduced = problem.reduced
    if problem.kept.step != 1 or reduced.step != columns or reduced.terms:
        return 1
    if builder.by_schedule(cpu=cpu_vectors, gpu=gpu_vectors)(builder, problem).skewed:
        return 1
    lanes = min(builder.full_lanes(problem.source), problem.max_lanes)
    repeats = math.gcd(lanes // math.gcd(lanes, columns), reduced.size)
    if builder.target.has_simd and lanes == CPU_WIDTH and columns * repeats % lanes:
        repeats = cpu_repeats(columns, reduced.size, fewest) or repeats
    return repeats if reduced.size >= fewest * repeats else 1


def _widened(problem: Problem, repeats: int) -> Problem:
    if repeats == 1:
        return problem
    row = problem.kept.size * repeats
    rows = View.of([(problem.reduced.size // repeats, row)])
    return replace(problem, kept=View.of([(row, 1)]), reduced=rows, output_stretch=row)
