"""How the GPU schedule covers a direct convolution; see spirv/loops/gpu/direct_work.h."""

from __future__ import annotations

import math
from typing import NamedTuple

from ..._kernels.plan import ALIGNMENT, Local
from ..core.builder import GROUP_SIZE, UNIT_REGISTERS, Access, Builder, Unsuitable
from ..core.contracts import Call, limit
from ..core.space import Operand, axes_of, ceil_div, even_part, power_of_two_above
from ..matrix.product import steps
from .direct_problem import KERNEL, Cover, Direct, Moves, Reach, lies_by_columns

_MAX_COLUMNS, _MAX_CHANNELS, _HALO, _WEIGHTS_PADDING = (
    limit(KERNEL, name) for name in ("MAX_COLUMNS", "MAX_CHANNELS", "HALO", "WEIGHTS_PADDING")
)
# For three work-groups on a compute unit, which a few slots of floats allow, and else for two.
_FEW_SLOTS, _FEW_REGISTERS, _MANY_REGISTERS = 3, 80, 128
# Groups load their channels one by one, and hide that wait with four.
_GROUPED_REGISTERS = 64
_XE_TAPS = 5
# Tiles shrink until each compute unit has so many work-items.
BUSY_ITEMS = 256
# More would come out of the cache that holds the rows.
_WEIGHTS_BYTES = 32 << 10
# Neighbouring work-items take between half of this and this many vectors of one place.
_MOST_VECTORS = 16
# The tiles of a work-item. The gradient's are summed one after the other.
_LONGEST_RUN, _LONGEST_SUM = 16, 512


class _Chunks(NamedTuple):
    """A row of the window as chunks of `slots` from `first_slot` on."""

    reach: Reach
    first_slot: int = 0
    slots: int = 1
    skipped: int = 0


