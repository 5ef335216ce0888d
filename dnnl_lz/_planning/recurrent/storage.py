"""The arrays of a network's own, in the workspace or in scratch memory."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

from ... import dtypes
from ..._kernels.plan import Argument, Scratch
from ..._kernels.target import Target
from ...memory_desc import MemoryDesc
from ..core.builder import Builder
from ..core.space import Operand, round_up
from ..movement.weighted_sum import fill
from .network import Network
from .steps_cpu import MOST_STRIP_ROWS, state_type

# Rows start at multiples of this, and the loops multiply them up to the next.
_LINE_BYTES = 64
# On a CPU, rows that are a multiple of this apart would crowd a few sets of the cache.
_CROWDED_BYTES = 1024

Allocate = Callable[[MemoryDesc], Operand]


@dataclass(frozen=True)
class Memory:
    """Makes arrays whose last axis is a row."""

    target: Target
    allocate: Allocate

    @classmethod
    def of_scratch(cls, builder: Builder) -> Memory:
        """For what a pass needs only while it runs."""
        return cls(builder.target, partial(builder.scratch, is_data=True))

    def rows(self, dtype: dtypes.DType, *shape: int) -> Operand:
        """There is room after it for the vectors and strips that a CPU reads past its end."""
        *outer, length = shape
        pitch, slack = round_up(length * dtype.itemsize, _LINE_BYTES), 0
        if self.target.has_simd:
            pitch += _LINE_BYTES * (pitch % _CROWDED_BYTES == 0)
            slack = MOST_STRIP_ROWS * pitch
        padded = MemoryDesc((*outer, pitch // dtype.itemsize), dtype)
        whole = self.allocate(MemoryDesc((padded.size + slack // dtype.itemsize,), dtype))
        return Operand(whole.pointer, dtype, shape, padded.strides)


def zero_row_ends(builder: Builder, rows: Operand) -> None:
    """Readies an array of Memory's to be multiplied."""
    length = rows.shape[-1]
    end = round_up(length, _LINE_BYTES // rows.dtype.itemsize)
    fill(builder, rows.sliced(len(rows.shape) - 1, length, end), 0.0)


@dataclass(frozen=True)
class Kept:
    """What the forward pass of a layer keeps, each as [D, times, N, units].

    They are those of spirv/common/rnn.h. In training, `states` and the `cells` of an LSTM have a
    place before the first time and one after the last.
    """

    gates: Operand
    states: Operand
    cells: Operand | None
    inner: Operand | None

    @classmethod
    def of(cls, memory: Memory, net: Network) -> Kept:
        """Without training, all but the gates have two places, which the steps take in turns."""

        def array(dtype: dtypes.DType, units: int, ends: int) -> Operand:
            times = net.steps + 2 * ends if net.training else 2
            return memory.rows(dtype, net.directions, times, net.rows, units)

        kind, narrow = net.cell.kind, state_type(memory.target, net.dtype)
        has_cells = kind == "LSTM" or (kind == "LBR_GRU" and net.training)
        shape = net.directions, net.steps, net.rows, net.cell.gates * net.units
        return cls(
            memory.rows(dtypes.F32, *shape),
            array(narrow, net.width, 1),
            array(dtypes.F32, net.units, kind == "LSTM") if has_cells else None,
            array(narrow, net.units, 0) if net.has_two_phases else None,
        )

    def from_time_zero(self, net: Network) -> Kept:
        """With each array starting at the first time."""
        if not net.training:
            return self
        cells = self.cells
        if cells and net.cell.kind == "LSTM":
            cells = cells.sliced(1, 1, net.steps + 1)
        return replace(self, states=self.states.sliced(1, 1, net.steps + 1), cells=cells)


@dataclass(frozen=True)
class Workspace:
    """All that the backward pass needs: for each layer, and the `outputs` of all but the last."""

    kept: list[Kept]
    outputs: list[Operand]
    desc: MemoryDesc

    @classmethod
    def of(cls, target: Target, net: Network, builder: Builder | None = None) -> Workspace:
        """The indices of a `builder` are made wide enough for it."""
        used = 0

        def allocate(desc: MemoryDesc) -> Operand:
            nonlocal used
            pointer: Argument | Scratch = Argument("workspace", offset=used)
            used += round_up(desc.nbytes, _LINE_BYTES)
            if builder:
                builder.count_to(desc.size)
            return Operand.of(pointer, desc)

        memory = Memory(target, allocate)
        kept = [Kept.of(memory, net) for _ in range(net.layers)]
        outputs = [output_of(memory, net, layer) for layer in range(net.layers - 1)]
        return cls(kept, outputs, MemoryDesc((used // dtypes.F32.itemsize,), dtypes.F32))


def output_of(memory: Memory, net: Network, layer: int) -> Operand:
    """Room for what `layer` hands to the next, as [T, N, channels]."""
    return memory.rows(net.dtype, net.steps, net.rows, net.output_channels(layer))
