"""How the GPU schedule covers rows in tiles of local memory; see spirv/loops/gpu/row_tile.h."""

from __future__ import annotations

import math
from dataclasses import dataclass

from ..._base.checks import INT32_MAX
from ...dtypes import F32
from ..core.boxes import Box
from ..core.builder import GPU_WIDTH, GROUP_SIZE, RESIDENT_ITEMS, WARP, Builder
from ..core.space import (
    axes_of,
    ceil_div,
    even_part,
    power_of_two_above,
    power_of_two_below,
    round_up,
)
from .rows_gpu import (
    GPU_COLUMN_ITEMS,
    GPU_FEW_COLUMNS,
    GPU_REGISTERS,
    GPU_SMALLEST_GROUP,
    GPU_SPREAD_ITEMS,
    registers_for,
)
from .rows_problem import MOST_SUMMED_ROWS, Grid, RowProblem, Vectors

# The longest rows that are tiled if they are no whole vectors, with one source and with two.
TILED_LENGTHS = 256, 96
# Rows of so many vectors of 16-bit values would leave many of a plain team's members idle.
TILED_STEPS = 3, 5, 7
# A tile takes longer than it saves unless each compute unit gets so many bytes, and so many rows.
UNIT_BYTES, UNIT_ROWS = 6 << 10, 96
# Rows up to the first size sum their columns only in tensors from the second. Adding up their many
# teams' sums takes longer than another pass over less.
SHORT_ROW_BYTES, SUMMED_BYTES = 128, 16 << 20
# With fewer aligned lanes than these, a vector's lanes move one by one.
FEWEST_LANES = 4
# Of all sources, the values that a work-item holds of short rows, and across planes.
HELD_VALUES = 40, 32
# What it takes of short rows: as a rule, and at most.
ITEM_VALUES, ITEM_BYTES = 32, 128
# A tile across planes has the first size, and grows up to the second for the second number of
# pixels. With fewer than the first, its pieces of memory would be too short.
PLANE_BYTES = 20 << 10, 50 << 10
PLANE_PIXELS = 64, 128
PLANE_ITEMS = 512
# From so many planes on, with one source and with two, rows across them stay in global memory.
STRIDED_LENGTHS = 160, 12
# The values that a work-item then holds of all sources.
STRIDED_VALUES = 64
# By an element's size, the teams of a work-group: with one source at least, and as a rule at most.
STRIDED_TEAMS = {2: (16, 32), 4: (32, 64)}
# With one source, parts of vectors across rows are slower too between these lengths.
STRIDED_VECTOR_LENGTHS = 256, 512


@dataclass(frozen=True)
class _Tiling:
    """`teams` of `members` take the rows of a `box`, in `turns`."""

    vectors: Vectors
    box: Box
    teams: int
    members: int

    @property
    def turns(self) -> int:
        return ceil_div(self.box.images * self.box.columns, self.teams)


def tiled_layout(
    builder: Builder, problem: RowProblem, plain: Vectors
) -> tuple[Vectors, Grid] | None:
    """The vectors and the grid, if tiles are better than the `plain` vectors."""
    if _strides(builder, problem, plain):
        return _strided_layout(builder, problem)
    if problem.reduced.terms or not all(map(builder.is_aligned, problem.tensors)):
        return None
    tiling = (_short_rows if plain.along else _planes)(builder, problem, plain)
    if tiling is None:
        return None
    grid = _grid(builder, problem, tiling)
    fits = grid.local_floats * F32.itemsize <= builder.target.local_memory
    return (tiling.vectors, grid) if fits else None


def _strides(builder: Builder, problem: RowProblem, plain: Vectors) -> bool:
    """Whether single elements of long rows across planes would leave too few loads in flight."""
    length, sources = problem.reduced.size, len(problem.sources)
    is_across = not plain.along and problem.kept.step == 1 and not problem.reduced.terms
    # An Intel GPU lacks the registers.
    can = problem.can_stride and builder.target.architecture != "xe"
    if not (
        is_across and can and builder.is_large(problem.dst) and problem.reduced.step <= INT32_MAX
    ):
        return False
    # Fewer rows are better split over the device.
    if problem.kept.size < builder.target.compute_units * WARP:
        return False
    if plain.lanes == 1:
        return length >= STRIDED_LENGTHS[sources - 1]
    low, high = STRIDED_VECTOR_LENGTHS
    return (
        sources == 1 and plain.lanes < builder.full_lanes(*problem.tensors) and low < length <= high
    )


