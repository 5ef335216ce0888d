"""How the GPU schedule covers a reduction."""

from __future__ import annotations

import math

from ..dtypes import F32
from ..plan import ALIGNMENT
from .builder import GROUP_SIZE, RESIDENT_ITEMS, Builder
from .reduce_problem import Grid, Problem, Vectors
from .space import View, ceil_div, even_part, power_of_two_above, power_of_two_below, round_up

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


def gpu_vectors(builder: Builder, problem: Problem) -> Vectors:
    """The vectors, whose lanes follow memory where they can."""
    kept, reduced = problem.kept, problem.reduced
    count = reduced.size
    full = 1 if problem.merging else min(builder.full_lanes(problem.source), problem.max_lanes)

    def lanes_along(view: View, other: View, *extents: int) -> int:
        aligned = builder.aligned_lanes(problem.source, (*view.jumps, other.step, *other.jumps))
        return math.gcd(full, aligned, view.stretch, *extents) if view.step == 1 else 1

    if count == 0 or not 0 < reduced.step < (kept.step or math.inf):
        return Vectors(
            False, lanes_along(kept, reduced, problem.output_stretch), False, 1, 1, count
        )
    lanes, run = lanes_along(reduced, kept), reduced.stretch
    can_mask = reduced.step == 1 and builder.aligned_lanes(problem.source, ()) >= full
    if lanes < full and run >= 2 * full and can_mask:
        slots = ceil_div(run + full - 1, full)
        return Vectors(True, full, True, run, slots, count // run * slots)
    return Vectors(True, lanes, False, 1, 1, count // lanes)


def gpu_grid(builder: Builder, problem: Problem, vectors: Vectors, fields: int) -> Grid:
    """Teams, and splits if those do not fill the device. Accumulators have `fields` values."""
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
    return Grid(
        ceil_div(teams, across), members * round_up(depth, in_flight), group_size, in_flight
    )


def _one_wave(builder: Builder, problem: Problem, vectors: Vectors) -> Grid | None:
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
    return Grid(
        tiles, turn, (across, members), GPU_WAVE_IN_FLIGHT, turn_steps=groups // tiles * turn
    )


def _teams_across(
    builder: Builder, problem: Problem, vectors: Vectors, at_least: int, weight: int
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
