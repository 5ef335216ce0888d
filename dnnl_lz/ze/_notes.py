"""What profiles and DNNL_LZ_VERBOSE are told of modules and launches.

A note is made when the work has ended, and `start_ns` is on the clock of time.monotonic_ns.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from .interface import Interface


class Work(NamedTuple):
    """The label of a launch whose author has counted its bytes or its operations."""

    name: str
    nbytes: int | None
    flops: int | None


listeners: list[Callable[[str, str, int], None]] = []


def note_module(how: str, interface: Interface, start_ns: int) -> None:
    """Report a module that came from a "build", a "disk hit" or a "memory hit"."""
    for listener in tuple(listeners):
        listener(how, ", ".join(interface.kernels), start_ns)
