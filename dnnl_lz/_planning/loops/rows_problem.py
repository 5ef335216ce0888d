"""A set of rows to rewrite, and how vectors and work-groups cover one."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from ..core.space import Operand, Struct, View

# The rows of one column sum: at most, for its accuracy, and at least, to keep the sums small.
MOST_SUMMED_ROWS = 256
FEWEST_SUMMED_ROWS = 64


@dataclass(frozen=True)
class RowProblem:
    """Element j of row k lies at kept(k) + reduced(j), in `dst` and in each of the `sources`.

    Per-row operands are evenly spaced within stretches of `stretch` rows. An accumulator has
    `fields` values, or none if the kernel only rewrites. The `kernel` offers `column_fields` sums,
    and its small operands have `other_bytes`. It `rescales` as spirv/common/range.h says.
    On a CPU it `is_planar` if a row's runs follow one another, and each is one column. The kernel
    `can_stride` if it defines CAN_STRIDE.
    """

    kernel: str
    dst: Operand
    sources: Sequence[Operand]
    kept: View
    reduced: View
    fields: int
    stretch: int = 0
    column_fields: int = 0
    other_bytes: int = 0
    rescales: bool = False
    is_planar: bool = False
    can_stride: bool = False

    @property
    def tensors(self) -> tuple[Operand, ...]:
        """All the full-size tensors."""
        return (self.dst, *self.sources)

    @property
    def row_stretch(self) -> int:
        """The rows that are evenly spaced in every operand."""
        return math.gcd(self.kept.stretch, self.stretch)


@dataclass(frozen=True)
class Vectors:
    """How vectors cover a row, in `steps` steps. Their `lanes` go `along` it or across rows."""

    along: bool
    lanes: int
    steps: int
    ragged: bool = False
    tiled: bool = False

    @property
    def row_lanes(self) -> int:
        """The rows that one vector is in."""
        return 1 if self.along else self.lanes

    @property
    def column_lanes(self) -> int:
        """The columns that one vector is in."""
        return self.lanes if self.along else 1


@dataclass(frozen=True)
class Grid:
    """How work-groups cover the rows: `bands` of them, or of their clusters, for each split."""

    bands: int
    band: int
    split_steps: int
    sums_columns: bool = False
    group_size: int = 1
    local_floats: int = 0
    ahead: int = 0
    constants: Mapping[str, int | str] = field(default_factory=dict)
    cluster: int = 1
    tiles: Struct | None = None
    shape: Struct = field(default_factory=dict)

    @property
    def has_long_rows(self) -> bool:
        """Whether a GPU's team holds only a part of its row."""
        return "LONG_ROWS" in self.constants
