"""The tensors of a file, whether they lie in it or beside it."""

from __future__ import annotations

import itertools
import math
import os
import weakref
from pathlib import Path

import numpy as np
from onnx import TensorProto, external_data_helper, helper, numpy_helper

from .. import dtypes
from .._graph import ir
from ..dtypes import DType

# Tensors up to this size are known by their values, so that equal ones are one.
_SMALL = 64
# A model may have a file for each of thousands of weights, and a process only 1024 open ones.
_MOST_OPEN = 16
_SAMPLE_BYTES = 1024


def dtype_of(code: int) -> DType:
    """The type that ONNX has this number for."""
    try:
        return np.dtype(helper.tensor_dtype_to_np_dtype(code))
    except KeyError:
        raise ValueError(f"there is no element type {code}") from None


class Tensors:
    """Makes constants of the tensors of the model at `path`, or of one that has no file."""

    def __init__(self, path: Path | None) -> None:
        self._path = path
        self._files: dict[Path, _DataFile] = {}
        self._numbers = itertools.count()

    def constant(self, tensor: TensorProto) -> ir.Value:
        """External data is checked now, and read whenever it is needed."""
        name, shape = str(next(self._numbers)), tuple(tensor.dims)
        try:
            dtype = dtype_of(tensor.data_type)
            if min(shape, default=0) < 0:
                raise ValueError(f"its shape is {shape}")
            if external_data_helper.uses_external_data(tensor):
                return self._external(name, tensor, dtype)
            array = numpy_helper.to_array(tensor)
        except (TypeError, ValueError) as error:
            raise ValueError(f"the tensor {tensor.name!r} cannot be read: {error}") from None
        if array.size <= _SMALL and dtype.kind != "O":
            return ir.constant(array)
        return ir.weight(name, shape, dtype, lambda: array)

    def _external(self, name: str, tensor: TensorProto, dtype: DType) -> ir.Value:
        info = external_data_helper.ExternalDataInfo(tensor)
        file, start = self._open(info.location), info.offset or 0
        shape, code, bits = tuple(tensor.dims), tensor.data_type, dtypes.bits(dtype)
        nbytes = -(-math.prod(shape) * bits // 8)
        if dtype.kind == "O" or info.length not in (None, nbytes):
            raise ValueError(f"{info.length} bytes are not {dtype} of shape {shape}")
        if not 0 <= start <= file.size - nbytes:
            raise ValueError(
                f"it lies at bytes {start} to {start + nbytes} of {info.location!r}, "
                f"which has only {file.size}"
            )

        def load() -> ir.Array:
            raw = file.read(start, nbytes)
            if bits >= 8:
                return raw.view(dtype).reshape(shape)
            packed = TensorProto(dims=shape, data_type=code, raw_data=raw.tobytes())
            return numpy_helper.to_array(packed)

        def sample() -> ir.Array:
            return file.read(start, min(nbytes, _SAMPLE_BYTES)).view(dtype)

        return ir.weight(name, shape, dtype, load, sample if bits >= 8 else None)

    def _open(self, location: str) -> _DataFile:
        if self._path is None:
            raise ValueError("it is external data, so the model must be loaded by its path")
        path = Path(os.path.realpath(self._path.parent / location))
        # A download cache has links to both the model and its data, which onnx's reader refuses.
        folders = self._path.parent.resolve(), self._path.resolve().parent
        if not any(map(path.is_relative_to, folders)):
            raise ValueError(f"its data {location!r} lies outside the model's folder")
        if not path.is_file():
            raise ValueError(f"its data {location!r} is not a file beside the model")
        if path not in self._files:
            self._files[path] = _DataFile(path, stays_open=len(self._files) < _MOST_OPEN)
        return self._files[path]


class _DataFile:
    """One that stays open may be deleted or replaced. A mapping would crash if it were cut."""

    def __init__(self, path: Path, *, stays_open: bool) -> None:
        self._path, self._descriptor = path, os.open(path, os.O_RDONLY)
        self._close = weakref.finalize(self, os.close, self._descriptor)
        self._state = _state_of(self._descriptor)
        self.size = self._state[0]
        if not stays_open:
            self._close()

    def read(self, start: int, nbytes: int) -> ir.Array:
        raw, done = np.empty(nbytes, np.uint8), 0
        own = os.dup(self._descriptor) if self._close.alive else os.open(self._path, os.O_RDONLY)
        try:
            while count := os.preadv(own, [raw[done:].data], start + done):
                done += count
            if done < nbytes or _state_of(own) != self._state:
                raise OSError(f"{str(self._path)!r} has changed since the model was loaded")
        finally:
            os.close(own)
        return raw


def _state_of(descriptor: int) -> tuple[int, int, int]:
    status = os.fstat(descriptor)
    return status.st_size, status.st_mtime_ns, status.st_ino
