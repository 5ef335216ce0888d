"""Checks that another library's tensor is what its address, shape and strides say."""

from __future__ import annotations

from array import array as typed_array
from mmap import mmap
from typing import Any

import numpy as np


def check_plain(name: str, tensor: Any) -> None:
    """Refuse a tensor whose values are not in its bytes, or whose bytes are not all there."""
    # np.ma is slow to import, and a masked array cannot exist until it is.
    if hasattr(tensor, "mask") and np.ma.is_masked(tensor):
        raise TypeError(f"{name} has masked elements; choose their value with {name}.filled()")
    if isinstance(tensor, np.ndarray):
        _check_array(name, tensor)
    elif hasattr(tensor, "untyped_storage"):
        _check_pytorch(name, tensor)


def _check_array(name: str, array: Any) -> None:
    owner = _storage_of(array)
    if owner is not None and owner is not array and array.size:
        offset = array.ctypes.data - owner.ctypes.data
        _check_span(name, offset, array.shape, array.strides, array.itemsize, owner.nbytes)


def _storage_of(link: Any) -> Any:
    """An array over all the bytes that an array is cut from, or None if nothing tells."""
    buffer = None
    while link is not None:
        if isinstance(link, np.ndarray) and link.flags.owndata:
            return link
        is_view = isinstance(link, memoryview)
        if isinstance(link, bytes | bytearray | mmap | typed_array) or (
            is_view and link.c_contiguous
        ):
            buffer = link
        link = getattr(link, "obj" if is_view else "base", None)
    return None if buffer is None else np.frombuffer(buffer, np.uint8)


def _check_pytorch(name: str, tensor: Any) -> None:
    if tensor.is_neg():
        raise ValueError(f"{name} is negated lazily, not in memory; pass {name}.resolve_neg()")
    if tensor.is_conj():
        raise ValueError(f"{name} is conjugated lazily, not in memory; pass {name}.resolve_conj()")
    if not tensor.numel():
        return
    try:
        storage, size = tensor.untyped_storage(), tensor.element_size()
        nbytes = storage.nbytes() if storage.data_ptr() else 0
        strides = [step * size for step in tensor.stride()]
    except RuntimeError as error:
        raise ValueError(f"{name} has no strided memory of its own ({error})") from None
    _check_span(name, tensor.storage_offset() * size, tensor.shape, strides, size, nbytes)


def _check_span(
    name: str, offset: int, shape: Any, strides: Any, itemsize: int, nbytes: int
) -> None:
    reaches = [(extent - 1) * step for extent, step in zip(shape, strides, strict=True)]
    start = offset + sum(reach for reach in reaches if reach < 0)
    end = offset + sum(reach for reach in reaches if reach > 0) + itemsize
    if start < 0 or end > nbytes:
        raise ValueError(f"{name} spans bytes {start} to {end} of a storage that has {nbytes}")
