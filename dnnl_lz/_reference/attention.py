"""Scaled dot-product attention."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from .estimate import (
    FUNCTION,
    ROUNDING,
    SMALLEST_NORMAL,
    Array,
    Estimate,
    Estimates,
    parameter,
    quiet,
    summation,
    wide,
)

# A matrix unit takes weights and the gradients of scores in the inputs' type. These are the
# relative error of that rounding, and the absolute one below the normal numbers.
_OPERAND_ERRORS = {"bfloat16": (2.0**-8, SMALLEST_NORMAL), "float16": (2.0**-11, 2.0**-25)}


def _sum_error(count: int) -> float:
    """Products add their terms one after another, and those roundings mostly cancel."""
    return summation(count) + ROUNDING * math.sqrt(count)


def _turned(matrices: Array) -> Array:
    return np.swapaxes(matrices, -1, -2)


class _Softmax(NamedTuple):
    """`key` and `value` have a head for each query head, and zeros past their lengths."""

    query: Array
    key: Array
    value: Array
    scale: float
    weights: Array
    relative_error: Array


def _softmax(
    query: Array,
    key: Array,
    value: Array,
    mask: Array | None,
    key_lengths: Array | None,
    scale: float | None,
    causal: str | None,
) -> _Softmax:
    (batches, heads, queries, width), keys = query.shape, key.shape[2]
    scale = parameter(1 / math.sqrt(width) if scale is None else scale)
    lengths = np.full(batches, keys) if key_lengths is None else np.clip(key_lengths, 0, keys)
    lengths = lengths.reshape(batches, 1, 1, 1)
    visible = np.arange(keys) < lengths
    query, group = wide(query), heads // max(key.shape[1], 1)
    key, value = (np.repeat(np.where(_turned(visible), wide(x), 0), group, 1) for x in (key, value))
    if causal:
        lead = lengths - queries if causal == "bottom_right" else 0
        visible = visible & (np.arange(keys) <= np.arange(queries)[:, None] + lead)

    scores = scale * query @ _turned(key)
    if mask is not None:
        scores = scores + (np.where(mask, 0, -np.inf) if mask.dtype == np.uint8 else wide(mask))
    scores = np.where(visible, scores, -np.inf)
    top = np.max(scores, -1, keepdims=True, initial=-np.inf)
    shifted = scores - np.where(top == -np.inf, 0, top)
    total = np.sum(np.exp(shifted), -1, keepdims=True)
    weights = np.exp(shifted) / np.where(total == 0, 1, total)

    error = abs(scale) * _sum_error(width) * abs(query) @ _turned(abs(key))
    error = error + ROUNDING * np.where(weights > 0, abs(scores) + 4 * abs(shifted), 0)
    error = np.expm1(np.minimum(error, 1)) + 2 * FUNCTION
    error = error + np.sum(weights * error, -1, keepdims=True) + _sum_error(keys)
    return _Softmax(query, key, value, scale, weights, error)


def _rounded(values: Array, error: Array, like: Array, floor_scale: float = 1.0) -> Array:
    """The error of `values` as an operand. Zeros stay exact."""
    relative, floor = _OPERAND_ERRORS.get(like.dtype.name, (ROUNDING, SMALLEST_NORMAL))
    most = abs(values) + error
    return np.asarray(error + relative * most + np.where(most > 0, floor * floor_scale, 0))


@quiet
def attention_forward(
    query: Array,
    key: Array,
    value: Array,
    mask: Array | None = None,
    key_lengths: Array | None = None,
    *,
    scale: float | None = None,
    causal: str | None = None,
) -> Estimates:
    s = _softmax(query, key, value, mask, key_lengths, scale, causal)
    error = _rounded(s.weights, s.weights * (s.relative_error + _sum_error(key.shape[2])), query)
    return {"dst": Estimate(s.weights @ s.value, error @ abs(s.value))}


@quiet
def attention_backward(
    query: Array,
    key: Array,
    value: Array,
    dst: Array,
    diff_dst: Array,
    mask: Array | None = None,
    key_lengths: Array | None = None,
    *,
    scale: float | None = None,
    causal: str | None = None,
) -> Estimates:
    s = _softmax(query, key, value, mask, key_lengths, scale, causal)
    gradient, (batches, key_heads, keys, _) = wide(diff_dst), key.shape
    group = query.shape[1] // max(key_heads, 1)
    products = gradient * wide(dst)
    slopes = gradient @ _turned(s.value) - np.sum(products, -1, keepdims=True)
    magnitudes = abs(gradient) @ _turned(abs(s.value)) + np.sum(abs(products), -1, keepdims=True)
    relative = s.relative_error + _sum_error(max(keys, group * query.shape[2]))
    changes = s.scale * s.weights * slopes
    error = abs(s.scale) * s.weights * _sum_error(value.shape[3]) * magnitudes
    # A weight may be flushed to 0, and a gradient rounded before it is scaled.
    error = error + abs(s.scale) * np.where(s.weights > 0, SMALLEST_NORMAL * abs(slopes), 0)
    changes_error = _rounded(changes, error + abs(changes) * relative, query, max(abs(s.scale), 1))
    weights_error = _rounded(s.weights, s.weights * relative, query)

    def of_keys(cells: Array, errors: Array, rows: Array) -> Estimate:
        shape = (batches, key_heads, group, keys, rows.shape[3])
        pairs = (cells, rows), (errors, abs(rows))
        return Estimate(*((_turned(a) @ b).reshape(shape).sum(2) for a, b in pairs))

    return {
        "diff_query": Estimate(changes @ s.key, changes_error @ abs(s.key)),
        "diff_key": of_keys(changes, changes_error, s.query),
        "diff_value": of_keys(s.weights, weights_error, gradient),
    }


@quiet
def attention_backward_noise(
    query: Array, key: Array, value: Array, diff_dst: Array, mask: Array | None = None
) -> dict[str, Array]:
    """For each gradient, the root sum of squares of the most that each 16-bit rounding adds.

    Those are of the weights in both passes, of dst, and of the gradients of the scores. Over many
    keys this is far less than the error of `attention_backward`, in which none cancels another.
    """
    s, gradient = _softmax(query, key, value, mask, None, None, None), wide(diff_dst)

    def squared_error(values: Array) -> Array:
        return _rounded(values, np.zeros(()), query) ** 2

    def of_keys(cells: Array, rows: Array) -> Array:
        sums = _turned(cells) @ rows**2
        return np.asarray(sums.reshape(*key.shape[:2], -1, *sums.shape[2:]).sum(2))

    dst, of_weights = s.weights @ s.value, squared_error(s.weights)
    slopes = gradient @ _turned(s.value) - np.sum(gradient * dst, -1, keepdims=True)
    of_changes = squared_error(s.scale * s.weights * slopes)
    # The error of dst moves all slopes of a row alike.
    of_rows = np.sum(gradient**2 * squared_error(dst), -1, keepdims=True)
    of_rows += np.sum(of_weights * (gradient @ _turned(s.value)) ** 2, -1, keepdims=True)
    of_rows *= s.scale**2
    squares = {
        "diff_query": of_changes @ s.key**2 + of_rows * (s.weights @ s.key) ** 2,
        "diff_key": of_keys(of_changes + of_rows * s.weights**2, s.query),
        "diff_value": of_keys(of_weights, gradient),
    }
    return {name: np.sqrt(square) for name, square in squares.items()}
