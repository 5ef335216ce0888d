"""Plans of a shuffle along one axis."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from ..._layouts import CHANNEL_AXIS
from ..core.builder import Builder, Unsuitable
from ..core.planner import Implementations
from ..core.space import Operand, with_padding
from .gather import LONGEST_TABLE, copy, gather, shuffle_blocks


@dataclass(frozen=True)
class Shuffle:
    """Reads `axis` of one of `names` as a matrix of `rows` rows, and writes its transpose."""

    names: tuple[str, str]
    axis: int
    rows: int

    def forward(self) -> Implementations:
        """The ways to plan it."""
        return (
            ("table", self._table),
            ("strided", self._strided),
            ("blocks", self._blocks),
        )

    def _operands(self, builder: Builder) -> list[Operand]:
        return with_padding([builder.operand(name) for name in self.names])

    def _table(self, builder: Builder) -> None:
        extent = builder.operand(self.names[0]).shape[self.axis]
        src, dst = self._operands(builder)
        if extent > LONGEST_TABLE:
            raise Unsuitable(f"the axis has {extent} elements, more than {LONGEST_TABLE}")
        indices = np.arange(src.shape[self.axis])
        indices[:extent] = indices[:extent].reshape(self.rows, -1).T.flatten()
        gather(builder, dst, src, self.axis, indices)

    def _strided(self, builder: Builder) -> None:
        src, dst = self._operands(builder)
        if self.axis == CHANNEL_AXIS and src.block > 1:
            raise Unsuitable(f"the channels lie in blocks of {src.block}")
        split = partial(_split, axis=self.axis, rows=self.rows)
        columns = src.shape[self.axis] // self.rows
        copy(builder, split(dst, steps=(1, self.rows)), split(src, steps=(columns, 1)))

    def _blocks(self, builder: Builder) -> None:
        columns = builder.operand(self.names[0]).shape[CHANNEL_AXIS] // self.rows
        src, dst = self._operands(builder)
        shuffle_blocks(builder, dst, src, self.rows, columns)


def _split(tensor: Operand, axis: int, rows: int, steps: tuple[int, int]) -> Operand:
    """`tensor` with the matrix's rows as `axis` and its columns as a last axis, `steps` apart."""
    shape, strides = list(tensor.shape), list(tensor.strides)
    columns, stride = shape[axis] // rows, strides[axis]
    shape[axis], strides[axis] = rows, steps[0] * stride
    return replace(tensor, shape=(*shape, columns), strides=(*strides, steps[1] * stride))
