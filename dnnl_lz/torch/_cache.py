"""The caches of primitives, which share one limit in bytes."""

from __future__ import annotations

import functools
import threading
from collections.abc import Callable
from typing import Any, TypeVar

from .._kernels.plan import Table
from ..primitives import Primitive

_Function = TypeVar("_Function", bound=Callable[..., Any])
_Primitive = TypeVar("_Primitive", bound=Primitive)

LIMIT_BYTES = 256 * 2**20
# What a launch's kernel handle, arguments and descriptors hold on the host, rounded up.
_LAUNCH_BYTES = 32 * 2**10

_lock = threading.Lock()
_clearers: list[Callable[[], None]] = []
_held_bytes = 0


def cached(function: _Function) -> _Function:
    """Keep the results of `function`, whose primitives must each go through `counted`."""
    cache: Any = functools.cache(function)
    clear_with(cache.cache_clear)
    return cache  # type: ignore[no-any-return]


def clear_with(clear: Callable[[], None]) -> None:
    """Have `clear` called whenever the caches start afresh."""
    _clearers.append(clear)


def counted(primitive: _Primitive) -> _Primitive:
    """`primitive`, charged to the caches. They all start afresh when it would not fit."""
    launches = primitive.plan.launches
    tables = [arg for launch in launches for arg in launch.args if isinstance(arg, Table)]
    # Unaligned tensors get a second plan.
    charge(2 * sum(len(table.data) for table in tables) + len(launches) * _LAUNCH_BYTES)
    return primitive


def charge(nbytes: int = _LAUNCH_BYTES) -> None:
    """Count `nbytes` that a cache is about to hold."""
    global _held_bytes
    with _lock:
        if _held_bytes + nbytes > LIMIT_BYTES:
            for clear in _clearers:
                clear()
            _held_bytes = 0
        _held_bytes += nbytes
