"""Launches of spirv/loops/cpu/rnn_loop.h: the division that keeps the threads least long."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from ... import dtypes
from ..._kernels.target import Target
from ...memory_desc import MemoryDesc
from ..core.builder import CPU_WIDTH, Builder
from ..core.contracts import Call, limit
from ..core.space import Operand, ceil_div, round_up
from ..matrix.blocked import Unit, unit_for
from ..matrix.packing import Packing
from ..matrix.product import Arithmetic
from .division import Division
from .network import Extents, Network

_MAX_ROWS, _MAX_STRIP, _MAX_VECTORS, MOST_STRIP_ROWS = (
    limit("rnn_forward", name, "cpu")
    for name in ("MAX_ROWS", "MAX_STRIP", "MAX_VECTORS", "TILE_STRIP")
)
_VECTOR_BYTES = 4 * CPU_WIDTH
# The weights that stay in a core's second-level cache, and in the one that the cores share.
_OWN_CACHE, _SHARED_CACHE = 1 << 20, 20 << 20
# In cycles: of a vector of weights for each row, by the kind of registers; of loading one from
# either cache and from memory; of packing one; of finishing a vector of units; and of a launch.
_MULTIPLYING = {"WHOLE_VECTORS": 0.5, "HALF_VECTORS": 1.0, "TILES": 1 / 16}
_LOADING = (1.5, 3.0, 5.0)
_PACKING, _FINISHING, _LAUNCH = 12, 80, 20_000
_FEW_ROWS = limit("matmul_rows", "MAX_ROWS", "cpu")
_MOST_TRIED = 16


def _unit(target: Target, dtype: dtypes.DType) -> Unit:
    return unit_for(target, Arithmetic(dtype, dtype))


def state_type(target: Target, dtype: dtypes.DType) -> dtypes.DType:
    """The type in which a network of `dtype` has the rows that its steps multiply."""
    return dtype if target.has_teams or _unit(target, dtype).word == "TWO_BF16" else dtypes.F32


@dataclass(frozen=True)
class CpuDivision(Division):
    """Micro-kernels of `strip` rows by `vectors`."""

    unit: Unit
    strip: int
    vectors: int
    is_native: bool

    @property
    def suffix(self) -> str:
        return "_x86" * (self.is_native and self.method != "unfused")

    @property
    def group_size(self) -> int:
        return 1

    def depth(self, terms: int) -> int:
        return ceil_div(terms, self.unit.per_word)

    def loads(self, phases: Sequence[Extents]) -> int:
        """The vectors of weights that a work-item passes over in a step."""
        shares = zip(phases, self.units, strict=True)
        return sum(p.gates * self.depth(p.depth) * units // CPU_WIDTH for p, units in shares)

    def pack(self, builder: Builder, weights: Operand) -> Operand:
        directions, gates, depth, units = weights.shape
        panel, per_word = self.vectors * CPU_WIDTH, self.unit.per_word
        words = round_up(self.depth(depth), CPU_WIDTH)
        shape = directions * gates, ceil_div(units, panel), words, panel, per_word
        desc = MemoryDesc(shape, dtypes.F32 if per_word == 1 else dtypes.BF16)
        panels = builder.scratch(desc, is_data=True)
        Packing(weights.shape, desc, self.unit).pack(builder, panels, weights)
        return panels

    def call(self, builder: Builder, phases: Sequence[Extents], gates: int) -> Call:
        if self.method == "unfused":
            return Call({"VECTORS": self.vectors})
        return Call(
            {
                "WORD": self.unit.word,
                "REGISTER_KIND": self.unit.registers,
                "VECTORS": self.vectors,
                "STRIP": self.strip,
                "STREAMS_WEIGHTS": self.loads(phases) * _VECTOR_BYTES > _OWN_CACHE,
            }
        )


def divisions(
    target: Target, net: Network, phases: Sequence[Extents]
) -> Iterator[tuple[float, Division]]:
    """Each with the cycles that a step takes."""
    unit, threads = _unit(target, net.dtype), target.compute_units
    is_native = bool(unit.instruction) and not target.emulates
    fewest, widest = ceil_div(net.rows, _MAX_ROWS), max(phase.units for phase in phases)
    counts = range(min(threads, _MOST_TRIED))
    heights = sorted({ceil_div(net.rows, fewest + more) for more in counts}, reverse=True)
    parts = sorted({1} | {ceil_div(threads, 1 + n) for n in counts})
    ways = [("whole", net.directions, 1)]
    ways += itertools.product(["stepped"], sorted({1, net.directions}), parts)
    ways += itertools.product(["unfused"], [net.directions], parts)
    for rows, (method, directions, count) in itertools.product(heights, ways):
        strip = _strip(unit, rows)
        vectors = _vectors(unit, strip, ceil_div(widest, count))
        shares = tuple(round_up(ceil_div(p.units, count), vectors * CPU_WIDTH) for p in phases)
        division = CpuDivision(method, directions, rows, shares, unit, strip, vectors, is_native)
        yield _cycles(division, threads, net, phases), division


def _cycles(division: CpuDivision, threads: int, net: Network, phases: Sequence[Extents]) -> float:
    is_whole, rounds = division.method == "whole", net.directions // division.directions
    parts = max(ceil_div(p.units, n) for p, n in zip(phases, division.units, strict=True))
    groups = division.directions * ceil_div(net.rows, division.rows) * parts
    turns, loads = ceil_div(groups, threads), division.loads(phases)
    at_once = min(division.directions, threads) if is_whole else division.directions
    if loads * _VECTOR_BYTES * (1 if is_whole else turns) <= _OWN_CACHE:
        loading = _LOADING[0]
    else:
        loading = _LOADING[1 + (loads * _VECTOR_BYTES * parts * at_once > _SHARED_CACHE)]
    multiplying = round_up(division.rows, division.strip) * _MULTIPLYING[division.unit.registers]
    finishing = _FINISHING * division.rows * sum(division.units) / CPU_WIDTH
    cycles = rounds * turns * (loads * max(multiplying, loading) + finishing)
    packing = _PACKING * loads * parts * net.directions / threads
    launches = _LAUNCH * len(phases)
    if division.method == "unfused":
        # MatMul packs the weights anew, unless it has only a few rows.
        return cycles + 2 * launches + packing / (1 if net.rows > _FEW_ROWS else 4)
    return cycles + rounds * launches * (not is_whole) + (packing + launches) / max(net.steps, 1)


def _strip(unit: Unit, rows: int) -> int:
    if unit.registers == "TILES":
        return unit.strip(rows)
    # A short strip loads the weights more often.
    heights = range(_MAX_STRIP, 3, -1) if rows > _MAX_STRIP else [rows]
    return min(heights, key=lambda n: ceil_div(rows, n) * (n + 0.25))


def _vectors(unit: Unit, strip: int, units: int) -> int:
    needed = ceil_div(units, CPU_WIDTH)
    if unit.registers == "HALF_VECTORS":
        return min(_MAX_STRIP // strip, _MAX_VECTORS, needed)
    if unit.registers == "TILES":
        return unit.vectors(units)
    # A narrow panel loads the rows more often, and the last is multiplied whole.
    return min(range(_MAX_VECTORS, 0, -1), key=lambda n: ceil_div(needed, n) * (n + 0.4))
