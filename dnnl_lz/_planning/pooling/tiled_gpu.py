"""Pooling as a filter that a GPU applies in local memory."""

from __future__ import annotations

import math

from ...dtypes import F32
from ..core.builder import Builder, NotMeant
from ..core.post_op_chain import PostOpChain
from ..loops.filter_gpu import MAX_WEIGHTS, Filter, Terms, filter_images
from .sliding_problem import Algorithm, Pooling

_LONG_ROW = 24


def pool_tiles(builder: Builder, problem: Pooling, chain: PostOpChain) -> None:
    """Appends the forward pass."""
    if chain or problem.workspace:
        raise NotMeant("it has no post-ops, and notes no positions")
    if _streams_well(builder, problem):
        raise NotMeant("these planes are quicker straight from memory")
    terms = Terms.WEIGHED if problem.averages else Terms.LARGEST
    tensors, scale = [problem.pooled, problem.image], _share(problem)
    filter_images(builder, tensors, _filters(problem), terms, scale, clamps=not problem.averages)


def unpool_tiles(builder: Builder, problem: Pooling) -> None:
    """Appends the backward pass."""
    filters = [axis.transposed() for axis in _filters(problem)]
    terms = Terms.WEIGHED if problem.averages else Terms.ROUTED
    filter_images(builder, problem.tensors, filters, terms, _share(problem), clamps=False)


def _streams_well(builder: Builder, problem: Pooling) -> bool:
    """Whether windows lie in long rows of planes, and share nothing or few aligned floats."""
    width, pooled = problem.axes[-1], problem.pooled
    if pooled.strides[-1] != 1 or width.stride == 1 or width.pooled < _LONG_ROW:
        return False
    is_aligned = pooled.dtype == F32 and builder.is_aligned(pooled, [width.pooled])
    return width.kernel <= width.stride or is_aligned


def _filters(problem: Pooling) -> list[Filter]:
    windows = problem.windows
    is_plain = problem.algorithm in (Algorithm.AVERAGE, Algorithm.MAXIMUM)
    if not is_plain or any(
        w.kernel > MAX_WEIGHTS or w.dilation > 1 or w.before < 0 or w.has_empty_window()
        for w in windows
    ):
        raise NotMeant("it is for small, solid windows that all count alike")
    return [Filter((1,) * w.kernel, w.before, down=w.stride) for w in windows]


def _share(problem: Pooling) -> float:
    return 1 / math.prod(w.kernel for w in problem.windows) if problem.averages else 1.0
