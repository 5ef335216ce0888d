"""A copy of a factor in scratch memory, in the layout that a GPU's unit wants."""

from __future__ import annotations

from dataclasses import replace

from ..._kernels.plan import ALIGNMENT
from ...memory_desc import MemoryDesc
from ..core.builder import Builder
from ..core.space import round_up
from ..movement.reorder import relayout
from .factors import Factor
from .product import Product, transposed
from .scratch import spare_scratch
from .tiling import exact_parts_bytes

# Up to so many multiplications for each compute unit, and this depth, the launch of a copy costs
# more than the slow loads that it saves.
_SMALL_WORK, _SHALLOW = 1 << 17, 128
# Sums take as long as if a matrix had so many rows and columns.
_LEAST_LINES = 32


def with_copy(builder: Builder, product: Product, part: Factor, *, along_depth: bool) -> Product:
    """With aligned rows of `part` that lie `along_depth` or not, if that pays and there is room."""
    lying = part.values if along_depth else transposed(part.values)
    length = round_up(lying.shape[-1], ALIGNMENT // lying.dtype.itemsize)
    padded = MemoryDesc((*lying.shape[:-1], length), lying.dtype)
    sums = product.batches * max(product.rows, _LEAST_LINES) * max(product.columns, _LEAST_LINES)
    is_small = sums * product.depth <= _SMALL_WORK * builder.target.compute_units
    # Exact sums may need some of it.
    room = spare_scratch(builder) - exact_parts_bytes(builder, product)
    room = room * 3 // 4 if product.arithmetic.is_integer else room
    if (is_small and product.depth <= _SHALLOW) or not 0 < padded.nbytes <= room:
        return product
    copy = replace(builder.scratch(padded), shape=lying.shape)
    relayout(builder, copy, lying)
    is_upright = along_depth == (part.name == "src")
    return product.with_tensors(**{part.name: copy if is_upright else transposed(copy)})
