"""Findings about primitives that run far below the device's roofs, for a known reason."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace

from .._operations import Operation, Tensor
from .._records import Finding
from .._snapshot import Snapshot
from .._totals import Total, totals
from .shared import cost, named, share

# Implementations that are there to be right for any problem. Others that come last, such as a
# batch norm's two passes, are the usual ones for their layouts.
_GENERAL = ("general", "one_by_one", "staged", "blocks", "unfused")
_LEAST_SHARE = 0.05
_SLOW = 0.5
# A shorter kernel is far from any roof, whichever path it takes.
_LONG_NS = 100_000
_ELEMENTWISE = ("Sum", "Binary", "Elementwise")


def general_paths(snapshot: Snapshot) -> Iterator[Finding]:
    """Slow primitives whose faster implementations were ruled out."""
    for launches in _slow_primitives(snapshot):
        longest, operation = launches[0], launches[0].operation
        is_general = str(operation.implementation).partition(":")[2] in _GENERAL
        is_worth_a_word = longest.median_ns >= _LONG_NS and _misses_much(operation)
        if operation.passed_over and (is_general or is_worth_a_word):
            spent = sum(total.total_ns for total in launches)
            # Alignment is listed last, but the plan's own reasons lead to a general path.
            reasons = [own for own in operation.passed_over if is_general and own[0] != "aligned"]
            faster, reason = (reasons or operation.passed_over)[-1]
            taken = f"the {'general' if is_general else 'slower'} path {operation.implementation}"
            missed = "the aligned kernels" if faster == "aligned" else faster
            yield Finding(
                "path",
                spent,
                f"{named(longest)} took {taken}, because {reason}.",
                f"That rules out {missed}. {_toll(snapshot, spent, longest)}",
            )


def _misses_much(operation: Operation) -> bool:
    """Whether it lost a matrix unit, aligned accesses, or a transposition by tiles."""
    if operation.name == "Reorder" and _are_mixed([*operation.inputs[:1], *operation.outputs]):
        return True
    return bool(operation.flops) or "aligned" in dict(operation.passed_over)


def mixed_layouts(snapshot: Snapshot) -> Iterator[Finding]:
    """Slow element-wise primitives that walk one tensor across its layout."""
    for total, *_ in _slow_primitives(snapshot):
        operation = total.operation
        if operation.name not in _ELEMENTWISE or total.median_ns < _LONG_NS:
            continue
        dst = operation.outputs[0]
        odd = [own for own in operation.inputs if own.shape == dst.shape and _are_mixed([own, dst])]
        if odd:
            yield Finding(
                "layout",
                total.total_ns,
                f"{named(total)} reads {odd[0].name} across its layout: that is {odd[0].layout}, "
                f"and {dst.name} is {dst.layout}.",
                f"Give both the same layout. {_toll(snapshot, total.total_ns, total)}",
            )


def _are_mixed(tensors: list[Tensor]) -> bool:
    """Views with gaps have strides for a layout, and may well lie in the same order."""
    return len({own.layout for own in tensors if not own.layout.startswith("strides")}) > 1


def _slow_primitives(snapshot: Snapshot) -> Iterator[list[Total]]:
    """The launches of each, the most costly first."""
    primitives = defaultdict(list)
    for total in totals(snapshot):
        if total.operation.implementation is not None:
            whole = replace(total.operation, kernel=None, nbytes=None, groups=None, group_size=None)
            primitives[whole, total.device].append(total)
    for launches in primitives.values():
        matters = share(snapshot, sum(total.total_ns for total in launches)) >= _LEAST_SHARE
        if matters and (launches[0].roof_share or 0) < _SLOW:
            yield launches


def _toll(snapshot: Snapshot, spent: int, total: Total) -> str:
    speed = "" if total.roof_share is None else f", at {total.roof_share:.0%} of its roof"
    return f"It takes {cost(snapshot, spent)}{speed}."
