"""MemoryDesc: the shape, element type and layout of a tensor."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import numpy.typing as npt

from . import _layouts, dtypes
from ._base import checks
from ._base.checks import shown
from ._layouts import CHANNEL_AXIS, Layout

MAX_RANK = 6
MAX_BYTES = 2**56


class MemoryDesc:
    """How a tensor lies in memory. Immutable and hashable.

    `shape` is logical (N, C, then the spatial axes) whatever the layout. `layout` is a name such
    as ``"nchw"``, ``"nhwc"`` or ``"nChw16c"``, or a oneDNN letter tag such as ``"acdb"``; without
    one the tensor is C-contiguous. `strides`, in elements, describe any other unblocked layout.

    Two descriptors are equal when they put the same elements at the same addresses.
    """

    __slots__ = (
        "_block",
        "_dense",
        "_dtype",
        "_hash",
        "_key",
        "_order",
        "_shape",
        "_span",
        "_strides",
    )

    def __init__(
        self,
        shape: Sequence[int],
        dtype: npt.DTypeLike,
        layout: str | None = None,
        *,
        strides: Sequence[int] | None = None,
    ) -> None:
        self._shape = checks.integers("shape", shape, low=0)
        self._dtype = dtypes.as_dtype(dtype, among=dtypes.STORABLE_NAMES)
        rank = len(self._shape)
        if rank > MAX_RANK:
            raise ValueError(f"shape {shown(self._shape)} has {rank} axes; the limit is {MAX_RANK}")
        if strides is None:
            named = Layout(_layouts.plain(rank)) if layout is None else _layouts.parse(layout, rank)
            self._order, self._block = named
            self._strides = self._dense_strides(self._order)
        elif layout is None:
            self._block = 1
            self._strides = checks.integers("strides", strides, low=0, high=MAX_BYTES)
            if len(self._strides) != rank:
                raise ValueError(
                    f"strides {shown(self._strides)} must have one value per axis: {rank}"
                )
            self._order = self._order_of_strides()
        else:
            raise ValueError(
                f"give layout or strides, not both; got {shown(layout)} and {shown(strides)}"
            )

        axes = self._moving_axes()
        self._span = self._block + sum((n - 1) * step for n, step in axes) if self.size else 0
        if max(self._span, math.prod(n or 1 for n in self._shape)) * self.itemsize > MAX_BYTES:
            raise ValueError(
                f"shape {shown(self._shape)} is past the limit of 2**56 bytes a tensor"
            )
        self._key = (self._shape, self._dtype, self._block, axes if self.size else ())
        self._hash = hash(self._key)
        self._dense: bool | None = True if strides is None else None

    @property
    def shape(self) -> tuple[int, ...]:
        """The logical extents."""
        return self._shape

    @property
    def dtype(self) -> dtypes.DType:
        """The element type, as a NumPy dtype."""
        return self._dtype

    @property
    def strides(self) -> tuple[int, ...]:
        """Elements between neighbours on each axis; on blocked channels, between blocks."""
        return self._strides

    @property
    def block(self) -> int:
        """Channels per block: 16 for ``nChw16c``, 1 for an unblocked layout."""
        return self._block

    @property
    def layout(self) -> str | None:
        """The layout's name, or None if the strides leave gaps or repeat elements."""
        return _layouts.spell(Layout(self._order, self._block)) if self.is_dense else None

    @property
    def ndim(self) -> int:
        """The number of logical axes."""
        return len(self._shape)

    @property
    def size(self) -> int:
        """The number of logical elements."""
        return math.prod(self._shape)

    @property
    def itemsize(self) -> int:
        """Bytes per element in a NumPy array. In a Memory, two 4-bit elements share a byte."""
        return self._dtype.itemsize

    @property
    def nbytes(self) -> int:
        """Bytes from the first element to the end of the last, with gaps and block padding."""
        return -(-self._span * dtypes.bits(self._dtype) // 8)

    @property
    def is_dense(self) -> bool:
        """Whether the elements and block padding fill `nbytes` with no gap and no repeat."""
        if self._dense is None:
            self._dense = self._span == self.size and not self._may_overlap()
        return self._dense

    def _outer_shape(self) -> tuple[int, ...]:
        """The extents that `strides` step through: blocks stand for blocked channels."""
        return tuple(
            -(-extent // self._block) if axis == CHANNEL_AXIS else extent
            for axis, extent in enumerate(self._shape)
        )

    def _moving_axes(self) -> tuple[tuple[int, int], ...]:
        """Extent and stride of each axis whose stride matters."""
        pairs = zip(self._outer_shape(), self._strides, strict=True)
        return tuple((extent, stride) for extent, stride in pairs if extent > 1)

    def _may_overlap(self) -> bool:
        """False if each axis steps past all that the finer axes reach, as outputs must."""
        reach = self._block
        for extent, stride in sorted(self._moving_axes(), key=lambda pair: pair[1]):
            if stride < reach:
                return self.size > 0
            reach += (extent - 1) * stride
        return False

    def _dense_strides(self, order: Sequence[int]) -> tuple[int, ...]:
        extents = self._outer_shape()
        strides = [0] * len(extents)
        stride = self._block
        for axis in reversed(order):
            strides[axis] = stride
            stride *= max(extents[axis], 1)
        return tuple(strides)

    def _order_of_strides(self) -> tuple[int, ...]:
        """Axes from outermost to innermost, preferring the usual orders where ties allow."""
        rank = self.ndim
        for order in (_layouts.plain(rank), _layouts.channels_last(rank)):
            steps = [self._strides[a] for a in order if self._shape[a] > 1 and self._strides[a]]
            if steps == sorted(steps, reverse=True):
                return order
        return tuple(sorted(range(rank), key=lambda axis: -self._strides[axis]))

    def _like(
        self, shape: Sequence[int] | None = None, dtype: dtypes.DType | None = None
    ) -> MemoryDesc:
        """A dense descriptor in the same axis order and blocking."""
        layout = _layouts.spell(Layout(self._order, self._block))
        return MemoryDesc(
            self._shape if shape is None else shape, self._dtype if dtype is None else dtype, layout
        )

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, MemoryDesc):
            return NotImplemented
        return self._key == other._key

    def __hash__(self) -> int:
        return self._hash

    def __reduce__(self) -> tuple[Any, ...]:
        # The cached hash must not travel: it differs between processes.
        return _rebuild, (self._shape, str(self._dtype), self.layout, self._strides)

    def __repr__(self) -> str:
        layout = self.layout
        placement = f"strides={self._strides}" if layout is None else repr(layout)
        return f"MemoryDesc({self._shape}, {str(self._dtype)!r}, {placement})"


DescLike = (
    MemoryDesc | tuple[Sequence[int], npt.DTypeLike] | tuple[Sequence[int], npt.DTypeLike, str]
)


def described(value: Any) -> Any:
    """`value`, but a MemoryDesc for ``(shape, dtype)`` or ``(shape, dtype, layout)``."""
    if type(value) is tuple and len(value) in (2, 3):
        shape, dtype, *layout = value
        if isinstance(shape, int | tuple | list) and isinstance(dtype, str | type | np.dtype):
            return MemoryDesc((shape,) if isinstance(shape, int) else shape, dtype, *layout)
    return value


def _rebuild(
    shape: tuple[int, ...], dtype: str, layout: str | None, strides: tuple[int, ...]
) -> MemoryDesc:
    return MemoryDesc(shape, dtype, layout, strides=strides if layout is None else None)
