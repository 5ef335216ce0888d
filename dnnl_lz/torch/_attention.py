"""Fused attention: `scaled_dot_product_attention`."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel

from .._planning.attention.attention import MAX_LINES, MAX_WIDTH
from ..memory_desc import MemoryDesc
from ..primitives import AttentionBackward, AttentionForward, Primitive, build
from . import _obstacles, _products, _runtime, _tensors
from ._autograd import Gradients, Kernel, Operation, Saved, differentiate
from ._cache import cached, counted
from ._runtime import Site

_RANKS = (2, 3, 4)


def _empty_like(model: Tensor, width: int) -> Tensor:
    """Dense, with the heads of a token together if those of `model` are."""
    batches, heads, tokens, _ = model.shape
    if model.stride(1) < model.stride(2):
        strides = tokens * heads * width, width, heads * width, 1
        return model.new_empty_strided((batches, heads, tokens, width), strides)
    return model.new_empty((batches, heads, tokens, width))


def _describe(device: torch.device, key: Any) -> Any:
    if key is None:
        return None
    # Module.to() and saved-tensor hooks can replace what the forward pass saved.
    if key[0] != device:
        raise RuntimeError(f"a tensor of attention is on {key[0]}, and the query on {device}")
    _, dtype, shape, strides = key
    if dtype == torch.bool:
        return MemoryDesc(tuple(shape), "u8", strides=strides)
    return _runtime.describe_strided(shape, dtype, strides)


@cached
def _plan(scale: float, is_causal: bool, *tensors: Any) -> tuple[Site, Primitive]:
    """`tensors` are all arguments of either pass, as `_run` makes them."""
    site = _runtime.site_of(tensors[0][0])
    descs = [_describe(tensors[0][0], key) for key in tensors]
    *inputs, dst, workspace = descs[:6]
    forward = AttentionForward(
        site.engine.target if descs[6:] else site.engine,
        *inputs,
        scale=scale,
        causal="top_left" if is_causal else None,
        training=workspace is not None,
        dst=dst,
    )
    if not descs[6:]:
        return site, counted(forward)
    if workspace.shape != forward.outputs["workspace"].shape or workspace.itemsize != 4:
        raise RuntimeError("attention's workspace has changed since the forward pass")
    names = ("diff_dst", "diff_query", "diff_key", "diff_value")
    backward = AttentionBackward(forward, **dict(zip(names, descs[6:], strict=True)))
    build(site.engine, [backward])
    return site, counted(backward)


def _run(scale: float, is_causal: bool, *tensors: Tensor | None) -> None:
    keys = [None if t is None else (t.device, t.dtype, t.shape, t.stride()) for t in tensors]
    site, primitive = _plan(scale, is_causal, *keys)
    site.run(primitive, [tensor for tensor in tensors if tensor is not None])


class Attention(Operation, name="attention"):
    """Of tensors with four axes. In `training` the second output is the workspace."""

    @staticmethod
    def forward(
        query: Tensor,
        key: Tensor,
        value: Tensor,
        mask: Tensor | None,
        scale: float,
        is_causal: bool,
        training: bool,
    ) -> list[Tensor]:
        outputs = Attention.fake_forward(query, key, value, mask, scale, is_causal, training)
        _run(scale, is_causal, query, key, value, mask, *outputs, *[None] * (not training))
        return outputs

    @staticmethod
    def fake_forward(query: Tensor, key: Tensor, value: Tensor, *options: Any) -> list[Tensor]:
        dst = _empty_like(query, value.shape[3])
        if not options[-1]:
            return [dst]
        return [dst, query.new_empty((*query.shape[:3], 2), dtype=torch.float32)]

    @staticmethod
    def backward(
        query: Tensor,
        key: Tensor,
        value: Tensor,
        mask: Tensor | None,
        dst: Tensor,
        workspace: Tensor,
        gradient: Tensor,
        scale: float,
        is_causal: bool,
    ) -> list[Tensor]:
        outputs = Attention.fake_backward(query, key, value)
        # That of a sum is one element, which would keep the pass off its fastest kernels.
        gradient = gradient if gradient.stride(3) == 1 else gradient.contiguous()
        _run(
            scale,
            is_causal,
            query,
            key,
            value,
            mask,
            dst,
            workspace.contiguous(),
            gradient,
            *outputs,
        )
        return outputs

    @staticmethod
    def fake_backward(query: Tensor, key: Tensor, value: Tensor, *_: Any) -> list[Tensor]:
        return [_empty_like(tensor, tensor.shape[3]) for tensor in (query, key, value)]

    @staticmethod
    def save(ctx: Any, inputs: Sequence[Any], outputs: Sequence[Tensor]) -> None:
        ctx.options = inputs[4:6]
        ctx.save_for_backward(*inputs[:4], *outputs)

    @staticmethod
    def gradients(ctx: Any, saved: Saved, gradient: Tensor, backward: Kernel) -> Gradients:
        return backward(*saved, gradient, *ctx.options)

    @staticmethod
    def gradients_by_pytorch(ctx: Any, saved: Saved, gradient: Tensor) -> Gradients:
        scale, is_causal = ctx.options

        def by_pytorch(query: Tensor, key: Tensor, value: Tensor) -> Tensor:
            # Its fused kernels have no second derivatives.
            with sdpa_kernel(SDPBackend.MATH):
                return torch.nn.functional.scaled_dot_product_attention(
                    query, key, value, saved[3], is_causal=is_causal, scale=scale, enable_gqa=True
                )

        return differentiate(by_pytorch, saved[:3], gradient)


def _shape_obstacle(query: Tensor, key: Tensor, value: Tensor, enable_gqa: bool) -> str | None:
    (batches, heads, queries, width), (_, key_heads, keys, _) = query.shape, key.shape
    if key.shape != (batches, key_heads, keys, width) or value.shape[:3] != key.shape[:3]:
        return "the shapes do not fit together, or are broadcast"
    if value.numel() == 0 or max(width, value.shape[3]) > MAX_WIDTH:
        return "the size of a head is not supported"
    if heads % key_heads or not (enable_gqa or key_heads in (1, heads)):
        return "the heads do not fit together"
    return "the tensors are too long" if max(batches * heads * queries, keys) > MAX_LINES else None


def _mask_obstacle(mask: Any, query: Tensor, keys: int) -> str | None:
    if not _obstacles.is_plain(mask) or mask.device != query.device:
        return "the mask is not a plain tensor on the query's device"
    if mask.dtype not in (torch.bool, query.dtype) or _tensors.needs_gradient(mask):
        return "the mask has another type than the query, or needs a gradient"
    scores = (*query.shape[:-1], keys)
    if not 2 <= mask.ndim <= query.ndim:
        return "the mask's rank is not supported"
    for extent, wanted in zip(mask.shape, scores[-mask.ndim :], strict=True):
        if extent not in (1, wanted):
            return "the mask does not broadcast to the scores"
    return None


def attend(
    query: Any,
    key: Any,
    value: Any,
    mask: Any,
    dropout_p: Any,
    is_causal: Any,
    scale: Any,
    enable_gqa: Any,
) -> Tensor | str:
    """The result, or why PyTorch must compute it."""
    if reason := _products.obstacle(query, _RANKS, key, value):
        return reason
    if value is None or not query.ndim == key.ndim == value.ndim:
        return "the tensors differ in rank"
    if not _obstacles.is_number(dropout_p, 0, 0) or (enable_gqa and query.ndim == 2):
        return "there is dropout, or there are no heads to group"
    if type(is_causal) is not bool or type(enable_gqa) is not bool:
        return "a flag is no bool"
    if (is_causal and mask is not None) or not (scale is None or _obstacles.is_number(scale)):
        return "the options do not fit together"
    tensors: Any = _products.in_one_type(query, key, value)
    if isinstance(tensors, str):
        return tensors
    if mask is not None:
        is_float = isinstance(mask, Tensor) and mask.dtype in _runtime.FLOATS
        if is_float and torch.is_autocast_enabled(query.device.type):
            mask = mask.to(tensors[0].dtype)
        if reason := _mask_obstacle(mask, tensors[0], key.shape[-2]):
            return reason
    missing = 4 - query.ndim
    if missing:
        tensors = [tensor[(None,) * missing] for tensor in tensors]
    if reason := _shape_obstacle(tensors[0], tensors[1], tensors[2], enable_gqa):
        return reason
    scale = 1 / math.sqrt(query.shape[-1]) if scale is None else float(scale)
    training = _tensors.needs_gradient(*tensors)
    dst = Attention.run(training, *tensors, mask, scale, is_causal, training)[0]
    return dst.flatten(0, missing) if missing else dst
