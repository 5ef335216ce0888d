"""Launches of spirv/loops/gpu/tiled_loop.h: a GPU's units, and the tiles that suit them."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple

from ... import dtypes
from ..._kernels.plan import ALIGNMENT, Local
from ..._kernels.target import Target
from ..core.builder import (
    GROUP_SIZE,
    MOST_REGISTERS,
    UNIT_REGISTERS,
    Builder,
    Unsuitable,
    type_code,
)
from ..core.contracts import Call
from ..core.space import ceil_div
from .copies import with_copy
from .factors import Factor, Flag, factor
from .product import FACTORS, Arithmetic, Product, steps
from .tiling import RESERVED_BYTES, Tiling, launch_product, most_parts

_LEAST_DEPTH = 64
_SPLITS = (1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 48, 64, 96, 128, 192, 256)
# In microseconds, as fitted to an H100: what starting a tile takes, and the launch of a merge.
_PER_TILE, _PER_MERGE = 1.5, 1.3
# Of a compute unit, for the parts that are written and read.
_BYTES_PER_MICROSECOND = 16_000


class Tile(NamedTuple):
    """So many teams lie above one another as `teams_down` says.

    What a step loads may wait in registers, of which a tile with many sums has few to spare.
    """

    rows: int
    columns: int
    teams_down: int
    most_step_bytes: int = 256


@dataclass(frozen=True)
class Unit:
    """A header of spirv/units/.

    `operands` has the bytes of each kind that it takes, and `step_bytes` the depths of a step in
    order of preference. `pass_rows` is per team. A compute unit does about `rate` multiplications
    in a microsecond. It loads a line in the time of `load_cost` of them, and stores a sum in that
    of `store_cost`. No step takes less than `latency` microseconds, and the share
    `waiting` of its own work, which other work-groups may use.
    """

    kernel: str
    operands: Mapping[str, int]
    tiles: tuple[Tile, ...]
    step_bytes: tuple[int, ...]
    pass_rows: int
    rate: int
    load_cost: int
    store_cost: int
    latency: float
    waiting: float = 0.0
    copies_asynchronously: bool = False

    def takes_by_lines(self, size: int, is_along_depth: bool) -> bool:
        """Whether the rows of a slice are lines."""
        if self.kernel == "matmul_tiled":
            return False
        return is_along_depth or not (self.copies_asynchronously and size == 2)


def _tiles(*tiles: tuple[int, ...]) -> tuple[Tile, ...]:
    return tuple(Tile(*tile) for tile in tiles)


_NARROW = {"bf16": 2, "f16": 2, "int": 1}
_FMA = Unit(
    "matmul_tiled",
    dict.fromkeys(("f32", "tf32", *_NARROW), 4),
    _tiles((128, 128, 4, 64), (128, 64, 4, 64), (64, 128, 4, 64), (64, 64, 4)),
    step_bytes=(64, 32),
    pass_rows=16,
    rate=280_000,
    load_cost=55,
    store_cost=16,
    latency=0.15,
)
_SLIM_TILES = _tiles((16, 256, 1), (32, 128, 2), (64, 256, 2, 64), (128, 32, 8), (256, 64, 8, 64))
_NVIDIA_FMA = replace(
    _FMA,
    tiles=(Tile(256, 128, 4, 64), *_FMA.tiles, *_SLIM_TILES),
    step_bytes=(256, 128, 64, 32),
    rate=250_000,
    load_cost=28,
    store_cost=21,
    latency=0.0,
    waiting=0.77,
)
# An Intel GPU has registers for no more.
_SMALL_FMA = replace(_FMA, tiles=_tiles((64, 64, 4)), rate=100_000)
_XMX8 = Unit(
    "matmul_xmx8",
    _NARROW,
    _tiles((128, 128, 4), (64, 128, 2), (128, 32, 8), (64, 64, 4), (16, 128, 2)),
    step_bytes=(64, 32),
    pass_rows=8,
    rate=1_500_000,
    load_cost=48,
    store_cost=128,
    latency=0.3,
)
UNITS = {
    "mma": Unit(
        "matmul_mma",
        {**_NARROW, "tf32": 4},
        _tiles(
            *((128, 256, 2), (128, 128, 2), (64, 128, 2), (128, 64, 4), (64, 64, 2)),
            *((32, 128, 1), (128, 32, 4), (32, 64, 2), (16, 128, 1), (128, 16, 8)),
        ),
        step_bytes=(128, 64, 32),
        pass_rows=16,
        rate=6_300_000,
        load_cost=244,
        store_cost=970,
        latency=0.35,
        copies_asynchronously=True,
    ),
    "xmx8": _XMX8,
    "xmx16": replace(_XMX8, kernel="matmul_xmx16"),
}


class _Layout(NamedTuple):
    """How a tile uses local memory. `resident` work-groups fit a compute unit."""

    tile: Tile
    step: int
    stages: int
    nbytes: int
    resident: int


def tiled(builder: Builder, product: Product, instruction: str | None) -> None:
    """A product on the unit that has `instruction`, or on the one that needs none."""
    if steps(product.tensors["dst"])[-2] == 1:
        product = product.transposed()
    unit, operand = unit_with(builder.target, product.arithmetic, instruction)
    if instruction:
        product = _with_copies(builder, product, unit, operand)
    src = factor(builder, product, "src")
    weights = factor(builder, product, "weights", stored_as=bytes_type(operand))
    tiling, own = arrange(builder, product, unit, operand, (src, weights))
    launch_product(builder, unit.kernel, product, (src, weights), tiling, own)


def unit_with(
    target: Target, arithmetic: Arithmetic, instruction: str | None
) -> tuple[Unit, dtypes.DType]:
    """The unit that has `instruction`, and the type of its operands."""
    plain = (
        _NVIDIA_FMA if target.capability else _SMALL_FMA if target.architecture == "xe" else _FMA
    )
    unit, kind = UNITS[instruction] if instruction else plain, arithmetic.operand
    if kind not in unit.operands:
        raise Unsuitable(f"the product is taken in {kind}, which this matrix unit lacks")
    size = unit.operands[kind]
    if size == 1:
        return unit, arithmetic.src
    return unit, dtypes.as_dtype(kind) if size == 2 else dtypes.S32 if kind == "int" else dtypes.F32


def for_gathering(unit: Unit) -> Unit:
    """Beside the sums of its largest tile, XMX8 has too few registers to find windows."""
    return replace(unit, tiles=unit.tiles[1:]) if unit is _XMX8 else unit


def bytes_type(operand: dtypes.DType) -> dtypes.DType | None:
    """The type that a unit takes the weights in, if it multiplies bytes."""
    return dtypes.S8 if operand.itemsize == 1 else None


def arrange(
    builder: Builder,
    product: Product,
    unit: Unit,
    operand: dtypes.DType,
    factors: tuple[Factor, Factor],
) -> tuple[Tiling, Call]:
    """The tiles, and the loop's own arguments."""
    (src, weights), size = factors, operand.itemsize
    layouts = _layouts(builder, unit, (src, weights), operand)
    most = most_parts(builder, product, _LEAST_DEPTH)
    splits = [parts for parts in _SPLITS if parts <= most]
    layout, tiling = min(
        (
            (layout, Tiling.of(product, layout.tile.rows, layout.tile.columns, parts, layout.step))
            for layout in layouts
            for parts in splits
        ),
        key=lambda choice: _microseconds(builder, product, unit, *choice),
    )
    by_lines = (unit.takes_by_lines(size, f.is_along_depth) for f in (src, weights))
    constants = {
        "OPERAND_TYPE": type_code(operand),
        "OPERAND_SIZE": size,
        "TILE_ROWS": tiling.rows,
        "TILE_COLUMNS": tiling.columns,
        "STEP_DEPTH": layout.step,
        "BY_LINES": sum(flag << n for n, flag in enumerate(by_lines)),
        "STAGES": layout.stages,
        "TEAMS_DOWN": layout.tile.teams_down,
    }
    if builder.target.capability:
        constants["REGISTERS"] = min(
            UNIT_REGISTERS // GROUP_SIZE // layout.resident, MOST_REGISTERS
        )
    own = Call(
        constants,
        pointers={"shared": Local(layout.nbytes + builder.limit(unit.kernel, "UNIT_BYTES"))},
    )
    return tiling, own


