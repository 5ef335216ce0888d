"""Local memory for spirv/loops/gpu/box.h."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ..._kernels.plan import ALIGNMENT
from .builder import WARP
from .space import Integers, Operand, Struct, axis_of, ceil_div, round_up

# The banks of local memory, and the bytes that each gives at a time.
BANKS, BANK_BYTES = 32, 4


@dataclass(frozen=True)
class Box:
    """A tile of `images` times `rows` times `columns` elements, of each of some `tensors`.

    Those are dense, with images of `height` times `width`. In local memory the tile's images lie
    `padding` further apart, which must be whole vectors, as an image must then be.
    """

    tensors: Sequence[Operand]
    height: int
    width: int
    rows: int
    columns: int
    images: int = 1
    padding: int = 0
    cuts_rows: bool = False

    @property
    def lanes(self) -> int:
        """The most elements that one of the tensors has in a vector."""
        return ALIGNMENT // min(tensor.dtype.itemsize for tensor in self.tensors)

    @property
    def cut(self) -> str:
        """Its Cut."""
        return "BY_ROWS" if self.cuts_rows else "BY_IMAGES" if self.padding else "UNCUT"

    @property
    def row_pitch(self) -> int:
        """The elements between its rows in local memory."""
        least = self.columns + self.lanes - 1
        return least + (self.width - least) % self.lanes if self.cuts_rows else self.width

    @property
    def image_pitch(self) -> int:
        """Those between its images."""
        return 0 if self.cuts_rows else self.height * self.width + self.padding

    @property
    def sizes(self) -> list[int]:
        """The local memory that each tensor takes, wherever the tile starts."""
        last = (self.images - 1) * self.image_pitch + (self.rows - 1) * self.row_pitch
        last += self.columns - 1
        return [round_up(last * t.dtype.itemsize, ALIGNMENT) + ALIGNMENT for t in self.tensors]

    def bank_turns(self, image: Integers, row: Integers, column: Integers) -> int:
        """The turns that the banks take for a work-group whose items each access such a place."""
        places = image * self.image_pitch + row * self.row_pitch + column
        words = places * self.tensors[0].dtype.itemsize // BANK_BYTES
        warps = ceil_div(len(words), WARP)
        words, warp = np.divmod(np.unique(words * warps + np.arange(len(words)) // WARP), warps)
        counts = np.bincount(warp * BANKS + words % BANKS, minlength=warps * BANKS)
        return int(counts.reshape(warps, BANKS).max(axis=1).sum())

    def struct(self) -> Struct:
        """Its Images."""
        if self.cuts_rows:
            length, pitch, local_pitch = self.columns, self.width, self.row_pitch
        else:
            length, local_pitch = self.rows * self.width, self.image_pitch
            pitch = self.height * self.width
        lanes = ALIGNMENT // max(tensor.dtype.itemsize for tensor in self.tensors)
        slots = ceil_div(length, lanes) if self.padding else ceil_div(length - 1, lanes) + 1
        return {
            "rows": self.height,
            "columns": self.width,
            "image_pitch": self.image_pitch,
            "spacing": {"pitch": pitch, "local_pitch": local_pitch, "slots": axis_of(slots)},
        }
