"""Layouts: reading a name or a letter tag, spelling one back, and the strides of a reshape."""

from __future__ import annotations

import math
import re
from collections.abc import Sequence
from string import ascii_lowercase
from typing import NamedTuple

from ._base.checks import shown

BLOCKS = (4, 8, 16, 32)
CHANNEL_AXIS = 1

# The letters of the logical axes in names such as "nchw", by rank.
_AXIS_LETTERS = {1: "x", 2: "nc", 3: "ncw", 4: "nchw", 5: "ncdhw"}
_TAG = re.compile(r"([a-zA-Z]+)(?:([0-9]{1,3})([a-z]))?")


class Layout(NamedTuple):
    """Logical axes from outermost to innermost, and the channels per block (1 if unblocked)."""

    order: tuple[int, ...]
    block: int = 1


def parse(name: str, rank: int) -> Layout:
    """The layout that `name` gives a tensor of `rank` axes."""
    if not isinstance(name, str):
        raise TypeError(f"layout must be a string such as 'nchw'; got {shown(name)}")
    if rank == 0 and not name:
        return Layout(())
    match = _TAG.fullmatch(name)
    for letters in (_AXIS_LETTERS.get(rank, ""), ascii_lowercase[:rank]):
        if match and sorted(match[1].lower()) == sorted(letters):
            order = tuple(letters.index(letter) for letter in match[1].lower())
            return Layout(order, _parse_block(match, letters))
    raise ValueError(
        f"layout {shown(name)} does not describe a tensor of rank {rank}; "
        f"use a layout such as {_examples(rank)}, or strides="
    )


def _parse_block(match: re.Match[str], letters: str) -> int:
    capitals = [letter for letter in match[1] if letter.isupper()]
    if not capitals and match[2] is None:
        return 1
    channel = letters[CHANNEL_AXIS : CHANNEL_AXIS + 1]
    if capitals == [channel.upper()] and match[3] == channel and int(match[2]) in BLOCKS:
        return int(match[2])
    raise ValueError(
        f"layout {match[0]!r} is not supported: a blocked layout splits the channel axis alone, "
        f"into blocks of {', '.join(map(str, BLOCKS))}, as in 'nChw16c' or 'aBcd16b'"
    )


def spell(layout: Layout) -> str:
    """The name of `layout`, in the letters n, c, d, h, w where its rank has them."""
    rank = len(layout.order)
    letters = _AXIS_LETTERS.get(rank, ascii_lowercase)
    name = "".join(letters[axis] for axis in layout.order)
    if layout.block == 1:
        return name
    channel = letters[CHANNEL_AXIS]
    return f"{name.replace(channel, channel.upper())}{layout.block}{channel}"


def plain(rank: int) -> tuple[int, ...]:
    """The axis order of a C-contiguous array."""
    return tuple(range(rank))


def channels_last(rank: int) -> tuple[int, ...]:
    """The axis order with channels innermost."""
    return (0, *range(2, rank), CHANNEL_AXIS) if rank > CHANNEL_AXIS else plain(rank)


def reshaped(
    shape: Sequence[int], strides: Sequence[int], new_shape: Sequence[int]
) -> tuple[int, ...] | None:
    """The strides that give a tensor `new_shape`, or None if that takes a copy."""
    runs: list[tuple[int, int]] = []
    for extent, stride in zip(shape, strides, strict=True):
        if extent > 1:
            continues = runs and runs[-1][1] == extent * stride
            runs.append((runs.pop()[0] * extent if continues else extent, stride))
    if 0 in shape:
        new_shape = [max(extent, 1) for extent in new_shape]
        runs = [(math.prod(new_shape), 1)]
    found, extent, stride = [], 1, 1
    for n in reversed(new_shape):
        if extent == 1 and n > 1:
            extent, stride = runs.pop()
        if extent % n:
            return None
        found.append(stride)
        extent, stride = extent // n, stride * n
    return tuple(reversed(found))


def _examples(rank: int) -> str:
    layouts = [Layout(plain(rank)), Layout(channels_last(rank))]
    if rank > CHANNEL_AXIS:
        layouts.append(Layout(plain(rank), 16))
    return ", ".join(repr(spell(layout)) for layout in dict.fromkeys(layouts))
