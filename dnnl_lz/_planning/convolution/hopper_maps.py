"""A convolution's factors as the tensor maps and the Maps of spirv/ops/convolution_wgmma.cl."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

from ..core.builder import Builder, Unsuitable
from ..core.contracts import Value
from ..core.space import Operand, Struct, axis_of
from ..matrix.product import steps
from ..matrix.tensor_maps import MAX_EXTENT, Boxes, map_of
from . import views
from .gathered import Digit, Gathered, merged
from .sweeps import Sweep

# CUDA's limits on a map of windows. The spatial axes share the bits of a corner, and of a tap.
_MOST_AXES, _LONGEST_STRIDE, _BITS = 3, 8, 16


def _strides(digits: tuple[Digit, ...], unit: int) -> Struct:
    batch = [digit.step // unit for digit in reversed(digits) if digit.values > 1]
    return {"batch": batch, "row": 0, "column": 0}


def _steps_of(digits: tuple[Digit, ...]) -> list[int]:
    return [digit.step for digit in digits if digit.values > 1]


@dataclass(frozen=True)
class Matrices:
    """The factor without windows: a matrix of `lines` by `depth` for each of `batch` and `taps`."""

    values: Operand
    batch: tuple[Digit, ...]
    taps: tuple[Digit, ...]
    lines: Digit
    depth: Digit

    @classmethod
    def of(cls, builder: Builder, matrix: Gathered, *, has_taps: bool) -> Matrices | None:
        """`matrix`, if a map can hold it."""
        taps, depth = (matrix.depth[:-1], matrix.depth[-1:]) if has_taps else ((), matrix.depth)
        lines, depth = merged(matrix.lines), tuple(merged([d._replace(padding=0) for d in depth]))
        if len(lines) > 1 or len(depth) > 1:
            return None
        values = views.with_axes(matrix.values, views.axes_of(matrix.values), matrix.start)
        found = cls(values, matrix.batch, taps, lines[0], depth[0])
        inner, outer = found._axes
        is_whole = (inner.step == 1 or inner.values == 1) and (outer.step or outer.values == 1)
        is_aligned = builder.is_aligned(values, _steps_of((outer, *matrix.batch, *taps)))
        is_taken = values.dtype.itemsize == 2 or not found.is_across
        fits = max(inner.values, outer.values, found._count) <= MAX_EXTENT
        return found if is_whole and is_aligned and is_taken and fits else None

    @property
    def is_across(self) -> bool:
        """Whether its rows in memory are depths."""
        return self.lines.step == 1 and self.depth.step != 1 and self.depth.values > 1

    @property
    def unit(self) -> int:
        """The step of the map's third axis."""
        return math.gcd(*_steps_of((*self.batch, *self.taps)))

    @property
    def strides(self) -> Struct:
        """Those of the batch, along that axis."""
        return _strides(self.batch, self.unit or 1)

    def tensor_map(self, argument: int, boxes: Boxes) -> Value:
        """The kernel's `argument` points to `values`."""
        inner, outer = self._axes
        axes = (outer.values, outer.step * (outer.values > 1)), (self._count, self.unit)
        return map_of(self.values.dtype, argument, inner.values, axes, boxes)

    @property
    def _axes(self) -> tuple[Digit, Digit]:
        return (self.lines, self.depth) if self.is_across else (self.depth, self.lines)

    @property
    def _count(self) -> int:
        span = sum((digit.values - 1) * digit.step for digit in (*self.batch, *self.taps))
        return span // (self.unit or 1) + 1


def has_whole_pixels(builder: Builder, image: Operand) -> bool:
    """Whether the channels of a pixel and group of `image` [N, G, C, ...] are an aligned run."""
    axes = views.axes_of(image)
    channels, step = axes.pop(2)
    is_whole = (step == 1 or channels == 1) and all(step or n == 1 for n, step in axes)
    return is_whole and builder.is_aligned(image, [step for _, step in axes])


