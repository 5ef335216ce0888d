"""How the GPU schedule covers a set of rows to rewrite."""

from __future__ import annotations

import math
from dataclasses import replace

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
# Rows up to this length are staged, in tiles.
GPU_TILED_LENGTH = 256
# Tiles cannot sum columns, which outweighs them for rows past this.
GPU_SUMMED_TILED_BYTES = 128
GPU_TILE_GROUP = 128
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
    summed = GPU_SUMMED_TILED_BYTES // problem.dst.dtype.itemsize
    longest = summed if problem.column_fields else GPU_TILED_LENGTH
    if length <= longest and kept.step == length and not kept.terms:
        lanes = min(power_of_two_above(length), GPU_WIDTH)
        return Vectors(True, lanes, ceil_div(length, lanes), ragged=True, tile_lanes=full)
    return Vectors(True, full, ceil_div(length + full - 1, full), ragged=True)


def _team_grid(
    problem: RowProblem, vectors: Vectors, members: int, held: int, group_size: int, band: int = 1
) -> Grid:
    """Teams that each take `band` whole rows."""
    rows = group_size // members * band * vectors.row_lanes
    # The boxes through which a team merges, which sub-groups may share.
    by_warp = 2 * WARP * limit(problem.kernel, "FIELDS")
    boxes = max(group_size * vectors.row_lanes * (members > 1) * problem.fields, by_warp)
    is_packed = vectors.along and not vectors.tile_lanes
    registers = min(UNIT_REGISTERS // group_size, GPU_REGISTERS if is_packed else MOST_REGISTERS)
    return Grid(
        ceil_div(problem.kept.size, rows),
        band,
        vectors.steps,
        group_size=group_size,
        local_floats=boxes,
        constants={"MEMBERS": members, "HELD": held, "REGISTERS": registers},
    )


def tiled_grid(builder: Builder, problem: RowProblem, vectors: Vectors) -> Grid:
    """Work-groups that each stage a tile of whole rows in local memory."""
    length = problem.reduced.size
    elements = builder.limit(problem.kernel, "TILE_ITEM_ELEMENTS")
    most = min(elements // GPU_WIDTH, builder.limit(problem.kernel, "MAX_HELD"))
    members = power_of_two_above(ceil_div(vectors.steps, most))
    band = max(elements // len(problem.sources) * members // length, 1)
    held = ceil_div(vectors.steps, members)
    grid = _team_grid(problem, vectors, members, held, GPU_TILE_GROUP, band)
    tiles = len(problem.sources) * GPU_TILE_GROUP // members * band * length
    tiny = length if members == 1 else 0
    constants = {**grid.constants, "TILE_LANES": vectors.tile_lanes, "TINY_LENGTH": tiny}
    return replace(grid, local_floats=tiles + grid.local_floats, constants=constants)


def summing_grid(builder: Builder, problem: RowProblem, vectors: Vectors) -> Grid | None:
    """Few work-groups, which keep the sums of their columns in registers."""
    if not problem.column_fields or not vectors.along or (vectors.ragged and problem.kept.terms):
        return None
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
    registers = min(
        UNIT_REGISTERS // items // GPU_REGISTER_STEP * GPU_REGISTER_STEP, MOST_REGISTERS
    )
    return replace(
        grid,
        # Ragged rows go to work-groups by where they start within a vector.
        bands=round_up(grid.bands, vectors.lanes if vectors.ragged else 1),
        sums_columns=True,
        local_floats=max(grid.local_floats, group_size * vectors.lanes),
        constants={**grid.constants, "REGISTERS": registers},
    )


def gpu_grid(builder: Builder, problem: RowProblem, vectors: Vectors) -> Grid:
    """The smallest teams that hold a row. Longer rows take several chunks, or are split."""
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
