"""Recognizes attention where an exporter spelled it out."""

from __future__ import annotations

import functools
import math

from ... import dtypes
from .. import ops
from ..ir import Node, Value, constant
from ..ops.layers import Softmax
from ..ops.pointwise import Cast, Pointwise, is_float, scalar
from ..ops.products import MatMul
from ..ops.reductions import Reduction
from ..ops.views import Reshape
from .rewriting import IsPrivate, argument, either_way, filler, operands

_LARGEST_HEAD = 256
# Beside a number this low, no score leaves a trace in an f32 sum.
_SWAMPING = -1e30


def recognize_attention(node: Node, is_private: IsPrivate) -> Value | None:
    """``softmax(scale * q @ k + mask) @ v``, if nothing else reads the scores or the weights."""
    if not _is_bare_product(node):
        return None
    weights = _behind_conversions(node["src"], is_private)
    if not is_private(weights):
        return None
    weights, inspected = _unguarded(weights, is_private)
    if weights.node.op != Softmax(weights.ndim - 1, False) or weights.ndim > 4:
        return None
    # A guard is a second reader of what it inspects, but goes with the softmax.
    is_private = functools.partial(_is_spare, inspected, is_private)
    scores = _behind_conversions(weights.node["src"], is_private)
    scores, mask = _unmasked(scores) if scores.shape == weights.shape else (scores, None)
    scale, scores = _unscaled(_behind_conversions(scores, is_private))
    scores = _behind_conversions(scores, is_private)
    if not _is_bare_product(scores.node) or not is_private(scores):
        return None

    a, query = _unscaled_factor(scores.node["src"])
    b, key = _unscaled_keys(scores.node["weights"])
    value, batch = node["weights"], (*weights.shape[:-2], 1, 1)[:2]
    if (
        len({(x.dtype, math.prod(x.shape[:-2])) for x in (query, key, value, node.dst)}) > 1
        or query.shape[:-2] != key.shape[:-2]
        or value.shape[:-2] != node["src"].shape[:-2]
        or math.prod(query.shape[:-2]) != math.prod(batch)
        or not 2**-64 < abs(scale * a * b) < 2**64
        or not all(x.size and x.shape[-1] <= _LARGEST_HEAD for x in (query, key, value))
    ):
        return None
    if mask:
        mask = ops.reshape(mask, (*(*mask.shape[:-2], 1, 1)[:2], *mask.shape[-2:]))
    query, key, value = (ops.reshape(x, (*batch, *x.shape[-2:])) for x in (query, key, value))
    return ops.reshape(ops.attention(query, key, value, mask, scale=scale * a * b), node.dst.shape)


def _is_bare_product(node: Node) -> bool:
    return (
        isinstance(node.op, MatMul)
        and len(node.inputs) == 2
        and all(map(is_float, node.inputs.values()))
    )


def _behind_conversions(x: Value, is_private: IsPrivate) -> Value:
    """Skips casts between floats, and reshapes of the batch axes."""
    while isinstance(x.node.op, Cast | Reshape) and is_private(x):
        (src,) = x.node.inputs.values()
        if not is_float(src) or src.shape[-2:] != x.shape[-2:]:
            break
        x = src
    return x


def _is_spare(inspected: Value | None, is_private: IsPrivate, x: Value) -> bool:
    return x == inspected or is_private(x)


def _unguarded(x: Value, is_private: IsPrivate) -> tuple[Value, Value | None]:
    """`p` of ``where(c, 0, p)``, which gives 0 to a row that sees no key, and what `c` inspects.

    Exporters ask whether `p` is NaN, and PyTorch whether all scores are -inf.
    """
    if x.node.op == Pointwise("select") and filler(x.node["src0"]) == 0:
        p, condition = x.node["src1"], x.node["src2"]
        if p.shape == x.shape and isinstance(p.node.op, Softmax):
            if argument(condition, "is_nan") == p:
                return p, p
            if is_private(p) and _with_hidden_rows(condition) == p.node["src"]:
                return p, p.node["src"]
    return x, None


def _with_hidden_rows(condition: Value) -> Value | None:
    """`s` of ``not any(not s == -inf)`` along the last axis."""
    x, last = condition, (condition.ndim - 1,)
    any_of = Cast(False), Reduction("max", last, 2), Cast(False)
    for op in (Pointwise("not"), *any_of, Pointwise("not")):
        if x.node.op != op or x.dtype not in (dtypes.BOOL, dtypes.U8):
            return None
        (x,) = x.node.inputs.values()
    is_test = x.node.op == Pointwise("eq") and filler(x.node["src1"]) == -math.inf
    return x.node["src0"] if is_test else None


def _unmasked(x: Value) -> tuple[Value, Value | None]:
    """The scores, and the mask that makes `x` of them."""
    for scores, mask in either_way(x, "add"):
        if scores.shape == x.shape and _comes_from_product(scores):
            return scores, mask
    if x.node.op == Pointwise("select"):
        a, b, condition = x.node.inputs.values()
        for scores, other, is_kept in ((a, b, True), (b, a, False)):
            low = filler(other)
            if low is not None and low < _SWAMPING and scores.shape == x.shape:
                pair = [constant(number, dtypes.F32) for number in (0, low)]
                return scores, ops.where(condition, *(pair if is_kept else pair[::-1]))
    return x, None


def _comes_from_product(x: Value) -> bool:
    x = _unscaled(_behind_conversions(x, lambda _: True))[1]
    return isinstance(_behind_conversions(x, lambda _: True).node.op, MatMul)


def _unscaled(x: Value) -> tuple[float, Value]:
    """`x` as a number times a tensor of its type."""
    pair = operands(x, "div")
    if pair and (divisor := scalar(pair[1])) and pair[0].type == x.type:
        return 1 / divisor, pair[0]
    for tensor, other in either_way(x, "mul"):
        if (factor := scalar(other)) and tensor.type == x.type:
            return factor, tensor
    return 1, x


def _unscaled_factor(x: Value) -> tuple[float, Value]:
    """As `_unscaled`, also if the batch axes were joined afterwards."""
    factor, bare = _unscaled(_before_joining(x))
    return factor, ops.reshape(bare, x.shape)


def _unscaled_keys(turned: Value) -> tuple[float, Value]:
    """The keys, from their transpose, which may be scaled before or after it is turned."""
    after, turned = _unscaled_factor(turned)
    # PyTorch joins the batch axes to turn the matrices or to multiply them, which may take a copy.
    before, keys = _unscaled_factor(ops.transpose(_before_joining(turned)))
    return after * before, ops.reshape(keys, (*turned.shape[:-2], *keys.shape[-2:]))


def _before_joining(x: Value) -> Value:
    """Skips a reshape of the batch axes."""
    src = x.node["src"] if isinstance(x.node.op, Reshape) else x
    return src if src.shape[-2:] == x.shape[-2:] else x
