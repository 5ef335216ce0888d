"""A run of dnnl_lz set against the roofline and against its peers' runs."""

from __future__ import annotations

import statistics
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from .results import Result, Run


@dataclass(frozen=True)
class Row:
    """Our result for one case, with that of the fastest peer that ran it."""

    ours: Result
    peer: Result | None
    roofline: float

    @property
    def name(self) -> str:
        return f"{self.ours.label} {self.ours.variant}"

    @property
    def share(self) -> float | None:
        """Our bandwidth as a fraction of the roofline."""
        return self._share(self.ours)

    @property
    def peer_share(self) -> float | None:
        return self._share(self.peer)

    @property
    def speedup(self) -> float | None:
        """The peer's time over ours."""
        return self.share / self.peer_share if self.share and self.peer_share else None

    def _share(self, result: Result | None) -> float | None:
        if result is None or result.seconds is None:
            return None
        return self.ours.nbytes / result.seconds / self.roofline


@dataclass(frozen=True)
class Summary:
    """One figure over the `count` cases that have it."""

    count: int
    geometric_mean: float
    worst: float
    worst_case: str


class Comparison:
    """The roofline is the fastest large copy of any run, ours included."""

    def __init__(self, run: Run, peers: Sequence[Run] = ()) -> None:
        require_same_type(run.device_type, peers)
        self.run = run
        self.peers = peers
        self.roofline_run = max((run, *peers), key=lambda each: each.copy_bandwidth)
        self.roofline = self.roofline_run.copy_bandwidth
        self.peer_results = [result for peer in peers for result in peer.results]
        self.rows = [Row(ours, self._fastest_peer(ours), self.roofline) for ours in run.results]
        self.labels = list(dict.fromkeys(result.label for result in run.results))
        self.variants = list(dict.fromkeys(result.variant for result in run.results))
        self._cells = {(row.ours.label, row.ours.variant): row for row in self.rows}

    def row(self, label: str, variant: str) -> Row | None:
        return self._cells.get((label, variant))

    def summary(self, figure: Callable[[Row], float | None]) -> Summary | None:
        """None if no case has the figure."""
        named = [(value, row.name) for row in self.rows if (value := figure(row)) is not None]
        if not named:
            return None
        mean = statistics.geometric_mean(value for value, _ in named)
        return Summary(len(named), mean, *min(named))

    def _fastest_peer(self, ours: Result) -> Result | None:
        timed = [
            result
            for result in self.peer_results
            if (result.label, result.variant) == (ours.label, ours.variant) and result.seconds
        ]
        return min(timed, key=lambda result: result.seconds or 0, default=None)


def require_same_type(device_type: str, peers: Sequence[Run]) -> None:
    """Raise ValueError if a peer ran on another type of device."""
    for peer in peers:
        if peer.device_type != device_type:
            raise ValueError(
                f"{peer.software} ran on a {peer.device_type} ({peer.device}) and cannot be "
                f"compared with a run on a {device_type}"
            )
