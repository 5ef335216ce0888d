"""Gives attention the smallest mask that does the same, or none."""

from __future__ import annotations

from collections.abc import Hashable

import numpy as np

from ... import dtypes
from .. import ops
from ..ir import Graph, Node, Value, apply
from ..ops.indexing import Pad
from ..ops.layers import Attention
from ..ops.pointwise import Activation, Cast, Pointwise
from ..ops.views import Broadcast, Slice, common_shape
from .rewriting import IsPrivate, rewrite

_DEEPEST = 8


def with_small_masks(graph: Graph) -> Graph:
    """Layers that shared a mask still do."""
    known: dict[Hashable, Value | None] = {}

    def rule(node: Node, is_private: IsPrivate) -> Value | None:
        if not isinstance(node.op, Attention) or "mask" not in node.inputs:
            return None
        key = node["mask"].node.key or node["mask"]
        if key not in known:
            mask = _without_equal_slices(_unrepeated(node["mask"], _DEEPEST))
            known[key] = None if _hides_nothing(mask) else mask
        inputs = {**node.inputs, "mask": known[key]}
        return apply(node.op, node.dst.shape, node.dst.dtype, **inputs)

    return rewrite(graph, rule)


def _unrepeated(x: Value, depth: int) -> Value:
    """What broadcasts to `x`, by doing element-wise steps before their operands are repeated."""
    node = x.node
    if isinstance(node.op, Broadcast):
        return _unrepeated(node["src"], depth)
    if isinstance(node.op, Slice) and isinstance(pad := node["src"].node.op, Pad):
        # PyTorch aligns the rows of a mask in this way.
        bare, starts = node["src"].node["src"], tuple(before for before, _ in pad.padding)
        if bare.shape == x.shape and node.op == Slice(starts, (1,) * x.ndim):
            return _unrepeated(bare, depth)
    if not depth or node.post or not isinstance(node.op, Activation | Cast | Pointwise):
        return x
    inputs = {name: _unrepeated(operand, depth - 1) for name, operand in node.inputs.items()}
    if not x.is_constant:
        inputs = {name: _without_equal_slices(operand) for name, operand in inputs.items()}
    shape = common_shape(*(operand.shape for operand in inputs.values()))
    return x if shape == x.shape else apply(node.op, shape, x.dtype, **inputs)


def _without_equal_slices(x: Value) -> Value:
    """A constant, with extent 1 along each axis that does not change its bits."""
    if not x.is_constant or x.size <= 1:
        return x
    bits = x.array().view(f"u{x.dtype.itemsize}")
    for axis in range(x.ndim):
        first = bits.take([0], axis)
        if (bits == first).all():
            x, bits = ops.narrow(x, axis, 0, 1), first
    return x


def _hides_nothing(mask: Value) -> bool:
    if not mask.is_constant or mask.size != 1:
        return False
    keeps = mask.dtype in (dtypes.BOOL, dtypes.U8)
    return bool(np.all(mask.array() != 0)) == keeps
