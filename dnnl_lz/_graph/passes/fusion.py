"""Turns element-wise operations into post-ops of what comes before them."""

from __future__ import annotations

import math

from ... import dtypes
from ...memory_desc import MAX_RANK
from ...post_ops import Eltwise
from .. import ops
from ..ir import Node, Type, Value
from ..ops.layers import LayerNorm
from ..ops.pointwise import ARITHMETIC, Activation, Cast, Pointwise, is_float, scalar
from ..ops.products import Product
from ..ops.views import Permute, Reshape, inverse
from ..site import Operation
from .rewriting import IsPrivate, before_cast, either_way, filler

# Each chain is a kernel of its own, whose time to build grows with its length.
_LONGEST_CHAIN = 12
# Marks the end of a chain whose result is rounded to a narrower type on purpose.
_ROUNDED = Eltwise("linear", 1, -0.0)


def fuse_post_op(node: Node, is_private: IsPrivate) -> Value | None:
    """Adds an element-wise node to the post-ops of an operand that nothing else reads."""
    for name in _fusable_operands(node):
        x = node[name]
        host = x.node
        if not _is_host(x, is_private) or len(host.post) >= _LONGEST_CHAIN:
            continue
        if x.dtype != node.dst.dtype and not (isinstance(host.op, Operation) and host.op.converts):
            continue
        post, inputs = list(host.post), dict(host.inputs)
        if isinstance(node.op, Activation):
            post.append(node.op.function)
        elif isinstance(node.op, Pointwise):
            other, algorithm = node["src1" if name == "src0" else "src0"], node.op.algorithm
            if (algorithm, name) == ("sub", "src1"):
                post.append(Eltwise("linear", -1, -0.0))
                algorithm = "add"
            post.append(_with_number(algorithm, scalar(other)) or algorithm)
            if isinstance(post[-1], str):
                inputs[f"post_op_{len(post) - 1}"] = other
        elif not is_float(x) and (post or not isinstance(host.op, Product)):
            continue
        elif node.dst.dtype != dtypes.F32:
            post.append(_ROUNDED)
        return Node(host.op, inputs, node.outputs, post, host.label).dst
    return None


def move_before_views(node: Node, is_private: IsPrivate) -> Value | None:
    """Swaps an element-wise node with the views between it and an operand's node, to be fused."""
    for name in _fusable_operands(node):
        x, views = node[name], []
        while isinstance(x.node.op, Reshape | Permute) and is_private(x):
            views.append(x.node)
            x = x.node["src"]
        suits = _is_host(x, is_private) or (isinstance(x.node.op, LayerNorm) and is_private(x))
        if not views or not suits or x.ndim > MAX_RANK:
            continue
        moved = {n: x if n == name else _before(views, y) for n, y in node.inputs.items()}
        inputs = {n: y for n, y in moved.items() if y}
        if len(inputs) == len(moved):
            y = Node(node.op, inputs, {"dst": Type(x.shape, node.dst.dtype)}).dst
            for view in reversed(views):
                op, shape = view.op, view.dst.shape
                y = ops.permute(y, op.order) if isinstance(op, Permute) else ops.reshape(y, shape)
            return y
    return None


def scale_after_select(node: Node, is_private: IsPrivate) -> Value | None:
    """``where(mask, x * scale, 0)``, as in dropout. A selection is no post-op, but takes them.

    If `x` was narrowed just before, the result is rounded in its place.
    """
    if node.op != Pointwise("select") or node.post or filler(node["src1"]) != 0:
        return None
    if not is_private(node["src0"]):
        return None
    for x, number in either_way(node["src0"], "mul"):
        scale = scalar(number)
        if scale is None or not 0 < scale < math.inf or x.type != node.dst.type:
            continue
        # With a smaller scale, what overflowed in the cast might not any more.
        if scale >= 1 and x.dtype != dtypes.F32 and is_private(x):
            x = before_cast(x) or x
        kept = ops.where(node["src2"], x, ops.cast(node["src1"], x.dtype))
        return ops.cast(ops.binary("mul", kept, number), node.dst.dtype)
    return None


def _fusable_operands(node: Node) -> list[str]:
    """The inputs of which `node` could be a post-op."""
    op, names = node.op, []
    if isinstance(op, Activation):
        names = ["src0"]
    elif isinstance(op, Cast):
        stores = op.saturates and dtypes.name(node.dst.dtype) in dtypes.NAMES
        widens = (node["src0"].dtype, node.dst.dtype) == (dtypes.S32, dtypes.F32)
        names = ["src0"] * (widens or (is_float(node["src0"]) and (stores or is_float(node.dst))))
    elif isinstance(op, Pointwise) and op.algorithm in ARITHMETIC and is_float(node.dst):
        names = ["src0"] if op.algorithm == "div" else ["src0", "src1"]
    # A product hides a post-op best.
    names.sort(key=lambda name: not isinstance(node[name].node.op, Product))
    return [name for name in names if node[name].shape == node.dst.shape and not node.post]


def _is_host(x: Value, is_private: IsPrivate) -> bool:
    node = x.node
    if x.is_constant or not is_private(x) or (node.post and node.post[-1] is _ROUNDED):
        return False
    return isinstance(node.op, Operation) and node.op.takes_post_ops(node)


def _with_number(algorithm: str, number: float | None) -> Eltwise | None:
    """The operation as a function that needs no operand, if there is one with the same results."""
    if number is None or not math.isfinite(number) or number == 0:
        return None
    if algorithm == "mul":
        return Eltwise("linear", number, -0.0)
    if algorithm in ("add", "sub"):
        return Eltwise("linear", 1, number if algorithm == "add" else -number)
    return None


def _before(views: list[Node], operand: Value) -> Value | None:
    """`operand`, which broadcasts to the dst of `views`, as it does to what they are views of."""
    for view in views:
        shape = view["src"].shape
        if isinstance(view.op, Permute):
            operand = ops.permute(operand, inverse(view.op.order))
        elif operand.shape == view.dst.shape:
            operand = ops.reshape(operand, shape)
        else:
            first = next((axis for axis, n in enumerate(operand.shape) if n != 1), operand.ndim)
            tail = operand.shape[first:]
            if tail and shape[-len(tail) :] != view.dst.shape[first:]:
                return None
            operand = ops.reshape(operand, (1,) * (len(shape) - len(tail)) + tail)
    return operand
