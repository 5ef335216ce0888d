"""How the CPU schedule covers a set of rows to rewrite."""

from __future__ import annotations

from ..core.builder import CPU_WIDTH, PREFETCH_BYTES, Builder
from ..core.contracts import limit
from ..core.space import axes_of, ceil_div, even_part, round_up
from .rows_problem import FEWEST_SUMMED_ROWS, MOST_SUMMED_ROWS, Grid, RowProblem, Vectors

CPU_BAND_ELEMENTS = 1 << 15
CPU_FEWEST_SPLIT_STEPS = 256
CPU_LEAST_BUSY = 0.8
CPU_MOST_STEPS = 1 << 16
CPU_FARTHEST_PREFETCH = 2048
CPU_PREFETCH_ACROSS = 64
CPU_STEPS_AT_ONCE = limit("softmax", "STEPS_AT_ONCE", "cpu")
CPU_FEW_STEPS = limit("softmax", "MOST_FEW_STEPS", "cpu")
CPU_SHORT_RUN = 1024
CPU_SMALL_IMAGE = 1 << 14
# Rows with fewer values in all sources go to the lanes one by one.
CPU_MOST_GATHERED = 8
# The vectors of the sources that fit well into the first cache, and into the second.
CPU_NEAR_VECTORS = 32
CPU_FAR_VECTORS = 4096


def cpu_vectors(problem: RowProblem) -> Vectors:
    """The vectors, whose lanes follow memory where they can."""
    reduced = problem.reduced
    run = reduced.stretch
    shortest = CPU_WIDTH if reduced.terms else CPU_MOST_GATHERED // len(problem.sources)
    if reduced.step == 1 and run >= shortest:
        steps = reduced.size // run * ceil_div(run, CPU_WIDTH)
        return Vectors(True, CPU_WIDTH, steps, run % CPU_WIDTH != 0)
    return Vectors(False, CPU_WIDTH, reduced.size, problem.row_stretch % CPU_WIDTH != 0)


def cpu_grid(builder: Builder, problem: RowProblem, vectors: Vectors) -> Grid:
    """Bands of rows, or splits of the rows if they are few or very long."""
    count, stretch = problem.kept.size, problem.row_stretch
    even_turns = ceil_div(stretch, vectors.row_lanes)
    turns = count // stretch * even_turns
    wanted = builder.cpu_items(4, sum(tensor.nbytes for tensor in problem.tensors))
    # Splits take a second launch, so they only serve threads that would have too little to do.
    threads = min(builder.target.compute_units, wanted)
    sharers = wanted if turns < CPU_LEAST_BUSY * round_up(turns, threads) else 1
    shared_out = max(ceil_div(vectors.steps * turns, sharers), CPU_FEWEST_SPLIT_STEPS)
    split_steps = even_part(vectors.steps, min(shared_out, CPU_MOST_STEPS))
    is_whole = split_steps == vectors.steps
    summing = bool(problem.column_fields) and vectors.along and is_whole

    together = _together(problem, vectors) if is_whole else 1
    band = together * ceil_div(CPU_BAND_ELEMENTS, together * split_steps * CPU_WIDTH)
    band = min(band, ceil_div(turns, wanted))
    if summing and not problem.is_planar:
        fewest = min(FEWEST_SUMMED_ROWS, ceil_div(turns, threads))
        band = min(max(ceil_div(turns, wanted), fewest), MOST_SUMMED_ROWS)
    together = even_part(min(band, even_turns), together)

    is_short = vectors.along and not problem.reduced.terms and vectors.steps <= CPU_FEW_STEPS
    shape = {"turns": turns, "together": together, "even_rows": stretch}
    constants = {
        "SHORT_ROWS": int(vectors.steps <= builder.limit(problem.kernel, "MAX_CACHED")),
        "FEW_STEPS": vectors.steps if is_short else 0,
        "PLANAR": int(problem.is_planar),
    }
    return Grid(
        ceil_div(turns, band),
        band,
        split_steps,
        summing,
        ahead=_ahead(problem, vectors, together),
        constants=constants,
        shape={**shape, **axes_of(even_turns=even_turns)},
    )


def _together(problem: RowProblem, vectors: Vectors) -> int:
    """The turns that are taken as one."""
    if vectors.along:
        count = CPU_NEAR_VECTORS // (vectors.steps * len(problem.sources))
    elif problem.sources[1:]:
        # A gradient prefetches down the rows, and so counts on each piece being long.
        count = CPU_WIDTH
    else:
        # The pieces of odd planes fall into different sets of the cache, however short they are.
        count = (
            1
            if vectors.ragged and vectors.steps > CPU_NEAR_VECTORS
            else CPU_FAR_VECTORS // vectors.steps
        )
    return min(max(count, 1), CPU_WIDTH)


def _ahead(problem: RowProblem, vectors: Vectors, together: int) -> int:
    """The elements from a load to what is prefetched with it."""
    reduced, near = problem.reduced, PREFETCH_BYTES // problem.dst.dtype.itemsize
    if reduced.step != 1:
        image = reduced.size * reduced.step
        if 0 < image <= CPU_SMALL_IMAGE and problem.kept.size > reduced.step:
            # Each piece of a small image is too short to prefetch its own end.
            return round_up(near, image)
        # A gradient has no look for a pivot, and so first meets memory where it prefetches.
        if problem.sources[1:] and reduced.size > CPU_STEPS_AT_ONCE:
            return CPU_STEPS_AT_ONCE * reduced.step
        return max(CPU_PREFETCH_ACROSS, together * CPU_WIDTH)
    if vectors.along and reduced.terms and reduced.stretch < CPU_SHORT_RUN:
        # Short runs prefetch later ones.
        return ceil_div(2 * near, reduced.stretch) * (reduced.stretch + reduced.jumps[0])
    return max(min(reduced.size, CPU_FARTHEST_PREFETCH), near)
