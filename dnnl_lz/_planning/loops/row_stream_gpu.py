"""How a GPU streams a matrix through local memory; see spirv/loops/gpu/row_stream.h."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ..._kernels.plan import ALIGNMENT, Local
from ...dtypes import F32
from ..core.boxes import BANK_BYTES, BANKS
from ..core.builder import UNIT_REGISTERS, WARP, Builder, NotMeant, type_code
from ..core.contracts import Call
from ..core.space import Operand, ceil_div, even_part, power_of_two_above, round_up
from .rows_gpu import GPU_CLUSTER_SHARE, GPU_REGISTER_STEP, registers_for
from .rows_problem import MOST_SUMMED_ROWS

SLICES = 1, 2, 4, 8
# The work-items of a compute unit, at most, and the steps in which its registers go to them.
UNIT_ITEMS, ITEM_STEP = 1024, 4 * WARP
# Teams join in work-groups of up to so many, which leaves fewer sums of columns to add up.
GROUP_ITEMS = 512
# The registers of a work-item beside those of its columns.
SPARE_REGISTERS = 40
# A compute unit's tiles: those that it works on, and those that are on their way.
TILE_BYTES, FLYING_BYTES = 48 << 10, 64 << 10
# dst is staged unless its vectors have the first size, and a team's together the second.
DIRECT_BYTES = 8, 64
# Instructions: for a row, more for one in slices, and for each level of a team's sum.
ROW_WORK, SLICE_WORK, LEVEL_WORK = 60, 30, 5
# With so many work-items, a compute unit idles half of the time.
HALF_BUSY_ITEMS = 256
# Tiles start on a line of local memory, and a work-group takes some of that for itself.
_LINE_BYTES, _RESERVED_BYTES = 128, 1024


@dataclass(frozen=True)
class Matrix:
    """The rows of the dense `dst`, which a `kernel` makes from so many `sources` like it.

    It reads `statistics` floats for each row. For each column it keeps `held` floats, and does
    about so much `work`. It `sums` down the columns, or not. Its work-groups come in `waves`.
    """

    kernel: str
    dst: Operand
    sources: int
    statistics: int
    held: int
    work: int
    sums: bool = False
    waves: int = 1

    @property
    def length(self) -> int:
        """That of a row."""
        return self.dst.shape[-1]


class Stream(NamedTuple):
    """A launch, less the kernel's own part. Each of its `bands` has the same columns."""

    call: Call
    bands: int
    groups: int
    group_size: int


