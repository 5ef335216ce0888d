"""Element-wise operations on two tensors, with broadcasting."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import numpy.typing as npt

from .. import dtypes
from .._base import checks
from .._kernels.target import Target
from .._planning.core.post_op_chain import PostOpChain
from .._planning.elementwise.binary import binary
from ..engine import Engine
from ..memory_desc import MemoryDesc
from ..post_ops import _BINARY_ALGORITHMS, _COMPARISONS, PostOp
from .base import Primitive, broadcast_model, check_desc, result_desc

_ALGORITHMS = (*_BINARY_ALGORITHMS, "select")


class Binary(Primitive):
    """``dst = op(src0, src1)``. The sources broadcast as in NumPy, and one may be a number.

    `algorithm` is ``add``, ``sub``, ``mul``, ``div``, ``max``, ``min``, a comparison such as
    ``lt`` that gives 1 or 0, or ``select``: `src0` where `src2` is not 0, and `src1` elsewhere.
    By default `dst` has the type of a float `src0`, and else one that holds both sources. It may
    be `src0` or `src1` if their descriptors are equal.
    """

    def __init__(
        self,
        engine: Engine | Target,
        src0: MemoryDesc | float,
        src1: MemoryDesc | float,
        algorithm: str,
        *,
        src2: MemoryDesc | None = None,
        dst_dtype: npt.DTypeLike | None = None,
        dst: MemoryDesc | None = None,
        post_ops: Sequence[PostOp] = (),
    ) -> None:
        checks.choice("algorithm", algorithm, _ALGORITHMS)
        if (algorithm == "select") != (src2 is not None):
            raise ValueError(
                f"src2 must be given for 'select' and only for it; "
                f"got {checks.shown(src2)} for {algorithm!r}"
            )
        given = {"src0": src0, "src1": src1} | ({} if src2 is None else {"src2": src2})
        numbers = {
            name: value.item() if isinstance(value, np.generic) else value
            for name in ("src0", "src1")
            if isinstance(value := given[name], int | float | np.generic)
        }
        sources = {
            name: check_desc(name, desc) for name, desc in given.items() if name not in numbers
        }
        if not sources:
            raise TypeError(f"src0 or src1 must be a MemoryDesc; got the numbers {src0} and {src1}")
        types = [sources[name].dtype for name in ("src0", "src1") if name in sources]
        constants = {
            name: _constant(name, number, types, algorithm) for name, number in numbers.items()
        }
        model = broadcast_model(sources)
        shape = model.shape
        dtype = dtypes.of_arithmetic([*types, *(value.dtype for value in constants.values())])
        outputs = {"dst": result_desc(model._like(dtype=dtype), shape, dst, dst_dtype)}
        chain = PostOpChain(post_ops, shape)
        in_place = [("dst", "src0"), ("dst", "src1")]
        self._set_up(
            engine,
            binary(algorithm, tuple(given), chain, constants),
            sources | chain.inputs,
            outputs,
            in_place,
            chain.accumulated,
        )


def _constant(
    name: str, number: Any, types: Sequence[dtypes.DType], algorithm: str
) -> npt.NDArray[Any]:
    """`number` in a type that widens the result of a tensor of `types` only if it must."""
    is_float = [dtypes.name(dtype) in dtypes.FLOAT_NAMES for dtype in types]
    # float32 would take large integers for their neighbours.
    if algorithm in _COMPARISONS and abs(number) <= checks.INT32_MAX and number == int(number):
        number = int(number)
    if any(is_float) or not isinstance(number, int):
        value = number if number != number else checks.real(name, 1 * number, finite=False)
        # A tensor that holds 0.1 must equal 0.1, however short its type.
        is_rounded = any(is_float) and algorithm in _COMPARISONS
        return np.array(value, types[0] if is_rounded else np.float32)
    value = checks.integer(name, int(number), -checks.INT32_MAX - 1, checks.INT32_MAX)
    fitting = (own for own in types if np.iinfo(own).min <= value <= np.iinfo(own).max)
    return np.array(value, next(fitting, dtypes.S32))
