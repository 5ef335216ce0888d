"""Launches of spirv/loops/gpu/rnn_loop.h: its tiles, by an estimate of the cycles of a step."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from ... import dtypes
from ..._kernels import manifest
from ..._kernels.plan import ALIGNMENT, Local
from ..._kernels.target import Target
from ...memory_desc import MemoryDesc
from ..core.builder import GROUP_SIZE, MOST_REGISTERS, UNIT_REGISTERS, Builder
from ..core.contracts import Call
from ..core.space import Operand, axes_of, ceil_div, power_of_two_above, round_up
from .division import Division
from .network import Extents, Network

# In cycles: a launch that waits for another, a load that the second-level cache serves, and a
# work-item's turn at finishing. MatMul's kernels take a while to fill their pipelines.
_LAUNCH, _LATENCY, _FINISHING, _PRODUCT_START = 3500, 450, 400, 4000
# Bytes a cycle for a compute unit: from its own cache, and from the second-level one if it is
# alone or if all load.
_NEAR, _FAR_ALONE, _FAR = 128, 56, 24
# The weights that stay in a compute unit's own cache.
_CACHED_BYTES = 160 << 10
# Multiplications a cycle for a compute unit, by what does them.
_RATES = {"wgmma": 2800, "mma": 1300, "xmx8": 1300, "xmx16": 1300, "fma": 96}
# The registers for sums and loads: where two work-groups share one of NVIDIA's compute units, so
# that the next step can start loading; where one has it alone; and on other GPUs.
_SHARING, _ALONE, _PORTABLE = 88, 176, 44


@dataclass(frozen=True)
class Unit:
    """One of spirv/units/rnn_*.h. A load of rows makes `sums` for each gate and work-item."""

    name: str
    team_size: int
    team_units: int
    chunk_bytes: int
    load_rows: int
    max_row_loads: int
    max_chunks: int
    weight_loads: int
    unit_bytes: int

    @staticmethod
    @functools.cache
    def of(target: Target, dtype: dtypes.DType) -> Unit:
        """The fastest that `target` has."""
        name = "mma" if dtype.itemsize == 2 and "mma" in target.matrix_instructions else "fma"
        limits = manifest.contract("rnn_forward" + "_mma" * (name == "mma"), target, False).limits
        fields = list(Unit.__dataclass_fields__)[1:]
        return Unit(name, *(int(limits[field.upper()]) for field in fields))

    @property
    def teams(self) -> int:
        """In a work-group."""
        return GROUP_SIZE // self.team_size

    @property
    def sums(self) -> int:
        """A work-item's, for each gate and load of rows."""
        return self.load_rows * self.team_units // self.team_size


