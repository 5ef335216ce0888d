"""Tensors of 4-bit elements: two share a byte, and the one at the even offset has its low half."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np
import numpy.typing as npt

from .. import dtypes
from ..memory_desc import MemoryDesc


def holds(desc: MemoryDesc) -> bool:
    """Whether the elements of `desc` have 4 bits."""
    return dtypes.bits(desc.dtype) == 4


def ends_in_half(desc: MemoryDesc) -> bool:
    """Whether the high half of the last byte is not the tensor's own."""
    return desc._span % 2 == 1 and holds(desc)


def pack(elements: npt.NDArray[Any]) -> npt.NDArray[np.uint8]:
    """The bytes of `elements`, which have a byte each, in C order. A spare half is zero."""
    codes = elements.reshape(-1).view(np.uint8)
    packed = codes[::2] & np.uint8(0xF)
    packed[: codes.size // 2] |= codes[1::2] << np.uint8(4)
    return packed


def unpack(packed: npt.NDArray[np.uint8]) -> npt.NDArray[np.uint8]:
    """A byte for each half of `packed`, which is how NumPy keeps 4-bit elements."""
    codes = np.empty(2 * packed.size, np.uint8)
    codes[::2], codes[1::2] = packed & np.uint8(0xF), packed >> np.uint8(4)
    return codes


def byte_parts(desc: MemoryDesc) -> Iterator[tuple[int, MemoryDesc]]:
    """Tensors of whole bytes, each after its offset, that cover the bytes with a part of `desc`."""
    if not holds(desc):
        yield 0, desc
    elif desc.is_dense:
        yield 0, MemoryDesc((desc.nbytes,), dtypes.U8)
    else:
        for parts in itertools.product(*itertools.starmap(_in_bytes, desc._moving_axes())):
            starts, shape, strides = zip(*parts, strict=True)
            yield sum(starts) // 2, MemoryDesc(shape, dtypes.U8, strides=strides)


def _in_bytes(extent: int, stride: int) -> list[tuple[int, int, int]]:
    """An axis as parts that step by whole bytes: the first element, the extent and that step."""
    if stride % 2 == 0:
        return [(0, extent, stride // 2)]
    return [(0, (extent + 1) // 2, stride), (stride, extent // 2, stride)]
