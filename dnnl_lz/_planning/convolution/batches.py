"""Parts of the batch, for problems whose copies would not fit the scratch memory at once."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Sequence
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
    builder: Builder, problems: Sequence[WeightsGradient], plan: Callable[[WeightsGradient], None]
) -> None:
    """Follows `plan` for each of `problems`, and adds those up in the result that they share."""
    dst = problems[0].diff_weights
    parts = [copies.channels_last(builder, dst.shape, dtypes.F32) for _ in problems]
    for part, problem in zip(parts, problems, strict=True):
        with builder.temporaries():
            plan(replace(problem, diff_weights=part))
    add_up(builder, [dst], terms_of(parts, (1.0,) * len(parts)), Arithmetic())
