"""The methods of Memory that take kernels: copies between layouts and types, and fills."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from typing import Any

import numpy as np
import numpy.typing as npt

from .. import dtypes
from .._base import checks, foreign
from .._runtime import nibbles, views
from .._runtime.memory import Memory
from .._runtime.overlap import shares_bytes
from .._runtime.reversed_view import ReversedView
from ..memory_desc import MemoryDesc
from .base import retyped
from .elementwise import Elementwise
from .indexing import Gather
from .reorder import Reorder

_LARGEST_E4M3 = 448


def converted(src: Memory, dtype: npt.DTypeLike, layout: str | None) -> Memory:
    """A dense copy of `src`, by default with its axes in the same order."""
    dtype = dtypes.as_dtype(dtype, among=dtypes.STORABLE_NAMES)
    desc = src.desc._like(dtype=dtype) if layout is None else MemoryDesc(src.shape, dtype, layout)
    dst = src.engine.empty(desc, kind=src.kind)
    convert(src, dst)
    return dst


def flipped(src: Memory, axes: Sequence[int]) -> Memory:
    """A copy of `src` with `axes` reversed, in whichever layout is the quickest to make."""
    engine, dtype = src.engine, src.dtype
    if nibbles.holds(src.desc):
        return engine.from_numpy(np.flip(src.numpy(), tuple(axes)))
    if src.desc.block > 1:
        plain = engine.empty(src.shape, dtype)
        convert(src, plain)
        src = plain
    if dtypes.name(dtype) in dtypes.FLOAT8_NAMES:
        src = src.view(retyped(src.desc, dtypes.U8))
    for axis in axes:
        last = src.shape[axis] - 1
        kind = np.int32 if last <= checks.INT32_MAX else np.int64
        order = engine.from_numpy(np.arange(last, -1, -1, dtype=kind))
        src = Gather(engine, src.desc, order.desc, axis)(src=src, indices=order).dst
    return src.view(retyped(src.desc, dtype))


def assign(dst: Memory | ReversedView, value: Any) -> None:
    """Set `dst` to a number, or to an array or a Memory that broadcasts to it."""
    backwards: Sequence[int] = ()
    if isinstance(dst, ReversedView):
        dst, backwards = dst._forward, dst._backwards
    if isinstance(value, ReversedView):
        value = value._forward._flipped(value._backwards)
    if not isinstance(value, Memory):
        _assign_from_host(dst, value, backwards)
        return
    if value.engine is not dst.engine:
        raise ValueError("the value belongs to another engine; assign its numpy()")
    _require_type(value.dtype, dst)
    repeated = views.broadcast(value.desc, dst.shape)
    # Axes along which it only repeats need no reversing.
    own = [axis - dst.ndim for axis in backwards if repeated.strides[axis]]
    if own:
        value = flipped(value, own)
    elif shares_bytes(dst.desc, value.desc, value.address - dst.address):
        value = value.copy()
    convert(value.view(views.broadcast(value.desc, dst.shape)), dst)


def _assign_from_host(dst: Memory, value: Any, backwards: Sequence[int]) -> None:
    if isinstance(value, int | float | np.generic):
        fill(dst, value)
        return
    foreign.check_plain("value", value)
    array = _elements(value, dst.dtype) if isinstance(value, Sequence) else np.asarray(value)
    _require_type(array.dtype.newbyteorder("="), dst)
    views.broadcast(MemoryDesc(array.shape, dst.dtype), dst.shape)
    extra = max(array.ndim - dst.ndim, 0)
    array = np.broadcast_to(array.reshape(array.shape[extra:]), dst.shape)
    dst.write(np.flip(array, tuple(backwards)))


def _require_type(dtype: dtypes.DType, dst: Memory) -> None:
    if dtype != dst.dtype:
        raise TypeError(
            f"the value has dtype {dtype}, but the memory has {dst.dtype}; convert it with astype"
        )


def fill(dst: Memory, value: Any) -> None:
    """Set every element of `dst` to the number `value`."""
    desc, element = dst.desc, _stored(_number(value, dst.dtype), dst.dtype)
    if desc._span == desc.size and desc.is_dense and not nibbles.ends_in_half(desc):
        dst._fill_bytes(element)
    elif nibbles.holds(desc) or desc._may_overlap():
        dst.write(np.broadcast_to(element, desc.shape))
    else:
        one = dst.engine.from_numpy(element)
        convert(one.view(views.broadcast(one.desc, desc.shape)), dst)


def _elements(values: Sequence[Any], dtype: dtypes.DType) -> npt.NDArray[Any]:
    """Nested lists as an array. NumPy alone would wrap some integers, and parse text."""
    given = np.array(values, object)
    return _stored([_number(value, dtype) for value in given.flat], dtype).reshape(given.shape)


def _stored(values: npt.ArrayLike, dtype: dtypes.DType) -> npt.NDArray[Any]:
    """`values` in `dtype`. Kernels give no warning of what overflows, so neither does this."""
    with np.errstate(all="ignore"):
        return np.array(values, dtype)


def _number(value: Any, dtype: dtypes.DType) -> float:
    """`value` as a number that NumPy stores in `dtype` as our kernels would."""
    is_boxed = isinstance(value, np.generic | np.ndarray | Memory) and not value.ndim
    number = value.item() if is_boxed else value
    if not isinstance(number, int | float):
        raise TypeError(f"value must be a number; got {checks.shown(value)}")
    name = dtypes.name(dtype)
    if name == "bool":
        return bool(number)
    if "int" not in name:
        # NumPy makes NaN of what is too large for the one type without an infinity.
        bound = _LARGEST_E4M3 if name == "float8_e4m3fn" else sys.float_info.max
        return float(min(max(number, -bound), bound))
    half = 1 << dtypes.bits(dtype) - 1
    low, high = (0, 2 * half - 1) if name.startswith("u") else (-half, half - 1)
    if not low <= number <= high:
        raise ValueError(
            f"value must be from {low} to {high} for {dtype}; got {checks.shown(value)}"
        )
    return int(number)


def convert(src: Memory, dst: Memory) -> None:
    """Give `dst` the values of `src`, as NumPy converts them. The two must be apart."""
    a, b, engine = src.desc, dst.desc, dst.engine
    if not a.size:
        return
    if a == b and a.is_dense and not nibbles.ends_in_half(a):
        dst._copy_bytes(src)
        return
    names = {dtypes.name(a.dtype), dtypes.name(b.dtype)}
    is_blocked = a.block > 1 or b.block > 1
    if names & {*dtypes.NIBBLE_NAMES} or b._may_overlap():
        dst.write(_stored(src.numpy(), b.dtype))
    elif len(names) == 1 and names.isdisjoint(dtypes.NAMES) and a.itemsize == 1:
        convert(*(side.view(retyped(side.desc, dtypes.U8)) for side in (src, dst)))
    elif names <= {*dtypes.FLOAT_NAMES, *dtypes.FLOAT8_NAMES} or _is_reordered(names):
        Reorder(engine, a, b)(src=src, dst=dst)
    elif names & {*dtypes.FLOAT8_NAMES}:
        convert(src.astype("f32"), dst)
    elif not is_blocked:
        Elementwise(engine, [a], "cast", dst=b)(src0=src, dst=dst)
    elif "int64" in {dtypes.name(desc.dtype) for desc in (a, b) if desc.block > 1}:
        # No kernel takes blocks of these.
        dst.write(_stored(src.numpy(), b.dtype))
    else:
        step = engine.empty(MemoryDesc(a.shape, a.dtype if a.block > 1 else b.dtype))
        convert(src, step)
        convert(step, dst)


def _is_reordered(names: set[str]) -> bool:
    """Whether only the layout changes. Reorder would round and saturate to another integer."""
    return len(names) == 1 and names <= {*dtypes.NAMES}
