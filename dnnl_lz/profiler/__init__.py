"""Profiling: every kernel, copy, fill and driver call on one timeline. See docs/profiling.md."""

from ._operations import Tensor
from ._profiler import Profiler, named_range
from ._records import Allocation, Call, Dropped, Finding, PeakMemory, Record, Span

__all__ = [
    "Allocation",
    "Call",
    "Dropped",
    "Finding",
    "PeakMemory",
    "Profiler",
    "Record",
    "Span",
    "Tensor",
    "named_range",
]
