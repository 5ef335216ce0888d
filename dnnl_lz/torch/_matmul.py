"""Matrix products of tensors: `matmul` and `linear`."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.utils.flop_counter import register_flop_formula

from ..memory_desc import MAX_RANK
from ..primitives import MatMul
from . import _context, _mixed_precision, _products, _runtime, _tensors
from ._autograd import Gradients, Kernel, Operation, Saved, replayed
from ._cache import cached, counted
from ._runtime import FLOATS, Site

_RANKS = tuple(range(1, MAX_RANK + 1))


def _result_shape(src: Sequence[int], weights: Sequence[int], transposed: bool) -> list[int] | None:
    """None if those shapes do not fit together. An axis that a vector lacks is left out."""
    if len(weights) == 1:
        return list(src[:-1]) if src[-1] == weights[0] else None
    depth, columns = (weights[-1], weights[-2]) if transposed else (weights[-2], weights[-1])
    if src[-1] != depth:
        return None
    if len(weights) == 2:
        return [*src[:-1], columns]
    rank, batch = max(len(src), len(weights)), []
    for axis in range(-rank, -2):
        own, other = (shape[axis] if -axis <= len(shape) else 1 for shape in (src, weights))
        if own != 1 and other != 1 and own != other:
            return None
        batch.append(other if own == 1 else own)
    return [*batch, *src[-2:-1], columns]


@cached
def _plan(
    math: str | None, transposed: bool, dst_dtype: torch.dtype, *tensors: Any
) -> tuple[Site, MatMul, Callable[[], Tensor]]:
    """Where and how to multiply, and a maker of results. A tensor is what `_multiply` makes it."""
    (device, dtype, src, src_strides), (_, _, weights, strides), *bias = tensors
    shape = _result_shape(src, weights, transposed)
    # Module.to() and saved-tensor hooks can replace what the forward pass saved.
    if shape is None or not _products.go_together(tensors):
        given = " and ".join(f"{tuple(own[2])} of {own[1]} on {own[0]}" for own in tensors)
        raise RuntimeError(f"cannot multiply {given}. Did one change after the forward pass?")
    if len(src) == 1:
        src, src_strides = (1, *src), (0, *src_strides)
    if len(weights) == 1:
        weights, strides = (*weights, 1), (*strides, 0)
    elif transposed:
        weights, strides = ((*own[:-2], own[-1], own[-2]) for own in (weights, strides))
    layouts = [(src, dtype, src_strides), (weights, dtype, strides)]
    layouts += [(own[2], own[1], own[3]) for own in bias]
    descs = [_runtime.describe_strided(*layout) for layout in layouts]
    site = _runtime.site_of(device)
    primitive = counted(MatMul(site.engine, *descs, dst_dtype=FLOATS[dst_dtype], math=math))
    return site, primitive, functools.partial(torch.empty, shape, dtype=dst_dtype, device=device)


def _multiply(transposed: bool, dtype: torch.dtype, *tensors: Tensor) -> list[Tensor]:
    keys = [(tensor.device, tensor.dtype, tensor.shape, tensor.stride()) for tensor in tensors]
    math = _products.math_for(tensors[0], "matmul")
    site, primitive, make = _plan(math, transposed, dtype, *keys)
    dst = make()
    site.run(primitive, [*tensors, dst])
    return [dst]


class _Factor(NamedTuple):
    """What a factor's gradient must be like."""

    shape: Sequence[int]
    lies_by_columns: bool

    @classmethod
    def of(cls, tensor: Tensor) -> _Factor:
        strides = tensor.stride()
        return cls(tensor.shape, len(strides) > 1 and strides[-2] == 1 and strides[-1] != 1)

    def gradient(self, multiply: Kernel, left: Tensor, right: Tensor) -> Tensor:
        """The product of `left` transposed and `right`, summed over the axes that were broadcast.

        Those axes join the depth, so that no product for each of them is ever stored.
        """
        rank = max(left.ndim, right.ndim)
        if rank > 2:
            extents = (1,) * (rank - len(self.shape)) + tuple(self.shape)
            summed = [axis for axis in range(rank - 2) if extents[axis] == 1]
            if summed:
                left, right = _folded(left, rank, summed), _folded(right, rank, summed)
        # Autograd would copy a parameter's gradient that lies otherwise than the parameter.
        if self.lies_by_columns:
            result = _turned(multiply(_turned(right), left)[0])
        else:
            result = multiply(_turned(left), right)[0]
        return result if result.ndim == len(self.shape) else result.reshape(self.shape)


def _turned(matrix: Tensor) -> Tensor:
    return matrix.transpose(-2, -1)


def _folded(matrix: Tensor, rank: int, axes: list[int]) -> Tensor:
    """`matrix` with those of `rank` axes as more rows: a view, or a copy that lies as it does."""
    if matrix.ndim < rank:
        matrix = matrix.reshape((1,) * (rank - matrix.ndim) + tuple(matrix.shape))
    kept = [axis for axis in range(rank - 2) if axis not in axes]
    batch, columns = [matrix.shape[axis] for axis in kept], matrix.shape[-1]
    if matrix.stride(-2) == 1:
        return _turned(matrix.permute(*kept, -1, *axes, -2).reshape(*batch, columns, -1))
    ordered = matrix.permute(*kept, *axes, -2, -1) if kept else matrix
    return ordered.reshape(*batch, -1, columns)


