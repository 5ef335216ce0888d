"""Places a network's temporary tensors in one block of memory, by their lifetimes."""

from __future__ import annotations

import bisect
from collections.abc import Sequence

from .places import Temporary

ALIGNMENT = 256


def arrange(uses: Sequence[Sequence[Temporary]]) -> tuple[dict[Temporary, int], int]:
    """The offset of each buffer, and the size of the block, if step n touches ``uses[n]``.

    Two buffers share bytes only if one's last step comes before the other's first.
    """
    last = {buffer: step for step, buffers in enumerate(uses) for buffer in buffers}
    offsets: dict[Temporary, int] = {}
    block = _Block()
    for step, buffers in enumerate(uses):
        touched = dict.fromkeys(buffers)
        for buffer in touched:
            if buffer not in offsets:
                offsets[buffer] = block.take(_size(buffer))
        for buffer in touched:
            if last[buffer] == step:
                block.give_back(offsets[buffer], _size(buffer))
    return offsets, block.size


def _size(buffer: Temporary) -> int:
    return -(-max(buffer.nbytes, 1) // ALIGNMENT) * ALIGNMENT


class _Block:
    """Memory that grows at its end, with its holes as (start, end) in order."""

    def __init__(self) -> None:
        self.size = 0
        self._holes: list[tuple[int, int]] = []

    def take(self, size: int) -> int:
        """The start of the smallest hole that fits, or else of more memory."""
        fitting = [hole for hole in self._holes if hole[1] - hole[0] >= size]
        if fitting:
            start, end = hole = min(fitting, key=lambda hole: hole[1] - hole[0])
            at = self._holes.index(hole)
            self._holes[at : at + 1] = [(start + size, end)] if end - start > size else []
            return start
        ends_free = bool(self._holes) and self._holes[-1][1] == self.size
        start = self._holes.pop()[0] if ends_free else self.size
        self.size = start + size
        return start

    def give_back(self, start: int, size: int) -> None:
        end = start + size
        at = bisect.bisect(self._holes, (start, end))
        if at < len(self._holes) and self._holes[at][0] == end:
            end = self._holes.pop(at)[1]
        if at and self._holes[at - 1][1] == start:
            at -= 1
            start = self._holes.pop(at)[0]
        self._holes.insert(at, (start, end))
