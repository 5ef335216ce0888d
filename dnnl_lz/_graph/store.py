"""What the programs of one model share on a device: constants, and the arena."""

from __future__ import annotations

import threading
import weakref
from collections.abc import Callable, Hashable
from dataclasses import dataclass

from .._runtime.memory import Memory
from ..engine import Engine
from ..memory_desc import MemoryDesc
from .places import Packed, Uploaded


@dataclass(eq=False)
class Share:
    """Keeps memory in its store."""

    memory: Memory


class Store:
    """Holds each thing once, for as long as a program has its `Share`.

    Programs may share an arena because an engine runs one list at a time.
    """

    def __init__(self, engine: Engine) -> None:
        self.engine = engine
        self._shares: weakref.WeakValueDictionary[Hashable, Share] = weakref.WeakValueDictionary()
        self._lock = threading.RLock()

    def constant(self, buffer: Uploaded | Packed) -> Share:
        """The bytes of `buffer`. A packing primitive must have been built."""
        if isinstance(buffer, Packed):
            return self._shared(buffer.key, lambda: self._pack(buffer))
        return self._shared(buffer.value.node.key, lambda: self._upload(buffer))

    def arena(self, nbytes: int) -> Share:
        """At least so many bytes, whose contents last only as long as one list runs."""
        with self._lock:
            share = self._shares.get("arena")
            if share is None or share.memory.nbytes < nbytes:
                # Growing by steps, all arenas that are still held stay within twice the last.
                held = share.memory.nbytes if share else 0
                largest = self.engine.device.properties.max_allocation
                size = max(nbytes, min(2 * held, largest))
                share = self._shares["arena"] = Share(self.engine.empty(MemoryDesc([size], "u8")))
            return share

    def _shared(self, key: Hashable, make: Callable[[], Memory]) -> Share:
        with self._lock:
            share = self._shares.get(key)
            if share is None:
                share = self._shares[key] = Share(make())
            return share

    def _upload(self, buffer: Uploaded) -> Memory:
        # It may have more axes than a descriptor.
        memory = self.engine.empty(MemoryDesc([buffer.value.size], buffer.value.dtype))
        memory.write(buffer.value.array().reshape(-1))
        return memory

    def _pack(self, buffer: Packed) -> Memory:
        source = buffer.source
        assert isinstance(source.buffer, Uploaded)
        plain = self.constant(source.buffer).memory
        return buffer.primitive.pack(plain.view(source.desc, source.byte_offset))
