"""Piece: one sweep along each axis of a convolution, which is one implicit product."""

from __future__ import annotations

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

from ... import dtypes
from ..._kernels.target import Target
from ...memory_desc import MemoryDesc
from ..core.builder import CPU_WIDTH, Builder
from ..core.space import Operand, Struct, axis_of, ceil_div, round_up
from ..matrix.product import FACTORS
from ..matrix.scratch import halves, room_for_sums
from ..matrix.tiling import EXACT_DEPTH, LAUNCH_TERMS
from ..movement.weighted_sum import fill
from . import copies, views
from .copies import Fold
from .gathered import Digit, Gathered, filters, patches
from .loop import Loop, Result
from .sweeps import Sweep, quickest_pieces

# No run is padded to a multiple of more.
_WIDEST = 16
# No more are spent on avoiding the padding.
_MOST_LAUNCHES = 96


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
        builder, piece = loop.builder, self
        if self._exact_parts > 1 and 0 < self._table_bytes <= room_for_sums(builder):
            # Halves can share these, as they have no borders.
            piece = self._with_column_sums(loop)
        if piece._sums_bytes(loop) > room_for_sums(builder) and (pair := piece._halves(loop)):
            for half in pair:
                with builder.temporaries():
                    half.launch(loop)
            return
        if piece._table_bytes:
            piece = piece._with_column_sums(loop)
        if self._needs_row_sums(loop):
            piece = piece._with_row_sums(loop)
        # The sums may have taken its room.
        if fold and Fold.of(loop, self.src, self.weights, fold.sweep):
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

    @property
    def _exact_parts(self) -> int:
        """The most parts that the depth needs, for exact sums not to wrap."""
        taps = math.prod(sweep.taps for sweep in self.sweeps)
        return ceil_div(round_up(self.src.shape[2], _WIDEST) * taps, EXACT_DEPTH)

    @property
    def _table_bytes(self) -> int:
        """The scratch memory for the column sums, if they are still to be taken."""
        tensors, is_deep = self.result.tensors, self._exact_parts > 1
        if not self.depth or "src_zero_points" not in tensors or "column_sums" in tensors:
            return 0
        shape = tensors["dst"].shape
        windows = math.prod((sweep if is_deep else sweep.borders).windows for sweep in self.sweeps)
        tables = (1 + ("weights_zero_points" in tensors)) * (1 + is_deep)
        return 4 * math.prod(shape[: len(self.sweeps) + 1]) * windows * shape[-1] * tables

    def _sums_bytes(self, loop: Loop) -> int:
        """The scratch memory that exact sums cannot do without."""
        if not loop.arithmetic.is_integer:
            return 0
        (*rows, outputs), parts = self.result.tensors["dst"].shape, self._exact_parts
        each = parts * round_up(outputs + 1, _WIDEST) if parts > 1 else 0
        return 4 * math.prod(rows) * (each + self._needs_row_sums(loop)) + self._table_bytes

    def _halves(self, loop: Loop) -> list[Piece]:
        """Along the longest axis that helps, if there is one."""
        count, shape = len(self.sweeps), self.result.tensors["dst"].shape
        axes = range(count + 1, len(shape) - 1) if self.panels else range(count, len(shape))
        # Columns are the longest only if they outnumber all rows.
        rows = math.prod(shape[count + 1 : -1])
        for axis in sorted(
            axes, key=lambda n: (n == len(shape) - 1 and shape[n] < rows, -shape[n])
        ):
            if shape[axis] > 1:
                pair = [self._sliced(axis, *half) for half in halves(shape[axis])]
                if 4 * min(half._sums_bytes(loop) for half in pair) <= 3 * self._sums_bytes(loop):
                    return pair
        return []

    def _sliced(self, axis: int, start: int, stop: int) -> Piece:
        """That part of an axis of the result, from the groups on."""
        piece = replace(self, result=self.result.mapped(lambda t: t.sliced(axis, start, stop)))
        src, weights, sweeps = self.src, self.weights, list(self.sweeps)
        spatial = axis - len(sweeps) - 2
        if axis == len(sweeps):
            src, weights = src.sliced(1, start, stop), weights.sliced(0, start, stop)
        elif spatial < 0:
            src = src.sliced(0, start, stop)
        elif spatial < len(sweeps):
            sweeps[spatial] = sweeps[spatial].part(start, stop)
        else:
            weights = weights.sliced(1, start, stop)
        return replace(piece, src=src, weights=weights, sweeps=tuple(sweeps))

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
        with loop.builder.temporaries():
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
        with loop.builder.temporaries():
            Piece(ones, self.weights, sweeps, Result.bare(sums), self.panels).launch(loop)
        tables = {"column_sums": sums}
        has_edge = any(sweep.has_edge for sweep in sweeps)
        if has_edge and "weights_zero_points" in self.result.tensors:
            # They lie as the sums do, to share their borders.
            room = _scratch_sums(loop.builder, sums.shape)
            tables["term_counts"] = replace(room, shape=(*[1] * count, *sums.shape[count:-1], 1))
            replace(self, src=ones, sweeps=sweeps)._sum_windows(loop, tables["term_counts"])
        # The kernel that merges parts knows no borders.
        is_spread = self._exact_parts > 1 or max(windows) == 1
        piece = self
        for name, table in tables.items():
            first = replace(table, shape=(*table.shape[: count + 2], *[1] * count, table.shape[-1]))
            own = _spread(loop.builder, table, self.sweeps) if is_spread else first
            piece = piece._with_sums(name, own)
        borders = list(map(_border, self.sweeps, sums.strides[count + 2 : -1]))[::-1]
        return piece if is_spread else replace(piece, result=replace(piece.result, borders=borders))

    def _with_sums(self, name: str, sums: Operand) -> Piece:
        tensors = self.result.tensors
        tensors = {**tensors, name: views.broadcast(sums, tensors["dst"].shape)}
        return replace(self, result=replace(self.result, tensors=tensors))


