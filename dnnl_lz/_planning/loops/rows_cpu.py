"""How the CPU schedule covers a set of rows to rewrite."""

from __future__ import annotations

from ..core.builder import CPU_WIDTH, PREFETCH_BYTES, Builder
from ..core.space import ceil_div, even_part
from .rows_problem import FEWEST_SUMMED_ROWS, MOST_SUMMED_ROWS, Grid, RowProblem, Vectors

CPU_BAND_ELEMENTS = 1 << 15
CPU_FEWEST_SPLIT_STEPS = 1024
CPU_MOST_STEPS = 1 << 16
CPU_FARTHEST_PREFETCH = 2048
CPU_PREFETCH_ACROSS = 64
CPU_SHORT_RUN = 1024


def cpu_vectors(problem: RowProblem) -> Vectors:
    """The vectors, whose lanes follow memory where they can."""
    reduced = problem.reduced
    run = reduced.stretch
    if reduced.step == 1 and run >= (CPU_WIDTH if reduced.terms else CPU_WIDTH // 2):
        steps = reduced.size // run * ceil_div(run, CPU_WIDTH)
        return Vectors(True, CPU_WIDTH, steps, run % CPU_WIDTH != 0)
    return Vectors(False, CPU_WIDTH, reduced.size, problem.row_stretch % CPU_WIDTH != 0)


def cpu_grid(builder: Builder, problem: RowProblem, vectors: Vectors) -> Grid:
    """Bands of rows, or splits of the rows if they are few or very long."""
    count, stretch = problem.kept.size, problem.row_stretch
    turns = count // stretch * ceil_div(stretch, vectors.row_lanes)
    wanted = 4 * builder.target.compute_units
    shared_out = max(ceil_div(vectors.steps * turns, wanted), CPU_FEWEST_SPLIT_STEPS)
    split_steps = even_part(vectors.steps, min(shared_out, CPU_MOST_STEPS))
    summing = bool(problem.column_fields) and vectors.along and split_steps == vectors.steps
    band = min(ceil_div(CPU_BAND_ELEMENTS, split_steps * CPU_WIDTH), ceil_div(turns, wanted))
    if summing:
        fewest = min(FEWEST_SUMMED_ROWS, ceil_div(turns, builder.target.compute_units))
        band = min(max(ceil_div(turns, wanted), fewest), MOST_SUMMED_ROWS)
    near = PREFETCH_BYTES // problem.dst.dtype.itemsize
    ahead = max(min(problem.reduced.size, CPU_FARTHEST_PREFETCH), near)
    if vectors.along and problem.reduced.terms and problem.reduced.stretch < CPU_SHORT_RUN:
        # Short runs prefetch later ones.
        run = problem.reduced.stretch
        ahead = ceil_div(near, run) * (run + problem.reduced.jumps[0])
    if problem.reduced.step != 1:
        ahead = CPU_PREFETCH_ACROSS
    constants = {"SHORT_ROWS": int(vectors.steps <= builder.limit(problem.kernel, "MAX_CACHED"))}
    return Grid(ceil_div(turns, band), band, split_steps, summing, ahead=ahead, constants=constants)
