"""Convolutions on copies of their blocked tensors, in parts if those would not fit at once."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, replace
from typing import TypeVar

from ..core.builder import Builder
from ..core.space import Operand
from ..matrix.scratch import fits, halves, room_for_sums
from ..matrix.tiling import EXACT_DEPTH
from . import batches, copies, views
from .problem import Convolution, WeightsGradient

P = TypeVar("P", Convolution, WeightsGradient)


def unblocked(
    builder: Builder,
    problem: Convolution,
    plan: Callable[[Convolution], None],
    staged: Collection[str] = (),
) -> None:
    """Follows `plan` with channels-last copies of the blocked tensors, and of those `staged`."""
    names = {name for name, t in problem.results.items() if t.block > 1 or name in staged}

    def copied(name: str, tensor: Operand) -> Operand:
        if name not in names:
            return tensor
        room = copies.channels_last(builder, tensor.shape, tensor.dtype)
        if name != "dst" or problem.chain.accumulated:
            copies.copy(builder, room, tensor)
        return room

    for part in _by_places(builder, problem, names):
        with builder.temporaries():
            whole = replace(part.with_results(copied), src=copies.unblocked(builder, part.src))
            for own in _by_channels(builder, whole):
                with builder.temporaries():
                    plan(replace(own, weights=copies.unblocked(builder, own.weights)))
            copies.copy(builder, part.dst, whole.dst)


def unblocked_gradient(
    builder: Builder, problem: WeightsGradient, plan: Callable[[WeightsGradient], None]
) -> None:
    """Follows `plan` with channels-last copies of the blocked tensors."""

    def copy_bytes(part: WeightsGradient) -> int:
        return _blocked_bytes(part.image) + _blocked_bytes(part.pooled)

    def follow(part: WeightsGradient) -> None:
        image, pooled = (copies.unblocked(builder, t) for t in (part.image, part.pooled))
        for own in _gradient_by_channels(builder, replace(part, image=image, pooled=pooled)):
            with builder.temporaries():
                room = copies.unblocked_like(builder, own.diff_weights)
                plan(replace(own, diff_weights=room))
                copies.copy(builder, own.diff_weights, room)

    # Few weights need room for the parts of their sums, to keep the device busy.
    needed, totals = copy_bytes(problem), 8 * problem.diff_weights.size
    is_tight = not fits(builder, 3 * needed // 2) and 4 * totals <= needed
    if is_tight and (pair := _halves(problem, problem.pooled.shape, copy_bytes, needed // 4)):
        batches.sum_gradients(builder, pair, follow)
    else:
        follow(problem)


def _by_places(builder: Builder, problem: Convolution, names: set[str]) -> Iterator[Convolution]:
    """Parts that leave room for copies of src and of the results `names`, and of some weights."""

    def copy_bytes(part: Convolution) -> int:
        return _blocked_bytes(part.src) + sum(part.results[name].nbytes for name in names)

    needed = copy_bytes(problem)
    # Exact sums that go in parts get as much as the copies, and the weights can be cut too.
    is_deep = problem.arithmetic.is_integer and problem.depth > EXACT_DEPTH
    beside = needed if is_deep else min(_blocked_bytes(problem.weights) // 2, needed)
    shape, pair = problem.dst.shape, []
    if not fits(builder, needed + beside):
        pair = _halves(problem, shape, copy_bytes, needed // 4)
    if not pair and not fits(builder, needed):
        # Windows that span most of the image leave little to gain, but the sums need that.
        pair = _halves(problem, shape, copy_bytes, needed // 32)
    if not pair:
        yield problem
    for half in pair:
        yield from _by_places(builder, half, names)


def _halves(
    problem: P, shape: tuple[int, ...], copy_bytes: Callable[[P], int], least_gain: int
) -> list[P]:
    """Along the outermost axis that saves so many bytes; spatial parts overlap by a window."""
    for axis, extent in enumerate(shape):
        if axis != 1 and extent > 1:
            pair = [problem.sliced(axis, *half) for half in batches.bounds(extent, 2)]
            if max(map(copy_bytes, pair)) <= copy_bytes(problem) - least_gain:
                return pair
    return []


def _by_channels(builder: Builder, problem: Convolution) -> Iterator[Convolution]:
    """Parts of the groups, or of the channels of dst, that leave room for a copy of the weights."""
    # Beside a copy of src that has taken the rest, there is no use in small parts.
    needed = _blocked_bytes(problem.weights)
    if problem.dst.shape[1] == 1 or needed <= room_for_sums(builder) or fits(builder, needed):
        yield problem
        return
    axis = int(problem.is_transposed and problem.groups == 1)
    for share in _Share.halves(problem.groups, problem.dst.shape[1]):
        part = replace(
            problem.with_results(lambda _, tensor, share=share: share.of(tensor, 1)),  # type: ignore[misc]
            src=share.of_inputs(problem.src),
            weights=share.of(problem.weights, axis),
            groups=share.groups,
        )
        yield from _by_channels(builder, part)


def _gradient_by_channels(builder: Builder, problem: WeightsGradient) -> Iterator[WeightsGradient]:
    """The same for a gradient of the weights, which is cut no more than once."""
    dst = problem.diff_weights
    if dst.shape[0] == 1 or fits(builder, _blocked_bytes(dst)):
        yield problem
        return
    for share in _Share.halves(problem.groups, dst.shape[0]):
        yield replace(
            problem,
            image=share.of_inputs(problem.image),
            pooled=share.of(problem.pooled, 1),
            diff_weights=share.of(dst, 0),
            groups=share.groups,
        )


@dataclass(frozen=True)
class _Share:
    """Some of `count` groups, or of the outputs if there is only one group."""

    start: int
    stop: int
    count: int
    is_of_groups: bool

    @classmethod
    def halves(cls, groups: int, outputs: int) -> list[_Share]:
        count = groups if groups > 1 else outputs
        return [cls(*half, count, groups > 1) for half in halves(count)]

    @property
    def groups(self) -> int:
        return self.stop - self.start if self.is_of_groups else 1

    def of(self, tensor: Operand, axis: int) -> Operand:
        each = tensor.shape[axis] // self.count
        return views.part_of(tensor, axis, self.start * each, self.stop * each)

    def of_inputs(self, tensor: Operand) -> Operand:
        return self.of(tensor, 1) if self.is_of_groups else tensor


def _blocked_bytes(tensor: Operand) -> int:
    return tensor.nbytes * (tensor.block > 1)
