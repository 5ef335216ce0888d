"""Which types of Memory a kernel's pointer takes."""

from __future__ import annotations

from .. import dtypes

_STORED_IN_BYTES = ("bool", *dtypes.FLOAT8_NAMES, *dtypes.NIBBLE_NAMES)
# OpenCL C holds what it has no type for in integers of that size, and a Memory holds what it has
# no type for in the signed type or in bytes.
_TAKEN = {
    "bool": ("bool",),
    "char": ("int8", *_STORED_IN_BYTES),
    "uchar": ("uint8", *_STORED_IN_BYTES),
    **dict.fromkeys(["short", "ushort"], ("bfloat16", "float16", "uint8")),
    **dict.fromkeys(["int", "uint"], ("int32",)),
    **dict.fromkeys(["long", "ulong"], ("int64",)),
    "half": ("float16",),
    "float": ("float32",),
    "double": ("uint8",),
}


def mismatch(pointee: str, dtype: dtypes.DType) -> str | None:
    """Why a Memory of `dtype` is no argument for a pointer to `pointee`, if it is none."""
    if dtypes.name(dtype) in _TAKEN[pointee]:
        return None
    if pointee == "double":
        return (
            f"points to double, but got {dtype}, and no Memory holds doubles. Declare it float, "
            "or pass the bytes of a float64 array: engine.from_numpy(array.view(np.uint8))"
        )
    return (
        f"points to {pointee}, which takes {' or '.join(_TAKEN[pointee])}; got {dtype}. Convert "
        "the values, or to mean their bits, pass a view() of another type or a Buffer"
    )
