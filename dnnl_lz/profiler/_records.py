"""The items of a profile. Times are nanoseconds on the clock of time.monotonic_ns."""

from __future__ import annotations

import functools
from dataclasses import dataclass, field
from typing import NamedTuple

from .. import ze
from .._timing.device import copy_bandwidth
from ..engine import Engine
from ._capture import unobserved
from ._operations import Operation


class Roofline:
    """The copy bandwidth of each device in GB/s: the one given, or measured when first needed."""

    def __init__(self, given: float | None) -> None:
        self._given = given

    def of(self, device: ze.Device) -> float | None:
        """None if the measurement failed."""
        return self._given or unobserved(_measure, device)

    def share(self, device: ze.Device, gb_per_s: float | None) -> float | None:
        """`gb_per_s` as a fraction of the device's copy bandwidth."""
        if gb_per_s is None or (bandwidth := self.of(device)) is None:
            return None
        return gb_per_s / bandwidth


@functools.cache
def _measure(device: ze.Device) -> float | None:
    try:
        with Engine(device) as engine:
            return copy_bandwidth(engine) / 1e9
    except ze.ZeError:
        return None


def rate(nbytes: int | None, nanoseconds: float) -> float | None:
    """Gigabytes a second, if the bytes are known and took any time."""
    return nbytes / nanoseconds if nbytes is not None and nanoseconds > 0 else None


@dataclass(frozen=True, kw_only=True)
class Record(Operation):
    """One run of a kernel, copy or fill on a device.

    `submit_ns` is the start of the driver call by which `thread` submitted it to `queue`.
    """

    start_ns: int
    duration_ns: int
    submit_ns: int
    thread: int
    queue: str
    device: ze.Device
    _roofline: Roofline = field(repr=False, compare=False)

    @property
    def gb_per_s(self) -> float | None:
        """`nbytes` over the duration. None for a user's kernel, whose traffic is unknown."""
        return rate(self.nbytes, self.duration_ns)

    @property
    def roofline_share(self) -> float | None:
        """`gb_per_s` as a fraction of the device's copy bandwidth, which first use measures."""
        return self._roofline.share(self.device, self.gb_per_s)


class Call(NamedTuple):
    """One call of a Level Zero function. `thread` is as from threading.get_native_id."""

    name: str
    start_ns: int
    duration_ns: int
    thread: int
    result: str


class Span(NamedTuple):
    """A stretch of one thread's time.

    `kind` is "range" for a user's, "create" for a primitive, "build", "disk hit" or "memory hit"
    for a module, and "profiler" for the profiler's own work.
    """

    kind: str
    name: str
    start_ns: int
    duration_ns: int
    thread: int


class Allocation(NamedTuple):
    """`nbytes` taken from a "driver" or a "pool", or given back if negative.

    `total` is what the process then held from all sources of that kind.
    """

    source: str
    time_ns: int
    nbytes: int
    total: int
    thread: int


class PeakMemory(NamedTuple):
    """The most bytes that the process held from drivers, and had in use from engines' pools."""

    driver: int
    pool: int


class Dropped(NamedTuple):
    """How many items found no room, and how many commands are `untimed`.

    Those had not ended when profiling did, or the driver failed to time them.
    """

    records: int
    calls: int
    spans: int
    allocations: int
    untimed: int
