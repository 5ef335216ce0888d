"""Running a graph of ours on PyTorch's tensors, where they lie."""

from __future__ import annotations

import functools
import threading
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import torch
from torch import Tensor

from ... import ze
from ..._base.sized_cache import SizedCache
from ..._graph import arena, lowering, passes
from ..._graph.ir import Graph
from ..._graph.places import Buffer, Place
from ..._graph.program import Program
from ..._graph.site import FLAG_STRIDE, Step
from ..._graph.store import Store
from ..._kernels.plan import ALIGNMENT
from ..._runtime.guest import Guest, ask_for_huge_pages, is_observed
from ..._runtime.memory import Memory, borrow
from ..._runtime.notes import note_storages
from ...memory_desc import MemoryDesc
from ...primitives import build
from .. import _profiling
from .._obstacles import check_storage
from .._runtime import CPU_THREADS, Site, site_of
from .layouts import Layout

Addresses = tuple[int, ...]


@functools.cache
def _store_of(site: Site) -> Store:
    return Store(site.engine)


class Runner:
    """Takes tensors that lie as `inputs`, and gives new ones that lie as `outputs`."""

    steps: Sequence[Step]
    # How many sets of addresses it remembers its commands for.
    _most_recordings: ClassVar[int]

    def __init__(self, graph: Graph, inputs: Iterable[Layout], outputs: Sequence[Layout]) -> None:
        self._site, self._outputs = site_of(outputs[0].device), outputs
        self._recordings: SizedCache[Any] = SizedCache(self._most_recordings)
        self._latest: Sequence[int | None] = ()
        self._build(graph, [layout.desc for layout in inputs], [layout.desc for layout in outputs])

    def __call__(self, inputs: list[Tensor]) -> list[Tensor]:
        outputs = [layout.empty() for layout in self._outputs]
        self._run(inputs + outputs)
        return outputs

    def _recording(self, tensors: list[Tensor]) -> Any:
        """It knows only their addresses, and so keeps no tensor alive. It may change `tensors`."""
        addresses = tuple(map(Tensor.data_ptr, tensors))
        recording = self._recordings.get(addresses)
        if recording is None:
            latest = self._latest or [None] * len(addresses)
            moved = [n for n, address in enumerate(addresses) if address != latest[n]]
            for n in moved:
                check_storage(tensors[n])
            # Weights that are mapped from a file can start at any byte.
            if odd := [n for n in moved if addresses[n] % tensors[n].itemsize]:
                for n in odd:
                    tensors[n] = Layout.of(tensors[n]).copied(tensors[n])
                return self._recording(tensors)
            recording, self._latest = self._record(addresses), addresses
            self._recordings.put(addresses, recording, 1)
        return recording

    def _build(self, graph: Graph, inputs: list[MemoryDesc], outputs: list[MemoryDesc]) -> None:
        raise NotImplementedError

    def _record(self, addresses: Addresses) -> Any:
        raise NotImplementedError

    def _run(self, tensors: list[Tensor]) -> None:
        raise NotImplementedError


class ListRunner(Runner):
    """Replays a command list, and waits for its end as PyTorch's operators on a CPU do."""

    # Each list has scratch memory.
    _most_recordings = 2
    # Programs share an arena, and each has one set of flags for its indices.
    _lock = threading.Lock()
    # The tensors of a list that may still be running, because Ctrl-C ended the wait.
    _in_use: ClassVar[list[list[Tensor]]] = []

    def _build(self, graph: Graph, inputs: list[MemoryDesc], outputs: list[MemoryDesc]) -> None:
        self._program = Program(_store_of(self._site), graph, inputs, outputs)
        self.steps = self._program.steps
        # An aligned read past a tensor's end stays within the page of its last element.
        self._descs = [
            (desc, MemoryDesc([desc.nbytes + ALIGNMENT], "u8")) for desc in inputs + outputs
        ]

    def _memories(self, addresses: Iterable[int]) -> tuple[list[Memory], list[Memory]]:
        engine, count = self._site.engine, len(self._program.inputs)
        memories: list[Memory] = [
            borrow(engine, padded, address, "host", None, False).view(desc)
            for (desc, padded), address in zip(self._descs, addresses, strict=True)
        ]
        return memories[:count], memories[count:]

    def _record(self, addresses: Addresses) -> ze.CommandList:
        with self._site.engine.record() as commands:
            self._program.append(commands, *self._memories(addresses))
        return commands

    def _run(self, tensors: list[Tensor]) -> None:
        with self._lock:
            commands = self._recording(tensors)
            self._in_use.append(tensors)
            for output in tensors[len(self._program.inputs) :]:
                ask_for_huge_pages(output.data_ptr(), output.nbytes)
            if is_observed():
                note_storages(tensors)
            if _profiling.is_torch_profiling():
                self._run_singly(tensors)
            else:
                CPU_THREADS.run(self._execute, commands)
            self._in_use.clear()
            self._program.check()

    def _execute(self, commands: ze.CommandList) -> None:
        self._site.engine.execute(commands)
        self._site.engine.synchronize()

    def _run_singly(self, tensors: list[Tensor]) -> None:
        """torch.profiler times a CPU's operators on the host, so each is waited for."""
        memories = self._memories(map(Tensor.data_ptr, tensors))
        for step, commands in self._program.record_singly(*memories):
            with _profiling.event(step.primitive, step.label):
                CPU_THREADS.run(self._execute, commands)


