"""The choice of tiles for spirv/loops/gpu/hopper_loop.h, by an estimate of each one's time.

The times are in microseconds, fitted to an H100 on random shapes.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Iterator
from typing import NamedTuple

from ..core.space import ceil_div

# A step takes at least this, and so much for each sum.
_PER_STEP, _PER_SUM = 0.11, 2e-5
# For each line that it loads, and the same if all compute units load theirs.
_PER_LINE, _PER_BUSY_LINE = 8e-4, 1.5e-3
# For each row of a box that a factor ends in, and each line of a tile that is past its end.
_PER_CUT_ROW, _PER_EMPTY_LINE = 3.2e-3, 1e-3
_PER_BYTE = 3.6e-7
_PER_TILE, _PER_PAIR, _PER_FILLED_LINE = 0.32, 0.17, 3.5e-3
# For each element on its way out, if two teams share a tile.
_PER_OUTPUT = {
    "copied": 1.5e-6,
    "vectors": 1e-5,
    "words": 2.5e-5,
    "elements": 4.5e-5,
    "finished": 3.5e-5,
}
_PER_POST_OP = 7e-5
# A team's few warps wait through each step of finding an operand, where a merge has many.
_PER_OPERAND = 7e-4
_PER_MERGE, _PER_PART, _PER_MERGED = 1.2, 0.12, 3e-6
_PER_MERGED_OPERAND = 1e-6
# Factors: for the output of one team, for weights that a pair shares or whose boxes have rows of
# half the length, and for work-groups that may land on one compute unit.
_ONE_TEAM, _SHARED, _HALVED, _CROWDED = 2.5, 0.77, 1.6, 1.15
# Long parts of the depth come from memory more slowly with each further team that waits for them.
_STREAMING = 1.1

_BLOCK_ROWS, _ALIGNED_ROWS = 64, 8
_FEW_STEPS, _LEAST_STEPS = 2, 4
_SMALL_LINES = 128
# With more, a team has no registers for a crowded epilogue.
_CROWDED_SUMS = 64 * 192


class Choice(NamedTuple):
    """A work-group's tile, in the terms of the loop. Those that are `paired` share the weights.

    One that `defers` has its single part merged, as several are.
    """

    rows: int
    columns: int
    teams: int = 1
    takes_turns: bool = False
    paired: bool = False
    parts: int = 1
    defers: bool = False

    @property
    def sums(self) -> int:
        """Those of a team."""
        return max(self.rows // (1 if self.takes_turns else self.teams), _BLOCK_ROWS) * self.columns

    @property
    def resident(self) -> int:
        """How many share a compute unit. One with room to spare starts during the launch before."""
        return 2 if self.teams == 1 and self.rows + self.columns <= _SMALL_LINES else 1


class Job(NamedTuple):
    """What the time of `batches` products depends on.

    `steps` make up the depth, each `step_share` of the longest, and `cut_share` of them pass the
    end of a line. The `output` is that of an unsplit depth, and `post_ops` counts those that are
    looked up in a table, as are the tensors of so many `operands`. An epilogue that `is_crowded`
    needs many registers. Tiles must have `only_columns`, unless that is 0.
    """

    batches: int
    rows: int
    columns: int
    steps: int
    step_share: float
    nbytes: int
    output: str
    post_ops: int
    operands: int
    may_defer: bool
    is_crowded: bool
    src_across: bool
    weights_across: bool
    most_parts: int
    compute_units: int
    cut_share: float
    only_columns: int

    def tiles(self, choice: Choice) -> int:
        """Those of the work-groups."""
        down = ceil_div(self.rows, choice.rows << choice.paired) << choice.paired
        return self.batches * down * ceil_div(self.columns, choice.columns) * choice.parts


_NARROW = (32, 64, 96, 128)
_ALONE = [Choice(rows, columns) for rows in (16, 32, 64) for columns in _NARROW]
_ALONE += [Choice(128, 64), Choice(64, 192), Choice(64, 256)]
_TOGETHER = [Choice(128, columns, 2) for columns in range(32, 257, 32)]
_TOGETHER += [Choice(256, columns, 2) for columns in (32, 64, 128)]
_IN_TURNS = [
    Choice(*tile, 2, True)
    for tile in ((64, 64), (64, 128), (64, 256), (128, 32), (128, 64), (128, 128))
]
_PAIRED = [choice._replace(paired=True) for choice in (*_TOGETHER, *_IN_TURNS)]


@functools.lru_cache(maxsize=1024)
def choose(job: Job) -> Choice:
    """The quickest."""
    return min(choices(job), key=lambda choice: microseconds(job, choice))


def choices(job: Job) -> Iterator[Choice]:
    """All that could be the quickest."""
    for choice in (*_ALONE, *_TOGETHER, *_IN_TURNS, *_PAIRED):
        if choice.rows < _BLOCK_ROWS and (job.src_across or choice.rows < job.rows):
            continue
        # The weights follow src in a stage, and must start on a multiple of 1024 bytes.
        if choice.rows * job.step_share < _ALIGNED_ROWS:
            continue
        if job.only_columns not in (0, choice.columns):
            continue
        if job.is_crowded and choice.sums > _CROWDED_SUMS:
            continue
        tiles = job.tiles(choice)
        if choice.takes_turns and tiles <= job.compute_units:
            continue
        yield choice
        if job.may_defer:
            yield choice._replace(defers=True)
        most = min(job.compute_units // tiles, job.steps // _LEAST_STEPS, job.most_parts)
        for parts in sorted({most, most // 2, most // 4} - {0, 1}):
            yield choice._replace(parts=parts)


def _slower(*times: float) -> float:
    """Of two limits that are close, neither is reached."""
    return math.sqrt(math.hypot(*(time * time for time in times)))


def _cut_rows(job: Job, lines: int, extent: int, waves: int, *, is_across: bool) -> float:
    """Of a factor's boxes in a step, the rows that the factor ends in. Those load slowly."""
    if not is_across:
        return lines * job.cut_share
    is_cut = extent % (_NARROW[0] if lines % _BLOCK_ROWS else _BLOCK_ROWS) > 0
    return is_cut * _BLOCK_ROWS * job.step_share / min(ceil_div(extent, lines), waves)


