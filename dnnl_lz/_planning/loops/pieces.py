"""Launches of kernels on rows that are cut into pieces, which spirv/common/pieces.h describes."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from ..core.builder import RESIDENT_ITEMS, Builder, traits
from ..core.contracts import Call
from ..core.space import Dim, Operand, View, axis_of, ceil_div, round_up, size_of

# The places that repay handing a CPU's thread a work-item.
CPU_ITEM_PLACES = 8192
# Finding a piece costs a CPU about as much as so many places.
_CPU_PIECE_COST = 32


def wanted_items(builder: Builder) -> int:
    """The work-items that keep the device busy."""
    return builder.target.compute_units * builder.by_schedule(cpu=1, gpu=RESIDENT_ITEMS)


@dataclass(frozen=True)
class Pieces:
    """`rows` of `row_length` places, in pieces of `piece_length`.

    Consecutive pieces are of one row, unless they go `across_rows`.
    """

    rows: int
    row_length: int
    piece_length: int
    across_rows: bool = False

    @property
    def parts(self) -> int:
        """The pieces of a row."""
        return ceil_div(self.row_length, self.piece_length)

    def launch(
        self,
        builder: Builder,
        kernel: str,
        call: Call,
        nbytes: int,
        *,
        members: int = 1,
        passes: int = 1,
    ) -> None:
        """Appends a launch, whose `call` has all but the Pieces.

        Each piece has so many `members` on a GPU, and is gone through in so many `passes`.
        """
        total = self.rows * self.parts
        builder.count_to(total * members)
        cost = (min(self.piece_length, self.row_length) + _CPU_PIECE_COST) * passes
        turns = builder.by_schedule(cpu=max(CPU_ITEM_PLACES // cost, 1), gpu=1)
        pieces = {
            "total": total,
            "inner": axis_of(self.rows if self.across_rows else self.parts),
            "row_length": self.row_length,
            "piece_length": self.piece_length,
            "turns": turns,
        }
        call += Call({"ACROSS_ROWS": self.across_rows}, {"pieces": pieces})
        builder.launch_items(kernel, call, ceil_div(total, turns) * members, nbytes)


def bind_view(name: str, view: View) -> Call:
    """For a kernel whose constant and View both have that `name`."""
    return Call({name.upper(): traits(view)}, {name: view.struct()})


def bind_side(name: str, tensor: Operand, rows: Sequence[Dim], step: int) -> Call:
    """For a kernel whose constant, Side and pointer all have that `name`."""
    view = tensor.view(rows)
    side = {"rows": view.struct(), "step": step}
    return Call({name.upper(): traits(view)}, {name: side}, {name: tensor})


class Move:
    """The rows in which elements go from `src` to `dst`, counted in the widest units that suit.

    A row is as many of the innermost `dims` as are evenly spaced in both, and of which each
    `is_plain`. The kernel itself adds multiples of `stride` to offsets. A unit has `most_lanes`
    elements at most.
    """

    def __init__(
        self,
        builder: Builder,
        dst: Operand,
        src: Operand,
        dims: Sequence[Dim],
        is_plain: Callable[[Dim], bool],
        stride: int = 0,
        most_lanes: int = 16,
    ) -> None:
        cut = len(dims)
        while cut and is_plain(dims[cut - 1]):
            if dst.view(dims[cut - 1 :]).terms or src.view(dims[cut - 1 :]).terms:
                break
            cut -= 1
        self.rows, inner = dims[:cut], dims[cut:]
        self.dst_step, self.src_step = dst.view(inner).step, src.view(inner).step
        self.lanes = 1
        if builder.target.has_teams and self.dst_step == self.src_step == 1:
            # Axes that are not among `dims` are walked by the kernel, in steps of their own.
            others = set(range(len(dst.shape))) - {dim.axis for dim in inner}
            aligned = (
                builder.aligned_lanes(t, [t.strides[axis] for axis in others if t.shape[axis] > 1])
                for t in (dst, src)
            )
            self.lanes = math.gcd(most_lanes, size_of(inner), stride, *aligned)
        self.dst, self.src = (
            replace(t, strides=tuple(step // self.lanes for step in t.strides)) for t in (dst, src)
        )
        self.stride = stride // self.lanes
        self.unit = self.lanes * dst.dtype.itemsize
        self.row_length = size_of(inner) // self.lanes

    def sides(self, src_name: str) -> Call:
        """The unit and both tensors, for a kernel that calls `src` by that name."""
        call = Call({"UNIT": self.unit}) + bind_side("dst", self.dst, self.rows, self.dst_step)
        return call + bind_side(src_name, self.src, self.rows, self.src_step)


def pieces_to_move(builder: Builder, rows: int, row_length: int) -> Pieces:
    """A unit for each work-item of a GPU, and long even pieces for a CPU."""
    parts = ceil_div(row_length, CPU_ITEM_PLACES)
    cpu_length = round_up(ceil_div(row_length, parts), builder.width)
    return Pieces(rows, row_length, builder.by_schedule(cpu=cpu_length, gpu=1))
