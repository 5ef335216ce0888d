"""What a profile shows could be done better, in plain words.

Setting up is never a finding: each rule looks at what repeats, or at what takes a real share of the
device's time. Those of the host need no primitive, so they hold for any Level Zero program.
"""

from __future__ import annotations

from .._records import Finding
from .._snapshot import Snapshot
from . import copies, host, paths

_RULES = (
    host.waits,
    host.recordings,
    paths.general_paths,
    paths.mixed_layouts,
    copies.round_trips,
    copies.transfers,
    copies.reorders,
)
_MOST_OF_A_RULE = 3


def findings(snapshot: Snapshot) -> list[Finding]:
    """The most costly first."""
    found = []
    for rule in _RULES:
        found += sorted(rule(snapshot), key=_by_cost)[:_MOST_OF_A_RULE]
    return sorted(found, key=_by_cost)


def _by_cost(finding: Finding) -> int:
    return -finding.cost_ns
