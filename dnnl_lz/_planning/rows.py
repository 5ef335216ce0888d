"""Launches of kernels that sum up rows and rewrite them, which spirv/common/rows.h describes."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

from ..dtypes import F32
from ..memory_desc import MemoryDesc
from ..plan import Local
from .builder import (
    CPU_WIDTH,
    GPU_WIDTH,
    GROUP_SIZE,
    PREFETCH_BYTES,
    Access,
    Builder,
    Call,
    form,
    pointer,
)
from .space import (
    Operand,
    View,
    axis_fields,
    ceil_div,
    even_part,
    power_of_two_above,
    power_of_two_below,
)

# As in spirv/common/rows.h.
_WHOLE, _SUMMARIZE_SPLITS, _FINISH_SPLITS, _REWRITE_ONLY = range(4)

_WARP = 32
# The 16-byte vectors that a work-item holds, over all sources: usually, and at most.
GPU_USUAL_VECTORS = 8
GPU_MOST_VECTORS = 8
GPU_REGISTERS = 64
GPU_SHARERS = 4
GPU_SMALLEST_GROUP = 128
GPU_SPLIT_VECTORS = 4
GPU_SPLIT_CHUNKS = 4
GPU_MOST_CHUNKS = 32
GPU_TEAMS_ACROSS = 16
# Rows up to this length are staged, in tiles of at most 32 elements a work-item.
GPU_TILED_LENGTH = 256
GPU_TILE_GROUP = 128
GPU_TILE_ELEMENTS = 32
# The columns whose sums a work-item keeps, and the work-items of such a launch on each unit.
GPU_MOST_COLUMNS = 16
GPU_COLUMN_ITEMS = 512
_UNIT_REGISTERS = 65536
_MOST_REGISTERS = 255

# As in spirv/cpu/rows_loop.h.
CPU_CHUNK_STEPS = 256
CPU_BAND_ELEMENTS = 1 << 15
CPU_FEWEST_SPLIT_STEPS = 1024
CPU_MOST_STEPS = 1 << 15
CPU_FARTHEST_PREFETCH = 2048
CPU_PREFETCH_ACROSS = 64

# The rows of one column sum: at most, for its accuracy, and at least, to keep the sums small.
MOST_SUMMED_ROWS = 256
FEWEST_SUMMED_ROWS = 64


@dataclass(frozen=True)
class RowProblem:
    """Element j of row k lies at kept(k) + reduced(j), in `dst` and in each of the `sources`.

    Per-row operands are evenly spaced within stretches of `stretch` rows. An accumulator has
    `fields` values, or none if the kernel only rewrites. The kernel offers `column_fields` sums,
    and its small operands have `other_bytes`.
    """

    dst: Operand
    sources: Sequence[Operand]
    kept: View
    reduced: View
    fields: int
    stretch: int = 0
    column_fields: int = 0
    other_bytes: int = 0

    @property
    def tensors(self) -> tuple[Operand, ...]:
        """All the full-size tensors."""
        return (self.dst, *self.sources)

    @property
    def row_stretch(self) -> int:
        """The rows that are evenly spaced in every operand."""
        return math.gcd(self.kept.stretch, self.stretch)


@dataclass(frozen=True)
class Vectors:
    """How vectors cover a row, in `steps` steps. Their `lanes` go `along` it or across rows."""

    along: bool
    lanes: int
    steps: int
    ragged: bool = False
    tile_lanes: int = 0

    @property
    def row_lanes(self) -> int:
        """The rows that one vector is in."""
        return 1 if self.along else self.lanes

    @property
    def column_lanes(self) -> int:
        """The columns that one vector is in."""
        return self.lanes if self.along else 1


@dataclass(frozen=True)
class _Grid:
    """How work-groups cover the rows: `bands` of them for each split."""

    bands: int
    band: int
    split_steps: int
    sums_columns: bool = False
    group_size: int = 1
    local_floats: int = 0
    ahead: int = 0
    constants: dict[str, int] = field(default_factory=dict)


def sums_columns(builder: Builder, problem: RowProblem) -> bool:
    """Whether `rewrite_rows` can sum the problem's column fields as it goes."""
    return _layout(builder, problem)[1].sums_columns


