"""Program: a graph, built for an engine and ready to be recorded."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence

from .._runtime.built_plan import append_for
from .._runtime.memory import Memory
from ..memory_desc import MemoryDesc
from ..primitives.base import build
from ..ze import CommandList
from ..ze.discovery import usable_cores
from . import arena, passes
from .ir import Graph
from .lowering import lower
from .places import Buffer, Place
from .site import FLAG_STRIDE, Step
from .store import Store

Arguments = dict[str, Memory | list[Memory]]


class Program:
    """`graph` for inputs and outputs that lie as described, by default in C order.

    `progress` is told how many primitives have been built, and how many there are. All lists that
    hold programs of one `store` must run one after the other, as those of its engine do.
    """

    def __init__(
        self,
        store: Store,
        graph: Graph,
        inputs: Sequence[MemoryDesc] | None = None,
        outputs: Sequence[MemoryDesc] | None = None,
        progress: Callable[[int, int], None] | None = None,
    ) -> None:
        self.engine = engine = store.engine
        self._schedule = schedule = lower(passes.optimize(graph), engine.target, inputs, outputs)
        self.steps = schedule.steps
        self.inputs = [place.desc for place in schedule.inputs]
        self.outputs = [place.desc for place in schedule.outputs]
        self._build(progress)

        offsets, self.arena_bytes = arena.arrange(schedule.temporaries())
        constants = {buffer: store.constant(buffer) for buffer in schedule.constants()}
        block = store.arena(self.arena_bytes)
        self._shares = [block, *constants.values()]
        self._faults = engine.empty(MemoryDesc([len(schedule.checked), FLAG_STRIDE], "s32"))
        self._bases: dict[Buffer, tuple[Memory, int]] = {schedule.faults: (self._faults, 0)}
        self._bases |= {buffer: (block.memory, offset) for buffer, offset in offsets.items()}
        self._bases |= {buffer: (share.memory, 0) for buffer, share in constants.items()}
        self._views: dict[int, Memory] = {}

    @property
    def checks_indices(self) -> bool:
        """Whether `check` has anything to look at."""
        return bool(self._schedule.checked)

    def append(
        self, commands: CommandList, inputs: Sequence[Memory], outputs: Sequence[Memory]
    ) -> None:
        """Records all steps on an in-order list. No output may overlap another argument."""
        if self.checks_indices:
            commands.append_fill(self._faults, b"\0")
        for step, arguments in zip(self.steps, self.arguments(inputs, outputs), strict=True):
            append_for(step.label, step.primitive, commands, arguments)

    def record_singly(
        self, inputs: Sequence[Memory], outputs: Sequence[Memory]
    ) -> Iterator[tuple[Step, CommandList]]:
        """The same work as a list for each step, for a profiler that can only time the host."""
        if self.checks_indices:
            with self.engine.record() as commands:
                commands.append_fill(self._faults, b"\0")
            self.engine.execute(commands)
        for step, arguments in zip(self.steps, self.arguments(inputs, outputs), strict=True):
            with self.engine.record() as commands:
                append_for(step.label, step.primitive, commands, arguments)
            yield step, commands

    def arguments(self, inputs: Sequence[Memory], outputs: Sequence[Memory]) -> list[Arguments]:
        """Those of each step's primitive."""
        given: dict[Buffer, Memory] = {}
        places = [*self._schedule.inputs, *self._schedule.outputs]
        descs = [*self.inputs, *self.outputs]
        for place, desc, memory in zip(places, descs, [*inputs, *outputs], strict=True):
            if memory.desc != desc:
                raise ValueError(f"the program was built for {desc}; got {memory.desc}")
            given[place.buffer] = memory

        def view(place: Place) -> Memory:
            if place.buffer in given:
                return given[place.buffer].view(place.desc, place.byte_offset)
            if id(place) not in self._views:
                memory, start = self._bases[place.buffer]
                self._views[id(place)] = memory.view(place.desc, start + place.byte_offset)
            return self._views[id(place)]

        return [
            {
                name: view(at) if isinstance(at, Place) else list(map(view, at))
                for name, at in step.arguments.items()
            }
            for step in self.steps
        ]

    def check(self) -> None:
        """Waits for the last run, and raises IndexError if it met an index out of range."""
        if self.checks_indices:
            for label, flags in zip(self._schedule.checked, self._faults.numpy(), strict=True):
                if flags[0]:
                    raise IndexError(f"an index is out of range in {label or 'the network'}")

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
