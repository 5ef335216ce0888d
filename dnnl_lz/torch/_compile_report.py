"""Which operators of compiled graphs ran on dnnl_lz, and which stayed with PyTorch."""

from __future__ import annotations

import contextlib
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple


class LeftOperator(NamedTuple):
    """An operator that PyTorch runs. `place` has its module's path and its name in the graph."""

    operator: str
    reason: str
    place: str


@dataclass(frozen=True, eq=False)
class CompiledGraph:
    """One "inference", "forward" or "backward" graph, for one set of shapes.

    So many of its `operators` run on dnnl_lz, as `primitives` in `programs`. Views are not counted.
    """

    kind: str
    operators: int
    primitives: tuple[str, ...]
    programs: int
    left: tuple[LeftOperator, ...]

    def __str__(self) -> str:
        lines = [
            f"{self.kind}: {self.operators} operators as {len(self.primitives)} primitives in "
            f"{self.programs} program{'s' * (self.programs != 1)}; {len(self.left)} left to PyTorch"
        ]
        places = {left[:2]: left.place for left in reversed(self.left)}
        for (name, reason), count in Counter(left[:2] for left in self.left).items():
            lines.append(f"  {count} x {name}, first at {places[name, reason]}: {reason}")
        return "\n".join(lines)


@dataclass(eq=False)
class CompileReport:
    """The graphs that have run, in order and each once. Printing it sums them up."""

    graphs: list[CompiledGraph] = field(default_factory=list)

    @property
    def left(self) -> list[LeftOperator]:
        """Those of all graphs."""
        return [left for graph in self.graphs for left in graph.left]

    def __str__(self) -> str:
        return "\n".join(map(str, self.graphs)) or "no graph of the backend dnnl_lz has run"


_open: list[CompileReport] = []


@contextlib.contextmanager
def compile_report() -> Iterator[CompileReport]:
    """Describes the graphs of ``backend="dnnl_lz"`` that any thread runs in a `with` block."""
    report = CompileReport()
    _open.append(report)
    try:
        yield report
    finally:
        _open.remove(report)


def note_run(graph: CompiledGraph) -> None:
    """Tells the reports that are open."""
    for report in tuple(_open):
        if graph not in report.graphs:
            report.graphs.append(graph)
