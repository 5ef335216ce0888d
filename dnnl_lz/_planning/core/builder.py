"""Builder: collects the launches and the scratch memory of one plan."""

from __future__ import annotations

import contextlib
import enum
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import TypeVar

from ... import dtypes
from ..._kernels import manifest
from ..._kernels.plan import ALIGNMENT, Argument, Launch, Scratch
from ..._kernels.target import Target
from ...memory_desc import MemoryDesc
from .contracts import ANY_KERNEL, Call, code, limit, require_shared_limits
from .space import Operand, Struct, View, axis_of, ceil_div, round_up

GROUP_SIZE = limit(ANY_KERNEL, "GROUP_SIZE")
WARP = limit(ANY_KERNEL, "WARP")
GPU_WIDTH = limit(ANY_KERNEL, "WIDTH")
CPU_WIDTH = limit(ANY_KERNEL, "WIDTH", "cpu")
# The work-items that one compute unit of a GPU keeps in flight.
RESIDENT_ITEMS = 2048
# The highest limit on an NVIDIA work-item's registers.
MOST_REGISTERS = 255
# Those that the work-items on one of its compute units share.
UNIT_REGISTERS = 65536
# Past this many elements, a kernel's indices and their overshoot may not fit 31 bits.
NARROW_LIMIT = 2**30 - 2**24
# How far ahead of its loads a CPU prefetches.
PREFETCH_BYTES = 4096
# It prefetches larger tensors in several streams, which pays only for what is not in its caches.
INTERLEAVED_BYTES = 4 << 20
# A CPU streams larger outputs past its caches, which they would only flush.
STREAM_BYTES = 8 << 20
# The least that a CPU's work-item should move, to repay handing it to another thread.
CPU_ITEM_BYTES = 32 << 10
# On a GPU, larger tensors repay another launch, or a kernel that is compiled for their shape.
LARGE_BYTES = 8 << 20

_ACCESS_SHIFT, _TERMS_SHIFT, _STEP_SHIFT = (
    limit(ANY_KERNEL, f"{name}_SHIFT") for name in ("ACCESS", "TERMS", "STEP")
)
_LONGEST_FIXED_STEP = 1 << limit(ANY_KERNEL, "STEP_BITS")
_MAX_GLOBAL_SIZE = 2**31
_SCRATCH_ALIGNMENT = 64

_Choice = TypeVar("_Choice")


class Unsuitable(Exception):
    """An implementation does not apply to this problem; the message says why."""


class NotMeant(Unsuitable):
    """An implementation is for other problems, so that nothing is lost without it."""


class Access(enum.IntEnum):
    """How a vector's lanes lie in memory; see spirv/common/index.h."""

    RUN = code(ANY_KERNEL, "RUN")
    STREAMED = code(ANY_KERNEL, "STREAMED")
    STRIDED = code(ANY_KERNEL, "STRIDED")
    SPLAT = code(ANY_KERNEL, "SPLAT")
    SPLIT_SPLAT = code(ANY_KERNEL, "SPLIT_SPLAT")
    SPLIT_RUN = code(ANY_KERNEL, "SPLIT_RUN")
    SCATTERED = code(ANY_KERNEL, "SCATTERED")


# Traits cannot hold the other two, which kernels take in constants of their own.
_TYPE_CODES = {
    name: code("reorder", name) for name in dtypes.SHORT_NAMES if name not in ("s64", "bool")
}


def type_code(dtype: dtypes.DType) -> int:
    """The code of `dtype` in spirv/common/types.h."""
    return _TYPE_CODES[dtypes.short_name(dtype)]


def traits(
    view: View,
    access: Access = Access.STRIDED,
    dtype: dtypes.DType = dtypes.F32,
    fixed_step: int = 0,
) -> int:
    """What a kernel knows of a tensor as it is compiled. A `fixed_step` needs FIXED_STEPS."""
    terms = len(view.terms) << _TERMS_SHIFT
    return type_code(dtype) | access << _ACCESS_SHIFT | terms | fixed_step << _STEP_SHIFT


