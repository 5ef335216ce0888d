"""Where new primitives and borrowed storages are reported, for profiles and DNNL_LZ_VERBOSE.

Each note is made when the work has ended, and `start_ns` is on the clock of time.monotonic_ns.
"""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from .._kernels.plan import Plan
from ..memory_desc import MemoryDesc

Tensors = Mapping[str, MemoryDesc | tuple[MemoryDesc, ...]]


class Origin:
    """A plan and whose it is. A launch's label is this, its position, and maybe a layer's name.

    It does not refer to the primitive itself, since command lists keep their labels.
    """

    def __init__(self, runner: Any, plan: Plan, aligned: bool) -> None:
        self.primitive = type(runner).__name__
        self.variant: tuple[str, ...] = runner._variant
        self.flops: int = runner._flops
        self.inputs: Tensors = runner.inputs
        self.outputs: Tensors = runner.outputs
        # The shape of packed weights says nothing to those who described them.
        packing = getattr(runner, "_packing", None)
        self.unpacked_weights: MemoryDesc | None = packing and packing[0]
        self.plan = plan
        self.aligned = aligned


listeners: list[Callable[[Origin, int], None]] = []
# These are told of each of PyTorch's storages that a kernel is given, and of its size.
storage_listeners: list[Callable[[object, int], None]] = []


def note_creation(origin: Origin, start_ns: int) -> None:
    """Report a plan whose kernels are ready."""
    for listener in tuple(listeners):
        listener(origin, start_ns)


def note_storages(tensors: Iterable[Any]) -> None:
    """Report the storages of those of `tensors` that are PyTorch's."""
    for tensor in filter(is_pytorch, tensors):
        for listener in storage_listeners:
            listener(storage := tensor.untyped_storage(), storage.nbytes())


def is_pytorch(tensor: object) -> bool:
    """Whether it is a torch.Tensor, without importing PyTorch."""
    return isinstance(tensor, getattr(sys.modules.get("torch"), "Tensor", ()))
