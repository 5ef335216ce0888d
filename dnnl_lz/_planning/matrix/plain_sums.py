"""The sums along the depth by which zero points are taken from exact sums."""

from __future__ import annotations

from dataclasses import replace

from ... import dtypes
from ...memory_desc import MemoryDesc
from ..core.builder import Builder
from ..core.space import Operand
from ..reduction.reduction import sum_axes
from .product import DEPTH_AXIS, FACTORS, Product
from .scratch import halves, room_for_sums

# A reduction takes a byte of scratch memory for no fewer terms.
_TERMS_PER_BYTE = 48


def plain_sums_bytes(product: Product) -> int:
    """Those of both factors, as it depends on the unit which are needed."""
    return 4 * sum(product.tensors[name].size // product.depth for name in FACTORS)


def with_plain_sums(builder: Builder, product: Product, shift: int) -> Product:
    """With those that it needs, if the loop adds `shift` to the weights."""
    if not product.arithmetic.is_integer or not product.depth:
        return product
    wanted = {
        "row_sums": ("src", shift or "weights_zero_points" in product.tensors),
        "column_sums": ("weights", "src_zero_points" in product.tensors),
    }
    for name, (owner, is_wanted) in wanted.items():
        if not is_wanted or name in product.tensors:
            continue
        values = product.tensors[owner]
        axis = len(values.shape) + DEPTH_AXIS[owner]
        if owner == "weights" and product.panels:
            _, panels, _, width, _ = product.panels.shape
            stored = _sums(builder, product.panels, (2, 4))
            outer = values.shape[:axis]
            padded = MemoryDesc((*outer, 1, panels * width), dtypes.S32)
            sums = Operand(stored.pointer, dtypes.S32, (*outer, 1, product.columns), padded.strides)
        else:
            # A line that is repeated has one sum.
            pairs = enumerate(zip(values.shape, values.strides, strict=True))
            shape = tuple(n if step or own == axis else 1 for own, (n, step) in pairs)
            sums = _sums(builder, replace(values, shape=shape), (axis,))
        product = product.with_tensors(**{name: sums})
    return product


def _sums(builder: Builder, values: Operand, axes: tuple[int, ...]) -> Operand:
    shape = tuple(1 if axis in axes else n for axis, n in enumerate(values.shape))
    sums = builder.scratch(MemoryDesc(shape, dtypes.S32))
    _add_up(builder, sums, values, axes)
    return sums


def _add_up(builder: Builder, sums: Operand, values: Operand, axes: tuple[int, ...]) -> None:
    """Values that overlap can have more partial sums than bytes."""
    if sums.size == 1 or values.size <= 2 * _TERMS_PER_BYTE * room_for_sums(builder):
        with builder.temporaries():
            sum_axes(builder, sums, values, axes)
        return
    axis = sums.shape.index(max(sums.shape))
    for half in halves(sums.shape[axis]):
        _add_up(builder, sums.sliced(axis, *half), values.sliced(axis, *half), axes)
