"""Reading and writing at places that a tensor of indices names."""

from __future__ import annotations

from typing import Any

from .. import dtypes
from .._base import checks
from .._kernels.target import Target
from .._planning.indexing.indexed import Indexing
from ..engine import Engine
from ..memory_desc import MAX_RANK, MemoryDesc
from .base import Primitive, check_axis, check_dst, check_strided, strided_result

_FAULTS = MemoryDesc((1,), dtypes.S32)


class Gather(Primitive):
    """``dst = np.take(src, indices, axis)``, or with `elements` PyTorch's ``gather``.

    Negative indices count from the end, and one that is out of range gives 0. With `check`, it also
    sets the output `faults` to 1, which nothing here sets back to 0.
    """

    def __init__(
        self,
        engine: Engine | Target,
        src: MemoryDesc,
        indices: MemoryDesc,
        axis: int = 0,
        *,
        elements: bool = False,
        check: bool = False,
        dst: MemoryDesc | None = None,
    ) -> None:
        indexing, shape = _check_indexing("src", src, indices, axis, elements)
        types = (dtypes.name(src.dtype),)
        outputs = {
            "dst": strided_result(MemoryDesc(shape, src.dtype), shape, dst, None, types),
            "faults": _FAULTS if checks.flag("check", check) else None,
        }
        inputs = {"src": src, "indices": indices}
        self._set_up(engine, indexing.gather(), inputs, outputs, accumulated=["faults"])


class Scatter(Primitive):
    """Stores `updates` in `dst` where Gather would read them, or with `add` adds them there.

    Repeated indices are applied in their order. One that is out of range writes nothing, and with
    `check` sets the output `faults` to 1.
    """

    def __init__(
        self,
        engine: Engine | Target,
        dst: MemoryDesc,
        indices: MemoryDesc,
        updates: MemoryDesc,
        axis: int = 0,
        *,
        elements: bool = False,
        add: bool = False,
        check: bool = False,
    ) -> None:
        indexing, shape = _check_indexing("dst", dst, indices, axis, elements)
        check_strided("updates", updates, (dtypes.name(dst.dtype),))
        if updates.shape != shape and not (elements and _fits(shape, updates.shape)):
            larger = " or a larger one" if elements else ""
            raise ValueError(f"updates must have shape {shape}{larger}; got {updates.shape}")
        outputs = {
            "dst": check_dst(dst, dst.shape, dtypes.INDEXABLE_NAMES),
            "faults": _FAULTS if checks.flag("check", check) else None,
        }
        inputs = {"indices": indices, "updates": updates}
        implementations = indexing.scatter(checks.flag("add", add))
        self._set_up(engine, implementations, inputs, outputs, accumulated=["dst", "faults"])


def _fits(shape: tuple[int, ...], room: tuple[int, ...]) -> bool:
    return len(shape) == len(room) and all(n <= most for n, most in zip(shape, room, strict=True))


def _check_indexing(
    name: str, table: Any, indices: Any, axis: Any, elements: Any
) -> tuple[Indexing, tuple[int, ...]]:
    """What `indices` mean for the argument `name`, and the shape of what they name."""
    axis = check_axis(axis, check_strided(name, table, ranks=(1, MAX_RANK)))
    check_strided("indices", indices, dtypes.INDEX_NAMES)
    before, after = table.shape[:axis], table.shape[axis + 1 :]
    if checks.flag("elements", elements):
        shape = indices.shape
        if not _fits(shape, (*before, *shape[axis : axis + 1], *after)) or len(shape) != table.ndim:
            raise ValueError(
                f"indices of elements must have the rank of {name}, and except along axis {axis} "
                f"fit its shape {table.shape}; got {shape}"
            )
    else:
        shape = (*before, *indices.shape, *after)
        if len(shape) > MAX_RANK:
            raise ValueError(
                f"indices of shape {indices.shape} name a tensor of shape {shape} in {name}, "
                f"which has {len(shape)} axes; the limit is {MAX_RANK}"
            )
    return Indexing(axis, bool(elements)), shape
