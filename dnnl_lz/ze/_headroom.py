"""Runtimes and their compilers abort when an allocation fails, so the room is checked first."""

from __future__ import annotations

import contextlib
import functools
import re
import resource
from collections.abc import Iterator
from pathlib import Path

from .errors import OutOfMemoryError

# Intel's CPU runtime takes up to 50 MiB for a process's first build of our largest kernels.
_BUILD_BYTES = 96 << 20
_BYTES_PER_CODE_BYTE = 64
_CONTEXT_BYTES = 48 << 20
_PROC = Path("/proc")

_claims: list[int] = []


def for_context() -> contextlib.AbstractContextManager[None]:
    """The claim of a runtime that starts with a context's first use."""
    return _claimed("zeContextCreate", _CONTEXT_BYTES)


def for_build(code: bytes) -> contextlib.AbstractContextManager[None]:
    """The claim of a compiler that is given `code`."""
    return _claimed("zeModuleCreate", _BUILD_BYTES + _BYTES_PER_CODE_BYTE * len(code))


@contextlib.contextmanager
def _claimed(call: str, nbytes: int) -> Iterator[None]:
    """Raise unless `call` can get `nbytes`, beside what the other threads' calls have claimed."""
    _claims.append(nbytes)
    try:
        needed = sum(_claims)
        for limit, room in _rooms().items():
            if room < needed:
                raise OutOfMemoryError(
                    call,
                    "ZE_RESULT_ERROR_OUT_OF_HOST_MEMORY",
                    f"the device's runtime may need {needed >> 20} MiB, "
                    f"but {limit} leaves {max(room, 0) >> 20} MiB",
                )
        yield
    finally:
        _claims.remove(nbytes)


def _rooms() -> dict[str, int]:
    """The bytes left under each limit that makes allocations fail.

    They are worked out, as a trial allocation would take the room from a build in progress.
    """
    rooms = {}
    with contextlib.suppress(OSError):
        for name, field in (("RLIMIT_AS", "VmSize"), ("RLIMIT_DATA", "VmData")):
            limit = resource.getrlimit(getattr(resource, name))[0]
            if limit != resource.RLIM_INFINITY:
                rooms[name] = limit - _sizes("self/status")[field]
        if _never_overcommits():
            sizes = _sizes("meminfo")
            rooms["the system's commit limit"] = sizes["CommitLimit"] - sizes["Committed_AS"]
    return rooms


@functools.cache
def _never_overcommits() -> bool:
    return (_PROC / "sys/vm/overcommit_memory").read_text().strip() == "2"


def _sizes(file: str) -> dict[str, int]:
    text = (_PROC / file).read_text(errors="replace")
    return {name: int(size) << 10 for name, size in re.findall(r"(\w+):\s+(\d+) kB", text)}
