"""What drivers report about devices, kernels and finished commands. Sizes are in bytes."""

from __future__ import annotations

from dataclasses import dataclass, field
from uuid import UUID

Triple = tuple[int, int, int]


@dataclass(frozen=True)
class DeviceProperties:
    """A device's identity, size and clocks. `timer_frequency` is in ticks per second."""

    name: str
    type: str
    vendor_id: int
    device_id: int
    uuid: UUID
    integrated: bool
    clock_mhz: int
    max_allocation: int
    slices: int
    subslices_per_slice: int
    eus_per_subslice: int
    threads_per_eu: int
    simd_width: int
    timer_frequency: int
    timestamp_bits: int
    kernel_timestamp_bits: int


@dataclass(frozen=True)
class ComputeProperties:
    """The limits of a launch. Triples are in x, y, z order."""

    max_total_group_size: int
    max_group_size: Triple
    max_groups: Triple
    max_local_memory: int
    sub_group_sizes: tuple[int, ...]


@dataclass(frozen=True)
class MemoryProperties:
    """One memory of a device. `bus_width` is in bits."""

    name: str
    size: int
    clock_mhz: int
    bus_width: int


@dataclass(frozen=True)
class ModuleProperties:
    """What a device's modules may use. `spirv_version` is None on a device that takes PTX.

    Native binaries move between devices that have the same `native_uuid`. `dpas` says whether it
    has Intel's matrix units.
    """

    spirv_version: tuple[int, int] | None
    fp16: bool
    fp64: bool
    int64_atomics: bool
    max_arguments_size: int
    native_uuid: UUID
    dpas: bool = False


@dataclass(frozen=True)
class QueueGroupProperties:
    """A group of `queues` alike queues, which runs kernels if `compute` and copies if `copy`."""

    ordinal: int
    compute: bool
    copy: bool
    queues: int
    max_fill_pattern: int


@dataclass(frozen=True)
class Fault:
    """Why a driver or a device cannot be used. `type` is the device's, if that is known."""

    name: str
    type: str | None
    reason: str

    def __str__(self) -> str:
        kind = f" ({self.type})" if self.type else ""
        return f"{self.name}{kind} is left out: {self.reason}"


@dataclass(frozen=True)
class KernelProperties:
    """What a built kernel demands and uses. A size that it does not require is None."""

    required_group_size: Triple | None
    required_sub_group_size: int | None
    max_sub_group_size: int
    local_memory: int
    private_memory: int
    spill_memory: int


@dataclass(frozen=True)
class Timestamps:
    """When a command began and ended, in ticks of a device clock that wraps at `bits` bits."""

    start: int
    end: int
    frequency: int = field(repr=False)
    bits: int = field(repr=False)

    @property
    def duration_ns(self) -> float:
        """Nanoseconds from the start of the command to its end."""
        return self._nanoseconds(self.end - self.start)

    def ns_since(self, earlier: Timestamps) -> float:
        """Nanoseconds from the end of an earlier command on the device to the end of this one."""
        return self._nanoseconds(self.end - earlier.end)

    def _nanoseconds(self, ticks: int) -> float:
        return ticks % (1 << self.bits) * 1e9 / self.frequency
