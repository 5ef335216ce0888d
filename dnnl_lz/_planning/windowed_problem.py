"""Pooling over windows, and how work-items cover it."""

from __future__ import annotations

import enum
import math
from collections.abc import Sequence
from dataclasses import dataclass, field

from .._layouts import CHANNEL_AXIS
from .builder import Call
from .space import Dim, Operand, size_of, walk
from .staging import stage
from .window import Window

_SPATIAL_AXES = 3


class Algorithm(enum.IntEnum):
    """As in spirv/common/window.h."""

    MAXIMUM = 0
    MAXIMUM_OF_INTS = 1
    AVERAGE = 2
    CLIPPED_AVERAGE = 3


@dataclass(frozen=True)
class Pooling:
    """One pooling problem. An average counts the padding if it `includes_padding`."""

    image: Operand
    pooled: Operand
    workspace: Operand | None
    windows: Sequence[Window]
    algorithm: Algorithm
    includes_padding: bool

    @property
    def axes(self) -> list[Window]:
        """The windows along depth, height and width."""
        return [Window()] * (_SPATIAL_AXES - len(self.windows)) + list(self.windows)

    @property
    def pooled_tensors(self) -> list[Operand]:
        """The pooled tensor, and the workspace if there is one."""
        return [self.pooled, self.workspace] if self.workspace else [self.pooled]

    @property
    def tensors(self) -> list[Operand]:
        """All its tensors."""
        return [self.image, *self.pooled_tensors]

    def stretch(self, dims: Sequence[Dim]) -> int:
        """The planes that are evenly spaced in all tensors, in the order of `dims`."""
        return math.gcd(self.image.view(dims).stretch, self.pooled.view(dims).stretch)


@dataclass(frozen=True)
class Planes:
    """The order of the planes, and how work-items and lanes share them out.

    Lanes are neighbouring planes, or columns if they go `along_width`.
    """

    dims: list[Dim]
    lanes: int
    minor: int
    minor_pitch: int
    majors: int
    major_pitch: int
    along_width: bool = False
    staged: bool = False

    @property
    def across_batch(self) -> bool:
        """Whether work-items follow the channels, and lanes the batch."""
        return self.minor_pitch > self.lanes

    @classmethod
    def one_by_one(cls, problem: Pooling, others: Sequence[Operand]) -> Planes:
        """Single lanes, in memory order. The `minor` planes lie within each pixel."""
        image = problem.image
        dims = [dim for dim in walk(image, [problem.pooled, *others]) if dim.axis <= CHANNEL_AXIS]
        finest = min((stride for stride in spatial_strides(image) if stride), default=math.inf)
        inner = dims and image.stride(dims[-1]) < finest and not fixes_order(others)
        minor = math.gcd(dims[-1].extent, problem.stretch(dims)) if inner else 1
        return cls(dims, 1, minor, 1, size_of(dims) // minor, minor)


@dataclass(frozen=True)
class Footprint:
    """Tensors of one shape, and the rows of them that `n` steps touch: `n * per_step + margin`."""

    tensors: Sequence[Operand]
    per_step: int
    margin: int = 0


@dataclass(frozen=True)
class Job:
    """The steps along each axis, what they write, and what they read if that can be staged."""

    extents: tuple[int, int, int]
    written: Footprint
    read: Footprint | None
    overlaps: bool
    columns_each: int = 1


@dataclass(frozen=True)
class Grid:
    """The work-items, which each take a strip of rows."""

    items: int
    strips: int
    strip_rows: int
    group_size: int = 1
    staging: Call = field(default_factory=stage)


def fixes_order(operands: Sequence[Operand]) -> bool:
    """Whether post-op operands need channels outermost of all, so that lanes cannot be planes."""
    return any(t.has_padding and t.shape[CHANNEL_AXIS] > t.block for t in operands)


def spatial_strides(tensor: Operand) -> list[int]:
    """The strides along depth, height and width."""
    strides = [
        tensor.stride(Dim(axis, 0)) if tensor.size else 0 for axis in range(2, len(tensor.shape))
    ]
    return [0] * (_SPATIAL_AXES - len(strides)) + strides
