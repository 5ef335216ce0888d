"""Plans that go along an axis in order: for the place of an extreme, and for running sums."""

from __future__ import annotations

from functools import partial

from ... import dtypes
from ...memory_desc import MemoryDesc
from ..core.builder import GROUP_SIZE, Builder
from ..core.contracts import Call
from ..core.planner import Implementations
from ..core.space import Dim, Operand, ceil_div, power_of_two_below, round_up, size_of, walk
from ..loops.pieces import Pieces, bind_side, bind_view, wanted_items

# The fewest places of a work-item for which a row is cut into pieces.
CPU_SHORTEST_PIECE = 1 << 16
GPU_SHORTEST_PIECE = 32
# The places of each member of a team, at least.
_MEMBER_PLACES = 4
# A row that is not as long as so many of the shortest pieces does not repay further launches.
_FEWEST_PARTS = 4


def arg_reduction(algorithm: str, axis: int, last: bool) -> Implementations:
    """The ways to find where src has its extremes."""
    return (("rows", partial(_find_extremes, seeks_min=algorithm == "min", axis=axis, last=last)),)


def cumulative_sum(axis: int, exclusive: bool, reverse: bool) -> Implementations:
    """The ways to sum src cumulatively."""

    def plan(builder: Builder) -> None:
        options = Call({"EXCLUSIVE": exclusive, "REVERSE": reverse})
        _accumulate(builder, builder.operand("dst"), builder.operand("src"), axis, options)

    return (("rows", plan),)


def _rows_of(tensor: Operand, axis: int) -> tuple[list[Dim], Dim]:
    return [dim for dim in walk(tensor) if dim.axis != axis], Dim(axis, tensor.shape[axis])


def _is_innermost(tensor: Operand, axis: int) -> bool:
    return all(dim.axis == axis for dim in walk(tensor)[-1:])


def _cut(builder: Builder, tensor: Operand, axis: int, members: int = 1) -> Pieces:
    """Rows along `axis`, in as many pieces as fill the device."""
    rows, along = _rows_of(tensor, axis)
    shortest = builder.by_schedule(cpu=CPU_SHORTEST_PIECE, gpu=GPU_SHORTEST_PIECE * members)
    parts = min(wanted_items(builder) // (size_of(rows) * members), along.extent // shortest)
    if parts < 2 or along.extent < _FEWEST_PARTS * shortest:
        return Pieces(size_of(rows), along.extent, along.extent)
    length = round_up(ceil_div(along.extent, parts), builder.width)
    return Pieces(size_of(rows), along.extent, length, not _is_innermost(tensor, axis))


def _members(builder: Builder, tensor: Operand, axis: int) -> int:
    """Neighbouring work-items share a row only if they then read neighbouring elements."""
    if not (builder.target.has_teams and _is_innermost(tensor, axis)):
        return 1
    return min(power_of_two_below(tensor.shape[axis] // _MEMBER_PLACES), GROUP_SIZE)


def _find_extremes(builder: Builder, seeks_min: bool, axis: int, last: bool) -> None:
    dst, src = builder.operand("dst"), builder.operand("src")
    rows, along = _rows_of(src, axis)
    members = _members(builder, src, axis)
    pieces = _cut(builder, src, axis, members)
    call = bind_view("dst", dst.view(rows)) + Call(
        {"DST_TYPE": dtypes.short_name(dst.dtype), "TAKES_LAST": last},
        {"parts": pieces.parts},
        {"dst": dst},
    )
    first = bind_side("src", src, rows, src.stride(along)) + Call(
        {"SRC_TYPE": dtypes.short_name(src.dtype), "SEEKS_MIN": seeks_min, "MEMBERS": members}
    )
    if pieces.parts == 1:
        nbytes = src.nbytes + dst.nbytes
        pieces.launch(builder, "arg_reduction", call + first, nbytes, members=members)
        return
    winners = MemoryDesc((pieces.rows, pieces.parts), dtypes.S64)
    keys, places = builder.scratch(winners), builder.scratch(winners)
    call += Call(pointers={"places": places})
    first += Call({"SPLITS": True}, pointers={"keys": keys})
    pieces.launch(builder, "arg_reduction", call + first, src.nbytes, members=members)

    members = _members(builder, keys, 1)
    call += bind_side("src", keys, [Dim(0, pieces.rows)], 1)
    call += Call({"SRC_TYPE": "s64", "MERGES": True, "MEMBERS": members})
    whole = Pieces(pieces.rows, pieces.parts, pieces.parts)
    whole.launch(builder, "arg_reduction", call, dst.nbytes, members=members)


def _accumulate(builder: Builder, dst: Operand, src: Operand, axis: int, options: Call) -> None:
    rows, along = _rows_of(dst, axis)
    pieces = _cut(builder, dst, axis)
    call = options + Call({"TYPE": dtypes.short_name(src.dtype)}, {"parts": pieces.parts})
    call += bind_side("src", src, rows, src.stride(along))
    call += bind_side("dst", dst, rows, dst.stride(along))
    if pieces.parts > 1:
        is_float = dtypes.name(src.dtype) in dtypes.FLOAT_NAMES
        desc = MemoryDesc((pieces.rows, pieces.parts), dtypes.F32 if is_float else dtypes.S64)
        totals, starts = builder.scratch(desc), builder.scratch(desc)
        first = Call({"TOTALS": True, "EXCLUSIVE": False}, pointers={"totals": totals})
        pieces.launch(builder, "cumulative_sum", call + first, src.nbytes)
        _accumulate(builder, starts, totals, 1, Call({"EXCLUSIVE": True}))
        call += Call({"RESUMES": True}, pointers={"totals": starts})
    pieces.launch(builder, "cumulative_sum", call, src.nbytes + dst.nbytes)
