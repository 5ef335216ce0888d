"""Running a graph of ours on PyTorch's tensors, where they lie."""

from __future__ import annotations

import functools
import threading
import weakref
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import torch
from torch import Tensor

from ... import ze
from ..._base.sized_cache import SizedCache
from ..._graph.ir import Graph
from ..._graph.launches import Arguments
from ..._graph.player import Player
from ..._graph.program import Program
from ..._graph.site import FLAG_STRIDE
from ..._graph.store import Store
from ..._kernels.plan import ALIGNMENT
from ..._runtime.guest import Guest, Scratch, ask_for_huge_pages, is_observed
from ..._runtime.notes import note_storages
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

    # How many sets of addresses it remembers its commands for.
    _most_recordings: ClassVar[int]

    def __init__(self, graph: Graph, inputs: Iterable[Layout], outputs: Sequence[Layout]) -> None:
        self._site, self._outputs = site_of(outputs[0].device), outputs
        self._recordings: SizedCache[Any] = SizedCache(self._most_recordings)
        self._latest: Sequence[int | None] = ()
        read, written = ([layout.desc for layout in layouts] for layouts in (inputs, outputs))
        self._program = Program(_store_of(self._site), graph, read, written)
        self.steps = self._program.steps
        self._set_up()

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

    def _bytes(self, nbytes: int) -> Tensor:
        return torch.empty(nbytes, dtype=torch.uint8, device=self._site.device)

    def _set_up(self) -> None:
        raise NotImplementedError

    def _record(self, addresses: Addresses) -> Any:
        raise NotImplementedError

    def _run(self, tensors: list[Tensor]) -> None:
        raise NotImplementedError


class _Arena:
    """The one that all programs on the CPU share. It grows to suit the largest that runs."""

    tensor: Tensor | None = None


class ListRunner(Runner):
    """Replays a command list, and waits for its end as PyTorch's operators on a CPU do."""

    # Lists that outlive the tensors around them split the heap, which then grows by a tenth.
    _most_recordings = 2
    # Programs share an arena, and each has one set of flags for its indices.
    _lock = threading.Lock()
    _arenas: ClassVar[weakref.WeakValueDictionary[Site, _Arena]] = weakref.WeakValueDictionary()

    def _set_up(self) -> None:
        self._player = Player(self._program)
        self._arena = self._arenas.setdefault(self._site, _Arena())

    def _record(self, addresses: Addresses) -> ze.CommandList:
        return self._player.record(Arguments(list(addresses)))

    def _run(self, tensors: list[Tensor]) -> None:
        for output in tensors[len(self._program.inputs) :]:
            ask_for_huge_pages(output.data_ptr(), output.nbytes)
        with self._lock:
            tensors.append(self._large_enough_arena())
            commands = self._recording(tensors)
            # The run holds the tensors, in case Ctrl-C ends the wait.
            arguments = Arguments(list(map(Tensor.data_ptr, tensors)), tensors)
            if is_observed():
                note_storages(tensors)
            if _profiling.is_torch_profiling():
                # It times a CPU's operators on the host, so each is waited for.
                for step, commands in self._player.record_singly(arguments):
                    with _profiling.event(step.primitive, step.label):
                        CPU_THREADS.run(self._execute, arguments, commands)
            else:
                CPU_THREADS.run(self._execute, arguments, commands)
            self._player.check()

    def _large_enough_arena(self) -> Tensor:
        arena, nbytes = self._arena, self._program.arena_bytes
        if arena.tensor is None or arena.tensor.nbytes < nbytes:
            arena.tensor = self._bytes(nbytes)
            ask_for_huge_pages(arena.tensor.data_ptr(), nbytes)
        return arena.tensor

    def _execute(self, arguments: Arguments, commands: ze.CommandList) -> None:
        arguments.execute(self._site.engine, commands)
        self._site.engine.synchronize()


class _Address(int):
    """All that a Guest asks of a tensor."""

    __slots__ = ()
    data_ptr = int.__int__


@dataclass
class _Launches:
    """The steps on one set of addresses. Only a set that comes back repays a command list."""

    arguments: list[list[_Address]]
    scratch: Scratch
    # Unaligned tensors take other plans than those that the arena has room for.
    spare: Tensor | None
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

    def _set_up(self) -> None:
        for constant in self._program.constants:
            constant._lend(to_device=True)
        self._site.engine.synchronize()

    def _record(self, addresses: Addresses) -> _Launches:
        program, starts = self._program, (*addresses, 0, 0)
        arguments = [
            [_Address(starts[base] + offset) for base, offset in step] for step in program.pointers
        ]
        if not any(address % ALIGNMENT for address in addresses):
            arena = addresses[len(program.inputs) + len(program.outputs)]
            return _Launches(arguments, Scratch(arena, program.arena_bytes), None)
        spare = self._bytes(self._spare_bytes)
        return _Launches(arguments, Scratch(spare.data_ptr(), spare.nbytes), spare)

    @functools.cached_property
    def _spare_bytes(self) -> int:
        """The most scratch memory of any step, whether its tensors are aligned or not."""
        primitives = (step.primitive for step in self.steps)
        plans = (plan for own in primitives for plan in (own.plan, own._unaligned_plan()))
        return max((plan.scratch_bytes for plan in plans), default=0)

    def _run(self, tensors: list[Tensor]) -> None:
        site, checked = self._site, self._program.checked
        tensors.append(self._bytes(self._program.arena_bytes))
        if checked:
            flags = FLAG_STRIDE * len(checked)
            tensors.append(torch.zeros(flags, dtype=torch.int32, device=site.device))
        is_captured = site.device.type == "cuda" and torch.cuda.is_current_stream_capturing()
        if is_captured:
            self._captured.add(self)
        guest, launches = site.guest(), self._recording(tensors)
        if is_observed():
            note_storages(tensors)
        is_watched = is_captured or is_observed() or _profiling.is_torch_profiling()
        if not is_watched and (commands := self._list_of(launches, guest)) is not None:
            guest.replay(commands)
        else:
            for step, addresses in zip(self.steps, launches.arguments, strict=True):
                guest.run(step.primitive, [*addresses, launches.scratch], step.label)
        if checked:
            # As for PyTorch's own operators, the device reports it.
            message = f"an index is out of range in {' or '.join(checked)}"
            torch._assert_async(tensors[-1].any().logical_not(), message[:200])

    def _list_of(self, launches: _Launches, guest: Guest) -> ze.CommandList | None:
        launches.runs += 1
        if launches.runs == 2:
            steps = zip((step.primitive for step in self.steps), launches.arguments, strict=True)
            scratch = launches.scratch
            launches.commands = guest.record(steps, scratch.address, scratch.nbytes)
        return launches.commands


RUNNERS: dict[str, type[Runner]] = {"cpu": ListRunner, "cuda": StreamRunner}


def runner_for(graph: Graph, inputs: Iterable[Layout], outputs: Sequence[Layout]) -> Runner:
    """The one for the device of `outputs`."""
    return RUNNERS[outputs[0].device.type](graph, inputs, outputs)
