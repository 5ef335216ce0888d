"""Launches of spirv/loops/cpu/blocked_loop.h: a CPU's units, and the tiles that suit them."""

from __future__ import annotations

import itertools
from typing import NamedTuple

from ... import dtypes
from ..._kernels.target import Target
from ..core.builder import CPU_WIDTH, Builder, NotMeant, type_code
from ..core.contracts import Call, limit
from ..core.space import ceil_div, even_part, round_up
from .factors import Factor, Flag, factor
from .product import Arithmetic, Product, steps
from .tiling import LAUNCH_TERMS, Tiling, launch_product, most_parts

_PORTABLE = "matmul_blocked"
_MAX_STRIP, _TALL_STRIP, _TILE_STRIP, _MAX_VECTORS, _TILE_CAPACITY, _SLAB = (
    limit(_PORTABLE, name, "cpu")
    for name in ("MAX_STRIP", "TALL_STRIP", "TILE_STRIP", "MAX_VECTORS", "TILE_CAPACITY", "SLAB")
)
_WORD_BYTES = 4
_NATIVE = {"ONE_FLOAT": ["f32"], "TWO_BF16": ["bf16"], "TWO_SHORTS": [], "FOUR_BYTES": ["u8", "s8"]}
# The time for a vector in a panel of so many, the last of which counts as whole.
_PANEL_COSTS = dict(zip(range(_MAX_VECTORS, 0, -1), (1.0, 1.03, 1.12, 1.7), strict=True))
_PER_WORD = {"ONE_FLOAT": 1, "TWO_BF16": 2, "TWO_SHORTS": 2, "FOUR_BYTES": 4}
# The columns of a block of weights, which with its depth takes half of the second-level cache.
_BLOCK_COLUMNS = 256
# Packing a line costs as much as multiplying it by so many others.
_PACKING_COST = 16
# And so does fetching one that was packed ahead, which each tile down its column does anew.
_FETCHING_COST = 8
# A thread's turn is worth starting from so many multiplications.
_LEAST_TERMS = 1 << 17
# Storing a sum costs as much as this much depth, and so does each post-op.
_EPILOGUE_DEPTH = 32
_LEAST_DEPTH = 1024
_MOST_TRIED = 16
_FEW_STRIPS = 16
# Up to so many strips share blocks of packed weights that stay in the first-level cache.
_SHORT_BLOCK_STRIPS, _SHORT_BLOCK_WORDS = 4, 64
_FORESEEN_DEPTH = 96


class Unit(NamedTuple):
    """A micro-kernel, by the enumerators of spirv/units/x86.h. It needs `instruction`, if any."""

    instruction: str | None
    word: str
    registers: str

    @property
    def per_word(self) -> int:
        """The depths in a word."""
        return _PER_WORD[self.word]

    def vectors(self, columns: int) -> int:
        """The vectors across a panel."""
        if self.registers == "WHOLE_VECTORS":
            needed = ceil_div(columns, CPU_WIDTH)
            return min(_PANEL_COSTS, key=lambda n: round_up(needed, n) * _PANEL_COSTS[n])
        return 2 if self.registers == "TILES" else 1

    def strip(self, rows: int, vectors: int = _MAX_VECTORS) -> int:
        """The rows of a strip, beside a panel of so many `vectors`."""
        if self.registers == "TILES":
            return _TILE_STRIP if rows > CPU_WIDTH else CPU_WIDTH
        has_room = self.registers == "WHOLE_VECTORS" and vectors < _MAX_VECTORS
        most = _TALL_STRIP if has_room else _MAX_STRIP
        # Only a single slab may end within a strip.
        return even_part(rows, most) if rows <= _SLAB - most else most

    def weights_type(self, arithmetic: Arithmetic) -> dtypes.DType | None:
        """The type that it takes the weights in, if a tensor can have that."""
        if self.word == "FOUR_BYTES":
            is_signed = self.registers == "TILES" or arithmetic.src == dtypes.U8
            return dtypes.S8 if is_signed else dtypes.U8
        return {"ONE_FLOAT": dtypes.F32, "TWO_BF16": dtypes.BF16}.get(self.word)

    def bytes_type(self, arithmetic: Arithmetic) -> dtypes.DType | None:
        """That type, if it multiplies bytes."""
        return self.weights_type(arithmetic) if self.word == "FOUR_BYTES" else None

    def kernel(self, target: Target) -> str:
        """The one that has it."""
        return "matmul_x86" if self.instruction and not target.emulates else _PORTABLE


