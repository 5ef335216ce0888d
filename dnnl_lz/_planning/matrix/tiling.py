"""What every product's launch has: its tiles, the parts of its depth, and its epilogue."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import TypeAlias

from ... import dtypes
from ..._kernels.plan import ALIGNMENT
from ...memory_desc import MemoryDesc
from ..core.builder import GROUP_SIZE, Access, Builder, traits, type_code
from ..core.contracts import Call, code
from ..core.exact import Integer, exactness, magnitude
from ..core.post_op_chain import PostOpChain
from ..core.space import NO_VIEW, Struct, axes_of, ceil_div, even_part, round_up
from .factors import KERNEL, Factor, taken_on_loading
from .plain_sums import plain_sums_bytes, with_plain_sums
from .product import Product, steps, strides_struct
from .scratch import spare_scratch

# What a GPU's driver takes of the local memory for each work-group.
RESERVED_BYTES = 1024
# No sum of so many products of bytes leaves s32, and one of this many bytes does not either.
EXACT_DEPTH = 2**15
MAX_INTEGER_DEPTH = 2**23
# A CPU multiplies so many words in the time of a launch, and a work-group should have no fewer.
LAUNCH_TERMS = 2**19

_OPTIONS = (
    *("bias", "src_scales", "weights_scales", "dst_scales"),
    *("src_zero_points", "weights_zero_points", "dst_zero_points"),
    *("row_sums", "column_sums", "term_counts"),
)
_MERGE = "matmul_merge"
_CPU_MERGE_RUN = 64
# For rounding each temporary up.
_SLACK = 1024

# The number of work-groups, and their size.
Grid: TypeAlias = tuple[int, tuple[int, int]]


@dataclass(frozen=True)
class Tiling:
    """Tiles of `rows` by `columns`, summed over parts of `depth`, in bands of up to `band`.

    One that `defers` leaves the epilogue to a second launch even if there is only one part.
    """

    rows: int
    columns: int
    depth: int
    band: int = 8
    defers: bool = False

    @classmethod
    def of(cls, product: Product, rows: int, columns: int, parts: int, step: int) -> Tiling:
        """With about so many `parts`, each a multiple of `step` deep; exactness may need more."""
        if product.arithmetic.is_integer:
            parts = max(parts, ceil_div(product.depth, EXACT_DEPTH))
        return cls(rows, columns, round_up(max(ceil_div(product.depth, parts), 1), step))

    def parts(self, product: Product) -> int:
        """How many parts the depth has."""
        return max(ceil_div(product.depth, self.depth), 1)

    def tiles(self, product: Product) -> int:
        """The number of tiles, counting each part."""
        across = ceil_div(product.columns, self.columns)
        return product.batches * ceil_div(product.rows, self.rows) * across * self.parts(product)

    def bind(self, product: Product) -> tuple[int, Struct]:
        """The number of tiles, and the Tiling of spirv/common/product.h."""
        down, across = ceil_div(product.rows, self.rows), ceil_div(product.columns, self.columns)
        band, count = even_part(down, self.band), self.tiles(product)
        axes = axes_of(
            band=band,
            last_band=down % band or band,
            in_band=band * across,
            in_part=down * across,
            parts=self.parts(product),
        )
        sizes = {"tile_rows": self.rows, "tile_columns": self.columns, "part_depth": self.depth}
        counts = {"count": count, "whole_bands": down // band}
        return count, {"shape": product.shape_struct(), **sizes, **counts, **axes}


def exact_parts_bytes(builder: Builder, product: Product) -> int:
    """The scratch memory that exact sums cannot do without: their parts, and the plain sums."""
    if not product.arithmetic.is_integer or not product.depth:
        return 0
    parts = ceil_div(product.depth, EXACT_DEPTH)
    size = product.padded_size(builder.width)
    if steps(product.tensors["dst"])[-2] == 1:
        size = max(size, product.transposed().padded_size(builder.width))
    return 4 * parts * size * (parts > 1) + plain_sums_bytes(product)


def room_for_parts(builder: Builder, product: Product) -> int:
    """How many copies of the sums scratch memory can take."""
    # Half is kept back for the sums that zero points need.
    room = spare_scratch(builder) // (2 if product.arithmetic.is_integer else 1)
    return (room - _SLACK) // (4 * product.padded_size(builder.width))


def most_parts(builder: Builder, product: Product, least_depth: int) -> int:
    """Into how many parts the depth may be cut for speed."""
    return max(min(product.depth // least_depth, room_for_parts(builder, product)), 1)


def launch_product(
    builder: Builder,
    kernel: str,
    product: Product,
    factors: tuple[Factor, Factor],
    tiling: Tiling,
    own: Call,
    grid: Grid | None = None,
    looped: Product | None = None,
) -> None:
    """Launches `kernel` with the loop's `own` arguments, and what must come before and after it.

    Without a `grid`, each tile has a work-group of the usual size. The loop may see another shape
    than the epilogue, that of `looped`.
    """
    src, weights = factors
    product = with_plain_sums(builder, product, weights.shift)
    parts = tiling.parts(looped or product)
    tiles, struct = tiling.bind(looped or product)
    pointers = {name: product.tensors.get(name) for name in _OPTIONS}
    call = src.call + weights.call + own + Call(params={"tiling": struct}, pointers=pointers)
    groups, group_size = grid or (tiles, (GROUP_SIZE if builder.target.has_teams else 1, 1))
    last = bind_epilogue(builder, product, weights.shift)
    if parts == 1 and not tiling.defers:
        builder.launch(kernel, call + last, groups, group_size, product.nbytes)
        return

    lanes = _lanes(builder, product)
    vectors = ceil_div(product.columns, lanes)
    count = product.batches * product.rows * vectors
    dtype = dtypes.S32 if product.arithmetic.is_integer else dtypes.F32
    partials = builder.scratch(MemoryDesc((parts * count * lanes,), dtype))
    shape = (*product.batch, product.rows, vectors * lanes)
    one_part = replace(partials, shape=shape, strides=MemoryDesc(shape, dtype).strides)
    bare = replace(
        product,
        tensors={
            "src": product.tensors["src"],
            "weights": product.tensors["weights"],
            "dst": one_part,
        },
        chain=PostOpChain((), shape),
    )
    call += bind_epilogue(builder, bare, part_stride=count * lanes)
    builder.launch(kernel, call, groups, group_size, product.nbytes - product.tensors["dst"].nbytes)
    run = builder.by_schedule(cpu=_CPU_MERGE_RUN, gpu=1)
    params = {
        "shape": product.shape_struct(),
        **axes_of(vectors=vectors, rows=product.rows),
        **{"parts": parts, "count": count, "run": run},
    }
    in_flight = parts if parts <= 2 else 4 if parts <= 8 else 16
    constants = {"PARTS_IN_FLIGHT": min(in_flight, builder.limit(_MERGE, "MAX_PARTS_IN_FLIGHT"))}
    call = Call(constants, params, {"partials": partials, **pointers}) + last
    nbytes = partials.nbytes + product.tensors["dst"].nbytes
    builder.launch_items(_MERGE, call, ceil_div(count, run), nbytes)


def _lanes(builder: Builder, product: Product) -> int:
    """Intel's GPUs have no registers for more, beside the sums that wait their turn."""
    return 4 if builder.target.architecture == "xe" else product.most_lanes or builder.width


