"""Convolutions with one tap, where they are plain products, and so get each of MatMul's kernels."""

from __future__ import annotations

import math
from collections.abc import Callable, Collection
from dataclasses import replace
from functools import partial

from ..._kernels.target import Target
from ..core.builder import Builder, NotMeant
from ..core.space import Operand, round_up
from ..matrix.multiply import Multiply, implementations
from ..matrix.product import Product, transposed
from . import views
from .implicit import grouped_result, grouped_weights, subsampled
from .loop import Result
from .problem import Convolution, Problem, WeightsGradient
from .sweeps import Sweep

# An image is a product of its own if it wastes no more than this of its tiles, of such a length.
_MOST_WASTE = 1.15
_TILE_LENGTH = 128


def methods(target: Target) -> list[tuple[str, Callable[[Builder, Problem], None]]]:
    """One for each way to plan a product."""

    def follow(name: str, builder: Builder, problem: Problem) -> None:
        dict(implementations(target, partial(_plan, problem)))[name](builder)

    names = dict(implementations(target, lambda builder, multiply: None))
    return [(f"pointwise_{name}", partial(follow, name)) for name in names]


def _plan(problem: Problem, builder: Builder, multiply: Multiply) -> None:
    if any(w.kernel > 1 or w.before or w.overhang > 0 for w in problem.windows):
        raise NotMeant("it has several taps, or padding")
    if isinstance(problem, Convolution):
        multiply(_convolution(builder, problem))
    else:
        multiply(_weights_gradient(problem))


def _convolution(builder: Builder, problem: Convolution) -> Product:
    if problem.is_transposed and problem.src.shape[2:] != problem.dst.shape[2:]:
        raise NotMeant("it leaves gaps in dst")
    _require_plain([problem.src, problem.weights, *problem.results.values()])
    result = grouped_result(problem)
    src = _pixels(problem.src, problem)
    *batch, rows = _runs([src, *result.tensors.values()])
    if batch:
        length = math.prod(src.shape[axis] for axis in rows)
        is_aligned = builder.target.has_simd or length % builder.width == 0
        is_wasteful = round_up(length, _TILE_LENGTH) > _MOST_WASTE * length
        if len(batch) > 1 or is_wasteful or not is_aligned:
            raise NotMeant("its rows are not evenly spaced")
    axes = (*batch, [1], rows, [2])
    weights = views.joined(
        grouped_weights(problem, problem.weights), (*[()] * len(batch), [0], [2], [1])
    )
    if panels := problem.panels:
        # As blocked_loop.h wants it, the columns' stride is the bytes of a panel.
        strides = (
            *[0] * len(batch),
            panels.strides[0],
            0,
            panels.strides[1] * panels.dtype.itemsize,
        )
        weights = replace(weights, strides=strides)
    result = result.mapped(lambda tensor: views.joined(tensor, axes))
    return replace(result.product(views.joined(src, axes), weights, problem.math), panels=panels)


def _weights_gradient(problem: WeightsGradient) -> Product:
    _require_plain([problem.image, problem.pooled, problem.diff_weights])
    pair = _pixels(problem.image, problem), views.by_groups(problem.pooled, 1, problem.groups)
    *outer, depth = _runs(pair)
    if outer:
        raise NotMeant("its depth is not evenly spaced")
    image, pooled = (views.joined(tensor, ([1], depth, [2])) for tensor in pair)
    dst = views.joined(views.by_groups(problem.diff_weights, 0, problem.groups), ([0], [1], [2]))
    return Result.bare(dst).product(transposed(pooled), image, problem.math)


def _require_plain(tensors: Collection[Operand]) -> None:
    if any(tensor.block > 1 or not tensor.size for tensor in tensors):
        raise NotMeant("a tensor is blocked or empty")


def _pixels(image: Operand, problem: Problem) -> Operand:
    """The elements that the taps read, as [N, G, C, ...]."""
    sweeps = list(map(Sweep.of, problem.windows))
    return subsampled(views.by_groups(image, 1, problem.groups), sweeps)[0]


def _runs(tensors: Collection[Operand]) -> list[list[int]]:
    rank = len(next(iter(tensors)).shape)
    return views.continuous(tensors, (0, *range(3, rank))) or [[]]