def rewrite_rows(
    builder: Builder, kernel: str, problem: RowProblem, arguments: Callable[[Vectors], Call]
) -> Operand | None:
    """Appends the launches. `arguments` gives what follows the shared part of each.

    Returns the column sums, if it made any, as a tensor of [field][part][column].
    """
    vectors, grid = _layout(builder, problem)
    kept, reduced = problem.kept, problem.reduced
    splits = ceil_div(vectors.steps, grid.split_steps)
    phases = [_WHOLE if problem.fields else _REWRITE_ONLY]
    partials = None
    if grid.sums_columns:
        shape = (problem.column_fields, grid.bands, reduced.size)
        partials = builder.scratch(MemoryDesc(shape, F32))
    elif splits > 1 and problem.fields:
        phases = [_SUMMARIZE_SPLITS, _FINISH_SPLITS]
        partials = builder.scratch(MemoryDesc((splits, problem.fields, kept.size), F32))

    constants = {
        "LANES": vectors.lanes,
        "KEPT": form(kept),
        "REDUCED": form(reduced, Access.RUN if reduced.step == 1 else Access.STRIDED),
        "ALONG_ROWS": vectors.along,
        "RAGGED": vectors.ragged,
        "SUMMED_COLUMNS": problem.column_fields * grid.sums_columns,
        **_forms(builder, problem, vectors, rereads="LONG_ROWS" in grid.constants),
        **grid.constants,
    }
    fields = (
        *kept.fields(),
        *reduced.fields(),
        *(reduced if vectors.along else kept).fields(grid.ahead),
        *(kept.size, reduced.size, problem.dst.span, vectors.steps, grid.split_steps),
        *(*axis_fields(splits), grid.band, grid.bands, problem.row_stretch),
        *axis_fields(ceil_div(problem.row_stretch, vectors.lanes)),
    )
    pointers = tuple(map(pointer, (partials, *problem.tensors, None)[:4]))
    call = Call(constants, fields, pointers) + arguments(vectors)
    if not builder.is_cpu:
        call += Call(pointers=(Local(4 * grid.local_floats),))
    for phase in phases:
        moved = problem.sources if phase == _SUMMARIZE_SPLITS else problem.tensors
        nbytes = sum(tensor.nbytes for tensor in moved) + problem.other_bytes
        size = (grid.group_size, 1)
        builder.launch(kernel, call + Call({"PHASE": phase}), grid.bands * splits, size, nbytes)
    return partials if grid.sums_columns else None


def _layout(builder: Builder, problem: RowProblem) -> tuple[Vectors, _Grid]:
    if builder.is_cpu:
        vectors = _cpu_vectors(problem)
        return vectors, _cpu_grid(builder, problem, vectors)
    vectors = _gpu_vectors(builder, problem)
    if vectors.tile_lanes:
        return vectors, _tiled_grid(problem, vectors)
    grid = _summing_grid(builder, problem, vectors) or _gpu_grid(builder, problem, vectors)
    return vectors, grid


def _forms(
    builder: Builder, problem: RowProblem, vectors: Vectors, *, rereads: bool
) -> dict[str, int]:
    """A GPU's lanes are always side by side, or else there is only one."""
    kept, reduced = problem.kept, problem.reduced
    along, other = (reduced, kept) if vectors.along else (kept, reduced)
    access = stored = Access.STRIDED if builder.is_cpu and along.step != 1 else Access.RUN
    strides = () if vectors.along and vectors.ragged else (*along.jumps, other.step, *other.jumps)
    if access == Access.RUN and builder.streams(problem.dst, strides):
        stored = Access.STREAMED
    if rereads:
        # What is done with must not push what will be read again out of the cache.
        access = stored = Access.STREAMED
    plain = View.of([])
    forms = {f"SRC{n}": form(plain, access, src.dtype) for n, src in enumerate(problem.sources)}
    return {"DST": form(plain, stored, problem.dst.dtype), **forms}


def _cpu_vectors(problem: RowProblem) -> Vectors:
    reduced = problem.reduced
    ragged = reduced.stretch % CPU_WIDTH != 0
    if reduced.step == 1 and reduced.size >= CPU_WIDTH // 2 and not (ragged and reduced.terms):
        return Vectors(True, CPU_WIDTH, ceil_div(reduced.size, CPU_WIDTH), ragged)
    return Vectors(False, CPU_WIDTH, reduced.size, problem.row_stretch % CPU_WIDTH != 0)


def _cpu_grid(builder: Builder, problem: RowProblem, vectors: Vectors) -> _Grid:
    count, stretch = problem.kept.size, problem.row_stretch
    turns = count // stretch * ceil_div(stretch, vectors.row_lanes)
    wanted = 4 * builder.compute_units
    shared_out = max(ceil_div(vectors.steps * turns, wanted), CPU_FEWEST_SPLIT_STEPS)
    split_steps = even_part(vectors.steps, min(shared_out, CPU_MOST_STEPS))
    summing = bool(problem.column_fields) and vectors.along and split_steps == vectors.steps
    band = min(ceil_div(CPU_BAND_ELEMENTS, split_steps * CPU_WIDTH), ceil_div(turns, wanted))
    if summing:
        band = min(max(ceil_div(turns, wanted), FEWEST_SUMMED_ROWS), MOST_SUMMED_ROWS, turns)
    near = PREFETCH_BYTES // problem.dst.dtype.itemsize
    ahead = max(min(problem.reduced.size, CPU_FARTHEST_PREFETCH), near)
    if problem.reduced.step != 1:
        ahead = CPU_PREFETCH_ACROSS
    constants = {"SHORT_ROWS": int(vectors.steps <= CPU_CHUNK_STEPS)}
    return _Grid(
        ceil_div(turns, band), band, split_steps, summing, ahead=ahead, constants=constants
    )


