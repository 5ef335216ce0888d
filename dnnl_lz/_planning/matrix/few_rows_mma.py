"""Launches of spirv/ops/matmul_rows_mma.cl: a few rows on tensor cores."""

from __future__ import annotations

import math
from functools import partial

from ... import dtypes
from ..._kernels.plan import ALIGNMENT, Local
from ..core.builder import GROUP_SIZE, UNIT_REGISTERS, Builder, NotMeant
from ..core.contracts import Call
from ..core.space import ceil_div, power_of_two_above
from .factors import Factor, Flag, factor
from .product import Product, steps
from .tiling import Tiling, launch_product, most_parts

KERNEL = "matmul_rows_mma"

_MOST_ROWS = 32
_LEAST_DEPTH = 1024
# Of weights that any other unit would have to copy.
_LEAST_AWKWARD_DEPTH = 256
# Parts of this depth repay their merge even if all compute units have work.
_LONG_DEPTH = 4096
_FLOATS = ("bf16", "f16")
_CODES = ("s8", "u8", "s4", "u4")
_MOST_PARTS = 64
# In turns, as fitted to an H200: starting a tile, and the launch of a merge.
_PER_TILE, _PER_MERGE = 1.0, 1.5
# The time of a tile that has its compute unit to itself, over that of a pair.
_ALONE = 0.6


def few_rows_mma(builder: Builder, product: Product) -> None:
    """A product of a few rows, or of a few columns, whose src lies along the depth."""
    limit = partial(builder.limit, KERNEL)
    product, src, weights, words = _taken(builder, product)
    row_blocks = min(ceil_div(product.rows, limit("BLOCK_ROWS")), limit("MAX_ROW_BLOCKS"))
    turn = limit("WARPS") * limit("QUAD") * words * 32 // dtypes.bits(weights.values.dtype)
    units, is_straight = builder.target.compute_units, weights.is_straight
    long_parts = ceil_div(product.depth, _LONG_DEPTH)
    # More blocks save loads of src. Fewer are better only while all tiles run at once.
    blocks = product.batches * ceil_div(product.columns, limit("BLOCK_COLUMNS")) * long_parts
    column_blocks = min(power_of_two_above(ceil_div(blocks, 2 * units)), limit("MAX_COLUMN_BLOCKS"))
    if not weights.is_along_depth:
        column_blocks = limit("MAX_COLUMN_BLOCKS")
    elif row_blocks > 1:
        column_blocks = row_blocks
    elif not is_straight:
        # Unaligned loads take twice the registers.
        column_blocks = min(column_blocks, 2)
    rows, columns = row_blocks * limit("BLOCK_ROWS"), column_blocks * limit("BLOCK_COLUMNS")
    tiles = Tiling.of(product, rows, columns, 1, turn).tiles(product)
    if is_straight:
        parts = max(units // tiles, min(2 * units // tiles, long_parts), 1)
        parts = min(parts, most_parts(builder, product, _LEAST_DEPTH))
    else:
        splits = range(1, min(most_parts(builder, product, turn), _MOST_PARTS) + 1)
        turns = ceil_div(product.depth, turn)
        parts = min(splits, key=lambda n: _time_in_turns(ceil_div(tiles * n, units), turns, n))
    tiling = Tiling.of(product, rows, columns, parts, turn)
    constants = {
        "ROW_BLOCKS": row_blocks,
        "COLUMN_BLOCKS": column_blocks,
        "WORDS": words,
        "ENDS_IN_VECTOR": product.depth * src.values.dtype.itemsize % ALIGNMENT != 0,
        "TURNS": limit("MAX_TURNS") // column_blocks if is_straight else 1,
        "REGISTERS": UNIT_REGISTERS // GROUP_SIZE // 2,
    }
    staged = 4 * limit("WARPS") * rows * (columns + limit("SUMS_PADDING"))
    own = Call(constants, pointers={"shared": Local(staged + limit("UNIT_BYTES"))})
    launch_product(builder, KERNEL, product, (src, weights), tiling, own)


def _time_in_turns(unit_tiles: int, turns: int, parts: int) -> float:
    """For weights with one turn in flight, whose tiles a compute unit takes in pairs."""
    pairs, alone = divmod(unit_tiles, 2)
    each = ceil_div(turns, parts) + _PER_TILE
    return (pairs + _ALONE * alone) * each + _PER_MERGE * (parts > 1)


def suits_few_rows_mma(builder: Builder, product: Product) -> bool:
    """Whether `few_rows_mma` would take `product`."""
    try:
        _taken(builder, product)
    except NotMeant:
        return False
    return builder.target.has_teams and "mma" in builder.target.matrix_instructions


def _taken(builder: Builder, product: Product) -> tuple[Product, Factor, Factor, int]:
    """With its few lines as rows; its factors; and the words in a load of weights."""
    if product.rows > _MOST_ROWS:
        product = product.transposed()
    is_exact = product.arithmetic.is_integer
    src = factor(builder, product, "src")
    weights = factor(builder, product, "weights", stored_as=dtypes.S8 if is_exact else None)
    operand, stored = (dtypes.short_name(part.values.dtype) for part in (src, weights))
    least_depth = _LEAST_DEPTH if weights.is_straight else _LEAST_AWKWARD_DEPTH
    if product.rows > _MOST_ROWS or product.depth < least_depth:
        raise NotMeant("it has too many rows, or too little depth for all warps")
    if not (is_exact or operand in _FLOATS) or not (src.is_plain and src.is_along_depth):
        raise NotMeant("src has no rows of 16-bit floats or of bytes")
    if stored not in _CODES and (stored != operand or not weights.is_plain):
        raise NotMeant("its weights are neither integers nor of the type of src")
    if not all(_has_runs(builder, part) for part in (src, weights)):
        raise NotMeant("aligned vectors do not cover its factors")
    quad, most = builder.limit(KERNEL, "QUAD"), builder.limit(KERNEL, "MAX_WORDS")
    bits = dtypes.bits(weights.values.dtype)
    in_quad = quad * 32 // bits
    depths = math.gcd(in_quad * most, *product.groups.values())
    if depths < max(in_quad, quad * builder.width):
        raise NotMeant("its groups are too short")
    if not weights.is_straight and (bits < 8 or depths < in_quad * most):
        raise NotMeant("nibbles and short groups must lie in aligned lines")
    return product, src, weights, depths // in_quad


def _has_runs(builder: Builder, part: Factor) -> bool:
    """Whether its lanes lie side by side, in memory that can be read in aligned vectors."""
    step = steps(part.values)[-1 if part.is_along_depth else -2]
    return Flag.WHOLE in part.flags or (step == 1 and builder.aligned_lanes(part.values, ()) > 1)
