"""Model: an ONNX file on an engine, with a recorded list for each set of shapes."""

from __future__ import annotations

import copy
import threading
from collections.abc import Hashable, Mapping, Sequence
from typing import Literal, overload

from .._base import checks
from .._base.sized_cache import SizedCache
from .._graph import ir
from .._graph.ir import Array
from .._graph.store import Store
from .._runtime.memory import Memory
from ..engine import Engine
from . import _feeds, _file, _support
from ._feeds import Feed
from ._network import Argument, Network
from ._operators.registry import NotConstant
from ._recording import Layer, Progress, Recording, inputs_of, placeholder
from ._translation import translate

Names = Sequence[str] | None
Feeds = Mapping[str, object]


def load(
    path: _file.Source,
    engine: Engine | None = None,
    *,
    math: str = "strict",
    cache_size: int = 16,
    progress: Progress | None = None,
) -> Model:
    """The model in the file at `path`, or in bytes or a ModelProto, on `engine` or a new one.

    `math` is that of MatMul. The model keeps the lists of its last `cache_size` sets of shapes.
    While it builds one, `progress` is told how many primitives are built, and how many there are.

    Raises ValueError for a damaged file, and UnsupportedError with all that cannot be run.
    """
    if engine is not None and not isinstance(engine, Engine):
        raise TypeError(f"engine must be an Engine; got {type(engine).__name__}")
    if progress is not None and not callable(progress):
        raise TypeError(f"progress must be a function; got {type(progress).__name__}")
    math = checks.choice("math", math, ("strict", "tf32", "bf16"))
    cache_size = checks.integer("cache_size", cache_size, 1)
    network = _file.read(path)
    _support.check(network)
    return Model(network, engine or Engine(), math, cache_size, progress)


class Model:
    """What `load` returns. Threads may share it."""

    def __init__(
        self,
        network: Network,
        engine: Engine,
        math: str,
        cache_size: int,
        progress: Progress | None,
    ) -> None:
        self._network, self._store = network, Store(engine)
        self._math, self._progress = math, progress
        self._recordings: SizedCache[Recording] = SizedCache(cache_size)
        # The feeds whose values have turned out to decide a shape. It only grows, under the lock.
        self._deciding: frozenset[str] = frozenset()
        self._building = threading.RLock()

    @property
    def engine(self) -> Engine:
        """The engine that it runs on."""
        return self._store.engine

    @property
    def operators(self) -> list[str]:
        """The names of those that it uses."""
        return sorted(self._network.operators())

    def get_inputs(self) -> list[Argument]:
        """Those that must be fed."""
        return copy.deepcopy(
            [x for x in self._network.inputs if x.name not in self._network.weights]
        )

    def get_outputs(self) -> list[Argument]:
        """In the order in which `run` returns them."""
        return copy.deepcopy(list(self._network.outputs))

    @overload
    def run(
        self, output_names: Names, input_feed: Feeds, *, on_device: Literal[False] = False
    ) -> list[Array]: ...

    @overload
    def run(
        self, output_names: Names, input_feed: Feeds, *, on_device: Literal[True]
    ) -> list[Memory]: ...

    def run(
        self, output_names: Names, input_feed: Feeds, *, on_device: bool = False
    ) -> list[Array] | list[Memory]:
        """The named outputs, or all for None, as new arrays or with `on_device` as new Memory.

        `input_feed` maps names to arrays or Memory. The first run with new shapes builds a list.
        Raises IndexError if a gather or a scatter meets an index out of range.
        """
        on_device = checks.flag("on_device", on_device)
        recording, feeds = self._prepared(output_names, input_feed)
        return recording.memories(feeds) if on_device else recording.arrays(feeds)

    def time_layers(self, input_feed: Feeds, runs: int = 5) -> list[Layer]:
        """The primitives that compute all outputs, in order, with their median times."""
        runs = checks.integer("runs", runs, 1)
        recording, feeds = self._prepared(None, input_feed)
        return recording.layers(feeds, runs)

    def __repr__(self) -> str:
        inputs, outputs = ([x.name for x in xs] for xs in (self.get_inputs(), self.get_outputs()))
        return f"<Model from {inputs} to {outputs} on {self.engine.device.name!r}>"

    def _prepared(self, wanted: Names, given: Feeds) -> tuple[Recording, dict[str, Feed]]:
        names, feeds = self._names(wanted), _feeds.checked(self._network, self.engine, given)
        recording = self._recordings.get(self._key(names, feeds))
        if recording is None:
            with self._building:
                recording = self._recordings.get(self._key(names, feeds))
                if recording is None:
                    outputs = self._outputs(feeds)
                    recording = Recording(self._store, [outputs[n] for n in names], self._progress)
                    self._recordings.put(self._key(names, feeds), recording, 1)
        return recording, feeds

    def _names(self, wanted: Names) -> tuple[str, ...]:
        names = [output.name for output in self._network.outputs]
        if wanted is not None and not isinstance(wanted, list | tuple):
            raise TypeError(f"output_names must be a list or None; got {checks.shown(wanted)}")
        if unknown := [name for name in wanted or () if name not in names]:
            raise ValueError(f"the model has no output {unknown[0]!r}; its outputs are {names}")
        return tuple(wanted or names)

    def _key(self, names: tuple[str, ...], feeds: Mapping[str, Feed]) -> Hashable:
        return names, *(
            (name, feed.shape, _on_host(feed).tobytes() if name in self._deciding else None)
            for name, feed in feeds.items()
        )

    def _outputs(self, feeds: Mapping[str, Feed]) -> dict[str, ir.Value]:
        """Translates, again with more feeds as constants for as long as that helps."""
        while True:
            values = {
                name: ir.constant(_on_host(x)) if name in self._deciding else placeholder(name, x)
                for name, x in feeds.items()
            }
            try:
                return translate(self._network, values, self._math)
            except NotConstant as error:
                deciding = inputs_of([error.value])
                if not deciding or not error.can_fold():
                    raise _support.UnsupportedError({str(error): 1}) from None
                self._deciding |= set(deciding)


def _on_host(feed: Feed) -> Array:
    return feed.numpy() if isinstance(feed, Memory) else feed