def microseconds(job: Job, choice: Choice) -> float:
    """An estimate, less what all choices take to start."""
    tiles, rows, columns = job.tiles(choice), max(choice.rows, _BLOCK_ROWS), choice.columns
    waves, busy = ceil_div(tiles, job.compute_units), min(tiles / job.compute_units, 1)
    weights = columns * (_HALVED if job.weights_across and columns % _BLOCK_ROWS else 1)
    loaded = min(choice.rows, job.rows) + min(weights, job.columns) * _SHARED**choice.paired
    limits = (
        rows * columns * _PER_SUM,
        (choice.rows + weights) * _PER_LINE,
        loaded * busy * _PER_BUSY_LINE,
    )
    cut = _cut_rows(job, choice.rows, job.rows, waves, is_across=job.src_across)
    cut += _cut_rows(job, columns, job.columns, waves, is_across=job.weights_across) / (
        1 + choice.paired
    )
    empty = max(choice.rows * (1 + choice.paired) - job.rows, 0) + max(columns - job.columns, 0)
    step = empty * _PER_EMPTY_LINE + _slower(
        _PER_STEP, cut * _PER_CUT_ROW, *(time * job.step_share for time in limits)
    )
    steps = ceil_div(job.steps, choice.parts)
    sums = step * steps * (_CROWDED if choice.resident > 1 and rows == choice.rows else 1)
    if steps <= _FEW_STEPS and waves > 1 and not choice.paired:
        # All ask for the same few lines of the cache.
        sums += columns * _PER_LINE
    each = _PER_OUTPUT[job.output] + job.post_ops * _PER_POST_OP + job.operands * _PER_OPERAND
    is_merged = choice.parts > 1 or choice.defers
    each = _PER_OUTPUT["finished"] if is_merged else each
    each *= _ONE_TEAM if choice.teams == 1 or choice.takes_turns else 1
    output = _PER_TILE + max(min(rows, job.rows), _BLOCK_ROWS) * columns * each
    overlaps = choice.takes_turns or choice.resident > 1
    later = max(sums, (sums + output) / 2) if overlaps else sums + output
    memory = (
        job.nbytes
        * _PER_BYTE
        * _STREAMING ** ((choice.parts > 1) * (choice.teams - 1 + choice.paired))
    )
    time = _slower(sums + output + (waves - 1) * later, memory)
    time += choice.paired * _PER_PAIR + (choice.rows + columns) * _PER_FILLED_LINE
    if is_merged:
        results = job.batches * job.rows * job.columns
        time += _PER_MERGE + choice.parts * (_PER_PART + results * _PER_MERGED)
        time += job.operands * results * _PER_MERGED_OPERAND
    return time
