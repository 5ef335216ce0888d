"""Constant weights: the layout that a target convolves fastest, whatever the batch."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

from ..._kernels.target import Target
from ...memory_desc import MemoryDesc
from ..core.builder import CPU_WIDTH, Builder
from ..core.space import Operand
from ..matrix.packing import Packing
from ..matrix.product import Arithmetic
from ..pooling.window import Window
from . import copies, views
from .loop import has_costly_windows
from .piece import pieces_of
from .problem import Convolution
from .sweeps import Sweep


@dataclass(frozen=True)
class PackedWeights:
    """Weights in `groups`: with their channels last as `plain` has them, or as a CPU's `panels`."""

    plain: MemoryDesc
    groups: int
    panels: Packing | None = None

    @classmethod
    def of(cls, weights: MemoryDesc, groups: int) -> PackedWeights:
        """With their channels last."""
        return cls(copies.channels_last_desc(weights.shape, weights.dtype), groups)

    def for_convolution(
        self,
        target: Target,
        dst: MemoryDesc,
        windows: Sequence[Window],
        arithmetic: Arithmetic,
        options: Sequence[str],
    ) -> PackedWeights:
        """In panels, if the weights will be the columns of one product."""
        outputs, channels, *kernel = self.plain.shape
        is_planar = dst.block == 1 and dst.strides[1] > 1 and not arithmetic.is_integer
        is_turned = is_planar and not has_costly_windows(channels, outputs // self.groups, windows)
        # For one image, as the choice must hold for any batch.
        whole = [tuple(map(Sweep.of, windows))]
        is_in_pieces = pieces_of(target, whole, (1, outputs, channels), options) != whole
        is_narrow = self.groups > 1 and min(channels, outputs // self.groups) <= CPU_WIDTH
        if is_turned or is_in_pieces or is_narrow:
            return self
        shape = (self.groups, channels * math.prod(kernel), outputs // self.groups)
        packing = Packing.of(target, MemoryDesc(shape, self.plain.dtype), arithmetic, centred=False)
        return replace(self, panels=packing) if packing.unit else self

    @property
    def desc(self) -> MemoryDesc:
        """What `pack` makes."""
        return self.panels.desc if self.panels else self.plain

    def bind(self, problem: Convolution) -> Convolution:
        """`problem`, whose weights are what `pack` made."""
        if not self.panels:
            return problem
        weights = Operand.of(problem.weights.pointer, self.plain)
        return replace(problem, weights=weights, panels=problem.weights)

    def pack(self, builder: Builder) -> None:
        """The plan of `pack`."""
        packed, weights = builder.operand("packed"), builder.operand("weights")
        plain = builder.scratch(self.plain) if self.panels else packed
        copies.copy(builder, plain, weights)
        if self.panels:
            groups, depth, outputs = self.panels.shape
            axes = ((groups, outputs * depth), (depth, 1), (outputs, depth))
            self.panels.pack(builder, packed, views.with_axes(plain, axes))
