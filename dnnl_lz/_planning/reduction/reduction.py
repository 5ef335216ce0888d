"""Plans of a reduction over any set of axes."""

from __future__ import annotations

import math
import struct
from collections.abc import Collection, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from ..._layouts import CHANNEL_AXIS
from ..core.builder import Builder, traits, type_code
from ..core.contracts import Call
from ..core.exact import EXACT_LIMIT, Integer, exactness, int64_of, magnitude
from ..core.planner import Implementations
from ..core.post_op_chain import PostOpChain
from ..core.range import has_wide_range
from ..core.space import Dim, Operand, View, size_of, walk, with_padding
from ..loops.reduce import Stage, reduce, rows_as_one
from ..loops.reduce_problem import Problem
from ..movement import moves

_POWERS = {1.0: "POWER_ONE", 2.0: "POWER_TWO"}
_FEWEST_LONG_ROWS = 32
_CPU_SECOND_LAUNCH_BYTES = 128 << 10


class Recipe(NamedTuple):
    """How an algorithm is made up. Norms, and only they, have a rule for eps."""

    operation: str
    eps_rule: str | None = None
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
    "norm_lp_max": Recipe("add", "EPS_AS_FLOOR", takes_root=True),
    "norm_lp_sum": Recipe("add", "EPS_ADDED", takes_root=True),
    "norm_lp_power_p_max": Recipe("add", "EPS_AS_FLOOR"),
    "norm_lp_power_p_sum": Recipe("add", "EPS_ADDED"),
}


def reduction(axes: Collection[int], recipe: Recipe, chain: PostOpChain) -> Implementations:
    """The ways to reduce the argument src."""
    return (("reduce", partial(reduce_axes, axes=axes, recipe=recipe, chain=chain)),)


def reduce_axes(
    builder: Builder, axes: Collection[int], recipe: Recipe, chain: PostOpChain
) -> None:
    """Reduces the argument src to dst. A workspace, if there is one, gets each maximum's place."""
    src, dst = builder.operand("src"), builder.operand("dst")
    _reduce(builder, dst, src, axes, recipe, chain, builder.optional("workspace"))


def sum_axes(builder: Builder, dst: Operand, src: Operand, axes: Collection[int]) -> None:
    """A plain sum, as a step of another primitive."""
    _reduce(builder, dst, src, axes, RECIPES["sum"], PostOpChain((), dst.shape), None)


def _reduce(
    builder: Builder,
    dst: Operand,
    src: Operand,
    axes: Collection[int],
    recipe: Recipe,
    chain: PostOpChain,
    workspace: Operand | None,
) -> None:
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
        takes_short_runs=True,
    )
    exact = _exact_result(recipe, src, dst, problem.reduced.size, chain)
    kernel, own = _choose_kernel(recipe, problem.reduced.size, workspace, exact)
    if not workspace:
        problem = _with_longer_rows(builder, problem, kept)
    rest = own + Call(pointers={"src": src, "dst": dst})
    rest += chain.bind(builder, lambda t: t.view(kept), exact)

    def arguments(stage: Stage) -> Call:
        view = dst.view(kept)
        dst_traits = traits(view, builder.access(dst, view, stage.lanes), dst.dtype)
        return Call({"DST": dst_traits}, {"dst": view.struct()}) + rest

    nbytes = src.nbytes + dst.nbytes
    # Terms of one sign overflow only if their sum does.
    may_return = recipe.operation == "add" and (not recipe.eps_rule or recipe.root == 2)
    reduce(
        builder,
        kernel,
        problem,
        arguments,
        nbytes=nbytes,
        in_order=bool(workspace),
        rescales=may_return and has_wide_range(src),
    )
    moves.zero_padding(builder, dst, workspace)


def _with_longer_rows(builder: Builder, problem: Problem, kept: Sequence[Dim]) -> Problem:
    """A batch of matrices with a few columns, with so many rows as one that vectors tile it."""
    src, reduced = problem.source, problem.reduced
    if src.block > 1 or not kept[1:]:
        return problem
    *outer, row = kept
    is_narrow = row.extent <= builder.width // 2 and src.nbytes >= _CPU_SECOND_LAUNCH_BYTES
    if not builder.by_schedule(cpu=is_narrow, gpu=builder.is_large(src)):
        return problem
    repeats = rows_as_one(builder, problem, row.extent, _FEWEST_LONG_ROWS)
    if repeats == 1:
        return problem
    length, images = row.extent * repeats, size_of(outer)
    return replace(
        problem,
        kept=View.of([(length, 1), *((dim.extent, src.stride(dim)) for dim in reversed(outer))]),
        reduced=View.of([(reduced.size // repeats, length)]),
        output_stretch=length,
        groups=(View.of([(row.extent, 1), (images, length)]), repeats, row.extent),
    )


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
) -> tuple[str, Call]:
    """A kernel, and its own arguments."""
    places = Call(
        {"WORKSPACE_TYPE": type_code(workspace.dtype) if workspace else 0},
        pointers={"workspace": workspace},
    )
    constants: dict[str, int | str] = {
        "OPERATION": recipe.operation,
        "TAKES_MEAN": recipe.takes_mean,
    }
    if exact:
        return "reduction_exact", Call(constants, {"count": int64_of(count)}) + places
    if workspace:
        return "global_max_pooling", places
    if recipe.operation == "mul":
        return "reduction_scaled", Call(params={"eps_root": 0.0})
    if recipe.root not in _POWERS:
        (bits,) = struct.unpack("i", struct.pack("f", recipe.p))
        constants = {"ORDER_BITS": bits, "EPS_IS_FLOOR": recipe.eps_rule == "EPS_AS_FLOOR"}
        root = math.copysign(abs(recipe.eps) ** (1 / recipe.p), recipe.eps)
        return "reduction_scaled", Call(constants, {"eps_root": root})
    constants |= {
        "POWER": _POWERS.get(recipe.p, "POWER_ANY") if recipe.eps_rule else "NO_POWER",
        "EPS_RULE": recipe.eps_rule or "NO_EPS",
        "TAKES_ROOT": recipe.root == 2,
    }
    return "reduction", Call(constants, {"count": float(count), "p": recipe.p, "eps": recipe.eps})