def bind_epilogue(builder: Builder, product: Product, shift: int = 0, part_stride: int = 0) -> Call:
    """The arguments of spirv/common/epilogue.h, but for the pointers of the options."""
    dst, lanes = product.tensors["dst"], _lanes(builder, product)
    options = {
        code(KERNEL, name): product.tensors[name]
        for name in _OPTIONS
        if name in product.tensors and not taken_on_loading(product, name)
    }
    *others, step = steps(dst)
    needed = min(lanes, ALIGNMENT // dst.dtype.itemsize)
    is_run = step == 1 and (builder.target.has_simd or builder.aligned_lanes(dst, others) >= needed)
    bias, exact = product.tensors.get("bias"), _exact_result(builder, product)
    constants = {
        "LANES": lanes,
        "INTEGER": product.arithmetic.is_integer,
        "BATCH_RANK": len(product.batch),
        "DST": traits(NO_VIEW, Access.RUN if is_run else Access.STRIDED, dst.dtype),
        "PRESENT": sum(1 << place for place in options),
        "BIAS_TYPE": type_code(bias.dtype) if bias else 0,
        "EXACT": exact is not None,
        "WEIGHTS_SHIFT": shift,
    }
    layout = {
        "dst": strides_struct(dst),
        "options": [strides_struct(options.get(place)) for place in range(len(_OPTIONS))],
        "part_stride": part_stride,
    }
    post_ops = product.chain.bind(
        builder, lambda tensor: tensor.view(product.dims), exact, product.chain_copies
    )
    return Call(constants, {"epilogue": layout}, {"dst": dst}) + post_ops


def _exact_result(builder: Builder, product: Product) -> Integer | None:
    """The sums with their bias, if they are integers that float32 cannot be trusted with."""
    tensors = product.tensors
    bias = tensors.get("bias")
    is_scaled = "src_scales" in tensors or "weights_scales" in tensors
    if not product.arithmetic.is_integer or is_scaled or (bias and not magnitude(bias.dtype)):
        return None
    is_centred = "src_zero_points" in tensors or "weights_zero_points" in tensors
    bound = 2**62 if is_centred else product.depth * 2**16 + (magnitude(bias.dtype) if bias else 0)
    # A division by dst_scales is still to come, so no post-op may round.
    result = Integer(bound, dtypes.F32 if "dst_scales" in tensors else tensors["dst"].dtype)
    # A CPU stores bare sums sooner than it rounds them.
    is_bare = tensors.keys() == {"src", "weights", "dst"} and not product.chain
    is_quicker = builder.target.has_simd and is_bare and tensors["dst"].dtype == dtypes.S32
    return result if is_quicker or exactness(result, product.chain.ops).is_needed else None
