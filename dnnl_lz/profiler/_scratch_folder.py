"""A temporary folder that goes away even if this process is killed."""

from __future__ import annotations

import contextlib
import shutil
import subprocess
import tempfile
from pathlib import Path

# Its input ends when this process does.
_JANITOR = ("/bin/sh", "-c", 'read -r _; exec rm -rf -- "$0"')


class ScratchFolder:
    """A new folder at `path`, under TMPDIR."""

    def __init__(self, prefix: str) -> None:
        self.path = Path(tempfile.mkdtemp(prefix=prefix)).absolute()
        self._janitor: subprocess.Popen[bytes] | None = None
        with contextlib.suppress(OSError):
            self._janitor = subprocess.Popen(
                [*_JANITOR, self.path],
                stdin=subprocess.PIPE,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                start_new_session=True,
            )

    def remove(self) -> None:
        """Remove it now, with all that it holds."""
        shutil.rmtree(self.path, ignore_errors=True)
        if self._janitor is not None:
            self._janitor.communicate(b"\n")
