"""The processor that a CPU peer runs on."""

from __future__ import annotations

import os
import platform
import re
from pathlib import Path


def name() -> str:
    found = re.search(r"^model name\s*:(.*)$", Path("/proc/cpuinfo").read_text(), re.MULTILINE)
    return found[1].strip() if found else platform.machine()


def threads() -> int:
    """Every library gets a thread for each core that the process may use; `taskset` sets them."""
    return len(os.sched_getaffinity(0))
