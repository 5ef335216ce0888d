"""A model for one set of shapes, with a recorded list for each set of addresses that recurs."""

from __future__ import annotations

import functools
import itertools
import operator
import threading
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from .. import ze
from .._base.sized_cache import SizedCache
from .._graph import ir, ops
from .._graph.ir import Array, Value
from .._graph.launches import Arguments, is_ordinary
from .._graph.player import Player
from .._graph.program import Program
from .._graph.store import Store
from .._kernels.plan import ALIGNMENT
from .._runtime import exchange
from .._runtime.memory import Memory
from ..memory_desc import MAX_RANK, MemoryDesc
from ..primitives._conversion import convert
from ._feeds import Feed

Progress = Callable[[int, int], None]

# A loop that feeds outputs back goes round two or three sets of addresses, after a first one.
_MOST_LISTS = 4
_address_of = operator.attrgetter("address")


class Layer(NamedTuple):
    """A primitive of a model, under the label of the node that it began as."""

    label: str
    primitive: str
    implementation: str
    seconds: float


def placeholder(name: str, feed: Feed) -> Value:
    """An input like `feed`. One with more axes than a Memory can have lies flat."""
    if isinstance(feed, Memory) or feed.ndim <= MAX_RANK:
        return ir.placeholder(name, feed.shape, feed.dtype)
    return ops.reshape(ir.placeholder(name, [feed.size], feed.dtype), feed.shape)


