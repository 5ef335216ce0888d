"""Attention and rotary embeddings, as the later opsets have them."""

from __future__ import annotations

import math
from typing import Literal

import numpy as np

from ... import dtypes
from ..._graph import ir, ops
from ..._graph.ir import Value
from ...dtypes import BOOL, S64
from .registry import FLOATS, Flag, operator


def as_heads(x: Value, count: int) -> Value:
    """[B, S, H * D] as [B, H, S, D], unless it is that already."""
    if x.ndim == 4:
        return x
    if x.ndim != 3 or count < 1 or x.shape[2] % count:
        raise ValueError(f"shape {x.shape} does not have {count} heads")
    return ops.transpose(ops.reshape(x, (*x.shape[:2], count, x.shape[2] // count)), 1, 2)


def as_tokens(heads: Value) -> Value:
    """[B, H, S, D] as [B, S, H * D]."""
    batch, count, tokens, size = heads.shape
    return ops.reshape(ops.transpose(heads, 1, 2), (batch, tokens, count * size))


@operator("Attention", takes=FLOATS, outputs=(0, 1, 2))
def attention(
    q: Value,
    k: Value,
    v: Value,
    mask: Value | None = None,
    past_key: Value | None = None,
    past_value: Value | None = None,
    lengths: Value | None = None,
    *,
    is_causal: Flag = 0,
    kv_num_heads: int = 0,
    left_window_size: Literal[-1] = -1,
    q_num_heads: int = 0,
    qk_matmul_output_mode: int = 0,
    right_window_size: Literal[-1] = -1,
    scale: float | None = None,
    softcap: Literal[0] = 0,
    softmax_precision: Literal[1, 10, 16] = 1,
) -> list[Value]:
    query, key, value = as_heads(q, q_num_heads), *(as_heads(x, kv_num_heads) for x in (k, v))
    past = past_key.shape[2] if past_key else 0
    key = ops.concat([past_key, key], 2) if past_key else key
    value = ops.concat([past_value, value], 2) if past_value else value
    queries, keys = query.shape[2], key.shape[2]
    if mask and mask.ndim and mask.shape[-1] < keys:
        padding = [*[(0, 0)] * (mask.ndim - 1), (0, keys - mask.shape[-1])]
        mask = ops.pad(mask, padding, value=0 if mask.dtype == BOOL else -math.inf)
    causal = None
    if is_causal and (lengths or past + queries == keys):
        causal = "bottom_right"
    elif is_causal and not past:
        causal = "top_left"
    elif is_causal:
        mask = _hidden(mask, ir.constant(np.tri(queries, keys, past), BOOL))
    if mask and mask.dtype.kind in "iu":
        mask = ops.cast(mask, dtypes.F32)
    lengths = lengths and ops.cast(lengths, dtypes.S32)
    y = ops.attention(query, key, value, mask, scale=scale, causal=causal, key_lengths=lengths)
    return [as_tokens(y) if q.ndim == 3 else y, key, value]


def _hidden(mask: Value | None, seen: Value) -> Value:
    """`mask`, which also hides all that is not `seen`."""
    if mask is None:
        return seen
    return ops.where(seen, mask, ir.constant(0 if mask.dtype == BOOL else -math.inf, mask.dtype))


@operator("RotaryEmbedding", takes=FLOATS)
def rotary_embedding(
    x: Value,
    cos: Value,
    sin: Value,
    positions: Value | None = None,
    *,
    interleaved: Flag = 0,
    num_heads: int = 0,
    rotary_embedding_dim: int = 0,
) -> Value:
    heads = as_heads(x, num_heads)
    size = heads.shape[3]
    half = (rotary_embedding_dim or size) // 2

    def angles(table: Value) -> Value:
        rows = ops.gather(table, ops.cast(positions, S64)) if positions else table
        return ops.reshape(ops.narrow(rows, 2, 0, half), (rows.shape[0], 1, rows.shape[1], 1, half))

    # The two of each pair lie along an axis of their own, so that one product serves both.
    turned = ops.narrow(heads, 3, 0, 2 * half)
    pairs = ops.reshape(turned, (*heads.shape[:3], *((half, 2) if interleaved else (2, half))))
    cos, sin, axis = angles(cos), angles(sin), 4 if interleaved else 3
    cos, sin = (ops.transpose(x, 3, axis) for x in (cos, sin))
    first, second = (ops.narrow(pairs, axis, n, 1) for n in (0, 1))
    own = ops.binary("mul", first, ops.concat([cos, sin], axis), dtypes.F32)
    other = ops.binary("mul", second, ops.concat([ops.unary("neg", sin), cos], axis), dtypes.F32)
    y = ops.reshape(ops.binary("add", own, other, x.dtype), turned.shape)
    y = ops.concat([y, ops.narrow(heads, 3, 2 * half, size - 2 * half)], 3)
    return as_tokens(y) if x.ndim == 3 else y
