"""The bytes of a view with gaps, as few pitched copies that touch nothing else."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from typing import NamedTuple

from ..memory_desc import MemoryDesc
from . import nibbles

# Level Zero's regions have 32-bit sizes, and CUDA's pitches have 31 bits.
MAX_SPAN = 2**31 - 1


class Runs(NamedTuple):
    """`rows` runs of `width` bytes, `pitch` bytes apart, from `offset` on."""

    offset: int
    width: int
    rows: int
    pitch: int


def runs_of(desc: MemoryDesc) -> Iterator[Runs]:
    """Runs that cover the elements of `desc`, which is not blocked, and no byte without one."""
    for offset, part in nibbles.byte_parts(desc):
        yield from _runs_from(offset, part)


def _runs_from(offset: int, desc: MemoryDesc) -> Iterator[Runs]:
    width = desc.itemsize
    axes: list[tuple[int, int]] = []
    for extent, stride in sorted(desc._moving_axes(), key=lambda axis: axis[1]):
        pitch = stride * desc.itemsize
        if pitch <= width:
            width += (extent - 1) * pitch
        elif axes and pitch == axes[-1][0] * axes[-1][1]:
            axes[-1] = axes[-1][0] * extent, axes[-1][1]
        else:
            axes.append((extent, pitch))
    axes.sort()
    rows, pitch = axes.pop() if axes else (1, width)
    most = max(MAX_SPAN // pitch, 1)
    for steps in itertools.product(*(range(0, extent * step, step) for extent, step in axes)):
        for row in range(0, rows, most):
            yield Runs(offset + sum(steps) + row * pitch, width, min(most, rows - row), pitch)
