"""What the rules share."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
import numpy.typing as npt

from .. import _text
from .._operations import Operation
from .._snapshot import Snapshot
from .._totals import Rows, Total

Mask = npt.NDArray[np.bool_]


def where(snapshot: Snapshot, rows: Rows, test: Callable[[Any], object]) -> Mask:
    """Which of `rows` have a subject that passes `test`."""
    numbers = np.unique(rows["subject"]).tolist()
    return np.isin(rows["subject"], [n for n in numbers if test(snapshot.subjects[n])])


def is_kernel(operation: Operation) -> bool:
    return operation.kind == "kernel"


def share(snapshot: Snapshot, nanoseconds: float) -> float:
    """As a fraction of the time of all commands."""
    return nanoseconds / (int(snapshot.commands["extent"].sum()) or 1)


def cost(snapshot: Snapshot, nanoseconds: float) -> str:
    """Such as ``1.20 ms, 30% of the device's time``."""
    return f"{_text.duration(nanoseconds)}, {share(snapshot, nanoseconds):.0%} of the device's time"


def named(total: Total) -> str:
    """A primitive with its problem, and whose it is."""
    layers = f" in {_text.some(total.layers)}" if total.layers else ""
    return f"{_text.title(total.operation)} ({_text.problem(total.operation)}){layers}"
