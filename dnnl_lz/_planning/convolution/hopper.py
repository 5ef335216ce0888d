"""Convolutions for Hopper, each restated as the problem that its loop does best."""

from __future__ import annotations

import math
from dataclasses import replace
from functools import partial

from ..core.builder import Builder, NotMeant
from ..core.post_op_chain import PostOpChain
from ..core.space import Operand
from ..matrix.hopper_loop import operand_of
from ..matrix.scratch import RESERVE, spare_scratch
from ..pooling.window import Window
from . import batches, copies, views
from .hopper_launch import KERNEL, HopperLoop
from .implicit import on_loop
from .joined import blocks, diagonal, with_joined_groups
from .problem import Convolution, Problem, WeightsGradient

# The sums of a tile that is usual for a gradient of the weights.
_TILE_SUMS = 128 * 128
# From so many weights, their gradient is quicker by way of a copy than one element at a time.
_MANY_WEIGHTS = 1 << 19
# Narrower groups are quicker tap by tap: as they are, and if they would have to be copied.
_LEAST_CHANNELS, _LEAST_PLANAR_CHANNELS = 4, 8
_MOST_TAPS = 1 << 15


def hopper(builder: Builder, problem: Problem) -> None:
    """A problem in floats that the unit multiplies as they are."""
    loop = _loop_for(builder, problem)
    if isinstance(problem, Convolution):
        on_loop(loop, problem)
    elif turned := _over_images(builder, problem):
        on_loop(loop, turned)
    else:
        _weights_gradient(loop, problem)


def joined_groups(builder: Builder, problem: Problem) -> None:
    """Small groups side by side, as one whose weights are blocks on a diagonal.

    No sum takes in another group's channels, which might be NaN: a convolution skips the other
    blocks, and their gradient is thrown away.
    """
    loop = _loop_for(builder, problem)
    weights = problem.diff_weights if isinstance(problem, WeightsGradient) else problem.weights
    outputs, inputs = weights.shape[0] // problem.groups, weights.shape[1]
    is_blocked = any(isinstance(t, Operand) and t.block > 1 for t in vars(problem).values())
    if problem.arithmetic.src.itemsize != 2 or is_blocked or not weights.size:
        raise NotMeant
    most = loop.longest_step // max(inputs, outputs)
    count = max(n for n in range(1, max(most, 1) + 1) if problem.groups % n == 0)
    if count == 1:
        raise NotMeant
    if isinstance(problem, WeightsGradient):
        shape = (weights.shape[0], count * inputs, *weights.shape[2:])
        groups = problem.groups // count
        least = _LEAST_PLANAR_CHANNELS if loop.copy_bytes(problem.image) else _LEAST_CHANNELS
        if min(inputs, outputs) < least or count * math.gcd(inputs, outputs) % builder.width:
            raise NotMeant
        room = copies.channels_last(builder, shape, weights.dtype)
        _weights_gradient(loop, replace(problem, diff_weights=room, groups=groups))
        copies.copy(builder, blocks(weights, groups, count), diagonal(room, groups, count))
        return
    if {inputs, outputs} != {builder.limit(KERNEL, "SQUARE")} or count < most:
        raise NotMeant
    joined = with_joined_groups(builder, problem, count, is_cleared=False)
    on_loop(replace(loop, joins_groups=True), joined)


def _loop_for(builder: Builder, problem: Problem) -> HopperLoop:
    if problem.arithmetic.is_integer:
        raise NotMeant("it multiplies integers")
    operand_of(problem.arithmetic)
    return HopperLoop.of(builder, problem.arithmetic, "mma")


def _over_images(builder: Builder, problem: WeightsGradient) -> Convolution | None:
    """A single tap's gradient, if the planes are aligned runs.

    It is a convolution whose channels are the pixels, and whose one window takes in all images.
    """
    pair, dst = (problem.image, problem.pooled), problem.diff_weights
    images, _, *plane = problem.image.shape
    is_single = all(
        (w.kernel, w.before, w.pooled) == (1, 0, w.image) and w.stride == 1 for w in problem.windows
    )
    if not is_single or problem.groups > 1 or any(t.block > 1 or not t.size for t in (*pair, dst)):
        return None
    runs = views.continuous(pair, range(2, 2 + len(plane)))
    if len(runs) != 1 or images > _MOST_TAPS:
        return None
    src, weights = (views.joined(tensor, ([1], runs[0], [0])) for tensor in pair)
    if not all(t.strides[1] == 1 and builder.is_aligned(t, t.strides[::2]) for t in (src, weights)):
        return None
    dst = views.joined(dst, ([1], [0], []))
    chain = PostOpChain((), dst.shape)
    window = Window(image=images, kernel=images)
    return Convolution(src, weights, dst, (window,), 1, False, {}, chain, problem.math)


def _weights_gradient(loop: HopperLoop, problem: WeightsGradient) -> None:
    """In as many parts of the batch as leave room for the copies."""
    builder, dst, images = loop.builder, problem.diff_weights, problem.image.shape[0]
    copied, spare = (
        sum(map(loop.copy_bytes, (problem.image, problem.pooled))),
        spare_scratch(builder),
    )
    # Few weights need the depth in parts, with sums of their own, to fill the device.
    busy = builder.target.compute_units * min(dst.size, _TILE_SUMS)
    kept = max(4 * busy * (busy >= 2 * dst.size), RESERVE)

    def fits(count: int, nbytes: int) -> bool:
        return nbytes + kept + 4 * dst.size * count * (count > 1) <= spare

    if (count := batches.fewest(images, copied, fits) or 1) > 1:
        shares = [problem.sliced(0, *bounds) for bounds in batches.bounds(images, count)]
        batches.sum_gradients(builder, shares, partial(on_loop, loop))
        return
    is_strided = dst.strides[1] > 1 and dst.block == 1 and dst.size >= _MANY_WEIGHTS
    is_staged = is_strided and fits(1, copied + dst.nbytes)
    room = copies.channels_last(builder, dst.shape, dst.dtype) if is_staged else dst
    on_loop(loop, replace(problem, diff_weights=room))
    copies.copy(builder, dst, room)
