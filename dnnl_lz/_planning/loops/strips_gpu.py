"""How work-groups cover images in tiles and strips, as spirv/loops/gpu/strips.h describes."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from ..._kernels.plan import Local
from ...dtypes import F32
from ..core.batches import batch_parts
from ..core.boxes import Box
from ..core.builder import GROUP_SIZE, WARP, Builder, NotMeant, type_code
from ..core.contracts import Call
from ..core.space import Integers, Operand, axes_of, ceil_div, even_part, round_up

# A tile's local memory: as a rule, and where a strip of whole rows needs more.
TILE_BYTES, WIDE_BYTES = 20 << 10, 40 << 10
# Floats that shrink leave few outputs to share out, and gain from more work-groups.
SHRINKING_BYTES = 14 << 10
TILE_ITEMS = 128
# Strips get no shorter than so many periods of the filter.
FEWEST_PERIODS = 7
# How many times its share of the source a part of a row may read.
MOST_EXCESS = 1.5
# Padding between images: the vectors to try, and the share of an image that it may add.
PADDINGS, PADDED_SHARE = (1, 2, 4), 0.25
# What it adds to a warp's copy of vectors, in turns of the banks.
PADDING_TURNS = 12


@dataclass(frozen=True)
class Reach:
    """Along one axis, output o reads input i if ``0 <= i * up - o * down + offset < span``."""

    span: int = 1
    offset: int = 0
    up: int = 1
    down: int = 1

    @property
    def before(self) -> int:
        """How far before the image the first output's taps start."""
        return self.offset // self.up

    @property
    def phase(self) -> int:
        """Where in the span that first tap lies."""
        return self.offset % self.up

    @property
    def shift(self) -> int:
        """Output o has its first tap at ``(o * down + shift) // up - before``."""
        return self.up - 1 - self.phase

    @property
    def taps(self) -> int:
        """The most that an output has."""
        return ceil_div(self.span, self.up)

    def inputs(self, outputs: int) -> int:
        """Those that the first so many `outputs` span."""
        return ((outputs - 1) * self.down + self.span - 1 - self.phase) // self.up + 1


@dataclass(frozen=True)
class Stencil:
    """The `tensors` are dst and one or two sources, all dense, aligned and channels-last."""

    kernel: str
    tensors: Sequence[Operand]
    height: Reach
    width: Reach

    @property
    def channels(self) -> int:
        """The columns of one pixel."""
        return self.tensors[0].shape[1]


def extents(tensor: Operand) -> tuple[int, int]:
    """The rows and the columns of its images."""
    _, channels, rows, pixels = tensor.shape
    return rows, pixels * channels


@dataclass(frozen=True)
class _Tiling:
    """A tile has `strips` of `outputs` rows, so many `columns` wide, of each of its `images`."""

    stencil: Stencil
    outputs: int
    columns: int
    strips: int = 1
    images: int = 1

    @property
    def advance(self) -> int:
        """The rows of the sources from one strip to the next."""
        return self.outputs // self.stencil.height.up * self.stencil.height.down

    @property
    def image_strips(self) -> int:
        return ceil_div(self.written.height, self.outputs)

    @cached_property
    def written(self) -> Box:
        return self._box(self.stencil.tensors[:1], self.strips * self.outputs, self.columns)

    @cached_property
    def read(self) -> Box:
        stencil, width = self.stencil, self.stencil.width
        passed = ceil_div(self.columns - 1, stencil.channels) * width.down
        columns = (ceil_div(passed, width.up) + width.taps) * stencil.channels
        rows = stencil.height.inputs(self.strips * self.outputs)
        return self._box(stencil.tensors[1:], rows, columns)

    def _box(self, tensors: Sequence[Operand], rows: int, columns: int) -> Box:
        height, width = extents(tensors[0])
        cuts = self.columns < extents(self.stencil.tensors[0])[1]
        columns = min(columns, width) if cuts else width
        return Box(tensors, height, width, min(rows, height), columns, self.images, cuts_rows=cuts)

    @property
    def nbytes(self) -> int:
        return sum(self.written.sizes) + sum(self.read.sizes)

    def grown(self, name: str, most: int, room: int) -> int:
        """The largest value of the field `name`, up to `most`, with which it fits the `room`."""
        low = 0
        while low < most:
            middle = (low + most + 1) // 2
            change: dict[str, Any] = {name: middle}
            if replace(self, **change).nbytes <= room:
                low = middle
            else:
                most = middle - 1
        return low

    def with_most_strips(self, room: int) -> _Tiling:
        most = self.grown("strips", self.image_strips, room)
        return replace(self, strips=even_part(self.image_strips, most))


