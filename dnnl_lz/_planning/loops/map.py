"""Launches of element-wise kernels, which spirv/common/map.h describes."""

from __future__ import annotations

import math
from collections.abc import Sequence
from itertools import takewhile
from typing import NamedTuple

from ..._base.checks import INT32_MAX
from ..._kernels.plan import ALIGNMENT
from ..._layouts import CHANNEL_AXIS
from ...dtypes import F32
from ..core.builder import GPU_WIDTH, GROUP_SIZE, PREFETCH_BYTES, RESIDENT_ITEMS, Builder, traits
from ..core.contracts import Call, limit
from ..core.space import (
    Dim,
    Operand,
    Struct,
    View,
    axes_of,
    ceil_div,
    even_part,
    round_up,
    size_of,
    walk,
)

GPU_ROWS = 4
# Eight lanes that are prepared one by one need more rows to repay that. Short periods do not, as a
# warp finds theirs in a few lines of the cache.
GPU_UNEVEN_ROWS, GPU_UNEVEN_PERIOD = 8, 96
# What a pass leaves in the cache for the next one.
GPU_CACHED_BYTES = 16 << 20
CPU_TILE_VECTORS = limit("eltwise", "TILE_VECTORS", "cpu")
CPU_ITEM_ELEMENTS = 1 << 16
# The rows that repay preparing a tile, and the planes that repay preparing each by itself.
CPU_FEWEST_ROWS = 16
CPU_LONG_PLANE = 64
# The vectors of a row within a segment, at least.
GPU_SEGMENT_COLUMNS = 32
CPU_SEGMENT_COLUMNS = 3
# And those of any other row of a CPU that has more than one.
CPU_COLUMNS = 16


class Segment(NamedTuple):
    """The small operands repeat after `period` indices, but only within each `length` of them."""

    length: int
    period: int

    @classmethod
    def of_planes(cls, dims: Sequence[Dim]) -> Segment:
        """That of operands with a value for each image and channel, whatever the pixel."""
        inner = list(takewhile(lambda dim: dim.axis <= CHANNEL_AXIS, reversed(dims)))
        outer = dims[: len(dims) - len(inner)]
        pixels = size_of(takewhile(lambda dim: dim.axis > CHANNEL_AXIS, reversed(outer)))
        return cls(size_of(inner) * pixels, size_of(inner))


def _long_planes(views: Sequence[View], shortest: int) -> Segment | None:
    """The planes in which none of the `views` moves, if a CPU should go through them in order."""
    plane = math.gcd(*(view.stretch if view.step == 0 else 1 for view in views))
    return Segment(plane, 1) if plane >= shortest and plane < views[0].size else None


def _is_uneven(view: View, segment: Segment | None) -> bool:
    """Whether a GPU's whole vectors are slow to prepare from `view`."""
    is_long = view.step > 0 and view.stretch >= GPU_UNEVEN_PERIOD
    return bool(view.terms and view.stretch % GPU_WIDTH and (is_long or segment))


