"""Matrix products. Factors that were dequantized are multiplied as their codes."""

from __future__ import annotations

import math
from collections import Counter
from typing import Any

from ... import dtypes
from ..._graph import ops
from ..._graph.ir import Value
from ..._graph.ops.views import common_shape
from .registry import FLOATS, Context, Flag, Quantized, operator


def zero_points(given: Value | None) -> Value | None:
    """As a product takes them: in s32, and not at all if they are 0."""
    if given is None or (given.is_constant and not given.array().astype(float).any()):
        return None
    return ops.cast(given, dtypes.S32)


def options_of(side: str, factor: Quantized) -> dict[str, Any]:
    """Those that describe `factor` as a product's "src" or "weights"."""
    scales, zeros = ops.cast(factor.scales, dtypes.F32), zero_points(factor.zero_points)
    return {f"{side}_scales": scales, f"{side}_zero_points": zeros}


def quantization_of(src: Quantized, weights: Quantized, channels: int) -> dict[str, Any] | None:
    """The options of an exact product of bytes, if the weights' scales vary only by `channels`."""
    are_bytes = all(dtypes.name(x.codes.dtype) in dtypes.BYTE_NAMES for x in (src, weights))
    by_channel = weights.scales.size == weights.scales.shape[channels] and not weights.block
    if not are_bytes or src.scales.size != 1 or not by_channel:
        return None
    return options_of("src", src) | options_of("weights", weights)


def _product(a: Value, b: Value, at: Context) -> Value:
    src, weights = at.quantized.get(a), at.quantized.get(b)
    if not weights or min(a.ndim, b.ndim) < 2:
        return ops.matmul(a, b, math=at.math)
    if src and (options := quantization_of(src, weights, -1)):
        return ops.matmul(src.codes, weights.codes, dtype=a.dtype, **options)
    is_small = dtypes.name(weights.codes.dtype) in (*dtypes.BYTE_NAMES, *dtypes.NIBBLE_NAMES)
    is_along_depth = weights.axis == 0 if weights.block else weights.scales.shape[0] == 1
    if not (is_small and is_along_depth and b.ndim == 2 and b.is_constant):
        return ops.matmul(a, b, math=at.math)
    options = options_of("weights", weights)
    return ops.matmul(a, weights.codes, group_size=weights.block or None, **options)


def turned(x: Value, at: Context) -> Value:
    """The transpose of `x`, which is still known as quantized if `x` is."""
    y = ops.transpose(x)
    if x.ndim == 2 and (source := at.quantized.get(x)):
        codes, scales = ops.transpose(source.codes), ops.transpose(source.scales)
        zeros = source.zero_points and ops.transpose(source.zero_points)
        at.quantized[y] = Quantized(codes, scales, zeros, 1 - source.axis, source.block)
    return y


@operator("MatMul", takes=FLOATS)
def matmul(a: Value, b: Value, *, at: Context) -> Value:
    return _product(a, b, at)


@operator("Gemm", takes=FLOATS)
def gemm(
    a: Value,
    b: Value,
    c: Value | None = None,
    *,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: Flag = 0,
    transB: Flag = 0,
    at: Context,
) -> Value:
    if b.ndim != 2:
        raise ValueError(f"its second input must be a matrix; got shape {b.shape}")
    y = _product(turned(a, at) if transA and a.ndim > 1 else a, turned(b, at) if transB else b, at)
    y = y if alpha == 1 else ops.binary("mul", y, alpha)
    if c is None or beta == 0:
        return y
    c = c if beta == 1 else ops.binary("mul", c, beta, dtypes.F32)
    return ops.binary("add", y, ops.broadcast(c, y.shape))


@operator("Einsum", takes=FLOATS)
def einsum(first: Value, *others: Value, equation: str, at: Context) -> Value:
    operands = [first, *others]
    terms, result = _subscripts(equation, operands)
    x, have = _diagonal(first, terms[0])
    for n, operand in enumerate(others, 1):
        needed = {*result, *(label for term in terms[n + 1 :] for label in term)}
        x, have = _contracted((x, have), _diagonal(operand, terms[n]), needed, at)
    x, have = _summed(x, have, set(result))
    return ops.permute(x, [have.index(label) for label in result])


