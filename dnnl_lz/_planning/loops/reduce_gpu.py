"""How the GPU schedule covers a reduction."""

from __future__ import annotations

import math

from ..._kernels.plan import ALIGNMENT
from ...dtypes import F32
from ..core.builder import GROUP_SIZE, MOST_REGISTERS, RESIDENT_ITEMS, WARP, Builder
from ..core.contracts import limit
from ..core.space import View, ceil_div, even_part, power_of_two_above, power_of_two_below, round_up
from .reduce_problem import Grid, Problem, Vectors

# The steps of a GPU work-item: at least, when there is work to spare, and before it must split.
GPU_FEWEST_STEPS = 4
GPU_USUAL_STEPS = 32
GPU_SPLIT_STEPS = 64
GPU_SHARERS = 8
# Runs that start this close together need no sharers.
GPU_UNSHARED_BYTES = 48
GPU_MERGING_TEAMS_ACROSS = 4
GPU_MOST_STEPS = 128
GPU_STEPS_IN_FLIGHT = limit("reduction", "MAX_STEPS_IN_FLIGHT")
GPU_TEAMS_ACROSS = 32
# Where columns are split, so many times fewer work-items leave less to merge, or nothing.
GPU_SPLIT_THINNING = 4
# One wave: the work-groups on each unit, and their steps at least and in flight.
GPU_WAVE_GROUPS = 4
GPU_WAVE_STEPS = 16
GPU_WAVE_IN_FLIGHT = min(3, GPU_STEPS_IN_FLIGHT)
# The limit that leaves room for four work-groups, in one wave or with large accumulators.
GPU_REGISTERS = 64
# Skewed vectors pay from so many of them across a row, and so many steps for each lane.
GPU_SKEWED_ACROSS = 4
GPU_SKEWED_STEPS = 4
# Odd runs of up to so many bytes are too little work, and so many of them make a vector.
GPU_TINY_RUN_BYTES, GPU_TINY_RUNS = 12, 4
# Shorter runs are quicker as aligned halves of vectors than as whole ones with masks.
GPU_MASKED_RUN = 2048
# Of a batch of narrow matrices with so many rows, a team reads so many bytes in one piece.
GPU_NARROW_ROWS, GPU_NARROW_BYTES = 16, 128
# A work-group that merges all outputs is cut up, if its members have more steps than these.
GPU_MERGING_STEPS = 8


