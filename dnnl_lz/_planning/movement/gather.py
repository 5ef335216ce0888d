"""Launches of spirv/ops/gather.cl and shuffle_blocks.cl, which keep the bits of equal types."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from ..._base.checks import INT32_MAX
from ..._kernels.plan import Scratch, Table
from ..._layouts import CHANNEL_AXIS
from ...dtypes import S32
from ..core.builder import CPU_WIDTH, Builder, Unsuitable, traits
from ..core.contracts import Call
from ..core.space import NO_BROADCAST, Integers, Operand, View, axis_of, walk
from ..loops.map import CPU_FEWEST_ROWS, CPU_LONG_PLANE, Map, Segment

# Longer axes are not worth a table.
LONGEST_TABLE = 1 << 16
# In order, each plane starts with no prefetch. Going down a batch has that only once.
_CPU_FAR_PLANE = 8192


def copy(builder: Builder, dst: Operand, src: Operand) -> None:
    """Copies `src` to `dst`, which has the same shape."""
    sweep = Map(builder, "gather", [dst, src])
    call = sweep.argument("src", src) + sweep.argument("dst", dst, stored=True)
    call += Call(params={"shifts": NO_BROADCAST, "span": src.span})
    sweep.launch(call, src.nbytes + dst.nbytes)


def gather(builder: Builder, dst: Operand, src: Operand, axis: int, indices: Integers) -> None:
    """Copies to each place along `axis` of `dst` the place of `src` that `indices` names."""
    unshifted = src.sliced(axis, 0, len(indices))
    shifts = _offsets(src, axis, indices) - _offsets(src, axis, np.arange(len(indices)))
    # A Table is aligned as scratch memory is.
    shape = tuple(len(indices) if n == axis else 1 for n in range(len(dst.shape)))
    table = Operand(Scratch(), S32, shape, (1,) * len(shape))
    spans_blocks = builder.target.has_simd and axis == CHANNEL_AXIS and src.block > 1
    segment = _segment(table.view(walk(dst, [unshifted]))) if spans_blocks else None
    sweep = Map(
        builder,
        "gather",
        [dst, unshifted],
        [table],
        prepared=True,
        segment=segment,
        long_plane=CPU_LONG_PLANE if dst.shape[0] < CPU_FEWEST_ROWS else _CPU_FAR_PLANE,
    )
    view = unshifted.view(sweep.dims)
    if int(np.abs(shifts).max()) + CPU_WIDTH * view.step > INT32_MAX:
        raise Unsuitable("the tensor is so large that elements move by more than 2**31 places")

    access = builder.access(unshifted, view, sweep.lanes, [int(np.gcd.reduce(shifts))])
    shifts_traits, shifts_view = sweep.bind_broadcast(table)
    constants = {
        "SRC": traits(view, access, src.dtype),
        "SHIFTS": shifts_traits,
        "SPANS_BLOCKS": spans_blocks,
    }
    params = {"shifts": shifts_view, "span": src.span}
    call = sweep.argument("src", unshifted) + sweep.argument("dst", dst, stored=True)
    call += Call(constants, params, {"shifts": Table(shifts.astype(np.int32).tobytes())})
    sweep.launch(call, unshifted.nbytes + dst.nbytes)


def copy_channels(builder: Builder, dst: Operand, src: Operand, first: int) -> None:
    """Fills `dst` from the channels of `src` from `first` on, which need not start a block."""
    count = dst.shape[CHANNEL_AXIS]
    if count <= LONGEST_TABLE:
        gather(builder, dst, src, CHANNEL_AXIS, np.arange(first, first + count))
        return
    # The shifts repeat with the blocks, so one period's table serves them all.
    period, skip = max(dst.block, src.block), first % src.block
    times, rest = divmod(count, period)
    src = src.sliced(CHANNEL_AXIS, first - skip, first + count)

    def folded(tensor: Operand, channels: int) -> Operand:
        part, step = tensor.sliced(CHANNEL_AXIS, 0, channels), tensor.offset(CHANNEL_AXIS, period)
        return replace(part, shape=(*part.shape, times), strides=(*part.strides, step))

    copy_channels(builder, folded(dst, period), folded(src, skip + period), skip)
    if rest:
        tail = src.sliced(CHANNEL_AXIS, count - rest, skip + count)
        copy_channels(builder, dst.sliced(CHANNEL_AXIS, count - rest, count), tail, skip)


def shuffle_blocks(builder: Builder, dst: Operand, src: Operand, rows: int, columns: int) -> None:
    """Transposes the matrix that the blocked channels of `src` make."""
    rank = len(dst.shape)
    shape = (1, dst.shape[CHANNEL_AXIS], *[1] * (rank - 2))
    channel = Operand(Scratch(), S32, shape, (1,) * rank)
    sweep = Map(builder, "shuffle_blocks", [dst])
    pixels, channels = src.sliced(CHANNEL_AXIS, 0, 1).view(sweep.dims), channel.view(sweep.dims)
    constants = {
        "SRC": traits(pixels, dtype=src.dtype),
        "CHANNEL": traits(channels),
        "BLOCK": src.block,
    }
    params = {
        "src": pixels.struct(),
        "channel": channels.struct(),
        "rows": axis_of(rows),
        "columns": columns,
        "block_stride": src.strides[CHANNEL_AXIS],
    }
    call = sweep.argument("dst", dst, stored=True) + Call(constants, params, {"src": src})
    sweep.launch(call, src.nbytes + dst.nbytes)


def _segment(shifts: View) -> Segment | None:
    """The plane of one block of channels, if `shifts` start again with each of its pixels."""
    match shifts.terms:
        case ((block, jump), (plane, _), *_) if jump == -block * shifts.step:
            return Segment(plane, block)
    return None


def _offsets(tensor: Operand, axis: int, indices: Integers) -> Integers:
    block = tensor.block if axis == CHANNEL_AXIS else 1
    return indices // block * tensor.strides[axis] + indices % block