def _gpu_vectors(builder: Builder, problem: RowProblem) -> Vectors:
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
    if length <= GPU_TILED_LENGTH and kept.step == length and not kept.terms:
        lanes = min(power_of_two_above(length), GPU_WIDTH)
        return Vectors(True, lanes, ceil_div(length, lanes), ragged=True, tile_lanes=full)
    return Vectors(True, full, ceil_div(length + full - 1, full), ragged=True)


def _team_grid(
    problem: RowProblem, vectors: Vectors, members: int, held: int, group_size: int, band: int = 1
) -> _Grid:
    """Teams that each take `band` whole rows."""
    rows = group_size // members * band * vectors.row_lanes
    # The boxes through which a team merges, which sub-groups may share.
    boxes = max(group_size * vectors.row_lanes * (members > 1) * problem.fields, 8 * _WARP)
    is_packed = vectors.along and not vectors.tile_lanes
    registers = min(_UNIT_REGISTERS // group_size, GPU_REGISTERS if is_packed else _MOST_REGISTERS)
    return _Grid(
        ceil_div(problem.kept.size, rows),
        band,
        vectors.steps,
        group_size=group_size,
        local_floats=boxes,
        constants={"MEMBERS": members, "HELD": held, "REGISTERS": registers},
    )


def _tiled_grid(problem: RowProblem, vectors: Vectors) -> _Grid:
    length = problem.reduced.size
    members = power_of_two_above(ceil_div(vectors.steps, GPU_TILE_ELEMENTS // GPU_WIDTH))
    band = max(GPU_TILE_ELEMENTS // len(problem.sources) * members // length, 1)
    held = ceil_div(vectors.steps, members)
    grid = _team_grid(problem, vectors, members, held, GPU_TILE_GROUP, band)
    tiles = len(problem.sources) * GPU_TILE_GROUP // members * band * length
    tiny = length if members == 1 else 0
    constants = {**grid.constants, "TILE_LANES": vectors.tile_lanes, "TINY_LENGTH": tiny}
    return replace(grid, local_floats=tiles + grid.local_floats, constants=constants)


def _summing_grid(builder: Builder, problem: RowProblem, vectors: Vectors) -> _Grid | None:
    """Few work-groups, which keep the sums of their columns in registers."""
    if not problem.column_fields or not vectors.along or vectors.ragged:
        return None
    most = GPU_MOST_VECTORS // len(problem.sources)
    most = min(GPU_MOST_COLUMNS // vectors.lanes, most)
    limit = min(builder.group_limit, GPU_COLUMN_ITEMS)
    # The GPUs with small work-groups are Intel's, whose work-items have fewer registers too.
    usual = most if limit == GPU_COLUMN_ITEMS else most // 2
    members = min(power_of_two_above(ceil_div(vectors.steps, usual)), limit)
    held = ceil_div(vectors.steps, members)
    if held > most:
        return None
    group_size = max(members, GROUP_SIZE)
    teams = builder.compute_units * GPU_COLUMN_ITEMS // members
    turns = ceil_div(problem.kept.size, teams)
    band = even_part(turns, MOST_SUMMED_ROWS)
    grid = _team_grid(problem, vectors, members, held, group_size, band)
    return replace(
        grid,
        sums_columns=True,
        local_floats=max(grid.local_floats, group_size * vectors.lanes),
        constants={**grid.constants, "REGISTERS": _UNIT_REGISTERS // GPU_COLUMN_ITEMS},
    )


def _gpu_grid(builder: Builder, problem: RowProblem, vectors: Vectors) -> _Grid:
    steps, sources = vectors.steps, len(problem.sources)
    most = GPU_MOST_VECTORS // sources
    members = power_of_two_above(ceil_div(steps, GPU_USUAL_VECTORS // sources))
    fewest = power_of_two_above(ceil_div(steps, most))
    if vectors.along:
        # A few neighbours must share a row, or they would read parts of cache lines.
        members = max(members, min(power_of_two_below(steps), GPU_SHARERS))
        members = min(max(min(members, GROUP_SIZE), fewest), builder.group_limit)
        group_size = max(members, GPU_SMALLEST_GROUP)
    else:
        across = min(GPU_TEAMS_ACROSS, power_of_two_above(problem.kept.size // vectors.lanes))
        members, group_size = min(fewest, GROUP_SIZE // across), GROUP_SIZE

    depth = ceil_div(steps, members)
    grid = _team_grid(problem, vectors, members, even_part(depth, most), group_size)
    if depth <= most:
        return grid
    if depth > most * GPU_MOST_CHUNKS or grid.bands < builder.compute_units or not problem.fields:
        members = min(members, GROUP_SIZE)
        held = GPU_SPLIT_VECTORS // sources
        grid = _team_grid(problem, vectors, members, held, GROUP_SIZE)
        spread = ceil_div(steps * grid.bands, members * held * 8 * builder.compute_units)
        # The second launch merges all of a row's splits in every one of them.
        chunks = max(min(spread, GPU_SPLIT_CHUNKS), math.isqrt(steps // (members * held)) // 4)
        grid = replace(grid, split_steps=members * held * chunks)
    return replace(grid, constants={**grid.constants, "LONG_ROWS": True})
