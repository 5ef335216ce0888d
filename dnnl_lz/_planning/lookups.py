"""The tables by which spirv/cpu/resampling_loop.h picks taps from a buffered batch of rows."""

from __future__ import annotations

import math

import numpy as np

from ..plan import Table
from .builder import CPU_WIDTH
from .space import ceil_div, round_up
from .taps import Integers, Taps

BUFFER_ELEMENTS = 16384

_WINDOW = 8
_MAX_WINDOWS = 4
# A batch is long enough for its stores to the buffer to finish before they are read back, and
# short enough for its tables to stay in the first cache.
_BATCH_ELEMENTS = range(256, 2048)


def batch_rows(src_length: int, dst_length: int) -> int:
    """The rows of a batch: if possible, as many as end on a whole vector of dst."""
    longer = max(src_length, dst_length)
    rows = ceil_div(_BATCH_ELEMENTS.start, longer)
    whole = round_up(rows, CPU_WIDTH // math.gcd(CPU_WIDTH, dst_length))
    return whole if whole * longer < _BATCH_ELEMENTS.stop else rows


def lookups(width: Taps, inner: int, rows: int) -> tuple[int, Table]:
    """The constant WINDOWS and the Lookup structs for `rows` rows of pixels with `inner` planes."""
    outputs = rows * width.outputs * inner
    flat = np.minimum(np.arange(round_up(outputs, CPU_WIDTH)), outputs - 1)
    row, column, plane = np.unravel_index(flat, (rows, width.outputs, inner))
    places = (row * width.extent + width.sources[:, column]) * inner + plane
    count, places, windows = _cover(places.reshape(-1, _WINDOW))
    members = places, width.weights[:, column].view(np.int32), windows
    by_vector = [member.reshape(width.count, len(flat) // CPU_WIDTH, -1) for member in members]
    return count, Table(np.concatenate(by_vector, axis=2, dtype=np.int32).swapaxes(0, 1).tobytes())


def _cover(places: Integers) -> tuple[int, Integers, Integers]:
    """The fewest windows that hold each row of `places`: their count, places in them, and starts.

    Where there would be too many, the count is 0 and the places stay as they are.
    """
    starts = np.zeros((len(places), _MAX_WINDOWS), np.int64)
    within = np.full_like(places, -1)
    for n in range(_MAX_WINDOWS):
        start = np.where(within < 0, places, places.max(axis=1, keepdims=True)).min(axis=1)
        distances = places - start[:, None]
        within = np.where((within < 0) & (distances < _WINDOW), n * _WINDOW + distances, within)
        starts[:, n] = start
        if within.min() >= 0:
            return n + 1, within, starts
    return 0, places, starts
