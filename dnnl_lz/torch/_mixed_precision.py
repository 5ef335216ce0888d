"""Training a product or a convolution under autocast, as a single node of autograd.

PyTorch has a node and a pass over memory for each cast, in both directions. Here the bias is read
as it is, and most gradients are written in their tensors' own types.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from ..primitives import Reduction, Reorder
from . import _context, _replay, _runtime
from ._autograd import kernels_can_pull_back, taped_function
from ._cache import cached, counted
from ._module_replay import must_repeat
from ._runtime import FLOATS
from ._tensors import needs_gradient


def narrow_type(src: Tensor, weights: Tensor, bias: Tensor | None) -> torch.dtype | None:
    """The type that autocast gives float32 weights, if there is a gradient to take."""
    kind = "cuda" if src.is_cuda else src.device.type
    if weights.dtype is not torch.float32 or not torch.is_autocast_enabled(kind):
        return None
    dtype = torch.get_autocast_dtype(kind)
    is_narrow = dtype is torch.bfloat16 or dtype is torch.float16
    return dtype if is_narrow and needs_gradient(src, weights, bias) else None


def applies(src: Tensor, weights: Tensor, bias: Tensor | None) -> bool:
    """Whether to use such a node, which neither the compiler nor a mode could follow."""
    if _context.is_compiling() or not _replay.is_recording():
        return False
    # It rounds otherwise than the casts of a call that is not replayed.
    return narrow_type(src, weights, bias) is not None and not _replay.setting(must_repeat)


@cached
def _caster(site: _runtime.Site, src: tuple[Any, ...], dst: tuple[Any, ...]) -> Reorder:
    descs = _runtime.describe_strided(*src), _runtime.describe_strided(*dst)
    return counted(Reorder(site.engine, *descs))


@cached
def _adder(
    site: _runtime.Site, src: tuple[Any, ...], axes: Sequence[int], dtype: torch.dtype
) -> Reduction:
    desc = _runtime.describe_strided(*src)
    return counted(Reduction(site.engine, desc, "sum", axes=axes, dst_dtype=FLOATS[dtype]))


def _layout(tensor: Tensor) -> tuple[Any, ...]:
    return tensor.shape, tensor.dtype, tensor.stride()


def _cast(tensor: Tensor, dtype: torch.dtype) -> Tensor:
    if tensor.dtype == dtype:
        return tensor
    site, result = _runtime.site_of(tensor.device), torch.empty_like(tensor, dtype=dtype)
    site.run(_caster(site, _layout(tensor), _layout(result)), [tensor, result])
    return result


def _bias_gradient(gradient: Tensor, axis: int, dtype: torch.dtype, by_kernel: bool) -> Tensor:
    if gradient.ndim == 1:
        gradient = gradient.unsqueeze(0)
    axes = tuple(own for own in range(gradient.ndim) if own != axis % gradient.ndim)
    if not by_kernel:
        return gradient.sum(axes, dtype=dtype)
    site = _runtime.site_of(gradient.device)
    result = gradient.new_empty(gradient.shape[axis], dtype=dtype)
    site.run(_adder(site, _layout(gradient), axes, dtype), [gradient, result])
    return result


def node_of(operation: Any, feature_axis: int) -> Callable[..., Sequence[Tensor]]:
    """What stands in for ``operation.run``, on tensors to which this `applies`.

    The Operation takes src, weights and a bias, saves the first two, and has a `backward_to`.
    """

    def forward(ctx: Any, *inputs: Any) -> tuple[Tensor, ...]:
        src, weights, bias, *options = inputs
        narrow = torch.get_autocast_dtype(src.device.type)
        factors = _cast(src, narrow), _cast(weights, narrow)
        (dst,) = operation.forward(*factors, bias, *options)
        operation.set_up(ctx, (src, weights, None, *options), [dst])
        ctx.dtypes = [None if own is None else own.dtype for own in inputs[:3]]
        saved = [None if own is None else factors[n] for n, own in enumerate(ctx.to_save)]
        ctx.save_for_backward(*saved)
        # Only through outputs does a second derivative get from the copies to their tensors.
        ctx.copied = [n for n, own in enumerate(saved) if own is not None and own is not inputs[n]]
        return dst, *(factors[n] for n in ctx.copied)

    def by_kernels(ctx: Any, saved: Sequence[Any], gradient: Tensor) -> list[Any]:
        found = []
        for n, needed in enumerate([(None, saved[1]), (saved[0], None)]):
            launch = functools.partial(operation.backward_to, ctx.dtypes[n])
            result = operation.gradients(ctx, needed, gradient, launch)[n]
            found.append(None if result is None else _cast(result, ctx.dtypes[n]))
        return found

    def backward(ctx: Any, gradient: Tensor | None, *of_copies: Tensor | None) -> tuple[Any, ...]:
        found: list[Any] = [None] * ctx.arity
        if gradient is not None:
            saved = ctx.saved_tensors
            launches = not _context.is_compiling() and kernels_can_pull_back(gradient, saved)
            pull_back = by_kernels if launches else operation.gradients_by_pytorch
            found[:2] = pull_back(ctx, saved, gradient)[:2]
            if ctx.needs_input_grad[2]:
                found[2] = _bias_gradient(gradient, feature_axis, ctx.dtypes[2], launches)
        for n, own in zip(ctx.copied, of_copies, strict=True):
            if own is not None and ctx.needs_input_grad[n]:
                found[n] = own if found[n] is None else found[n] + own
        return tuple(found)

    return taped_function(operation.__name__, forward, backward)
