"""Pooling over windows, and how work-items cover it."""

from __future__ import annotations

import enum
import math
from collections.abc import Sequence
from dataclasses import dataclass, field

from ..core.builder import type_code
from ..core.cells import SPATIAL_AXES, plane_order
from ..core.contracts import Call
from ..core.exact import Integer, magnitude
from ..core.post_op_chain import PostOpChain
from ..core.space import Dim, Operand, Struct, View, size_of
from ..core.staging import stage
from .window import Window


class Algorithm(enum.StrEnum):
    """The PoolingAlgorithm of spirv/common/window.h."""

    MAXIMUM = enum.auto()
    MAXIMUM_OF_INTS = enum.auto()
    AVERAGE = enum.auto()
    CLIPPED_AVERAGE = enum.auto()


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
    def averages(self) -> bool:
        """Whether it takes averages, and not maxima."""
        return self.algorithm in (Algorithm.AVERAGE, Algorithm.CLIPPED_AVERAGE)

    @property
    def axes(self) -> list[Window]:
        """The windows along depth, height and width."""
        return [Window()] * (SPATIAL_AXES - len(self.windows)) + list(self.windows)

    @property
    def pooled_tensors(self) -> list[Operand]:
        """The pooled tensor, and the workspace if there is one."""
        return [self.pooled, self.workspace] if self.workspace else [self.pooled]

    @property
    def tensors(self) -> list[Operand]:
        """All its tensors."""
        return [self.image, *self.pooled_tensors]

    @property
    def gradient_pointers(self) -> dict[str, Operand | None]:
        """Its tensors, as a backward kernel names them."""
        return {"diff_src": self.image, "workspace": self.workspace, "diff_dst": self.pooled}

    def stretch(self, dims: Sequence[Dim]) -> int:
        """The planes that are evenly spaced in all tensors, in the order of `dims`."""
        return math.gcd(self.image.view(dims).stretch, self.pooled.view(dims).stretch)

    def exact_result(self, chain: PostOpChain) -> Integer | None:
        """The result, if it is made of integers that float32 cannot be trusted with."""
        averages = self.averages
        terms = math.prod(axis.most_taps for axis in self.axes) if averages else 1
        divisor = math.prod(axis.kernel for axis in self.axes) if averages else 1
        result = Integer(magnitude(self.image.dtype) * terms, self.pooled.dtype, divisor)
        # Rounding keeps the order of values, so a maximum alone comes out the same.
        matters = result.bound and (averages or chain)
        return result if matters and chain.needs_exact(result) else None

    def window_call(self) -> Call:
        """The windows' constants in spirv/common/window.h, and the `axes` of its struct."""
        constants: dict[str, int | str] = {
            "ALGORITHM": self.algorithm,
            "WORKSPACE_TYPE": type_code(self.workspace.dtype) if self.workspace else 0,
            "PADDING_W": self.axes[-1].before,
        }
        axes = []
        for letter, axis in zip("DHW", self.axes, strict=True):
            constants[f"KERNEL_{letter}"] = axis.kernel
            constants[f"STRIDE_{letter}"] = axis.stride
            constants[f"DILATION_{letter}"] = axis.dilation
            low, high = (axis.before, max(axis.after, 0)) if self.includes_padding else (0, 0)
            extents = {"image": axis.image, "pooled": axis.pooled, "padding": axis.before}
            axes.append({**extents, "low": -low, "high": axis.image + high})
        return Call(constants, {"axes": axes})

    def post_op_order(self, planes: list[Dim], *, planes_first: bool) -> tuple[list[Dim], Call]:
        """The post-ops' index, in which lanes are consecutive, and its two pitches."""
        positions = [Dim(axis, extent) for axis, extent in enumerate(self.pooled.shape)][2:]
        if planes_first:
            return planes + positions, post_op_pitches(size_of(positions), 1)
        return positions + planes, post_op_pitches(1, size_of(planes))


def post_op_pitches(plane: int = 0, position: int = 0) -> Call:
    """The members of the Pooling struct that make the post-ops' index."""
    return Call(params={"plane_pitch": plane, "position_pitch": position})


def planes_struct(tensor: Operand, view: View, strides: Sequence[int], ahead: int = 0) -> Struct:
    """The Planes of spirv/common/window.h."""
    return {"planes": view.struct(ahead), "strides": strides, "span": tensor.span}


@dataclass(frozen=True)
class Planes:
    """The order of the planes, and how work-items and lanes share them out.

    Lanes are neighbouring planes, or columns if they go `along_width`. A CPU that `scatters`
    has no lanes but in its stores.
    """

    dims: list[Dim]
    lanes: int
    minor: int
    minor_pitch: int
    majors: int
    major_pitch: int
    along_width: bool = False
    staged: bool = False
    scatters: bool = False

    @property
    def across_batch(self) -> bool:
        """Whether work-items follow the channels, and lanes the batch."""
        return self.minor_pitch > self.lanes

    @property
    def are_channels(self) -> bool:
        """Whether lanes are neighbouring channels."""
        return self.minor_pitch == self.lanes > 1

    @classmethod
    def one_by_one(cls, problem: Pooling, others: Sequence[Operand]) -> Planes:
        """Single lanes, in memory order. The `minor` planes lie within each pixel."""
        dims, minor = plane_order(problem.image, problem.pooled, others)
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
