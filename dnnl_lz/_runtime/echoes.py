"""Tells a profile which writes bring back the bytes that a recent read has fetched.

By their order alone, a loop that feeds its result back looks like one that takes new inputs.
"""

from __future__ import annotations

from collections import deque
from typing import Any

import numpy as np
import numpy.typing as npt

# The label of such a write. Its Operation has the name of any other, and this variant.
WRITE_BACK, VARIANT = "write back", "back"
# Smaller copies are results to look at, and take the same time whatever their size.
LEAST_BYTES = 1 << 12

_REMEMBERED = 8
_SAMPLES, _SAMPLE_BYTES = 32, 64
_WIDEST_ELEMENT = 8

_reads: deque[tuple[int, bytes]] | None = None


def listen(is_wanted: bool) -> None:
    """Start or stop comparing, which costs a few microseconds a copy."""
    global _reads
    _reads = (_reads or deque(maxlen=_REMEMBERED)) if is_wanted else None


def note_read(array: npt.NDArray[Any]) -> None:
    """`array` has just been fetched. Here and below, it is in C order."""
    if (reads := _reads) is not None and array.nbytes >= LEAST_BYTES:
        nbytes, sample = _sample(array)
        # A sparse result would equal the zeros that clear it for the next turn.
        if sample[_WIDEST_ELEMENT:] != sample[:-_WIDEST_ELEMENT]:
            reads.append((nbytes, sample))


def label_of_write(array: npt.NDArray[Any]) -> str:
    """What a profile calls the upload of `array`."""
    is_echo = (reads := _reads) and array.nbytes >= LEAST_BYTES and _sample(array) in reads
    return WRITE_BACK if is_echo else "write"


def _sample(array: npt.NDArray[Any]) -> tuple[int, bytes]:
    raw = array.reshape(-1).view(np.uint8)
    step = (raw.size - _SAMPLE_BYTES) // (_SAMPLES - 1)
    step -= step % _WIDEST_ELEMENT
    return raw.size, np.ndarray((_SAMPLES, _SAMPLE_BYTES), np.uint8, raw, 0, (step, 1)).tobytes()
