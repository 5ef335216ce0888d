"""How the CPU schedule covers a reduction."""

from __future__ import annotations

import math

from ..core.builder import CPU_WIDTH, PREFETCH_BYTES, Builder
from ..core.contracts import limit
from ..core.space import ceil_div, even_part
from .reduce_problem import Grid, Problem, Vectors

CPU_FEWEST_STEPS = 256
CPU_MOST_STEPS = 1024
# Across rows each lane has one running sum. With outliers, a longer one costs a norm digits.
# So does merging many splits.
CPU_MOMENT_STEPS, CPU_MOMENT_SPLITS = 128, 32
CPU_ITEM_STEPS = 2048
CPU_TILE_VECTORS = limit("reduction", "TILE_ACCUMULATORS", "cpu")
CPU_NARROWEST_TILE = 4
CPU_ROWS_PER_PASS = 4
# So few rows are read side by side, each as a stream.
CPU_FEW_ROWS = 8
# A few accumulators would each wait for its own last store, and so take several rows at once.
CPU_FEW_ACCUMULATORS = 4
CPU_STEPS_AT_ONCE = limit("reduction", "STEPS_AT_ONCE", "cpu")
CPU_LONG_RUN_STEPS = 128
CPU_RAGGED_ROW = 40
# From so many elements, reading a run as part of a vector beats gathering the lanes.
CPU_SHORTEST_RUN = 4
CPU_LONG_PIECE = 1 << 17


def has_adjacent_rows(problem: Problem) -> bool:
    """Whether a CPU's tile of several vectors of outputs covers rows that follow one another."""
    row = math.gcd(problem.kept.stretch, problem.output_stretch)
    fits = CPU_WIDTH < row <= CPU_WIDTH * CPU_TILE_VECTORS
    return fits and problem.kept.step == 1 and problem.reduced.step == row


def cpu_repeats(columns: int, rows: int, fewest: int) -> int:
    """The fewest short `rows` that divide them all and waste few lanes as one; or else 0."""
    most = min(CPU_WIDTH * CPU_TILE_VECTORS // columns, rows // fewest)
    counts = range(ceil_div(CPU_RAGGED_ROW, columns), most + 1)
    return next((count for count in counts if rows % count == 0), 0) if columns < CPU_WIDTH else 0


def cpu_vectors(builder: Builder, problem: Problem) -> Vectors:
    """The vectors, whose lanes follow memory where they can."""
    reduced = problem.reduced
    run = reduced.stretch
    if reduced.step == 1 and min(run, problem.max_lanes) >= CPU_WIDTH:
        slots = ceil_div(run, CPU_WIDTH)
        steps = reduced.size // run * slots
        return Vectors(True, CPU_WIDTH, run % CPU_WIDTH != 0, run, slots, steps)
    is_one_run = reduced.step == 1 and CPU_SHORTEST_RUN <= run == reduced.size
    if is_one_run and problem.takes_short_runs and problem.output_stretch >= CPU_WIDTH:
        return Vectors(True, CPU_WIDTH, False, run, 1, 1)
    row = math.gcd(problem.kept.stretch, problem.output_stretch)
    lanes = min(row, problem.max_lanes) if problem.gathers or problem.kept.step == 1 else 1
    if row > lanes and reduced.size > CPU_FEW_ROWS and not has_adjacent_rows(problem):
        rows = CPU_ROWS_PER_PASS * max(PREFETCH_BYTES // (16 * row), 1)
        run = math.gcd(rows, *reduced.pitches)
    return Vectors(False, lanes, row % lanes != 0, max(run, 1), max(run, 1), reduced.size)


def cpu_grid(builder: Builder, problem: Problem, vectors: Vectors, fields: int) -> Grid:
    """Tiles of outputs, and splits short enough to share out and to stay accurate."""
    kept, reduced = problem.kept, problem.reduced
    ahead = PREFETCH_BYTES // problem.source.dtype.itemsize
    items = builder.cpu_items(8, problem.source.nbytes * problem.reads)
    # Where splits cannot give each thread some work, narrower tiles must.
    sharers = min(items, builder.target.compute_units)
    wanted_tiles = ceil_div(sharers, ceil_div(vectors.steps, CPU_FEWEST_STEPS) or 1)
    share = ceil_div(kept.size, wanted_tiles)
    if vectors.along_runs:
        row = problem.output_stretch
        tile = min(row, CPU_WIDTH, max(share, 1)) if vectors.slots <= CPU_MOST_STEPS else 1
        accumulators = tile
        if reduced.terms and tile * vectors.run_length < 4 * ahead:
            ahead = vectors.run_length + reduced.jumps[0]
    else:
        row = math.gcd(kept.stretch, problem.output_stretch)
        most = min(max(ceil_div(share, vectors.lanes), CPU_NARROWEST_TILE), CPU_TILE_VECTORS)
        accumulators = even_part(ceil_div(row, vectors.lanes), most)
        tile = accumulators * vectors.lanes
        if reduced.size > CPU_FEW_ROWS and (accumulators > 1 or reduced.step > ahead):
            ahead = max(ahead, reduced.step * min(vectors.run_length, CPU_ROWS_PER_PASS))

    tiles = kept.size // row * ceil_div(row, tile)
    # Splits take a second launch, which a small source does not repay if it has a tile for each.
    is_shared = tiles >= items or tiles % builder.target.compute_units == 0
    shared_out = vectors.steps if is_shared else ceil_div(vectors.steps * tiles, items)
    longest = min(max(shared_out, CPU_FEWEST_STEPS), CPU_MOST_STEPS)
    if fields > 1 and not vectors.along_runs:
        longest = min(longest, max(CPU_MOMENT_STEPS, ceil_div(vectors.steps, CPU_MOMENT_SPLITS)))
    # Whole runs keep a tile's reads in one piece.
    longest = longest // vectors.slots * vectors.slots or even_part(vectors.slots, longest)
    if vectors.along_runs:
        # With one long run in each split, the work-items go through the source in order.
        follows = kept.step == vectors.run_length and vectors.slots <= CPU_MOST_STEPS
        longest = vectors.slots if follows and vectors.slots >= CPU_LONG_RUN_STEPS else longest
        in_order = (follows and longest == vectors.slots) or (tiles == 1 and not reduced.terms)
    else:
        is_long = tiles == 1 or longest >= vectors.steps or longest * row >= CPU_LONG_PIECE
        in_order = is_long and tile >= row and has_adjacent_rows(problem)
    if in_order:
        ahead = builder.ahead(problem.source, problem.reads)
    if has_adjacent_rows(problem) and ahead > 0:
        ahead = max(ahead, CPU_FEW_ROWS * reduced.step)
    at_once = CPU_STEPS_AT_ONCE if accumulators <= CPU_FEW_ACCUMULATORS else 1
    work = max(accumulators * min(longest, vectors.steps), 1)
    item_tiles = max(min(CPU_ITEM_STEPS // work, tiles // items), 1)
    is_one_run = vectors.steps == vectors.slots <= longest
    constants = {
        "STEP_BY_STEP": at_once if not vectors.along_runs and has_adjacent_rows(problem) else 0,
        "SHORT_RUN": vectors.run_length * (vectors.along_runs and vectors.run_length < CPU_WIDTH),
        "ONE_RUN": int(
            is_one_run
            and (vectors.along_runs or accumulators == 1 or vectors.steps <= CPU_FEW_ROWS)
        ),
    }
    return Grid(
        tiles,
        longest,
        row_outputs=row,
        tile_outputs=tile,
        item_tiles=item_tiles,
        ahead=ahead,
        constants=constants,
    )
