"""Notes in a compiled kernel of the files that it was made from, and the check that they hold.

The source's path is relative to the binary, and the headers' to the source, so that a folder can
move. A binary whose source is nowhere stands by itself.
"""

from __future__ import annotations

import hashlib
import os
import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from urllib.parse import quote_from_bytes, unquote_to_bytes

_NOTE = re.compile(rb"dnnl_lz made from ([0-9a-f]{64}) ([\w%./~-]+)")
_INCLUDE = re.compile(rb"^\s*#\s*include", re.MULTILINE)
# In place of the checksum of a header that was looked for and not found.
ABSENT = "0" * 64


def digest(path: Path) -> str:
    """The checksum of a source file."""
    return hashlib.sha256(path.read_bytes()).hexdigest()


def notes(binary: Path, digests: Mapping[Path, str]) -> list[bytes]:
    """The lines to put in `binary`, given the checksums of its source and then of its headers."""
    (source, checksum), *headers = digests.items()
    return [
        _note(source, binary.parent, checksum),
        *(_note(header, source.parent, checksum) for header, checksum in headers),
    ]


def check_current(code: bytes, binary: Path, namesake: Path) -> None:
    """Refuse the `code` of `binary` if its source, by preference `namesake`, has changed."""
    noted = [(os.fsdecode(unquote_to_bytes(at)), it.decode()) for it, at in _NOTE.findall(code)]
    if not noted:
        if namesake.is_file():
            _check_by_age(binary, namesake)
        return
    (place, wanted), *headers = noted
    source = namesake if namesake.is_file() else binary.parent / place
    digests = [(source.name, wanted), *headers]
    if source.is_file() and (change := first_change(source.parent, digests)):
        raise _stale(binary, source, change)


def first_change(folder: Path, digests: Iterable[tuple[str, str]]) -> str | None:
    """In words, the first of the files, named from `folder`, that no longer has its digest."""
    for name, wanted in digests:
        path = folder / name
        if wanted == ABSENT:
            if path.is_file():
                return f"{path} has appeared"
        elif not path.is_file():
            return f"{path} is gone"
        elif digest(path) != wanted:
            return f"{path} has changed"
    return None


def _check_by_age(binary: Path, source: Path) -> None:
    """Other compilers leave no notes."""
    if source.stat().st_mtime_ns > binary.stat().st_mtime_ns:
        raise _stale(binary, source, f"{source} is newer")
    if _INCLUDE.search(source.read_bytes()):
        raise _stale(binary, source, "it does not record which headers it was made from")


def _note(path: Path, folder: Path, checksum: str) -> bytes:
    # The last link is kept: pointing it elsewhere changes what would be compiled.
    place = os.path.relpath(path.parent.resolve() / path.name, folder.resolve())
    return f"dnnl_lz made from {checksum} {quote_from_bytes(os.fsencode(place))}".encode()


def _stale(binary: Path, source: Path, reason: str) -> ValueError:
    return ValueError(f"{binary} is out of date: {reason}. Run `dnnl-lz compile` on {source}")
