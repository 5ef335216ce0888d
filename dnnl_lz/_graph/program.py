"""Program: a graph, built for an engine and ready to be launched."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from ..memory_desc import MemoryDesc
from ..primitives.base import build
from ..ze.discovery import usable_cores
from . import passes
from .ir import Graph
from .lowering import lower
from .places import Buffer
from .store import Store


class Program:
    """`graph` for inputs and outputs that lie as described, by default in C order.

    `progress` is told how many primitives have been built, and how many there are.

    A run has addresses: those of the inputs, the outputs, an arena, the flags of the nodes that are
    `checked`, and 0. For each argument of each step, `pointers` has the position of one of those
    and an offset from it. If they are all aligned, a step's scratch memory starts the arena.
    """

    def __init__(
        self,
        store: Store,
        graph: Graph,
        inputs: Sequence[MemoryDesc] | None = None,
        outputs: Sequence[MemoryDesc] | None = None,
        progress: Callable[[int, int], None] | None = None,
    ) -> None:
        self.engine = store.engine
        schedule = lower(passes.optimize(graph), self.engine.target, inputs, outputs)
        self.steps, self.checked = schedule.steps, schedule.checked
        self.inputs = [place.desc for place in schedule.inputs]
        self.outputs = [place.desc for place in schedule.outputs]
        self._build(progress)

        offsets, self.arena_bytes = schedule.arrange()
        self._shares = {buffer: store.constant(buffer) for buffer in schedule.constants()}
        self.constants = [share.memory for share in self._shares.values()]
        given = [place.buffer for place in schedule.inputs + schedule.outputs]
        arena, faults, zero = range(len(given), len(given) + 3)
        bases: dict[Buffer, tuple[int, int]] = {buffer: (n, 0) for n, buffer in enumerate(given)}
        bases |= {buffer: (arena, offset) for buffer, offset in offsets.items()}
        bases |= {schedule.faults: (faults, 0)}
        bases |= {buffer: (zero, share.memory.address) for buffer, share in self._shares.items()}
        self.pointers = [
            [(bases[at.buffer][0], bases[at.buffer][1] + at.byte_offset) for at in step.places()]
            for step in self.steps
        ]

    def _build(self, progress: Callable[[int, int], None] | None) -> None:
        primitives = [step.primitive for step in self.steps]
        if progress is None:
            build(self.engine, primitives)
            return
        # Parts of this size keep all cores busy, although many primitives share their kernels.
        size = 4 * usable_cores()
        for start in range(0, len(primitives), size):
            progress(start, len(primitives))
            build(self.engine, primitives[start : start + size])
        progress(len(primitives), len(primitives))
