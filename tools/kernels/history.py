"""What git tells of which binaries have changed."""

from __future__ import annotations

import json
import subprocess
from pathlib import Path

from dnnl_lz._kernels import checkout

from .store import Store

_MAIN_BRANCHES = ("origin/main", "main")


def head(folder: Path) -> str:
    """The commit that is checked out, or nothing without a repository."""
    return _git(folder, "rev-parse", "HEAD")


def changed(store: Store) -> set[str]:
    """The binaries built anew since the main branch was left, or on it in the last commit.

    There are none if there is no such history.
    """
    folder = store.directory
    forks = (_git(folder, "merge-base", "HEAD", branch) for branch in _MAIN_BRANCHES)
    fork = next(filter(None, forks), "")
    base = _git(folder, "rev-parse", "HEAD^") if fork in ("", head(folder)) else fork
    if not base:
        return set()
    before = json.loads(_git(folder, "show", f"{base}:./{checkout.RECORDS}") or "{}")
    return {
        name
        for name, record in store.records.items()
        if any(
            before.get(name, {}).get(key) != record[key] for key in ("content", "code", "macros")
        )
    }


def _git(folder: Path, *arguments: str) -> str:
    try:
        done = subprocess.run(["git", *arguments], cwd=folder, capture_output=True, text=True)
    except FileNotFoundError:
        return ""
    return "" if done.returncode else done.stdout.strip()