def _strided_layout(builder: Builder, problem: RowProblem) -> tuple[Vectors, Grid]:
    """Teams that hold their rows, if there can be enough of them side by side."""
    vectors, sources = _lane_by_lane(problem.reduced.size), len(problem.sources)
    most = STRIDED_VALUES // sources // vectors.lanes
    items, members = min(builder.target.group_limit, PLANE_ITEMS), ceil_div(vectors.steps, most)
    fewest, widest = STRIDED_TEAMS[problem.dst.dtype.itemsize]
    teams = min(max(power_of_two_below(items // members), fewest if sources == 1 else WARP), widest)
    teams = max(teams, power_of_two_above(ceil_div(GPU_SMALLEST_GROUP, members)))
    members = min(members, items // teams)
    depth = ceil_div(vectors.steps, members)
    constants: dict[str, int | str] = {
        "MEMBERS": members,
        "HELD": even_part(depth, most),
        "TILE_TEAMS": teams,
        "STRIDES": True,
        "LANE_STEP": problem.reduced.step,
        "REGISTERS": registers_for(PLANE_ITEMS),
        **({"LONG_ROWS": True} if depth > most else {}),
    }
    size, bands = teams * members, ceil_div(problem.kept.size, teams)
    return vectors, Grid(
        bands,
        1,
        vectors.steps,
        group_size=size,
        local_floats=size * problem.fields,
        constants=constants,
    )


def _lane_by_lane(length: int) -> Vectors:
    lanes = min(power_of_two_above(length), GPU_WIDTH)
    return Vectors(True, lanes, ceil_div(length, lanes), ragged=True, tiled=True)


def _row_bytes(problem: RowProblem) -> int:
    return problem.reduced.size * sum(source.dtype.itemsize for source in problem.sources)


def _sums_columns(problem: RowProblem) -> bool:
    is_short = problem.reduced.size * problem.dst.dtype.itemsize <= SHORT_ROW_BYTES
    return problem.column_fields > 0 and (not is_short or problem.dst.nbytes >= SUMMED_BYTES)


def _most_held(builder: Builder, problem: RowProblem, vectors: Vectors) -> int:
    elements = HELD_VALUES[problem.reduced.step > 1] // len(problem.sources)
    if _sums_columns(problem):
        # Intel's work-items have fewer registers.
        elements = GPU_FEW_COLUMNS if builder.target.capability else GPU_WIDTH
    return min(elements // vectors.lanes, builder.limit(problem.kernel, "MAX_HELD"))


def _short_rows(builder: Builder, problem: RowProblem, plain: Vectors) -> _Tiling | None:
    kept, length = problem.kept, problem.reduced.size
    if problem.reduced.step != 1 or kept.step != length or kept.terms:
        return None
    full = builder.full_lanes(*problem.tensors)
    if length % full == 0:
        pays = len(problem.sources) == 1 and full == GPU_WIDTH and length // full in TILED_STEPS
        pays = pays and builder.is_large(problem.dst)
    else:
        pays = length <= TILED_LENGTHS[len(problem.sources) - 1]
    units, row_bytes = builder.target.compute_units, _row_bytes(problem)
    is_ample = problem.dst.nbytes >= units * max(UNIT_BYTES, UNIT_ROWS * row_bytes)
    if not (pays and (is_ample or problem.column_fields)):
        return None
    lanes = math.gcd(length, full)
    is_whole = lanes >= FEWEST_LANES
    vectors = (
        Vectors(True, lanes, length // lanes, tiled=True) if is_whole else _lane_by_lane(length)
    )
    members = ceil_div(vectors.steps, _most_held(builder, problem, vectors))
    if members * WARP > min(builder.target.group_limit, GPU_COLUMN_ITEMS):
        return None
    teams = max(power_of_two_below(GPU_SMALLEST_GROUP // members), WARP)
    # Longer work leaves fewer work-items, which must still fill the device.
    items = kept.size * members // units
    usual = min(ITEM_VALUES // len(problem.sources) * members // length, items // GPU_SPREAD_ITEMS)
    turns = max(min(ITEM_BYTES * members // row_bytes, items // RESIDENT_ITEMS), usual, 1)
    box = Box(problem.tensors, length, 1, length, 1, teams * turns)
    return _Tiling(vectors, box, teams, members)


def _planes(builder: Builder, problem: RowProblem, plain: Vectors) -> _Tiling | None:
    kept, length, plane = problem.kept, problem.reduced.size, problem.reduced.step
    jumps = () if kept.size == plane else ((plane, (length - 1) * plane),)
    is_dense = kept.step == 1 and kept.terms == jumps and length > 1 and plane > 1
    # The kernel does not number such rows, so they can have no operands of their own.
    is_bare = not (problem.other_bytes or problem.column_fields)
    if not (is_dense and is_bare and builder.is_large(problem.dst) and plain.lanes == 1):
        return None
    vectors, row_bytes = _lane_by_lane(length), _row_bytes(problem)
    least, most = (min(size, builder.target.local_memory * 3 // 4) for size in PLANE_BYTES)
    rows = max(least // row_bytes, min(PLANE_PIXELS[1], most // row_bytes))
    if rows < PLANE_PIXELS[0]:
        return None
    items = PLANE_ITEMS if rows * row_bytes > 2 * least else GROUP_SIZE
    items = min(items, builder.target.group_limit)
    members = ceil_div(vectors.steps, _most_held(builder, problem, vectors))
    teams = max(power_of_two_below(min(items // members, rows)), WARP)
    if plane <= rows:
        box = Box(problem.tensors, length, plane, length, plane, rows // plane)
    else:
        columns = min(round_up(even_part(plane, rows // teams * teams), teams), plane)
        box = Box(problem.tensors, length, plane, length, columns, cuts_rows=columns < plane)
    return _Tiling(vectors, box, teams, min(members, items // teams))


def _grid(builder: Builder, problem: RowProblem, tiling: _Tiling) -> Grid:
    vectors, box, members = tiling.vectors, tiling.box, tiling.members
    items, depth = tiling.teams * members, ceil_div(vectors.steps, members)
    held = even_part(depth, _most_held(builder, problem, vectors))
    count, across = problem.kept.size // box.width, ceil_div(box.width, box.columns)
    tiles = ceil_div(count, box.images) * across
    sums, group_tiles = _sums_columns(problem), 1
    if sums:
        resident = builder.target.compute_units * (GPU_COLUMN_ITEMS // items)
        group_tiles = even_part(ceil_div(tiles, resident), MOST_SUMMED_ROWS // tiling.turns)

    written, first, *second = box.sizes
    sources = first + sum(second)
    is_in_place = problem.dst.dtype.itemsize == problem.sources[0].dtype.itemsize
    set_bytes = sources + written * (not is_in_place)
    boxes_start = set_bytes * (1 + sums) // F32.itemsize
    boxes = items * max(problem.fields * (members > 1), vectors.lanes * sums)
    constants: dict[str, int | str] = {
        "MEMBERS": members,
        "HELD": held,
        "TILE_TEAMS": tiling.teams,
        "TILE_CUT": box.cut,
        "LANE_STEP": box.row_pitch,
        "TINY_LENGTH": box.height if members == 1 and held == depth and vectors.ragged else 0,
        "REGISTERS": registers_for(GPU_COLUMN_ITEMS) if sums else GPU_REGISTERS,
        **({"LONG_ROWS": True} if held < depth else {}),
    }
    struct = {
        "images": box.struct(),
        "count": count,
        "tile_images": box.images,
        "turns": tiling.turns,
        "group_tiles": group_tiles,
        **axes_of(tiles_across=across, tile_columns=box.columns),
        "second_start": first,
        "dst_start": 0 if is_in_place else sources,
        "set_bytes": set_bytes,
        "boxes_start": boxes_start,
    }
    return Grid(
        ceil_div(tiles, group_tiles),
        group_tiles * tiling.turns,
        vectors.steps,
        sums_columns=sums,
        group_size=items,
        local_floats=boxes_start + boxes,
        constants=constants,
        tiles=struct,
    )
