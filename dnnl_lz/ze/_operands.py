"""Whether a command that moves bytes does the right thing to tensors.

A Memory is a tensor, and so is an array beside one. A Buffer, bytes and the like are raw.
"""

from __future__ import annotations

from typing import Any, TypeAlias

import numpy as np
import numpy.typing as npt

from ..memory_desc import MemoryDesc
from ._context import Region

_Tensor: TypeAlias = "MemoryDesc | npt.NDArray[Any]"
_USE_REORDER = "copy it with Reorder"


def require_dense(name: str, desc: MemoryDesc | None, advice: str = _USE_REORDER) -> None:
    """Refuse a tensor whose bytes are not all its own."""
    if desc is not None and not desc.is_dense:
        raise ValueError(f"{name} has gaps or repeats elements, as it is {desc!r}; {advice}")


def check_types(
    dst: Any, dst_desc: MemoryDesc | None, src: Any, src_desc: MemoryDesc | None
) -> tuple[_Tensor, _Tensor] | None:
    """The sides of a copy, of which one is a Memory. None if the other is raw."""
    require_dense("dst", dst_desc)
    require_dense("src", src_desc)
    target, source = dst_desc or _as_array(dst), src_desc or _as_array(src)
    if target is None or source is None:
        return None
    if target.dtype != source.dtype:
        raise TypeError(
            f"dst has dtype {target.dtype}, but src has {source.dtype}; convert it with Reorder, "
            "or view both as one type to copy the bits"
        )
    return target, source


def check_copy(
    dst: Any, dst_desc: MemoryDesc | None, src: Any, src_desc: MemoryDesc | None, nbytes: int
) -> None:
    """Refuse a copy of `nbytes` bytes that would put an element in another's place."""
    sides = check_types(dst, dst_desc, src, src_desc)
    if sides is None:
        return
    target, source = sides
    if _is_plain(target) and _is_plain(source):
        if nbytes % source.itemsize:
            raise ValueError(f"nbytes is {nbytes}, which splits an element of {source.dtype}")
    elif dst_desc != src_desc:
        raise ValueError(f"dst is {_spell(target)}, but src is {_spell(source)}; {_USE_REORDER}")
    elif nbytes != source.nbytes:
        raise ValueError(f"nbytes is {nbytes}, but {source!r} can only be copied whole")


def fill_pattern(desc: MemoryDesc, pattern: Any) -> Any:
    """The bytes with which to fill the tensor `desc`."""
    require_dense("dst", desc, "set it with write()")
    values = _as_array(pattern)
    if values is None:
        return pattern
    if values.dtype != desc.dtype:
        raise TypeError(
            f"pattern has dtype {values.dtype}, but dst has {desc.dtype}; "
            "pass dst.dtype.type(value), or bytes to set the bits"
        )
    if values.size > 1 and not _is_plain(desc):
        raise ValueError(f"pattern must be one value, as dst is {desc!r}")
    data = values.tobytes()
    if any(data) and desc.nbytes > desc.size * desc.itemsize:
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
    return np.asarray(value)


def _spell(tensor: _Tensor) -> str:
    is_desc = isinstance(tensor, MemoryDesc)
    return repr(tensor) if is_desc else f"an array of shape {tensor.shape} in C order"


def _is_plain(tensor: _Tensor) -> bool:
    """Whether the elements of the dense `tensor` are stored in C order, with no padding."""
    if not isinstance(tensor, MemoryDesc):
        return True
    steps = [stride for _, stride in tensor._moving_axes()]
    return tensor.block == 1 and steps == sorted(steps, reverse=True)
