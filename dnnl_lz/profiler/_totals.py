"""The runs of a profile, added up by what ran."""

from __future__ import annotations

import weakref
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
import numpy.typing as npt

from .. import ze
from ._operations import Operation
from ._records import rate, teraflops
from ._snapshot import Snapshot

Rows = npt.NDArray[np.void]


@dataclass(frozen=True)
class Total:
    """All runs of one operation on one device, for any of `layers`, the most costly first.

    The launches of a matrix primitive count as one run. The rates are those of the median run.
    """

    operation: Operation
    device: ze.Device
    layers: tuple[str, ...]
    runs: int
    total_ns: int
    median_ns: float
    gb_per_s: float | None
    roofline_share: float | None
    tflop_per_s: float | None
    peak_share: float | None

    @property
    def roof_share(self) -> float | None:
        """Its speed as a fraction of what the lower of the two roofs allows."""
        shares = [share for share in (self.roofline_share, self.peak_share) if share is not None]
        return max(shares, default=None)


_known: weakref.WeakKeyDictionary[Snapshot, list[Total]] = weakref.WeakKeyDictionary()


def groups(rows: Rows, keys: npt.NDArray[np.integer]) -> Iterator[Rows]:
    """The rows that share each key, still in their order."""
    if len(rows):
        order = np.argsort(keys, kind="stable")
        for group in np.split(order, np.flatnonzero(np.diff(keys[order])) + 1):
            yield rows[group]


def totals(snapshot: Snapshot) -> list[Total]:
    """A Total for each operation and device, the most costly first."""
    if snapshot not in _known:
        found = [total for device in snapshot.bandwidths for total in _totals_on(snapshot, device)]
        _known[snapshot] = sorted(found, key=lambda total: -total.total_ns)
    return _known[snapshot]


def peaks(snapshot: Snapshot, device: ze.Device) -> dict[str, float]:
    """The TFLOP/s of the device's roof, for each type in which it has multiplied."""
    types = {total.operation.arithmetic for total in totals(snapshot) if total.device == device}
    found = {name: snapshot.roofline.peak(device, name) for name in sorted(filter(None, types))}
    return {name: peak for name, peak in found.items() if peak is not None}


def _totals_on(snapshot: Snapshot, device: ze.Device) -> Iterator[Total]:
    rows, numbers = snapshot.commands_on(device), dict[Operation, int]()
    subjects, positions = np.unique(rows["subject"], return_inverse=True)
    shared = [_shared(snapshot.subjects[subject]) for subject in subjects.tolist()]
    keys = np.array([numbers.setdefault(operation, len(numbers)) for operation in shared], int)
    for operation, runs in zip(numbers, groups(rows, keys[positions]), strict=True):
        yield _total(snapshot, device, operation, runs)


def _shared(operation: Operation) -> Operation:
    """What the records of one Total have in common."""
    if operation.flops is None or operation.launches == 1:
        return replace(operation, layer=None)
    return replace(
        operation, layer=None, kernel=None, nbytes=None, flops=0, groups=None, group_size=None
    )


def _total(snapshot: Snapshot, device: ze.Device, operation: Operation, runs: Rows) -> Total:
    durations = runs["extent"]
    if operation.flops == 0:
        operation, durations = _whole_calls(snapshot, operation, runs)
    by_layer: dict[str | None, int] = defaultdict(int)
    for own in groups(runs, runs["subject"]):
        by_layer[snapshot.subjects[own["subject"][0]].layer] += int(own["extent"].sum())
    median = float(np.median(durations))
    gb_per_s, tflop_per_s = rate(operation.nbytes, median), teraflops(operation.flops, median)
    peak = snapshot.roofline.peak(device, operation.arithmetic) if operation.arithmetic else None
    return Total(
        operation,
        device,
        layers=tuple(sorted(filter(None, by_layer), key=lambda layer: -by_layer[layer])),
        runs=len(durations),
        total_ns=int(runs["extent"].sum()),
        median_ns=median,
        gb_per_s=gb_per_s,
        roofline_share=snapshot.roofline.share(device, gb_per_s),
        tflop_per_s=tflop_per_s,
        peak_share=tflop_per_s / peak if tflop_per_s and peak else None,
    )


def _whole_calls(
    snapshot: Snapshot, operation: Operation, runs: Rows
) -> tuple[Operation, npt.NDArray[np.int64]]:
    """A matrix primitive with the work of all its launches, and the duration of each call."""
    runs = runs[np.argsort(runs["queue"], kind="stable")]
    launches = [snapshot.subjects[subject] for subject in runs["subject"].tolist()]
    starts = np.flatnonzero([launch.flops for launch in launches])
    # The limit on records may have cut a call short, which would make it seem fast.
    is_whole = np.diff(starts, append=len(runs)) == operation.launches
    if not is_whole.any():
        return operation, runs["extent"].sum(keepdims=True)
    call = launches[starts[is_whole][0] :][: operation.launches]
    nbytes = sum(launch.nbytes for launch in call)
    durations = np.add.reduceat(runs["extent"], starts)[is_whole]
    return replace(operation, nbytes=nbytes, flops=call[0].flops), durations