@dataclass(frozen=True)
class GpuDivision(Division):
    """Teams of `row_loads`, of which `row_teams` lie above one another and `depth_teams` behind."""

    unit: Unit
    itemsize: int
    row_loads: int = 1
    row_teams: int = 1
    depth_teams: int = 1
    chunks: int = 1
    registers: int = 0

    @property
    def suffix(self) -> str:
        return "_mma" * (self.unit.name == "mma")

    @property
    def group_size(self) -> int:
        return GROUP_SIZE

    @property
    def tile_units(self) -> int:
        """Those that a work-group has at a time."""
        return self.unit.team_units * self.unit.teams // (self.row_teams * self.depth_teams)

    def staged_bytes(self, gates: int) -> int:
        """The local memory in which the teams' sums meet."""
        return self.unit.unit_bytes + 4 * GROUP_SIZE * gates * self.row_loads * self.unit.sums

    def depth(self, terms: int) -> int:
        return ceil_div(terms * self.itemsize, self.unit.chunk_bytes)

    def pack(self, builder: Builder, weights: Operand) -> Operand:
        directions, gates, depth, units = weights.shape
        lanes, unit = ALIGNMENT // self.itemsize, self.unit
        axes = {
            "blocks": ceil_div(units, unit.team_units),
            "chunks": self.depth(depth),
            "gates": gates,
            "block_units": unit.team_units,
            "pieces": unit.chunk_bytes // ALIGNMENT,
        }
        shape = directions * axes["blocks"], *list(axes.values())[1:], lanes
        packed = builder.scratch(MemoryDesc(shape, weights.dtype), is_data=True)
        names = ("direction_step", "gate_step", "depth_step", "unit_step")
        params = {"directions": directions, "units": units, "depth": depth, **axes_of(**axes)}
        params |= dict(zip(names, weights.strides, strict=True))
        constants = {"SIZE": self.itemsize, "LANES": lanes, "IN_FRAGMENTS": unit.name == "mma"}
        call = Call(constants, params, {"dst": packed, "src": weights})
        builder.launch_items("rnn_pack", call, packed.size // lanes, 2 * weights.nbytes)
        return packed

    def call(self, builder: Builder, phases: Sequence[Extents], gates: int) -> Call:
        constants = {
            "ROW_LOADS": self.row_loads,
            "ROW_TEAMS": self.row_teams,
            "DEPTH_TEAMS": self.depth_teams,
            "CHUNKS": self.chunks,
            "GATE_COUNT": gates,
            "STARTS_EARLY": self.method == "stepped",
            "GATHERS_EARLY": builder.target.architecture != "xe",
            "REGISTERS": self.registers,
        }
        return Call(constants, pointers={"shared": Local(self.staged_bytes(gates))})


def divisions(
    target: Target, net: Network, phases: Sequence[Extents]
) -> Iterator[tuple[float, Division]]:
    """Each with the cycles that a step takes."""
    unit, size = Unit.of(target, net.dtype), net.dtype.itemsize
    weights = net.directions * size * sum(p.depth * p.gates * p.units for p in phases)
    loading = weights / (_FAR * target.compute_units)
    packing = (len(phases) * _LAUNCH + 3 * loading) / max(net.steps, 1)
    sizes = [1 << n for n in range(unit.teams.bit_length())]
    for loads, down, behind in itertools.product(sizes, repeat=3):
        rows = loads * unit.load_rows * down
        is_needed = rows <= max(power_of_two_above(net.rows), unit.load_rows)
        if loads > unit.max_row_loads or down * behind > unit.teams or not is_needed:
            continue
        tiles = GpuDivision("stepped", net.directions, rows, (), unit, size, loads, down, behind)
        whole = tuple(round_up(phase.units, tiles.tile_units) for phase in phases)
        for method, units in ("whole", whole), ("stepped", (tiles.tile_units,) * len(phases)):
            if division := _fitted(target, replace(tiles, method=method, units=units), phases):
                yield _cycles(target, net, phases, division) + packing, division

    usable = target.matrix_instructions if size == 2 else frozenset()
    rate = max(_RATES.get(name, 0) for name in {"fma", *usable})
    multiplying = net.rows * weights / size / (rate * target.compute_units)
    starts = len(phases) * (2 * _LAUNCH + _PRODUCT_START + _LATENCY + _FINISHING)
    yield starts + max(multiplying, loading), _unfused(target, net, phases)


def _unfused(target: Target, net: Network, phases: Sequence[Extents]) -> GpuDivision:
    """A work-item for each sum."""
    unit = Unit.of(target, dtypes.F32)
    across = power_of_two_above(ceil_div(min(phase.units for phase in phases), unit.team_units))
    rows = max(unit.teams // across, 1)
    units = (GROUP_SIZE // rows,) * len(phases)
    return GpuDivision(
        "unfused", net.directions, rows, units, unit, net.dtype.itemsize, row_teams=rows
    )


def _fitted(target: Target, tiles: GpuDivision, phases: Sequence[Extents]) -> GpuDivision | None:
    """With as many chunks in flight as the registers hold, if the work-group fits at all."""
    unit, gates = tiles.unit, max(phase.gates for phase in phases)
    sums = gates * tiles.row_loads * unit.sums
    each = 4 * (gates * unit.weight_loads + tiles.row_loads)
    needed = ceil_div(max(tiles.depth(phase.depth) for phase in phases), tiles.depth_teams)
    wanted = min(needed, unit.max_chunks)
    shares = tiles.method == "stepped" and sums + min(wanted, 2) * each <= _SHARING
    room = _PORTABLE if target.architecture == "xe" else _SHARING if shares else _ALONE
    chunks = min(wanted, (room - sums) // each)
    if chunks < 1 or tiles.staged_bytes(gates) > target.local_memory:
        return None
    registers = UNIT_REGISTERS // GROUP_SIZE // 2 if shares else MOST_REGISTERS
    return replace(tiles, chunks=chunks, registers=registers if target.capability else 0)


def _cycles(target: Target, net: Network, phases: Sequence[Extents], tiles: GpuDivision) -> float:
    unit, is_whole, total = tiles.unit, tiles.method == "whole", 0.0
    weights = tiles.itemsize * sum(p.depth * p.gates * p.units for p in phases)
    is_cached = is_whole and weights <= _CACHED_BYTES
    rows = min(tiles.rows, net.rows)
    for phase, share in zip(phases, tiles.units, strict=True):
        groups = net.directions * ceil_div(net.rows, tiles.rows) * ceil_div(phase.units, share)
        turns = ceil_div(groups, target.compute_units) * (share // tiles.tile_units)
        rounds = ceil_div(tiles.depth(phase.depth), tiles.depth_teams * tiles.chunks)
        depth = rounds * tiles.depth_teams * tiles.chunks * unit.chunk_bytes
        columns = phase.gates * tiles.tile_units
        far = depth * (rows + (0 if is_cached else columns))
        near = depth * (columns * tiles.row_teams + rows * tiles.tile_units / unit.team_units)
        multiplying = depth / tiles.itemsize * columns * tiles.rows / _RATES[unit.name]
        rate = min(_FAR_ALONE, _FAR * max(target.compute_units / groups, 1))
        staging = 2 * tiles.staged_bytes(phase.gates) / _NEAR
        finishing = _FINISHING * ceil_div(rows * tiles.tile_units, GROUP_SIZE)
        waiting = rounds * _LATENCY + finishing
        total += turns * (max(far / rate, near / _NEAR, multiplying) + staging + waiting)
        total += _LAUNCH * (not is_whole)
    return total
