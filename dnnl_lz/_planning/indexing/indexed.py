"""Plans of gathers and scatters."""

from __future__ import annotations

from dataclasses import dataclass, replace

from ... import dtypes
from ..core.builder import WARP, Builder
from ..core.contracts import Call
from ..core.planner import Implementations
from ..core.space import Dim, Operand, axis_of, power_of_two_below, round_up, size_of, walk
from ..loops.pieces import CPU_ITEM_PLACES, Move, bind_view, pieces_to_move, wanted_items

# Shorter rows share too many of a CPU's cache lines to be streamed, or owned by different threads.
_CPU_LONG_ROW_BYTES = 256


@dataclass(frozen=True)
class Indexing:
    """Indices name places along `axis` of a table: of whole slices, or of single `elements`."""

    axis: int
    elements: bool

    def gather(self) -> Implementations:
        """The ways to fill dst from the table src."""
        return (("rows", self._gather),)

    def scatter(self, add: bool) -> Implementations:
        """The ways to store updates in the table dst, or to `add` them."""
        return (("owned", lambda builder: self._scatter(builder, add)),)

    def _spread(
        self, table: Operand, indices: Operand, shape: tuple[int, ...]
    ) -> tuple[Operand, Operand, range]:
        """Both as tensors of the `shape` that is moved, and its axes that stand for the table's."""
        axes = range(self.axis, self.axis + (1 if self.elements else len(indices.shape)))
        before, after = table.strides[: self.axis], table.strides[self.axis + 1 :]
        table = replace(table, shape=shape, strides=(*before, *[0] * len(axes), *after))
        if not self.elements:
            strides = (*[0] * len(before), *indices.strides, *[0] * len(after))
            indices = replace(indices, shape=shape, strides=strides)
        return table, indices, axes

    def _call(self, builder: Builder, table: Operand, move: Move) -> Call:
        indices, faults = builder.operand("indices"), builder.optional("faults")
        return Call(
            {"INDEX_TYPE": dtypes.short_name(indices.dtype), "CHECKS": faults is not None},
            {"extent": table.shape[self.axis], "stride": move.stride},
            {"indices": indices, "faults": faults},
        )

    def _stride(self, table: Operand) -> int:
        return table.stride(Dim(self.axis, table.shape[self.axis]))

    def _gather(self, builder: Builder) -> None:
        dst, table, given = map(builder.operand, ("dst", "src", "indices"))
        if not dst.size:
            return
        src, indices, _ = self._spread(table, given, dst.shape)
        move = Move(
            builder, dst, src, walk(dst), lambda dim: not indices.stride(dim), self._stride(table)
        )
        call = self._call(builder, table, move) + move.sides("src")
        call += bind_view("indices", indices.view(move.rows))
        if builder.target.steers_caches and move.row_length * move.unit >= _CPU_LONG_ROW_BYTES:
            starts = (move.row_length, *(dst.stride(dim) for dim in move.rows))
            call += Call({"LOOKS_AHEAD": True, "STREAMS": builder.streams(dst, starts)})
        pieces = pieces_to_move(builder, size_of(move.rows), move.row_length)
        pieces.launch(builder, "take", call, 2 * dst.nbytes + given.nbytes)

    def _scatter(self, builder: Builder, add: bool) -> None:
        table, updates, given = map(builder.operand, ("dst", "updates", "indices"))
        if self.elements:
            updates = replace(updates, shape=given.shape)
        if not updates.size:
            return
        dst, indices, axes = self._spread(table, given, updates.shape)
        along = [Dim(axis, updates.shape[axis]) for axis in axes]
        move = Move(
            builder,
            dst,
            updates,
            [dim for dim in walk(dst) if dim.axis not in axes],
            lambda dim: not indices.stride(dim),
            self._stride(table),
            # Sums of int64 are taken one by one.
            (1 if table.dtype == dtypes.S64 else builder.width) if add else 16,
        )
        count, length = size_of(along), move.row_length
        is_summed = add and table.dtype != dtypes.S64
        by_warps = bool(builder.target.capability) and is_summed and min(count, 4 * length) >= WARP
        padded = round_up(length, WARP if by_warps else 1)
        pieces = pieces_to_move(builder, size_of(move.rows), padded)
        owners = wanted_items(builder) // (pieces.rows * pieces.parts)
        is_short = move.row_length * move.unit < _CPU_LONG_ROW_BYTES
        if not builder.target.has_teams and (is_short or updates.size < CPU_ITEM_PLACES):
            owners = 1
        owners = power_of_two_below(min(owners, count, table.shape[self.axis]))

        call = self._call(builder, table, move) + move.sides("updates")
        call += bind_view("indices", indices.view(move.rows))
        call += bind_view("indices_along", indices.view(along))
        call += bind_view("updates_along", move.src.view(along))
        params = {"rows": axis_of(pieces.rows), "owners": owners, "count": count, "length": length}
        call += Call({"BY_WARPS": by_warps}, params)
        if add:
            lanes = builder.by_schedule(cpu=builder.width, gpu=move.lanes)
            call += Call({"ADDS": True, "TYPE": dtypes.short_name(table.dtype), "LANES": lanes})
        nbytes = (2 + add) * updates.nbytes + given.nbytes
        pieces = replace(pieces, rows=pieces.rows * owners)
        pieces.launch(builder, "scatter", call, nbytes, passes=count)
