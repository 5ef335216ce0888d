"""Other views of a tensor's axes, in which a stride of 0 stands for broadcasting."""

from __future__ import annotations

import math
from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace

from ..core.space import Operand
from ..matrix.product import steps


def with_axes(tensor: Operand, axes: Iterable[tuple[int, int]], start: int = 0) -> Operand:
    """The extents and strides `axes`, from the element at the offset `start`."""
    shape, strides = zip(*axes, strict=True)
    offset = tensor.pointer.offset + start * tensor.dtype.itemsize
    return Operand(replace(tensor.pointer, offset=offset), tensor.dtype, shape, strides)


def axes_of(tensor: Operand) -> list[tuple[int, int]]:
    """Its extents and strides."""
    return list(zip(tensor.shape, steps(tensor), strict=True))


def permuted(tensor: Operand, order: Iterable[int]) -> Operand:
    """With its axes in that order."""
    axes = axes_of(tensor)
    return with_axes(tensor, (axes[axis] for axis in order))


def broadcast(tensor: Operand, shape: Sequence[int]) -> Operand:
    """Repeated to `shape`."""
    return with_axes(tensor, zip(shape, steps(tensor), strict=True))


def unrepeated(tensor: Operand) -> Operand:
    """With an extent of 1 where it is broadcast."""
    return with_axes(tensor, ((n if step else 1, step) for n, step in axes_of(tensor)))


def part_of(tensor: Operand, axis: int, start: int, stop: int) -> Operand:
    """Sliced, unless it is broadcast along `axis`."""
    return tensor.sliced(axis, start, stop) if tensor.shape[axis] > 1 else tensor


def by_groups(tensor: Operand, axis: int, groups: int) -> Operand:
    """With `axis` as two: the groups, and the channels of one."""
    axes = axes_of(tensor)
    extent, step = axes[axis]
    axes[axis : axis + 1] = (groups, extent // groups * step), (extent // groups, step)
    return with_axes(tensor, axes)


def continuous(tensors: Collection[Operand], axes: Iterable[int]) -> list[list[int]]:
    """Those of `axes` that are longer than 1, in runs that each of `tensors` has as one axis."""
    shape, runs = next(iter(tensors)).shape, list[list[int]]()
    for axis in (axis for axis in axes if shape[axis] > 1):
        if runs and all(t.strides[runs[-1][-1]] == shape[axis] * t.strides[axis] for t in tensors):
            runs[-1].append(axis)
        else:
            runs.append([axis])
    return runs


def joined(tensor: Operand, runs: Iterable[Sequence[int]]) -> Operand:
    """With one axis for each of such `runs`, which may be empty."""
    return with_axes(
        tensor,
        (
            (math.prod(tensor.shape[axis] for axis in run), tensor.strides[run[-1]] if run else 0)
            for run in runs
        ),
    )
