"""Where the creation of modules is reported, for profiles and DNNL_LZ_VERBOSE.

Each note is made when the work has ended, and `start_ns` is on the clock of time.monotonic_ns.
"""

from __future__ import annotations

from collections.abc import Callable

from .interface import Interface

listeners: list[Callable[[str, str, int], None]] = []


def note_module(how: str, interface: Interface, start_ns: int) -> None:
    """Report a module that came from a "build", a "disk hit" or a "memory hit"."""
    for listener in tuple(listeners):
        listener(how, ", ".join(interface.kernels), start_ns)
