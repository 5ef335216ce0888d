"""A reduction, and how vectors and work-groups cover one."""

from __future__ import annotations

from dataclasses import dataclass, field

from ..core.builder import CPU_WIDTH
from ..core.space import Operand, View


@dataclass(frozen=True)
class Problem:
    """What to reduce: the element at kept(k) + reduced(j) of `source` goes to output k.

    Outputs are evenly spaced within stretches of `output_stretch`. A vector has up to
    `max_lanes` lanes, which lie side by side unless the kernel `gathers`. The kernel `reads` so
    many tensors that lie as the source does, and may fill another: the `written` one. They are
    `reread` if the next pass goes through them again. It `skews` if it defines CAN_SKEW.
    It `takes_short_runs` if a CPU may give it runs that fill only part of a vector.

    With `groups`, several outputs are merged into one at the end. It holds the view of each group's
    first output, the number of its outputs, and their distance.
    """

    source: Operand
    kept: View
    reduced: View
    output_stretch: int
    max_lanes: int = CPU_WIDTH
    gathers: bool = True
    reads: int = 1
    reread: bool = False
    skews: bool = False
    takes_short_runs: bool = False
    written: Operand | None = None
    groups: tuple[View, int, int] | None = None
    merging: bool = False


@dataclass(frozen=True)
class Vectors:
    """How vectors cover the source. Each accumulator takes `steps` of them.

    `skewed` ones are those of spirv/loops/gpu/reduce_skewed.h.
    """

    along_runs: bool
    lanes: int
    ragged: bool
    run_length: int
    slots: int
    steps: int
    skewed: bool = False

    @property
    def output_lanes(self) -> int:
        """The outputs that a work-item of a GPU stores at once."""
        return 1 if self.along_runs or self.skewed else self.lanes


@dataclass(frozen=True)
class Grid:
    """How work-groups cover the outputs and the steps. `constants` are those of the schedule."""

    tiles: int
    split_steps: int
    group_size: tuple[int, int] = (1, 1)
    row_outputs: int = 1
    tile_outputs: int = 1
    item_tiles: int = 1
    ahead: int = 0
    turn_steps: int = 0
    constants: dict[str, int] = field(default_factory=dict)