def pieces_of(
    target: Target,
    choices: Sequence[tuple[Sweep, ...]],
    sizes: tuple[int, ...],
    options: Collection[str],
) -> list[tuple[Sweep, ...]]:
    """`choices` of a sweep for each axis, which a CPU cuts at their edges where that is quicker.

    `sizes` are the batch, the channels of dst and those of a group of src.
    """
    if not target.has_simd or sizes[-1] < CPU_WIDTH or not all(sizes):
        return list(choices)
    launches = 1 + 2 * sum(f"{name}_zero_points" in options for name in FACTORS)
    most, pieces = _MOST_LAUNCHES // (launches * len(choices)), []
    for sweeps in choices:
        per_tap = math.prod(sizes) * math.prod(sweep.classes for sweep in sweeps)
        pieces += quickest_pieces(sweeps, launches * LAUNCH_TERMS / per_tap, most)
    return pieces


def cut(tensor: Operand, sweeps: Sequence[Sweep]) -> Operand:
    """The part of `tensor` [N, G, O, ...] that `sweeps` write, as a Piece's result."""
    batch, groups, outputs, *spatial = views.axes_of(tensor)
    pairs = [(sweep, step) for sweep, (_, step) in zip(sweeps, spatial, strict=True)]
    classes = ((sweep.classes, sweep.class_step * step) for sweep, step in pairs)
    windows = ((sweep.windows, sweep.step * step) for sweep, step in pairs)
    start = sum(sweep.first * step for sweep, step in pairs)
    return views.with_axes(tensor, (*classes, groups, batch, *windows, outputs), start)


def _spread(builder: Builder, table: Operand, sweeps: Sequence[Sweep]) -> Operand:
    """`table` [..., borders..., O] with a place for each window, where its sums differ."""
    for axis, sweep in enumerate(sweeps, start=len(table.shape) - len(sweeps) - 1):
        inside, length = sweep.interior, table.shape[axis]
        if length in (1, sweep.windows):
            continue
        whole = _scratch_sums(
            builder, (*table.shape[:axis], sweep.windows, *table.shape[axis + 1 :])
        )
        cuts = (0, inside.start, inside.stop, sweep.windows), (0, inside[0], inside[0] + 1, length)
        for places, borders in zip(*map(pairwise, cuts), strict=True):
            part = whole.sliced(axis, *places)
            copies.copy(builder, part, views.broadcast(table.sliced(axis, *borders), part.shape))
        table = whole
    return table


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
