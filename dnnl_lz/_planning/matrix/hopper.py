"""Launches of spirv/ops/matmul_wgmma.cl: products whose factors Hopper copies in bulk."""

from __future__ import annotations

from ..core.builder import Builder, NotMeant, Unsuitable
from ..core.contracts import Call, Value
from ..core.space import Operand
from .copies import with_copy
from .factors import Factor, Flag, factor
from .few_rows_mma import suits_few_rows_mma
from .hopper_loop import Slice, arrange, operand_of
from .product import FACTORS, Product, steps, transposed
from .tensor_maps import NO_MAP, batch_strides, can_map, tensor_map
from .tiling import launch_product

KERNEL = "matmul_wgmma"

# A tile is no narrower.
_STRIP = 32


def hopper(builder: Builder, product: Product) -> None:
    """A product of factors that the unit multiplies as they are."""
    if not product.depth:
        raise NotMeant("there is nothing to multiply")
    if steps(product.tensors["dst"])[-2] == 1:
        product = product.transposed()
    if max(product.rows, product.columns) < _STRIP and _has_few_lines(builder, product):
        raise NotMeant("it has too few sums for a tile")
    for name in FACTORS:
        product = _mappable(builder, product, name)
    src, weights = (factor(builder, product, name) for name in FACTORS)
    slices = Slice(not src.is_along_depth), Slice(not weights.is_along_depth)
    loop = arrange(builder, KERNEL, product, slices, product.depth)

    lying = {"src": _lying(src), "weights": _lying(weights), "dst": product.tensors["dst"]}
    maps = {"maps": Value("Maps", {name: batch_strides(t) for name, t in lying.items()})}
    for name, matrices in lying.items():
        argument, boxes = builder.contract(KERNEL).arguments.index(name), loop.boxes.get(name)
        maps[f"{name}_map"] = tensor_map(matrices, argument, boxes) if boxes else NO_MAP
    own = loop.call + Call(pointers=maps)
    launch_product(builder, KERNEL, product, (src, weights), loop.tiling, own, grid=loop.grid)


def _has_few_lines(builder: Builder, product: Product) -> bool:
    return min(product.rows, product.columns) <= builder.limit("matmul_rows", "MAX_ROWS")


def _lying(part: Factor) -> Operand:
    """Its matrices, with the contiguous axis last."""
    return part.values if part.is_along_depth else transposed(part.values)


def _mappable(builder: Builder, product: Product, name: str) -> Product:
    """With a copy of the factor `name`, if only its alignment or its direction rules it out."""
    size, part = operand_of(product.arithmetic).itemsize, factor(builder, product, name)
    if not part.is_plain:
        raise NotMeant(f"{name} must be scaled or centred as it is loaded")
    is_along = part.is_along_depth or size != 2

    def suits(found: Factor) -> bool:
        return Flag.WHOLE in found.flags and (found.is_along_depth or size == 2)

    if not suits(part):
        is_larger = (product.rows > product.columns) == (name == "src")
        if _has_few_lines(builder, product) or (is_larger and suits_few_rows_mma(builder, product)):
            raise NotMeant("a copy would take longer than the product")
        product = with_copy(builder, product, part, along_depth=is_along)
        part = factor(builder, product, name)
    if not suits(part):
        lines = "lines" if size != 2 else "rows or columns"
        raise Unsuitable(
            f"the {lines} of {name} are not contiguous from multiples of 16 bytes,"
            " and a copy would not pay or has no room"
        )
    if not can_map(_lying(part)):
        raise Unsuitable(f"{name} is broadcast within a matrix, or too large")
    return product
