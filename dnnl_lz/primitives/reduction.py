"""Reduction over any set of axes."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy.typing as npt

from .. import dtypes
from .._base import checks
from .._kernels.target import Target
from .._planning.core.exact import magnitude
from .._planning.core.post_op_chain import PostOpChain
from .._planning.reduction.reduction import RECIPES, reduction
from ..engine import Engine
from ..memory_desc import MAX_RANK, MemoryDesc
from ..post_ops import PostOp
from .base import Primitive, check_desc, check_not_empty, result_desc


class Reduction(Primitive):
    """Reduces `src` over `axes`, or over all of them, which stay in `dst` with extent 1.

    `algorithm` is ``max``, ``min``, ``sum``, ``mul``, ``mean``, or a norm built on
    ``A = sum(abs(src) ** p)``: ``norm_lp_power_p_max`` is ``max(A, eps)``, ``norm_lp_power_p_sum``
    is ``A + eps``, and ``norm_lp_max`` and ``norm_lp_sum`` are their p-th roots. By default
    a sum or a product of integers is int32, and any other result has the type of `src`.
    """

    def __init__(
        self,
        engine: Engine | Target,
        src: MemoryDesc,
        algorithm: str,
        *,
        axes: int | Sequence[int] | None = None,
        p: float = 2.0,
        eps: float = 0.0,
        dst_dtype: npt.DTypeLike | None = None,
        dst: MemoryDesc | None = None,
        post_ops: Sequence[PostOp] = (),
    ) -> None:
        recipe = RECIPES[checks.choice("algorithm", algorithm, RECIPES)]
        types = dtypes.FLOAT_NAMES if recipe.eps_rule else dtypes.NAMES
        src = check_desc("src", src, types, (1, MAX_RANK))
        p, eps = checks.real("p", p, low=1 if recipe.eps_rule else None), checks.real("eps", eps)
        recipe = recipe._replace(p=p, eps=eps)
        reduced = _check_axes(axes, src.ndim)
        check_not_empty(algorithm, src, reduced)
        if src.dtype == dtypes.S32 and recipe.operation == "add":
            terms = math.prod(src.shape[axis] for axis in reduced)
            checks.integer("the int32 terms of each sum", terms, high=checks.INT32_MAX)
        shape = tuple(1 if axis in reduced else n for axis, n in enumerate(src.shape))
        if algorithm in ("sum", "mul") and magnitude(src.dtype) and dst is None is dst_dtype:
            dst_dtype = dtypes.S32
        outputs = {"dst": result_desc(src, shape, dst, dst_dtype)}
        chain = PostOpChain(post_ops, shape)
        self._set_up(
            engine,
            reduction(reduced, recipe, chain),
            {"src": src, **chain.inputs},
            outputs,
            (),
            chain.accumulated,
        )


def _check_axes(axes: Any, rank: int) -> frozenset[int]:
    if axes is None:
        return frozenset(range(rank))
    given = checks.integers("axes", axes if checks.is_sequence(axes) else [axes], -rank, rank - 1)
    result = frozenset(axis % rank for axis in given)
    if len(result) != len(given):
        raise ValueError(f"axes must not repeat an axis; got {checks.shown(given)}")
    return result
