"""Launches of spirv/ops/matmul_rows.cl: products that are bound by reading one factor."""

from __future__ import annotations

import math

from ... import dtypes
from ..._kernels.plan import Local
from ..core.builder import GROUP_SIZE, RESIDENT_ITEMS, WARP, Builder, NotMeant
from ..core.contracts import Call
from ..core.space import ceil_div, power_of_two_above, round_up
from .factors import KERNEL, Factor, Flag, factor
from .product import Product
from .tiling import Tiling, launch_product, most_parts

_CPU_LEAST_DEPTH = _CPU_RUN_DEPTH = 4096
# A thread's share of a row of the weights should fill a page, and its turn be worth starting.
_CPU_LEAST_COLUMNS = 256
_CPU_LEAST_TERMS = 1 << 15
_GPU_LEAST_DEPTH = 512
_GPU_SPAN_ACROSS = _GPU_LEAST_SPAN = 8
_GPU_VECTORS = 8


def few_rows(builder: Builder, product: Product) -> None:
    """A product of a few rows, or of a few columns."""
    most = builder.limit(KERNEL, "MAX_ROWS")
    if product.panels:
        raise NotMeant("the weights are packed in panels")
    if product.columns < min(product.rows, most + 1):
        product = product.transposed()
    if product.rows > most:
        raise NotMeant(f"it has more than {most} rows and columns")
    src = factor(builder, product, "src", along_depth=True)
    # A few depths would leave most lanes idle.
    is_shallow = product.depth < min(builder.width // 2, product.columns)
    weights = factor(builder, product, "weights", along_depth=False if is_shallow else None)
    if builder.target.architecture == "xe" and product.rows > 2 and Flag.WHOLE not in weights.flags:
        raise NotMeant("Intel's GPUs lack the registers for so many rows beside unaligned weights")
    tiling, own = builder.by_schedule(cpu=_on_cpu, gpu=_on_gpu)(builder, product, weights)
    own += Call({"ROWS": product.rows})
    launch_product(builder, KERNEL, product, (src, weights), tiling, own)


def _on_cpu(builder: Builder, product: Product, weights: Factor) -> tuple[Tiling, Call]:
    threads = ceil_div(builder.target.compute_units, product.batches)
    threads = min(threads, ceil_div(product.columns * product.depth, _CPU_LEAST_TERMS) or 1)
    narrowest = builder.width if weights.is_along_depth else _CPU_LEAST_COLUMNS
    fewest = ceil_div(product.columns, builder.limit(KERNEL, "MAX_COLUMNS"))
    across = min(round_up(fewest, threads), ceil_div(product.columns, narrowest))
    columns = round_up(ceil_div(product.columns, across), builder.width)
    parts = min(ceil_div(threads, across), most_parts(builder, product, _CPU_LEAST_DEPTH))
    groups = (size for name, size in product.groups.items() if name.startswith("weights"))
    run = _CPU_RUN_DEPTH if Flag.RAGGED in weights.flags else math.gcd(_CPU_RUN_DEPTH, *groups)
    tiling = Tiling.of(product, product.rows, columns, parts, builder.width)
    step = builder.limit(KERNEL, "NIBBLE_STEP")
    is_whole = weights.is_straight and Flag.RAGGED not in weights.flags and product.depth > 0
    is_whole &= math.gcd(run, product.depth, tiling.depth) % step == 0
    is_nibbles = dtypes.bits(weights.values.dtype) == 4 and not product.arithmetic.is_integer
    fits = tiling.depth <= builder.limit(KERNEL, "MAX_NIBBLE_DEPTH")
    return tiling, Call({"RUN_DEPTH": run, "WHOLE_NIBBLES": is_nibbles and is_whole and fits})


def _on_gpu(builder: Builder, product: Product, weights: Factor) -> tuple[Tiling, Call]:
    width = builder.width
    if weights.is_along_depth:
        # A work-group has a whole vector of columns, unless there are fewer.
        widest = max(WARP, GROUP_SIZE // power_of_two_above(product.columns))
        span = min(power_of_two_above(ceil_div(product.depth, width)), widest)
        if Flag.WHOLE in weights.flags:
            # Shallow sums are mostly merging, unless fewer work-items take several vectors each.
            items = builder.target.compute_units * GROUP_SIZE // (product.batches * product.columns)
            needed = max(ceil_div(product.depth, width * _GPU_VECTORS), items, _GPU_LEAST_SPAN)
            span = min(span, power_of_two_above(needed))
        columns = GROUP_SIZE // span
    else:
        turns = min(power_of_two_above(ceil_div(product.depth, width)), GROUP_SIZE)
        span = max(_GPU_SPAN_ACROSS, min(GROUP_SIZE // turns, 2 * WARP))
        span = min(span, power_of_two_above(ceil_div(product.columns, width)))
        columns = span * width
    tiles = product.batches * ceil_div(product.columns, columns)
    wanted = builder.target.compute_units * RESIDENT_ITEMS // GROUP_SIZE // 2
    parts = min(max(wanted // tiles, 1), most_parts(builder, product, _GPU_LEAST_DEPTH))
    shared = Local(builder.limit(KERNEL, "SHARED_BYTES"))
    tiling = Tiling.of(product, product.rows, columns, parts, WARP * width)
    return tiling, Call({"SPAN": span}, pointers={"shared": shared})