class Product(Operation, name="matmul"):
    """`transposed` swaps the weights' last axes. Results are contiguous, as PyTorch's are.

    `backward` is the plain product of which each factor's gradient is one.
    """

    @staticmethod
    def forward(
        src: Tensor, weights: Tensor, bias: Tensor | None, transposed: bool
    ) -> list[Tensor]:
        if bias is None:
            return _multiply(transposed, src.dtype, src, weights)
        return _multiply(transposed, src.dtype, src, weights, bias)

    @staticmethod
    def fake_forward(src: Tensor, weights: Tensor, _: Any, transposed: bool) -> list[Tensor]:
        shape: Any = _result_shape(src.shape, weights.shape, transposed)
        return [src.new_empty(shape)]

    @staticmethod
    def backward(left: Tensor, right: Tensor) -> list[Tensor]:
        return Product.backward_to(left.dtype, left, right)

    @staticmethod
    def backward_to(dtype: torch.dtype, left: Tensor, right: Tensor) -> list[Tensor]:
        return _multiply(False, dtype, left, right)

    @staticmethod
    def fake_backward(left: Tensor, right: Tensor) -> list[Tensor]:
        return Product.fake_forward(left, right, None, False)

    @staticmethod
    def save(ctx: Any, inputs: Sequence[Any], outputs: Sequence[Tensor]) -> None:
        src, weights, bias, ctx.transposed = inputs
        ctx.factors = _Factor.of(src), _Factor.of(weights)
        ctx.bias_shape = bias.shape if bias is not None and bias.requires_grad else None
        # Each is needed only for the other's gradient.
        ctx.save_for_backward(
            src if weights.requires_grad else None, weights if src.requires_grad else None
        )

    @staticmethod
    def gradients(ctx: Any, saved: Saved, gradient: Tensor, backward: Kernel) -> Gradients:
        (src, weights), (of_src, of_weights) = saved, ctx.factors
        for tensor, factor in zip(saved, ctx.factors, strict=True):
            if tensor is not None and tensor.shape != factor.shape:
                raise RuntimeError(
                    f"a factor of shape {tuple(factor.shape)} became one of {tuple(tensor.shape)} "
                    "after the forward pass"
                )
        diff_src = diff_weights = None
        diff_bias = None if ctx.bias_shape is None else gradient.sum_to_size(ctx.bias_shape)
        # Vectors count as one row of src, or one column of the weights.
        is_row, is_column = len(of_src.shape) == 1, len(of_weights.shape) == 1
        gradient = gradient.unsqueeze(-1) if is_column else gradient
        gradient = gradient.unsqueeze(-2) if is_row else gradient
        if weights is not None:
            if is_column:
                weights = weights.unsqueeze(0)
            elif not ctx.transposed:
                weights = _turned(weights)
            diff_src = of_src.gradient(backward, _turned(gradient), weights)
        if src is not None and (
            _context.is_compiling() or _context.is_wanted(ctx.next_functions[1][0])
        ):
            src = src.unsqueeze(0) if is_row else src
            left, right = (gradient, src) if ctx.transposed or is_column else (src, gradient)
            diff_weights = of_weights.gradient(backward, left, right)
        return diff_src, diff_weights, diff_bias

    @staticmethod
    def gradients_by_pytorch(ctx: Any, saved: Saved, gradient: Tensor) -> Gradients:
        with torch.autocast(gradient.device.type, enabled=False):
            return Product.gradients(ctx, saved, gradient, lambda left, right: [left @ right])


_mixed_product = _mixed_precision.node_of(Product, -1)


@register_flop_formula([torch.ops.dnnl_lz.matmul, torch.ops.dnnl_lz.matmul_backward])
def _flops(src: Sequence[int], *_: Any, out_shape: Sequence[Sequence[int]]) -> int:
    return 2 * src[-1] * math.prod(out_shape[0])


@replayed
def multiply(src: Any, weights: Any, bias: Any, transposed: bool) -> Tensor | str:
    """The result, or why PyTorch must compute it. With `transposed`, it is that of `linear`."""
    if reason := _products.obstacle(src, _RANKS, weights, bias):
        return reason
    if not 1 <= weights.ndim <= (2 if transposed else MAX_RANK) or weights.numel() == 0:
        return "the weights are empty, or their rank is not supported"
    if _result_shape(src.shape, weights.shape, transposed) is None:
        return "the shapes do not fit together"
    # Which other biases PyTorch takes depends on the input's rank and strides.
    features = weights.shape[:1] if transposed else weights.shape[1:]
    if bias is not None and not (weights.ndim == 2 and bias.shape == features):
        return "the bias does not hold one value for each feature"
    if _mixed_precision.applies(src, weights, bias):
        return _mixed_product(src, weights, bias, transposed)[0]
    tensors = _products.in_one_type(src, weights, bias)
    if isinstance(tensors, str):
        return tensors
    src, weights, bias = tensors
    differentiable = _tensors.needs_gradient(*tensors)
    if differentiable and transposed:
        # PyTorch saves this view, whose values outlast an assignment to the weight's `data`.
        weights, transposed = weights.t(), False
    return Product.run(differentiable, src, weights, bias, transposed)[0]
