"""Primitives that go along an axis in order: the place of an extreme, and running sums."""

from __future__ import annotations

import numpy.typing as npt

from .. import dtypes
from .._base import checks
from .._kernels.target import Target
from .._planning.indexing.scans import arg_reduction, cumulative_sum
from ..engine import Engine
from ..memory_desc import MAX_RANK, MemoryDesc
from .base import Primitive, check_axis, check_not_empty, check_strided


class ArgReduction(Primitive):
    """The index along `axis` of the first ``max`` or ``min`` of `src`, or of the `last` one.

    `dst` keeps the axis, with extent 1. NaN is more extreme than any number.
    """

    def __init__(
        self,
        engine: Engine | Target,
        src: MemoryDesc,
        algorithm: str,
        axis: int,
        *,
        last: bool = False,
        dst_dtype: npt.DTypeLike = "s64",
    ) -> None:
        axis = check_axis(axis, check_strided("src", src, ranks=(1, MAX_RANK)))
        check_not_empty(checks.choice("algorithm", algorithm, ("max", "min")), src, [axis])
        dtype = dtypes.as_dtype(dst_dtype, "dst_dtype", dtypes.INDEX_NAMES)
        if dtype == dtypes.S32 and src.shape[axis] - 1 > checks.INT32_MAX:
            raise ValueError(f"dst_dtype must be int64 for an axis of {src.shape[axis]} places")
        dst = src._like((*src.shape[:axis], 1, *src.shape[axis + 1 :]), dtype)
        implementations = arg_reduction(algorithm, axis, checks.flag("last", last))
        self._set_up(engine, implementations, {"src": src}, {"dst": dst})


class CumulativeSum(Primitive):
    """``dst = np.cumsum(src, axis)``, in the type of `src`. Floats are summed in float32.

    An `exclusive` sum leaves out the element itself, and a `reverse` one starts from the end.
    """

    def __init__(
        self,
        engine: Engine | Target,
        src: MemoryDesc,
        axis: int,
        *,
        exclusive: bool = False,
        reverse: bool = False,
    ) -> None:
        check_strided("src", src, (*dtypes.FLOAT_NAMES, *dtypes.INDEX_NAMES), (1, MAX_RANK))
        flags = checks.flag("exclusive", exclusive), checks.flag("reverse", reverse)
        implementations = cumulative_sum(check_axis(axis, src), *flags)
        self._set_up(engine, implementations, {"src": src}, {"dst": src._like()})