def gpu_cover(builder: Builder, problem: Direct, most_parts: int | None) -> Cover:
    """For the weights' gradient if it has `most_parts`."""
    across, pace = problem.across, _pace(problem.across)
    channels = math.gcd(_MAX_CHANNELS, problem.outputs if problem.outputs > 1 else problem.channels)
    columns = _columns(builder, problem, pace, channels)
    source = _source_moves(builder, problem, pace, channels, columns)
    result = _moves(builder, problem.result, channels, columns)
    chunks = _chunks(across, pace, max(source.grain, 1))
    per_line = ceil_div(across.results, columns)
    tiles, by_columns = problem.lines * per_line, lies_by_columns(problem.source)
    all_vectors, all_rows = problem.channels // channels, problem.window_rows * chunks.reach.taps

    if most_parts is None:
        rows = all_rows = 1
        fitting = (_WEIGHTS_BYTES // 4 // problem.terms - _WEIGHTS_PADDING) // _MAX_CHANNELS
        if fitting < 1:
            raise Unsuitable(f"the {problem.terms} weights of a channel do not fit local memory")
    else:
        rows, fitting = even_part(all_rows, GROUP_SIZE // _MOST_VECTORS), GROUP_SIZE
    vectors = _vectors(
        min(all_vectors, fitting), all_vectors, GROUP_SIZE // rows, tiles, by_columns
    )
    members = GROUP_SIZE // (rows * vectors)
    blocks, bands = ceil_div(all_vectors, vectors), ceil_div(all_rows, rows)
    is_light = chunks.slots <= _FEW_SLOTS and not by_columns and problem.source.dtype.itemsize > 1
    registers = _FEW_REGISTERS if is_light else _MANY_REGISTERS
    if problem.is_grouped and most_parts is None and chunks.slots <= _FEW_SLOTS:
        registers = _FEW_REGISTERS if by_columns else _GROUPED_REGISTERS
    wave = builder.target.compute_units * (UNIT_REGISTERS // registers // GROUP_SIZE)
    run = members * _rounds(wave, ceil_div(tiles, members), blocks * bands, most_parts)
    parts = ceil_div(tiles, run)

    floats = problem.terms * (vectors * _MAX_CHANNELS + _WEIGHTS_PADDING)
    floats = floats if most_parts is None else GROUP_SIZE * channels * chunks.slots
    constants: dict[str, int | str] = {
        "COLUMNS": columns,
        "CHANNELS": channels,
        "PACE": pace,
        "SLOT_SHIFT": chunks.first_slot + _HALO,
        "SLOTS": chunks.slots,
        "INNER_PLACES": _inner_places(chunks, pace, columns),
        "REGISTERS": registers,
    }
    work = {
        **axes_of(vectors=vectors, members=members, blocks=blocks, tiles=per_line),
        **axes_of(rows=rows, bands=bands),
        **{"run": run, "chunks": chunks.reach.struct(), "skipped": chunks.skipped},
    }
    call = problem.call(
        chunked=chunks.reach.taps > 1, ragged=across.results % columns > 0, by_columns=by_columns
    )
    call += Call(constants, {"work": work}, {"shared": Local(4 * floats)})
    lanes = columns if result.grain else channels
    return Cover(call, blocks * bands * parts, parts, source, result, lanes)


def _pace(across: Reach) -> str:
    if across.spread > 1:
        return "half_a_place" if (across.spread, across.dilation) == (2, 1) else "any_pace"
    return {1: "one_place", 2: "two_places"}.get(across.stride, "any_pace")


def _columns(builder: Builder, problem: Direct, pace: str, channels: int) -> int:
    """As many as the registers hold, unless that leaves the device short of work-items."""
    if pace == "any_pace":
        return 1
    width = problem.across.results
    most = _MAX_COLUMNS // (2 if pace == "two_places" else 1)
    if builder.target.architecture == "xe":
        # Planar rows take the most registers to read.
        is_crowded = problem.across.taps > _XE_TAPS and lies_by_columns(problem.source)
        most = max(most // (4 if is_crowded else 2), 2)
    results = problem.result.size // channels
    while most > 2 and results < most * builder.target.compute_units * BUSY_ITEMS:
        most //= 2
    is_aligned = lies_by_columns(problem.result) and width % 2 == 0
    if is_aligned or pace == "half_a_place":
        return min(most, max(power_of_two_above(width), 2))
    return even_part(width, most)


def _moves(builder: Builder, tensor: Operand, channels: int, *multiples: int) -> Moves:
    """A tensor whose tiles start at `multiples` of those columns."""
    image, channel, depth, height, column = steps(tensor)
    if lies_by_columns(tensor):
        strides = (image, channel, depth, height, tensor.shape[-1], *multiples, _MAX_COLUMNS)
        grain = builder.aligned_lanes(tensor, strides)
        # The epilogue stores a whole tile's row in one access, or in two of the widest.
        is_whole = 1 < grain == min(multiples[0], ALIGNMENT // tensor.dtype.itemsize)
        is_whole &= multiples[0] == power_of_two_above(multiples[0])
        return Moves(grain, Access.RUN if is_whole else Access.STRIDED)
    is_run = (
        channel == 1 and builder.aligned_lanes(tensor, (image, depth, height, column)) >= channels
    )
    return Moves(0, Access.RUN) if is_run else Moves(1, Access.STRIDED)


def _source_moves(
    builder: Builder, problem: Direct, pace: str, channels: int, columns: int
) -> Moves:
    across = problem.across
    multiples = [1 if pace == "any_pace" else columns * across.stride // across.spread]
    if across.dilation > 1:
        multiples += [across.dilation, across.before]
    moves = _moves(builder, problem.source, channels, *multiples)
    if not problem.is_grouped:
        return moves
    return Moves(max(moves.grain, 1), Access.SPLAT if problem.outputs > 1 else Access.STRIDED)


def _chunks(across: Reach, pace: str, grain: int) -> _Chunks:
    """Place 0 of each chunk starts a grain of the source."""
    if pace == "any_pace" or across.dilation > 1:
        return _Chunks(across)
    unit, size = grain * across.spread, 2 * _HALO
    anchor = (_HALO - across.before) // unit * unit
    skipped = _HALO - across.before - anchor
    count = ceil_div(skipped + across.taps, size)
    reach = across._replace(taps=count, dilation=size, before=-anchor)
    if count == 1:
        return _Chunks(reach, skipped - _HALO, across.taps)
    return _Chunks(reach, -_HALO, size, skipped)


def _inner_places(chunks: _Chunks, pace: str, columns: int) -> int:
    """None where they would make a kernel for each width."""
    reach = chunks.reach
    if pace == "any_pace":
        return 1 << _HALO
    if reach.taps > 1 or reach.results % columns:
        return 0
    first = -reach.before // reach.spread
    last = ((reach.results - columns) * reach.stride - reach.before) // reach.spread
    places = range(max(-first, -_HALO), min(reach.extent - last, _MAX_COLUMNS + _HALO))
    return sum(1 << (place + _HALO) for place in places)


def _vectors(most: int, total: int, items: int, tiles: int, by_columns: bool) -> int:
    """The vectors of a work-group that has `items` for them and the members."""
    if by_columns:
        return even_part(total, min(most, max(items // tiles, 1)))

    def use(vectors: int) -> float:
        return total / ceil_div(total, vectors) * (items // vectors)

    most = min(most, _MOST_VECTORS)
    return max(range(most, most // 2, -1), key=use)


def _rounds(wave: int, total: int, groups: int, most_parts: int | None) -> int:
    """Cuts `total` rounds of so many `groups` into parts, which come just short of whole waves."""
    longest = _LONGEST_RUN if most_parts is None else _LONGEST_SUM
    parts = ceil_div(total * groups, wave * longest) * wave // groups
    return ceil_div(total, max(min(parts, most_parts or parts), 1))
