"""Scaling: where the outputs of resampling lie along one axis."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from ..core.cells import spatial_strides
from ..core.space import Operand, Struct, View, ceil_div

# A kernel's positions are ratios of 32-bit integers.
MAX_EXTENT = 2**24


@dataclass(frozen=True)
class Scaling:
    """An axis of `extent` pixels that becomes one of `outputs`."""

    extent: int
    outputs: int
    algorithm: str
    coordinates: str

    @property
    def line(self) -> tuple[int, int, int]:
        """Output o lies at ``(slope * o + start) / unit``, in this order, or else at an edge."""
        if self.coordinates == "align_corners" and self.extent > 1:
            return self.extent - 1, 0, max(self.outputs - 1, 1)
        if self.coordinates == "asymmetric":
            return self.extent, 0, self.outputs
        start = self.extent - self.outputs * (self.algorithm == "linear")
        return 2 * self.extent, start, 2 * self.outputs

    @property
    def interpolates(self) -> bool:
        """Whether outputs may lie between pixels."""
        slope, start, unit = self.line
        return self.algorithm == "linear" and bool(slope % unit or start % unit)

    @property
    def most_outputs(self) -> int:
        """A bound on the outputs that one pixel has a part in."""
        slope, _, unit = self.line
        return min(ceil_div(unit * (1 + self.interpolates), slope), self.outputs)


def side_struct(
    tensor: Operand, planes: View, lane_step: int, extents: Sequence[int], ahead: int = 0
) -> Struct:
    """The Side by which either kernel knows its src or its dst."""
    return {
        "planes": planes.struct(ahead),
        "lane_step": lane_step,
        "strides": spatial_strides(tensor),
        "extents": extents,
        "span": tensor.span,
    }
