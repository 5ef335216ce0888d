"""What matrix products and convolutions share: their tensors' types, and PyTorch's switches."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from . import _obstacles, _replay
from ._runtime import FLOATS

# What the `fp32_precision` attributes read. It follows the older switches too, whose own getters
# raise once a program has used both kinds.
_precision = torch._C._get_fp32_precision_getter


def math_for(tensor: Tensor, operator: str) -> str | None:
    """The type to which PyTorch's switches allow "matmul" or "conv" to round `tensor`, if any."""
    if tensor.dtype != torch.float32:
        return None
    if tensor.is_cuda:
        precision = _replay.setting(_precision, "cuda", operator)
    elif tensor.is_xpu:
        return "tf32" if torch._C._get_onednn_allow_tf32() else None
    elif _replay.setting(torch._C._get_mkldnn_enabled):
        precision = _replay.setting(_precision, "mkldnn", operator)
    else:
        return None
    return precision if precision in ("tf32", "bf16") else None


def obstacle(src: Any, ranks: Sequence[int], weights: Any, bias: Any) -> str | None:
    """Why PyTorch must take those tensors, whatever their shapes."""
    if reason := _obstacles.obstacle(src, ranks):
        return reason
    device = src.device
    for tensor in (weights,) if bias is None else (weights, bias):
        if not (_obstacles.is_plain(tensor) and tensor.dtype in FLOATS and tensor.device == device):
            return "the other tensors are not plain floats on the input's device"
    return None


def go_together(tensors: Sequence[Any]) -> bool:
    """For two factors and any bias, each given as its device, its type and more."""
    (device, dtype, *_), weights, *bias = tensors
    return weights[:2] == (device, dtype) and all(own[0] == device for own in bias)


def in_one_type(
    src: Tensor, weights: Tensor, bias: Tensor | None
) -> tuple[Tensor, Tensor, Tensor | None] | str:
    """The tensors as autocast leaves them, or why PyTorch must take them."""
    kind = "cpu" if src.is_cpu else "cuda" if src.is_cuda else src.device.type
    if torch.is_autocast_enabled(kind):
        narrow = torch.get_autocast_dtype(kind)
        if narrow not in FLOATS:
            return f"{narrow} is not supported"
        return src.to(narrow), weights.to(narrow), None if bias is None else bias.to(narrow)
    if weights.dtype != src.dtype or (bias is not None and bias.dtype != src.dtype):
        return "the tensors differ in type"
    return src, weights, bias
