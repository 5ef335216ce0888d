"""Whether two tensors share a byte."""

from __future__ import annotations

import functools
import itertools
from types import SimpleNamespace
from typing import Any

import numpy as np
import numpy.typing as npt

from ..memory_desc import MemoryDesc
from . import nibbles

# An address far from both ends of the address space. It is never read.
_ORIGIN = 2**60
# The exact problem is NP-complete. Slices of one tensor need only a few steps.
_MAX_WORK: Any = 100_000  # NumPy's stubs admit only 0 and -1.


@functools.lru_cache(maxsize=1024)
def shares_bytes(first: MemoryDesc, second: MemoryDesc, distance: int) -> bool:
    """Whether `first` and `second`, which starts `distance` bytes later, may share a byte."""
    footprints = _footprints(first, _ORIGIN), _footprints(second, _ORIGIN + distance)
    try:
        return any(np.shares_memory(a, b, _MAX_WORK) for a, b in itertools.product(*footprints))
    except np.exceptions.TooHardError:
        return True


def _footprints(desc: MemoryDesc, address: int) -> list[npt.NDArray[Any]]:
    return [_footprint(part, address + offset) for offset, part in nibbles.byte_parts(desc)]


def _footprint(desc: MemoryDesc, address: int) -> npt.NDArray[Any]:
    interface = {
        "version": 3,
        "data": (address, True),
        "typestr": f"|V{desc.block * desc.itemsize}",
        "shape": desc._outer_shape(),
        "strides": tuple(stride * desc.itemsize for stride in desc.strides),
    }
    return np.asarray(SimpleNamespace(__array_interface__=interface))
