"""Builder: collects the launches and the scratch memory of one plan."""

from __future__ import annotations

import contextlib
import enum
import functools
import math
import struct
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from ... import dtypes
from ..._kernels import manifest
from ..._kernels.plan import ALIGNMENT, Argument, KernelArgument, Launch, Scratch
from ..._kernels.target import Target
from ...memory_desc import MemoryDesc
from .space import Divisor, Operand, View, axis_fields, ceil_div, round_up

GROUP_SIZE = 256
GPU_WIDTH = 8
WARP = 32
CPU_WIDTH = 16
# The work-items that one compute unit of a GPU keeps in flight.
RESIDENT_ITEMS = 2048
# The highest limit on an NVIDIA work-item's registers.
MOST_REGISTERS = 255
# Past this many elements, a kernel's indices and their overshoot may not fit 31 bits.
NARROW_LIMIT = 2**30 - 2**24
# How far ahead of its loads a CPU prefetches.
PREFETCH_BYTES = 2048
# It prefetches larger tensors in several streams, which pays only for what is not in its caches.
INTERLEAVED_BYTES = 4 << 20
# A CPU streams larger outputs past its caches, which they would only flush.
STREAM_BYTES = 8 << 20
# On a GPU, larger tensors repay another launch, or a kernel that is compiled for their shape.
LARGE_BYTES = 8 << 20

_LONGEST_FIXED_STEP = 1 << 20
_MAX_GLOBAL_SIZE = 2**31
_SCRATCH_ALIGNMENT = 64

Fields = tuple[int | float, ...]


class Unsuitable(Exception):
    """An implementation does not apply to this problem; the message says why."""


class Access(enum.IntEnum):
    """How a vector's lanes lie in memory, as in spirv/common/index.h."""

    RUN = 0
    STREAMED = 1
    STRIDED = 2
    SPLAT = 3
    SPLIT_SPLAT = 4
    SPLIT_RUN = 5
    SCATTERED = 6


@dataclass(frozen=True)
class Call:
    """A kernel's own part of a launch: its constants, its struct's fields and its pointers."""

    constants: Mapping[str, int] = field(default_factory=dict)
    fields: Fields = ()
    pointers: tuple[KernelArgument, ...] = ()

    def __add__(self, other: Call) -> Call:
        constants = {**self.constants, **other.constants}
        return Call(constants, self.fields + other.fields, self.pointers + other.pointers)


def type_code(dtype: dtypes.DType) -> int:
    """The code of `dtype` in spirv/common/types.h."""
    return dtypes.NAMES.index(dtypes.name(dtype))


def form(
    view: View,
    access: Access = Access.STRIDED,
    dtype: dtypes.DType = dtypes.F32,
    fixed_step: int = 0,
) -> int:
    """The constant part of a tensor's description. A `fixed_step` needs FIXED_STEPS."""
    return type_code(dtype) | access << 4 | len(view.terms) << 8 | fixed_step << 11


def pointer(operand: Operand | None) -> KernelArgument:
    """The kernel argument for a tensor that may be absent."""
    return None if operand is None else operand.pointer


@functools.cache
def _constant_ids() -> dict[str, dict[str, int]]:
    return {
        k: {n: i for b in manifest.binaries(k) for n, i in b.contract.constants.items()}
        for k in manifest.kernels()
    }


