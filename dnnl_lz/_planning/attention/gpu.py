"""Launches of spirv/loops/gpu/attention_loop.h: a GPU's units, and the tiles that suit them."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from ... import dtypes
from ..._kernels.plan import ALIGNMENT, Local
from ..core.builder import (
    MOST_REGISTERS,
    RESIDENT_ITEMS,
    UNIT_REGISTERS,
    Builder,
    NotMeant,
    Unsuitable,
)
from ..core.contracts import Call
from ..core.space import ceil_div, power_of_two_above, round_up
from .parts import count_parts, in_parts
from .problem import Cut, Problem, describe, is_full_mask, launch, limits_of

_QUAD = 4
# What the driver takes of a compute unit's local memory for each work-group.
RESERVED_BYTES = 1024
# Starting and ending a job takes as long as so many steps.
_OVERHEAD_STEPS = 2
# The registers that a work-item needs beside its cells and sums.
_SPARE_REGISTERS = 72
# What the addresses of a mask's elements take of an Intel GPU's few.
_MASK_FLOATS = 12


class Tile(NamedTuple):
    """The constants of the loop and its units."""

    items: int
    own: int
    sharers: int
    step: int
    stages: int = 1

    @property
    def slots(self) -> int:
        return self.items // self.sharers

    @property
    def lines(self) -> int:
        return self.own * self.slots


class Unit(NamedTuple):
    """A header of spirv/units/, with its `tiles` in order of preference for each number of lines.

    A work-item has registers for `most_floats` cells and sums, which come in `quads` at once.
    """

    kernel: str
    tiles: tuple[Tile, ...]
    most_floats: int
    quads: int = 1
    exchanges: bool = True


def _tiles(*tiles: tuple[int, ...]) -> tuple[Tile, ...]:
    return tuple(Tile(*tile) for tile in tiles)


def _xmx(lanes: int) -> Unit:
    sizes = ((256, 2, 32), (256, 4, 64), (256, 4, 32), (128, 2, 32), (128, 4, 32), (128, 8, 64))
    least = ((4 * lanes, 4, 32), (2 * lanes, 2, 16))
    tiles = (Tile(items, 1, sharers, step) for items, sharers, step in (*sizes, *least))
    return Unit(f"attention_xmx{lanes}", tuple(tiles), 48, quads=2)


_FMA = Unit(
    "attention_tiled",
    _tiles(
        *((256, 4, 16, 64), (256, 4, 8, 32), (256, 2, 16, 64), (256, 2, 8, 32), (256, 1, 8, 32)),
        *((256, 1, 16, 64), (128, 1, 8, 32), (128, 1, 16, 64), (64, 1, 8, 32), (64, 1, 16, 64)),
        *((32, 1, 8, 32), (64, 1, 4, 16), (32, 1, 4, 16), (16, 1, 4, 16), (8, 1, 2, 8)),
    ),
    most_floats=160,
)
# An Intel GPU has registers for no more, nor for the statistics of four lines.
_SMALL_FMA = _FMA._replace(tiles=tuple(t for t in _FMA.tiles if t.own < 4), most_floats=40)
UNITS = {
    "mma": Unit(
        "attention_mma",
        _tiles(
            *((128, 4, 4, 64, 2), (128, 4, 4, 32, 2), (128, 2, 4, 64, 2), (128, 2, 4, 32, 2)),
            *((64, 2, 4, 32, 3), (32, 2, 4, 32, 3), (128, 2, 4, 16, 2), (32, 2, 4, 16, 2)),
        ),
        most_floats=176,
        exchanges=False,
    ),
    "xmx8": _xmx(8),
    "xmx16": _xmx(16),
}


class _Slice(NamedTuple):
    """What one launch has of the results: quads of each, from a `column` on."""

    d_quads: int
    e_quads: int
    column: int = 0


class _Layout(NamedTuple):
    """A tile with the launches that it needs, and the local memory and registers of the largest."""

    tile: Tile
    slices: list[_Slice]
    nbytes: int
    floats: int


def tiled(builder: Builder, problem: Problem, instruction: str | None) -> None:
    """Either pass, on the unit that has `instruction` or on the one that needs none."""
    if instruction and problem.dtype == dtypes.F32:
        raise NotMeant("it does not multiply f32")
    plain = _SMALL_FMA if builder.target.architecture == "xe" else _FMA
    unit = UNITS[instruction] if instruction else plain
    layouts = {name: choose(builder, problem, unit, name) for name in problem.all_passes}
    for name in problem.passes:
        _take_pass(builder, problem, unit, name, layouts[name])


def _take_pass(builder: Builder, problem: Problem, unit: Unit, name: str, layout: _Layout) -> None:
    tile, target = layout.tile, builder.target
    registers = min(layout.floats + _SPARE_REGISTERS, MOST_REGISTERS)
    resident = min(
        max((target.local_memory + RESERVED_BYTES) // (layout.nbytes + RESERVED_BYTES), 1),
        UNIT_REGISTERS // (registers * tile.items) if target.capability else RESIDENT_ITEMS,
        RESIDENT_ITEMS // max(tile.items, 128),
    )
    cut = Cut(name, tile.lines)
    if name == "forward":
        at_once, overhead = resident * target.compute_units, _OVERHEAD_STEPS * tile.step
        cut = cut._replace(parts=count_parts(problem, cut.jobs(problem), at_once, overhead))
    constants = {"ITEMS": tile.items, "STEP": tile.step, "STAGES": tile.stages}
    with builder.narrowed():
        known = builder.contract(unit.kernel).constants
    constants |= {n: v for n, v in (("OWN", tile.own), ("SHARERS", tile.sharers)) if n in known}
    if target.capability:
        most = UNIT_REGISTERS // (resident * max(tile.items, 32)) // 8 * 8
        constants["REGISTERS"] = min(most, MOST_REGISTERS)

    def launch_slices(problem: Problem) -> None:
        described = describe(builder, problem, cut)
        for part in layout.slices:
            own = Call(
                constants | {"D_QUADS": part.d_quads, "E_QUADS": part.e_quads},
                {"column": part.column},
                {"shared": Local(layout.nbytes)},
            )
            launch(builder, unit.kernel, described, own, cut.jobs(problem), tile.items)

    in_parts(builder, problem, cut.parts, launch_slices)


def choose(builder: Builder, problem: Problem, unit: Unit, name: str) -> _Layout:
    """The fewest launches, and then the first tile that leaves no lines or compute units idle."""
    if builder.target.architecture == "xe" and is_full_mask(problem, Cut(name, 1)):
        unit = unit._replace(most_floats=unit.most_floats - _MASK_FLOATS)
    layouts = list(_layouts(builder, problem, unit, name))
    if not layouts:
        raise Unsuitable("the heads are too wide for this device's local memory")
    lines = power_of_two_above(Cut(name, 1).lines(problem))

    def drawbacks(layout: _Layout) -> tuple[int, ...]:
        size = layout.tile.lines
        is_sparse = Cut(name, size).jobs(problem) < builder.target.compute_units
        return len(layout.slices), max(size, lines), size > 64 and is_sparse

    return min(layouts, key=drawbacks)


def _layouts(builder: Builder, problem: Problem, unit: Unit, name: str) -> Iterator[_Layout]:
    limit = limits_of(builder, unit.kernel)
    pitches = [
        round_up(width, limit("DEPTH_MULTIPLE")) * limit("OPERAND_SIZE") + limit("LINE_PADDING")
        for width in problem.widths
    ]
    for tile in unit.tiles:
        cells = tile.own * tile.step // tile.sharers * (1 if name == "forward" else 2)
        room = (unit.most_floats - cells) // (tile.own * _QUAD) // unit.quads * unit.quads
        if room <= 0:
            continue
        slices = _slices(problem, unit, name, tile, room, limit("MAX_SUM_QUADS"))
        quads = max(max(part.d_quads, part.e_quads) for part in slices)
        panels = tile.lines * (pitches[0] if name == "forward" else sum(pitches))
        panels += tile.stages * tile.step * (sum(pitches) + 4 * problem.planes(name))
        staged = 4 * tile.slots * (quads * _QUAD * tile.sharers + limit("SUMS_PADDING"))
        nbytes = limit("UNIT_BYTES") + max(panels, staged)
        if unit.exchanges:
            nbytes += tile.lines * (tile.step * limit("OPERAND_SIZE") + limit("LINE_PADDING"))
            nbytes += round_up(4 * tile.own * tile.items, ALIGNMENT)
        if nbytes <= builder.target.local_memory:
            sums = tile.own * _QUAD * max(part.d_quads + part.e_quads for part in slices)
            yield _Layout(tile, slices, nbytes, cells + sums)


def _slices(
    problem: Problem, unit: Unit, name: str, tile: Tile, room: int, most: int
) -> list[_Slice]:
    """If its results do not fit the `room` for quads, a pass finds its scores several times."""
    d, e = (round_up(ceil_div(n, _QUAD * tile.sharers), unit.quads) for n in problem.widths)
    d, e = (0 if name == "forward" else d), (0 if name == "queries" else e)
    if d + e <= room and max(d, e) <= most:
        return [_Slice(d, e)]
    size, columns = min(room, most), _QUAD * tile.sharers
    return [
        *(_Slice(min(d - n, size), 0, n * columns) for n in range(0, d, size)),
        *(_Slice(0, min(e - n, size), n * columns) for n in range(0, e, size)),
    ]
