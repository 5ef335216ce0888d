"""Concat: tensors joined along one axis."""

from __future__ import annotations

from collections.abc import Sequence

from .. import dtypes
from .._base import checks
from .._kernels.target import Target
from .._planning.movement.concat import concat
from ..engine import Engine
from ..memory_desc import MAX_RANK, MemoryDesc
from .base import Primitive, check_dst, check_srcs, like_srcs


class Concat(Primitive):
    """Joins `srcs` along `axis`, on which alone their shapes may differ.

    Each source has its own type and layout, and may be empty. By default `dst` has a type that
    holds them all, and the layout of the first blocked source or else of the first. Elements that
    keep their type keep every bit.
    """

    def __init__(
        self,
        engine: Engine | Target,
        srcs: Sequence[MemoryDesc],
        axis: int = 1,
        *,
        dst: MemoryDesc | None = None,
    ) -> None:
        descs = check_srcs(srcs, (1, MAX_RANK))
        rank = descs[0].ndim
        axis = checks.integer("axis", axis, -rank, rank - 1) % rank
        shape = _joined_shape(descs, axis)
        if dst is None:
            dst = like_srcs(descs, shape, dtypes.holding([desc.dtype for desc in descs]))
        outputs = {"dst": check_dst(dst, shape)}
        self._set_up(engine, concat(axis, len(descs)), {"srcs": descs}, outputs)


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
