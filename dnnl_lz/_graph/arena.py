"""Places a network's temporary tensors in one block of memory, by their lifetimes."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from .._planning.core.space import round_up
from .places import Temporary

ALIGNMENT = 256


def arrange(
    uses: Sequence[Sequence[Temporary]], scratch: Sequence[int]
) -> tuple[dict[Temporary, int], int]:
    """The offset of each buffer, and the size of the block, if step n touches ``uses[n]``.

    That step has the first ``scratch[n]`` bytes to itself. Two buffers share bytes only if one's
    last step comes before the other's first.
    """
    lives: dict[Temporary, tuple[int, int]] = {}
    for step, touched in enumerate(uses):
        for buffer in touched:
            lives[buffer] = lives[buffer][0] if buffer in lives else step, step
    # Small ones fill the holes that large ones leave. In order of time they would split them.
    buffers = sorted(lives, key=lambda buffer: -_padded(buffer.nbytes))
    firsts, lasts = np.array([lives[buffer] for buffer in buffers], int).reshape(-1, 2).T
    spans: list[tuple[int, int]] = []
    for n, buffer in enumerate(buffers):
        (first, last), size = lives[buffer], _padded(buffer.nbytes or 1)
        beside = np.flatnonzero((firsts[:n] <= last) & (lasts[:n] >= first)).tolist()
        start = _padded(max(scratch[first : last + 1]))
        for taken, end in sorted(spans[other] for other in beside):
            if start + size <= taken:
                break
            start = max(start, end)
        spans.append((start, start + size))
    offsets = {buffer: start for buffer, (start, _) in zip(buffers, spans, strict=True)}
    return offsets, _padded(max([1, *scratch, *(end for _, end in spans)]))


def _padded(nbytes: int) -> int:
    return round_up(nbytes, ALIGNMENT)
