"""Target: what a device can do, which is all that planning knows of it."""

from __future__ import annotations

import os
import re
from dataclasses import dataclass, field, replace

from .. import ze
from .._base import checks
from ..ze.discovery import OLDEST_CAPABILITY, obstacle
from . import instructions

_NVIDIA = re.compile(r"sm_([1-9]\d{1,2})")
_KIB = 1024
_LEAST_GROUP_LIMIT = 256
_LEAST_LOCAL_MEMORY = 32 * _KIB


@dataclass(frozen=True, kw_only=True)
class Target:
    """A kind of device, for which plans can be made whether or not one is at hand.

    `architecture` is "x86_64", "xe" for an Intel GPU, or an NVIDIA name such as "sm_90".
    `schedule` names the loops that it runs, "cpu" or "gpu". `compute_units` counts what runs a
    work-group: a CPU's threads, NVIDIA's multiprocessors, Intel's sub-slices. `group_limit` is the
    largest work-group that every kernel can have, and `local_memory` the bytes that one may share.
    `matrix_instructions` names what the device has for products; if it `emulates` them, a CPU runs
    their kernels slowly, for tests.
    """

    architecture: str
    schedule: str
    compute_units: int
    group_limit: int
    sub_group_sizes: tuple[int, ...]
    local_memory: int
    matrix_instructions: frozenset[str] = frozenset()
    emulates: bool = False
    # Whether a core gets more from memory in several streams, as Intel's do. AMD's get less.
    _interleaves: bool = field(default=False, repr=False)
    # What confirms the instructions of a CPU that is at hand.
    _probe: instructions.Probe | None = field(default=None, repr=False)

    def __post_init__(self) -> None:
        checks.choice("schedule", self.schedule, ("cpu", "gpu"))
        checks.integer("compute_units", self.compute_units, low=1)
        # The kernels count on what every device that they run on has.
        checks.integer("group_limit", self.group_limit, low=_LEAST_GROUP_LIMIT)
        checks.integer("local_memory", self.local_memory, low=_LEAST_LOCAL_MEMORY)
        sizes = checks.integers("sub_group_sizes", self.sub_group_sizes, 1, self.group_limit)
        if not isinstance(names := self.matrix_instructions, set | frozenset):
            raise TypeError(f"matrix_instructions must be a set; got {checks.shown(names)}")
        vars(self).update(sub_group_sizes=sizes, matrix_instructions=frozenset(names))
        if self.architecture not in ("x86_64", "xe") and self.capability < OLDEST_CAPABILITY:
            raise ValueError(
                f"architecture must be 'x86_64', 'xe', or 'sm_{OLDEST_CAPABILITY}' or later with "
                f"no letter after it; got {checks.shown(self.architecture)}"
            )
        if self.schedule == "cpu" and self.capability:
            raise ValueError(f"{self.architecture} runs only the 'gpu' schedule")

    @classmethod
    def named(cls, architecture: str, compute_units: int) -> Target:
        """A device of `architecture`, with what all such devices can do."""
        capability = _capability(architecture)
        is_cpu = architecture == "x86_64"
        local_memory = 227 if capability == 90 else 48 if capability else 32 if is_cpu else 64
        matrix = {"mma": capability >= 80, "wgmma": capability == 90}
        return cls(
            architecture=architecture,
            schedule="cpu" if is_cpu else "gpu",
            compute_units=compute_units,
            # On Intel GPUs the limit falls with the vector width that the compiler picks.
            group_limit=1024 if capability else 256,
            sub_group_sizes=(32,) if capability else (16, 32),
            local_memory=local_memory * _KIB,
            matrix_instructions=frozenset(name for name, has in matrix.items() if has),
        )

    @classmethod
    def of(cls, device: ze.Device) -> Target:
        """What `device` can do. DNNL_LZ_SCHEDULE and DNNL_LZ_MATRIX override what suits it."""
        if not isinstance(device, ze.Device):
            raise TypeError(f"device must be a ze.Device; got {type(device).__name__}")
        if reason := obstacle(device):
            raise ValueError(f"{device.name} cannot be used: {reason}")
        properties = device.properties
        if device.module.spirv_version is None:
            # The portable driver gives the compute capability as the id.
            architecture = f"sm_{properties.device_id}"
        else:
            architecture = "x86_64" if device.type == "cpu" else "xe"
        usual = cls.named(architecture, max(properties.slices * properties.subslices_per_slice, 1))
        schedule = os.environ.get("DNNL_LZ_SCHEDULE") or usual.schedule
        if (
            checks.choice("DNNL_LZ_SCHEDULE", schedule, ("cpu", "gpu")) == "cpu"
            and usual.capability
        ):
            raise ValueError(f"DNNL_LZ_SCHEDULE is 'cpu', but {device.name} runs only 'gpu'")
        own = usual.matrix_instructions | instructions.of(device, schedule)
        if instructions.TENSOR_MAPS not in device.driver.extensions:
            own -= {"wgmma"}
        wanted = instructions.chosen(device, own)
        emulates = not wanted <= own
        return replace(
            usual,
            schedule=schedule,
            sub_group_sizes=device.compute.sub_group_sizes,
            local_memory=device.compute.max_local_memory,
            matrix_instructions=wanted,
            emulates=emulates,
            _interleaves=device.type == "cpu" and instructions.is_intel_cpu(),
            _probe=instructions.Probe.of(device) if device.type == "cpu" and not emulates else None,
        )

    def can_use(self, instruction: str) -> bool:
        """Whether it has one of `matrix_instructions`, and its compiler reaches that."""
        has = instruction in self.matrix_instructions
        return has and (self._probe is None or self._probe.confirms(instruction))

    @property
    def capability(self) -> int:
        """NVIDIA's compute capability, such as 90, and 0 for a device that takes SPIR-V."""
        return _capability(self.architecture)

    @property
    def has_teams(self) -> bool:
        """Whether work-items are many and small, and so work together in groups.

        Otherwise each is a thread's whole turn: a long run, in a group of its own.
        """
        return self.schedule == "gpu"

    @property
    def has_simd(self) -> bool:
        """Whether a vector is one operation at any alignment, and not one for each lane."""
        return self.schedule == "cpu"

    @property
    def steers_caches(self) -> bool:
        """Whether loops prefetch by themselves, and can store past the caches."""
        return self.schedule == "cpu"


def _capability(architecture: object) -> int:
    match = _NVIDIA.fullmatch(architecture) if isinstance(architecture, str) else None
    return int(match[1]) if match else 0
