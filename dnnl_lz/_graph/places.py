"""Where tensors lie: buffers, and strided places in them."""

from __future__ import annotations

import functools
import math
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace

from .. import _layouts, dtypes
from ..dtypes import DType
from ..memory_desc import MemoryDesc
from ..primitives._products import PackingPrimitive
from .ir import Shape, Type, Value


@dataclass(frozen=True, eq=False)
class Buffer:
    """Bytes that are not yet allocated."""


@dataclass(frozen=True, eq=False)
class Temporary(Buffer):
    """A part of the arena."""

    nbytes: int


@dataclass(frozen=True, eq=False)
class Uploaded(Buffer):
    """A constant, in C order."""

    value: Value


@dataclass(frozen=True, eq=False)
class Packed(Buffer):
    """The constant at `source`, as `primitive` packs it. Equal keys stand for equal bytes."""

    source: Place
    primitive: PackingPrimitive
    key: Hashable


@dataclass(frozen=True)
class Place:
    """A tensor of any rank in a buffer. Strides and the offset count elements."""

    buffer: Buffer
    shape: Shape
    dtype: DType
    strides: Shape
    offset: int = 0

    @classmethod
    def of(cls, buffer: Buffer, desc: MemoryDesc) -> Place:
        """All of `buffer`."""
        if desc.block > 1:
            raise ValueError(f"a network takes no blocked layout; got {desc.layout!r}")
        return cls(buffer, desc.shape, desc.dtype, desc.strides)

    @classmethod
    def new(cls, of: Type, order: Sequence[int] | None = None) -> Place:
        """A dense tensor in the arena, with its axes in `order`, outermost first."""
        buffer = Temporary(math.prod(of.shape) * of.dtype.itemsize)
        return cls(buffer, of.shape, of.dtype, dense_strides(of.shape, order))

    @functools.cached_property
    def desc(self) -> MemoryDesc:
        return MemoryDesc(self.shape, self.dtype, strides=self.strides)

    @property
    def byte_offset(self) -> int:
        return self.offset * dtypes.bits(self.dtype) // 8

    @property
    def order(self) -> Shape:
        """Its axes, outermost first. Those that do not move stay where they are."""
        moving = [axis for axis, n in enumerate(self.shape) if n > 1 and self.strides[axis]]
        ranked = iter(sorted(moving, key=lambda axis: -self.strides[axis]))
        return tuple(next(ranked) if axis in moving else axis for axis in range(len(self.shape)))

    def is_dense(self, order: Sequence[int] | None = None) -> bool:
        """Whether it lies as `new` would lay it."""
        steps = zip(self.shape, self.strides, dense_strides(self.shape, order), strict=True)
        return all(n <= 1 or stride == dense for n, stride, dense in steps)

    def is_at(self, other: Place) -> bool:
        """Whether both put the same elements at the same addresses."""
        is_near = (self.buffer, self.offset) == (other.buffer, other.offset)
        return is_near and self.desc == other.desc

    def permuted(self, order: Sequence[int]) -> Place:
        shape, strides = (tuple(old[axis] for axis in order) for old in (self.shape, self.strides))
        return replace(self, shape=shape, strides=strides)

    def sliced(self, starts: Sequence[int], steps: Sequence[int], shape: Shape) -> Place:
        offset = sum(start * stride for start, stride in zip(starts, self.strides, strict=True))
        strides = tuple(step * stride for step, stride in zip(steps, self.strides, strict=True))
        return replace(self, shape=shape, strides=strides, offset=self.offset + offset)

    def broadcast(self, shape: Shape) -> Place:
        axes = zip(self.shape, shape, self.strides, strict=True)
        return replace(self, shape=shape, strides=tuple(s if a == b else 0 for a, b, s in axes))

    def reshaped(self, shape: Shape) -> Place | None:
        """None if that takes a copy."""
        strides = _layouts.reshaped(self.shape, self.strides, shape)
        return None if strides is None else replace(self, shape=shape, strides=strides)


def dense_strides(shape: Shape, order: Sequence[int] | None = None) -> Shape:
    """Those of a dense tensor with its axes in `order`, by default C's."""
    strides, stride = [0] * len(shape), 1
    for axis in reversed(range(len(shape)) if order is None else order):
        strides[axis] = stride
        stride *= max(shape[axis], 1)
    return tuple(strides)


def channels_last(rank: int) -> Shape:
    """That order of axes."""
    return (0, *range(2, rank), 1)


def merged(places: Sequence[Place]) -> list[Place]:
    """Places of one shape, with the neighbouring axes joined that continue each other in all."""
    shape: list[int] = []
    steps: list[list[int]] = []
    for axis, n in enumerate(places[0].shape):
        if n == 1:
            continue
        own = [place.strides[axis] for place in places]
        if steps and steps[-1] == [n * stride for stride in own]:
            shape[-1], steps[-1] = shape[-1] * n, own
        else:
            shape.append(n)
            steps.append(own)
    return [
        replace(place, shape=tuple(shape), strides=tuple(step[n] for step in steps))
        for n, place in enumerate(places)
    ]
