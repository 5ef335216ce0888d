"""Launches of spirv/ops/filter.cl, which pools or resamples dense images in local memory."""

from __future__ import annotations

import enum
from collections.abc import Sequence
from dataclasses import dataclass

from ...dtypes import BF16, F16, F32
from ..core.batches import planes_as_images
from ..core.builder import Builder, NotMeant
from ..core.contracts import Call, limit
from ..core.space import Dim, Operand, axes_of
from .strips_gpu import Reach, Stencil, extents, take_strips

MAX_WEIGHTS = limit("filter", "MAX_WEIGHTS")
# The kernel is compiled for the size of an image, which only large tensors repay.
LEAST_BYTES = 16 << 20
_MAX_TAPS, _WEIGHT_BITS = limit("filter", "MAX_TAPS"), limit("filter", "WEIGHT_BITS")
# Pixels of such runs are quicker as vectors, straight from memory. Pairs of floats are not, where
# windows overlap.
_RUN_BYTES = 8
# Of windows that overlap, and of those whose winners come along.
_MOST_CHANNELS = 64, 32
# Coordinates within an image must add up within 32 bits.
_LONGEST_SIDE = 1 << 27


class Terms(enum.StrEnum):
    """What the kernel makes of an output's taps."""

    WEIGHED = enum.auto()
    LARGEST = enum.auto()
    COPIED = enum.auto()
    ROUTED = enum.auto()


@dataclass(frozen=True)
class Filter:
    """Along one axis, input i has a part of ``weights[i * up - o * down + offset]`` in output o."""

    weights: tuple[int, ...]
    offset: int
    up: int = 1
    down: int = 1

    def transposed(self) -> Filter:
        """The filter of its gradient."""
        return Filter(self.weights[::-1], len(self.weights) - 1 - self.offset, self.down, self.up)

    @property
    def reach(self) -> Reach:
        """The inputs that its outputs read."""
        return Reach(len(self.weights), self.offset, self.up, self.down)

    @property
    def packed(self) -> int:
        """The weights as one word."""
        return sum(weight << n * _WEIGHT_BITS for n, weight in enumerate(self.weights))


def filter_images(
    builder: Builder,
    tensors: Sequence[Operand],
    filters: Sequence[Filter],
    terms: Terms,
    scale: float,
    *,
    clamps: bool,
) -> None:
    """The `tensors` are dst, src and any winners. Each output is `scale` times its `terms`.

    If it `clamps`, inputs outside the image stand for the nearest ones inside.
    """
    if len(filters) != 2 or any(max(len(f.weights), f.up, f.down) > MAX_WEIGHTS for f in filters):
        raise NotMeant("it is for short filters along two axes")
    tensors = planes_as_images(builder, tensors)
    _, channels, _, pixels = tensors[1].shape
    height, width = (axis.reach for axis in filters)
    overlaps = width.span > max(width.up, width.down)
    run_bytes = _RUN_BYTES * (1 + (overlaps and tensors[1].dtype == F32))
    if width.taps > _MAX_TAPS or not _suits(builder, tensors, run_bytes):
        raise NotMeant(
            "it is for a few taps, on large and dense images whose pixels are no vectors"
        )
    if overlaps and channels > _MOST_CHANNELS[terms == Terms.ROUTED]:
        raise NotMeant("a tile would hold too few pixels, beside those that it shares")
    constants: dict[str, int | str] = {
        "TERMS": terms,
        "CLAMPS": clamps,
        "UP": height.up,
        "DOWN": height.down,
        "WEIGHTS": filters[0].packed,
        "PHASE": height.phase,
        "TAPS": width.taps,
        "SPAN": width.span,
    }
    params = {
        **axes_of(up=width.up, channels=channels),
        "down": width.down,
        "shift": width.shift,
        "before": width.before,
        "pixels": pixels,
        "weights": filters[1].packed,
        "last_tap": height.span * width.span - 1,
        "scale": scale,
    }
    take_strips(builder, Stencil("filter", tensors, height, width), Call(constants, params))


def _suits(builder: Builder, tensors: Sequence[Operand], run_bytes: int) -> bool:
    dst, src, *_ = tensors
    is_floats = dst.dtype == src.dtype and src.dtype in (F32, F16, BF16)
    is_large = src.size > 0 and max(dst.nbytes, src.nbytes) >= LEAST_BYTES
    has_runs = src.shape[1] * src.dtype.itemsize % run_bytes == 0
    if not (builder.target.has_teams and is_floats and is_large) or has_runs:
        return False
    return all(
        _is_dense(t) and builder.is_aligned(t) and max(extents(t)) <= _LONGEST_SIDE for t in tensors
    )


def _is_dense(tensor: Operand) -> bool:
    """Whether it is images, rows, pixels and channels, in this order and with no gap."""
    view = tensor.view([Dim(axis, tensor.shape[axis]) for axis in (0, 2, 3, 1)])
    return tensor.block == 1 and view.step == 1 and not view.terms
