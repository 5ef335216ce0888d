"""What a primitive hands to the runner: its launches, worked out once.

`Primitive.__init__` validates its options and calls
``Runner.__init__(engine, inputs, outputs, in_place)``:

- `inputs` and `outputs` map argument names to a MemoryDesc, or to a tuple of them for an
  argument that takes a list. The runner shows them, read-only, as `.inputs` and `.outputs`,
  and the engine as `.engine`.
- `in_place` holds the ``(output, input)`` pairs of names that may be the very same memory, with
  equal address and descriptor; for a list, any of its items. Any other overlap of an output
  with another argument is a ValueError. Views with gaps that interleave without sharing an
  element do not overlap.

The runner then calls ``self._plan(aligned=True)`` and builds that plan's kernels at once. The
aligned plan assumes that each argument starts on a multiple of ALIGNMENT bytes, and may read
(never write) up to the next such multiple past an argument's end. The first call whose
arguments do not allow that builds ``self._plan(aligned=False)``, which assumes only that
elements are aligned to their own size. The aligned plan's `implementation` is the primitive's.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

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
    """A pointer to a read-only copy of `data` that the primitive keeps on the device."""

    data: bytes


@dataclass(frozen=True)
class Local:
    """A pointer to `nbytes` bytes that each work-group shares."""

    nbytes: int


# None is a null pointer, and bytes are a scalar or a struct passed by value.
KernelArgument = Argument | Scratch | Table | Local | bytes | None


@dataclass(frozen=True)
class Launch:
    """One launch of the shipped kernel `kernel`, in the engine's schedule.

    It starts after all earlier commands have finished. `constants` maps specialization ids to
    32-bit values, and an id that is left out is 0. `nbytes` is the least memory traffic that
    the launch needs. A `wide` launch takes the GPU kernel that has 64-bit indices.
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
    """The launches of one primitive; none if it has nothing to write.

    `passed_over` pairs the name of each faster implementation with why it does not apply.
    """

    implementation: str
    launches: tuple[Launch, ...]
    scratch_bytes: int = 0
    passed_over: tuple[tuple[str, str], ...] = ()