class _Seating(NamedTuple):
    """The members that lie `together`, the boxes with any padding, and the banks' `turns`."""

    turns: float
    together: int
    written: Box
    read: Box


def take_strips(builder: Builder, stencil: Stencil, own: Call) -> None:
    """Appends the launches, unless a useful tile is too large. `own` is the kernel's part."""
    tiling = _tiling(builder, stencil)
    for part in batch_parts(builder, stencil.tensors):
        _launch(builder, tiling, part, own)


def _tiling(builder: Builder, stencil: Stencil) -> _Tiling:
    """The longest strips of whole rows, and as many of them as fit."""
    height, (rows, columns) = stencil.height, extents(stencil.tensors[0])
    inputs, outputs = (builder.limit(stencil.kernel, f"MAX_{name}PUTS") for name in ("IN", "OUT"))
    options = [
        _Tiling(stencil, even_part(ceil_div(rows, height.up), periods) * height.up, columns)
        for periods in range(outputs // height.up, 0, -1)
        if height.inputs(periods * height.up) <= inputs
    ]
    fewest = max(FEWEST_PERIODS * height.up, 2 * height.span // height.down)
    options = [option for option in options if option.outputs >= fewest] or options[:1]
    most = int(builder.target.local_memory / (1 + PADDED_SHARE))
    shrinks = height.down > height.up and stencil.tensors[0].dtype == F32
    usual = min(TILE_BYTES, SHRINKING_BYTES) if shrinks else TILE_BYTES
    for room in (min(usual, most), min(WIDE_BYTES, most)):
        if fitting := [option for option in options if option.nbytes <= room]:
            return _with_most_images(fitting[0].with_most_strips(room), room)
    return _cut_across(options, room)


def _with_most_images(tiling: _Tiling, room: int) -> _Tiling:
    """If it has whole images, then as many as give all teams the same number of strips."""
    if tiling.strips < tiling.image_strips:
        return tiling
    images, teams = tiling.grown("images", room, room), max(TILE_ITEMS // tiling.columns, 1)
    turn = teams // math.gcd(teams, tiling.strips)
    return replace(tiling, images=images // turn * turn or images)


def _cut_across(options: Sequence[_Tiling], room: int) -> _Tiling:
    """Of the tiles with a part of each row, that with the most outputs for its size."""
    width, tilings = options[0].stencil.width, []
    for option in options:
        if most := option.grown("columns", option.columns - 1, room) // WARP * WARP:
            tiling = replace(option, columns=round_up(even_part(option.columns, most), WARP))
            if tiling.read.columns * width.up <= MOST_EXCESS * tiling.columns * width.down:
                tilings.append(tiling.with_most_strips(room))
    if not tilings:
        raise NotMeant("too few pixels fit local memory")
    return max(tilings, key=lambda t: t.outputs * t.strips * t.columns / t.nbytes)


def _seating(tiling: _Tiling, members: int, teams: int, together: int) -> _Seating:
    """Estimates the conflicts in local memory from each work-item's first tap and first output."""
    channels, width = tiling.stencil.channels, tiling.stencil.width
    rest, member = np.divmod(np.arange(members * teams), together)
    member += rest // teams * together
    strip, image = np.divmod(rest % teams, tiling.images)
    pixel, channel = np.divmod(member, channels)
    tap = (pixel * width.down + width.shift) // width.up * channels + channel
    inputs, outputs = tiling.stencil.height.inputs(tiling.outputs), tiling.outputs
    sources = image, strip * tiling.advance, tap
    reads, read = _padded(tiling.read, sources, inputs * width.taps, inputs * width.down / width.up)
    writes, written = _padded(tiling.written, (image, strip * outputs, member), outputs, outputs)
    return _Seating(reads + writes, together, written, read)


def _padded(
    box: Box, places: tuple[Integers, Integers, Integers], accesses: int, copied: float
) -> tuple[float, Box]:
    """The fewest turns, and the box that has them, if each work-item makes so many `accesses` like
    that to its place, and so many elements are `copied` for it.
    """
    size, options = box.height * box.width, [(float(accesses * box.bank_turns(*places)), box)]
    copies = copied / box.lanes * len(places[0]) / WARP
    for vectors in PADDINGS if box.images > 1 and size % box.lanes == 0 else ():
        if vectors * box.lanes <= PADDED_SHARE * size:
            padded = replace(box, padding=vectors * box.lanes)
            turns = accesses * padded.bank_turns(*places) + PADDING_TURNS * copies
            options.append((turns, padded))
    return min(options, key=lambda option: option[0])


def _launch(builder: Builder, tiling: _Tiling, tensors: Sequence[Operand], own: Call) -> None:
    dst, _, *second = tensors
    height, outputs, strips = tiling.stencil.height, tiling.outputs, tiling.image_strips
    members = even_part(tiling.columns, GROUP_SIZE)
    teams = even_part(tiling.images * tiling.strips, max(TILE_ITEMS // members, 1))
    parts = [n for n in range(min(members - 1, WARP), 0, -1) if teams > 1 and members % n == 0]
    seatings = (_seating(tiling, members, teams, together) for together in (members, *parts))
    _, together, written, read = min(seatings, key=lambda seating: seating.turns)
    constants: dict[str, int | str] = {
        "SRC_CUT": read.cut,
        "DST_CUT": written.cut,
        "TYPE": type_code(dst.dtype),
        "SECOND": 1 + type_code(second[0].dtype) if second else 0,
        "INPUTS": height.inputs(outputs),
        "OUTPUTS": outputs,
        "ADVANCE": tiling.advance,
        "ABOVE": height.before,
        "SURE_INPUTS": max(read.height + height.before - (strips - 1) * tiling.advance, 0),
        "SURE_OUTPUTS": (1 << written.height - (strips - 1) * outputs) - 1,
        "SRC_PITCH": read.row_pitch,
        "DST_PITCH": written.row_pitch,
    }
    across, down = ceil_div(written.width, tiling.columns), ceil_div(strips, tiling.strips)
    shape = {
        "dst": written.struct(),
        "src": read.struct(),
        "src_start": written.sizes[0],
        "second_start": written.sizes[0] + read.sizes[0],
        "images": dst.shape[0],
        **axes_of(tiles_across=across, tiles_down=down, tile_images=tiling.images),
        "tile_strips": tiling.strips,
        "tile_columns": tiling.columns,
        **axes_of(together=together, teams=teams),
        "members": members,
    }
    pointers = dict(zip(("dst", "src", "second"), tensors, strict=False))
    shared = Local(sum(written.sizes + read.sizes))
    call = Call(constants, {"shape": shape}, {**pointers, "shared": shared}) + own
    groups = across * down * ceil_div(dst.shape[0], tiling.images)
    size, nbytes = round_up(teams * members, WARP), sum(tensor.nbytes for tensor in tensors)
    builder.launch(tiling.stencil.kernel, call, groups, (size, 1), nbytes)
