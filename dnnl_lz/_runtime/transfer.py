"""Moving tensors between NumPy arrays and the bytes that a MemoryDesc lays out."""

from __future__ import annotations

import ctypes
from collections.abc import Iterator
from typing import Any

import numpy as np
import numpy.typing as npt

from .. import _layouts, dtypes
from .._base import foreign
from ..memory_desc import MemoryDesc
from ..ze._context import Buffer, Region
from . import echoes, nibbles, runs
from .stream import Stream

Array = npt.NDArray[Any]


def as_array(stream: Stream, array: npt.ArrayLike) -> Array:
    """`array` as a plain ndarray of a supported type, in any byte order.

    It first waits for the stream, whose work may still be writing the array.
    """
    foreign.check_plain("array", array)
    stream.synchronize()
    result = np.asarray(array)
    dtypes.as_dtype(result.dtype, "array's dtype", dtypes.STORABLE_NAMES)
    return result


def describe(array: Array, layout: str | None) -> MemoryDesc:
    """A dense descriptor for `array`; by default channels-last if it is, and plain otherwise."""
    if layout is None and _is_channels_last(array):
        layout = _layouts.spell(_layouts.Layout(_layouts.channels_last(array.ndim)))
    return MemoryDesc(array.shape, array.dtype, layout)


def read(stream: Stream, memory: Region, desc: MemoryDesc) -> Array:
    """A new array with the elements of `memory`."""
    raw = _download(stream, memory._raw())
    echoes.note_read(raw)
    if nibbles.holds(desc):
        raw = nibbles.unpack(raw)
    if desc.block == 1 and desc.is_dense:
        return laid_out(desc, raw)
    array = np.empty(desc.shape, desc.dtype)
    for stored, logical in _matching_parts(desc, raw, array):
        logical[...] = stored
    return array


def _download(stream: Stream, source: Buffer) -> Array:
    raw = np.empty(source.nbytes, np.uint8)
    stream.copy(raw, source, "read")
    return raw


def write(
    stream: Stream, memory: Region, desc: MemoryDesc, array: Array, *, is_new: bool = False
) -> None:
    """Store a result of `as_array` in `memory`, with zeros in block padding and nothing in gaps.

    If `memory` `is_new`, no other tensor has a part of its bytes.
    """
    if array.shape != desc.shape:
        raise ValueError(f"array has shape {array.shape}, but the memory has {desc.shape}")
    if dtypes.as_dtype(array.dtype, among=dtypes.STORABLE_NAMES) != desc.dtype:
        raise TypeError(
            f"array has dtype {array.dtype}, but the memory has {desc.dtype}; "
            "convert it with array.astype(memory.dtype)"
        )
    target = memory._raw()
    if nibbles.holds(desc):
        # The halves of other tensors are read and put back, and no work may come in between.
        with stream:
            _write_nibbles(stream, target, desc, array, is_new)
    elif desc.is_dense:
        packed = _pack(desc, array, memory.address)
        stream.copy(target, packed, echoes.label_of_write(packed))
    elif memory.kind == "host" and not desc._may_overlap():
        # The buffer protocol would make every later call on this memory wait.
        raw = np.asarray((ctypes.c_uint8 * desc.nbytes).from_address(target.address))
        with stream:
            stream.synchronize()
            laid_out(desc, raw)[...] = array
    else:
        raw = _spread(desc, array, np.empty(desc.nbytes, np.uint8))
        stream.copy_runs(target, raw, runs.runs_of(desc), "write")


def _write_nibbles(
    stream: Stream, target: Buffer, desc: MemoryDesc, array: Array, is_new: bool
) -> None:
    if desc.is_dense:
        packed = nibbles.pack(_pack(desc, array, target.address))
        if nibbles.ends_in_half(desc) and not is_new:
            packed[-1:] |= _download(stream, target.view(desc.nbytes - 1)) & np.uint8(0xF0)
        stream.copy(target, packed, "write")
    else:
        codes = (array.view(np.uint8) & np.uint8(0xF)).view(desc.dtype)
        packed = nibbles.pack(_spread(desc, codes, nibbles.unpack(_download(stream, target))))
        stream.copy_runs(target, packed, runs.runs_of(desc), "write")


def _spread(desc: MemoryDesc, array: Array, raw: Array) -> Array:
    """`raw`, with the bytes of `array` put into it in the strides of `desc`."""
    stored = laid_out(desc, raw)
    stored[...] = array
    if desc._may_overlap() and stored.tobytes() != array.astype(desc.dtype).tobytes():
        raise ValueError(f"array has different values for elements that {desc!r} shares")
    return raw


def laid_out(desc: MemoryDesc, raw: Array) -> Array:
    """`raw` as the tensor `desc`. Blocked channels become axis 1 of blocks, and a last axis.

    Here and below, a 4-bit element has a byte to itself.
    """
    shape, strides = desc._outer_shape(), desc.strides
    if desc.block > 1:
        shape, strides = (*shape, desc.block), (*strides, 1)
    if desc.size == 0:
        return np.empty(shape, desc.dtype)
    return np.ndarray(shape, desc.dtype, raw, strides=[step * desc.itemsize for step in strides])


def _is_channels_last(array: Array) -> bool:
    if array.ndim < 3 or array.flags.c_contiguous:
        return False
    # The order of the strides decides, so that slices and flips of such an array count too.
    moving = [axis for axis in range(array.ndim) if array.shape[axis] > 1 and array.strides[axis]]
    steps = [abs(array.strides[a]) for a in _layouts.channels_last(array.ndim) if a in moving]
    return _layouts.CHANNEL_AXIS in moving and steps == sorted(steps, reverse=True)


def _pack(desc: MemoryDesc, array: Array, address: int) -> Array:
    """The bytes of `array` in the dense layout `desc`, without a copy if it lies that way."""
    if desc.block == 1:
        physical = array.transpose(desc._order)
        aliased = abs(array.ctypes.data - address) < desc.nbytes
        return physical.astype(desc.dtype, order="C", copy=aliased)
    raw = np.zeros(desc._span * desc.itemsize, np.uint8)
    for stored, logical in _matching_parts(desc, raw, array):
        stored[...] = logical
    return raw


def _matching_parts(desc: MemoryDesc, raw: Array, array: Array) -> Iterator[tuple[Array, Array]]:
    """Pairs of equal-shaped views, of `raw` and of the logical `array`, that cover the tensor."""
    stored = laid_out(desc, raw)
    if desc.block == 1:
        yield stored, array
        return
    stored = np.moveaxis(stored, -1, 2)
    whole, rest = divmod(desc.shape[1], desc.block)
    if whole:
        part = stored[:, :whole]
        # Splitting an axis never makes reshape copy.
        yield part, array[:, : whole * desc.block].reshape(part.shape)
    if rest:
        yield stored[:, whole, :rest], array[:, whole * desc.block :]
