"""NumPy's element-wise operations, also on 64-bit integers and booleans."""

from __future__ import annotations

from collections.abc import Sequence

import numpy.typing as npt

from .. import dtypes
from .._base import checks
from .._kernels.target import Target
from .._planning.elementwise.general import elementwise
from ..engine import Engine
from ..memory_desc import MemoryDesc
from ..post_ops import _COMPARISONS
from .base import Primitive, broadcast_model, check_strided, strided_result

_BITWISE = ("not", "and", "or", "xor")
_PREDICATES = ("is_nan", "is_inf", *_COMPARISONS)
# The number of sources that each algorithm takes.
_ARITIES = {
    **dict.fromkeys(("cast", "neg", "abs", "sign", "floor", "ceil", "trunc", "sin", "cos"), 1),
    **dict.fromkeys(("erf", "expm1", "log1p", "is_nan", "is_inf", "not"), 1),
    **dict.fromkeys(("and", "or", "xor", "add", "sub", "mul", "div", "floor_div", "mod"), 2),
    **dict.fromkeys(("fmod", "pow", "max", "min", *_COMPARISONS), 2),
    "select": 3,
}


class Elementwise(Primitive):
    """``dst = algorithm(src0, ...)`` as NumPy has it, so integers wrap and casts truncate.

    `srcs` describes the inputs `src0`, `src1` and `src2`, as many as `algorithm` takes. They
    broadcast as in NumPy. By default `dst` is bool for a comparison,
    ``is_nan`` and ``is_inf``, and else of `src0`'s type. It may be a source with its descriptor.
    """

    def __init__(
        self,
        engine: Engine | Target,
        srcs: Sequence[MemoryDesc],
        algorithm: str,
        *,
        dst_dtype: npt.DTypeLike | None = None,
        dst: MemoryDesc | None = None,
    ) -> None:
        arity = _ARITIES[checks.choice("algorithm", algorithm, _ARITIES)]
        given = checks.sequence("srcs", srcs, "MemoryDesc")
        if len(given) != arity:
            raise ValueError(f"srcs must hold {arity} for {algorithm!r}; got {len(given)}")
        sources = {f"src{n}": check_strided(f"srcs[{n}]", desc) for n, desc in enumerate(given)}
        dtype = given[0].dtype
        if arity > 1 and algorithm != "pow" and given[1].dtype != dtype:
            raise TypeError(
                f"srcs[1] must have the type of srcs[0], {dtype}; got {given[1].dtype}. "
                "Convert one with 'cast'"
            )
        if algorithm in _BITWISE and dtypes.name(dtype) in dtypes.FLOAT_NAMES:
            raise TypeError(f"srcs[0] must hold integers or bool for {algorithm!r}; got {dtype}")
        model = broadcast_model(sources)
        model = model._like(dtype=dtypes.BOOL if algorithm in _PREDICATES else dtype)
        self._set_up(
            engine,
            elementwise(algorithm, tuple(sources)),
            sources,
            {"dst": strided_result(model, model.shape, dst, dst_dtype)},
            [("dst", name) for name in sources],
        )
