"""Refuses a shipped binary that is behind its sources, which only a checkout has."""

from __future__ import annotations

import functools
import hashlib
import json
from pathlib import Path
from typing import Any

# Beside the binaries: for each, the digests of what it was made from.
RECORDS = "sources.json"


def digest(path: Path) -> str:
    """The checksum of a source file."""
    return hashlib.sha256(path.read_bytes()).hexdigest()[:12]


def require_current(binary: Path) -> None:
    """Raises ValueError if a file that `binary` was made from has changed since."""
    root = binary.parents[1]
    if not (root / "ops").is_dir():
        return
    for name, wanted in _records(binary.parent)[binary.name]["files"].items():
        path = root / name
        if not path.is_file() or digest(path) != wanted:
            change = "has changed" if path.is_file() else "is gone"
            raise ValueError(f"{binary.name} is out of date: {path} {change}. Run `make kernels`")


@functools.cache
def _records(directory: Path) -> Any:
    return json.loads((directory / RECORDS).read_bytes())
