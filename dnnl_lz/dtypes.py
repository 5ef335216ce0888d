"""The element types of tensors, and the names that they go by."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import numpy.typing as npt

from ._base import checks

DType = np.dtype[Any]

F32: DType = np.dtype(np.float32)
F16: DType = np.dtype(np.float16)
S8: DType = np.dtype(np.int8)
U8: DType = np.dtype(np.uint8)
S32: DType = np.dtype(np.int32)
# These three are made on first use, by __getattr__.
BF16: DType
FLOATS: tuple[DType, ...]
ALL: tuple[DType, ...]

FLOAT_NAMES = ("float32", "float16", "bfloat16")
# A type's position here is its code in spirv/common/types.h.
NAMES = (*FLOAT_NAMES, "int8", "uint8", "int32")

SHORT_NAMES = ("f32", "f16", "bf16", "s8", "u8", "s32")
_BY_SHORT_NAME = dict(zip(SHORT_NAMES, NAMES, strict=True))
_SHORTENED = {name: short for short, name in _BY_SHORT_NAME.items()}


def __getattr__(attribute: str) -> Any:
    if attribute == "BF16":
        return _named("bfloat16")
    if attribute in ("FLOATS", "ALL"):
        return tuple(map(_named, NAMES if attribute == "ALL" else FLOAT_NAMES))
    raise AttributeError(f"module {__name__!r} has no attribute {attribute!r}")


def _named(name: str) -> DType:
    if name != "bfloat16":
        return np.dtype(name)
    import ml_dtypes  # Takes up to a second, so only users of the type pay for it.

    bfloat16: DType = np.dtype(ml_dtypes.bfloat16)
    return bfloat16


def name(dtype: DType) -> str:
    """NumPy's name of a type, such as ``bfloat16``; faster than ``dtype.name``."""
    return str(dtype.type.__name__)


def short_name(dtype: DType) -> str:
    """oneDNN's name of a supported type, such as ``bf16``."""
    return _SHORTENED[name(dtype)]


def holding(types: Sequence[DType]) -> DType:
    """The narrowest type that holds the values of all `types`; float32 for int32 with a float."""
    wide = {dtype for dtype in types if dtype.itemsize > 1}
    if not wide:
        return types[0] if len(set(types)) == 1 else S32
    return wide.pop() if len(wide) == 1 else F32


def of_arithmetic(types: Sequence[DType]) -> DType:
    """The default type of a result: that of a first operand that is a float, or one for all."""
    return types[0] if name(types[0]) in FLOAT_NAMES else holding(types)


def as_dtype(value: npt.DTypeLike, argument: str = "dtype") -> DType:
    """The supported type, in native byte order, that `value` names in NumPy's or oneDNN's way."""
    # NumPy would read "f16" and "u8" as sizes in bytes, so oneDNN's names come first.
    if isinstance(value, str) and (value in _BY_SHORT_NAME or value in NAMES):
        return _named(_BY_SHORT_NAME.get(value, value))
    supported = ", ".join(NAMES)
    try:
        dtype = None if value is None else np.dtype(value)
    except (TypeError, ValueError):
        dtype = None
    if dtype is None:
        raise TypeError(f"{argument} must be one of {supported}; got {checks.shown(value)}")
    if not dtype.isnative:
        dtype = dtype.newbyteorder("=")
    if name(dtype) in NAMES and dtype == (plain := _named(name(dtype))):
        return plain
    nearest = {"f": "float32", "i": "int32", "u": "int32", "b": "uint8"}.get(dtype.kind)
    advice = f"; convert the data with array.astype(np.{nearest})" if nearest else ""
    raise TypeError(f"{argument} must be one of {supported}; got {dtype}{advice}")
