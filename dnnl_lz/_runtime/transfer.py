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
from ..ze._context import Region
from . import runs
from .stream import Stream

Array = npt.NDArray[Any]


def as_array(stream: Stream, array: npt.ArrayLike) -> Array:
    """`array` as a plain ndarray of a supported type, in any byte order.

    It first waits for the stream, whose work may still be writing the array.
    """
    foreign.check_plain("array", array)
    stream.synchronize()
    result = np.asarray(array)
    dtypes.as_dtype(result.dtype, "array's dtype")
    return result


def describe(array: Array, layout: str | None) -> MemoryDesc:
    """A dense descriptor for `array`; by default channels-last if it is, and plain otherwise."""
    if layout is None and _is_channels_last(array):
        layout = _layouts.spell(_layouts.Layout(_layouts.channels_last(array.ndim)))
    return MemoryDesc(array.shape, array.dtype, layout)


def read(stream: Stream, memory: Region, desc: MemoryDesc) -> Array:
    """A new array with the elements of `memory`."""
    raw = np.empty(desc.nbytes, np.uint8)
    stream.copy(raw, memory._raw(), "read")
    if desc.block == 1 and desc.is_dense:
        return laid_out(desc, raw)
    array = np.empty(desc.shape, desc.dtype)
    for stored, logical in _matching_parts(desc, raw, array):
        logical[...] = stored
    return array


def write(stream: Stream, memory: Region, desc: MemoryDesc, array: Array) -> None:
    """Store a result of `as_array` in `memory`, with zeros in block padding and nothing in gaps."""
    if array.shape != desc.shape:
        raise ValueError(f"array has shape {array.shape}, but the memory has {desc.shape}")
    if dtypes.as_dtype(array.dtype) != desc.dtype:
        raise TypeError(
            f"array has dtype {array.dtype}, but the memory has {desc.dtype}; "
            "convert it with array.astype(memory.dtype)"
        )
    target = memory._raw()
    if desc.is_dense:
        stream.copy(target, _pack(desc, array, memory.address), "write")
    elif memory.kind == "host" and not desc._may_overlap():
        # The buffer protocol would make every later call on this memory wait.
        raw = np.asarray((ctypes.c_uint8 * desc.nbytes).from_address(target.address))
        with stream:
            stream.synchronize()
            laid_out(desc, raw)[...] = array
    else:
        stream.copy_runs(target, _spread(desc, array), runs.runs_of(desc), "write")


def _spread(desc: MemoryDesc, array: Array) -> Array:
    """The bytes of `array` in the strides of `desc`. Those of the gaps are undefined."""
    raw = np.empty(desc.nbytes, np.uint8)
    stored = laid_out(desc, raw)
    stored[...] = array
    if desc._may_overlap() and stored.tobytes() != array.astype(desc.dtype).tobytes():
        raise ValueError(f"array has different values for elements that {desc!r} shares")
    return raw


def laid_out(desc: MemoryDesc, raw: Array) -> Array:
    """`raw` as the tensor `desc`. Blocked channels become axis 1 of blocks, and a last axis."""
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
    raw = np.zeros(desc.nbytes, np.uint8)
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