def gpu_vectors(builder: Builder, problem: Problem) -> Vectors:
    """The vectors, whose lanes follow memory where they can."""
    kept, reduced = problem.kept, problem.reduced
    count = reduced.size
    full = 1 if problem.merging else min(builder.full_lanes(problem.source), problem.max_lanes)

    def lanes_along(view: View, other: View, *extents: int) -> int:
        aligned = builder.aligned_lanes(problem.source, (*view.jumps, other.step, *other.jumps))
        return math.gcd(full, aligned, view.stretch, *extents) if view.step == 1 else 1

    if count == 0 or not 0 < reduced.step < (kept.step or math.inf):
        lanes = lanes_along(kept, reduced, problem.output_stretch)
        if lanes < full and _can_skew(builder, problem, full):
            return Vectors(False, full, False, 1, 1, count, skewed=True)
        return Vectors(False, lanes, False, 1, 1, count)
    lanes, run = lanes_along(reduced, kept), reduced.stretch
    is_large = not problem.merging and builder.is_large(problem.source)
    is_tiny = lanes == 1 and kept.step * problem.source.dtype.itemsize <= GPU_TINY_RUN_BYTES
    if is_large and is_tiny and kept.step == count and problem.gathers:
        runs = math.gcd(GPU_TINY_RUNS, full, kept.stretch, problem.output_stretch)
        return Vectors(False, runs, False, 1, 1, count)
    can_mask = reduced.step == 1 and builder.aligned_lanes(problem.source, ()) >= full
    has_halves = is_large and lanes > 1 and 2 * lanes == full and run < GPU_MASKED_RUN
    if lanes < full and run >= 2 * full and can_mask and not has_halves:
        slots = ceil_div(run + full - 1, full)
        return Vectors(True, full, True, run, slots, count // run * slots)
    return Vectors(True, lanes, False, 1, 1, count // lanes)


def _can_skew(builder: Builder, problem: Problem, lanes: int) -> bool:
    kept, reduced = problem.kept, problem.reduced
    pays = kept.stretch >= GPU_SKEWED_ACROSS * lanes and reduced.size >= GPU_SKEWED_STEPS * lanes
    is_aligned = builder.aligned_lanes(problem.source, reduced.jumps) >= lanes
    return problem.skews and kept.step == 1 and pays and is_aligned


def gpu_grid(builder: Builder, problem: Problem, vectors: Vectors, fields: int) -> Grid:
    """Teams, and splits if those do not fill the device. Accumulators have `fields` values."""
    if grid := _one_wave(builder, problem, vectors):
        return grid
    grid = _grid(builder, problem, vectors, fields, 1, 1)
    is_plain = fields == 1 and not (vectors.along_runs or problem.merging)
    if is_plain and grid.split_steps < vectors.steps:
        return _grid(builder, problem, vectors, fields, GPU_SPLIT_THINNING, 2)
    return grid


def _grid(
    builder: Builder, problem: Problem, vectors: Vectors, fields: int, thinning: int, narrowing: int
) -> Grid:
    """With so many times fewer work-items than fill the device, and teams side by side."""
    steps = max(vectors.steps, 1)
    teams = problem.kept.size // (1 if vectors.along_runs else vectors.lanes)
    # Larger accumulators leave room for fewer work-items, and cost more to merge.
    weight = 1 if problem.merging else min(fields, 2) if vectors.along_runs else fields
    resident = builder.target.compute_units * RESIDENT_ITEMS // weight // thinning
    even_share = max(teams * steps // resident, GPU_FEWEST_STEPS)
    members = power_of_two_above(ceil_div(steps, min(even_share, GPU_USUAL_STEPS * min(weight, 2))))
    members, across = _group_shape(
        builder, problem, vectors, members, max(min(weight, 2), narrowing)
    )

    depth = ceil_div(steps, members)
    fills_device = problem.merging or 3 * teams * members >= 2 * resident
    # A second launch pays only for long work.
    unsplit = min(4 * even_share, max(3 * even_share // 2, GPU_USUAL_STEPS), GPU_MOST_STEPS)
    if depth > (GPU_MOST_STEPS if fills_device else unsplit):
        depth = even_part(depth, min(even_share, GPU_SPLIT_STEPS))
    is_scalar = vectors.lanes == 1 and not problem.merging
    most_in_flight = GPU_STEPS_IN_FLIGHT * (2 if is_scalar else 1)
    # Short work gains more from the work-items that fewer registers make room for.
    is_short = vectors.skewed and depth <= 2 * most_in_flight
    in_flight = even_part(depth, most_in_flight // (1 + is_short))
    group_size = (members, across) if vectors.along_runs else (across, members)
    split_steps = members * round_up(depth, in_flight)
    constants = {
        "STEPS_IN_FLIGHT": in_flight,
        "REGISTERS": GPU_REGISTERS if weight > 2 and not vectors.skewed else MOST_REGISTERS,
        "FITS_WARP": vectors.along_runs and members <= WARP,
        "SKEWS": vectors.skewed,
    }
    if vectors.skewed:
        row, strip = problem.kept.stretch, _skewed_strip(problem, vectors)
        tiles = problem.kept.size // row * ceil_div(row, strip)
        return Grid(tiles, split_steps, group_size, row, strip, constants=constants)
    return Grid(ceil_div(teams, across), split_steps, group_size, constants=constants)


def _group_shape(
    builder: Builder, problem: Problem, vectors: Vectors, members: int, weight: int
) -> tuple[int, int]:
    """The members of a team, about as many as asked for, and the teams of a work-group."""
    if vectors.along_runs:
        # A few neighbours must share a run, or they would read parts of cache lines.
        if not 0 < problem.kept.step * problem.source.dtype.itemsize <= GPU_UNSHARED_BYTES:
            members = max(members, min(power_of_two_below(2 * vectors.steps // 3), GPU_SHARERS))
        members = min(members, GROUP_SIZE)
        return members, GROUP_SIZE // members
    if vectors.skewed:
        lanes = vectors.lanes
        across = ceil_div(_skewed_strip(problem, vectors) + lanes - 1, lanes)
        return min(round_up(members, lanes), GROUP_SIZE // across // lanes * lanes), across
    across = _teams_across(builder, problem, vectors, GROUP_SIZE // members, weight)
    if narrow := _narrow_teams(builder, problem, vectors, members, across):
        return GROUP_SIZE // narrow, narrow
    if problem.merging and across >= problem.kept.size:
        across = min(across, max(GROUP_SIZE * GPU_MERGING_STEPS // vectors.steps, 1))
    return min(members, GROUP_SIZE // across), across


def _narrow_teams(
    builder: Builder, problem: Problem, vectors: Vectors, members: int, across: int
) -> int:
    """The teams of a few whole matrices, if so many `across` would read short rows of many.

    Neighbouring members then read neighbouring rows. It is 0 for other problems.
    """
    kept, source = problem.kept, problem.source
    row = kept.stretch // vectors.lanes
    is_batch = kept.step == 1 and problem.reduced.step == kept.stretch and not problem.merging
    pays = vectors.lanes > 1 and vectors.steps >= GPU_NARROW_ROWS and builder.is_large(source)
    if not (is_batch and pays and row < across):
        return 0
    rows = ceil_div(GPU_NARROW_BYTES, kept.stretch * source.dtype.itemsize)
    members = max(members, min(rows, vectors.steps // GPU_FEWEST_STEPS))
    return row * max(GROUP_SIZE // members // row, 1)


def _skewed_strip(problem: Problem, vectors: Vectors) -> int:
    """The outputs of a work-group, whose vectors must cover them at any skew."""
    return even_part(problem.kept.stretch, GROUP_SIZE - vectors.lanes + 1)


def _one_wave(builder: Builder, problem: Problem, vectors: Vectors) -> Grid | None:
    """Work-groups that are all resident at once, and whose splits take turns.

    They go through the source together from start to end, so its end is left in the cache.
    """
    # Other vectors take more registers, which leave room for fewer work-groups.
    if not problem.reread or vectors.along_runs or vectors.lanes * F32.itemsize != ALIGNMENT:
        return None
    teams, groups = (
        problem.kept.size // vectors.lanes,
        builder.target.compute_units * GPU_WAVE_GROUPS,
    )
    depth = teams * vectors.steps // (groups * GROUP_SIZE)
    across = _teams_across(builder, problem, vectors, 1, 1)
    tiles, members = ceil_div(teams, across), GROUP_SIZE // across
    if not GPU_WAVE_STEPS <= depth <= GPU_MOST_STEPS or tiles > groups // 4:
        return None
    turn = members * GPU_WAVE_IN_FLIGHT
    return Grid(
        tiles,
        turn,
        (across, members),
        turn_steps=groups // tiles * turn,
        constants={"STEPS_IN_FLIGHT": GPU_WAVE_IN_FLIGHT, "REGISTERS": GPU_REGISTERS},
    )


def _teams_across(
    builder: Builder, problem: Problem, vectors: Vectors, at_least: int, weight: int
) -> int:
    """The vectors of outputs in one work-group: a whole row of them, if that is about enough."""
    teams, row = problem.kept.size // vectors.lanes, problem.kept.stretch // vectors.lanes
    wanted = GPU_TEAMS_ACROSS // weight
    if problem.merging:
        # Partial results are few, so spreading them over the device beats reading long rows.
        spread = power_of_two_below(teams // builder.target.compute_units)
        wanted = min(max(spread, GPU_MERGING_TEAMS_ACROSS), wanted)
    across = max(at_least, wanted)
    fits = row < 2 * across and row <= GROUP_SIZE and (row == teams or 2 * row > across)
    return row if fits else across
