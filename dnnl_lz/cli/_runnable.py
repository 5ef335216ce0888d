"""What the name that is given to `dnnl-lz profile` stands for."""

from __future__ import annotations

import os
import shutil
from pathlib import Path
from typing import Literal, NamedTuple

from ._common import CommandError

_HEAD_BYTES = 512


class Runnable(NamedTuple):
    """A "script" is Python, and a "shell" script has no `#!`, so the system would not run it."""

    path: Path
    kind: Literal["script", "shell", "program"]


def find(name: str) -> Runnable:
    """A bare name means a command on PATH, as in a shell, unless it is a .py file's here."""
    here = Path(name).absolute()
    if here.is_fifo():
        return Runnable(here, "script")
    on_path = None if "/" in name else shutil.which(name)
    if on_path and not (here.suffix == ".py" and here.is_file()):
        return _program(Path(on_path).absolute())
    if here.suffix == ".py":
        try:
            here.open("rb").close()
        except OSError as error:
            raise CommandError(f"cannot read {name}: {error.strerror}") from None
        return Runnable(here, "script")
    return Runnable(here, "script") if _is_python(here) else _program(here)


def _is_python(path: Path) -> bool:
    if (text := _text_at_start(path)) is None:
        return False
    if text.startswith(b"#!"):
        return b"python" in text.partition(b"\n")[0]
    return path.suffix != ".sh" and not os.access(path, os.X_OK)


def _program(path: Path) -> Runnable:
    text = _text_at_start(path) if os.access(path, os.X_OK) else None
    return Runnable(path, "program" if text is None or text.startswith(b"#!") else "shell")


def _text_at_start(path: Path) -> bytes | None:
    try:
        with path.open("rb") as file:
            head = file.read(_HEAD_BYTES)
    except OSError:
        return None
    return None if b"\0" in head else head
