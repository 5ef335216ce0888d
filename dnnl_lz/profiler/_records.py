"""The items of a profile. Times are nanoseconds on the clock of time.monotonic_ns."""

from __future__ import annotations

import functools
from dataclasses import dataclass, field
from typing import NamedTuple

from .. import ze
from .._timing.device import copy_bandwidth, product_rate
from ..engine import Engine
from ._capture import unobserved
from ._operations import Operation


class Roofline:
    """The two roofs of each device: those given, or else measured when first needed."""

    def __init__(self, given: float | None, given_peak: float | None = None) -> None:
        self._given = given
        self.given_peak = given_peak

    def of(self, device: ze.Device) -> float | None:
        """The copy bandwidth in GB/s, or None if it cannot be measured."""
        return self._given or unobserved(_measure, device, None)

    def peak(self, device: ze.Device, arithmetic: str) -> float | None:
        """The TFLOP/s of a large product in that type, or None if they cannot be measured."""
        return self.given_peak or unobserved(_measure, device, arithmetic)

    def share(self, device: ze.Device, gb_per_s: float | None) -> float | None:
        """`gb_per_s` as a fraction of the device's copy bandwidth."""
        if gb_per_s is None or (bandwidth := self.of(device)) is None:
            return None
        return gb_per_s / bandwidth


@functools.cache
def _measure(device: ze.Device, arithmetic: str | None) -> float | None:
    # Another process's device is known only by its name.
    if not isinstance(device, ze.Device):
        return None
    try:
        with Engine(device) as engine:
            if arithmetic is None:
                return copy_bandwidth(engine) / 1e9
            return product_rate(engine, arithmetic) / 1e12
    except (ze.ZeError, ValueError):
        return None


def rate(nbytes: int | None, nanoseconds: float) -> float | None:
    """Gigabytes a second, if the bytes are known and took any time."""
    return nbytes / nanoseconds if nbytes is not None and nanoseconds > 0 else None


def teraflops(flops: int | None, nanoseconds: float) -> float | None:
    """TFLOP/s, if there are operations and they took any time."""
    return flops / nanoseconds / 1e3 if flops and nanoseconds > 0 else None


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
        """`nbytes` over the duration. None for a kernel whose traffic is unknown."""
        return rate(self.nbytes, self.duration_ns)

    @property
    def tflop_per_s(self) -> float | None:
        """`flops` over the duration. None for one of several launches, which share the work."""
        return teraflops(self.flops, self.duration_ns) if self.launches == 1 else None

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
    """`nbytes` taken from a "driver", a "pool" or a "framework", or given back if negative.

    `total` is what the process then held from all sources of that kind.
    """

    source: str
    time_ns: int
    nbytes: int
    total: int
    thread: int


class PeakMemory(NamedTuple):
    """The most bytes that the process held from drivers, and had in use from engines' pools.

    `framework` counts PyTorch's tensors, each from the first launch on it until it was freed.
    """

    driver: int
    pool: int
    framework: int = 0


class Finding(NamedTuple):
    """Something that cost about `cost_ns`: what was seen, and what to do about it.

    `kind` is "host", "recording", "path", "layout" or "copy".
    """

    kind: str
    cost_ns: int
    text: str
    advice: str


class Dropped(NamedTuple):
    """How many items found no room, and how many commands are `untimed`.

    Those had not ended when profiling did, or the driver failed to time them.
    """

    records: int
    calls: int
    spans: int
    allocations: int
    untimed: int
