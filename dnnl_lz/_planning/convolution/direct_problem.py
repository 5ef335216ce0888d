"""A convolution as spirv/common/direct.h sees it, for the planners of both schedules."""

from __future__ import annotations

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from ..core.builder import Access
from ..core.cells import SPATIAL_AXES
from ..core.contracts import Call, code
from ..core.space import Operand, Struct, axes_of
from ..matrix.product import steps
from ..pooling.window import Window
from . import views

KERNEL, GRADIENT_KERNEL = "convolution_direct", "convolution_direct_weights"


class Reach(NamedTuple):
    """Along one axis, `results` take their `taps` from a source of `extent`."""

    results: int = 1
    extent: int = 1
    taps: int = 1
    stride: int = 1
    dilation: int = 1
    before: int = 0
    spread: int = 1

    @classmethod
    def of(cls, window: Window, count: int, extent: int, *, is_transposed: bool) -> Reach:
        """Without a stride or a dilation that makes no difference."""
        own = cls(count, extent, window.kernel, 1, window.dilation if window.kernel > 1 else 1)
        if is_transposed:
            return own._replace(before=window.span - 1 - window.before, spread=window.stride)
        return own._replace(before=window.before, stride=window.stride if count > 1 else 1)

    @property
    def period(self) -> int:
        """How many taps apart those are that one result takes."""
        return self.spread // math.gcd(self.spread, self.dilation)

    @property
    def gap(self) -> int:
        """How far apart those lie in the source."""
        return self.dilation // math.gcd(self.spread, self.dilation)

    def struct(self) -> Struct:
        """The Reach of spirv/common/direct.h."""
        plain = {name: getattr(self, name) for name in ("extent", "stride", "dilation", "before")}
        return {**plain, **axes_of(taps=self.taps, spread=self.spread)}


@dataclass(frozen=True)
class Direct:
    """All tensors have three spatial axes, of which the last are those `kept` of the given ones.

    For the weights' gradient, `result` is read.
    """

    source: Operand
    result: Operand
    weights: Operand
    axes: tuple[Reach, ...]
    kept: tuple[int, ...]
    groups: int
    is_transposed: bool

    @classmethod
    def of(
        cls,
        tensors: Sequence[Operand],
        windows: Sequence[Window],
        groups: int,
        *,
        is_transposed: bool = False,
    ) -> Direct:
        """`tensors` are the source, the result and the weights."""
        every = {
            axis: Reach.of(
                window, tensors[1].shape[axis], tensors[0].shape[axis], is_transposed=is_transposed
            )
            for axis, window in enumerate(windows, start=2)
        }
        # The loops are quick along the last axis, which therefore should not be a single place.
        kept = {axis: reach for axis, reach in every.items() if reach != Reach()}
        source, result, weights = (as_volume(tensor, kept) for tensor in tensors)
        axes = (*[Reach()] * (SPATIAL_AXES - len(kept)), *kept.values())
        return cls(source, result, weights, axes, tuple(kept), groups, is_transposed)

    @property
    def channels(self) -> int:
        """Those of the result."""
        return self.result.shape[1]

    @property
    def inputs(self) -> int:
        """The channels of the source in a group."""
        return self.source.shape[1] // self.groups

    @property
    def outputs(self) -> int:
        """The channels of the result in a group."""
        return self.channels // self.groups

    @property
    def is_grouped(self) -> bool:
        """Whether it is more than depthwise."""
        return self.inputs * self.outputs > 1

    @property
    def across(self) -> Reach:
        """The last axis."""
        return self.axes[-1]

    @property
    def lines(self) -> int:
        """The rows of the result, each with all channels."""
        return self.result.shape[0] * self.axes[0].results * self.axes[1].results

    @property
    def window_rows(self) -> int:
        """The rows of the source that a result takes, counting each input."""
        return self.axes[0].taps * self.axes[1].taps * self.inputs

    @property
    def terms(self) -> int:
        """The weights of one channel."""
        return self.window_rows * self.across.taps

    def call(self, **features: bool) -> Call:
        """The Direct of spirv/common/direct.h, and its own `features` with those of a loop."""
        depth, height, width = self.axes
        features |= {
            "deep": depth != Reach(),
            "grouped": self.is_grouped,
            "spread": any(axis.spread > 1 for axis in self.axes),
        }
        struct = {
            "axes": [axis.struct() for axis in self.axes],
            "source": _steps_struct(self.source),
            "result": _steps_struct(self.result),
            "weights": self._weight_steps(),
            **axes_of(heights=height.results, depths=depth.results, terms=self.terms),
            **axes_of(inputs=self.inputs, outputs=self.outputs),
            **{"width": width.results, "lines": self.lines, "channels": self.channels},
        }
        mask = sum(1 << code(KERNEL, name) for name, is_on in features.items() if is_on)
        return Call({"FEATURES": mask}, {"direct": struct})

    def _weight_steps(self) -> Struct:
        first, second, *spatial = steps(self.weights)
        if not self.is_transposed:
            channels = {"group": self.outputs * first, "output": first, "input": second}
            return {"start": 0, "spatial": spatial, **channels}
        last = sum((axis.taps - 1) * step for axis, step in zip(self.axes, spatial, strict=True))
        channels = {"group": self.inputs * first, "output": second, "input": first}
        return {"start": last, "spatial": [-step for step in spatial], **channels}


class Moves(NamedTuple):
    """How a loop moves a tensor. `grain` is as for SOURCE_GRAIN in spirv/common/direct.h."""

    grain: int
    access: Access


class Cover(NamedTuple):
    """How a loop covers a problem. Its sums are in `parts`, and the epilogue gets `lanes`."""

    call: Call
    groups: int
    parts: int
    source: Moves
    result: Moves
    lanes: int


def as_volume(tensor: Operand, kept: Collection[int]) -> Operand:
    """With three spatial axes, of which the last are those `kept`."""
    given = views.axes_of(tensor)
    added = [(1, 0)] * (SPATIAL_AXES - len(kept))
    return views.with_axes(tensor, (*given[:2], *added, *(given[axis] for axis in kept)))


def lies_by_columns(tensor: Operand) -> bool:
    """Whether the neighbours in a row are side by side."""
    return steps(tensor)[-1] == 1


def _steps_struct(tensor: Operand) -> Struct:
    image, channel, *spatial = steps(tensor)
    return {"image": image, "channel": channel, "spatial": spatial, "span": tensor.span}
