"""Findings about copies that a loop could do without."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from functools import partial

import numpy as np
import numpy.typing as npt

from ..._runtime import echoes
from .. import _text
from .._operations import Operation
from .._records import Finding
from .._snapshot import Snapshot
from .._totals import Rows, totals
from .shared import Mask, cost, is_kernel, named, share, where

_Keys = npt.NDArray[np.integer]
# By the subjects of the kernel before, of the write, and of the kernel after if there is one.
_Trips = dict[tuple[int, int, int | None], list[tuple[int, int]]]

_FEWEST_TURNS = 3
_LEAST_REORDER_SHARE = 0.15
_LEAST_TRANSFER_SHARE = 0.5


def round_trips(snapshot: Snapshot) -> Iterator[Finding]:
    """A tensor that is read and written back between two kernels, which may be the same one."""
    for device in snapshot.bandwidths:
        rows = snapshot.commands_on(device)
        subjects = rows["subject"]
        found = _trips(snapshot, rows)
        for (maker, write, taker), trips in found.items():
            if taker is None or len(trips) < _FEWEST_TURNS:
                continue
            written = snapshot.subjects[write]
            # A loop that reads a result and writes the next input looks the same, but it begins
            # with a write for that kernel and ends with a read.
            earlier = subjects[: trips[0][0]]
            is_fed_so = not ((earlier == write).any() and (earlier == taker).any())
            is_same = written.variant == echoes.VARIANT
            if is_same or is_fed_so or (maker, write, None) in found:
                spent = int(rows["extent"][np.ravel(trips)].sum())
                advice = "Pass" if is_same else "If they are the same tensor, pass"
                yield Finding(
                    "copy",
                    spent,
                    f"{_text.size(written.nbytes // 2)} go to the host after "
                    f"{snapshot.subjects[maker].name} and as many come back before "
                    f"{snapshot.subjects[taker].name}, {len(trips)} times, which takes "
                    f"{_text.duration(spent)}.",
                    f"{advice} its Memory on and avoid both copies.",
                )


def _trips(snapshot: Snapshot, rows: Rows) -> _Trips:
    """The places of each read and a later write of its size, with no kernel in between."""
    kernels, reads, writes = (
        where(snapshot, rows, test) for test in (is_kernel, _is_read, _is_write)
    )
    subjects, kernel_at = rows["subject"], np.flatnonzero(kernels)
    copies = np.flatnonzero(reads | writes)
    unmatched: dict[tuple[int, int], list[int]] = defaultdict(list)
    trips: _Trips = defaultdict(list)
    for at, turn in zip(copies.tolist(), np.searchsorted(kernel_at, copies).tolist(), strict=True):
        earlier = unmatched[turn, snapshot.subjects[subjects[at]].nbytes]
        if reads[at]:
            earlier.append(at)
        elif earlier and turn:
            taker = int(subjects[kernel_at[turn]]) if turn < len(kernel_at) else None
            maker = int(subjects[kernel_at[turn - 1]])
            trips[maker, int(subjects[at]), taker].append((earlier.pop(), at))
    return trips


def transfers(snapshot: Snapshot) -> Iterator[Finding]:
    """A loop that spends more time on copies to and from the host than on its kernels."""
    rows = snapshot.commands
    kernels = where(snapshot, rows, is_kernel)
    copies = where(snapshot, rows, lambda own: _is_read(own) or _is_write(own))
    # Those before the first kernel or after the last are needed once.
    copies &= np.logical_or.accumulate(kernels) & np.logical_or.accumulate(kernels[::-1])[::-1]
    looping = copies & np.isin(rows["subject"], _looping(rows["subject"], copies, kernels))
    spent = int(rows["extent"][looping].sum())
    if share(snapshot, spent) >= _LEAST_TRANSFER_SHARE:
        yield Finding(
            "copy",
            spent,
            f"Copies to and from the host, between kernels, take {cost(snapshot, spent)}.",
            "Upload what does not change once, and read only the results that the host needs.",
        )


def reorders(snapshot: Snapshot) -> Iterator[Finding]:
    """Changes of layout that come again between other kernels."""
    rows = snapshot.commands
    for total in totals(snapshot):
        operation = total.operation
        if not _only_moves(operation) or share(snapshot, total.total_ns) < _LEAST_REORDER_SHARE:
            continue
        own = where(snapshot, rows, partial(_is_alike, operation))
        others = where(snapshot, rows, lambda other: is_kernel(other) and not _only_moves(other))
        # A network has no other way to lay out what its operators ask for.
        if total.layers or not len(_looping(np.zeros_like(rows["subject"]), own, others)):
            continue
        advice = "Primitives take any layout: keep the tensor in one, or reorder it once."
        if operation.name == "PackWeights":
            advice = "Pack the weights once, and keep the result."
        yield Finding(
            "copy",
            total.total_ns,
            f"{named(total)} only moves data, {total.runs} times between other kernels, which "
            f"takes {cost(snapshot, total.total_ns)}.",
            advice,
        )


def _looping(keys: _Keys, own: Mask, others: Mask) -> _Keys:
    """The keys of commands that are `own` and keep coming, with some of the `others` in between."""
    turns = np.unique(np.stack([keys[own], np.cumsum(others)[own]]), axis=1)
    found, counts = np.unique(turns[0], return_counts=True)
    return np.asarray(found[counts >= _FEWEST_TURNS])


def _only_moves(operation: Operation) -> bool:
    if operation.name == "PackWeights":
        return True
    is_reorder = operation.name == "Reorder" and bool(operation.inputs) and not operation.variant
    return is_reorder and operation.inputs[0].dtype == operation.outputs[0].dtype


def _is_alike(first: Operation, second: Operation) -> bool:
    return (first.name, first.inputs, first.outputs) == (second.name, second.inputs, second.outputs)


def _is_read(operation: Operation) -> bool:
    return _is_transfer(operation, "read", "device to host")


def _is_write(operation: Operation) -> bool:
    return _is_transfer(operation, "write", "host to device")


def _is_transfer(operation: Operation, *labels: str) -> bool:
    """The tracer names copies by their direction."""
    is_large = (operation.nbytes or 0) >= 2 * echoes.LEAST_BYTES
    return operation.kind == "copy" and operation.name in labels and is_large
