"""Division: how the steps of a layer are shared out among launches and work-groups."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass

from ..core.builder import Builder
from ..core.contracts import Call
from ..core.space import Operand
from .network import Extents

# All steps in one launch; one launch for each phase of a step; and that after a launch of MatMul's.
METHODS = ("whole", "stepped", "unfused")


@dataclass(frozen=True)
class Division(ABC):
    """A work-group has `rows` sequences, and in each phase its share of the `units`.

    A launch takes so many `directions` at once.
    """

    method: str
    directions: int
    rows: int
    units: tuple[int, ...]

    @property
    @abstractmethod
    def suffix(self) -> str:
        """What the kernel's name ends in."""

    @property
    @abstractmethod
    def group_size(self) -> int:
        """The work-items of a group."""

    @abstractmethod
    def depth(self, terms: int) -> int:
        """The loop's words or chunks."""

    @abstractmethod
    def pack(self, builder: Builder, weights: Operand) -> Operand:
        """Copies `weights` [D, gates, depth, units] to scratch memory, as the loop reads them."""

    @abstractmethod
    def call(self, builder: Builder, phases: Sequence[Extents], gates: int) -> Call:
        """The loop's own arguments, for a launch of those of `phases` with up to `gates`."""
