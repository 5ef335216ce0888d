"""Sorts the slices of one track into lanes, since viewers cannot draw slices that cross."""

from __future__ import annotations


class Lanes:
    """Takes slices in the order of their starts. With `nesting`, one may lie inside another."""

    def __init__(self, *, nesting: bool = False) -> None:
        self._nesting = nesting
        self._open_ends: list[list[int]] = []

    def place(self, start: int, duration: int) -> int:
        """The first lane, from 0, that has room for the slice."""
        end = start + duration
        for lane, ends in enumerate(self._open_ends):
            while ends and ends[-1] <= start:
                ends.pop()
            if not ends or (self._nesting and end <= ends[-1]):
                ends.append(end)
                return lane
        self._open_ends.append([end])
        return len(self._open_ends) - 1