# Fastest first, for each kind of operand.
_SPECIAL = {
    "bf16": (Unit("amx", "TWO_BF16", "TILES"), Unit("avx512_bf16", "TWO_BF16", "WHOLE_VECTORS")),
    "int": (
        Unit("amx", "FOUR_BYTES", "TILES"),
        Unit("avx512_vnni", "FOUR_BYTES", "WHOLE_VECTORS"),
        Unit("avx_vnni", "FOUR_BYTES", "HALF_VECTORS"),
        Unit("avx2", "TWO_SHORTS", "HALF_VECTORS"),
    ),
}
INSTRUCTIONS = ("amx", "avx512_bf16", "avx512_vnni", "avx_vnni", "avx2")


def unit_for(target: Target, arithmetic: Arithmetic) -> Unit:
    """The fastest that `target` has."""
    for unit in _SPECIAL.get(arithmetic.operand, ()):
        if unit.instruction and target.can_use(unit.instruction):
            return unit
    registers = "WHOLE_VECTORS" if target.can_use("avx512") else "HALF_VECTORS"
    return Unit(None, "TWO_SHORTS" if arithmetic.is_integer else "ONE_FLOAT", registers)


def blocked(builder: Builder, product: Product, instruction: str | None) -> None:
    """A product on the unit that has `instruction`, or on the one that needs none."""
    if steps(product.tensors["dst"])[-2] == 1 and not product.panels:
        product = product.transposed()
    unit = unit_with(builder.target, product.arithmetic, instruction)
    factors = (
        factor(builder, product, "src"),
        factor(builder, product, "weights", stored_as=unit.bytes_type(product.arithmetic)),
    )
    tiling, own = arrange(builder, product, unit, factors)
    grid = _groups(builder, product, unit, tiling), (1, 1)
    launch_product(builder, unit.kernel(builder.target), product, factors, tiling, own, grid)


