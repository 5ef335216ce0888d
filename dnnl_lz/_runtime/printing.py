"""A tensor's values as text, from only those elements that NumPy would print."""

from __future__ import annotations

import numpy as np

from .. import dtypes
from .._layouts import CHANNEL_AXIS
from ..memory_desc import MemoryDesc
from ..ze._context import Region
from . import nibbles
from .stream import Stream
from .transfer import Array

# Debuggers call repr, and queued work may wait for an event that nobody signals.
_PATIENCE_SECONDS = 2
# Bytes that are cheaper to fetch along than to skip.
_GAP_BYTES = 4096


def values_text(
    stream: Stream, memory: Region, desc: MemoryDesc, backwards: tuple[int, ...] = ()
) -> str | None:
    """The values as NumPy prints them, some axes `backwards`, or None if they cannot be had."""
    if not desc.size:
        return "[]"
    options = np.get_printoptions()
    is_cut, edge = desc.size > options["threshold"], options["edgeitems"]
    # One more than the edges, for NumPy to leave out.
    kept = [
        np.r_[: edge + 1, n - edge : n] if is_cut and n > 2 * edge else np.arange(n)
        for n in desc.shape
    ]
    for axis in backwards:
        kept[axis] = desc.shape[axis] - 1 - kept[axis]
    try:
        if not stream.synchronize(_PATIENCE_SECONDS):
            return None
        values = _elements(stream, memory, desc, _offsets(desc, kept))
    except (ValueError, RuntimeError):  # It is destroyed, lost or forked.
        return None
    if dtypes.name(desc.dtype) in dtypes.EXTENDED_NAMES:
        values = values.astype(np.int8 if nibbles.holds(desc) else np.float32)
    return np.array2string(values, separator=", ", threshold=0 if is_cut else values.size)


def _offsets(desc: MemoryDesc, positions: list[Array]) -> Array:
    offsets = np.zeros((), np.int64)
    for axis, (along, stride) in enumerate(zip(positions, desc.strides, strict=True)):
        blocks, within = np.divmod(along, desc.block if axis == CHANNEL_AXIS else 1)
        offsets = np.add.outer(offsets, blocks * stride + within)
    return offsets


def _elements(stream: Stream, memory: Region, desc: MemoryDesc, offsets: Array) -> Array:
    bits, size = dtypes.bits(desc.dtype), desc.itemsize
    starts, places = np.unique(offsets.ravel() * bits // 8, return_inverse=True)
    found = []
    for run in np.split(starts, 1 + np.flatnonzero(np.diff(starts) > _GAP_BYTES)):
        raw = np.empty(run[-1] + size - run[0], np.uint8)
        stream.copy(raw, memory._raw(int(run[0]), raw.size), "read")
        found.append(raw.view(f"u{size}")[(run - run[0]) // size])
    codes = np.concatenate(found)[places]
    if nibbles.holds(desc):
        codes = nibbles.unpack(codes)[2 * np.arange(codes.size) + offsets.ravel() % 2]
    return codes.view(desc.dtype).reshape(offsets.shape)
