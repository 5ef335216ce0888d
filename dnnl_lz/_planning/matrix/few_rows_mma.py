"""Launches of spirv/ops/matmul_rows_mma.cl: a few rows of 16-bit floats on tensor cores."""

from __future__ import annotations

import math
from functools import partial

from ... import dtypes
from ..._kernels.plan import Local
from ..core.builder import GROUP_SIZE, UNIT_REGISTERS, Builder, NotMeant
from ..core.contracts import Call
from ..core.space import ceil_div
from .factors import Flag, factor
from .product import Product
from .tiling import Tiling, launch_product, most_parts

KERNEL = "matmul_rows_mma"

_MOST_ROWS = 32
_LEAST_DEPTH = 1024
# Parts of this depth repay their merge even if all compute units have work.
_LONG_DEPTH = 4096
_FLOATS = ("bf16", "f16")
_CODES = ("s8", "u8", "s4", "u4")
_STRAIGHT = Flag.ALONG_DEPTH | Flag.WHOLE


def few_rows_mma(builder: Builder, product: Product) -> None:
    """A product of a few rows whose factors both lie along the depth."""
    limit = partial(builder.limit, KERNEL)
    src, weights = factor(builder, product, "src"), factor(builder, product, "weights")
    operand, stored = (dtypes.short_name(part.values.dtype) for part in (src, weights))
    if product.rows > _MOST_ROWS or product.depth < _LEAST_DEPTH:
        raise NotMeant("it has too many rows, or too little depth for all warps")
    if operand not in _FLOATS or src.flags != _STRAIGHT or weights.flags & _STRAIGHT != _STRAIGHT:
        raise NotMeant("its factors are not aligned lines, with 16-bit floats in src")
    if stored not in _CODES and (stored != operand or not weights.is_plain):
        raise NotMeant("its weights are neither integers nor of the type of src")
    in_quad = limit("QUAD") * 32 // dtypes.bits(weights.values.dtype)
    depths = math.gcd(in_quad * limit("MAX_WORDS"), *product.groups.values())
    if depths < max(in_quad, limit("QUAD") * builder.width):
        raise NotMeant("its groups are too short")

    row_blocks = min(ceil_div(product.rows, limit("BLOCK_ROWS")), limit("MAX_ROW_BLOCKS"))
    turn = limit("WARPS") * depths
    units = builder.target.compute_units
    # Two blocks halve the loads of src, where there are enough columns or many of those loads.
    is_wide = product.batches * product.columns >= 4 * units * limit("BLOCK_COLUMNS")
    column_blocks = 2 if is_wide or row_blocks > 1 else 1
    rows, columns = row_blocks * limit("BLOCK_ROWS"), column_blocks * limit("BLOCK_COLUMNS")
    tiles = Tiling.of(product, rows, columns, 1, turn).tiles(product)
    parts = max(units // tiles, min(2 * units // tiles, product.depth // _LONG_DEPTH), 1)
    tiling = Tiling.of(
        product, rows, columns, min(parts, most_parts(builder, product, _LEAST_DEPTH)), turn
    )
    constants = {
        "ROW_BLOCKS": row_blocks,
        "COLUMN_BLOCKS": column_blocks,
        "WORDS": depths // in_quad,
        "ENDS_IN_VECTOR": product.depth % builder.width != 0,
        "TURNS": limit("MAX_TURNS") // column_blocks,
        "REGISTERS": 0 if column_blocks > row_blocks else UNIT_REGISTERS // GROUP_SIZE // 2,
    }
    staged = 4 * limit("WARPS") * rows * (columns + limit("SUMS_PADDING"))
    own = Call(constants, pointers={"shared": Local(staged + limit("UNIT_BYTES"))})
    launch_product(builder, KERNEL, product, (src, weights), tiling, own)
