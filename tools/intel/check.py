"""Run tests/intel on each simulated device: ``python -m tools.intel.check``.

Other arguments go to pytest.
"""

from __future__ import annotations

import argparse
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from . import packages, simulator

_ROOT = Path(__file__).resolve().parents[2]


def _passes(device: str, arguments: list[str]) -> bool:
    pytest = ["-m", "pytest", "-q", "-p", "no:cacheprovider", "tests/intel", *arguments]
    paths = filter(None, (os.environ.get("PYTHONPATH"), str(packages.sycl())))
    done = subprocess.run(
        simulator.command(pytest),
        cwd=_ROOT,
        env=simulator.environment(device) | {"PYTHONPATH": os.pathsep.join(paths)},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        errors="replace",
    )
    print(f"== {device}, status {done.returncode}\n{done.stdout}", flush=True)
    return done.returncode == 0


def main() -> None:
    """Runs the devices side by side, and fails if any does."""
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("--device", action="append", choices=list(simulator.DEVICES))
    parser.add_argument(
        "--sample",
        type=int,
        metavar="TURN",
        help="run each quick test on one device only, which changes with TURN",
    )
    options, others = parser.parse_known_args()
    devices = options.device or list(simulator.DEVICES)

    def run(index: int) -> bool:
        if options.sample is None:
            return _passes(devices[index], others)
        part = f"--part={(options.sample + index) % len(devices) + 1}/{len(devices)}"
        return _passes(devices[index], ["-m", "not long", part, *others])

    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as threads:
        sys.exit(not all(list(threads.map(run, range(len(devices))))))


if __name__ == "__main__":
    main()
