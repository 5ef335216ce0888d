"""Copies that put a tensor's channels side by side. None is larger than its tensor by much."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from ... import _layouts
from ..._kernels.plan import ALIGNMENT
from ...dtypes import DType
from ...memory_desc import MemoryDesc
from ..core.builder import CPU_WIDTH, Builder
from ..core.space import Operand, round_up
from ..matrix.scratch import fits
from ..movement.reorder import relayout
from ..movement.weighted_sum import fill
from . import views
from .gathered import Gathered
from .loop import Loop
from .sweeps import Sweep


def unblocked_like(builder: Builder, tensor: Operand) -> Operand:
    """`tensor`, or if that is blocked, a temporary with the channels last."""
    return tensor if tensor.block == 1 else channels_last(builder, tensor.shape, tensor.dtype)


def channels_last(builder: Builder, shape: tuple[int, ...], dtype: DType) -> Operand:
    """A temporary in that layout."""
    return builder.scratch(channels_last_desc(shape, dtype))


def channels_last_desc(shape: tuple[int, ...], dtype: DType) -> MemoryDesc:
    """Of any rank."""
    layout = _layouts.spell(_layouts.Layout(_layouts.channels_last(len(shape))))
    return MemoryDesc(shape, dtype, layout)


def unblocked(builder: Builder, tensor: Operand) -> Operand:
    """The same with the values of `tensor`."""
    result = unblocked_like(builder, tensor)
    copy(builder, result, tensor)
    return result


def copy(builder: Builder, dst: Operand, src: Operand) -> None:
    """Does nothing if they are the same."""
    if dst != src and dst.size:
        relayout(builder, dst, src)


def quickened(
    loop: Loop, tensor: Operand, uses: Iterable[Gathered], reuse: int, *, is_image: bool = True
) -> Operand:
    """An image [N, G, C, ...] or weights [G, O, C, ...], or a copy that is quicker for its `uses`.

    Each value is multiplied about `reuse` times.
    """
    builder, (first, second, channels, *spatial) = loop.builder, tensor.shape
    if loop.reads_quickly(tensor, uses, is_image=is_image):
        return tensor
    is_worth = loop.repays_copy(channels, reuse, is_image=is_image)
    pitch = round_up(channels, builder.by_schedule(cpu=1, gpu=ALIGNMENT // tensor.dtype.itemsize))
    shape = (first, *spatial, second, pitch) if is_image else (first, second, *spatial, pitch)
    if not is_worth or not fits(builder, math.prod(shape) * tensor.dtype.itemsize):
        return tensor
    count = len(spatial)
    order = (0, -2, -1, *range(1, 1 + count)) if is_image else (0, 1, -1, *range(2, 2 + count))
    room = views.permuted(builder.scratch(MemoryDesc(shape, tensor.dtype)), order)
    relayout(builder, room := replace(room, shape=tensor.shape), tensor)
    return room


def padded_planes(
    loop: Loop, image: Operand, sweeps: Sequence[Sweep]
) -> tuple[Operand, tuple[Sweep, ...]] | None:
    """For a CPU, a planar `image` [N, G, C, ...] with its padding, and the sweeps over that.

    Without edges, lanes can run along the rows, where a few channels would not fill them.
    """
    builder, last = loop.builder, sweeps[-1]
    is_suited = builder.target.has_simd and not loop.arithmetic.is_integer
    is_planar = image.strides[-1] * last.stride <= 2 and last.windows >= CPU_WIDTH
    if not (is_suited and is_planar and image.shape[2] < CPU_WIDTH):
        return None
    if not any(sweep.has_edge for sweep in sweeps):
        return image, tuple(sweeps)
    shape = (*image.shape[:3], *(sweep.places for sweep in sweeps))
    if not fits(builder, math.prod(shape) * image.dtype.itemsize):
        return None
    room = builder.scratch(MemoryDesc(shape, image.dtype))
    fill(builder, room, 0.0)
    _copy_within_padding(builder, room, image, sweeps)
    return room, tuple(replace(sweep, extent=sweep.places, origin=0) for sweep in sweeps)


def _copy_within_padding(
    builder: Builder, room: Operand, image: Operand, sweeps: Sequence[Sweep]
) -> None:
    """`room` has the places of `sweeps` along its last axes."""
    for axis, sweep in enumerate(sweeps, start=len(image.shape) - len(sweeps)):
        kept = max(min(sweep.extent, sweep.places + sweep.origin), 0)
        room = room.sliced(axis, -sweep.origin, kept - sweep.origin)
        image = image.sliced(axis, 0, kept)
    copy(builder, room, image)


@dataclass(frozen=True)
class Fold:
    """For an image of a few channels, as a first layer has: the taps of a row as more channels.

    The image gets its padding along the last axis, `sweep`, and `pitch` channels, with which each
    window starts a vector. The channels that it gains are zeros, as are their weights.
    """

    builder: Builder
    sweep: Sweep
    pitch: int

    @classmethod
    def of(cls, loop: Loop, image: Operand, weights: Operand, sweep: Sweep) -> Fold | None:
        """If that shortens the depth, or on a CPU makes its runs longer."""
        (batch, groups, channels, *spatial), width = image.shape, loop.width
        if groups > 1 or sweep.taps < 2 or sweep.spacing != 1 or not 0 < channels < CPU_WIDTH:
            return None
        fold = cls(loop.builder, sweep, round_up(channels, width // math.gcd(width, sweep.stride)))
        depth, unfolded = sweep.taps * fold.pitch, sweep.taps * loop.padded_run(channels)
        if width > 1 and loop.padded_run(depth) >= unfolded:
            return None
        rows = batch * math.prod(spatial[:-1]), weights.size // (channels * sweep.taps)
        lengths = fold._length(sweep.places, image), fold._length(sweep.taps, weights)
        nbytes = rows[0] * lengths[0] * image.dtype.itemsize
        nbytes += rows[1] * lengths[1] * weights.dtype.itemsize
        return fold if fits(loop.builder, nbytes) else None

    def sweeps(self, sweeps: Sequence[Sweep]) -> tuple[Sweep, ...]:
        """Those over the folded image."""
        return (*sweeps[:-1], Sweep(self.sweep.windows, self.sweep.windows, 1))

    def image(self, image: Operand) -> Operand:
        """The folded form of `image` [N, 1, C, ...], whose last axis is the windows."""
        sweep = self.sweep
        if sweep.has_edge or not self._lies_folded(image):
            room = self._room(image, sweep.places)
            if sweep.has_edge or self.pitch > image.shape[2]:
                self._clear(room)
            _copy_within_padding(self.builder, room, image, [sweep])
            image = room
        return self._folded(image, (sweep.windows, sweep.stride * self.pitch))

    def weights(self, weights: Operand) -> Operand:
        """The folded form of `weights` [1, O, C, ...]."""
        room, folded = self.weights_room(weights)
        if self.pitch > weights.shape[2]:
            self._clear(room)
        copy(self.builder, room, weights)
        return folded

    def weights_room(self, weights: Operand) -> tuple[Operand, Operand]:
        """Memory for `weights`, which may be their own: with their shape, and folded."""
        room = weights if self._lies_folded(weights) else self._room(weights, self.sweep.taps)
        return room, self._folded(room, (1, 0))

    def _length(self, places: int, tensor: Operand) -> int:
        return round_up(places * self.pitch, ALIGNMENT // tensor.dtype.itemsize)

    def _lies_folded(self, tensor: Operand) -> bool:
        first, second, (channels, step), *rows, (_, place_step) = views.axes_of(tensor)
        others = [step for _, step in (first, second, *rows)]
        is_aligned = self.builder.target.has_simd or self.builder.is_aligned(tensor, others)
        return is_aligned and (step == 1 or channels == 1) and channels == self.pitch == place_step

    def _room(self, tensor: Operand, places: int) -> Operand:
        first, second, channels, *rows, _ = tensor.shape
        desc = MemoryDesc((first, second, *rows, self._length(places, tensor)), tensor.dtype)
        room = self.builder.scratch(desc)
        *outer, _ = zip(room.shape, room.strides, strict=True)
        axes = (*outer[:2], (channels, 1), *outer[2:], (places, self.pitch))
        return views.with_axes(room, axes)

    def _clear(self, room: Operand) -> None:
        fill(self.builder, views.with_axes(room, [(room.shape[0] * room.strides[0], 1)]), 0.0)

    def _folded(self, tensor: Operand, last: tuple[int, int]) -> Operand:
        first, second, _, *rows, _ = views.axes_of(tensor)
        return views.with_axes(
            tensor, (first, second, (self.sweep.taps * self.pitch, 1), *rows, last)
        )