class _Axis(NamedTuple):
    """Of the map: its sweep, its step in the image, and that of its taps in the other factor."""

    sweep: Sweep
    step: int
    matrix_step: int

    @property
    def reach(self) -> int:
        return (self.sweep.taps - 1) * abs(self.sweep.spacing)

    @property
    def first_tap(self) -> int:
        """Taps count forwards from a window's corner."""
        return self.reach if self.sweep.spacing < 0 else 0

    @property
    def lower(self) -> int:
        return self.sweep.origin - self.first_tap

    @property
    def upper(self) -> int:
        return self.lower + (self.sweep.windows - 1) * self.sweep.stride - (self.sweep.extent - 1)


@dataclass(frozen=True)
class Windows:
    """The factor with the windows of `image` [N, G, C, ...]. `axes` go outwards."""

    image: Operand
    batch: tuple[Digit, ...]
    axes: tuple[_Axis, ...]

    @classmethod
    def of(cls, builder: Builder, matrix: Gathered, other: Matrices) -> Windows:
        """Raises Unsuitable if no map can hold `matrix`."""
        image, spatial = matrix.values, steps(matrix.values)[3:]
        if not has_whole_pixels(builder, image):
            raise Unsuitable("the image is not channels-last with each pixel on 16 bytes")
        tap_steps = [tap.step // (other.unit or 1) for tap in other.taps] or [0] * len(spatial)
        given = map(_Axis, matrix.sweeps, spatial, tap_steps)
        axes = tuple(part for axis in given for part in _with_short_strides(axis))[::-1]
        half = 1 << (_BITS // len(axes) - 1)
        is_in_range = len(axes) <= _MOST_AXES and all(
            -half <= min(axis.lower, axis.upper) <= max(axis.lower, axis.upper) < half
            and axis.reach < 2 * half
            and axis.sweep.stride <= _LONGEST_STRIDE
            for axis in axes
        )
        is_whole = matrix.start == sum(
            s.origin * n for s, n in zip(matrix.sweeps, spatial, strict=True)
        )
        if (
            not (is_in_range and is_whole)
            or max(*image.shape, steps(image)[1] * image.shape[1]) > MAX_EXTENT
        ):
            raise Unsuitable("the window, its strides or its padding are too large for bulk copies")
        return cls(image, matrix.batch, axes)

    @property
    def members(self) -> Struct:
        """Its part of the Maps."""
        sweeps = [
            {
                "windows": axis_of(axis.sweep.windows),
                "taps": axis_of(axis.sweep.taps),
                "origin": axis.lower,
                "stride": axis.sweep.stride,
                "first_tap": axis.first_tap,
                "tap_step": axis.sweep.spacing,
                "matrix_step": axis.matrix_step,
            }
            for axis in self.axes
        ]
        return {"sweeps": sweeps, "image": _strides(self.batch, 1)}

    def tensor_map(self, argument: int, boxes: Boxes) -> Value:
        """The kernel's `argument` points to `image`."""
        batch, (groups, group_step), (channels, _), *_ = views.axes_of(self.image)
        return map_of(
            self.image.dtype,
            argument,
            (groups - 1) * group_step + channels,
            [*((axis.sweep.extent, axis.step) for axis in self.axes), batch],
            boxes,
            pixels=boxes.rows,
            lower=[axis.lower for axis in self.axes],
            upper=[axis.upper for axis in self.axes],
            steps=[axis.sweep.stride for axis in self.axes],
        )


def _with_short_strides(axis: _Axis) -> Iterator[_Axis]:
    """A long stride without edges becomes an axis of the windows, and one of the taps."""
    sweep = axis.sweep
    if sweep.stride <= _LONGEST_STRIDE or sweep.has_edge or sweep.origin:
        yield axis
        return
    yield _Axis(Sweep(sweep.windows, sweep.windows, 1), axis.step * sweep.stride, 0)
    yield axis._replace(sweep=replace(sweep, extent=axis.reach + 1, windows=1, stride=1))