class Builder:
    """The state of one plan while it is made."""

    def __init__(
        self, target: Target, descs: Mapping[Argument, MemoryDesc], *, aligned: bool
    ) -> None:
        self.target = target
        # The lanes of the kernels' vector type.
        self.width = self.by_schedule(cpu=CPU_WIDTH, gpu=GPU_WIDTH)
        self.launches: list[Launch] = []
        # Those in use now, and the most that have been.
        self.scratch_bytes = self.peak_scratch_bytes = 0
        self._descs = descs
        self._data_bytes = 0
        self._aligned = aligned
        self._wide = any(max(desc.size, desc._span) > NARROW_LIMIT for desc in descs.values())

    def by_schedule(self, *, cpu: _Choice, gpu: _Choice) -> _Choice:
        """The one for the loops that the target runs."""
        return {"cpu": cpu, "gpu": gpu}[self.target.schedule]

    def contract(self, kernel: str) -> manifest.Contract:
        """That of the binary of `kernel` that the target runs."""
        return manifest.contract(kernel, self.target, self._wide)

    def limit(self, kernel: str, name: str) -> int:
        """The value of the macro `name` in that binary."""
        return int(self.contract(kernel).limits[name])

    def needs_wide(self, tensors: Iterable[Operand]) -> bool:
        """Whether any of `tensors` is past the reach of narrow indices."""
        return any(max(t.padded().size, t.padded().span) > NARROW_LIMIT for t in tensors)

    @contextlib.contextmanager
    def narrowed(self) -> Iterator[None]:
        """For launches on parts of the arguments, of which none `needs_wide`."""
        wide, self._wide = self._wide, False
        try:
            yield
        finally:
            self._wide = wide

    def is_large(self, tensor: Operand) -> bool:
        """Whether `tensor` has LARGE_BYTES."""
        return tensor.nbytes >= LARGE_BYTES

    def cpu_items(self, per_thread: int, nbytes: int) -> int:
        """How many work-items should share a launch that moves `nbytes`."""
        threads, affordable = self.target.compute_units, max(nbytes // CPU_ITEM_BYTES, 1)
        return min(per_thread, affordable // threads) * threads or affordable

    def operand(self, name: str, index: int | None = None) -> Operand:
        """The primitive's argument `name`."""
        argument = Argument(name, index)
        return Operand.of(argument, self._descs[argument])

    def argument_bytes(self) -> int:
        """The bytes of all the primitive's arguments, and of the temporaries that are data."""
        return sum(desc.nbytes for desc in self._descs.values()) + self._data_bytes

    def optional(self, name: str) -> Operand | None:
        """The argument `name`, if the primitive has it."""
        return self.operand(name) if Argument(name) in self._descs else None

    def optionals(self, *names: str) -> dict[str, Operand | None]:
        """Those arguments, for a kernel's parameters of the same names."""
        return {name: self.optional(name) for name in names}

    def scratch(self, desc: MemoryDesc, *, is_data: bool = False) -> Operand:
        """A temporary tensor. One that `is_data` is an argument to the steps of a larger plan."""
        self._data_bytes += desc.nbytes * is_data
        # Partial results can outnumber the elements that they come from.
        self.count_to(desc.size)
        start = self.scratch_bytes
        self.scratch_bytes += round_up(desc.nbytes, _SCRATCH_ALIGNMENT)
        self.peak_scratch_bytes = max(self.peak_scratch_bytes, self.scratch_bytes)
        return Operand.of(Scratch(start), desc)

    @contextlib.contextmanager
    def temporaries(self) -> Iterator[None]:
        """The scratch memory that is taken meanwhile serves again afterwards."""
        before = self.scratch_bytes, self._data_bytes
        yield
        self.scratch_bytes, self._data_bytes = before

    def count_to(self, size: int) -> None:
        """Makes the indices of later launches wide, if narrow ones do not reach `size`."""
        self._wide |= size > NARROW_LIMIT

    def full_lanes(self, *tensors: Operand) -> int:
        """The lanes of a whole vector: on a GPU, 16 bytes of the widest type."""
        if self.target.has_simd:
            return self.width
        return min(self.width, ALIGNMENT // max(tensor.dtype.itemsize for tensor in tensors))

    def aligned_lanes(self, tensor: Operand, strides: Iterable[int]) -> int:
        """The most elements, up to 16 bytes, to which all multiples of `strides` are aligned."""
        if not (self._aligned or isinstance(tensor.pointer, Scratch)):
            return 1
        bits = dtypes.bits(tensor.dtype)
        return math.gcd(ALIGNMENT * 8 // bits, tensor.pointer.offset * 8 // bits, *strides)

    def streams(self, tensor: Operand, strides: Iterable[int] = ()) -> bool:
        """Whether whole vectors of `tensor` should be stored past the caches."""
        is_large = tensor.nbytes >= STREAM_BYTES
        return self.target.steers_caches and is_large and self.is_aligned(tensor, strides)

    def ahead(self, tensor: Operand, reads: int = 1) -> int:
        """How a CPU prefetches one of `reads` tensors that are each read from start to end."""
        interleaves = self.target.steers_caches and self.target._interleaves
        if interleaves and reads <= 2 and tensor.nbytes >= INTERLEAVED_BYTES:
            return -2 if reads == 1 else -1
        return PREFETCH_BYTES // (1 if reads <= 2 else 2) // tensor.dtype.itemsize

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
        if self.target.has_simd:
            return Access.STREAMED if stored and self.streams(tensor, strides) else Access.RUN
        needed = min(lanes, ALIGNMENT // tensor.dtype.itemsize)
        return Access.RUN if self.aligned_lanes(tensor, strides) >= needed else Access.STRIDED

    def can_fix_step(self, step: int) -> bool:
        """Whether traits can hold `step`."""
        return 0 < step < _LONGEST_FIXED_STEP

    def step_to_fix(self, tensor: Operand, view: View, access: Access) -> int:
        """The step of large 16-bit lanes that a GPU moves one by one, or else 0.

        Such kernels are bound by their instructions, of which a fixed step saves many.
        """
        if self.target.has_simd or access != Access.STRIDED or tensor.dtype.itemsize != 2:
            return 0
        return view.step if self.is_large(tensor) and self.can_fix_step(view.step) else 0

    def broadcast(
        self, tensor: Operand, view: View, lanes: int, ahead: int = 0, strides: Sequence[int] = ()
    ) -> tuple[int, Struct]:
        """The traits and the Broadcast struct of an operand whose lanes may be unevenly spaced."""
        stretch = view.pitches[0] if view.terms else lanes
        if stretch % lanes == 0:
            access = self.access(tensor, view, lanes, strides)
        elif stretch < lanes:
            access = Access.SCATTERED
        else:
            access = Access.SPLIT_RUN if view.step else Access.SPLIT_SPLAT
        struct = {"view": view.struct(ahead), "stretch": axis_of(stretch)}
        return traits(view, access, tensor.dtype), struct

    def launch(
        self, kernel: str, call: Call, groups: int, group_size: tuple[int, int], nbytes: int
    ) -> None:
        """Appends a launch of at least `groups` work-groups."""
        # Level Zero computes each dimension's global size in 32 bits.
        rows = ceil_div(groups * group_size[0], _MAX_GLOBAL_SIZE - group_size[0])
        # Only kernels with wide indices look at the second dimension.
        contract = manifest.contract(kernel, self.target, self._wide or rows > 1)
        require_shared_limits(contract, self.target.schedule)
        self.launches.append(
            Launch(
                kernel=kernel,
                constants=call.specialization(contract),
                groups=(ceil_div(groups, rows), rows, 1),
                group_size=(*group_size, 1),
                args=call.arguments(contract),
                nbytes=nbytes,
                wide=contract.wide,
            )
        )

    def launch_items(
        self, kernel: str, call: Call, items: int, nbytes: int, group_size: int = GROUP_SIZE
    ) -> None:
        """Appends a launch of at least `items` work-items, on a GPU in groups of `group_size`."""
        size = group_size if self.target.has_teams else 1
        self.launch(kernel, call, ceil_div(items, size), (size, 1), nbytes)
