"""Matrix products and inner products."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ..post_ops import PostOp
from .estimate import ROUNDING, SMALLEST_NORMAL, Array, Estimate, Estimates, quiet, summation, wide
from .post_ops import apply_post_ops

# The relative error of rounding a factor to what a matrix unit takes.
_ROUNDED = {None: 0.0, "strict": 0.0, "tf32": 2.0**-11, "bf16": 2.0**-8}
_ROUNDED_BESIDE = {
    "float16": "tf32",
    "bfloat16": "bf16",
    "float8_e4m3fn": "bf16",
    "float8_e5m2": "bf16",
}
# Up to here each of those types holds every integer.
_UNROUNDED = 256


def accumulation(count: int) -> float:
    """The error of a dot product, relative to the sum of its terms' magnitudes.

    The terms are added in turn, and matrix units cut off each step of some dozens where they could
    round it.
    """
    return ROUNDING * min(2 * count, 8 + math.sqrt(count) + count / 64)


def _option(tensors: dict[str, Array], name: str, default: float) -> Array:
    array = wide(tensors.get(name, default))
    return array.reshape(()) if array.size == 1 else array


def _along_depth(option: Array, axis: int, depth: int, group_size: int | None) -> Array:
    if option.ndim == 0 or option.shape[axis] in (1, depth):
        return option
    size = group_size or depth // option.shape[axis]
    return np.take(option, np.arange(depth) // size, axis)


@quiet
def matmul(
    src: Array,
    weights: Array,
    *,
    post_ops: Sequence[PostOp] = (),
    group_size: int | None = None,
    math: str | None = None,
    **tensors: Array,
) -> Estimates:
    """`tensors` holds the bias, the scales and zero points, and what `post_ops` read."""
    depth, factors, grouped = src.shape[-1], [], []
    for name, values, axis, size in (("src", src, -1, 1), ("weights", weights, -2, group_size)):
        scales, zeros = (
            _option(tensors, f"{name}_scales", 1),
            _option(tensors, f"{name}_zero_points", 0),
        )
        grouped.append(any(option.ndim and option.shape[axis] > 1 for option in (scales, zeros)))
        scales, zeros = (_along_depth(option, axis, depth, size) for option in (scales, zeros))
        factors.append(scales * (wide(values) - zeros))
    value, is_grouped = product(*factors), any(grouped)
    magnitude = product(*map(abs, factors))
    is_integer = src.dtype.kind in "iu" and not is_grouped
    if is_integer:
        error = _integer_error(value, magnitude, tensors)
    else:
        expanded = _ROUNDED[_ROUNDED_BESIDE.get(src.dtype.name)]
        first, second = (max(_ROUNDED[math], expanded * own) for own in grouped)
        error = _float_error(magnitude, depth, first, second, tensors)
        if second < expanded and "weights_zero_points" in tensors:
            is_far = abs(wide(weights) - _option(tensors, "weights_zero_points", 0)) > _UNROUNDED
            error = error + expanded * np.fmax(
                product(abs(factors[0]), abs(factors[1]) * is_far), 0
            )
    return {"dst": _completed(Estimate(value, error), post_ops, tensors, is_integer=is_integer)}


def sum_of_products(
    multiply: Callable[[Array, Array], Array],
    depth: int,
    src: Array,
    weights: Array,
    *,
    post_ops: Sequence[PostOp] = (),
    math: str | None = None,
    **tensors: Array,
) -> Estimate:
    """Like `matmul`, for any `multiply` whose sums have up to `depth` terms."""
    factors = [
        _option(tensors, f"{name}_scales", 1)
        * (wide(values) - _option(tensors, f"{name}_zero_points", 0))
        for name, values in (("src", src), ("weights", weights))
    ]
    value, magnitude = multiply(*factors), multiply(*map(abs, factors))
    if is_integer := src.dtype.kind in "iu":
        error = _integer_error(value, magnitude, tensors)
    else:
        error = _float_error(magnitude, depth, _ROUNDED[math], _ROUNDED[math], tensors)
    return _completed(Estimate(value, error), post_ops, tensors, is_integer=is_integer)


def _scalings(tensors: dict[str, Array]) -> int:
    return sum(f"{name}_scales" in tensors for name in ("src", "weights"))


def _integer_error(value: Array, magnitude: Array, tensors: dict[str, Array]) -> Array:
    scalings = _scalings(tensors)
    error = (scalings + 1) * ROUNDING * abs(value) + 2.0**-50 * magnitude
    return np.asarray(error * bool(scalings))


def _float_error(
    magnitude: Array, depth: int, first: float, second: float, tensors: dict[str, Array]
) -> Array:
    """`first` and `second` are the relative errors of the factors."""
    relative = accumulation(depth) + _scalings(tensors) * ROUNDING + first + second + first * second
    return relative * magnitude + depth * SMALLEST_NORMAL


def _completed(
    sums: Estimate, post_ops: Sequence[PostOp], tensors: dict[str, Array], *, is_integer: bool
) -> Estimate:
    value, error = sums
    if "bias" in tensors:
        bias = _option(tensors, "bias", 0)
        is_exact = is_integer and tensors["bias"].dtype.kind in "iu" and not _scalings(tensors)
        error = error + (0 if is_exact else 2 * ROUNDING) * (abs(value) + abs(bias))
        value = value + bias
    value, error = apply_post_ops(Estimate(value, error), post_ops, tensors)
    if "dst_scales" in tensors:
        scale = _option(tensors, "dst_scales", 1)
        value = value / scale
        # OpenCL divides to 2.5 ulp, and an integer is rounded first.
        error = error / abs(scale) + 6 * ROUNDING * abs(value)
    zero = _option(tensors, "dst_zero_points", 0)
    if "dst_zero_points" in tensors:
        error = error + (error > 0) * ROUNDING * (abs(value) + abs(zero))
    return Estimate(value + zero, error)


def product(a: Array, b: Array) -> Array:
    """A BLAS may skip a term with a factor of 0, and so miss a NaN."""
    is_finite = np.isfinite(a).all() and np.isfinite(b).all()
    return np.asarray(a @ b if is_finite else np.einsum("...mk,...kn->...mn", a, b))


def _rows(tensor: Array) -> Array:
    return tensor.reshape(tensor.shape[0], math.prod(tensor.shape[1:]))


def inner_product_forward(src: Array, weights: Array, **others: Any) -> Estimates:
    """`others` are those of `matmul`."""
    for name, option in others.items():
        if name.startswith(("src_", "weights_")):
            others[name] = option.reshape((-1, 1) if name.startswith("src") else (1, -1))
    return matmul(_rows(src), _rows(weights).T, **others)


def _shaped(result: Estimate, shape: tuple[int, ...]) -> Estimate:
    return Estimate(*(np.reshape(part, shape) for part in np.broadcast_arrays(*result)))


def inner_product_backward_data(
    diff_dst: Array, weights: Array, math: str | None = None
) -> Estimates:
    result = matmul(diff_dst, _rows(weights), math=math)["dst"]
    return {"diff_src": _shaped(result, (len(diff_dst), *weights.shape[1:]))}


@quiet
def inner_product_backward_weights(
    src: Array, diff_dst: Array, math: str | None = None
) -> Estimates:
    result, terms = matmul(diff_dst.T, _rows(src), math=math)["dst"], wide(diff_dst)
    return {
        "diff_weights": _shaped(result, (diff_dst.shape[1], *src.shape[1:])),
        "diff_bias": Estimate(terms.sum(0), summation(len(terms)) * abs(terms).sum(0)),
    }
