"""Convolutions as products whose factors are gathered as they are read, on the matrix loops."""

from __future__ import annotations

import itertools
import math
from dataclasses import replace
from functools import partial

from ..core.builder import Builder
from ..core.space import Operand
from ..matrix.scratch import fits
from ..movement.weighted_sum import fill
from . import batches, copies, parts, views
from .copies import Fold
from .gathered import filters, patches
from .loop import Loop, Result
from .piece import Piece, cut, pieces_of
from .problem import Convolution, Problem, WeightsGradient
from .sweeps import Sweep, residue_classes


def implicit(builder: Builder, problem: Problem, instruction: str | None) -> None:
    """Any problem, on the unit that has `instruction`, or on the one that needs none."""
    on_loop(Loop.of(builder, problem.arithmetic, instruction), problem)


def on_loop(loop: Loop, problem: Problem) -> None:
    """The copies and the products of `problem`."""
    builder = loop.builder
    if isinstance(problem, WeightsGradient):
        parts.unblocked_gradient(builder, problem, partial(_weights_gradient, loop))
    else:
        _by_parts(loop.for_convolution(problem), problem)


def _by_parts(loop: Loop, problem: Convolution) -> None:
    """With copies of dst and of what goes with it, if those are blocked or slow to reach."""
    builder, given = loop.builder, problem.results
    blocked = {name for name, tensor in given.items() if tensor.block > 1}
    planar = {
        name
        for name, tensor in given.items()
        if tensor.shape == problem.dst.shape and tensor.strides[1] > 1
    }
    src, batch = problem.src, problem.dst.shape[0]
    beside = loop.copy_bytes(src) + src.nbytes * (src.block > 1)

    def count_for(names: set[str]) -> int | None:
        """The fewest parts of the batch that leave scratch memory for copies of those tensors."""
        nbytes = beside + sum(given[name].nbytes for name in names)
        fixed = problem.weights.nbytes * (not problem.panels)
        return batches.fewest(batch, nbytes, lambda _, n: not n or fits(builder, n + fixed))

    is_staged = (
        "dst" in planar and loop.wants_channels_last(problem) and count_for(blocked | planar)
    )
    staged = planar if is_staged else set()
    for start, stop in batches.bounds(batch, count_for(blocked | staged) or 1):
        part = problem.sliced(0, start, stop)
        parts.unblocked(builder, part, partial(_convolve, loop), staged)


def grouped_weights(problem: Convolution, weights: Operand) -> Operand:
    """`weights` as [G, O, C, ...], for the O channels of dst and the C of src in a group."""
    weights = views.by_groups(weights, 0, problem.groups)
    order = (0, 2, 1, *range(3, len(weights.shape)))
    return views.permuted(weights, order) if problem.is_transposed else weights


def grouped_result(problem: Convolution) -> Result:
    """dst and all that broadcasts to it, as [N, G, O, ...]."""
    return Result(problem.results, problem.chain).mapped(
        lambda tensor: views.by_groups(
            views.broadcast(tensor, problem.dst.shape), 1, problem.groups
        )
    )


def subsampled(image: Operand, sweeps: list[Sweep]) -> tuple[Operand, list[Sweep]]:
    """Without the places that single taps step over, which no copy should hold."""
    axes, kept = views.axes_of(image), list(sweeps)
    for n, sweep in enumerate(sweeps):
        if sweep.taps == 1 and not sweep.has_edge:
            axes[3 + n] = sweep.windows, axes[3 + n][1] * sweep.stride
            kept[n] = Sweep(sweep.windows, sweep.windows, 1)
    return views.with_axes(image, axes), kept


def _convolve(loop: Loop, problem: Convolution) -> None:
    builder, result, tensors = loop.builder, grouped_result(problem), problem.results
    src = views.by_groups(problem.src, 1, problem.groups)
    weights = grouped_weights(problem, problem.weights)
    if problem.is_transposed:
        choices = list(itertools.product(*map(residue_classes, problem.windows)))
    else:
        src, sweeps = subsampled(src, list(map(Sweep.of, problem.windows)))
        choices = [tuple(sweeps)]

    sizes = (*problem.dst.shape[:2], src.shape[2])
    pieces = list(choices) if problem.panels else pieces_of(builder.target, choices, sizes, tensors)
    summed = [piece for piece in pieces if src.size and all(sweep.taps for sweep in piece)]
    if len(summed) < len(pieces) and len(tensors) == 1 and not problem.chain:
        fill(builder, tensors["dst"], 0.0)
        pieces = summed

    fold = None
    if pieces == choices == summed and not problem.is_transposed:
        if not problem.panels and (planes := copies.padded_planes(loop, src, pieces[0])):
            src, pieces[0] = planes
            summed = pieces
        # With both zero points, the zeros that a fold adds would count as terms.
        elif not {"src_zero_points", "weights_zero_points"} <= tensors.keys():
            fold = Fold.of(loop, src, weights, pieces[0][-1])
    if summed and not fold:
        terms = problem.dst.size * src.shape[2] * problem.taps
        if problem.is_transposed:
            terms = src.size * weights.shape[1] * problem.taps
        if not problem.panels:
            uses = [filters(weights, piece, loop.width) for piece in summed]
            weights = copies.quickened(loop, weights, uses, terms // weights.size, is_image=False)
        uses = [patches(src, piece, loop.width) for piece in summed]
        src = copies.quickened(loop, src, uses, terms // src.size)
    for piece in pieces:
        part = result.mapped(lambda tensor, piece=piece: cut(tensor, piece))  # type: ignore[misc]
        with builder.temporaries():
            Piece(src, weights, piece, part, problem.panels).launch(loop, fold)


def _weights_gradient(loop: Loop, problem: WeightsGradient) -> None:
    builder, dst = loop.builder, problem.diff_weights
    if not problem.image.size or not problem.pooled.size:
        fill(builder, dst, 0.0)
        return
    image, pooled = (
        views.by_groups(tensor, 1, problem.groups) for tensor in (problem.image, problem.pooled)
    )
    image, given = subsampled(image, list(map(Sweep.of, problem.windows)))
    sweeps, single = tuple(given), [Sweep(n, n, 1) for n in pooled.shape[3:]]
    dst = room = sums = views.by_groups(dst, 0, problem.groups)
    terms = pooled.size * math.prod(dst.shape[2:])
    if planes := copies.padded_planes(loop, image, sweeps):
        image, sweeps = planes
    elif fold := Fold.of(loop, image, dst, sweeps[-1]):
        image, sweeps, (room, sums) = fold.image(image), fold.sweeps(sweeps), fold.weights_room(dst)
    else:
        uses = [patches(image, sweeps, loop.width)]
        image = copies.quickened(loop, image, uses, terms // image.size)
    uses = [patches(pooled, single, loop.width)]
    pooled = copies.quickened(loop, pooled, uses, terms // pooled.size)

    windows = patches(image, sweeps, loop.width).transposed()
    channels = patches(pooled, single, loop.width).transposed()
    groups, outputs, inputs, *taps = views.axes_of(sums)
    axes = (*[(1, 0)] * len(taps), groups, *taps, inputs, outputs)
    channels = replace(channels, lines=channels.lines[-1:])
    loop.multiply(windows, channels, Result.bare(views.with_axes(sums, axes)))
    copies.copy(builder, dst, room)
