"""Products on the matrix planners, and the arguments of a network as their matrices."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator

from ...memory_desc import MemoryDesc
from ..core.builder import Builder, Unsuitable
from ..core.post_op_chain import PostOpChain
from ..core.space import Dim, Operand
from ..matrix.multiply import implementations
from ..matrix.product import Product
from ..movement.reorder import relayout
from .network import Network
from .views import expanded, flat, joined, permuted, split


def multiply(
    builder: Builder, dst: Operand, src: Operand, weights: Operand, bias: Operand | None = None
) -> None:
    """A batch of products, by the first implementation of MatMul that suits it."""
    if not dst.size:
        return
    tensors = {"src": src, "weights": weights, "dst": dst} | ({"bias": bias} if bias else {})
    dims = tuple(Dim(axis, extent) for axis, extent in enumerate(dst.shape))
    product = Product(tensors, {}, PostOpChain((), dst.shape), dims)
    launched = len(builder.launches)
    *faster, (_, general) = implementations(builder.target, lambda _, method: method(product))
    for _, implementation in faster:
        with builder.temporaries(), contextlib.suppress(Unsuitable):
            return implementation(builder)
        del builder.launches[launched:]
    with builder.temporaries():
        general(builder)


def read_joined(builder: Builder, tensor: Operand, axis: int) -> Operand:
    """With `axis` and the next as one, by way of a copy if need be."""
    if view := joined(tensor, axis):
        return view
    copy = builder.scratch(MemoryDesc(tensor.shape, tensor.dtype), is_data=True)
    relayout(builder, copy, tensor)
    return flat(copy, axis)


@contextlib.contextmanager
def write_joined(builder: Builder, tensor: Operand, axis: int) -> Iterator[Operand]:
    """The same for a tensor that is written meanwhile."""
    if view := joined(tensor, axis):
        yield view
        return
    with builder.temporaries():
        copy = builder.scratch(MemoryDesc(tensor.shape, tensor.dtype), is_data=True)
        yield flat(copy, axis)
        relayout(builder, tensor, copy)


def by_direction(net: Network, layer: int, output: Operand) -> Operand:
    """The output of `layer`, or its gradient, as [D, T, N, width]."""
    if net.adds(layer):
        return expanded(output, 0, net.directions)
    return permuted(split(output, 2, net.directions), 2, 0, 1, 3)


def input_rows(builder: Builder, net: Network, layer: int, sequences: Operand) -> Operand:
    """The input of `layer` as [D, T N, channels], with one direction if they share it."""
    if layer and not net.merges(layer - 1):
        return flat(by_direction(net, layer - 1, sequences), 1)
    return expanded(read_joined(builder, sequences, 0), 0)
