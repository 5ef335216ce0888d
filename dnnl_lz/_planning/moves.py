"""Data movement that several primitives need: weighted sums, fills, copies and slices."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from .._layouts import CHANNEL_AXIS
from ..dtypes import F32, S32
from ..memory_desc import MemoryDesc
from .builder import Builder, Call, Fields, pointer
from .map import Map
from .space import NO_BROADCAST, NO_VIEW, Operand, ceil_div

MAX_SOURCES = 8
# In the order of spirv/reorder.cl.
REORDER_OPTIONS = ("src_scales", "dst_scales", "src_zero_points", "dst_zero_points")

_SUM_ROWS_IN_FLIGHT = 2
MOST_SLICES = 32
_SMALLEST_SLICE = 1 << 20


def weighted_sum(
    builder: Builder, dst: Operand, sources: Sequence[Operand], scales: Sequence[float]
) -> None:
    """dst = the sum of up to MAX_SOURCES scaled tensors; with none, the first scale."""
    sweep = Map(builder, [dst, *sources], rows_in_flight=_SUM_ROWS_IN_FLIGHT)
    dst_form, fields = sweep.bind(dst, stored=True)
    constants = {"DST": dst_form, "SOURCES": len(sources)}
    for n, source in enumerate(sources):
        constants[f"SRC{n}"], view = sweep.bind(source)
        fields += view
    unused = MAX_SOURCES - len(sources)
    fields += (*NO_VIEW.fields() * unused, *scales, *[0.0] * (MAX_SOURCES - len(scales)))
    pointers = tuple(map(pointer, (dst, *sources, *[None] * unused)))
    nbytes = sum(tensor.nbytes for tensor in (dst, *sources))
    sweep.launch("sum", Call(constants, fields, pointers), nbytes)


def fill(builder: Builder, dst: Operand | None, value: float) -> None:
    """Sets every element of `dst`, if there is one."""
    if dst is not None and dst.size:
        weighted_sum(builder, dst, [], [value])


def zero_padding(builder: Builder, *tensors: Operand | None) -> None:
    """Zeroes the padding lanes of those tensors that have any."""
    for tensor in tensors:
        if tensor is not None and tensor.has_padding:
            channels, padded = tensor.shape[CHANNEL_AXIS], tensor.padded().shape[CHANNEL_AXIS]
            fill(builder, tensor.sliced(CHANNEL_AXIS, channels, padded), 0.0)


def as_bits(*tensors: Operand) -> list[Operand]:
    """s32 tensors as f32 ones, for kernels that move values untouched and so keep all 32 bits."""
    if all(tensor.dtype == S32 for tensor in tensors):
        return [replace(tensor, dtype=F32) for tensor in tensors]
    return list(tensors)


def convert(
    builder: Builder,
    dst: Operand,
    src: Operand,
    options: Mapping[str, Operand] | None = None,
    beta: float | None = None,
) -> None:
    """The reorder kernel: any of REORDER_OPTIONS, and `beta` times the old `dst` if given."""
    options = options or {}
    sweep = Map(builder, [dst, src], list(options.values()), prepared=True)
    src_form, src_view = sweep.bind(src)
    dst_form, dst_view = sweep.bind(dst, stored=beta is None)
    constants = {"SRC": src_form, "DST": dst_form, "ACCUMULATES": beta is not None, "PRESENT": 0}
    fields: Fields = src_view + dst_view
    for bit, name in enumerate(REORDER_OPTIONS):
        broadcast: Fields = NO_BROADCAST
        if name in options:
            constants[name.upper()], broadcast = sweep.bind_broadcast(options[name])
            constants["PRESENT"] |= 1 << bit
        fields += broadcast
    pointers = tuple(map(pointer, (dst, src, *map(options.get, REORDER_OPTIONS))))
    call = Call(constants, (*fields, beta or 0.0), pointers)
    sweep.launch("reorder", call, src.nbytes + dst.nbytes)


def source_like(builder: Builder, name: str, desc: MemoryDesc) -> Operand:
    """The input `name` laid out as `desc`, by way of a copy if it repeats elements."""
    source = builder.operand(name)
    if source == Operand.of(source.pointer, desc):
        return source
    copy = builder.scratch(desc)
    convert(builder, copy, source)
    return copy


def slices(
    builder: Builder, axis: int, tensors: Sequence[Operand], desc: MemoryDesc
) -> Iterator[list[Operand]]:
    """Slices of `tensors` along `axis`, each followed by an f32 temporary laid out like `desc`.

    One small temporary serves all the slices of a large problem.
    """
    shape = tensors[0].shape
    count = min(max(tensors[0].size // _SMALLEST_SLICE, 1), MOST_SLICES)
    length = ceil_div(shape[axis], count)
    temporary = builder.scratch(desc._like((*shape[:axis], length, *shape[axis + 1 :]), F32))
    for start in range(0, shape[axis], length):
        stop = min(start + length, shape[axis])
        parts = [tensor.sliced(axis, start, stop) for tensor in tensors]
        yield [*parts, temporary.sliced(axis, 0, stop - start)]
