"""Shuffle: a transposition within one axis, as ShuffleNet applies to channels."""

from __future__ import annotations

from .._base import checks
from .._kernels.target import Target
from .._planning.movement.shuffle import Shuffle
from ..engine import Engine
from ..memory_desc import MAX_RANK, MemoryDesc
from .base import Primitive, check_axis, check_desc, check_forward, writable_like


class ShuffleForward(Primitive):
    """Takes `axis` as groups of `group_size`, and lists the first of each group, the second, etc.

    PyTorch's `groups` is the axis's extent divided by `group_size`. Every bit is kept.
    """

    def __init__(
        self, engine: Engine | Target, src: MemoryDesc, group_size: int, *, axis: int = 1
    ) -> None:
        self._src = src = check_desc("src", src, ranks=(1, MAX_RANK))
        self._axis = check_axis(axis, src)
        self._group_size = checks.integer("group_size", group_size, low=1)
        rows, left_over = divmod(src.shape[self._axis], self._group_size)
        if left_over:
            raise ValueError(
                f"group_size must divide {src.shape[self._axis]}, the extent of axis {self._axis} "
                f"of src; got {group_size}"
            )
        shuffle = Shuffle(("src", "dst"), self._axis, rows)
        self._set_up(engine, shuffle.forward(), {"src": src}, {"dst": writable_like(src)})


class ShuffleBackward(Primitive):
    """The gradient of a `ShuffleForward`, which is the inverse shuffle."""

    def __init__(self, forward: ShuffleForward) -> None:
        check_forward(forward, ShuffleForward)
        shuffle = Shuffle(("diff_dst", "diff_src"), forward._axis, forward._group_size)
        desc = writable_like(forward._src)
        self._set_up(forward._home, shuffle.forward(), {"diff_dst": desc}, {"diff_src": desc})
