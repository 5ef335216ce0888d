"""Launches of spirv/loops/gpu/tiled_loop.h: a GPU's units, and the tiles that suit them."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple

from ... import dtypes
from ..._kernels.plan import ALIGNMENT, Local
from ...memory_desc import MemoryDesc
from ..core.builder import (
    GROUP_SIZE,
    MOST_REGISTERS,
    UNIT_REGISTERS,
    Builder,
    Unsuitable,
    type_code,
)
from ..core.contracts import Call
from ..core.space import ceil_div, round_up
from ..movement.reorder import relayout
from .factors import Factor, Flag, factor
from .product import FACTORS, Product, steps, transposed
from .tiling import Tiling, launch_product, most_parts, spare_scratch

_LEAST_DEPTH = 256
_SPLITS = (1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 48, 64, 96, 128, 192, 256)
# Starting and ending a tile costs as much as this much depth.
_TILE_OVERHEAD = 128
# What merging parts costs: a launch, and their bytes written and read.
_LAUNCH_MICROSECONDS = 3
_BYTES_PER_MICROSECOND = 16_000
# A factor that meets so many lines of the other repays a copy into the layout that a unit wants.
_REUSE_FOR_COPY = 256


class Tile(NamedTuple):
    """`teams_down` is the constant of the units that have one."""

    rows: int
    columns: int
    teams_down: int = 0


@dataclass(frozen=True)
class Unit:
    """A header of spirv/units/.

    `operands` has the bytes of each kind that it takes, and `step_bytes` the depths of a step in
    order of preference. `pass_rows` is per team. A compute unit does about `rate` multiplications
    in a microsecond, and loads a line in the time of `load_cost` of them.
    """

    kernel: str
    operands: Mapping[str, int]
    tiles: tuple[Tile, ...]
    step_bytes: tuple[int, ...]
    pass_rows: int
    rate: int
    load_cost: int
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
    _tiles((128, 128), (128, 64), (64, 128), (64, 64)),
    step_bytes=(64, 32),
    pass_rows=64,
    rate=180_000,
    load_cost=16,
)
# An Intel GPU has registers for no more.
_SMALL_FMA = replace(_FMA, tiles=_tiles((64, 64)), rate=100_000)
_XMX8 = Unit(
    "matmul_xmx8",
    _NARROW,
    _tiles((128, 128, 4), (64, 128, 2), (128, 32, 8), (64, 64, 4), (16, 128, 2)),
    step_bytes=(64, 32),
    pass_rows=8,
    rate=1_500_000,
    load_cost=48,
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
        rate=2_000_000,
        load_cost=48,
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
    plain = _SMALL_FMA if builder.target.architecture == "xe" else _FMA
    unit = UNITS[instruction] if instruction else plain
    if steps(product.tensors["dst"])[-2] == 1:
        product = product.transposed()
    kind = product.arithmetic.operand
    if kind not in unit.operands:
        raise Unsuitable(f"it does not multiply {kind}")
    size = unit.operands[kind]
    if size == 1:
        operand = product.arithmetic.src
    else:
        operand = (
            dtypes.as_dtype(kind) if size == 2 else dtypes.S32 if kind == "int" else dtypes.F32
        )
    if instruction:
        product = _with_copies(builder, product, unit, operand)
    src = factor(builder, product, "src")
    weights = factor(builder, product, "weights", stored_as=dtypes.S8 if size == 1 else None)

    layouts = _layouts(builder, unit, (src, weights), operand)
    most = most_parts(builder, product, _LEAST_DEPTH)
    splits = [parts for parts in _SPLITS if parts <= most]
    layout, tiling = min(
        (
            (layout, Tiling.of(product, layout.tile.rows, layout.tile.columns, parts, layout.step))
            for layout in layouts
            for parts in splits
        ),
        key=lambda choice: _microseconds(builder, product, unit, choice[1]),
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
    launch_product(builder, unit.kernel, product, (src, weights), tiling, own)


def _is_native(part: Factor, operand: dtypes.DType) -> bool:
    """Whether the unit multiplies the factor's own bits."""
    return part.is_plain and (operand.itemsize == 1 or part.values.dtype == operand)


def _is_unchanged(unit: Unit, part: Factor, operand: dtypes.DType) -> bool:
    """Whether a slice is a copy of the factor's bytes; see spirv/loops/gpu/slice_copy.h."""
    lies_alike = unit.takes_by_lines(operand.itemsize, part.is_along_depth) == part.is_along_depth
    return _is_native(part, operand) and Flag.WHOLE in part.flags and lies_alike


def _with_copies(builder: Builder, product: Product, unit: Unit, operand: dtypes.DType) -> Product:
    """Copies each factor that only its alignment or its direction keeps off the quick way."""
    for name, reuse in zip(FACTORS, (product.columns, product.rows), strict=True):
        part = factor(builder, product, name)
        values, size = part.values, operand.itemsize
        would_gain = _is_native(part, operand) and not _is_unchanged(unit, part, operand)
        if reuse < _REUSE_FOR_COPY or not would_gain:
            continue
        is_along = unit.takes_by_lines(size, part.is_along_depth)
        lying = values if is_along else transposed(values)
        padded = MemoryDesc(
            (*lying.shape[:-1], round_up(lying.shape[-1], ALIGNMENT // size)), values.dtype
        )
        if 0 < padded.nbytes <= spare_scratch(builder) * 3 // 4:
            copy = replace(builder.scratch(padded), shape=lying.shape)
            relayout(builder, copy, lying)
            product = product.with_tensors(
                **{name: copy if is_along == (name == "src") else transposed(copy)}
            )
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
        staged = (
            unit.pass_rows * max(tile.teams_down, 1) * (tile.columns + limit("SUMS_PADDING")) * 4
        )
        resident = 1 if sums > 64 else 2
        # Each work-group also takes a KiB for the driver.
        room = max(memory // resident - 1024, min(memory, 48 << 10))
        for step in (nbytes // size for nbytes in unit.step_bytes):
            stage = 0
            for lines, part in zip(tile, factors, strict=False):
                by_lines = unit.takes_by_lines(size, part.is_along_depth)
                rows, length = (lines, step) if by_lines else (step, lines)
                stage += rows * (length * size + limit("ROW_PADDING"))
            pairs = zip(tile, capacities, strict=False)
            fits = all(lines * step <= GROUP_SIZE * capacity for lines, capacity in pairs)
            if fits and max(fewest * stage, staged) <= room:
                stages = min(room // stage, limit("MAX_PENDING_COPIES")) if all(copied) else fewest
                yield _Layout(tile, step, stages, max(stages * stage, staged), resident)
                break


def _microseconds(builder: Builder, product: Product, unit: Unit, tiling: Tiling) -> float:
    """A rough time, by counting waves of tiles over the compute units."""
    units, parts = builder.target.compute_units, tiling.parts(product)
    per_depth = tiling.rows * tiling.columns + unit.load_cost * (tiling.rows + tiling.columns)
    waves = ceil_div(tiling.tiles(product), units)
    time = waves * per_depth * (tiling.depth + _TILE_OVERHEAD) / unit.rate
    merged = 8 * parts * product.tensors["dst"].size / (units * _BYTES_PER_MICROSECOND)
    return time + (_LAUNCH_MICROSECONDS + merged if parts > 1 else 0)