class Recording:
    """Computes `outputs` from those of the graph's inputs that they depend on.

    Kernels read feeds and write results where those lie. Any that they cannot take, and all if
    their addresses keep changing, are copied through stand-ins.
    """

    def __init__(self, store: Store, outputs: Sequence[Value], progress: Progress | None) -> None:
        self._engine = engine = store.engine
        self._types = [x.type for x in outputs]
        outputs = [x if x.ndim <= MAX_RANK else ops.reshape(x, [x.size]) for x in outputs]
        inputs = inputs_of(outputs)
        program = Program(store, ir.Graph([*inputs.values()], outputs), progress=progress)
        self._names, self._descs = list(inputs), program.inputs + program.outputs
        self._player, self._arena = Player(program), store.arena(program.arena_bytes)
        self._reaches_host = exchange.native_device(engine.device)[0] == exchange.CPU
        self._reaches_host &= not exchange.hides_memory(engine.device)
        # It guards all below, from the first write of an input to the last read of an output.
        self._lock = threading.Lock()
        self._stand_ins: dict[int, Memory] = {}
        self._lists: SizedCache[ze.CommandList] = SizedCache(_MOST_LISTS)
        self._latest: deque[tuple[int, ...]] = deque(maxlen=_MOST_LISTS)

    def arrays(self, feeds: Mapping[str, Feed]) -> list[Array]:
        """Runs, and returns new arrays."""
        results = [np.empty(*of) if self._reaches_host else None for of in self._types]
        with self._lock:
            outputs = self._run(feeds, results)[1]
            return [
                x.numpy().reshape(shape) if isinstance(x, Memory) else x
                for x, (shape, _) in zip(outputs, self._types, strict=True)
            ]

    def memories(self, feeds: Mapping[str, Feed]) -> list[Memory]:
        """Starts a run, and returns new Memory that later work finds filled."""
        with self._lock:
            # Earlier runs then hold no memory, so its addresses come round again.
            self._engine.synchronize()
            results = self._new_results()
            for output, result in zip(self._run(feeds, results)[1], results, strict=True):
                if isinstance(output, Memory) and output is not result:
                    convert(output, result)
        return results

    def layers(self, feeds: Mapping[str, Feed], runs: int) -> list[Layer]:
        """Each primitive's median time on the device."""
        engine, steps = self._engine, self._player.program.steps
        events = ze.EventPool(engine.context, len(steps) + 1, timestamps=True)
        marks = [events.event() for _ in range(len(steps) + 1)]
        nanoseconds = []
        with self._lock:
            arguments = self._run(feeds, [None] * len(self._types))[0]
            commands = self._player.record_marked(arguments, marks)
            for _ in range(runs):
                arguments.execute(engine, commands)
                engine.synchronize()
                times = [mark.timestamps() for mark in marks]
                nanoseconds.append([b.ns_since(a) for a, b in itertools.pairwise(times)])
                for mark in marks:
                    mark.reset()
        return [
            Layer(label, type(primitive).__name__, primitive.implementation, float(time) / 1e9)
            for (label, primitive, _), time in zip(steps, np.median(nanoseconds, 0), strict=True)
        ]

    @functools.cached_property
    def _alike(self) -> dict[MemoryDesc, list[int]]:
        """The positions of the outputs, by their descriptors."""
        positions: dict[MemoryDesc, list[int]] = {}
        for n, of in enumerate(self._types):
            positions.setdefault(MemoryDesc(*of), []).append(n)
        return positions

    def _new_results(self) -> list[Memory]:
        """The same blocks get the same roles, in whichever order they came back to the pool."""
        results: dict[int, Memory] = {}
        for desc, positions in self._alike.items():
            memories = sorted([self._engine.empty(desc) for _ in positions], key=_address_of)
            results.update(zip(positions, memories, strict=True))
        return [results[n] for n in range(len(results))]

    def _run(
        self, feeds: Mapping[str, Feed], results: Sequence[Feed | None]
    ) -> tuple[Arguments, list[Feed]]:
        """Starts a run. It gives where the outputs go: to `results`, or to their stand-ins."""
        inputs = [feeds[name] for name in self._names]
        tensors = list(itertools.starmap(self._usable, enumerate([*inputs, *results])))
        arguments = self._arguments(tensors)
        commands = self._lists.get(arguments.addresses)
        repays = commands is not None or self._repays_a_list(arguments.addresses)
        self._latest.append(arguments.addresses)
        if not repays:
            tensors = list(map(self._stand_in, range(len(tensors))))
            arguments = self._arguments(tensors)
            commands = self._lists.get(arguments.addresses)
        if commands is None:
            commands = self._player.record(arguments)
            self._lists.put(arguments.addresses, commands, 1)
        for feed, tensor in zip(inputs, tensors, strict=False):
            if tensor is not feed and isinstance(tensor, Memory):
                _copy(feed, tensor)
        arguments.execute(self._engine, commands)
        if self._reaches_host and not all(isinstance(x, Memory) for x in tensors):
            self._engine.synchronize()
        self._player.check()
        return arguments, tensors[len(inputs) :]

    def _usable(self, position: int, given: Feed | None) -> Feed:
        """`given` if kernels can take it as it lies, and else its stand-in."""
        if given is None:
            return self._stand_in(position)
        if isinstance(given, Memory):
            suits = given.desc == self._descs[position] and is_ordinary(given)
        else:
            suits = self._reaches_host and given.flags.c_contiguous
            suits = suits and given.ctypes.data % ALIGNMENT == 0
        return given if suits else self._stand_in(position)

    def _stand_in(self, position: int) -> Memory:
        if position not in self._stand_ins:
            self._stand_ins[position] = self._engine.empty(self._descs[position])
        return self._stand_ins[position]

    def _arguments(self, tensors: list[Feed]) -> Arguments:
        places = [x if isinstance(x, Memory) else x.ctypes.data for x in tensors]
        arrays = [x for x in tensors if not isinstance(x, Memory)]
        return Arguments([*places, self._arena.memory], arrays)

    def _repays_a_list(self, addresses: tuple[int, ...]) -> bool:
        """A CPU records a list in next to no time. On a GPU one that runs once is slow.

        The lists of addresses that come back after longer would push each other out unused.
        """
        return self._reaches_host or self._lists.nbytes < _MOST_LISTS or addresses in self._latest


def _copy(feed: Feed, memory: Memory) -> None:
    if isinstance(feed, Memory):
        convert(feed, memory)
    else:
        memory.write(feed.reshape(memory.shape))


def inputs_of(values: Sequence[Value]) -> dict[str, Value]:
    """The inputs that `values` depend on, by name."""
    nodes = ir.Graph([], values).nodes()
    return {node.op.name: node.dst for node in nodes if isinstance(node.op, ir.Input)}
