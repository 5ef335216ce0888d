"""Other libraries' tensors as the arguments of one launch of a user's kernel."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from typing import Any

from .. import ze
from ..memory_desc import MemoryDesc
from . import exchange, notes
from .stream import Stream

# By pointee, the element of DLPack that no Memory has, a type of its size, and the type to pass.
_STAND_INS: dict[str | None, tuple[tuple[int, int, int], str, str]] = {
    "double": ((2, 64, 1), "s64", "u8"),
    "short": ((0, 16, 1), "f16", "u8"),
    "ushort": ((1, 16, 1), "f16", "u8"),
    "uint": ((1, 32, 1), "s32", "s32"),
    "ulong": ((1, 64, 1), "s64", "s64"),
}


def take(
    name: str,
    pointee: str | None,
    context: ze.Context,
    device: ze.Device,
    stream: Stream,
    tensor: Any,
) -> tuple[MemoryDesc, int, str, object, bool]:
    """As exchange.take, for the argument `name` of a kernel, which is given no strides."""
    # PyTorch exports no tensor that needs a gradient, such as a layer's weight.
    plain = tensor.detach() if notes.is_pytorch(tensor) else tensor
    element, as_large, passed = _STAND_INS.get(pointee, (None, "", ""))
    try:
        taken = exchange.take(context, device, stream, plain, element and {element: as_large})
    except (TypeError, ValueError, BufferError) as error:
        error.args = (f"{name}: {error}",)
        raise
    desc = taken[0]
    if desc != MemoryDesc(desc.shape, desc.dtype):
        raise ValueError(
            f"{name} is not contiguous: its shape is {desc.shape} and its strides are "
            f"{desc.strides}. Pass a contiguous copy, or engine.from_dlpack(tensor) to a "
            "kernel that follows the strides"
        )
    notes.note_storages([tensor])
    if taken[3].tensor.element == element and passed != as_large:
        return MemoryDesc((desc.nbytes,), passed), *taken[1:]
    return taken


def hand_back(
    context: ze.Context, device: ze.Device, stream: Stream, tensors: Sequence[object]
) -> bool:
    """Make the libraries' later work follow the launch, on the device. False if that cannot be."""
    kind, number = exchange.native_device(device)
    if kind != exchange.CUDA or not all(map(notes.is_pytorch, tensors)):
        return False
    current = sys.modules["torch"].cuda.current_stream(number).cuda_stream
    exchange.order(context, device, stream, current or exchange.DEFAULT_STREAM, ours_first=True)
    return True
