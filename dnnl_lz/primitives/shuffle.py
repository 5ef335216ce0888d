"""Shuffle: a transposition within one axis, as ShuffleNet applies to channels."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from .._base import checks
from .._layouts import CHANNEL_AXIS
from .._planning.core.builder import Builder, Unsuitable
from .._planning.core.space import Operand, with_padding
from .._planning.movement.gather import LONGEST_TABLE, copy, gather, shuffle_blocks
from ..engine import Engine
from ..memory_desc import MAX_RANK, MemoryDesc
from .base import Implementation, Primitive, check_desc, check_forward, writable_like


class _Shuffle(Primitive):
    """Reads `_axis` of one argument as a matrix of `_rows` rows, and writes its transpose."""

    _names: tuple[str, str]
    _axis: int
    _rows: int

    def _implementations(self) -> Sequence[Implementation]:
        return (
            ("table", self._plan_table),
            ("strided", self._plan_strided),
            ("blocks", self._plan_blocks),
        )

    def _operands(self, builder: Builder) -> list[Operand]:
        return with_padding([builder.operand(name) for name in self._names])

    def _plan_table(self, builder: Builder) -> None:
        extent = builder.operand(self._names[0]).shape[self._axis]
        src, dst = self._operands(builder)
        if extent > LONGEST_TABLE:
            raise Unsuitable(f"the axis is longer than {LONGEST_TABLE}")
        indices = np.arange(src.shape[self._axis])
        indices[:extent] = indices[:extent].reshape(self._rows, -1).T.flatten()
        gather(builder, dst, src, self._axis, indices)

    def _plan_strided(self, builder: Builder) -> None:
        src, dst = self._operands(builder)
        if self._axis == CHANNEL_AXIS and src.block > 1:
            raise Unsuitable("blocked channels have no one stride")
        split = functools.partial(_split, axis=self._axis, rows=self._rows)
        columns = src.shape[self._axis] // self._rows
        copy(builder, split(dst, steps=(1, self._rows)), split(src, steps=(columns, 1)))

    def _plan_blocks(self, builder: Builder) -> None:
        columns = builder.operand(self._names[0]).shape[CHANNEL_AXIS] // self._rows
        src, dst = self._operands(builder)
        shuffle_blocks(builder, dst, src, self._rows, columns)


class ShuffleForward(_Shuffle):
    """Takes `axis` as groups of `group_size`, and lists the first of each group, the second, etc.

    PyTorch's `groups` is the axis's extent divided by `group_size`. Every bit is kept.
    """

    _names = ("src", "dst")

    def __init__(self, engine: Engine, src: MemoryDesc, group_size: int, *, axis: int = 1) -> None:
        self._src = src = check_desc("src", src, ranks=(1, MAX_RANK))
        self._axis = checks.integer("axis", axis, -src.ndim, src.ndim - 1) % src.ndim
        self._group_size = checks.integer("group_size", group_size, low=1)
        self._rows, left_over = divmod(src.shape[self._axis], self._group_size)
        if left_over:
            raise ValueError(
                f"group_size must divide {src.shape[self._axis]}, the extent of axis {self._axis} "
                f"of src; got {group_size}"
            )
        self._set_up(engine, {"src": src}, {"dst": writable_like(src)})


class ShuffleBackward(_Shuffle):
    """The gradient of a `ShuffleForward`, which is the inverse shuffle."""

    _names = ("diff_dst", "diff_src")

    def __init__(self, forward: ShuffleForward) -> None:
        check_forward(forward, ShuffleForward)
        self._axis, self._rows = forward._axis, forward._group_size
        desc = writable_like(forward._src)
        self._set_up(forward.engine, {"diff_dst": desc}, {"diff_src": desc})


def _split(tensor: Operand, axis: int, rows: int, steps: tuple[int, int]) -> Operand:
    """`tensor` with the matrix's rows as `axis` and its columns as a last axis, `steps` apart."""
    shape, strides = list(tensor.shape), list(tensor.strides)
    columns, stride = shape[axis] // rows, strides[axis]
    shape[axis], strides[axis] = rows, steps[0] * stride
    return replace(tensor, shape=(*shape, columns), strides=(*strides, steps[1] * stride))
