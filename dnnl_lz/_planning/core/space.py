"""Index spaces: the order in which a kernel walks a problem, and each tensor's view of it."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import numpy.typing as npt

from ..._kernels.plan import Argument, Scratch, Table
from ..._layouts import CHANNEL_AXIS
from ...dtypes import DType
from ...memory_desc import MemoryDesc

Integers = npt.NDArray[np.int64]
# A kernel's struct by its members' names: numbers, and dicts and lists of them. None is zeros.
Struct: TypeAlias = Mapping[str, object]


def ceil_div(a: int, b: int) -> int:
    """`a / b`, rounded up."""
    return -(-a // b)


def round_up(a: int, multiple: int) -> int:
    """The first multiple of `multiple` from `a` on."""
    return ceil_div(a, multiple) * multiple


def power_of_two_above(n: int) -> int:
    """The first power of two from `n` on."""
    return 1 << max(n - 1, 0).bit_length()


def power_of_two_below(n: int) -> int:
    """The last power of two up to `n`, and at least 1."""
    return 1 << max(n.bit_length() - 1, 0)


def even_part(total: int, limit: int) -> int:
    """The size, up to `limit`, that cuts `total` into the fewest parts of nearly equal size."""
    return ceil_div(total, ceil_div(total, limit)) if total else 1


class Divisor(int):
    """A number that a kernel divides by: the Divisor of spirv/common/index.h."""


def axis_of(extent: int) -> Struct:
    """The Axis of spirv/common/index.h."""
    return {"extent": extent, "by": Divisor(extent)}


def axes_of(**extents: int) -> Struct:
    """Members that are each such an Axis."""
    return {name: axis_of(extent) for name, extent in extents.items()}


class Dim(NamedTuple):
    """A loop of `extent` steps, each of which moves `unit` places along the logical `axis`."""

    axis: int
    extent: int
    unit: int = 1


def size_of(dims: Iterable[Dim]) -> int:
    """The number of indices that `dims` span."""
    return math.prod(dim.extent for dim in dims)


@dataclass(frozen=True)
class View:
    """offset(i) = i * step + the sum of (i // pitch) * scale over `terms`, for i below `size`.

    Offsets repeat after `period` indices.
    """

    size: int
    step: int
    terms: tuple[tuple[int, int], ...]
    period: int

    @classmethod
    def of(cls, loops: Iterable[tuple[int, int]], size: int | None = None) -> View:
        """The view of nested loops, given as (extent, stride) from the innermost out."""
        loops = [(extent, stride) for extent, stride in loops if extent != 1]
        terms = []
        pitch = 1
        for (extent, stride), (_, outer_stride) in pairwise(loops):
            pitch *= extent
            if outer_stride != extent * stride and pitch:
                terms.append((pitch, outer_stride - extent * stride))
        extents = [extent for extent, _ in loops]
        moving = max((n + 1 for n, (_, stride) in enumerate(loops) if stride), default=0)
        return cls(
            size=math.prod(extents) if size is None else size,
            step=loops[0][1] if loops else 0,
            terms=tuple(terms),
            period=math.prod(extents[:moving]),
        )

    @property
    def pitches(self) -> tuple[int, ...]:
        """The indices at whose multiples the offset jumps."""
        return tuple(pitch for pitch, _ in self.terms)

    @property
    def jumps(self) -> tuple[int, ...]:
        """By how much more than a step it jumps there."""
        return tuple(scale for _, scale in self.terms)

    @property
    def stretch(self) -> int:
        """The length of the equal parts within which offsets are evenly spaced."""
        return math.gcd(self.size, *self.pitches)

    def repeated(self, times: int) -> View:
        """This view, gone through `times` over."""
        if times == 1:
            return self
        end = self.size * self.step + sum(self.size // pitch * scale for pitch, scale in self.terms)
        terms = (*self.terms, (self.size, -end)) if end else self.terms
        return View(self.size * times, self.step, terms, self.period)

    def for_any_batch(self) -> View:
        """With a term, if only one of no effect, so that one image has the kernel of several."""
        return self if self.terms else replace(self, terms=((max(self.size, 1), 0),))

    def struct(self, ahead: int = 0) -> Struct:
        """The View of spirv/common/index.h."""
        terms = [{"by": Divisor(pitch), "scale": scale} for pitch, scale in self.terms]
        return {"step": self.step, "ahead": ahead, "terms": terms}


# For the places in a kernel's struct that a launch does not use.
NO_VIEW = View.of([])
NO_BROADCAST: Struct = {"view": None, "stretch": axis_of(1)}


@dataclass(frozen=True)
class Operand:
    """A tensor as a kernel sees it. Along an axis of extent 1 it is broadcast."""

    pointer: Argument | Scratch | Table
    dtype: DType
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    block: int = 1

    @classmethod
    def of(cls, pointer: Argument | Scratch | Table, desc: MemoryDesc) -> Operand:
        """The tensor that `desc` describes at `pointer`."""
        return cls(pointer, desc.dtype, desc.shape, desc.strides, desc.block)

    @classmethod
    def holding(cls, number: npt.NDArray[Any]) -> Operand:
        """A tensor with no axes that the plan brings along."""
        return cls(Table(number.tobytes()), number.dtype, (), ())

    def ranked(self, model: Operand) -> Operand:
        """This tensor with leading axes of extent 1, up to the rank of `model`."""
        missing = len(model.shape) - len(self.shape)
        shape, strides = (1,) * missing + self.shape, (0,) * missing + self.strides
        return replace(self, shape=shape, strides=strides) if missing else self

    @property
    def size(self) -> int:
        """The number of elements."""
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        """The bytes of those elements."""
        return self.size * self.dtype.itemsize

    @property
    def span(self) -> int:
        """One more than the last element's offset."""
        last = (self.offset(axis, extent - 1) for axis, extent in enumerate(self.shape))
        return 1 + sum(last) if self.size else 0

    @property
    def has_padding(self) -> bool:
        """Whether the last block of channels is not full."""
        return self.block > 1 and self.shape[CHANNEL_AXIS] % self.block != 0

    def offset(self, axis: int, index: int) -> int:
        """The offset of `index` along `axis` alone."""
        block = self.block if axis == CHANNEL_AXIS else 1
        return index // block * self.strides[axis] + index % block

    def stride(self, dim: Dim) -> int:
        """The offset of the first step of `dim`."""
        return self.offset(dim.axis, dim.unit) if self.shape[dim.axis] > 1 else 0

    def view(self, dims: Sequence[Dim]) -> View:
        """The offsets over `dims`, which are listed from the outermost in."""
        loops = []
        for dim in reversed(dims):
            stride = self.stride(dim)
            if (
                stride
                and dim.axis == CHANNEL_AXIS
                and dim.unit < self.block < dim.extent * dim.unit
            ):
                blocks = ceil_div(dim.extent, self.block)
                loops += [(self.block, 1), (blocks, self.strides[CHANNEL_AXIS])]
            else:
                loops.append((dim.extent, stride))
        return View.of(loops, size_of(dims))

    def padded(self) -> Operand:
        """This tensor with its padding lanes as more channels."""
        if not self.has_padding:
            return self
        return self.sliced(CHANNEL_AXIS, 0, round_up(self.shape[CHANNEL_AXIS], self.block))

    def sliced(self, axis: int, start: int, stop: int) -> Operand:
        """A part of `axis`. One of blocked channels must start a block or stay within one."""
        offset = self.pointer.offset + self.offset(axis, start) * self.dtype.itemsize
        shape = (*self.shape[:axis], stop - start, *self.shape[axis + 1 :])
        return replace(self, pointer=replace(self.pointer, offset=offset), shape=shape)


def walk(lead: Operand, others: Iterable[Operand] = (), *, split: bool = True) -> list[Dim]:
    """Loops over `lead`, outermost first, in an order that all the tensors can view.

    That is `lead`'s order in memory, with channels cut at each block size. Channels that cannot
    be cut evenly, or must not be `split`, go outermost, where a view needs no remainder.
    """
    dims = [Dim(axis, extent) for axis, extent in enumerate(lead.shape) if extent != 1]
    sizes = {t.block for t in (lead, *others) if t.block > 1 and t.block < t.shape[CHANNEL_AXIS]}
    first = []
    if sizes:
        channels = Dim(CHANNEL_AXIS, lead.shape[CHANNEL_AXIS])
        dims.remove(channels)
        if split and channels.extent % max(sizes) == 0:
            cuts = pairwise([1, *sorted(sizes), channels.extent])
            dims += [Dim(CHANNEL_AXIS, end // unit, unit) for unit, end in cuts]
        else:
            first = [channels]
    return first + sorted(dims, key=lambda dim: -(lead.stride(dim) or math.inf))


def channel_views(tensor: Operand) -> tuple[View, View]:
    """The view of the channels, and that of the rest of `tensor` in memory order."""
    dims = walk(tensor)
    channels = tensor.view([dim for dim in dims if dim.axis == CHANNEL_AXIS])
    return channels, tensor.view([dim for dim in dims if dim.axis != CHANNEL_AXIS])


def with_padding(tensors: Sequence[Operand]) -> list[Operand]:
    """`tensors` with their padding lanes as channels, if all are blocked alike.

    Kernels that take zeros to zeros can then work in whole blocks, and write the padding too.
    """
    alike = len({tensor.block for tensor in tensors}) == 1
    return [tensor.padded() if alike else tensor for tensor in tensors]
