"""Data movement that several primitives need: zeroed padding, copies and slices."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from ..._layouts import CHANNEL_AXIS
from ...dtypes import F32, FLOAT8_NAMES, S32, U8, DType, name as name_of
from ...memory_desc import MemoryDesc
from ..core.builder import Builder
from ..core.contracts import Call, code
from ..core.exact import int64_of, magnitude
from ..core.space import NO_BROADCAST, Operand, ceil_div
from ..loops.map import Map
from .weighted_sum import fill

# The optional inputs of the reorder kernel, with their places in its array of options.
REORDER_OPTIONS = {
    "src_scales": code("reorder", "SRC_SCALE"),
    "dst_scales": code("reorder", "DST_SCALE"),
    "src_zero_points": code("reorder", "SRC_ZERO"),
    "dst_zero_points": code("reorder", "DST_ZERO"),
}

MOST_SLICES = 32
_SMALLEST_SLICE = 1 << 20


def is_float8(tensor: Operand) -> bool:
    """Whether it holds 8-bit floats, which of the kernels here only reorder knows."""
    return name_of(tensor.dtype) in FLOAT8_NAMES


def zero_padding(builder: Builder, *tensors: Operand | None) -> None:
    """Zeroes the padding lanes of those tensors that have any."""
    for tensor in tensors:
        if tensor is not None and tensor.has_padding:
            channels, padded = tensor.shape[CHANNEL_AXIS], tensor.padded().shape[CHANNEL_AXIS]
            padding = tensor.sliced(CHANNEL_AXIS, channels, padded)
            fill(builder, replace(padding, dtype=U8) if is_float8(padding) else padding, 0.0)


def as_bits(*tensors: Operand) -> list[Operand]:
    """Tensors of one type, for kernels that move values untouched and so keep all their bits.

    Those take s32 as f32, and the 8-bit floats as u8.
    """
    if all(is_float8(tensor) and tensor.dtype == tensors[0].dtype for tensor in tensors):
        return [replace(tensor, dtype=U8) for tensor in tensors]
    if all(tensor.dtype == S32 for tensor in tensors):
        return [replace(tensor, dtype=F32) for tensor in tensors]
    return list(tensors)


def rounds_twice(dst: Operand, src: Operand) -> bool:
    """Whether a conversion by way of float32 would."""
    return src.dtype == S32 and name_of(dst.dtype) == "bfloat16"


def convert(
    builder: Builder,
    dst: Operand,
    src: Operand,
    options: Mapping[str, Operand] | None = None,
    beta: float | None = None,
) -> None:
    """The reorder kernel: any of REORDER_OPTIONS, and `beta` times the old `dst` if given."""
    options = options or {}
    sweep = Map(builder, "reorder", [dst, src], list(options.values()), prepared=True)
    call = sweep.argument("src", src) + sweep.argument("dst", dst, stored=beta is None)
    constants = {"ACCUMULATES": beta is not None, "PRESENT": 0}
    broadcasts = [NO_BROADCAST] * len(REORDER_OPTIONS)
    for name, option in options.items():
        constants[name.upper()], broadcasts[REORDER_OPTIONS[name]] = sweep.bind_broadcast(option)
        constants["PRESENT"] |= 1 << REORDER_OPTIONS[name]
    beta = beta or 0.0
    is_scaled = any(name.endswith("scales") for name in options)
    is_closed = magnitude(src.dtype) and magnitude(dst.dtype) and beta.is_integer()
    # Otherwise, float32 rounds no integer that is not saturated anyway.
    is_at_risk = dst.dtype == S32 if is_scaled else options or beta
    only_rounds = rounds_twice(dst, src) and not (is_scaled or beta)
    constants["EXACT"] = bool((is_closed and is_at_risk) or only_rounds)
    params = {"options": broadcasts, "whole_beta": int64_of(beta), "beta": beta}
    sweep.launch(call + Call(constants, params, options), src.nbytes + dst.nbytes)


def source_like(builder: Builder, name: str, desc: MemoryDesc) -> Operand:
    """The input `name` laid out as `desc`, by way of a copy if it repeats elements."""
    source = builder.operand(name)
    if source == Operand.of(source.pointer, desc):
        return source
    copy = builder.scratch(desc)
    convert(builder, copy, source)
    return copy


def slices(
    builder: Builder,
    axis: int,
    tensors: Sequence[Operand],
    desc: MemoryDesc,
    types: Sequence[DType] = (F32,),
) -> Iterator[list[Operand]]:
    """Slices of `tensors` along `axis`, each followed by a temporary of each of `types`.

    Those are laid out like `desc`. The same small ones serve all the slices of a large problem.
    """
    shape = tensors[0].shape
    count = min(max(tensors[0].size // _SMALLEST_SLICE, 1), MOST_SLICES)
    length = ceil_div(shape[axis], count)
    part = (*shape[:axis], length, *shape[axis + 1 :])
    scratch = [builder.scratch(desc._like(part, dtype)) for dtype in types]
    for start in range(0, shape[axis], length):
        stop = min(start + length, shape[axis])
        parts = [tensor.sliced(axis, start, stop) for tensor in tensors]
        yield [*parts, *(tensor.sliced(axis, 0, stop - start) for tensor in scratch)]
