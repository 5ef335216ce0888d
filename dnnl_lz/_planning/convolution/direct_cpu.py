"""How the CPU schedule covers a direct convolution; see spirv/loops/cpu/direct_work.h."""

from __future__ import annotations

import math
from functools import partial
from typing import NamedTuple

from ..core.builder import CPU_WIDTH, Access, Builder, Unsuitable
from ..core.contracts import Call, limit
from ..core.space import Operand, axes_of, ceil_div, even_part, round_up
from ..matrix.product import steps
from .direct_problem import KERNEL, Cover, Direct, Moves, lies_by_columns

_STAGE, _LINES, _TERMS, _MAX_ROWS, _MAX_TWIST, _MAX_COLUMNS, _SLACK = (
    limit(KERNEL, name, "cpu")
    for name in (
        *("STAGE_CAPACITY", "LINES_CAPACITY", "TERMS_CAPACITY"),
        *("MAX_ROWS", "MAX_TWIST", "MAX_COLUMNS", "SLACK"),
    )
)
_MAX_ROW_TAPS = limit(KERNEL, "MAX_ROW_TAPS", "cpu")
# The vectors that a work-item stages if it has the choice: a part of a second-level cache.
_STAGED = 3072
_LONGEST_SEGMENT = 256
# So many results of a channel leave together, where its rows continue one another.
_WAITING = 512
_ITEMS_PER_UNIT = 4
_LIGHT_TERMS = 9
# How far ahead a row is prefetched if its lanes are channels, and if they are columns.
_CHANNELS_AHEAD_BYTES, _COLUMNS_AHEAD_BYTES = 4096, 256
_SMALL_PLANE_BYTES = 4096
# The windows that a work-item of the gradient sums one after the other.
_LONGEST_SUM = 1 << 15


class _Segment(NamedTuple):
    """A work-item's `columns`, with the sizes of Work in spirv/loops/cpu/direct_work.h."""

    columns: int
    tile: int
    pitch: int
    room: int
    most_blocks: int


def cpu_cover(builder: Builder, problem: Direct, most_parts: int | None) -> Cover:
    """For the weights' gradient if it has `most_parts`."""
    across = problem.across
    source, result = _moves(problem.source), _moves(problem.result)
    is_twisted = 1 < problem.inputs == problem.outputs and _MAX_TWIST % problem.inputs == 0
    waiting = _WAITING if result.grain and most_parts is None else 0

    segment = _segment(builder, problem, waiting, is_exact=most_parts is not None)
    columns, all_blocks = segment.columns, ceil_div(problem.channels, CPU_WIDTH)
    # Channels that lie side by side stay together, so that memory is walked in order.
    wanted = 1 if source.grain else max(_STAGED // (problem.window_rows * segment.pitch), 1)
    items = _ITEMS_PER_UNIT * builder.target.compute_units
    # A few images are rather cut by channels, so that no row is staged twice.
    wanted = min(wanted, max(all_blocks * problem.result.shape[0] // items, 1))
    blocks = even_part(all_blocks, min(wanted, segment.most_blocks))
    chunks, segments = ceil_div(all_blocks, blocks), ceil_div(across.results, columns)
    runs = ceil_div(items, chunks * segments)
    if most_parts is not None:
        runs = max(runs, ceil_div(problem.lines * columns, _LONGEST_SUM))
        runs = max(min(runs, most_parts // segments), 1)
    run = ceil_div(problem.lines, runs)
    parts = ceil_div(problem.lines, run) * segments

    is_busy = problem.axes[1].results > 1 and problem.axes[1].stride == across.stride == 1
    work = {
        **axes_of(segments=segments, chunks=chunks, row_gap=problem.axes[1].gap),
        **{"blocks": blocks, "columns": columns, "run": run},
        **{"pitch": segment.pitch, "room": segment.room, "waiting": waiting},
        **{"period": across.period, "tap_gap": across.gap},
        "source_ahead": _ahead(problem.source, is_busy=is_busy),
        "result_ahead": _ahead(problem.result, is_busy=is_busy),
    }
    constants = {"COLUMNS": segment.tile, "PACE": across.stride}
    # AVX2 lacks the registers for the columns that unrolled taps share.
    unrolls = "avx512" in builder.target.matrix_instructions and most_parts is None
    # A small window of large values waits for memory, and its prefetches must not come faster.
    is_light = problem.terms <= _LIGHT_TERMS and problem.source.dtype.itemsize == 4
    unrolls &= not (is_light and is_busy and not source.grain)
    if unrolls and across.spread == across.period == across.gap == 1:
        constants["ROW_TAPS"] = across.taps * (across.taps <= _MAX_ROW_TAPS)
    call = problem.call(twisted=is_twisted) + Call(constants, {"work": work})
    return Cover(call, parts * chunks, parts, source, result, CPU_WIDTH)


def _segment(builder: Builder, problem: Direct, waiting: int, *, is_exact: bool) -> _Segment:
    """The longest that fits. If it `is_exact`, no tile may pass its end."""
    across, longest = problem.across, _LONGEST_SEGMENT
    # AVX2 has registers for seven vectors beside the one that multiplies them.
    most = _MAX_COLUMNS - ("avx512" not in builder.target.matrix_instructions)
    while longest and problem.window_rows <= _MAX_ROWS:
        columns = even_part(across.results, longest)
        tile = even_part(ceil_div(columns, across.spread), most)
        if is_exact:
            tile = min(range(most, 0, -1), key=partial(_steps_to_cover, columns))
        padded = round_up(columns, tile * across.spread)
        reach = (padded - 1) * across.stride + (across.taps - 1) * across.dilation
        pitch, room = reach // across.spread + 1 + _SLACK, waiting + padded + CPU_WIDTH
        fitting = _STAGE // (problem.window_rows * pitch), _LINES // room, _TERMS // problem.terms
        if min(fitting):
            return _Segment(columns, tile, pitch, room, min(fitting))
        longest = columns // 2
    raise Unsuitable(
        f"a window of {problem.window_rows} rows and {problem.terms} terms is too large"
    )


def _steps_to_cover(columns: int, tile: int) -> int:
    """Those left over are taken one by one."""
    return sum(divmod(columns, tile))


def _moves(tensor: Operand) -> Moves:
    if lies_by_columns(tensor):
        return Moves(1, Access.RUN)
    return Moves(0, Access.RUN if steps(tensor)[1] == 1 else Access.STRIDED)


def _ahead(tensor: Operand, *, is_busy: bool) -> int:
    """The elements to what is prefetched. A loop that `is_busy` multiplying does so meanwhile."""
    size = tensor.dtype.itemsize
    if not lies_by_columns(tensor):
        return 0 if is_busy else _CHANNELS_AHEAD_BYTES // size
    is_small = math.prod(tensor.shape[2:]) * size <= _SMALL_PLANE_BYTES
    return steps(tensor)[0] if is_small else _COLUMNS_AHEAD_BYTES // size
