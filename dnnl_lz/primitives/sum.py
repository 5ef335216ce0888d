"""Sum: a weighted sum of tensors."""

from __future__ import annotations

from collections.abc import Sequence

from .. import dtypes
from .._base import checks
from .._kernels.target import Target
from .._planning.movement.sum import WeightedSum
from ..engine import Engine
from ..memory_desc import MemoryDesc
from .base import Primitive, check_dst, check_srcs, like_srcs


class Sum(Primitive):
    """``dst = scales[0] * srcs[0] + scales[1] * srcs[1] + ...``, rounded once.

    The sources have one shape, and each its own type and layout. By default `dst` has the type of
    a first source that is a float, or else one that holds them all, and the layout of the first
    blocked source or else of the first. It may be any source that has an equal descriptor.
    """

    def __init__(
        self,
        engine: Engine | Target,
        srcs: Sequence[MemoryDesc],
        *,
        scales: Sequence[float] | None = None,
        dst: MemoryDesc | None = None,
    ) -> None:
        descs = check_srcs(srcs)
        shape = descs[0].shape
        for n, desc in enumerate(descs):
            if desc.shape != shape:
                raise ValueError(f"srcs[{n}] must have shape {shape} as srcs[0]; got {desc.shape}")
        factors = checks.sequence(
            "scales", [1] * len(descs) if scales is None else scales, "numbers"
        )
        if len(factors) != len(descs):
            raise ValueError(
                f"scales must have one value per source: {len(descs)}; got {len(factors)}"
            )
        numbers = [checks.real(f"scales[{n}]", value) for n, value in enumerate(factors)]
        if dst is None:
            dst = like_srcs(descs, shape, dtypes.of_arithmetic([desc.dtype for desc in descs]))
        dst = check_dst(dst, shape)
        self._set_up(
            engine,
            WeightedSum(dst, numbers).forward(),
            {"srcs": descs},
            {"dst": dst},
            [("dst", "srcs")],
        )
