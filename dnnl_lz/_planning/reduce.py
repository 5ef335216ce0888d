"""Launches of reduction kernels, which spirv/common/reduce.h describes."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

from ..dtypes import F32
from ..memory_desc import MemoryDesc
from ..plan import ALIGNMENT
from .builder import (
    CPU_WIDTH,
    GROUP_SIZE,
    PREFETCH_BYTES,
    RESIDENT_ITEMS,
    Access,
    Builder,
    Call,
    form,
)
from .space import (
    Operand,
    View,
    axis_fields,
    ceil_div,
    even_part,
    power_of_two_above,
    power_of_two_below,
    round_up,
)

# The steps of a GPU work-item: at least, when there is work to spare, and before it must split.
GPU_FEWEST_STEPS = 4
GPU_USUAL_STEPS = 32
GPU_SPLIT_STEPS = 64
GPU_SHARERS = 8
GPU_MERGING_TEAMS_ACROSS = 4
GPU_MOST_STEPS = 128
GPU_STEPS_IN_FLIGHT = 8
GPU_TEAMS_ACROSS = 32
# One wave: the work-groups on each unit, and their steps at least and in flight.
GPU_WAVE_GROUPS = 6
GPU_WAVE_STEPS = 16
GPU_WAVE_IN_FLIGHT = 2

CPU_FEWEST_STEPS = 256
CPU_MOST_STEPS = 1024
CPU_TILE_VECTORS = 128
CPU_ROWS_PER_PASS = 4
CPU_LONG_RUN_STEPS = 128
CPU_LONG_PIECE = 1 << 17


@dataclass(frozen=True)
class Problem:
    """What to reduce: the element at kept(k) + reduced(j) of `source` goes to output k.

    Outputs are evenly spaced within stretches of `output_stretch`. A vector has up to
    `max_lanes` lanes, which lie side by side unless the kernel `gathers`. The kernel `reads` so
    many tensors that lie as the source does, and may fill another: the `written` one. They are
    `reread` if the next pass goes through them again.

    With `groups`, several outputs are merged into one at the end. It holds the view of each group's
    first output, the number of its outputs, and their distance.
    """

    source: Operand
    kept: View
    reduced: View
    output_stretch: int
    max_lanes: int = CPU_WIDTH
    gathers: bool = True
    reads: int = 1
    reread: bool = False
    written: Operand | None = None
    groups: tuple[View, int, int] | None = None
    merging: bool = False


@dataclass(frozen=True)
class Stage:
    """What a kernel's own arguments depend on.

    A vector of outputs has `lanes` lanes, and the outputs are repeated `repeats` times over.
    """

    lanes: int
    repeats: int


@dataclass(frozen=True)
class _Vectors:
    """How vectors cover the source. Each accumulator absorbs `steps` of them."""

    along_runs: bool
    lanes: int
    ragged: bool
    run_length: int
    slots: int
    steps: int


@dataclass(frozen=True)
class _Grid:
    """How work-groups cover the outputs and the steps."""

    tiles: int
    split_steps: int
    group_size: tuple[int, int] = (1, 1)
    steps_in_flight: int = 0
    row_outputs: int = 1
    tile_outputs: int = 1
    ahead: int = 0
    turn_steps: int = 0


def reduce(
    builder: Builder,
    kernel: str,
    problem: Problem,
    arguments: Callable[[Stage], Call],
    *,
    fields: int,
    nbytes: int,
    in_order: bool = False,
) -> None:
    """Appends the launches of one reduction whose accumulators save `fields` values.

    `arguments` gives what follows the shared part of each launch. A kernel that needs its
    elements' positions asks for them `in_order`.
    """
    outputs = problem.kept.size
    repeats = 1 if in_order else _repeats(builder, problem)
    stage = _widened(problem, repeats)
    while True:
        vectors = (_cpu_vectors if builder.is_cpu else _gpu_vectors)(builder, stage)
        grid = (
            _cpu_grid(builder, stage, vectors)
            if builder.is_cpu
            else _gpu_grid(builder, stage, vectors, fields)
        )
        splits = max(ceil_div(grid.turn_steps or vectors.steps, grid.split_steps), 1)
        parts = splits * repeats
        partials = None
        if parts > 1 or stage.groups:
            partials = builder.scratch(MemoryDesc((fields, parts, outputs), F32))
        own = arguments(Stage(1 if vectors.along_runs else vectors.lanes, repeats))
        shared = _shared_arguments(builder, stage, vectors, grid, splits, partials)
        builder.launch(kernel, shared + own, grid.tiles * splits, grid.group_size, nbytes)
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
    vectors: _Vectors,
    grid: _Grid,
    splits: int,
    partials: Operand | None,
) -> Call:
    kept, reduced = problem.kept, problem.reduced

    def form_of(view: View, has_lanes: bool) -> int:
        side_by_side = has_lanes and view.step == 1
        return form(view, Access.RUN if side_by_side else Access.STRIDED, problem.source.dtype)

    constants = {
        "LANES": vectors.lanes,
        "KEPT": form_of(kept, not vectors.along_runs),
        "REDUCED": form_of(reduced, vectors.along_runs),
        "ALONG_RUNS": vectors.along_runs,
        "RAGGED": vectors.ragged,
        "MERGING": problem.merging,
        "SPLIT": partials is not None,
        "STEP_BY_STEP": builder.is_cpu and not vectors.along_runs and _has_adjacent_rows(problem),
        "STREAMS": _streams(builder, problem, vectors),
        "STEPS_IN_FLIGHT": grid.steps_in_flight,
    }
    fields = (
        *kept.fields(),
        *reduced.fields(),
        *(reduced if vectors.along_runs else kept).fields(grid.ahead),
        *(
            kept.size,
            vectors.steps,
            grid.split_steps,
            splits,
            grid.turn_steps,
            *axis_fields(grid.tiles),
        ),
        *(vectors.run_length, *axis_fields(vectors.slots), grid.row_outputs),
        *(*axis_fields(ceil_div(grid.row_outputs, grid.tile_outputs)), grid.tile_outputs),
        kept.size * reduced.size,
    )
    merged = problem.source.pointer if problem.merging else None
    return Call(constants, fields, (partials.pointer if partials else None, merged))


def _streams(builder: Builder, problem: Problem, vectors: _Vectors) -> bool:
    """Whether all vectors of the written tensor are whole and aligned, and it is large."""
    kept, reduced = problem.kept, problem.reduced
    along, other = (reduced, kept) if vectors.along_runs else (kept, reduced)
    if problem.written is None or vectors.ragged or along.step != 1:
        return False
    return builder.streams(problem.written, (*along.jumps, other.step, *other.jumps))


def _repeats(builder: Builder, problem: Problem) -> int:
    """How many rows of a dense matrix to take as one, so that whole vectors tile a row."""
    kept, reduced = problem.kept, problem.reduced
    if kept.step != 1 or kept.terms or reduced.step != kept.size or reduced.terms:
        return 1
    lanes = min(builder.full_lanes(problem.source), problem.max_lanes)
    repeats = math.gcd(lanes // math.gcd(lanes, kept.size), reduced.size)
    # The partial results must stay small beside the source.
    return repeats if reduced.size >= CPU_FEWEST_STEPS * repeats else 1


def _widened(problem: Problem, repeats: int) -> Problem:
    if repeats == 1:
        return problem
    row = problem.kept.size * repeats
    rows = View.of([(problem.reduced.size // repeats, row)])
    return replace(problem, kept=View.of([(row, 1)]), reduced=rows, output_stretch=row)


def _gpu_vectors(builder: Builder, problem: Problem) -> _Vectors:
    kept, reduced = problem.kept, problem.reduced
    count = reduced.size
    full = 1 if problem.merging else min(builder.full_lanes(problem.source), problem.max_lanes)

    def lanes_along(view: View, other: View, *extents: int) -> int:
        aligned = builder.aligned_lanes(problem.source, (*view.jumps, other.step, *other.jumps))
        return math.gcd(full, aligned, view.stretch, *extents) if view.step == 1 else 1

    if count == 0 or not 0 < reduced.step < (kept.step or math.inf):
        return _Vectors(
            False, lanes_along(kept, reduced, problem.output_stretch), False, 1, 1, count
        )
    lanes, run = lanes_along(reduced, kept), reduced.stretch
    can_mask = reduced.step == 1 and builder.aligned_lanes(problem.source, ()) >= full
    if lanes < full and run >= 2 * full and can_mask:
        slots = ceil_div(run + full - 1, full)
        return _Vectors(True, full, True, run, slots, count // run * slots)
    return _Vectors(True, lanes, False, 1, 1, count // lanes)


def _gpu_grid(builder: Builder, problem: Problem, vectors: _Vectors, fields: int) -> _Grid:
    if grid := _one_wave(builder, problem, vectors):
        return grid
    steps = max(vectors.steps, 1)
    teams = problem.kept.size // (1 if vectors.along_runs else vectors.lanes)
    # Larger accumulators leave room for fewer work-items, and cost more to merge.
    weight = 1 if problem.merging else fields
    resident = builder.compute_units * RESIDENT_ITEMS // weight
    even_share = max(teams * steps // resident, GPU_FEWEST_STEPS)
    members = power_of_two_above(ceil_div(steps, min(even_share, GPU_USUAL_STEPS * min(weight, 2))))
    if vectors.along_runs:
        # A few neighbours must share a run, or they would read parts of cache lines.
        sharers = min(power_of_two_below(2 * steps // 3), GPU_SHARERS)
        members = min(max(members, sharers), GROUP_SIZE)
        across = GROUP_SIZE // members
    else:
        across = _teams_across(builder, problem, vectors, GROUP_SIZE // members, min(weight, 2))
        members = min(members, GROUP_SIZE // across)

    depth = ceil_div(steps, members)
    fills_device = problem.merging or 2 * teams * members >= resident
    if depth > (GPU_MOST_STEPS if fills_device else min(4 * even_share, GPU_MOST_STEPS)):
        depth = even_part(depth, min(even_share, GPU_SPLIT_STEPS))
    is_scalar = vectors.lanes == 1 and not problem.merging
    in_flight = even_part(depth, GPU_STEPS_IN_FLIGHT * (2 if is_scalar else 1))
    group_size = (members, across) if vectors.along_runs else (across, members)
    return _Grid(
        ceil_div(teams, across), members * round_up(depth, in_flight), group_size, in_flight
    )


def _one_wave(builder: Builder, problem: Problem, vectors: _Vectors) -> _Grid | None:
    """Work-groups that are all resident at once, and whose splits take turns.

    They go through the source together from start to end, so its end is left in the cache.
    """
    # Other vectors take more registers, which leave room for fewer work-groups.
    if not problem.reread or vectors.along_runs or vectors.lanes * F32.itemsize != ALIGNMENT:
        return None
    teams, groups = problem.kept.size // vectors.lanes, builder.compute_units * GPU_WAVE_GROUPS
    depth = teams * vectors.steps // (groups * GROUP_SIZE)
    across = _teams_across(builder, problem, vectors, 1, 1)
    tiles, members = ceil_div(teams, across), GROUP_SIZE // across
    if not GPU_WAVE_STEPS <= depth <= GPU_MOST_STEPS or tiles > groups // 4:
        return None
    turn = members * GPU_WAVE_IN_FLIGHT
    return _Grid(
        tiles, turn, (across, members), GPU_WAVE_IN_FLIGHT, turn_steps=groups // tiles * turn
    )


def _teams_across(
    builder: Builder, problem: Problem, vectors: _Vectors, at_least: int, weight: int
) -> int:
    """The vectors of outputs in one work-group: a whole row of them, if that is about enough."""
    teams, row = problem.kept.size // vectors.lanes, problem.kept.stretch // vectors.lanes
    wanted = GPU_TEAMS_ACROSS // weight
    if problem.merging:
        # Partial results are few, so spreading them over the device beats reading long rows.
        spread = power_of_two_below(teams // builder.compute_units)
        wanted = min(max(spread, GPU_MERGING_TEAMS_ACROSS), wanted)
    across = max(at_least, wanted)
    fits = row < 2 * across and row <= GROUP_SIZE and (row == teams or 2 * row > across)
    return row if fits else across


def _has_adjacent_rows(problem: Problem) -> bool:
    """Whether a CPU's tile of several vectors of outputs covers rows that follow one another."""
    row = math.gcd(problem.kept.stretch, problem.output_stretch)
    fits = CPU_WIDTH < row <= CPU_WIDTH * CPU_TILE_VECTORS
    return fits and problem.kept.step == 1 and problem.reduced.step == row


