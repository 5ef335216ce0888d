"""Running the outside tools that judge a binary."""

from __future__ import annotations

import shutil
import subprocess
from pathlib import Path

_PACKAGES = {
    "spirv-val": "Debian has it in spirv-tools",
    "ocloc": "Debian has it in intel-opencl-icd",
    "ptxas": "PyPI has it in nvidia-cuda-nvcc",
}


class Failure(Exception):
    """Something is wrong with a binary."""


def missing() -> list[str]:
    """In words, the tools that are not installed."""
    return [f"{t} is not on PATH; {hint}" for t, hint in _PACKAGES.items() if not shutil.which(t)]


def run(*command: str | Path, folder: Path | None = None) -> None:
    """Raises Failure, with the tool's output, if it fails."""
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True, errors="replace")
    if done.returncode:
        raise Failure(f"{command[0]} ends with {done.returncode}\n{done.stdout}{done.stderr}")
