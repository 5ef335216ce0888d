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
S64: DType = np.dtype(np.int64)
BOOL: DType = np.dtype(np.bool_)
# These three are made on first use, by __getattr__.
BF16: DType
FLOATS: tuple[DType, ...]
ALL: tuple[DType, ...]

FLOAT_NAMES = ("float32", "float16", "bfloat16")
BYTE_NAMES = ("int8", "uint8")
# The types that most primitives take.
NAMES = (*FLOAT_NAMES, *BYTE_NAMES, "int32")
FLOAT8_NAMES = ("float8_e4m3fn", "float8_e5m2")
# Two of these share a byte of a Memory, though NumPy gives each a byte.
NIBBLE_NAMES = ("int4", "uint4")
INDEX_NAMES = ("int32", "int64")
# The types that the primitives beyond oneDNN's take.
INDEXABLE_NAMES = (*NAMES, "int64", "bool")
STORABLE_NAMES = (*INDEXABLE_NAMES, *FLOAT8_NAMES, *NIBBLE_NAMES)
# NumPy knows these only through ml_dtypes, and its own protocols cannot describe them.
EXTENDED_NAMES = ("bfloat16", *FLOAT8_NAMES, *NIBBLE_NAMES)

SHORT_NAMES = ("f32", "f16", "bf16", "s8", "u8", "s32", "s64", "bool", "e4m3", "e5m2", "s4", "u4")
_BY_SHORT_NAME = dict(zip(SHORT_NAMES, STORABLE_NAMES, strict=True))
_SHORTENED = {name: short for short, name in _BY_SHORT_NAME.items()}
_BY_SHORT_NAME |= {"f8_e4m3": "float8_e4m3fn", "f8_e5m2": "float8_e5m2"}
# C has two types of 64 bits, and NumPy 1 has another name for bool.
_ALIASES = {"longlong": "int64", "bool_": "bool"}


def __getattr__(attribute: str) -> Any:
    if attribute == "BF16":
        return _named("bfloat16")
    if attribute in ("FLOATS", "ALL"):
        return tuple(map(_named, NAMES if attribute == "ALL" else FLOAT_NAMES))
    raise AttributeError(f"module {__name__!r} has no attribute {attribute!r}")


def _named(name: str) -> DType:
    if name not in EXTENDED_NAMES:
        return np.dtype(name)
    import ml_dtypes  # Takes up to a second, so only users of its types pay for it.

    extended: DType = np.dtype(getattr(ml_dtypes, name))
    return extended


def name(dtype: DType) -> str:
    """NumPy's name of a type, such as ``bfloat16``; faster than ``dtype.name``."""
    spelled = str(dtype.type.__name__)
    return _ALIASES.get(spelled, spelled)


def short_name(dtype: DType) -> str:
    """oneDNN's name of a supported type, such as ``bf16``."""
    return _SHORTENED[name(dtype)]


def bits(dtype: DType) -> int:
    """The bits of one element in a Memory."""
    return 4 if name(dtype) in NIBBLE_NAMES else 8 * dtype.itemsize


def holding(types: Sequence[DType]) -> DType:
    """The narrowest type that holds the values of all `types`; float32 for int32 with a float."""
    wide = {dtype for dtype in types if dtype.itemsize > 1}
    if not wide:
        return types[0] if len(set(types)) == 1 else S32
    return wide.pop() if len(wide) == 1 else F32


def of_arithmetic(types: Sequence[DType]) -> DType:
    """The default type of a result: that of a first operand that is a float, or one for all."""
    return types[0] if name(types[0]) in FLOAT_NAMES else holding(types)


def as_dtype(value: npt.DTypeLike, argument: str = "dtype", among: Sequence[str] = NAMES) -> DType:
    """The type `among` those, in native order, that `value` names in NumPy's or oneDNN's way."""
    # NumPy would read "f16" and "u8" as sizes in bytes, so oneDNN's names come first.
    if isinstance(value, str) and (spelled := _BY_SHORT_NAME.get(value, value)) in among:
        return _named(spelled)
    supported = ", ".join(among)
    if isinstance(value, str) and value in _BY_SHORT_NAME:
        raise TypeError(f"{argument} must be one of {supported}; got {spelled}")
    try:
        dtype = None if value is None else np.dtype(value)
    except (TypeError, ValueError):
        dtype = None
    if dtype is None:
        raise TypeError(f"{argument} must be one of {supported}; got {checks.shown(value)}")
    if not dtype.isnative:
        dtype = dtype.newbyteorder("=")
    if name(dtype) in among and dtype == (plain := _named(name(dtype))):
        return plain
    nearest = {"f": "float32", "i": "int32", "u": "int32", "b": "uint8"}.get(dtype.kind)
    if dtype.kind == "u" and dtype.itemsize >= 4 and "int64" in among:
        nearest = "int64"
    advice = f"; convert the data with array.astype(np.{nearest})" if nearest else ""
    raise TypeError(f"{argument} must be one of {supported}; got {dtype}{advice}")