def _is_native(part: Factor, operand: dtypes.DType) -> bool:
    """Whether the unit multiplies the factor's own bits."""
    return part.is_plain and (operand.itemsize == 1 or part.values.dtype == operand)


def _is_unchanged(unit: Unit, part: Factor, operand: dtypes.DType) -> bool:
    """Whether a slice is a copy of the factor's bytes; see spirv/loops/gpu/slice_copy.h."""
    lies_alike = unit.takes_by_lines(operand.itemsize, part.is_along_depth) == part.is_along_depth
    return _is_native(part, operand) and Flag.WHOLE in part.flags and lies_alike


def _with_copies(builder: Builder, product: Product, unit: Unit, operand: dtypes.DType) -> Product:
    """Copies each factor that only its alignment or its direction keeps off the quick way."""
    for name in FACTORS:
        part = factor(builder, product, name)
        if _is_native(part, operand) and not _is_unchanged(unit, part, operand):
            is_along = unit.takes_by_lines(operand.itemsize, part.is_along_depth)
            product = with_copy(builder, product, part, along_depth=is_along)
    return product


def _layouts(
    builder: Builder, unit: Unit, factors: tuple[Factor, Factor], operand: dtypes.DType
) -> Iterator[_Layout]:
    """For each tile, the deepest steps that the kernel and the local memory allow."""

    def limit(name: str) -> int:
        return builder.limit(unit.kernel, name)

    size, memory = operand.itemsize, builder.target.local_memory - limit("UNIT_BYTES")
    copied = [unit.copies_asynchronously and _is_unchanged(unit, f, operand) for f in factors]

    def capacity(part: Factor, is_copied: bool) -> int:
        """The elements that a work-item can move in a step."""
        if is_copied:
            return limit("MAX_COPIED_CHUNKS") * ALIGNMENT // size
        # Lanes that are loaded one by one wait in a register each, of which Intel's GPUs have few.
        is_short = builder.target.architecture == "xe" and Flag.WHOLE not in part.flags
        return (1 if is_short else limit("MAX_HELD_CHUNKS")) * (4 if size == 4 else builder.width)

    capacities = list(map(capacity, factors, copied))
    fewest = 3 if any(copied) else 2
    for tile in unit.tiles:
        sums = tile.rows * tile.columns // GROUP_SIZE
        staged = unit.pass_rows * tile.teams_down * (tile.columns + limit("SUMS_PADDING")) * 4
        resident = 1 if sums > 64 else 2
        room = max(memory // resident - RESERVED_BYTES, min(memory, 48 << 10))
        for step in (nbytes // size for nbytes in unit.step_bytes):
            stage = 0
            for lines, part in zip(tile, factors, strict=False):
                by_lines = unit.takes_by_lines(size, part.is_along_depth)
                rows, length = (lines, step) if by_lines else (step, lines)
                stage += rows * (length * size + limit("ROW_PADDING"))
            pairs = zip(tile, capacities, strict=False)
            fits = all(lines * step <= GROUP_SIZE * capacity for lines, capacity in pairs)
            fits &= step * size <= tile.most_step_bytes
            if fits and max(fewest * stage, staged) <= room:
                stages = min(room // stage, limit("MAX_PENDING_COPIES")) if all(copied) else fewest
                yield _Layout(tile, step, stages, max(stages * stage, staged), resident)
                break


def _microseconds(
    builder: Builder, product: Product, unit: Unit, layout: _Layout, tiling: Tiling
) -> float:
    """A rough time, by counting waves of tiles over the compute units."""
    units, parts = builder.target.compute_units, tiling.parts(product)
    sums = tiling.rows * tiling.columns
    step = (sums + unit.load_cost * (tiling.rows + tiling.columns)) * layout.step / unit.rate

    def wave(together: int) -> float:
        least = unit.latency + unit.waiting * step
        steps = math.hypot(together * step, least) * tiling.depth / layout.step
        return steps + together * sums * unit.store_cost / unit.rate + _PER_TILE

    waves, rest = divmod(ceil_div(tiling.tiles(product), units), layout.resident)
    time = waves * wave(layout.resident) + (wave(rest) if rest else 0)
    merged = 8 * parts * product.tensors["dst"].size / (units * _BYTES_PER_MICROSECOND)
    return time + (_PER_MERGE + merged if parts > 1 else 0)
