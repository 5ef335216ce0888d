"""The limit on a product's scratch memory, and how it is shared out."""

from __future__ import annotations

from ..._layouts import BLOCKS
from ..core.builder import Builder
from ..core.space import power_of_two_below, round_up

# Scratch memory stays within this, or else within the bytes of the arguments.
SCRATCH_BYTES = 32 << 20
# What copies leave of that, for sums.
RESERVE = 4 << 20


def spare_scratch(builder: Builder) -> int:
    """The bytes of scratch memory that a plan may still take."""
    return max(SCRATCH_BYTES, builder.argument_bytes()) - builder.scratch_bytes


def fits(builder: Builder, nbytes: int) -> bool:
    """Whether there is scratch memory for copies of that size."""
    return not nbytes or nbytes <= spare_scratch(builder) - RESERVE


def room_for_sums(builder: Builder) -> int:
    """What exact sums may take: half, as the launches that make them need some too."""
    return max(spare_scratch(builder), RESERVE // 64) // 2


def halves(extent: int) -> tuple[tuple[int, int], tuple[int, int]]:
    """The bounds of two parts, which keep alignment, and start a block or stay within one.

    The second is never the longer by more than 1.
    """
    middle = round_up(extent // 2, min(power_of_two_below(extent - 1), max(BLOCKS)))
    return (0, middle), (middle, extent)
