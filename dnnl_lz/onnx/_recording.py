"""One recorded list of a model, with the memory that it reads and writes."""

from __future__ import annotations

import itertools
import threading
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from .. import ze
from .._graph import ir, ops
from .._graph.ir import Array, Value
from .._graph.program import Program
from .._graph.store import Store
from .._runtime.built_plan import append_for
from .._runtime.memory import Memory
from ..memory_desc import MAX_RANK, MemoryDesc
from ..primitives._conversion import convert
from ._feeds import Feed

Progress = Callable[[int, int], None]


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
    """Computes `outputs` from those of the graph's inputs that they depend on."""

    def __init__(self, store: Store, outputs: Sequence[Value], progress: Progress | None) -> None:
        self._engine = engine = store.engine
        self._shapes = [x.shape for x in outputs]
        outputs = [x if x.ndim <= MAX_RANK else ops.reshape(x, [x.size]) for x in outputs]
        inputs = inputs_of(outputs)
        self._program = Program(store, ir.Graph([*inputs.values()], outputs), progress=progress)
        self._inputs = dict(zip(inputs, map(engine.empty, self._program.inputs), strict=True))
        self._outputs = list(map(engine.empty, self._program.outputs))
        with engine.record() as self._commands:
            self._program.append(self._commands, [*self._inputs.values()], self._outputs)
        # Held from the first write of an input to the last read of an output.
        self._lock = threading.Lock()

    def arrays(self, feeds: Mapping[str, Feed]) -> list[Array]:
        """Runs, and returns new arrays."""
        with self._lock:
            self._run(feeds)
            pairs = zip(self._outputs, self._shapes, strict=True)
            return [memory.numpy().reshape(shape) for memory, shape in pairs]

    def memories(self, feeds: Mapping[str, Feed]) -> list[Memory]:
        """Starts a run, and returns new Memory that later work finds filled."""
        pairs = zip(self._shapes, self._outputs, strict=True)
        results = [self._engine.empty(MemoryDesc(shape, own.dtype)) for shape, own in pairs]
        with self._lock:
            self._run(feeds)
            for own, result in zip(self._outputs, results, strict=True):
                convert(own, result)
        return results

    def layers(self, feeds: Mapping[str, Feed], runs: int) -> list[Layer]:
        """Each primitive's median time on the device."""
        engine, steps = self._engine, self._program.steps
        events = ze.EventPool(engine.context, len(steps) + 1, timestamps=True)
        marks = [events.event() for _ in range(len(steps) + 1)]
        nanoseconds = []
        with self._lock:
            self._run(feeds)
            arguments = self._program.arguments([*self._inputs.values()], self._outputs)
            with engine.record() as commands:
                commands.append_barrier(signal=marks[0])
                for step, own, mark in zip(steps, arguments, marks[1:], strict=True):
                    append_for(step.label, step.primitive, commands, own)
                    commands.append_barrier(signal=mark)
            for _ in range(runs):
                engine.execute(commands)
                engine.synchronize()
                times = [mark.timestamps() for mark in marks]
                nanoseconds.append([b.ns_since(a) for a, b in itertools.pairwise(times)])
                for mark in marks:
                    mark.reset()
        return [
            Layer(label, type(primitive).__name__, primitive.implementation, float(time) / 1e9)
            for (label, primitive, _), time in zip(steps, np.median(nanoseconds, 0), strict=True)
        ]

    def _run(self, feeds: Mapping[str, Feed]) -> None:
        for name, memory in self._inputs.items():
            feed = feeds[name]
            if isinstance(feed, Memory):
                convert(feed, memory)
            else:
                memory.write(feed.reshape(memory.shape))
        self._engine.execute(self._commands)
        self._program.check()


def inputs_of(values: Sequence[Value]) -> dict[str, Value]:
    """The inputs that `values` depend on, by name."""
    nodes = ir.Graph([], values).nodes()
    return {node.op.name: node.dst for node in nodes if isinstance(node.op, ir.Input)}
