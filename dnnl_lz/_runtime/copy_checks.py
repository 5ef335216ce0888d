"""Whether a command that moves bytes does the right thing to tensors.

A Memory is a tensor, and so is an array beside one. A Buffer, bytes and the like are raw.
"""

from __future__ import annotations

import math
from typing import Any, TypeAlias

import numpy as np
import numpy.typing as npt

from .. import dtypes
from .._base import foreign
from ..memory_desc import MemoryDesc
from ..ze._context import Region
from . import nibbles

_Tensor: TypeAlias = "MemoryDesc | npt.NDArray[Any]"


def require_dense(name: str, desc: MemoryDesc | None, advice: str | None = None) -> None:
    """Refuse a tensor whose bytes are not all its own."""
    if desc is None:
        return
    if not desc.is_dense:
        advice = advice or _other_way(desc)
        raise ValueError(f"{name} has gaps or repeats elements, as it is {desc!r}; {advice}")
    if nibbles.ends_in_half(desc):
        raise ValueError(
            f"{name} has only half of its last byte, as it is {desc!r}; use numpy() and write(), "
            "or view it as uint8 to take the other half too"
        )


def _other_way(tensor: _Tensor) -> str:
    """How to copy what a command cannot. Reorder takes no 4-bit type."""
    has_nibbles = dtypes.bits(tensor.dtype) == 4
    return "copy it with numpy() and write()" if has_nibbles else "copy it with Reorder"


def _check_types(
    dst: Any, dst_desc: MemoryDesc | None, src: Any, src_desc: MemoryDesc | None
) -> tuple[_Tensor, _Tensor] | None:
    """The sides of a copy, of which one is a Memory. None if the other is raw."""
    require_dense("dst", dst_desc)
    require_dense("src", src_desc)
    target, source = dst_desc or _as_array(dst), src_desc or _as_array(src)
    if target is None or source is None:
        return None
    if target.dtype != source.dtype:
        means = "NumPy" if 4 in map(dtypes.bits, (target.dtype, source.dtype)) else "Reorder"
        raise TypeError(
            f"dst has dtype {target.dtype}, but src has {source.dtype}; convert it with {means}, "
            "or view both as one type to copy the bits"
        )
    if dtypes.bits(target.dtype) == 4 and None in (dst_desc, src_desc):
        raise TypeError(
            f"an array of {target.dtype} has a byte for each element, but a Memory has two in "
            f"one; {_other_way(target)}"
        )
    return target, source


def check_copy(
    dst: Any, dst_desc: MemoryDesc | None, src: Any, src_desc: MemoryDesc | None, nbytes: int
) -> None:
    """Refuse a copy of `nbytes` bytes that would put an element in another's place."""
    sides = _check_types(dst, dst_desc, src, src_desc)
    if sides is None:
        return
    target, source = sides
    if _is_plain(target) and _is_plain(source):
        if nbytes and not _rows_agree(target.shape, source.shape):
            raise ValueError(
                f"dst has shape {target.shape}, but src has {source.shape}, whose rows differ; "
                f"view one side as flat, or take a view of dst and {_other_way(source)}"
            )
        if nbytes % source.itemsize:
            raise ValueError(f"nbytes is {nbytes}, which splits an element of {source.dtype}")
    elif dst_desc != src_desc:
        raise _unlike(target, source)
    elif nbytes != source.nbytes:
        raise ValueError(f"nbytes is {nbytes}, but {source!r} can only be copied whole")


def check_box(
    dst: Any, dst_desc: MemoryDesc | None, src: Any, src_desc: MemoryDesc | None, unit: int
) -> None:
    """Refuse a copy of a box, all of whose edges are on multiples of `unit` bytes, likewise."""
    sides = _check_types(dst, dst_desc, src, src_desc)
    if sides is None:
        return
    target, source = sides
    if not all(map(_is_plain, sides)) and not _share_layout(dst_desc, src_desc):
        raise _unlike(target, source)
    if dst_desc is not None and dst_desc._span > dst_desc.size:
        raise ValueError(f"dst is {target!r}, whose padding must stay zero; {_other_way(target)}")
    if unit % source.itemsize:
        raise ValueError(f"the extent, an origin or a pitch splits an element of {source.dtype}")


def fill_pattern(desc: MemoryDesc, pattern: Any) -> Any:
    """The bytes with which to fill the tensor `desc`."""
    require_dense("dst", desc, "set it with write()")
    values = _as_array(pattern)
    if values is None:
        return pattern
    foreign.check_plain("pattern", values)
    if values.dtype != desc.dtype:
        raise TypeError(
            f"pattern has dtype {values.dtype}, but dst has {desc.dtype}; "
            "pass dst.dtype.type(value), or bytes to set the bits"
        )
    if values.size > 1 and not _is_plain(desc):
        raise ValueError(f"pattern must be one value, as dst is {desc!r}")
    if nibbles.holds(desc):
        values = nibbles.pack(np.tile(values.reshape(-1), 1 + values.size % 2))
    data = values.tobytes()
    if any(data) and desc._span > desc.size:
        raise ValueError(f"dst is {desc!r}, whose padding must stay zero; set it with write()")
    return data


def _as_array(value: Any) -> npt.NDArray[Any] | None:
    """`value` if its elements have a type, and None if it is raw or holds no bytes."""
    if isinstance(value, Region):
        return None
    if not isinstance(value, np.ndarray | np.generic):
        try:
            if memoryview(value).itemsize == 1:
                return None
        except (TypeError, BufferError):
            return None
    return value if isinstance(value, np.ndarray) else np.asarray(value)


def _rows_agree(*shapes: tuple[int, ...]) -> bool:
    """Whether two shapes differ in the first axis alone, or one joins axes of the other."""
    rows = ([math.prod(shape[axis:]) for axis in range(1, len(shape))] for shape in shapes)
    few, many = sorted(rows, key=len)
    return few == many or (len(few) < len(many) and set(few) <= set(many))


def _share_layout(a: MemoryDesc | None, b: MemoryDesc | None) -> bool:
    if a is None or b is None or a.ndim != b.ndim:
        return False
    # An axis of one element hides its place in the layout, so either side may be the model.
    return a._like(b.shape, b.dtype) == b or b._like(a.shape, a.dtype) == a


def _unlike(target: _Tensor, source: _Tensor) -> ValueError:
    return ValueError(f"dst is {_spell(target)}, but src is {_spell(source)}; {_other_way(source)}")


def _spell(tensor: _Tensor) -> str:
    is_desc = isinstance(tensor, MemoryDesc)
    return repr(tensor) if is_desc else f"an array of shape {tensor.shape} in C order"


def _is_plain(tensor: _Tensor) -> bool:
    """Whether the elements of the dense `tensor` are stored in C order, with no padding."""
    if not isinstance(tensor, MemoryDesc):
        return True
    steps = [stride for _, stride in tensor._moving_axes()]
    return tensor.block == 1 and steps == sorted(steps, reverse=True)
