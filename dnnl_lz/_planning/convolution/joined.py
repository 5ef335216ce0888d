"""Small groups side by side, as one whose weights are blocks on a diagonal."""

from __future__ import annotations

from dataclasses import replace

from ..core.builder import CPU_WIDTH, Builder, NotMeant
from ..core.space import Operand
from ..matrix.blocked import unit_for
from ..matrix.scratch import fits
from ..movement.weighted_sum import fill
from . import copies, views
from .implicit import implicit
from .problem import Convolution, Problem

# A CPU is quicker tap by tap with other groups, or with fewer multiplications.
_GROUP_SIZES, _STRIDED_GROUP_SIZES = (8,), (4, 8)
_LEAST_TERMS = 1 << 19


def joined_bytes(builder: Builder, problem: Problem) -> None:
    """On a CPU's dot products of bytes, with zeros off the diagonal, which exact sums allow."""
    if not isinstance(problem, Convolution) or problem.is_transposed or problem.panels:
        raise NotMeant
    src, weights, dst = problem.src, problem.weights, problem.dst
    size = weights.shape[1]
    sizes = _STRIDED_GROUP_SIZES if problem.windows[-1].stride > 1 else _GROUP_SIZES
    is_square = size in sizes and src.shape[1] == dst.shape[1]
    is_last = src.strides[1] == dst.strides[1] == weights.block == 1
    if not (is_square and is_last and problem.arithmetic.is_integer) or src.shape[1] % CPU_WIDTH:
        raise NotMeant
    # The sums for a zero point take launches of their own.
    least = _LEAST_TERMS * (4 if "src_zero_points" in problem.options else 1)
    count = CPU_WIDTH // size
    if dst.size * problem.depth < least or not fits(builder, count * weights.nbytes):
        raise NotMeant
    unit = unit_for(builder.target, problem.arithmetic)
    takes_weights = unit.bytes_type(problem.arithmetic) == weights.dtype
    if not takes_weights or unit.registers == "TILES" or "weights_zero_points" in problem.options:
        raise NotMeant
    joined = with_joined_groups(builder, problem, count, is_cleared=True)
    implicit(builder, joined, unit.instruction)


def with_joined_groups(
    builder: Builder, problem: Convolution, count: int, *, is_cleared: bool
) -> Convolution:
    """With `count` groups as one. Unless it `is_cleared`, only the diagonal is written."""
    weights, groups = problem.weights, problem.groups // count
    shape = (weights.shape[0], count * weights.shape[1], *weights.shape[2:])
    # The channels that are summed must come last.
    order = [1, 0] if problem.is_transposed else [0, 1]
    order += range(2, len(shape))
    room = copies.channels_last(builder, tuple(shape[axis] for axis in order), weights.dtype)
    if is_cleared:
        fill(builder, room, 0.0)
    room = views.permuted(room, order)
    copies.copy(builder, diagonal(room, groups, count), blocks(weights, groups, count))
    return replace(problem, weights=room, groups=groups)


def blocks(weights: Operand, groups: int, count: int) -> Operand:
    """As [groups, count, O, C, ...]."""
    return views.by_groups(views.by_groups(weights, 0, groups), 1, count)


def diagonal(joined: Operand, groups: int, count: int) -> Operand:
    """The same of weights that have `count` times the channels."""
    first, (_, down), outputs, (_, across), *rest = views.axes_of(
        views.by_groups(blocks(joined, groups, count), 3, count)
    )
    return views.with_axes(joined, (first, (count, down + across), outputs, *rest))
