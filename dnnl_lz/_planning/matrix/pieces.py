"""Pieces of a product whose temporaries would not fit the scratch memory at once."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from ..core.builder import Builder
from ..core.space import Dim, Operand
from .plain_sums import plain_sums_bytes, with_plain_sums
from .product import DEPTH_AXIS, Product
from .scratch import halves, room_for_sums
from .tiling import exact_parts_bytes


def sliced(builder: Builder, product: Product, axis: int, start: int, stop: int) -> Product:
    """That part of an axis of dst. Weights in panels must be the same all along it."""
    dst = product.tensors["dst"]
    read = {name: builder.operand(name) for name in product.chain.inputs}
    operands = {**read, "dst": dst, **product.chain_copies}

    def cut(name: str, tensor: Operand) -> Operand:
        is_depth = DEPTH_AXIS.get(name.partition("_")[0]) == axis - len(dst.shape)
        return tensor if is_depth or tensor.shape[axis] == 1 else tensor.sliced(axis, start, stop)

    return replace(
        product,
        tensors={name: cut(name, tensor) for name, tensor in product.tensors.items()},
        chain_copies={name: cut(name, tensor) for name, tensor in operands.items()},
        dims=(*product.dims[:axis], Dim(axis, stop - start), *product.dims[axis + 1 :]),
    )


def with_room_for_sums(builder: Builder, product: Product) -> Iterator[Product]:
    """So many pieces that the scratch memory holds what their exact sums need."""
    needed = exact_parts_bytes(builder, product)
    if needed <= room_for_sums(builder):
        yield product
        return
    if 2 * plain_sums_bytes(product) <= room_for_sums(builder):
        # The pieces can share them.
        product = with_plain_sums(builder, product, 0)
    extents, weights = product.tensors["dst"].shape, product.tensors["weights"]
    # The longest axis that helps, which leaves the pieces the most to reuse.
    for axis, extent in sorted(enumerate(extents), key=lambda pair: -pair[1]):
        is_shared = weights.shape[axis] == 1 or axis == len(extents) - 2
        if extent == 1 or (product.panels and not is_shared):
            continue
        pair = [sliced(builder, product, axis, *half) for half in halves(extent)]
        if 4 * exact_parts_bytes(builder, pair[1]) <= 3 * needed:
            for half in pair:
                yield from with_room_for_sums(builder, half)
            return
    yield product
