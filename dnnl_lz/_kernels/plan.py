"""What a primitive hands to the runner: its launches, worked out once.

A constructor checks its options, and calls ``Runner.__init__(planner, inputs, outputs, in_place)``:

- `inputs` and `outputs` map argument names to a MemoryDesc, or to a tuple of them for an
  argument that takes a list. The runner shows them, read-only, as `.inputs` and `.outputs`.
- `in_place` holds the ``(output, input)`` pairs of names that may be the very same memory, with
  equal address and descriptor; for a list, any of its items. Any other overlap of an output
  with another argument is a ValueError. Views with gaps that interleave without sharing an
  element do not overlap.

The runner calls ``planner(aligned=True)`` at once, which needs no device, and builds that plan's
kernels when it is given an engine. The aligned plan assumes that each argument starts on a multiple
of ALIGNMENT bytes, and may read (never write) up to the next such multiple past an argument's end.
The first call whose arguments do not allow that builds ``planner(aligned=False)``, which assumes
only that elements are aligned to their own size.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

from . import manifest
from .target import Target

ALIGNMENT = 16


@dataclass(frozen=True)
class Argument:
    """A pointer `offset` bytes into the memory passed as `name`, or as item `index` of it."""

    name: str
    index: int | None = None
    offset: int = 0


@dataclass(frozen=True)
class Scratch:
    """A pointer `offset` bytes into the plan's temporary memory, which is 64-byte aligned."""

    offset: int = 0


@dataclass(frozen=True)
class Table:
    """A pointer `offset` bytes into a read-only copy of `data` that the primitive keeps."""

    data: bytes
    offset: int = 0


@dataclass(frozen=True)
class Local:
    """A pointer to `nbytes` bytes that each work-group shares."""

    nbytes: int


# None is a null pointer, and bytes are a scalar or a struct passed by value.
KernelArgument = Argument | Scratch | Table | Local | bytes | None


@dataclass(frozen=True)
class Launch:
    """One launch of the shipped kernel `kernel`, in the target's schedule.

    It starts after all earlier commands have finished. `constants` maps specialization ids to
    32-bit values, and an id that is left out is 0. `nbytes` is the least memory traffic that
    the launch needs. A `wide` launch takes the kernel that has 64-bit indices.
    """

    kernel: str
    constants: Mapping[int, int]
    groups: tuple[int, int, int]
    group_size: tuple[int, int, int]
    args: tuple[KernelArgument, ...]
    nbytes: int
    wide: bool = False


@dataclass(frozen=True)
class Plan:
    """The launches of one primitive on `target`; none if it has nothing to write.

    `passed_over` pairs the name of each faster implementation with why it does not apply.
    """

    target: Target
    implementation: str
    launches: tuple[Launch, ...]
    scratch_bytes: int = 0
    passed_over: tuple[tuple[str, str], ...] = ()

    def __str__(self) -> str:
        architecture = self.target.architecture
        lines = [f"{self.implementation} on {architecture}, {self.scratch_bytes} bytes of scratch"]
        for launch in self.launches:
            ids = manifest.contract(launch.kernel, self.target, launch.wide).constants
            names = {number: name for name, number in ids.items()}
            constants = (f"{names[number]}={value}" for number, value in launch.constants.items())
            groups, size = ("x".join(map(str, n)) for n in (launch.groups, launch.group_size))
            lines.append(f"  {launch.kernel}: {groups} groups of {size}, {launch.nbytes} bytes")
            lines.append(f"    {' '.join(sorted(constants))}")
        lines += [f"  not {name}: {reason}" for name, reason in self.passed_over]
        return "\n".join(lines)
