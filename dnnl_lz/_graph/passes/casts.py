"""Leaves out the conversions that a primitive makes by itself."""

from __future__ import annotations

from ... import dtypes
from .. import ops
from ..ir import Node, Value, apply
from ..ops.gradients import WeightsGradient
from ..ops.layers import Attention
from ..ops.products import Product
from ..ops.reductions import Reduction
from ..ops.views import Broadcast, Permute, Reshape
from .rewriting import IsPrivate, before_cast, operands


def read_before_cast(node: Node, is_private: IsPrivate) -> Value | None:
    """Sums are in f32, so their terms need not be widened, nor a product's bias narrowed."""
    if isinstance(node.op, Reduction) and not node.post:
        changed = {"src": _unwidened(node["src"])}
    elif (terms := operands(node.dst, "add")) and terms[0].shape == terms[1].shape:
        changed = {name: _unwidened(x) for name, x in node.inputs.items()}
    elif isinstance(node.op, Product) and "bias" in node.inputs and not node["bias"].is_constant:
        # The bias is rounded with the result, if that has its type.
        is_rounded = node["bias"].dtype == node.dst.dtype != dtypes.F32
        changed = {"bias": before_cast(node["bias"]) if is_rounded else None}
    else:
        return None
    inputs = {name: changed.get(name) or x for name, x in node.inputs.items()}
    return Node(node.op, inputs, node.outputs, node.post).dst


def compute_in_16_bits(node: Node, is_private: IsPrivate) -> Value | None:
    """A reduction or attention in f32, of 16-bit values, whose result is rounded to their type."""
    x, dtype = before_cast(node.dst), node.dst.dtype
    if x and isinstance(x.node.op, Reshape) and is_private(x):
        x = x.node["src"]
    if not x or dtype == dtypes.F32 or not is_private(x) or x.node.post or x.is_constant:
        return None
    wide = x.node
    if isinstance(wide.op, Reduction):
        narrow = {"src": wide["src"]}
    elif isinstance(wide.op, Attention):
        narrow = {name: _unwidened(wide[name]) or wide[name] for name in ("query", "key", "value")}
    else:
        return None
    if any(operand.dtype != dtype for operand in narrow.values()):
        return None
    result = Node(
        wide.op, {**wide.inputs, **narrow}, {"dst": x.type._replace(dtype=dtype)}, (), wide.label
    )
    return ops.reshape(result.dst, node.dst.shape)


def widen_weights_gradient(node: Node, is_private: IsPrivate) -> Value | None:
    """That of a convolution takes no post-ops, but is stored in any type."""
    x = before_cast(node.dst)
    if not x or node.dst.dtype != dtypes.F32 or not is_private(x):
        return None
    host = x.node
    if not isinstance(host.op, WeightsGradient):
        return None
    return Value(Node(host.op, host.inputs, {x.name: node.dst.type}, (), host.label), x.name)


def _unwidened(x: Value) -> Value | None:
    """The same values in 16 bits, if `x` is a view of their cast to f32."""
    op = x.node.op
    if not isinstance(op, Broadcast | Permute | Reshape):
        return before_cast(x) if x.dtype == dtypes.F32 else None
    src = _unwidened(x.node["src"])
    if src and isinstance(op, Reshape):
        return ops.reshape(src, x.shape)
    return src and apply(op, x.shape, src.dtype, src=src)
