"""The layouts and types that PyTorch gives to tensors."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

CHANNELS_LAST = {4: torch.channels_last, 5: torch.channels_last_3d}


def in_gpu_autocast(tensor: Tensor) -> bool:
    """Whether a GPU's autocast governs `tensor`. It has more float32 operators than the CPU's."""
    if tensor.is_cuda:
        return torch.is_autocast_enabled("cuda")
    return tensor.is_xpu and torch.is_autocast_enabled("xpu")


def gpu_autocast_widens(operator: str) -> bool:
    """Whether autocast has a float32 rule for `operator` on CUDA, whose list XPU shares."""
    return torch._C._dispatch_has_kernel_for_dispatch_key(f"aten::{operator}", "AutocastCUDA")


def may_lack_float64(tensor: Tensor) -> bool:
    """Whether `tensor` is on an Intel GPU. Arc A has no float64, and all ranks must do alike."""
    return tensor.is_xpu


def needs_gradient(*tensors: Tensor | None) -> bool:
    """Whether autograd would record an operation on `tensors`."""
    if torch.is_grad_enabled():
        for tensor in tensors:
            if tensor is not None and tensor.requires_grad:
                return True
    return False


def is_contiguous(tensor: Tensor) -> bool:
    """Also for a sparse tensor, whose own method raises."""
    return tensor.layout is torch.strided and tensor.is_contiguous()


def is_dense(tensor: Tensor) -> bool:
    """Whether the kernels of most layers take `tensor` where it lies."""
    return is_contiguous(tensor) or (tensor.layout is torch.strided and _lies_channels_last(tensor))


def _lies_channels_last(tensor: Tensor) -> bool:
    """Without gaps. For a rank that has no such layout, whether it is contiguous."""
    order = CHANNELS_LAST.get(tensor.ndim, torch.contiguous_format)
    return tensor.is_contiguous(memory_format=order)


def is_channels_last(tensor: Tensor) -> bool:
    """Whether results should be channels-last, as PyTorch's would be."""
    if tensor.ndim not in CHANNELS_LAST or tensor.is_contiguous() or tensor.stride(1) == 0:
        return False
    return _lies_channels_last(tensor) or _rises_from_the_channels(tensor)


def suggests_channels_last(tensor: Tensor) -> bool:
    """The same by the strides alone, as for PyTorch's convolutions. They differ at extents of 1."""
    if tensor.ndim not in CHANNELS_LAST or tensor.stride(1) == 0 or not tensor.numel():
        return False
    is_ambiguous = tensor.stride(2) * tensor.shape[2] == tensor.stride(1)
    return not is_ambiguous and _rises_from_the_channels(tensor)


def _rises_from_the_channels(tensor: Tensor) -> bool:
    shape, strides, reach = tensor.shape, tensor.stride(), 0
    for axis in (1, *range(tensor.ndim - 1, 1, -1), 0):
        if strides[axis] < reach:
            return False
        reach = strides[axis] * shape[axis]
    return True


def reach(tensor: Tensor) -> int:
    """The elements of its storage that `tensor` spans, unless it is empty."""
    if _lies_channels_last(tensor):
        return tensor.numel()
    steps = zip(tensor.shape, tensor.stride(), strict=True)
    return 1 + sum((extent - 1) * stride for extent, stride in steps)


def dense(tensor: Tensor, channels_last: bool) -> Tensor:
    """`tensor`, or a copy if it has gaps or another layout."""
    if channels_last:
        return tensor.contiguous(memory_format=CHANNELS_LAST[tensor.ndim])
    return tensor.contiguous()


def contiguous(tensor: Tensor | None) -> Tensor | None:
    """`tensor` without gaps, if there is one."""
    return None if tensor is None else tensor.contiguous()


def as_float(tensor: Tensor | None) -> Tensor | None:
    """`tensor` in float32, if there is one."""
    return tensor if tensor is None or tensor.dtype == torch.float32 else tensor.float()


def norm_vectors(
    first: Tensor | None, second: Tensor | None, learns: bool
) -> tuple[Tensor | None, Tensor | None]:
    """Two vectors as batch and group norm take them: of one type, and float32 in training."""
    if learns or (first is not None and second is not None and first.dtype != second.dtype):
        return as_float(first), as_float(second)
    return first, second


def arranged_like(tensor: Tensor, model: Tensor) -> Tensor:
    """`tensor`, or a copy if its elements do not lie as those of the dense `model` do."""
    return with_strides(tensor, model.stride())


def with_strides(tensor: Tensor, wanted: Sequence[int]) -> Tensor:
    """The same, for the strides of such a model."""
    strides = tensor.stride()
    if strides == wanted or all(
        extent == 1 or own == other
        for extent, own, other in zip(tensor.shape, strides, wanted, strict=True)
    ):
        return tensor
    return tensor.new_empty_strided(tensor.shape, wanted).copy_(tensor)


def empty(
    model: Tensor, shape: Sequence[int], channels_last: bool, dtype: torch.dtype | None = None
) -> Tensor:
    """A dense tensor with the device of `model`, and by default its type."""
    layout = CHANNELS_LAST[len(shape)] if channels_last else torch.contiguous_format
    return torch.empty(shape, dtype=dtype or model.dtype, device=model.device, memory_format=layout)


def fake_like_input(src: Tensor, *inputs: Any) -> list[Tensor]:
    """The outputs of an operator that keeps the shape, and whose last input is `channels_last`."""
    return [empty(src, src.shape, inputs[-1])]
