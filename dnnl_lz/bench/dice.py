"""Draws the shapes of the random suites."""

from __future__ import annotations

import random
from collections.abc import Sequence
from typing import TypeVar

_Item = TypeVar("_Item")


class Dice:
    """Draws with `random.random` alone, which Python keeps the same in every version."""

    def __init__(self, seed: int) -> None:
        self._fraction = random.Random(seed).random

    def pick(self, items: Sequence[_Item]) -> _Item:
        return items[int(self._fraction() * len(items))]

    def shuffled(self, items: Sequence[_Item]) -> list[_Item]:
        return sorted(items, key=lambda _: self._fraction())

    def count(self, low: int, high: int) -> int:
        return int(low * ((high + 1) / low) ** self._fraction())

    def extent(self, low: int, high: int) -> int:
        """Mostly a round number such as 768 or 5120, as networks have them; else any."""
        extent = self.count(low, high)
        step = 1 << max(extent.bit_length() - 3, 0) if self._fraction() < 0.7 else 1
        return extent - extent % step
