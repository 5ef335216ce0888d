"""The processor that a CPU peer runs on."""

from __future__ import annotations

import os
import platform
import re
from pathlib import Path


def name() -> str:
    return _listed("model name") or platform.machine()


def matrix_instructions() -> frozenset[str]:
    """Holds those of Target.matrix_instructions that choose types, with no device opened."""
    flags = _listed("flags").split()
    return frozenset("amx" if flag == "amx_tile" else flag for flag in flags)


def threads() -> int:
    """Every library gets a thread for each core that the process may use; `taskset` sets them."""
    return len(os.sched_getaffinity(0))


def _listed(key: str) -> str:
    found = re.search(rf"^{key}\s*:(.*)$", Path("/proc/cpuinfo").read_text(), re.MULTILINE)
    return found[1].strip() if found else ""
