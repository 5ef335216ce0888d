"""Reduction over any set of axes."""

from __future__ import annotations

import math
import struct
from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

import numpy.typing as npt

from .. import dtypes
from .._base import checks
from .._layouts import CHANNEL_AXIS
from .._planning.core.builder import Builder, Call, form, pointer, type_code
from .._planning.core.exact import EXACT_LIMIT, Integer, exactness, magnitude, whole_fields
from .._planning.core.post_op_chain import PostOpChain, binary_code
from .._planning.core.range import has_wide_range
from .._planning.core.space import Dim, Operand, walk, with_padding
from .._planning.loops.reduce import Stage, reduce
from .._planning.loops.reduce_problem import Problem
from .._planning.movement import moves
from ..engine import Engine
from ..memory_desc import MAX_RANK, MemoryDesc
from ..post_ops import PostOp
from .base import Implementation, Primitive, check_desc, result_desc

# As in spirv/reduction.cl.
_NO_EPS, _EPS_ADDED, _EPS_AS_FLOOR = range(3)
_POWERS = {1.0: 1, 2.0: 2}
_ANY_POWER = 3


class Recipe(NamedTuple):
    """How an algorithm is made up. Norms, and only they, have a rule for eps."""

    operation: str
    eps_rule: int = _NO_EPS
    takes_root: bool = False
    takes_mean: bool = False
    p: float = 1.0
    eps: float = 0.0

    @property
    def root(self) -> float:
        """The degree of the root that is taken last."""
        return self.p if self.takes_root else 1.0


RECIPES = {
    "max": Recipe("max"),
    "min": Recipe("min"),
    "sum": Recipe("add"),
    "mul": Recipe("mul"),
    "mean": Recipe("add", takes_mean=True),
    "norm_lp_max": Recipe("add", _EPS_AS_FLOOR, takes_root=True),
    "norm_lp_sum": Recipe("add", _EPS_ADDED, takes_root=True),
    "norm_lp_power_p_max": Recipe("add", _EPS_AS_FLOOR),
    "norm_lp_power_p_sum": Recipe("add", _EPS_ADDED),
}


