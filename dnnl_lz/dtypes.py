"""The element types of tensors, and the names that they go by."""

from __future__ import annotations

from typing import Any

import ml_dtypes
import numpy as np
import numpy.typing as npt

DType = np.dtype[Any]

F32: DType = np.dtype(np.float32)
F16: DType = np.dtype(np.float16)
BF16: DType = np.dtype(ml_dtypes.bfloat16)
S8: DType = np.dtype(np.int8)
U8: DType = np.dtype(np.uint8)
S32: DType = np.dtype(np.int32)

FLOATS = (F32, F16, BF16)
# A type's position here is its code in spirv/common/types.h.
ALL = (*FLOATS, S8, U8, S32)

_BY_SHORT_NAME = dict(zip(("f32", "f16", "bf16", "s8", "u8", "s32"), ALL, strict=True))
_SHORT_NAMES = {dtype: name for name, dtype in _BY_SHORT_NAME.items()}


def short_name(dtype: DType) -> str:
    """oneDNN's name of a supported type, such as ``bf16``."""
    return _SHORT_NAMES[dtype]


def as_dtype(value: npt.DTypeLike, argument: str = "dtype") -> DType:
    """The supported type, in native byte order, that `value` names in NumPy's or oneDNN's way."""
    # NumPy would read "f16" and "u8" as sizes in bytes, so oneDNN's names come first.
    if isinstance(value, str) and value in _BY_SHORT_NAME:
        return _BY_SHORT_NAME[value]
    supported = ", ".join(str(dtype) for dtype in ALL)
    try:
        dtype = None if value is None else np.dtype(value)
    except (TypeError, ValueError):
        dtype = None
    if dtype is None:
        raise TypeError(f"{argument} must be one of {supported}; got {value!r}")
    if not dtype.isnative:
        dtype = dtype.newbyteorder("=")
    if dtype in ALL:
        return ALL[ALL.index(dtype)]
    nearest = {"f": "float32", "i": "int32", "u": "int32", "b": "uint8"}.get(dtype.kind)
    advice = f"; convert the data with array.astype(np.{nearest})" if nearest else ""
    raise TypeError(f"{argument} must be one of {supported}; got {dtype}{advice}")
