"""The ways to plan a product, and the arguments of MatMul as one."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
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
from .pieces import with_room_for_sums
from .product import Product, with_rank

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
            for piece in with_room_for_sums(builder, product):
                with builder.temporaries():
                    method(builder, piece.simplified())

        plan(builder, multiply)

    return tuple((name, partial(follow, method)) for name, method in methods.items())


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
