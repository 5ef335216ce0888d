"""Reduction over any set of axes."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

import numpy.typing as npt

from .. import _checks, dtypes
from .._layouts import CHANNEL_AXIS
from .._planning import moves
from .._planning.builder import Builder, Call, form, pointer, type_code
from .._planning.post_op_chain import PostOpChain, binary_code
from .._planning.reduce import Stage, reduce
from .._planning.reduce_problem import Problem
from .._planning.space import Dim, walk, with_padding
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
    is ``A + eps``, and ``norm_lp_max`` and ``norm_lp_sum`` are their p-th roots.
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
        recipe = RECIPES[_checks.choice("algorithm", algorithm, RECIPES)]
        types = dtypes.FLOAT_NAMES if recipe.eps_rule else (*dtypes.FLOAT_NAMES, "int8", "uint8")
        src = check_desc("src", src, types, (1, MAX_RANK))
        p, eps = _checks.real("p", p, low=1 if recipe.eps_rule else None), _checks.real("eps", eps)
        self._recipe = recipe._replace(p=p, eps=eps)
        self._axes = _check_axes(axes, src.ndim)
        check_not_empty(algorithm, src, self._axes)
        shape = tuple(1 if axis in self._axes else n for axis, n in enumerate(src.shape))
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
    if workspace:
        kernel, fields = "global_max_pooling", 2
        own = Call({"WORKSPACE_TYPE": type_code(workspace.dtype)}, (), (workspace.pointer,))
    else:
        kernel, fields = "reduction", 1
        own = Call(_constants(recipe), (float(problem.reduced.size), recipe.p, recipe.eps))
    rest = own + Call(pointers=(pointer(src),)) + chain.bind(builder, lambda t: t.view(kept))

    def arguments(stage: Stage) -> Call:
        view = dst.view(kept)
        dst_form = form(view, builder.access(dst, view, stage.lanes), dst.dtype)
        return Call({"DST": dst_form}, view.fields(), (dst.pointer,)) + rest

    nbytes = src.nbytes + dst.nbytes
    reduce(
        builder, kernel, problem, arguments, fields=fields, nbytes=nbytes, in_order=bool(workspace)
    )
    moves.zero_padding(builder, dst, workspace)


def _constants(recipe: Recipe) -> dict[str, int]:
    return {
        "OPERATION": binary_code(recipe.operation),
        "POWER": _POWERS.get(recipe.p, _ANY_POWER) if recipe.eps_rule else 0,
        "EPS_RULE": recipe.eps_rule,
        "TAKES_ROOT": recipe.takes_root,
        "TAKES_MEAN": recipe.takes_mean,
    }


def _check_axes(axes: Any, rank: int) -> frozenset[int]:
    if axes is None:
        return frozenset(range(rank))
    given = _checks.integers("axes", axes if _checks.is_sequence(axes) else [axes], -rank, rank - 1)
    result = frozenset(axis % rank for axis in given)
    if len(result) != len(given):
        raise ValueError(f"axes must not repeat an axis; got {_checks.shown(given)}")
    return result
