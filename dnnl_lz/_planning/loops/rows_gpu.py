"""How the GPU schedule covers a set of rows to rewrite."""

from __future__ import annotations

import math
from dataclasses import replace

from ...dtypes import F32
from ..core.builder import GPU_WIDTH, GROUP_SIZE, MOST_REGISTERS, UNIT_REGISTERS, WARP, Builder
from ..core.contracts import limit
from ..core.space import View, ceil_div, even_part, power_of_two_above, power_of_two_below, round_up
from .rows_problem import MOST_SUMMED_ROWS, Grid, RowProblem, Vectors

# The registers of a work-item that holds whole vectors.
GPU_REGISTERS = 64
GPU_SHARERS = 4
GPU_SMALLEST_GROUP = 128
# Rows that leave the device this empty are spread out, as a work-item takes its vectors in turn.
GPU_SPREAD_VECTORS = 2
GPU_SPREAD_ITEMS = 512
# A split has about so many chunks of so many vectors; rows of more chunks than the last are split.
GPU_SPLIT_VECTORS = 4
GPU_SPLIT_CHUNKS = 4
GPU_MOST_CHUNKS = 32
GPU_TEAMS_ACROSS = 16
# Twice as many teams lie side by side if their vectors are no longer.
GPU_NARROW_BYTES = 4
# Teams past the first size are clusters, which fit their rows better and leave a unit several
# work-groups. Small or 16-bit tensors and the norms' forward passes gain less from that, and wait
# for the second size.
GPU_CLUSTERED_MEMBERS = 128, 512
GPU_CLUSTER_GROUP = 128
# The share of the units that clusters of large work-groups must reach, to beat a second launch.
GPU_CLUSTER_BUSY = 0.25
# Rows past this length sum their columns in clusters, if each of those gets so many rows.
GPU_SUMMED_LENGTH = 8192
GPU_CLUSTER_ROWS = 8
# Clusters cannot fill every unit, and one that had to wait for room would double the time.
GPU_CLUSTER_SHARE = 0.85
# The columns whose sums a work-item keeps, and the work-items of such a launch on each unit.
GPU_MOST_COLUMNS, GPU_FEW_COLUMNS = 24, 16
GPU_COLUMN_ITEMS = 512
# Each held vector takes so many registers beside its sums. Past the second, fewer work-items fit.
GPU_HELD_WORDS, GPU_LIGHT_WORDS = 16, 80
GPU_HEAVY_ITEMS = 384
GPU_REGISTER_STEP = 8


