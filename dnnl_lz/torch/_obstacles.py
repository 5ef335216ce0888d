"""Telling when the kernels cannot take a tensor or an option."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.autograd import forward_ad

from ._context import is_dynamo_compiling, is_watched
from ._runtime import DEVICE_TYPES, FLOATS, device_obstacle
from ._tensors import reach

_PLAIN_TYPES = (Tensor, torch.nn.Parameter)

_unpack_dual: Any = forward_ad.unpack_dual


def is_plain(tensor: Any) -> bool:
    """Whether `tensor` is no more than values in memory. It raises if some of that is missing."""
    if type(tensor) not in _PLAIN_TYPES or tensor.is_nested:
        return False
    if is_dynamo_compiling():
        return True
    try:
        held = tensor.untyped_storage().nbytes()
    except NotImplementedError:  # It is sparse, or a transform's wrapper.
        return False
    if tensor.is_neg() or tensor._is_zerotensor():
        return False
    if forward_ad._current_level >= 0 and _unpack_dual(tensor).tangent is not None:
        return False
    if held < tensor.nbytes or tensor.storage_offset() or not tensor.is_contiguous():
        check_storage(tensor)
    return True


def check_storage(tensor: Any) -> None:
    """Refuse a tensor whose storage has shrunk, since even PyTorch would read past its end."""
    needed = (tensor.storage_offset() + reach(tensor)) * tensor.itemsize
    held = tensor.untyped_storage().nbytes()
    if held < needed and tensor.numel() and tensor.device.type in DEVICE_TYPES:
        raise ValueError(
            f"a tensor of shape {tuple(tensor.shape)} has no memory for some of its elements: it "
            f"needs {needed} bytes, and its storage has {held}"
        )


def obstacle(tensor: Any, ranks: Sequence[int] | None = None) -> str | None:
    """Why PyTorch must compute a layer on `tensor` itself, if it must."""
    if is_watched():
        return "a transform, tracer or mode is active"
    if not is_plain(tensor):
        return "the input is not a plain tensor"
    if tensor.dtype not in FLOATS:
        return f"{tensor.dtype} is not supported"
    if ranks is not None and tensor.ndim not in ranks:
        return f"rank {tensor.ndim} is not supported"
    if tensor.numel() == 0:
        return "the input is empty"
    reason: str | None = device_obstacle(tensor.device)
    return reason


def is_number(value: Any, low: float = -1e30, high: float = 1e30) -> bool:
    """Whether `value` is a Python number within bounds, which NaN never is."""
    return isinstance(value, (int, float)) and type(value) is not bool and low <= value <= high


def is_integer(value: Any, low: float = -1e18, high: float = 1e18) -> bool:
    """Whether `value` is a Python integer within bounds."""
    return isinstance(value, int) and is_number(value, low, high)


def eps_obstacle(eps: Any) -> str | None:
    """Why a normalization's kernels cannot take `eps`."""
    return None if is_number(eps, 1e-37) else "eps is not a positive number"


def parameters_suit(src: Tensor, shape: Sequence[int], parameters: Sequence[Any]) -> bool:
    """Whether those present have `shape`, the device of `src`, and its type or float32."""
    device, types = src.device, (torch.float32, src.dtype)
    for parameter in parameters:
        if parameter is not None and not (
            is_plain(parameter)
            and parameter.shape == shape
            and parameter.dtype in types
            and parameter.device == device
        ):
            return False
    return True