@dataclass(frozen=True)
class _Seating:
    """Rows in `slices`, each of which so many `members` take in vectors of so many `lanes`."""

    matrix: Matrix
    slices: int
    lanes: int
    members: int

    @property
    def width(self) -> int:
        return round_up(ceil_div(self.matrix.length, self.slices), self.lanes)

    @property
    def held(self) -> int:
        return ceil_div(self.width, self.members * self.lanes)

    @property
    def columns(self) -> int:
        return self.held * self.lanes

    @property
    def vector_bytes(self) -> int:
        return self.lanes * self.matrix.dst.dtype.itemsize

    @property
    def stages_dst(self) -> bool:
        least, together = DIRECT_BYTES
        return self.vector_bytes < least or self.vector_bytes * self.members < together

    @property
    def unit_teams(self) -> int:
        """Those that the registers of a compute unit hold."""
        registers = round_up(self.columns * self.matrix.held + SPARE_REGISTERS, GPU_REGISTER_STEP)
        return min(UNIT_REGISTERS // registers // ITEM_STEP * ITEM_STEP, UNIT_ITEMS) // self.members

    @property
    def share(self) -> float:
        """Of the device, what its clusters are sure to get."""
        return GPU_CLUSTER_SHARE if self.slices > 2 else 1

    def bank_turns(self) -> int:
        """Those of one access of a warp to the ring."""
        team, member = np.divmod(np.arange(WARP), self.members)
        words = (team * (self.width // self.lanes) + member) * self.vector_bytes // BANK_BYTES
        parts = np.split(words, max(self.vector_bytes // BANK_BYTES, 1))
        return sum(int(np.bincount(np.unique(part) % BANKS).max()) for part in parts)

    def cost(self) -> float:
        """About the instructions for a row, and more if few work-items hide their latency."""
        matrix, team = self.matrix, self.members * self.slices
        moves = (1 + matrix.sources) * self.held * (1 + self.bank_turns())
        merges = LEVEL_WORK * (math.log2(team) + 4 * (team > WARP))
        work = (
            matrix.work * self.columns + moves + merges + ROW_WORK + SLICE_WORK * (self.slices > 1)
        )
        return work * team * (1 + HALF_BUSY_ITEMS / (self.unit_teams * self.members)) / self.share


def _seatings(builder: Builder, matrix: Matrix) -> Iterator[_Seating]:
    """For each number of slices, lanes and vectors, the smallest team that covers a row."""
    limits = builder.contract(matrix.kernel).limits
    most_lanes = math.gcd(matrix.length, builder.full_lanes(matrix.dst))
    for slices in SLICES if "MAX_CLUSTER" in limits else (1,):
        fewest = ITEM_STEP if slices > 1 else 1
        most = min(builder.target.group_limit, limits["MAX_LETTERS"] * WARP // slices)
        for lanes in (1 << n for n in range(most_lanes.bit_length())):
            for columns in range(lanes, int(limits["MAX_COLUMNS"]) + 1, lanes):
                members = ceil_div(matrix.length, slices * columns)
                members = power_of_two_above(members) if members < WARP else round_up(members, WARP)
                seating = _Seating(matrix, slices, lanes, members)
                if fewest <= members <= most and seating.unit_teams:
                    yield seating


def _teams(builder: Builder, seating: _Seating) -> int:
    """Those of a work-group: whole warps, which leave the least of a compute unit unused."""
    members, room = seating.members, seating.unit_teams
    most = min(min(builder.target.group_limit, GROUP_ITEMS) // members, room)
    if members > WARP:
        most = min(most, builder.limit(seating.matrix.kernel, "MAX_LARGE_TEAMS"))
    step = max(WARP // members, 1)
    options = range(step, most + 1, step) if seating.slices == 1 else ()
    return max(options, key=lambda teams: (room // teams * teams, teams), default=1)


def _ring(builder: Builder, seating: _Seating, teams: int) -> tuple[dict[str, int], int]:
    """How a work-group's local memory is laid out, and the stages in it."""
    matrix, target, unit_groups = seating.matrix, builder.target, seating.unit_teams // teams
    boxes = 0 if target.capability else 2 * F32.itemsize * teams * seating.members
    start = round_up(builder.limit(matrix.kernel, "HEAD_BYTES") + boxes, _LINE_BYTES)
    room = target.local_memory // unit_groups - _RESERVED_BYTES - start
    row_bytes, fewest = seating.width * matrix.dst.dtype.itemsize, 2 + seating.stages_dst
    turns = min(TILE_BYTES // unit_groups, room // 4) // (matrix.sources * teams * row_bytes)
    rows = teams * max(turns, 1) if seating.slices == 1 else 1
    tile = round_up(rows * row_bytes + ALIGNMENT, _LINE_BYTES)
    per_row = round_up(rows * F32.itemsize + ALIGNMENT, ALIGNMENT)
    stage = round_up(matrix.sources * tile + matrix.statistics * per_row, _LINE_BYTES)
    wanted = fewest + max(round(FLYING_BYTES / unit_groups / stage) - 1, 0)
    stages = min(room // stage, wanted, builder.limit(matrix.kernel, "MAX_STAGES"))
    if stages < fewest:
        raise NotMeant("local memory is too small for a ring")
    sizes = {"tile_bytes": tile, "per_row_bytes": per_row, "stage_bytes": stage}
    return {"tile_rows": rows, "ring_start": start, **sizes}, stages


def stream(builder: Builder, matrix: Matrix) -> Stream:
    """Each wave is as many work-groups as the device holds. Long sums take more waves."""
    seating = min(_seatings(builder, matrix), key=_Seating.cost, default=None)
    if seating is None:
        raise NotMeant("a row outgrows the registers")
    teams, members, slices = _teams(builder, seating), seating.members, seating.slices
    ring, stages = _ring(builder, seating, teams)
    count, unit_groups = matrix.dst.size // matrix.length, seating.unit_teams // teams
    resident = max(int(builder.target.compute_units * unit_groups * seating.share) // slices, 1)
    tiles = ceil_div(count, ring["tile_rows"])
    own_tiles = ceil_div(tiles, resident * matrix.waves)
    if matrix.sums:
        own_tiles = even_part(own_tiles, max(MOST_SUMMED_ROWS * teams // ring["tile_rows"], 1))
    bands = ceil_div(tiles, own_tiles)
    constants = {
        "LANES": seating.lanes,
        "TYPE": type_code(matrix.dst.dtype),
        "MEMBERS": members,
        "TEAMS": teams,
        "HELD": seating.held,
        "SURELY_HELD": (matrix.length - (slices - 1) * seating.width) // (members * seating.lanes),
        "STAGES": stages,
        "STAGES_DST": seating.stages_dst,
        "REGISTERS": registers_for(round_up(teams * members * unit_groups, ITEM_STEP)),
        **({"CLUSTER": slices} if slices > 1 else {}),
    }
    shape = {"count": count, "length": matrix.length, "slice_length": seating.width, "bands": bands}
    shared = Local(ring["ring_start"] + stages * ring["stage_bytes"])
    call = Call(constants, {"shape": shape | ring}, {"shared": shared})
    return Stream(call, bands, bands * slices, teams * members)