def gpu_vectors(builder: Builder, problem: RowProblem) -> Vectors:
    """The vectors, whose lanes follow memory where they can."""
    kept, reduced = problem.kept, problem.reduced
    length, full = reduced.size, builder.full_lanes(*problem.tensors)

    def aligned(*strides: int) -> int:
        return math.gcd(full, *(builder.aligned_lanes(t, strides) for t in problem.tensors))

    def lanes_along(view: View, other: View, stretch: int) -> int:
        lanes = math.gcd(aligned(*view.jumps, other.step, *other.jumps), stretch)
        return lanes if view.step == 1 else 1

    if not 0 < reduced.step < (kept.step or math.inf):
        return Vectors(False, lanes_along(kept, reduced, problem.row_stretch), length)
    lanes = lanes_along(reduced, kept, reduced.stretch)
    if lanes == full or reduced.step != 1 or reduced.terms or aligned() < full:
        return Vectors(True, lanes, length // lanes)
    return Vectors(True, full, ceil_div(length + full - 1, full), ragged=True)


def registers_for(items: int) -> int:
    """The most that each work-item can have, if a compute unit is to hold so many."""
    return min(UNIT_REGISTERS // items // GPU_REGISTER_STEP * GPU_REGISTER_STEP, MOST_REGISTERS)


def _team_grid(
    problem: RowProblem, vectors: Vectors, members: int, held: int, group_size: int, band: int = 1
) -> Grid:
    """Teams that each take `band` whole rows."""
    rows = group_size // members * band * vectors.row_lanes
    # The boxes through which a team merges, which sub-groups may share.
    by_warp = 2 * WARP * limit(problem.kernel, "FIELDS")
    boxes = max(group_size * vectors.row_lanes * (members > 1) * problem.fields, by_warp)
    registers = min(
        UNIT_REGISTERS // group_size, GPU_REGISTERS if vectors.along else MOST_REGISTERS
    )
    return Grid(
        ceil_div(problem.kept.size, rows),
        band,
        vectors.steps,
        group_size=group_size,
        local_floats=boxes,
        constants={"MEMBERS": members, "HELD": held, "REGISTERS": registers},
    )


def summing_grid(builder: Builder, problem: RowProblem, vectors: Vectors) -> Grid | None:
    """Few work-groups, which keep the sums of their columns in registers."""
    if not problem.column_fields or not vectors.along or (vectors.ragged and problem.kept.terms):
        return None
    if clustered := _summing_clusters(builder, problem, vectors):
        return clustered
    largest = min(builder.target.group_limit, GPU_COLUMN_ITEMS)
    # The GPUs with small work-groups are Intel's, whose work-items have fewer registers too.
    is_roomy = largest == GPU_COLUMN_ITEMS
    columns = GPU_MOST_COLUMNS if is_roomy else GPU_FEW_COLUMNS
    most = min(columns // vectors.lanes, builder.limit(problem.kernel, "MAX_HELD"))
    members = power_of_two_above(ceil_div(vectors.steps, most if is_roomy else most // 2))
    members = min(members, largest)
    held = ceil_div(vectors.steps, members)
    words = held * (vectors.lanes * problem.column_fields + GPU_HELD_WORDS + 2 * vectors.ragged)
    is_heavy = is_roomy and words > GPU_LIGHT_WORDS
    if held > most or (is_heavy and members == largest and held * vectors.lanes > GPU_FEW_COLUMNS):
        return None
    # One such team would have a compute unit to itself, and too many masks to keep it busy.
    if is_heavy and vectors.ragged and vectors.lanes == GPU_WIDTH and members > GPU_SMALLEST_GROUP:
        return None
    group_size = max(members, GPU_SMALLEST_GROUP if is_roomy else GROUP_SIZE)
    items = max(GPU_HEAVY_ITEMS // group_size, 1) * group_size if is_heavy else GPU_COLUMN_ITEMS
    turns = ceil_div(problem.kept.size, builder.target.compute_units * items // members)
    band = even_part(turns, MOST_SUMMED_ROWS)
    grid = _team_grid(problem, vectors, members, held, group_size, band)
    return replace(
        grid,
        bands=round_up(grid.bands, _period(vectors)),
        sums_columns=True,
        local_floats=max(grid.local_floats, group_size * vectors.lanes),
        constants={**grid.constants, "REGISTERS": registers_for(items)},
    )


def _clusters(
    builder: Builder, problem: RowProblem, vectors: Vectors, most: int, largest: int
) -> Grid | None:
    """Teams of several work-groups of up to `largest` items, each holding up to `most` vectors."""
    limits = builder.contract(problem.kernel).limits
    is_full = vectors.along and vectors.lanes == builder.full_lanes(*problem.tensors)
    if "MAX_CLUSTER" not in limits or not is_full or not problem.fields:
        return None
    members, most_groups = ceil_div(vectors.steps, most), int(limits["MAX_CLUSTER"])
    size = min(max(power_of_two_above(ceil_div(members, most_groups)), GPU_CLUSTER_GROUP), largest)
    groups = min(ceil_div(members, size), most_groups)
    if groups == 1:
        return None
    depth = ceil_div(vectors.steps, groups * size)
    grid = _team_grid(problem, vectors, size, even_part(depth, most), size)
    constants = {**grid.constants, "MEMBERS": groups * size, "CLUSTER": groups}
    return replace(
        grid,
        local_floats=int(size * limits["FIELDS"] + 2 * limits["MAILBOX_FLOATS"]),
        constants=constants | ({"LONG_ROWS": True} if depth > most else {}),
        cluster=groups,
    )


def _summing_clusters(builder: Builder, problem: RowProblem, vectors: Vectors) -> Grid | None:
    """As many clusters as the device holds at once."""
    most = min(GPU_FEW_COLUMNS // vectors.lanes, builder.limit(problem.kernel, "MAX_HELD"))
    grid = _clusters(builder, problem, vectors, most, GPU_COLUMN_ITEMS)
    if grid is None or grid.has_long_rows or problem.reduced.size <= GPU_SUMMED_LENGTH:
        return None
    groups = int(
        builder.target.compute_units * (GPU_COLUMN_ITEMS // grid.group_size) * GPU_CLUSTER_SHARE
    )
    period = _period(vectors)
    bands = max(groups // grid.cluster // period, 1) * period
    band = even_part(ceil_div(problem.kept.size, bands), MOST_SUMMED_ROWS)
    if band < GPU_CLUSTER_ROWS:
        return None
    return replace(
        grid,
        bands=round_up(ceil_div(problem.kept.size, band), period),
        band=band,
        sums_columns=True,
        constants={**grid.constants, "REGISTERS": registers_for(GPU_COLUMN_ITEMS)},
    )


def _period(vectors: Vectors) -> int:
    """Ragged rows go to the work-groups that sum them by where they start within a vector."""
    return vectors.lanes if vectors.ragged else 1


def _holding_clusters(builder: Builder, problem: RowProblem, vectors: Vectors) -> Grid | None:
    """A cluster for each row, unless that is short, or better split over the whole device."""
    most = builder.limit(problem.kernel, "MAX_HELD")
    is_norm = len(problem.sources) == 1 and problem.other_bytes > 0
    gains_less = is_norm or vectors.lanes == GPU_WIDTH or not builder.is_large(problem.dst)
    if vectors.steps <= most * GPU_CLUSTERED_MEMBERS[gains_less]:
        return None
    grid = _clusters(builder, problem, vectors, most, builder.target.group_limit)
    if grid is None or grid.group_size <= GROUP_SIZE:
        return grid
    # Such a work-group has a compute unit to itself, which then idles while the halves are summed.
    if is_norm and vectors.lanes == GPU_WIDTH and grid.group_size >= builder.target.group_limit:
        return None
    share = 1 if grid.has_long_rows else GPU_CLUSTER_BUSY
    is_busy = grid.bands * grid.cluster >= builder.target.compute_units * share
    held = grid.cluster * grid.group_size * most
    return grid if is_busy and vectors.steps <= held * GPU_MOST_CHUNKS else None


def _tall_teams(builder: Builder, problem: RowProblem, vectors: Vectors) -> tuple[int, int] | None:
    """The members and the size of a larger work-group, which reads less of its rows twice."""
    target, most = builder.target, builder.limit(problem.kernel, "MAX_HELD")
    boxes = target.local_memory // (vectors.lanes * max(problem.fields, 1) * F32.itemsize)
    size = GPU_TEAMS_ACROSS * power_of_two_above(ceil_div(vectors.steps, most))
    size = min(size, power_of_two_below(min(target.group_limit, boxes)))
    is_busy = problem.kept.size >= target.compute_units * GPU_TEAMS_ACROSS * vectors.lanes
    members = size // GPU_TEAMS_ACROSS
    is_whole = problem.fields and vectors.steps <= members * most * GPU_MOST_CHUNKS
    pays = size > GROUP_SIZE and is_busy and is_whole and not problem.other_bytes
    return (members, size) if pays else None


def gpu_grid(builder: Builder, problem: RowProblem, vectors: Vectors) -> Grid:
    """The smallest teams that hold a row. Longer rows take several chunks, or are split."""
    if clustered := _holding_clusters(builder, problem, vectors):
        return clustered
    steps, sources = vectors.steps, len(problem.sources)
    most = builder.limit(problem.kernel, "MAX_HELD")
    members = power_of_two_above(ceil_div(steps, most))
    if vectors.along:
        # A few neighbours must share a row, or they would read parts of cache lines.
        members = max(members, min(power_of_two_below(steps), GPU_SHARERS))
        spread = min(power_of_two_above(ceil_div(steps, GPU_SPREAD_VECTORS)), GROUP_SIZE)
        if problem.kept.size * spread <= builder.target.compute_units * GPU_SPREAD_ITEMS:
            members = max(members, spread)
        members = min(members, builder.target.group_limit)
        group_size = max(members, GPU_SMALLEST_GROUP)
    else:
        is_narrow = vectors.lanes * problem.dst.dtype.itemsize <= GPU_NARROW_BYTES
        across = GPU_TEAMS_ACROSS * (1 + is_narrow)
        across = min(across, power_of_two_above(problem.kept.size // vectors.lanes))
        members, group_size = min(members, GROUP_SIZE // across), GROUP_SIZE
        if steps > members * most and builder.is_large(problem.dst):
            members, group_size = _tall_teams(builder, problem, vectors) or (members, group_size)

    depth = ceil_div(steps, members)
    grid = _team_grid(problem, vectors, members, even_part(depth, most), group_size)
    if depth <= most:
        return grid
    if (
        depth > most * GPU_MOST_CHUNKS
        or grid.bands < builder.target.compute_units
        or not problem.fields
    ):
        members = min(members, GROUP_SIZE)
        held = min(GPU_SPLIT_VECTORS // sources, most)
        grid = _team_grid(problem, vectors, members, held, GROUP_SIZE)
        spread = ceil_div(steps * grid.bands, members * held * 8 * builder.target.compute_units)
        # The second launch merges all of a row's splits in every one of them.
        chunks = max(min(spread, GPU_SPLIT_CHUNKS), math.isqrt(steps // (members * held)) // 4)
        grid = replace(grid, split_steps=members * held * chunks)
    return replace(grid, constants={**grid.constants, "LONG_ROWS": True})
