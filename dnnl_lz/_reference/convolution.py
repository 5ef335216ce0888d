"""Convolutions and deconvolutions, tap by tap. A tap that lies in the padding adds nothing."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from math import prod
from typing import Any, NamedTuple

import numpy as np

from .estimate import Array, Estimate, Estimates, Shape, quiet, summation, wide
from .matrix import product, sum_of_products


class _Axis(NamedTuple):
    kernel: int
    stride: int
    dilation: int
    before: int
    after: int

    @property
    def span(self) -> int:
        return (self.kernel - 1) * self.dilation + 1


def _each(value: Any, count: int) -> list[Any]:
    return list(value) if isinstance(value, Sequence) else [value] * count


def _axes(kernel: Shape, strides: Any, padding: Any, dilation: Any) -> list[_Axis]:
    count = len(kernel)
    pads = _each(padding, count)
    pads = [pads] if len(pads) > count else pads
    per_axis = zip(kernel, _each(strides, count), _each(dilation, count), pads, strict=True)
    return [_Axis(size, stride, spacing, *_each(pad, 2)) for size, stride, spacing, pad in per_axis]


def _taps(axes: Sequence[_Axis], image: Shape, pooled: Shape) -> Iterator[tuple[Any, Any, Any]]:
    """Indices: each tap, the places in the image where it lies, and the windows of those."""
    for tap in itertools.product(*(range(axis.kernel) for axis in axes)):
        places, windows = [], []
        for t, axis, extent, count in zip(tap, axes, image[2:], pooled[2:], strict=True):
            at = np.arange(count) * axis.stride + t * axis.dilation - axis.before
            inside = np.flatnonzero((at >= 0) & (at < extent))
            if len(inside):
                places.append(slice(at[inside[0]], at[inside[-1]] + 1, axis.stride))
                windows.append(slice(inside[0], inside[-1] + 1))
        if len(places) == len(axes):
            yield (..., *tap), (..., *places), (..., *windows)


def _by_group(tensor: Array, groups: int) -> Array:
    """[N, C, ...] as [groups, C / groups, all the rest]."""
    rest = prod(tensor.shape[2:]) * len(tensor)
    return tensor.swapaxes(0, 1).reshape(groups, tensor.shape[1] // groups, rest)


def _convolved(
    src: Array,
    weights: Array,
    shape: Shape,
    axes: Sequence[_Axis],
    groups: int,
    *,
    is_transposed: bool,
    **others: Any,
) -> Estimate:
    """A result of `shape`. `others` are those of `sum_of_products`."""
    # From here on the weights are [O, C / groups, ...] for the O channels of the result.
    if is_transposed:
        grouped = weights.reshape(groups, len(weights) // groups, *weights.shape[1:])
        weights = grouped.swapaxes(1, 2).reshape(shape[1], grouped.shape[1], *weights.shape[2:])
    for name, option in others.items():
        if name == "bias" or name.startswith("weights_"):
            lead = (1,) * (name == "bias")
            others[name] = option.reshape(*lead, option.size, *[1] * (len(shape) - len(lead) - 1))

    def multiply(x: Array, w: Array) -> Array:
        result = np.zeros(shape)
        image, pooled = (shape, x.shape) if is_transposed else (x.shape, shape)
        for tap, places, windows in _taps(axes, image, pooled):
            source, to = (
                (x[windows], result[places]) if is_transposed else (x[places], result[windows])
            )
            matrices = w[tap].reshape(groups, len(w) // groups, w.shape[1])
            terms = product(matrices, _by_group(source, groups))
            to += terms.reshape(to.swapaxes(0, 1).shape).swapaxes(0, 1)
        return result

    return sum_of_products(multiply, prod(weights.shape[1:]), src, weights, **others)


def _weights_gradient(
    image: Array, pooled: Array, axes: Sequence[_Axis], groups: int, math: str | None
) -> Estimate:
    def multiply(x: Array, y: Array) -> Array:
        result = np.zeros((y.shape[1], x.shape[1] // groups, *(axis.kernel for axis in axes)))
        for tap, places, windows in _taps(axes, x.shape, y.shape):
            columns = _by_group(x[places], groups).swapaxes(1, 2)
            result[tap] = product(_by_group(y[windows], groups), columns).reshape(result.shape[:2])
        return result

    depth = len(pooled) * prod(pooled.shape[2:])
    return sum_of_products(multiply, depth, image, pooled, math=math)


@quiet
def convolution_forward(
    src: Array,
    weights: Array,
    *,
    strides: Any = 1,
    padding: Any = 0,
    dilation: Any = 1,
    groups: int = 1,
    **others: Any,
) -> Estimates:
    """`others` are `post_ops`, `math` and the further tensors, as for `matmul`."""
    axes = _axes(weights.shape[2:], strides, padding, dilation)
    extents = (
        (n + axis.before + axis.after - axis.span) // axis.stride + 1
        for n, axis in zip(src.shape[2:], axes, strict=True)
    )
    shape = (len(src), len(weights), *extents)
    return {"dst": _convolved(src, weights, shape, axes, groups, is_transposed=False, **others)}


@quiet
def deconvolution_forward(
    src: Array,
    weights: Array,
    *,
    strides: Any = 1,
    padding: Any = 0,
    output_padding: Any = 0,
    dilation: Any = 1,
    groups: int = 1,
    **others: Any,
) -> Estimates:
    axes = _axes(weights.shape[2:], strides, padding, dilation)
    extents = (
        (n - 1) * axis.stride + axis.span - axis.before - axis.after + more
        for n, axis, more in zip(src.shape[2:], axes, _each(output_padding, len(axes)), strict=True)
    )
    shape = (len(src), weights.shape[1] * groups, *extents)
    return {"dst": _convolved(src, weights, shape, axes, groups, is_transposed=True, **others)}


@quiet
def convolution_backward_data(
    diff_dst: Array,
    weights: Array,
    src_shape: Shape,
    *,
    strides: Any = 1,
    padding: Any = 0,
    dilation: Any = 1,
    groups: int = 1,
    math: str | None = None,
    of_deconvolution: bool = False,
) -> Estimates:
    axes = _axes(weights.shape[2:], strides, padding, dilation)
    result = _convolved(
        diff_dst, weights, src_shape, axes, groups, is_transposed=not of_deconvolution, math=math
    )
    return {"diff_src": result}


@quiet
def convolution_backward_weights(
    src: Array,
    diff_dst: Array,
    weights_shape: Shape,
    *,
    strides: Any = 1,
    padding: Any = 0,
    dilation: Any = 1,
    groups: int = 1,
    math: str | None = None,
    of_deconvolution: bool = False,
) -> Estimates:
    axes = _axes(weights_shape[2:], strides, padding, dilation)
    image, pooled = (diff_dst, src) if of_deconvolution else (src, diff_dst)
    terms = _by_group(wide(diff_dst), 1)[0]
    return {
        "diff_weights": _weights_gradient(image, pooled, axes, groups, math),
        "diff_bias": Estimate(terms.sum(1), summation(terms.shape[1]) * abs(terms).sum(1)),
    }
