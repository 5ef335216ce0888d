"""The checksum by which a SPIR-V module shows that it is as our compiler wrote it."""

from __future__ import annotations

import hashlib
import re
from collections.abc import Iterable

from . import _spirv

_LABEL = b"dnnl_lz checksum "
_BLANK = b"0" * 64
_SEAL = re.compile(_LABEL + rb"([0-9a-f]{64})\0")


def sealed(code: bytes, notes: Iterable[bytes] = ()) -> bytes:
    """The SPIR-V `code` with debug strings: a checksum of the whole, and then `notes`."""
    code = _spirv.with_strings(code, [_LABEL + _BLANK, *notes])
    return code.replace(_LABEL + _BLANK, _LABEL + _checksum(code), 1)


def resealed(code: bytes) -> bytes:
    """The sealed module `code` after an edit of our own, with a new checksum."""
    blank = _SEAL.sub(_LABEL + _BLANK + b"\0", code, count=1)
    return blank.replace(_LABEL + _BLANK, _LABEL + _checksum(blank), 1)


def is_sealed(code: bytes) -> bool:
    """Whether `code` has a checksum. Raises ValueError if it has a wrong one."""
    seal = _SEAL.search(code)
    if seal and seal[1] != _checksum(code[: seal.start(1)] + _BLANK + code[seal.end(1) :]):
        raise ValueError(
            "code is not a usable SPIR-V module: it is damaged, or was edited after "
            "`dnnl-lz compile` wrote its checksum"
        )
    return seal is not None


def _checksum(code: bytes) -> bytes:
    return hashlib.sha256(code).hexdigest().encode()
