"""Network: a stack of recurrent layers, as its planners know it."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

from ...dtypes import DType


class Cell(NamedTuple):
    """`kind` is an enumerator of spirv/common/rnn.h."""

    kind: str
    gates: int
    has_attention: bool = False

    @property
    def biases(self) -> int:
        """A candidate that is reset after its product has one on either side."""
        return self.gates + (self.kind == "LBR_GRU")


CELLS = {
    "vanilla": Cell("VANILLA", 1),
    "lstm": Cell("LSTM", 4),
    "gru": Cell("GRU", 3),
    "lbr_gru": Cell("LBR_GRU", 3),
    "augru": Cell("GRU", 3, has_attention=True),
    "lbr_augru": Cell("LBR_GRU", 3, has_attention=True),
}
ACTIVATIONS = ("tanh", "relu", "logistic")
# How many there are, and how many of those start at the first time.
DIRECTIONS = {
    "left2right": (1, 1),
    "right2left": (1, 0),
    "bidirectional_concat": (2, 1),
    "bidirectional_sum": (2, 1),
}


class Extents(NamedTuple):
    """Those of a phase's product: `depth` terms, for `gates` times `units` sums in a row.

    The depth of a backward step holds the units of several gates, its `parts`.
    """

    depth: int
    gates: int
    units: int
    parts: int = 1


@dataclass(frozen=True, kw_only=True)
class Network:
    """`rows` sequences of `steps`. A state has `width` values: `units`, unless it `projects`."""

    cell: Cell
    activation: str
    alpha: float
    direction: str
    merges_layers: bool
    projects: bool
    training: bool
    dtype: DType
    layers: int
    steps: int
    rows: int
    channels: int
    units: int
    width: int

    @property
    def directions(self) -> int:
        """1 or 2."""
        return DIRECTIONS[self.direction][0]

    @property
    def first_reversed(self) -> int:
        """The directions from this one on start at the last time."""
        return DIRECTIONS[self.direction][1]

    @property
    def has_two_phases(self) -> bool:
        """Whether a step has a product that needs the whole result of another."""
        return self.projects or self.cell.kind == "GRU"

    def merges(self, layer: int) -> bool:
        """Whether the directions of `layer` become one tensor, or else each feeds its own."""
        return self.merges_layers or layer == self.layers - 1

    def adds(self, layer: int) -> bool:
        """Whether the directions of `layer` are added up."""
        return self.direction == "bidirectional_sum" and self.merges(layer)

    def output_channels(self, layer: int) -> int:
        """Of all directions together."""
        return self.width if self.adds(layer) else self.directions * self.width

    def input_channels(self, layer: int) -> int:
        """Of each direction."""
        if layer == 0:
            return self.channels
        return self.output_channels(layer - 1) if self.merges_layers else self.width

    def phases(self, *, backward: bool) -> tuple[Extents, ...]:
        """The products of one step."""
        units, gates = self.units, self.cell.gates - (self.cell.kind == "GRU")
        if backward:
            first = Extents(gates * units, 1, self.width, parts=gates)
            second = Extents(self.width, 1, units)
        else:
            first, second = Extents(self.width, gates, units), Extents(units, 1, self.width)
        return (first, second) if self.has_two_phases else (first,)
