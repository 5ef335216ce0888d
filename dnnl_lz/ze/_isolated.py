"""Building SPIR-V of unknown origin in a process of its own, as compilers abort on invalid code."""

from __future__ import annotations

import pickle
import signal
import subprocess
import sys
import tempfile
from collections.abc import Mapping

from ._device import Device
from .discovery import selector_of
from .errors import BuildError

SECONDS = 300
_MOST_LOG_CHARACTERS = 4000
_CHILD = f"import sys; sys.path[:] = sys.argv[2:]; from {__name__}_child import serve; serve()"


def build(
    device: Device, code: bytes, constants: Mapping[int, float] | None, build_flags: str
) -> tuple[bytes, str]:
    """The native binary of `code` for `device`, and its build log."""
    request = selector_of(device), device.name, code, dict(constants or {}), build_flags
    with tempfile.TemporaryFile() as file:
        try:
            done = subprocess.run(
                [sys.executable, "-c", _CHILD, str(file.fileno()), *map(str, sys.path)],
                input=pickle.dumps(request),
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                pass_fds=[file.fileno()],
                timeout=SECONDS,
                check=False,
            )
        except subprocess.TimeoutExpired:
            raise _failure(f"did not end within {SECONDS} s", b"") from None
        file.seek(0)
        written = file.read()
    if done.returncode < 0:
        raise _failure(f"crashed ({signal.strsignal(-done.returncode)})", done.stdout)
    if done.returncode or not written:
        raise _failure(f"gave up with status {done.returncode}", done.stdout)
    answer: tuple[bytes, str] | Exception = pickle.loads(written)
    if isinstance(answer, Exception):
        raise answer
    return answer


def _failure(how: str, log: bytes) -> BuildError:
    text = log.decode(errors="replace")[:_MOST_LOG_CHARACTERS]
    detail = f"the device's compiler {how}; check the module with spirv-val\n{text}".strip()
    return BuildError("zeModuleCreate", "ZE_RESULT_ERROR_MODULE_BUILD_FAILURE", detail)
