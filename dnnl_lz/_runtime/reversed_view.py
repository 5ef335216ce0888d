"""ReversedView: what a slice with a negative step gives."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, NoReturn

import numpy as np
import numpy.typing as npt

from .. import dtypes
from .._base import foreign
from . import printing, views

NOT_FOR_KERNELS = "has a negative step, which no descriptor or kernel can follow; use its copy()"


def select(memory: Any, selection: views.Selection) -> Any:
    """The Memory that is `selection` of `memory`, or a ReversedView if that runs backwards."""
    forward = memory.view(selection.desc, selection.offset)
    return ReversedView(forward, selection.backwards) if selection.backwards else forward


class ReversedView:
    """The elements of a Memory, backwards along some axes. It shares their bytes.

    It is read, written and sliced as a Memory is. Descriptors have no negative strides, so it is
    no Memory itself, and primitives and kernels take its `copy()`.
    """

    __slots__ = ("_backwards", "_forward")

    def __init__(self, forward: Any, backwards: views.Axes) -> None:
        self._forward, self._backwards = forward, backwards

    @property
    def engine(self) -> Any:
        """The Engine that it belongs to."""
        return self._forward.engine

    @property
    def kind(self) -> str:
        """Where it lives: "device", "host" or "shared"."""
        return str(self._forward.kind)

    @property
    def shape(self) -> tuple[int, ...]:
        """The logical extents."""
        return tuple(self._forward.shape)

    @property
    def dtype(self) -> dtypes.DType:
        """The element type, as a NumPy dtype."""
        dtype: dtypes.DType = self._forward.dtype
        return dtype

    @property
    def ndim(self) -> int:
        """The number of axes."""
        return len(self.shape)

    @property
    def size(self) -> int:
        """The number of elements."""
        return int(self._forward.size)

    @property
    def nbytes(self) -> int:
        """The bytes that it spans, with any gaps."""
        return int(self._forward.nbytes)

    @property
    def desc(self) -> NoReturn:
        """It has none."""
        raise AttributeError(f"this view {NOT_FOR_KERNELS}")

    @property
    def T(self) -> Any:
        """The view with the axes in the opposite order."""
        return self.transpose()

    def transpose(self, *axes: Any) -> Any:
        """The view with the axes in this order, or else in the opposite one."""
        return select(self._forward, views.transposed(self._forward.desc, axes, self._backwards))

    def reshape(self, *shape: Any) -> Any:
        """The view in `shape`, of which one extent may be -1. It never copies."""
        return select(self._forward, views.reshaped(self._forward.desc, shape, self._backwards))

    def __getitem__(self, index: Any) -> Any:
        return select(self._forward, views.indexed(self._forward.desc, index, self._backwards))

    def __setitem__(self, index: Any, value: Any) -> None:
        part = self[index]
        if isinstance(part, ReversedView):
            part._forward[part._flip()] = value
        else:
            part[...] = value

    def __len__(self) -> int:
        return self.shape[0]

    def __iter__(self) -> Iterator[Any]:
        return map(self.__getitem__, range(len(self)))

    def __contains__(self, value: object) -> bool:
        return value in self._forward

    def __bool__(self) -> bool:
        return bool(self._forward)

    def item(self) -> Any:
        """Raises ValueError, as a view of one element is a Memory."""
        return self._forward.item()

    def __int__(self) -> int:
        return int(self.item())

    def __float__(self) -> float:
        return float(self.item())

    def numpy(self) -> npt.NDArray[Any]:
        """Wait for the engine's work, and copy the elements to a new array."""
        return np.array(self._forward.numpy()[self._flip()])

    def write(self, array: npt.ArrayLike) -> None:
        """Copy `array`, of this shape and type, into the view."""
        foreign.check_plain("array", array)
        values = np.asarray(array)
        self._forward.write(values[self._flip()] if values.shape == self.shape else values)

    def fill(self, value: float) -> None:
        """Set every element to the number `value`."""
        self._forward.fill(value)

    def astype(self, dtype: npt.DTypeLike, layout: str | None = None) -> Any:
        """A dense Memory of type `dtype`, converted as NumPy does."""
        result = self._forward.astype(dtype, layout)
        result[...] = result._flipped(self._backwards)
        return result

    def copy(self, layout: str | None = None) -> Any:
        """A dense Memory of the same kind, which primitives and kernels take."""
        return self.astype(self.dtype, layout)

    def __copy__(self) -> Any:
        return self.copy()

    def __deepcopy__(self, memo: object) -> Any:
        return self.copy()

    def __reduce__(self) -> Any:
        return self.copy().__reduce__()

    def __array__(
        self, dtype: npt.DTypeLike | None = None, copy: bool | None = None
    ) -> npt.NDArray[Any]:
        return np.array(self._forward, dtype, copy=copy)[self._flip()]

    def __dlpack__(self, *, copy: bool | None = None, **options: Any) -> Any:
        if not copy:
            raise BufferError(f"this view {NOT_FOR_KERNELS}")
        return self.copy().__dlpack__(copy=True, **options)

    def __dlpack_device__(self) -> Any:
        return self._forward.__dlpack_device__()

    def __repr__(self) -> str:
        memory = self._forward
        heading = f"<ReversedView of {memory.desc!r} along {self._backwards} in {self.kind} memory"
        if memory.destroyed:
            return f"{heading}, destroyed>"
        values = printing.values_text(self.engine._stream, memory, memory.desc, self._backwards)
        return f"{heading}\n{values}>" if values else f"{heading}>"

    def _flip(self) -> tuple[slice, ...]:
        steps = (-1 if axis in self._backwards else 1 for axis in range(self.ndim))
        return tuple(slice(None, None, step) for step in steps)