class Builder:
    """The state of one plan while it is made."""

    def __init__(
        self, target: Target, descs: Mapping[Argument, MemoryDesc], *, aligned: bool
    ) -> None:
        self.is_cpu = target.schedule == "cpu"
        self.compute_units = target.compute_units
        self.group_limit = target.group_limit
        self.launches: list[Launch] = []
        self.scratch_bytes = 0
        self._descs = descs
        self._aligned = aligned
        self._wide_only = self.is_cpu or 0 < target.capability < 80
        self._wide = self._wide_only or any(
            max(desc.size, desc.nbytes // desc.itemsize) > NARROW_LIMIT for desc in descs.values()
        )

    def needs_wide(self, tensors: Iterable[Operand]) -> bool:
        """Whether any of `tensors` is past the reach of narrow indices."""
        return any(max(t.padded().size, t.padded().span) > NARROW_LIMIT for t in tensors)

    @contextlib.contextmanager
    def narrowed(self) -> Iterator[None]:
        """For launches on parts of the arguments, of which none `needs_wide`."""
        wide, self._wide = self._wide, self._wide_only
        try:
            yield
        finally:
            self._wide = wide

    def is_large(self, tensor: Operand) -> bool:
        """Whether `tensor` has LARGE_BYTES."""
        return tensor.nbytes >= LARGE_BYTES

    def operand(self, name: str, index: int | None = None) -> Operand:
        """The primitive's argument `name`."""
        argument = Argument(name, index)
        return Operand.of(argument, self._descs[argument])

    def optional(self, name: str) -> Operand | None:
        """The argument `name`, if the primitive has it."""
        return self.operand(name) if Argument(name) in self._descs else None

    def scratch(self, desc: MemoryDesc) -> Operand:
        """A temporary tensor."""
        # Partial results can outnumber the elements that they come from.
        self._wide |= desc.size > NARROW_LIMIT
        start = self.scratch_bytes
        self.scratch_bytes += round_up(desc.nbytes, _SCRATCH_ALIGNMENT)
        return Operand.of(Scratch(start), desc)

    def full_lanes(self, *tensors: Operand) -> int:
        """The lanes of a whole vector: on a GPU, 16 bytes of the widest type."""
        if self.is_cpu:
            return CPU_WIDTH
        return min(GPU_WIDTH, ALIGNMENT // max(tensor.dtype.itemsize for tensor in tensors))

    def aligned_lanes(self, tensor: Operand, strides: Iterable[int]) -> int:
        """The most elements, up to 16 bytes, to which all multiples of `strides` are aligned."""
        if not (self._aligned or isinstance(tensor.pointer, Scratch)):
            return 1
        itemsize = tensor.dtype.itemsize
        return math.gcd(ALIGNMENT // itemsize, tensor.pointer.offset // itemsize, *strides)

    def streams(self, tensor: Operand, strides: Iterable[int] = ()) -> bool:
        """Whether whole vectors of `tensor` should be stored past the caches."""
        return self.is_cpu and self.is_aligned(tensor, strides) and tensor.nbytes >= STREAM_BYTES

    def ahead(self, tensor: Operand, reads: int = 1) -> int:
        """How a CPU prefetches one of `reads` tensors that are each read from start to end."""
        if self.is_cpu and reads <= 2 and tensor.nbytes >= INTERLEAVED_BYTES:
            return -2 if reads == 1 else -1
        return PREFETCH_BYTES // tensor.dtype.itemsize

    def is_aligned(self, tensor: Operand, strides: Iterable[int] = ()) -> bool:
        """Whether `tensor` and all multiples of `strides` start on 16 bytes."""
        return self.aligned_lanes(tensor, strides) * tensor.dtype.itemsize == ALIGNMENT

    def access(
        self,
        tensor: Operand,
        view: View,
        lanes: int,
        strides: Sequence[int] = (),
        *,
        stored: bool = False,
    ) -> Access:
        """The best access to `lanes` evenly spaced lanes, which `strides` move besides `view`."""
        if view.step != 1:
            return Access.STRIDED if view.step else Access.SPLAT
        strides = (*strides, *view.jumps)
        if self.is_cpu:
            return Access.STREAMED if stored and self.streams(tensor, strides) else Access.RUN
        needed = min(lanes, ALIGNMENT // tensor.dtype.itemsize)
        return Access.RUN if self.aligned_lanes(tensor, strides) >= needed else Access.STRIDED

    def can_fix_step(self, step: int) -> bool:
        """Whether a form can hold `step`."""
        return 0 < step < _LONGEST_FIXED_STEP

    def step_to_fix(self, tensor: Operand, view: View, access: Access) -> int:
        """The step of large 16-bit lanes that a GPU moves one by one, or else 0.

        Such kernels are bound by their instructions, of which a fixed step saves many.
        """
        is_slow = access == Access.STRIDED and tensor.dtype.itemsize == 2 and not self.is_cpu
        return (
            view.step if is_slow and self.is_large(tensor) and self.can_fix_step(view.step) else 0
        )

    def broadcast(
        self, tensor: Operand, view: View, lanes: int, ahead: int = 0, strides: Sequence[int] = ()
    ) -> tuple[int, Fields]:
        """The form and the Broadcast struct of an operand whose lanes may be unevenly spaced."""
        stretch = view.pitches[0] if view.terms else lanes
        if stretch % lanes == 0:
            access = self.access(tensor, view, lanes, strides)
        elif stretch < lanes:
            access = Access.SCATTERED
        else:
            access = Access.SPLIT_RUN if view.step else Access.SPLIT_SPLAT
        return form(view, access, tensor.dtype), (*view.fields(ahead), *axis_fields(stretch))

    def pack(self, fields: Iterable[int | float]) -> bytes:
        """A struct in which each int is a kernel's idx, and each float has 32 bits."""
        values: list[int | float] = []
        for value in fields:
            values += value.words(wide=self._wide) if isinstance(value, Divisor) else (value,)
        code, modulus = ("Q", 2**64) if self._wide else ("I", 2**32)
        codes = "".join("f" if isinstance(value, float) else code for value in values)
        wrapped = (value if isinstance(value, float) else value % modulus for value in values)
        return struct.pack(f"@{codes}0{code}", *wrapped)

    def launch(
        self, kernel: str, call: Call, groups: int, group_size: tuple[int, int], nbytes: int
    ) -> None:
        """Appends a launch of at least `groups` work-groups."""
        ids = _constant_ids()[kernel]
        # Level Zero computes each dimension's global size in 32 bits.
        rows = ceil_div(groups * group_size[0], _MAX_GLOBAL_SIZE - group_size[0])
        self.launches.append(
            Launch(
                kernel=kernel,
                constants={
                    ids[name]: int(value) for name, value in call.constants.items() if value
                },
                groups=(ceil_div(groups, rows), rows, 1),
                group_size=(*group_size, 1),
                args=(self.pack(call.fields), *call.pointers),
                nbytes=nbytes,
                wide=self._wide and not self.is_cpu,
            )
        )

    def launch_items(
        self, kernel: str, call: Call, items: int, nbytes: int, group_size: int = GROUP_SIZE
    ) -> None:
        """Appends a launch of at least `items` work-items, on a GPU in groups of `group_size`."""
        size = 1 if self.is_cpu else group_size
        self.launch(kernel, call, ceil_div(items, size), (size, 1), nbytes)
