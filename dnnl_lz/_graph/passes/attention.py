"""Recognizes attention where an exporter spelled it out."""

from __future__ import annotations

import math

from ... import dtypes
from .. import ops
from ..ir import Node, Value, constant
from ..ops.layers import Softmax
from ..ops.pointwise import Cast, Pointwise, is_float, scalar
from ..ops.products import MatMul
from ..ops.views import Broadcast, Permute, Reshape
from .rewriting import IsPrivate, argument, either_way, operands

_LARGEST_HEAD = 256
# Beside a number this low, no score leaves a trace in an f32 sum.
_SWAMPING = -1e30


def recognize_attention(node: Node, is_private: IsPrivate) -> Value | None:
    """``softmax(scale * q @ k + mask) @ v``, if nothing else reads the scores or the weights."""
    if not _is_bare_product(node):
        return None
    weights = _behind_conversions(node["src"], is_private)
    guarded = _without_nan(weights) if is_private(weights) else None
    if not guarded and not is_private(weights):
        return None
    weights = guarded or weights
    if weights.node.op != Softmax(weights.ndim - 1, False) or weights.ndim > 4:
        return None
    scores = _behind_conversions(weights.node["src"], is_private)
    scores, mask = _unmasked(scores) if scores.shape == weights.shape else (scores, None)
    scale, scores = _unscaled(_behind_conversions(scores, is_private))
    scores = _behind_conversions(scores, is_private)
    if not _is_bare_product(scores.node) or not is_private(scores):
        return None

    (a, query), (b, key) = _unscaled(scores.node["src"]), _unscaled_keys(scores.node["weights"])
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


def _without_nan(x: Value) -> Value | None:
    """`p` of ``where(isnan(p), 0, p)``, by which exporters give 0 to a row that sees no key."""
    if x.node.op != Pointwise("select") or _filler(x.node["src0"]) != 0:
        return None
    p = x.node["src1"]
    return p if p.shape == x.shape and argument(x.node["src2"], "is_nan") == p else None


def _filler(x: Value) -> float | None:
    return scalar(x.node["src"] if isinstance(x.node.op, Broadcast) else x)


def _unmasked(x: Value) -> tuple[Value, Value | None]:
    """The scores, and the mask that makes `x` of them."""
    for scores, mask in either_way(x, "add"):
        if scores.shape == x.shape and _comes_from_product(scores):
            return scores, mask
    if x.node.op == Pointwise("select"):
        a, b, condition = x.node.inputs.values()
        for scores, other, is_kept in ((a, b, True), (b, a, False)):
            filler = _filler(other)
            if filler is not None and filler < _SWAMPING and scores.shape == x.shape:
                pair = [constant(number, dtypes.F32) for number in (0, filler)]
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


def _unscaled_keys(turned: Value) -> tuple[float, Value]:
    """The keys, from their transpose, which may be scaled before or after it is turned."""
    after, turned = _unscaled(turned)
    keys = ops.transpose(turned)
    if isinstance(turned.node.op, Reshape):
        # PyTorch's exporter joins the batch axes just to turn the matrices.
        joined = turned.node["src"]
        if isinstance(joined.node.op, Permute) and joined.shape[-2:] == turned.shape[-2:]:
            keys = ops.reshape(ops.transpose(joined), keys.shape)
    before, keys = _unscaled(keys)
    return after * before, keys