class _Address(int):
    """All that a Guest asks of a tensor."""

    __slots__ = ()
    data_ptr = int.__int__


@dataclass
class _Launches:
    """The steps on one set of addresses. Only a set that comes back repays a command list."""

    arguments: list[list[_Address]]
    runs: int = 0
    commands: ze.CommandList | None = None


class StreamRunner(Runner):
    """Launches in PyTorch's current stream, and never waits.

    The arena comes from PyTorch's allocator at each call, so streams, threads and the capture of a
    CUDA graph are kept apart just as they are for its own operators.
    """

    # That allocator tends to give a loop's tensors a few addresses in turn.
    _most_recordings = 8
    # Nothing tells when a CUDA graph dies, so the constants that one may read stay.
    _captured: ClassVar[set[StreamRunner]] = set()

    def _build(self, graph: Graph, inputs: list[MemoryDesc], outputs: list[MemoryDesc]) -> None:
        engine, store = self._site.engine, _store_of(self._site)
        schedule = lowering.lower(passes.optimize(graph), engine.target, inputs, outputs)
        self.steps, self._checked = schedule.steps, schedule.checked
        build(engine, [step.primitive for step in self.steps])
        offsets, self._arena_bytes = arena.arrange(schedule.temporaries())
        # A list's scratch memory follows the arena.
        self._scratch_bytes = max((x.primitive.plan.scratch_bytes for x in self.steps), default=0)
        self._shares = {buffer: store.constant(buffer) for buffer in schedule.constants()}
        for share in self._shares.values():
            share.memory._lend(to_device=True)
        engine.synchronize()

        # Each buffer is so many bytes past one of a call's addresses, or else past 0.
        given = [place.buffer for place in schedule.inputs + schedule.outputs]
        bases: dict[Buffer, tuple[int, int]] = {buffer: (n, 0) for n, buffer in enumerate(given)}
        bases |= {buffer: (len(given), offset) for buffer, offset in offsets.items()}
        bases |= {schedule.faults: (len(given) + 1, 0)}
        bases |= {buffer: (-1, share.memory.address) for buffer, share in self._shares.items()}
        self._arguments = [
            [(bases[at.buffer][0], bases[at.buffer][1] + at.byte_offset) for at in _in_order(step)]
            for step in self.steps
        ]

    def _record(self, addresses: Addresses) -> _Launches:
        starts = (*addresses, 0)
        return _Launches(
            [[_Address(starts[base] + offset) for base, offset in step] for step in self._arguments]
        )

    def _run(self, tensors: list[Tensor]) -> None:
        site = self._site
        nbytes = self._arena_bytes + self._scratch_bytes
        tensors.append(block := torch.empty(nbytes, dtype=torch.uint8, device=site.device))
        if self._checked:
            flags = FLAG_STRIDE * len(self._checked)
            tensors.append(torch.zeros(flags, dtype=torch.int32, device=site.device))
        is_captured = site.device.type == "cuda" and torch.cuda.is_current_stream_capturing()
        if is_captured:
            self._captured.add(self)
        guest, launches = site.guest(), self._recording(tensors)
        if is_observed():
            note_storages(tensors)
        is_watched = is_captured or is_observed() or _profiling.is_torch_profiling()
        if not is_watched and (commands := self._list_of(launches, guest, block)) is not None:
            guest.replay(commands)
        else:
            for step, addresses in zip(self.steps, launches.arguments, strict=True):
                guest.run(step.primitive, addresses, step.label)
        if self._checked:
            # As for PyTorch's own operators, the device reports it.
            message = f"an index is out of range in {' or '.join(self._checked)}"
            torch._assert_async(tensors[-1].any().logical_not(), message[:200])

    def _list_of(self, launches: _Launches, guest: Guest, block: Tensor) -> ze.CommandList | None:
        launches.runs += 1
        if launches.runs == 2:
            steps = zip((step.primitive for step in self.steps), launches.arguments, strict=True)
            scratch = block.data_ptr() + self._arena_bytes
            launches.commands = guest.record(steps, scratch, self._scratch_bytes)
        return launches.commands


def _in_order(step: Step) -> list[Place]:
    """Its inputs and then its outputs, as a Guest takes them."""
    arguments = [step.arguments[name] for name in (*step.primitive.inputs, *step.primitive.outputs)]
    return [place for at in arguments for place in ((at,) if isinstance(at, Place) else at)]


RUNNERS: dict[str, type[Runner]] = {"cpu": ListRunner, "cuda": StreamRunner}


def runner_for(graph: Graph, inputs: Iterable[Layout], outputs: Sequence[Layout]) -> Runner:
    """The one for the device of `outputs`."""
    return RUNNERS[outputs[0].device.type](graph, inputs, outputs)
