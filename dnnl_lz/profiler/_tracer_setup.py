"""The environment variables that put the tracer into a program, and lead its loader to a device."""

from __future__ import annotations

import os
import re
import subprocess
import sys
from pathlib import Path

from ..ze import discovery

# Not an exit status, which a process that ignores SIGCHLD cannot learn.
_NO_DRIVER = b"no driver"
_PROBE_SECONDS = 60
# In a process of its own, since a loader starts only once, and would start the GPU's driver.
_PROBE = f"""
import ctypes, os, sys
loader, count = ctypes.CDLL(sys.argv[1]), ctypes.c_uint32()
failed = loader.zeInit(0) or loader.zeDriverGet(ctypes.byref(count), None) or not count.value
os.write(1, {_NO_DRIVER!r} if failed else b"")
os._exit(0)
"""


def tracer_path() -> Path:
    """The tracer's shared library."""
    return discovery.portable_driver_path().with_name("libdnnl_lz_tracer.so")


def variables(record_file: Path) -> dict[str, str]:
    """What to add to this process's environment. It changes nothing for this process itself."""
    tracer = _listable(tracer_path(), record_file.parent)
    found = {
        "DNNL_LZ_TRACE_FILE": str(record_file),
        "LD_PRELOAD": _joined(os.environ.get("LD_PRELOAD"), tracer),
        # AddressSanitizer would refuse to start behind a preloaded library.
        "ASAN_OPTIONS": _joined("verify_asan_link_order=0", os.environ.get("ASAN_OPTIONS")),
    }
    if "ZE_ENABLE_ALT_DRIVERS" not in os.environ and _loader_finds_nothing():
        driver = _listable(discovery.portable_driver_path(), record_file.parent)
        found["DNNL_LZ_TRACE_DRIVER"] = driver
    if runtime := discovery._find_cpu_runtime():
        found["DNNL_LZ_TRACE_OPENCL_RUNTIME"] = str(runtime)
    return found


def _joined(*parts: str | None) -> str:
    return ":".join(filter(None, parts))


def _listable(library: Path, folder: Path) -> str:
    """A path of `library` without the characters that separate the items of such variables."""
    if not library.is_file():
        raise FileNotFoundError(f"{library} is missing; install dnnl-lz again")
    for path in (library, folder / library.name):
        if not re.search(r"[\s:,]", str(path)):
            if path != library:
                path.symlink_to(library)
            return str(path)
    raise OSError(f"cannot load {library.name}: set TMPDIR to a path with no space, ':' or ','")


def _loader_finds_nothing() -> bool:
    """False without a loader too, since dnnl_lz would then leave its own driver to nobody."""
    if (name := discovery.loader_name()) is None:
        return False
    try:
        probe = subprocess.run(
            [sys.executable, "-I", "-S", "-c", _PROBE, name],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=_PROBE_SECONDS,
            check=False,
        )
    except subprocess.TimeoutExpired:
        return False
    return probe.stdout.endswith(_NO_DRIVER)
