"""Tensors as planes of three spatial axes, and the loop of spirv/common/cells.h over them."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

from ..._layouts import CHANNEL_AXIS
from .builder import Access, Builder, traits
from .contracts import ANY_KERNEL, Call, limit
from .space import Dim, Operand, View, axes_of, ceil_div, size_of, walk

SPATIAL_AXES = limit(ANY_KERNEL, "SPATIAL_RANK")

_CPU_ITEM_CELLS = 4096


def spatial_strides(tensor: Operand) -> list[int]:
    """The strides along depth, height and width."""
    strides = [
        tensor.stride(Dim(axis, 0)) if tensor.size else 0 for axis in range(2, len(tensor.shape))
    ]
    return [0] * (SPATIAL_AXES - len(strides)) + strides


def fixes_order(operands: Sequence[Operand]) -> bool:
    """Whether post-op operands need channels outermost of all, so that lanes cannot be planes."""
    return any(t.has_padding and t.shape[CHANNEL_AXIS] > t.block for t in operands)


def plane_order(
    lead: Operand, other: Operand, operands: Sequence[Operand] = ()
) -> tuple[list[Dim], int]:
    """The planes in `lead`'s order, and how many within a pixel are evenly spaced in both."""
    dims = [dim for dim in walk(lead, [other, *operands]) if dim.axis <= CHANNEL_AXIS]
    finest = min((stride for stride in spatial_strides(lead) if stride), default=math.inf)
    if not dims or lead.stride(dims[-1]) >= finest or fixes_order(operands):
        return dims, 1
    return dims, math.gcd(dims[-1].extent, lead.view(dims).stretch, other.view(dims).stretch)


def plane_view(tensor: Operand, dims: Sequence[Dim]) -> View:
    """The offsets of the planes, which are all 0 in an empty tensor."""
    view = tensor.view(dims)
    return view if tensor.size else replace(view, step=0, terms=())


@dataclass(frozen=True)
class Cells:
    """How a launch covers its `output`, whose `minor` planes lie within each pixel.

    A cell's `lanes` are such planes, or columns if they go `along_width`. If neither can be, a cell
    is one output.
    """

    output: Operand
    dims: list[Dim]
    minor: int
    lanes: int
    along_width: bool = False

    @classmethod
    def of(
        cls, builder: Builder, output: Operand, source: Operand, operands: Sequence[Operand] = ()
    ) -> Cells:
        """A GPU takes outputs one by one, to have the most work-items."""
        dims, minor = plane_order(output, source, operands)
        return cls(
            output, dims, minor, builder.width if builder.target.has_simd and minor > 1 else 1
        )

    @property
    def along_planes(self) -> bool:
        """Whether the lanes are planes."""
        return self.lanes > 1 and self.minor > 1 and not self.along_width

    def lane_step(self, tensor: Operand, columns: int = 1) -> int:
        """From lane to lane in `tensor`. Lanes that are not planes are `columns` apart."""
        if self.along_planes:
            return plane_view(tensor, self.dims).step
        return columns * spatial_strides(tensor)[-1]

    def traits(self, tensor: Operand, columns: int = 1) -> int:
        """The terms of `tensor`'s planes, with the access to its lanes."""
        access = Access.RUN if self.lane_step(tensor, columns) == 1 else Access.STRIDED
        view = plane_view(tensor, self.dims)
        return traits(view, access if self.lanes > 1 else Access.SPLAT, tensor.dtype)

    def launch(self, builder: Builder, kernel: str, call: Call, nbytes: int) -> None:
        """Appends the launch. `call` has all but the Cells."""
        depth, height, width = (1, 1, *self.output.shape[2:])[-SPATIAL_AXES:]
        minor = ceil_div(self.minor, self.lanes if self.along_planes else 1)
        columns = ceil_div(width, self.lanes if self.along_width else 1)
        count = size_of(self.dims) // self.minor * minor * columns * height * depth
        share = 1
        if not builder.target.has_teams:
            share = min(ceil_div(count, 4 * builder.target.compute_units), _CPU_ITEM_CELLS)
        shape = "COLUMNS" if self.along_width else "PLANES" if self.along_planes else "ONE_OUTPUT"
        cells = {
            **axes_of(minor=minor, columns=columns, rows=height, depths=depth),
            "major_pitch": self.minor,
            "width": width,
            "count": count,
            "share": share,
        }
        own = Call({"LANES": self.lanes, "CELL_SHAPE": shape}, {"cells": cells})
        builder.launch_items(kernel, own + call, ceil_div(count, share), nbytes)