def _cpu_vectors(builder: Builder, problem: Problem) -> _Vectors:
    reduced = problem.reduced
    run = reduced.stretch
    if reduced.step == 1 and min(run, problem.max_lanes) >= CPU_WIDTH:
        slots = ceil_div(run, CPU_WIDTH)
        steps = reduced.size // run * slots
        return _Vectors(True, CPU_WIDTH, run % CPU_WIDTH != 0, run, slots, steps)
    row = math.gcd(problem.kept.stretch, problem.output_stretch)
    lanes = min(row, problem.max_lanes) if problem.gathers or problem.kept.step == 1 else 1
    if row > lanes and not _has_adjacent_rows(problem):
        rows = CPU_ROWS_PER_PASS * max(PREFETCH_BYTES // (16 * row), 1)
        run = math.gcd(rows, *reduced.pitches)
    return _Vectors(False, lanes, row % lanes != 0, max(run, 1), max(run, 1), reduced.size)


def _cpu_grid(builder: Builder, problem: Problem, vectors: _Vectors) -> _Grid:
    kept, reduced = problem.kept, problem.reduced
    ahead = PREFETCH_BYTES // problem.source.dtype.itemsize
    if vectors.along_runs:
        row = problem.output_stretch
        tile = min(row, CPU_WIDTH) if vectors.slots <= CPU_MOST_STEPS else 1
        accumulators = tile
        if reduced.terms and tile * vectors.run_length < 4 * ahead:
            ahead = vectors.run_length + reduced.jumps[0]
    else:
        row = math.gcd(kept.stretch, problem.output_stretch)
        accumulators = even_part(ceil_div(row, vectors.lanes), CPU_TILE_VECTORS)
        tile = accumulators * vectors.lanes
        if accumulators > 1 or reduced.step > ahead:
            ahead = max(ahead, reduced.step * min(vectors.run_length, CPU_ROWS_PER_PASS))

    tiles = kept.size // row * ceil_div(row, tile)
    shared_out = ceil_div(vectors.steps * tiles, 8 * builder.compute_units)
    limit = min(max(shared_out, CPU_FEWEST_STEPS), CPU_MOST_STEPS)
    # Whole runs keep a tile's reads in one piece.
    limit = limit // vectors.slots * vectors.slots or even_part(vectors.slots, limit)
    if vectors.along_runs:
        # With one long run in each split, the work-items go through the source in order.
        follows = kept.step == vectors.run_length and vectors.slots <= CPU_MOST_STEPS
        limit = vectors.slots if follows and vectors.slots >= CPU_LONG_RUN_STEPS else limit
        in_order = (follows and limit == vectors.slots) or (tiles == 1 and not reduced.terms)
    else:
        is_long = tiles == 1 or limit >= vectors.steps or limit * row >= CPU_LONG_PIECE
        in_order = is_long and _has_adjacent_rows(problem)
    if in_order:
        ahead = builder.ahead(problem.source, problem.reads)
    return _Grid(tiles, limit, row_outputs=row, tile_outputs=tile, ahead=ahead)
