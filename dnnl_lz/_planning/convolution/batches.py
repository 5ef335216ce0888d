"""Parts of the batch, for problems whose copies would not fit the scratch memory at once."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator
from dataclasses import replace

from ... import dtypes
from ..core.builder import Builder
from ..core.space import ceil_div
from ..movement.weighted_sum import Arithmetic, add_up, terms_of
from . import copies
from .problem import WeightsGradient

_COUNTS = (1, 2, 4, 8)


def fewest(images: int, nbytes: int, fits: Callable[[int, int], bool]) -> int | None:
    """The fewest parts whose number and whose share of `nbytes` `fits`."""
    counts = (count for count in _COUNTS if count <= images)
    return next((n for n in counts if fits(n, nbytes * ceil_div(images, n) // images)), None)


def bounds(images: int, count: int) -> Iterator[tuple[int, int]]:
    """Of `count` parts that are nearly equal."""
    return itertools.pairwise(images * n // count for n in range(count + 1))


def sum_gradients(
    builder: Builder, problem: WeightsGradient, count: int, plan: Callable[[WeightsGradient], None]
) -> None:
    """Follows `plan` for each of `count` parts, and adds those up."""
    dst = problem.diff_weights
    parts = [copies.channels_last(builder, dst.shape, dtypes.F32) for _ in range(count)]
    for part, images in zip(parts, bounds(problem.image.shape[0], count), strict=True):
        image, pooled = (t.sliced(0, *images) for t in (problem.image, problem.pooled))
        with builder.temporaries():
            plan(replace(problem, image=image, pooled=pooled, diff_weights=part))
    add_up(builder, [dst], terms_of(parts, (1.0,) * count), Arithmetic())
