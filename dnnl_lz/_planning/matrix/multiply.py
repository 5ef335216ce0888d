"""The ways to plan a product, and the arguments of MatMul as one."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import TypeAlias

from ..._kernels.target import Target
from ...memory_desc import MemoryDesc
from ..core.builder import Builder
from ..core.planner import Implementations
from ..core.post_op_chain import PostOpChain
from ..core.space import Dim, Operand
from ..movement.reorder import relayout
from . import blocked, tiled
from .few_rows import few_rows
from .few_rows_mma import few_rows_mma
from .hopper import hopper
from .packing import Packing
from .product import Product, with_rank
from .tiling import exact_parts_bytes, spare_scratch

Multiply: TypeAlias = Callable[[Product], None]


def implementations(target: Target, plan: Callable[[Builder, Multiply], None]) -> Implementations:
    """The ways to follow `plan`, which hands its product to the function that it is given."""
    loop, units, last = {
        "cpu": (blocked.blocked, blocked.INSTRUCTIONS, "blocked"),
        "gpu": (tiled.tiled, tuple(tiled.UNITS), "tiled"),
    }[target.schedule]
    methods: dict[str, Callable[[Builder, Product], None]] = {}
    if "wgmma" in target.matrix_instructions:
        methods["wgmma"] = hopper
    if target.has_teams and "mma" in target.matrix_instructions:
        methods["few_rows_mma"] = few_rows_mma
    methods["few_rows"] = few_rows
    for name in units:
        if name in target.matrix_instructions:
            methods[name] = partial(loop, instruction=name)
    methods[last] = partial(loop, instruction=None)

    def follow(method: Callable[[Builder, Product], None], builder: Builder) -> None:
        def multiply(product: Product) -> None:
            for piece in _pieces(builder, product):
                with builder.temporaries():
                    method(builder, piece.simplified())

        plan(builder, multiply)

    return tuple((name, partial(follow, method)) for name, method in methods.items())


def _pieces(builder: Builder, product: Product) -> list[Product]:
    """So many that the parts of their exact sums fit into half the scratch memory."""
    if exact_parts_bytes(builder, product) <= max(spare_scratch(builder) // 2, 0):
        return [product]
    extents, weights = product.tensors["dst"].shape[:-1], product.tensors["weights"]
    shared = [n if weights.shape[axis] == 1 else 1 for axis, n in enumerate(extents[:-1])]
    longest, axis = max((n, axis) for axis, n in enumerate((*shared, product.rows)))
    if longest == 1:
        return [product]
    read = {name: builder.operand(name) for name in product.chain.inputs}
    operands = {**read, "dst": product.tensors["dst"], **product.chain_copies}

    def half(start: int, stop: int) -> Product:
        def cut(name: str, tensor: Operand) -> Operand:
            is_whole = tensor.shape[axis] == 1 or name.startswith("weights")
            return tensor if is_whole else tensor.sliced(axis, start, stop)

        return replace(
            product,
            tensors={name: cut(name, t) for name, t in product.tensors.items()},
            chain_copies={name: cut(name, t) for name, t in operands.items()},
            dims=(*product.dims[:axis], Dim(axis, stop - start), *product.dims[axis + 1 :]),
        )

    halves = half(0, longest // 2), half(longest // 2, longest)
    return [piece for part in halves for piece in _pieces(builder, part)]


@dataclass(frozen=True)
class Forward:
    """What a forward product has beside its factors. `options` names its further inputs."""

    options: tuple[str, ...]
    groups: Mapping[str, int]
    chain: PostOpChain
    math: str
    packing: Packing | None

    def product(
        self,
        builder: Builder,
        src: Operand,
        weights: Operand,
        as_matrix: Callable[[str, Operand], Operand] = lambda name, option: option,
    ) -> Product:
        """`weights` may be packed. `as_matrix` gives an option the axes of its tensor."""
        dst = builder.operand("dst")
        panels = weights if self.packing and self.packing.unit else None
        tensors = {
            "src": src,
            "weights": self.packing.matrix(weights) if self.packing else weights,
            "dst": dst,
            **{name: as_matrix(name, builder.operand(name)) for name in self.options},
        }
        tensors = {name: with_rank(tensor, len(dst.shape)) for name, tensor in tensors.items()}
        dims = tuple(Dim(axis, extent) for axis, extent in enumerate(dst.shape))
        copies = self._chain_copies(builder)
        return Product(tensors, self.groups, self.chain, dims, self.math, panels, copies)

    def _chain_copies(self, builder: Builder) -> dict[str, Operand]:
        """No view in the order of dst can step over the padding of a block."""
        copies = {}
        for name, desc in self.chain.inputs.items():
            if (operand := builder.operand(name)).has_padding:
                copies[name] = builder.scratch(MemoryDesc(desc.shape, desc.dtype))
                relayout(builder, copies[name], operand)
        return copies

    def matmul(self, builder: Builder, multiply: Multiply) -> None:
        """The plan of MatMul."""
        multiply(self.product(builder, builder.operand("src"), builder.operand("weights")))
