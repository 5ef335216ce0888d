"""A run of dnnl_lz set against the roofline and against its peers' runs."""

from __future__ import annotations

import statistics
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from .results import Result, Run


@dataclass(frozen=True)
class Row:
    """Our result for one case, with that of the fastest peer that ran it.

    `roofline` is in bytes a second, and a product's `peak` in operations a second.
    """

    ours: Result
    peer: Result | None
    roofline: float
    peak: float | None = None

    @property
    def name(self) -> str:
        return f"{self.ours.label} {self.ours.variant}"

    @property
    def share(self) -> float | None:
        """Our speed as a fraction of the lower roof, bandwidth or arithmetic."""
        return self._share(self.ours)

    @property
    def bandwidth_share(self) -> float | None:
        return self.ours.seconds and self.ours.nbytes / self.ours.seconds / self.roofline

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
        arithmetic = self.ours.flops / self.peak if self.ours.flops and self.peak else 0
        return max(self.ours.nbytes / self.roofline, arithmetic) / result.seconds


@dataclass(frozen=True)
class Summary:
    """One figure over the `count` cases that have it."""

    count: int
    geometric_mean: float
    worst: float
    worst_case: str


class Comparison:
    """The roofline is the fastest large copy of any run, or else one timed beside the case.

    Likewise, the arithmetic peak of a type is its fastest product in any run.
    """

    def __init__(self, run: Run, peers: Sequence[Run] = ()) -> None:
        require_same_type(run.device_type, peers)
        self.run = run
        self.peers = peers
        self.roofline_run = max((run, *peers), key=lambda each: each.copy_bandwidth)
        self.roofline = self.roofline_run.copy_bandwidth
        self.copies_beside = [r.copy_bandwidth for r in run.results if r.copy_bandwidth]
        self.peer_results = [result for peer in peers for result in peer.results]
        self.peaks = _fastest_products(run.results, self.peer_results)
        rates = {dtype: result.flop_rate for dtype, result in self.peaks.items()}
        self.rows = [
            Row(
                ours,
                self._fastest_peer(ours),
                ours.copy_bandwidth or self.roofline,
                rates.get(ours.dtype),
            )
            for ours in run.results
        ]
        self.labels = list(dict.fromkeys(result.label for result in run.results))
        self.variants = list(dict.fromkeys(result.variant for result in run.results))
        self._cells = {(row.ours.label, row.ours.variant): row for row in self.rows}

    def row(self, label: str, variant: str) -> Row | None:
        return self._cells.get((label, variant))

    def summary(
        self, figure: Callable[[Row], float | None], dtype: str | None = None
    ) -> Summary | None:
        """Of all cases, or of those in `dtype`. None if no case has the figure."""
        rows = [row for row in self.rows if dtype in (None, row.ours.dtype)]
        named = [(value, row.name) for row in rows if (value := figure(row)) is not None]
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


def _fastest_products(ours: Sequence[Result], peers: Sequence[Result]) -> dict[str, Result]:
    """For each type in which we timed a product, the fastest that anybody timed."""
    return {
        dtype: max(
            (result for result in (*ours, *peers) if result.dtype == dtype),
            key=lambda result: result.flop_rate or 0,
        )
        for dtype in dict.fromkeys(result.dtype for result in ours if result.flop_rate)
    }


def require_same_type(device_type: str, peers: Sequence[Run]) -> None:
    """Raise ValueError if a peer ran on another type of device."""
    for peer in peers:
        if peer.device_type != device_type:
            raise ValueError(
                f"{peer.software} ran on a {peer.device_type} ({peer.device}) and cannot be "
                f"compared with a run on a {device_type}"
            )