class Map:
    """The geometry of a launch of `kernel` over `tensors`, in the first one's memory order.

    `broadcasts` are the small operands. If they are `prepared`, a work-item loads them once and
    then takes rows that share them, which a `segment` may say how to find; `loose` ones it loads
    with every vector. It `rereads` after a reduction of the same tensors, and may then load them
    before that has ended. `lanes` overrides the most lanes a vector has, and `reads` the number of
    tensors read: all but the first. The kernel may allow fewer `rows_in_flight`. A CPU prepares a
    `long_plane` by itself. A GPU takes long to prepare the operands with `costly` views.
    """

    def __init__(
        self,
        builder: Builder,
        kernel: str,
        tensors: Sequence[Operand],
        broadcasts: Sequence[Operand] = (),
        *,
        prepared: bool = False,
        loose: Sequence[Operand] = (),
        costly: Sequence[View] = (),
        segment: Segment | None = None,
        long_plane: int = CPU_LONG_PLANE,
        reads: int | None = None,
        rereads: bool = False,
        dims: Sequence[Dim] | None = None,
        lanes: int | None = None,
        rows_in_flight: int = GPU_ROWS,
    ) -> None:
        self._builder, self._kernel = builder, kernel
        has_teams = builder.target.has_teams
        if has_teams:
            rows_in_flight = min(rows_in_flight, builder.limit(kernel, "MAX_ROWS_IN_FLIGHT"))
        self._reads = len(tensors) - 1 if reads is None else reads
        self._nbytes = tensors[0].nbytes * (1 + self._reads)
        self._backwards = rereads and has_teams
        self.dims = walk(tensors[0], [*tensors, *broadcasts, *loose]) if dims is None else dims
        self._total = size_of(self.dims)
        # Unevenly spaced lanes have 32-bit offsets.
        even = [*tensors, *(tensor for tensor in (*broadcasts, *loose) if tensor.span > INT32_MAX)]
        pitches = [pitch for tensor in even for pitch in tensor.view(self.dims).pitches]
        self.lanes = math.gcd(lanes or self._best_lanes(tensors), *pitches)

        # Smaller elements would take too many registers while they wait.
        self._early = (
            self._backwards
            and tensors[0].dtype == F32
            and self.lanes == builder.full_lanes(*tensors)
        )
        views = [tensor.view(self.dims) for tensor in broadcasts] if prepared else []
        periods = [view.period for view in views]
        period = math.lcm(self.lanes, *periods)
        self._tile = self.lanes * (1 if has_teams else CPU_TILE_VECTORS)
        row = self._tile * (GROUP_SIZE if has_teams else 1)
        self._segment = self._total
        is_slow = self.lanes == GPU_WIDTH and any(_is_uneven(view, segment) for view in costly)
        gpu_rows = GPU_UNEVEN_ROWS if is_slow else GPU_ROWS
        if segment := segment or (None if has_teams else _long_planes(views, long_plane)):
            self._row_length, self._rows = self._cut_segments(segment, row, gpu_rows)
        elif period >= self._total:
            self._row_length, self._rows = row, 1
        else:
            usual = row if has_teams else CPU_COLUMNS * self.lanes * (period > self.lanes)
            self._row_length = period * max(usual // period, 1)
            self._rows = self._band_rows(gpu_rows if periods else rows_in_flight)
        self._row_length = min(self._row_length, round_up(self._total, self.lanes))
        self._rows_in_flight = even_part(self._rows, rows_in_flight) if has_teams else 0
        self._columns = ceil_div(self._row_length, self._tile)
        self._bands = ceil_div(self._segment, self._rows * self._row_length)
        self._tiles = self._columns * self._bands * (self._total // self._segment)
        self._item_tiles = 1 if has_teams else self._cpu_item_tiles()
        self.items = ceil_div(self._tiles, self._item_tiles)

    def _cpu_item_tiles(self) -> int:
        """Small tiles are taken several at a time."""
        most = CPU_ITEM_ELEMENTS * self._tiles // self._total
        return max(min(ceil_div(self._tiles, self._builder.cpu_items(4, self._nbytes)), most), 1)

    def _cut_segments(self, segment: Segment, row: int, gpu_rows: int) -> tuple[int, int]:
        """The length of a row and the rows of a band. Short segments go unused."""
        columns = self._builder.by_schedule(cpu=CPU_SEGMENT_COLUMNS, gpu=GPU_SEGMENT_COLUMNS)
        shortest = round_up(columns * self.lanes, math.lcm(self.lanes, segment.period))
        is_one_column = self.lanes % segment.period == 0 and not self._builder.target.has_teams
        if segment.length < (CPU_LONG_PLANE if is_one_column else 2 * shortest):
            return row, 1
        self._segment = segment.length
        if self._builder.target.has_teams:
            most = gpu_rows
            length = shortest * max(min(row, segment.length // most) // shortest, 1)
        else:
            length = self.lanes if is_one_column else shortest
            share = ceil_div(self._total, self._builder.cpu_items(4, self._nbytes))
            most = ceil_div(min(share, CPU_ITEM_ELEMENTS), min(length, self._tile))
        return length, even_part(ceil_div(segment.length, length), most)

    def _best_lanes(self, tensors: Sequence[Operand]) -> int:
        """A GPU's stores must be whole vectors or single lanes to fill its memory transactions."""
        builder, view = self._builder, tensors[0].view(self.dims)
        lanes = builder.full_lanes(*tensors)
        if builder.target.has_simd:
            return lanes
        return min(lanes, builder.aligned_lanes(tensors[0], view.jumps)) if view.step == 1 else 1

    def _band_rows(self, gpu_rows: int) -> int:
        """As many rows as pay, while there are work-items enough to fill the device."""
        builder = self._builder
        rows = ceil_div(self._total, self._row_length)
        tiles = rows * ceil_div(self._row_length, self._tile)
        if builder.target.has_teams:
            items = builder.target.compute_units * RESIDENT_ITEMS // ceil_div(gpu_rows, GPU_ROWS)
            affordable = max(tiles // items, 1)
            return even_part(rows, min(affordable, gpu_rows))
        # One item too many would keep all but one of a CPU's cores waiting.
        shares = [ceil_div(tiles, builder.cpu_items(count, self._nbytes)) for count in (4, 1)]
        most = CPU_ITEM_ELEMENTS // min(self._row_length, self._tile)
        return even_part(rows, min(shares[shares[0] < CPU_FEWEST_ROWS], most))

    def bind(self, tensor: Operand, *, stored: bool = False) -> tuple[int, Struct]:
        """The traits and the View struct of one of the tensors."""
        view = tensor.view(self.dims)
        access = self._builder.access(tensor, view, self.lanes, stored=stored)
        return traits(view, access, tensor.dtype), view.struct(self._ahead(tensor, view))

    def argument(self, name: str, tensor: Operand, *, stored: bool = False) -> Call:
        """One of the tensors, for a kernel whose constant, View and pointer all have its `name`."""
        tensor_traits, view = self.bind(tensor, stored=stored)
        return Call({name.upper(): tensor_traits}, {name: view}, {name: tensor})

    def _ahead(self, tensor: Operand, view: View) -> int:
        jumps_rows = self._rows > 1 and self._row_length > self._tile and view.step == 1
        if jumps_rows:
            return self._row_length
        if view.step == 1 and not view.terms:
            ahead = self._builder.ahead(tensor, self._reads)
            # A gather takes a row's elements in any order.
            return max(ahead, self._row_length) if ahead > 0 and self._rows > 1 else ahead
        return PREFETCH_BYTES // tensor.dtype.itemsize

    def bind_broadcast(self, tensor: Operand) -> tuple[int, Struct]:
        """The traits and the Broadcast struct of one of the small operands."""
        view = tensor.view(self.dims)
        return self._builder.broadcast(tensor, view, self.lanes, self._ahead(tensor, view))

    def launch(self, call: Call, nbytes: int) -> None:
        """Appends the launch. `call` has all but the Sweep."""
        group_bytes = GROUP_SIZE * self._rows * ALIGNMENT * max(self._reads, 1)
        constants = {
            "CACHED_GROUPS": GPU_CACHED_BYTES // group_bytes if self._early else 0,
            "LANES": self.lanes,
            "HAS_TAIL": self._segment % self.lanes != 0,
            "SEGMENTED": self._segment < self._total,
            "BACKWARDS": self._backwards,
            "ROWS_IN_FLIGHT": self._rows_in_flight,
        }
        sweep = {
            "total": self._total,
            "row_length": self._row_length,
            "band_length": self._rows * self._row_length,
            "segment_length": self._segment,
            **axes_of(columns=self._columns, bands=self._bands),
        }
        if not self._builder.target.has_teams:
            constants["ONE_COLUMN"] = self._row_length == self.lanes
            sweep |= {"tiles": self._tiles, "item_tiles": self._item_tiles}
        call += Call(constants, {"sweep": sweep})
        self._builder.launch_items(self._kernel, call, self.items, nbytes)
