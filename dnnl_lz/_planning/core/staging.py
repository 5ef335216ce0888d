"""Local memory for spirv/loops/gpu/stage.h."""

from __future__ import annotations

from typing import NamedTuple

from ..._kernels.plan import ALIGNMENT, Local
from .contracts import Call
from .space import round_up

# What a GPU writes to its memory at once.
SECTOR_BYTES = 32


class Pieces(NamedTuple):
    """The most elements of a piece, and the bytes of one element in all lanes and tensors."""

    length: int = 0
    bytes_each: int = 0

    @property
    def pitch(self) -> int:
        """Elements between pieces, with room for each one's misalignment."""
        return round_up(self.length + ALIGNMENT - 1, ALIGNMENT) if self.length else 0

    @property
    def nbytes(self) -> int:
        """The local memory that they take."""
        return self.pitch * self.bytes_each


UNSTAGED = Pieces()


def stage(written: Pieces = UNSTAGED, read: Pieces = UNSTAGED, *, even_skew: bool = False) -> Call:
    """The constants and the local memory of a kernel that can stage its tensors."""
    constants = {"STAGE_PITCH": written.pitch, "SOURCE_PITCH": read.pitch, "EVEN_SKEW": even_skew}
    return Call(constants, pointers={"stage": Local(max(written.nbytes + read.nbytes, ALIGNMENT))})
