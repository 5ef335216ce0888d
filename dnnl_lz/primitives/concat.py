"""Concat: tensors joined along one axis."""

from __future__ import annotations

import contextlib
from collections.abc import Sequence
from itertools import pairwise

from .. import dtypes
from .._base import checks
from .._layouts import CHANNEL_AXIS
from .._planning.core.builder import Builder, Unsuitable
from .._planning.core.space import Operand, round_up
from .._planning.movement import moves
from .._planning.movement.concat import join
from .._planning.movement.gather import copy, copy_channels
from .._planning.movement.transpose import transpose
from ..engine import Engine
from ..memory_desc import MAX_RANK, MemoryDesc
from .base import Implementation, Primitive, check_dst, check_srcs, like_srcs


class Concat(Primitive):
    """Joins `srcs` along `axis`, on which alone their shapes may differ.

    Each source has its own type and layout, and may be empty. By default `dst` has a type that
    holds them all, and the layout of the first blocked source or else of the first. Elements that
    keep their type keep every bit.
    """

    def __init__(
        self,
        engine: Engine,
        srcs: Sequence[MemoryDesc],
        axis: int = 1,
        *,
        dst: MemoryDesc | None = None,
    ) -> None:
        descs = check_srcs(srcs, (1, MAX_RANK))
        rank = descs[0].ndim
        self._axis = checks.integer("axis", axis, -rank, rank - 1) % rank
        self._count = len(descs)
        shape = _joined_shape(descs, self._axis)
        if dst is None:
            dst = like_srcs(descs, shape, dtypes.holding([desc.dtype for desc in descs]))
        self._set_up(engine, {"srcs": descs}, {"dst": check_dst(dst, shape)})

    def _implementations(self) -> Sequence[Implementation]:
        return ("rows", self._plan_rows), ("one_by_one", self._plan_one_by_one)

    def _sources(self, builder: Builder) -> list[Operand]:
        sources = (builder.operand("srcs", n) for n in range(self._count))
        return [source for source in sources if source.size]

    def _plan_rows(self, builder: Builder) -> None:
        join(builder, builder.operand("dst"), self._sources(builder), self._axis)

    def _plan_one_by_one(self, builder: Builder) -> None:
        dst, axis = builder.operand("dst"), self._axis
        start = 0
        for source in self._sources(builder):
            stop = start + source.shape[axis]
            for first, end in pairwise(_cuts(dst, axis, start, stop)):
                _move(builder, dst.sliced(axis, first, end), source, axis, first - start)
            start = stop
        moves.zero_padding(builder, dst)


def _joined_shape(descs: Sequence[MemoryDesc], axis: int) -> tuple[int, ...]:
    shape = descs[0].shape
    before, after = shape[:axis], shape[axis + 1 :]
    for n, desc in enumerate(descs):
        if desc.ndim != len(shape) or (desc.shape[:axis], desc.shape[axis + 1 :]) != (
            before,
            after,
        ):
            raise ValueError(
                f"srcs[{n}] must have shape {shape} as srcs[0], except along axis {axis}; "
                f"got {desc.shape}"
            )
    return (*before, sum(desc.shape[axis] for desc in descs), *after)


def _cuts(dst: Operand, axis: int, start: int, stop: int) -> list[int]:
    """The bounds of the parts from `start` to `stop`: whole blocks, and the rest around them."""
    block = dst.block if axis == CHANNEL_AXIS else 1
    inner = (cut for cut in (round_up(start, block), stop - stop % block) if start < cut < stop)
    return sorted({start, *inner, stop})


def _move(builder: Builder, dst: Operand, source: Operand, axis: int, first: int) -> None:
    """Fills `dst` from `source`, starting at `first` along `axis`."""
    end = first + dst.shape[axis]
    if axis == CHANNEL_AXIS and first % source.block:
        copy_channels(builder, dst, source, first)
        return
    part = source.sliced(axis, first, end)
    # Transposition goes by way of float32, which does not keep the bits of a shorter NaN.
    if dst.dtype != part.dtype or dst.dtype.itemsize != 2:
        with contextlib.suppress(Unsuitable):
            transpose(builder, *moves.as_bits(dst, part))
            return
    copy(builder, dst, part)
