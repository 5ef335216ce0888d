"""Batches of matrices as the tensor maps of spirv/arch/sm90/copies.h."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

from ... import dtypes
from ..core.contracts import Value
from ..core.space import Operand, Struct
from .product import steps

# Coordinates are signed, and a tile may overshoot them.
MAX_EXTENT = 2**31 - 2**16

_MEMBERS = ("rank", "argument", "type", "swizzle", "extents", "box", "strides")
_UNUSED = dict.fromkeys((*_MEMBERS, "pixels", "lower", "upper", "steps"))
NO_MAP = Value("TensorMap", _UNUSED)


class Boxes(NamedTuple):
    """What one copy moves: so many `rows` of `row_bytes`, which are swizzled by as many."""

    rows: int
    row_bytes: int


def _batch_step(matrices: Operand) -> int:
    return math.gcd(*steps(matrices)[:-2])


def can_map(matrices: Operand) -> bool:
    """Whether aligned `matrices` with contiguous rows have a map."""
    *_, rows, columns = matrices.shape
    is_broadcast = rows > 1 and not matrices.strides[-2]
    return not is_broadcast and max(rows, columns, _count(matrices)) <= MAX_EXTENT


def _count(matrices: Operand) -> int:
    """The extent of the one axis that stands for all batch axes."""
    pairs = zip(matrices.shape[:-2], steps(matrices), strict=False)
    return sum((extent - 1) * step for extent, step in pairs) // (_batch_step(matrices) or 1) + 1


def batch_strides(matrices: Operand) -> Struct:
    """The Strides that lead along that axis."""
    unit = _batch_step(matrices) or 1
    return {"batch": [step // unit for step in steps(matrices)[-3::-1]], "row": 0, "column": 0}


def tensor_map(matrices: Operand, argument: int, boxes: Boxes) -> Value:
    """The map of `matrices`, to which the kernel's `argument` points."""
    *_, rows, columns = matrices.shape
    axes = (rows, steps(matrices)[-2]), (_count(matrices), _batch_step(matrices))
    return map_of(matrices.dtype, argument, columns, axes, boxes)


def map_of(
    dtype: dtypes.DType,
    argument: int,
    length: int,
    axes: Sequence[tuple[int, int]],
    boxes: Boxes,
    **pixels: object,
) -> Value:
    """Of rows of `length`, with further extents and strides from the innermost out.

    `pixels` are the members that make it a map of windows. F32 loads as tf32.
    """
    size = dtype.itemsize
    members = {
        "rank": 1 + len(axes),
        "argument": argument,
        "type": "map_tf32" if size == 4 else f"map_{8 * size}_bits",
        "swizzle": boxes.row_bytes,
        "extents": [length, *(extent for extent, _ in axes)],
        "box": [boxes.row_bytes // size, boxes.rows, 1],
        # An axis of extent 1 still needs a stride.
        "strides": [step * size or boxes.row_bytes for _, step in axes],
    }
    return Value("TensorMap", _UNUSED | members | pixels)
