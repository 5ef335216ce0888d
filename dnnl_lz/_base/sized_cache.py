"""A cache in memory whose bound is in bytes."""

from __future__ import annotations

import threading
from collections import OrderedDict
from collections.abc import Hashable
from typing import Generic, TypeVar

_Value = TypeVar("_Value")


class SizedCache(Generic[_Value]):
    """Values of at most `limit` bytes in all. The least recently used go first."""

    def __init__(self, limit: int) -> None:
        self.limit = limit
        self.nbytes = 0
        self._entries: OrderedDict[Hashable, tuple[_Value, int]] = OrderedDict()
        # Re-entrant, as a finalizer or a signal handler may come here while it is held.
        self._lock = threading.RLock()

    def get(self, key: Hashable) -> _Value | None:
        """The value under `key`, if it is still kept."""
        with self._lock:
            entry = self._entries.get(key)
            if entry is None:
                return None
            self._entries.move_to_end(key)
            return entry[0]

    def put(self, key: Hashable, value: _Value, nbytes: int) -> None:
        """Keep `value`, which holds `nbytes` bytes, unless that alone is past the limit."""
        if nbytes > self.limit:
            return
        with self._lock:
            dropped = [self._entries.pop(key, (value, 0))]
            self._entries[key] = value, nbytes
            self.nbytes += nbytes - dropped[0][1]
            while self.nbytes > self.limit and self._entries:
                dropped.append(self._entries.popitem(last=False)[1])
                self.nbytes -= dropped[-1][1]

    def clear(self) -> None:
        """Forget everything."""
        with self._lock:
            self.nbytes, self._entries = 0, OrderedDict()
