"""Piece: one sweep along each axis of a convolution, which is one implicit product."""

from __future__ import annotations

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

from ... import dtypes
from ..._kernels.target import Target
from ...memory_desc import MemoryDesc
from ..core.builder import CPU_WIDTH, Builder
from ..core.space import Operand, Struct, axis_of, ceil_div, round_up
from ..matrix.tiling import EXACT_DEPTH, spare_scratch
from ..movement.weighted_sum import fill
from . import views
from .copies import RESERVE, Fold
from .gathered import Digit, Gathered, filters, patches
from .loop import Loop, Result
from .sweeps import Sweep, is_mostly_padding

# No run is padded to a multiple of more.
_WIDEST = 16


@dataclass(frozen=True)
class Piece:
    """`src` is [N, G, C, ...], `weights` [G, O, C, ...] and `result` [classes..., G, N, ..., O].

    `panels` hold the weights, if they are packed so.
    """

    src: Operand
    weights: Operand
    sweeps: tuple[Sweep, ...]
    result: Result
    panels: Operand | None = None

    @property
    def depth(self) -> int:
        """The terms of a sum."""
        return self.src.shape[2] * math.prod(sweep.taps for sweep in self.sweeps)

    def launch(self, loop: Loop, fold: Fold | None = None) -> None:
        """Its product, and before it those that zero points need."""
        builder = loop.builder
        room = max(spare_scratch(builder), RESERVE) // 2
        if self._sums_bytes(loop) > room and (halves := self._halves()):
            for half in halves:
                with builder.temporaries():
                    half.launch(loop)
            return
        piece = self
        if self.depth and "src_zero_points" in self.result.tensors:
            piece = piece._with_column_sums(loop)
        if self._needs_row_sums(loop):
            piece = piece._with_row_sums(loop)
        if fold:
            weights = self.weights if self.panels else fold.weights(self.weights)
            sweeps = fold.sweeps(self.sweeps)
            piece = replace(piece, src=fold.image(self.src), weights=weights, sweeps=sweeps)
        windows = patches(piece.src, piece.sweeps, loop.width)
        if not self.depth:
            windows = replace(windows, sweeps=())
        loop.multiply(windows, piece._filters(loop), piece.result, self.panels)

    def _filters(self, loop: Loop) -> Gathered:
        matrix = filters(self.weights, self.sweeps, loop.width)
        if not self.panels:
            return matrix
        # As blocked_loop.h wants it, the lines' step is the bytes of a panel.
        (groups, outputs, *_), (group_step, step, *_) = self.weights.shape, self.panels.strides
        return Gathered(
            self.panels,
            start=0,
            batch=(*matrix.batch[:-1], Digit(groups, group_step)),
            lines=(Digit(outputs, step * self.panels.dtype.itemsize),),
            depth=(Digit(self.depth, 1),),
        )

    def _needs_row_sums(self, loop: Loop) -> bool:
        is_flipped = loop.bytes_type is not None and loop.bytes_type != self.weights.dtype
        return bool(self.depth) and (is_flipped or "weights_zero_points" in self.result.tensors)

    def _sums_bytes(self, loop: Loop) -> int:
        """The scratch memory that exact sums cannot do without."""
        if not loop.arithmetic.is_integer:
            return 0
        dst = self.result.tensors["dst"]
        parts = ceil_div(_padded_depth(self.src.shape[2], self.sweeps), EXACT_DEPTH)
        each = parts * round_up(dst.shape[-1] + 1, _WIDEST) if parts > 1 else 0
        return 4 * dst.size // dst.shape[-1] * (each + self._needs_row_sums(loop))

    def _halves(self) -> list[Piece]:
        """Along the longest of the batch and the spatial axes, if one can be cut."""
        first, shape = len(self.sweeps) + 1, self.result.tensors["dst"].shape
        axis = max(range(first, len(shape) - 1), key=shape.__getitem__)
        if shape[axis] == 1:
            return []

        def part(start: int, stop: int) -> Piece:
            result = self.result.mapped(lambda tensor: tensor.sliced(axis, start, stop))
            if axis == first:
                return replace(self, src=self.src.sliced(0, start, stop), result=result)
            sweeps = list(self.sweeps)
            sweeps[axis - first - 1] = sweeps[axis - first - 1].part(start, stop)
            return replace(self, sweeps=tuple(sweeps), result=result)

        return [part(0, shape[axis] // 2), part(shape[axis] // 2, shape[axis])]

    def _with_row_sums(self, loop: Loop) -> Piece:
        count, shape = len(self.sweeps), self.result.tensors["dst"].shape
        sums = _scratch_sums(loop.builder, (*[1] * count, *shape[count:-1], 1))
        self._sum_windows(loop, sums)
        return self._with_sums("row_sums", sums)

    def _sum_windows(self, loop: Loop, sums: Operand) -> None:
        """The sum of each window is its product with ones."""
        dtype = self.weights.dtype if loop.bytes_type is None else loop.bytes_type
        ones = _ones(loop.builder, (self.weights.shape[0], 1, *self.weights.shape[2:]), dtype)
        sweeps = tuple(replace(sweep, classes=1) for sweep in self.sweeps)
        Piece(self.src, ones, sweeps, Result.bare(sums)).launch(loop)

    def _with_column_sums(self, loop: Loop) -> Piece:
        """The sums of the weights that fall inside the image are their products with ones.

        The padding is read as 0, so this makes it count as the zero point.
        """
        sweeps = tuple(sweep.borders for sweep in self.sweeps)
        count, shape = len(sweeps), self.result.tensors["dst"].shape
        windows = [sweep.windows for sweep in sweeps]
        sums = _scratch_sums(loop.builder, (*shape[: count + 1], 1, *windows, shape[-1]))
        extents = (1, *self.src.shape[1:3], *(sweep.extent for sweep in sweeps))
        ones = _ones(loop.builder, extents, self.src.dtype)
        Piece(ones, self.weights, sweeps, Result.bare(sums), self.panels).launch(loop)
        first = replace(sums, shape=(*shape[: count + 1], *[1] * (count + 1), shape[-1]))
        borders = list(map(_border, self.sweeps, sums.strides[count + 2 : -1]))[::-1]
        piece = self._with_sums("column_sums", first)
        if max(windows) == 1:
            return piece
        if "weights_zero_points" in self.result.tensors:
            # They lie as the sums do, to share their borders.
            room = _scratch_sums(loop.builder, sums.shape)
            counts = replace(room, shape=(*[1] * count, *sums.shape[count:-1], 1))
            replace(self, src=ones, sweeps=sweeps)._sum_windows(loop, counts)
            first = replace(room, shape=(*[1] * count, shape[count], *[1] * (count + 2)))
            piece = piece._with_sums("term_counts", first)
        return replace(piece, result=replace(piece.result, borders=borders))

    def _with_sums(self, name: str, sums: Operand) -> Piece:
        tensors = self.result.tensors
        tensors = {**tensors, name: views.broadcast(sums, tensors["dst"].shape)}
        return replace(self, result=replace(self.result, tensors=tensors))


def avoids_edges(
    target: Target, sweeps: Sequence[Sweep], channels: int, outputs: int, options: Collection[str]
) -> bool:
    """Whether to cut `sweeps` at their edges: for speed, or as borders cannot serve a zero point.

    `channels` are those of a group of src, and `outputs` all those of dst.
    """
    if target.has_simd and channels >= CPU_WIDTH and is_mostly_padding(sweeps):
        return True
    if "src_zero_points" not in options or not any(sweep.has_edge for sweep in sweeps):
        return False
    sums = outputs * math.prod(sweep.classes * sweep.borders.windows for sweep in sweeps)
    is_deep = _padded_depth(channels, sweeps) > EXACT_DEPTH
    return is_deep or 4 * sums * (1 + ("weights_zero_points" in options)) > RESERVE // 2


def cut(tensor: Operand, sweeps: Sequence[Sweep]) -> Operand:
    """The part of `tensor` [N, G, O, ...] that `sweeps` write, as a Piece's result."""
    batch, groups, outputs, *spatial = views.axes_of(tensor)
    pairs = [(sweep, step) for sweep, (_, step) in zip(sweeps, spatial, strict=True)]
    classes = ((sweep.classes, sweep.class_step * step) for sweep, step in pairs)
    windows = ((sweep.windows, sweep.step * step) for sweep, step in pairs)
    start = sum(sweep.first * step for sweep, step in pairs)
    return views.with_axes(tensor, (*classes, groups, batch, *windows, outputs), start)


def _padded_depth(channels: int, sweeps: Sequence[Sweep]) -> int:
    return round_up(channels, _WIDEST) * math.prod(sweep.taps for sweep in sweeps)


def _border(sweep: Sweep, step: int) -> Struct:
    shared = sweep.interior or range(1)
    return {"windows": axis_of(sweep.windows), "low": shared[0], "high": shared[-1], "step": step}


def _scratch_sums(builder: Builder, shape: tuple[int, ...]) -> Operand:
    """Dense, and of any rank."""
    room = builder.scratch(MemoryDesc((math.prod(shape),), dtypes.S32))
    return views.with_axes(room, ((n, math.prod(shape[a + 1 :])) for a, n in enumerate(shape)))


def _ones(builder: Builder, shape: tuple[int, ...], dtype: dtypes.DType) -> Operand:
    """Only the channels, which are axis 2, take memory."""
    room = builder.scratch(MemoryDesc((shape[2],), dtype))
    fill(builder, room, 1.0)
    return views.with_axes(room, ((n, int(axis == 2)) for axis, n in enumerate(shape)))