# A tensor, with a letter for each axis. Those of an ellipsis are numbered from the right.
_Labelled = tuple[Value, list[str]]


def _subscripts(equation: str, operands: list[Value]) -> tuple[list[list[str]], list[str]]:
    """The labels of each operand, and those of the result."""

    def labels(term: str, rank: int) -> list[str]:
        before, dots, after = term.partition("...")
        count = rank - len(before) - len(after) if dots else 0
        return [*before, *map(str, range(count - 1, -1, -1)), *after]

    left, arrow, right = equation.replace(" ", "").partition("->")
    texts = left.split(",")
    terms = [labels(text, x.ndim) for text, x in zip(texts, operands, strict=False)]
    counts = Counter(label for term in terms for label in term)
    if not arrow:
        right = "..." + "".join(sorted(x for x in counts if counts[x] == 1 and x.isalpha()))
    result = labels(right, sum(map(str.isdigit, counts)) + len(right.replace("...", "")))
    letters = "".join([*texts, right]).replace("...", "")
    if (
        len(texts) != len(operands)
        or list(map(len, terms)) != [x.ndim for x in operands]
        or not all(map(str.isalpha, letters))
        or len(counts.keys() & result) != len(result)
    ):
        raise ValueError(f"{equation!r} does not suit the shapes {[x.shape for x in operands]}")
    return terms, result


def _diagonal(x: Value, labels: list[str]) -> _Labelled:
    """`x` without the elements at which two axes of one label differ."""
    for label in dict.fromkeys(labels):
        while labels.count(label) > 1:
            pair = [axis for axis, own in enumerate(labels) if own == label][:2]
            rest = [axis for axis in range(x.ndim) if axis not in pair]
            n, other = (x.shape[axis] for axis in pair)
            if n != other:
                raise ValueError(f"the axes {label!r} of shape {x.shape} differ")
            x = ops.reshape(ops.permute(x, rest + pair), [*(x.shape[axis] for axis in rest), n * n])
            x, labels = ops.narrow(x, -1, 0, n, n + 1), [*(labels[axis] for axis in rest), label]
    return x, labels


def _summed(x: Value, labels: list[str], kept: set[str]) -> _Labelled:
    axes = [axis for axis, label in enumerate(labels) if label not in kept]
    x = ops.reduce("sum", x, axes, keep=False) if axes else x
    return x, [label for label in labels if label in kept]


def _contracted(left: _Labelled, right: _Labelled, needed: set[str], at: Context) -> _Labelled:
    """The product of both, summed over the labels that are not `needed`."""
    left, right = _summed(*left, needed | set(right[1])), _summed(*right, needed | set(left[1]))
    extents: dict[str, int] = {}
    for x, labels in (left, right):
        for label, n in zip(labels, x.shape, strict=True):
            (extents[label],) = common_shape((extents.get(label, 1),), (n,))
    shared = [label for label in left[1] if label in right[1]]
    batch, depth = ([x for x in shared if (x in needed) == kept] for kept in (True, False))
    rows, columns = ([x for x in labels if x not in shared] for _, labels in (left, right))

    def matrices(operand: _Labelled, *groups: list[str]) -> Value:
        (x, labels), order = operand, [label for group in groups for label in group]
        x = ops.broadcast(
            ops.permute(x, [*map(labels.index, order)]), [*map(extents.__getitem__, order)]
        )
        return ops.reshape(x, [math.prod(extents[label] for label in group) for group in groups])

    y = ops.matmul(
        matrices(left, batch, rows, depth), matrices(right, batch, depth, columns), math=at.math
    )
    labels = [*batch, *rows, *columns]
    return ops.reshape(y, [extents[label] for label in labels]), labels
