"""Recognizes layer and RMS normalization, and gives them the steps around them."""

from __future__ import annotations

import math

from ... import dtypes
from .. import ops
from ..ir import Node, Value, apply
from ..ops.layers import LayerNorm
from ..ops.pointwise import Cast, is_float, scalar
from ..ops.reductions import Reduction
from .rewriting import IsPrivate, argument, either_way, operands


def recognize_layer_norm(node: Node, is_private: IsPrivate) -> Value | None:
    """``d / sqrt(mean(d * d) + eps)`` along one axis, where `d` is x or ``x - mean(x)``."""
    for d, under_root in _quotients(node.dst):
        for mean_square, epsilon in either_way(under_root, "add"):
            eps, mean = scalar(epsilon), _mean(mean_square)
            if eps is None or not 0 <= eps < math.inf or not mean or d.type != node.dst.type:
                continue
            square, axis = mean
            if argument(square, "square") != d and operands(square, "mul") != (d, d):
                continue
            pair = operands(d, "sub")
            x = pair[0] if pair and _mean(pair[1]) == (pair[0], axis) else d
            rows = ops.cast(ops.transpose(x, axis, -1), x.dtype if x.type == d.type else dtypes.F32)
            rows = ops.layer_norm(rows, eps=eps, rms=x == d)
            return ops.transpose(ops.cast(rows, d.dtype), axis, -1)
    return None


def extend_layer_norm(node: Node, is_private: IsPrivate) -> Value | None:
    """A norm takes over a widening of its src, and a scale, a shift or a cast of its result."""
    if isinstance(node.op, LayerNorm):
        src = node["src"].node
        is_widened = isinstance(src.op, Cast) and node["src"].dtype == dtypes.F32
        return _with(node, node, src=src["src0"]) if is_widened and is_float(src["src0"]) else None

    def norm_of(x: Value) -> Node | None:
        suits = isinstance(x.node.op, LayerNorm) and x.shape == node.dst.shape
        return x.node if suits and is_private(x) else None

    if isinstance(node.op, Cast) and is_float(node.dst) and (norm := norm_of(node["src0"])):
        # A result that is rounded to 16 bits and widened again stays rounded.
        return _with(norm, node) if norm.dst.dtype == dtypes.F32 else None
    for algorithm, name in (("mul", "scale"), ("add", "shift")):
        for x, vector in either_way(node.dst, algorithm):
            norm = norm_of(x)
            if not norm or {name, "shift"} & norm.inputs.keys():
                continue
            if name == "shift" and norm.dst.dtype not in (dtypes.F32, node.dst.dtype):
                # A sum widens by itself what was rounded.
                continue
            suits = vector.dtype == norm.inputs.get("scale", vector).dtype
            if suits and vector.size == vector.shape[-1] == x.shape[-1]:
                return _with(norm, node, **{name: ops.reshape(vector, [vector.size])})
    return None


def _with(norm: Node, result: Node, **inputs: Value) -> Value:
    return apply(norm.op, result.dst.shape, result.dst.dtype, **{**norm.inputs, **inputs})


def _quotients(y: Value) -> list[tuple[Value, Value]]:
    """Each `d` and `v` such that `y` is ``d / sqrt(v)``."""
    pair = operands(y, "div")
    found = [(pair[0], argument(pair[1], "sqrt"))] if pair else []
    for d, factor in either_way(y, "mul"):
        inverse = operands(factor, "div")
        root = inverse[1] if inverse and scalar(inverse[0]) == 1 else argument(factor, "pow", -1)
        found.append((d, argument(root, "sqrt") if root else argument(factor, "pow", -0.5)))
    return [(d, v) for d, v in found if v]


def _mean(y: Value) -> tuple[Value, int] | None:
    """What `y` is the mean of, and along which one axis."""
    op = y.node.op
    if isinstance(op, Reduction) and op.algorithm == "mean" and len(op.axes) == 1:
        return y.node["src"], op.axes[0]
    return None