def _groups(builder: Builder, product: Product, unit: Unit, tiling: Tiling) -> int:
    """A work-group takes several small tiles."""
    tiles = tiling.tiles(product)
    terms = tiling.rows * tiling.columns * (tiling.depth // unit.per_word + _EPILOGUE_DEPTH)
    each = min(ceil_div(LAUNCH_TERMS, terms), ceil_div(tiles, builder.target.compute_units))
    return ceil_div(tiles, each)


def unit_with(target: Target, arithmetic: Arithmetic, instruction: str | None) -> Unit:
    """The fastest unit, if it is the one that has `instruction`."""
    unit = unit_for(target, arithmetic)
    if unit.instruction != instruction:
        raise NotMeant(f"it does not multiply {arithmetic.operand} here")
    return unit


def arrange(
    builder: Builder, product: Product, unit: Unit, factors: tuple[Factor, Factor]
) -> tuple[Tiling, Call]:
    """The tiles, and the loop's own arguments."""
    (src, weights), is_wide = factors, unit.registers == "WHOLE_VECTORS"
    vectors = unit.vectors(product.columns)
    strip, panel = unit.strip(product.rows, vectors), vectors * CPU_WIDTH
    access = _row_access(unit, src, product.depth)
    strips = ceil_div(product.rows, strip)
    streams = product.panels is not None and strips <= _FEW_STRIPS
    # The cores with wide registers have the larger caches.
    words, widest = 256 if unit.registers == "HALF_VECTORS" else 512, _BLOCK_COLUMNS
    if is_wide and streams and access == "ROWS_IN_PLACE":
        # A panel at a time is one stream, which a lone strip leaves to the core's own prefetcher.
        streams = strips > 1
        words = _SHORT_BLOCK_WORDS if 1 < strips <= _SHORT_BLOCK_STRIPS else words
        widest = panel if product.depth > words * unit.per_word else widest
    constants: dict[str, int | str] = {
        "WORD": unit.word,
        "REGISTER_KIND": unit.registers,
        "VECTORS": vectors,
        "SPARE_VECTORS": -ceil_div(product.columns, CPU_WIDTH) % vectors if is_wide else 0,
        "STRIP": strip,
        "SRC_BYTES": type_code(product.arithmetic.src) if unit.word == "FOUR_BYTES" else 0,
        "PREPACKED": product.panels is not None,
        "STREAMS_WEIGHTS": streams,
        "FORESEES": is_wide and _repays_foresight(product, weights),
        "ROW_ACCESS": access,
        "BLOCK_WORDS": words,
    }
    tiling = _tiling(builder, product, (strip, panel, unit.per_word * CPU_WIDTH), widest)
    return tiling, Call(constants)


def _repays_foresight(product: Product, weights: Factor) -> bool:
    """Whether the weights that are packed next should be prefetched."""
    is_straight = weights.flags & (Flag.WHOLE | Flag.GATHERED) == Flag.WHOLE
    has_bytes = dtypes.bits(weights.values.dtype) >= 8
    return is_straight and has_bytes and not product.panels and product.depth >= _FORESEEN_DEPTH


def _row_access(unit: Unit, src: Factor, depth: int) -> str:
    """The RowAccess that copies the least of src."""
    size = src.values.dtype.itemsize
    is_native = src.is_plain and dtypes.short_name(src.values.dtype) in _NATIVE[unit.word]
    is_straight = is_native and src.is_straight and unit.registers != "TILES"
    run_bytes = min(src.run or depth, depth) * size
    if not is_straight or run_bytes < _WORD_BYTES:
        return "PACKED_ROWS"
    is_ragged = Flag.GATHERED in src.flags and run_bytes % _WORD_BYTES
    return "JOINED_ROWS" if is_ragged else "ROWS_IN_PLACE"


def _tiling(builder: Builder, product: Product, grain: tuple[int, int, int], widest: int) -> Tiling:
    """The tiles with which the busiest thread has the least to do, in multiples of `grain`."""
    strip, panel, step = grain
    widest -= widest % panel
    epilogue = _EPILOGUE_DEPTH * (1 + len(product.chain.ops))
    terms = product.tensors["dst"].size * (product.depth + epilogue)
    threads = min(builder.target.compute_units, max(terms // _LEAST_TERMS, 1))
    tallest = _TILE_CAPACITY // _BLOCK_COLUMNS // strip * strip
    fewest = ceil_div(product.rows, tallest), ceil_div(product.columns, widest)
    more = range(min(threads, _MOST_TRIED) if product.batches < 8 * threads else 1)
    splits = {1, min(threads, most_parts(builder, product, _LEAST_DEPTH))}
    launch = LAUNCH_TERMS * step // CPU_WIDTH

    def cost(tiling: Tiling) -> int:
        per_column = tiling.rows + (_FETCHING_COST if product.panels else _PACKING_COST)
        each = (per_column * tiling.columns + _PACKING_COST * tiling.rows) * tiling.depth
        merging = 4 * _PACKING_COST * tiling.rows * tiling.columns + launch
        return ceil_div(tiling.tiles(product), threads) * (
            each + merging * (tiling.parts(product) > 1)
        )

    heights = {round_up(ceil_div(product.rows, fewest[0] + n), strip) for n in more}
    widths = {round_up(ceil_div(product.columns, fewest[1] + n), panel) for n in more}
    if product.batches * fewest[0] * fewest[1] < 4 * threads:
        widths |= {width for width in (panel, 2 * panel) if width < min(widths)}
    choices = itertools.product(*(sorted(sizes) for sizes in (heights, widths, splits)))
    return min((Tiling.of(product, m, n, parts, step) for m, n, parts in choices), key=cost)
