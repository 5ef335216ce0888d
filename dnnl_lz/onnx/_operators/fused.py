"""What ONNX Runtime's optimizer makes of an encoder, as Optimum's `--optimize` saves it."""

from __future__ import annotations

from typing import Literal

import numpy as np

from ... import dtypes
from ..._graph import ir, ops
from ..._graph.ir import Value
from ...dtypes import S64
from .attention import as_heads, as_tokens
from .registry import FLOATS, Context, Flag, Ints, operator


def _plus(x: Value, other: Value | None) -> Value:
    return ops.binary("add", x, other) if other else x


@operator("com.microsoft.BiasGelu", takes=FLOATS)
def bias_gelu(x: Value, bias: Value) -> Value:
    return ops.unary("gelu_erf", _plus(x, bias))


@operator("com.microsoft.FastGelu", takes=FLOATS)
def fast_gelu(x: Value, bias: Value | None = None) -> Value:
    return ops.unary("gelu_tanh", _plus(x, bias))


@operator("com.microsoft.QuickGelu", takes=FLOATS)
def quick_gelu(x: Value, *, alpha: float = 1.702) -> Value:
    return ops.unary("swish", x, alpha)


@operator("com.microsoft.FusedMatMul", takes=FLOATS)
def fused_matmul(
    a: Value,
    b: Value,
    *,
    alpha: float = 1.0,
    transA: Flag = 0,
    transB: Flag = 0,
    transBatchA: Literal[0] = 0,
    transBatchB: Literal[0] = 0,
    at: Context,
) -> Value:
    a, b = (
        ops.transpose(x) if turn and x.ndim > 1 else x for x, turn in ((a, transA), (b, transB))
    )
    y = ops.matmul(a, b, math=at.math)
    return y if alpha == 1 else ops.binary("mul", y, alpha)


@operator("com.microsoft.SkipLayerNormalization", takes=FLOATS, outputs=(0, 3))
def skip_layer_norm(
    x: Value,
    skip: Value,
    scale: Value,
    shift: Value | None = None,
    bias: Value | None = None,
    *,
    epsilon: float = 1e-12,
) -> list[Value]:
    total = _plus(_plus(x, bias), skip)
    return [ops.layer_norm(total, scale, shift, eps=epsilon), total]


@operator("com.microsoft.SkipSimplifiedLayerNormalization", takes=FLOATS, outputs=(0, 3))
def skip_rms_norm(
    x: Value, skip: Value, scale: Value, bias: Value | None = None, *, epsilon: float = 1e-12
) -> list[Value]:
    total = _plus(_plus(x, bias), skip)
    return [ops.layer_norm(total, scale, eps=epsilon, rms=True), total]


@operator("com.microsoft.EmbedLayerNormalization", outputs=(0, 1, 2))
def embed_layer_norm(
    tokens: Value,
    segments: Value | None,
    words: Value,
    places: Value,
    kinds: Value | None,
    scale: Value,
    shift: Value,
    mask: Value | None = None,
    positions: Value | None = None,
    *,
    epsilon: float = 1e-12,
    mask_index_type: Flag = 1,
) -> list[Value]:
    batch, length = tokens.shape
    where = ops.gather(places, positions) if positions else ops.narrow(places, 0, 0, length)
    total = _plus(ops.gather(words, tokens), where)
    total = _plus(total, kinds and segments and ops.gather(kinds, segments))
    counts = ir.constant(np.zeros(batch), dtypes.S32)
    if mask:
        counts = ops.reduce("sum", ops.cast(ops.binary("eq", mask, 1), dtypes.S32), [1], keep=False)
    return [ops.layer_norm(total, scale, shift, eps=epsilon), counts, total]


@operator("com.microsoft.Attention", takes=FLOATS)
def self_attention(
    x: Value,
    weights: Value,
    bias: Value | None = None,
    mask: Value | None = None,
    past: None = None,
    scores_bias: Value | None = None,
    *,
    num_heads: int,
    mask_filter_value: float = -10000.0,
    qkv_hidden_sizes: Ints = (),
    scale: float = 0.0,
    unidirectional: Literal[0] = 0,
    at: Context,
) -> Value:
    joined = ops.matmul(x, weights, bias, math=at.math)
    sizes = qkv_hidden_sizes or [joined.shape[-1] // 3] * 3
    parts = (ops.narrow(joined, 2, sum(sizes[:n]), size) for n, size in enumerate(sizes))
    query, key, value = (as_heads(part, num_heads) for part in parts)
    if mask:
        terms = (ir.constant(term, dtypes.F32) for term in (0, mask_filter_value))
        scores_bias = _plus(ops.where(_seen(mask, *x.shape[:2]), *terms), scores_bias)
    return as_tokens(ops.attention(query, key, value, scores_bias, scale=scale or None))


def _seen(mask: Value, batch: int, tokens: int) -> Value:
    """Which keys count, from the length of each sequence or from a mask of 0 and 1."""
    if mask.shape == (batch,):
        lengths = ops.reshape(ops.cast(mask, S64), (batch, 1, 1, 1))
        return ops.binary("lt", ir.constant(np.arange(tokens), S64), lengths)
    if mask.shape not in ((batch, tokens), (batch, tokens, tokens)):
        raise NotImplementedError(f"a mask of shape {mask.shape}")
    return ops.reshape(ops.binary("gt", mask, 0), (batch, 1, -1, tokens))