class Reduction(Primitive):
    """Reduces `src` over `axes`, or over all of them, which stay in `dst` with extent 1.

    `algorithm` is ``max``, ``min``, ``sum``, ``mul``, ``mean``, or a norm built on
    ``A = sum(abs(src) ** p)``: ``norm_lp_power_p_max`` is ``max(A, eps)``, ``norm_lp_power_p_sum``
    is ``A + eps``, and ``norm_lp_max`` and ``norm_lp_sum`` are their p-th roots. By default
    a sum or a product of integers is int32, and any other result has the type of `src`.
    """

    def __init__(
        self,
        engine: Engine,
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
        self._recipe = recipe._replace(p=p, eps=eps)
        self._axes = _check_axes(axes, src.ndim)
        check_not_empty(algorithm, src, self._axes)
        if src.dtype == dtypes.S32 and recipe.operation == "add":
            terms = math.prod(src.shape[axis] for axis in self._axes)
            checks.integer("the int32 terms of each sum", terms, high=checks.INT32_MAX)
        shape = tuple(1 if axis in self._axes else n for axis, n in enumerate(src.shape))
        if algorithm in ("sum", "mul") and magnitude(src.dtype) and dst is None is dst_dtype:
            dst_dtype = dtypes.S32
        outputs = {"dst": result_desc(src, shape, dst, dst_dtype)}
        self._chain = PostOpChain(post_ops, shape)
        self._set_up(
            engine, {"src": src, **self._chain.inputs}, outputs, (), self._chain.accumulated
        )

    def _implementations(self) -> Sequence[Implementation]:
        return (("reduce", self._plan_reduce),)

    def _plan_reduce(self, builder: Builder) -> None:
        plan_reduction(builder, self._axes, self._recipe, self._chain)


def check_not_empty(algorithm: str, src: MemoryDesc, axes: Collection[int]) -> None:
    """Refuses an extreme of no values."""
    if algorithm in ("max", "min") and any(src.shape[axis] == 0 for axis in axes):
        raise ValueError(
            f"algorithm {algorithm!r} needs at least one value, but src of shape {src.shape} is "
            f"empty along the axes {sorted(axes)}"
        )


def plan_reduction(
    builder: Builder, axes: Collection[int], recipe: Recipe, chain: PostOpChain
) -> None:
    """Reduces the argument src to dst. A workspace, if there is one, gets each maximum's place."""
    src, dst = builder.operand("src"), builder.operand("dst")
    workspace = builder.optional("workspace")
    if CHANNEL_AXIS not in axes and src.size and not chain and not recipe.eps:
        src, dst = with_padding([src, dst])
        workspace = workspace.padded() if workspace and not dst.has_padding else workspace
    dims = walk(src, [dst, *chain.operands(builder)])
    kept = [dim for dim in dims if dim.axis not in axes]
    reduced: list[Dim] = [dim for dim in dims if dim.axis in axes]
    problem = Problem(
        src,
        src.view(kept),
        src.view(sorted(reduced) if workspace else reduced),
        dst.view(kept).stretch,
        skews=True,
    )
    exact = _exact_result(recipe, src, dst, problem.reduced.size, chain)
    kernel, fields, own = _choose_kernel(recipe, problem.reduced.size, workspace, exact)
    rest = own + Call(pointers=(pointer(src),))
    rest += chain.bind(builder, lambda t: t.view(kept), exact)

    def arguments(stage: Stage) -> Call:
        view = dst.view(kept)
        dst_form = form(view, builder.access(dst, view, stage.lanes), dst.dtype)
        return Call({"DST": dst_form}, view.fields(), (dst.pointer,)) + rest

    nbytes = src.nbytes + dst.nbytes
    # Terms of one sign overflow only if their sum does.
    may_return = recipe.operation == "add" and (not recipe.eps_rule or recipe.root == 2)
    reduce(
        builder,
        kernel,
        problem,
        arguments,
        fields=fields,
        nbytes=nbytes,
        in_order=bool(workspace),
        rescales=may_return and has_wide_range(src),
    )
    moves.zero_padding(builder, dst, workspace)


def _exact_result(
    recipe: Recipe, src: Operand, dst: Operand, count: int, chain: PostOpChain
) -> Integer | None:
    """The result, if it is an integer that float32 cannot be trusted with."""
    bound = magnitude(src.dtype)
    if not bound:
        return None
    if recipe.operation == "mul":
        bound **= min(count, 64)
    elif recipe.operation == "add":
        bound *= count
    result = Integer(bound, dst.dtype, count if recipe.takes_mean else 1)
    steps, is_needed = exactness(result, chain.ops)
    # A product that saturates serves only where the stored result then saturates too.
    stays_integer = steps == len(chain.ops) and magnitude(dst.dtype)
    holds = recipe.operation != "mul" or bound <= EXACT_LIMIT or stays_integer
    return result if is_needed and holds else None


def _choose_kernel(
    recipe: Recipe, count: int, workspace: Operand | None, exact: Integer | None
) -> tuple[str, int, Call]:
    """A kernel, the fields that its accumulators save, and its own arguments."""
    places = Call(
        {"WORKSPACE_TYPE": type_code(workspace.dtype) if workspace else 0},
        (),
        (pointer(workspace),),
    )
    constants = {"OPERATION": binary_code(recipe.operation), "TAKES_MEAN": recipe.takes_mean}
    if exact:
        return "reduction_exact", 2, Call(constants, whole_fields(count)) + places
    if workspace:
        return "global_max_pooling", 2, places
    if recipe.operation == "mul":
        return "reduction_scaled", 2, Call({}, (0.0,))
    if recipe.root not in _POWERS:
        (bits,) = struct.unpack("i", struct.pack("f", recipe.p))
        constants = {"ORDER_BITS": bits, "EPS_IS_FLOOR": recipe.eps_rule == _EPS_AS_FLOOR}
        root = math.copysign(abs(recipe.eps) ** (1 / recipe.p), recipe.eps)
        return "reduction_scaled", 2, Call(constants, (root,))
    constants |= {
        "POWER": _POWERS.get(recipe.p, _ANY_POWER) if recipe.eps_rule else 0,
        "EPS_RULE": recipe.eps_rule,
        "TAKES_ROOT": recipe.root == 2,
    }
    return "reduction", 1, Call(constants, (float(count), recipe.p, recipe.eps))


def _check_axes(axes: Any, rank: int) -> frozenset[int]:
    if axes is None:
        return frozenset(range(rank))
    given = checks.integers("axes", axes if checks.is_sequence(axes) else [axes], -rank, rank - 1)
    result = frozenset(axis % rank for axis in given)
    if len(result) != len(given):
        raise ValueError(f"axes must not repeat an axis; got {checks.shown(given)}")
    return result
