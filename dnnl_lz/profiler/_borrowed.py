"""The memory that a framework lends to our kernels, which no driver or pool of ours has seen.

A block counts from the first launch on it until it is freed, or until no profile runs.
"""

from __future__ import annotations

import functools
import weakref

from .._runtime import notes
from . import _capture

_blocks: dict[int, tuple[weakref.ref[object], int]] = {}


def note(owner: object, nbytes: int) -> None:
    """Count the `nbytes` that last as long as `owner`, once however often they are used."""
    key = id(owner)
    reference, counted = _blocks.get(key, (None, 0))
    if nbytes != counted and _capture.any_open():
        _blocks[key] = reference or weakref.ref(owner, functools.partial(_release, key)), nbytes
        _capture.count_borrowed(nbytes - counted)


def forget() -> None:
    """Stop following the blocks."""
    for key in list(_blocks):
        _release(key)


def _release(key: int, _: object = None) -> None:
    if block := _blocks.pop(key, None):
        _capture.count_borrowed(-block[1])


notes.storage_listeners.append(note)
