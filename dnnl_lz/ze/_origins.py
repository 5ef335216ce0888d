"""Notes in a compiled kernel of the files that it was made from, and the check that they hold.

The source's path is relative to the binary, and the headers' to the source, so that a folder can
move. A binary whose source is nowhere stands by itself.
"""

from __future__ import annotations

import hashlib
import os
import re
from collections.abc import Iterable
from pathlib import Path
from urllib.parse import quote_from_bytes, unquote_to_bytes

_NOTE = re.compile(rb"dnnl_lz made from ([0-9a-f]{64}) ([\w%./~-]+)")
_INCLUDE = re.compile(rb"^\s*#\s*include", re.MULTILINE)


def notes(binary: Path, source: Path, headers: Iterable[Path]) -> list[bytes]:
    """The lines to put in `binary`."""
    return [_note(source, binary.parent), *(_note(header, source.parent) for header in headers)]


def check_current(code: bytes, binary: Path, namesake: Path) -> None:
    """Refuse the `code` of `binary` if its source, by preference `namesake`, has changed."""
    noted = [(os.fsdecode(unquote_to_bytes(path)), digest) for digest, path in _NOTE.findall(code)]
    if not noted:
        if namesake.is_file():
            _check_by_age(binary, namesake)
        return
    (place, digest), *headers = noted
    source = namesake if namesake.is_file() else binary.parent / place
    if not source.is_file():
        return
    for path, wanted in [(source, digest), *((source.parent / at, it) for at, it in headers)]:
        if not path.is_file():
            raise _stale(binary, source, f"{path} is gone")
        if _digest(path) != wanted:
            raise _stale(binary, source, f"{path} has changed")


def _check_by_age(binary: Path, source: Path) -> None:
    """Other compilers leave no notes."""
    if source.stat().st_mtime_ns > binary.stat().st_mtime_ns:
        raise _stale(binary, source, f"{source} is newer")
    if _INCLUDE.search(source.read_bytes()):
        raise _stale(binary, source, "it does not record which headers it was made from")


def _note(path: Path, folder: Path) -> bytes:
    # The last link is kept: pointing it elsewhere changes what would be compiled.
    place = os.path.relpath(path.parent.resolve() / path.name, folder.resolve())
    return b"dnnl_lz made from %s %s" % (
        _digest(path),
        quote_from_bytes(os.fsencode(place)).encode(),
    )


def _digest(path: Path) -> bytes:
    return hashlib.sha256(path.read_bytes()).hexdigest().encode()


def _stale(binary: Path, source: Path, reason: str) -> ValueError:
    return ValueError(f"{binary} is out of date: {reason}. Run `dnnl-lz compile` on {source}")
