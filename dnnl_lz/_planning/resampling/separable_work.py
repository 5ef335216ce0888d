"""A problem for spirv/ops/resampling.cl, and the ways of cutting it up."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from ..._kernels.plan import Table
from ..core.builder import GROUP_SIZE, Access, Builder
from ..core.cells import spatial_strides
from ..core.contracts import limit
from ..core.space import Operand, View, size_of, walk
from ..core.staging import UNSTAGED, Pieces
from .taps import Taps

MAX_TAPS = limit("resampling", "MAX_TAPS")

_FIRST_SPATIAL_AXIS = 2
_ABSENT = Taps.picking(1, np.zeros(1, np.int64))


@dataclass
class Work:
    """How a launch is cut up, in the terms of spirv/common/resampling.h."""

    lanes: int
    accesses: tuple[Access, Access]
    lane_steps: tuple[int, int]
    majors: int
    major_pitch: int
    columns: int = 1
    minor: int = 1
    minor_pitch: int = 1
    chunks: int = 1
    strips: int = 1
    strip_rows: int = 1
    group_share: int = GROUP_SIZE
    groups: int = 1
    group_size: int = 1
    ahead: int = 0
    staged: Pieces = UNSTAGED
    lookups: Table | None = None
    constants: dict[str, int | str] = field(default_factory=dict)


class Problem:
    """The tensors as planes of three spatial axes, with the taps along those."""

    def __init__(self, builder: Builder, dst: Operand, src: Operand, taps: Sequence[Taps]) -> None:
        self.builder, self.dst, self.src = builder, dst, src
        self.tensors = src, dst
        self.taps = [_ABSENT] * (3 - len(taps)) + list(taps)
        # A GPU takes many taps along the width in whole groups.
        if not builder.target.has_simd and self.taps[-1].count > MAX_TAPS:
            self.taps[-1] = self.taps[-1].padded(MAX_TAPS)
        self.depth, self.height, self.width = self.taps
        self.has_depth = self.depth is not _ABSENT
        dims = walk(dst, [src])
        self.plane_dims = [dim for dim in dims if dim.axis < _FIRST_SPATIAL_AXIS]
        self.planes = size_of(self.plane_dims)
        self.views = src.view(self.plane_dims), dst.view(self.plane_dims)
        spatial = [n for n, dim in enumerate(dims) if dim.axis >= _FIRST_SPATIAL_AXIS]
        # The planes of one pixel, which lie within the spatial axes in dst.
        self.inner = size_of(dims[max(spatial, default=0) + 1 :])

    def pixel_view(self, tensor: Operand, first_axis: int) -> View:
        """The offsets within a pixel and along the spatial axes from `first_axis` on."""
        planes = tensor.view(self.plane_dims)
        extents = [1] * (5 - len(tensor.shape)) + list(tensor.shape[_FIRST_SPATIAL_AXIS:])
        loops = list(zip(extents, spatial_strides(tensor), strict=True))[first_axis:]
        step = planes.step if planes.stretch % self.inner == 0 else 0
        return View.of([(self.inner, step), *reversed(loops)])

    @property
    def dst_is_dense(self) -> bool:
        """Whether dst is majors, spatial axes and inner planes, in that order and with no gap."""
        image = self.pixel_view(self.dst, 0)
        whole = self.dst.view(walk(self.dst, [self.src]))
        return is_run(image) and is_run(whole)

    @property
    def weighing(self) -> str:
        """The least arithmetic that the taps allow."""
        if all(taps.only_picks for taps in self.taps):
            return "PICKED"
        has_zeros = not all(taps.weights.all() for taps in self.taps)
        return "MASKED" if has_zeros else "WEIGHTED"


def is_run(view: View) -> bool:
    """Whether the offsets follow one another."""
    return view.size == 1 or (view.step == 1 and not view.terms)
