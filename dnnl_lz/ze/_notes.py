"""What profiles and DNNL_LZ_VERBOSE are told of modules and launches.

A module's note is made when the work has ended. `start_ns` is on the clock of time.monotonic_ns.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from .._base import checks
from .interface import Interface

_MOST = 2**63


class Work(NamedTuple):
    """The label of a launch whose author has counted its bytes or its operations."""

    name: str
    nbytes: int | None
    flops: int | None


def counted(name: str, nbytes: object, flops: object) -> Work:
    """The label for the counts that a user gave. They may be floats, such as 2e9."""
    return Work(name, _count("nbytes", nbytes), _count("flops", flops))


def _count(name: str, value: object) -> int | None:
    if value is None or (type(value) is int and 0 <= value < _MOST):
        return value
    return checks.integer(name, round(checks.real(name, value, 0)), 0, _MOST - 1)


listeners: list[Callable[[str, str, int], None]] = []


def note_module(how: str, interface: Interface, start_ns: int) -> None:
    """Report a module that came from a "build", a "disk hit" or a "memory hit"."""
    for listener in tuple(listeners):
        listener(how, ", ".join(interface.kernels), start_ns)
