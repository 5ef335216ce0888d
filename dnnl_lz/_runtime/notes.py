"""Where the creation of primitives is reported, for profiles and DNNL_LZ_VERBOSE.

Each note is made when the work has ended, and `start_ns` is on the clock of time.monotonic_ns.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping

from .._kernels.plan import Plan
from ..memory_desc import MemoryDesc

Tensors = Mapping[str, MemoryDesc | tuple[MemoryDesc, ...]]


class Origin:
    """A plan and whose it is. With the position of a launch, it is that launch's label.

    It does not refer to the primitive itself, since command lists keep their labels.
    """

    def __init__(
        self, primitive: str, inputs: Tensors, outputs: Tensors, plan: Plan, aligned: bool
    ) -> None:
        self.primitive = primitive
        self.inputs = inputs
        self.outputs = outputs
        self.plan = plan
        self.aligned = aligned


listeners: list[Callable[[Origin, int], None]] = []


def note_creation(origin: Origin, start_ns: int) -> None:
    """Report a plan whose kernels are ready."""
    for listener in tuple(listeners):
        listener(origin, start_ns)
