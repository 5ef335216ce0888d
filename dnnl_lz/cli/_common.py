"""Exit statuses, errors and options that the commands share."""

from __future__ import annotations

import argparse
import os
from pathlib import Path

from ..engine import Engine

SUCCESS = 0
FAILURE = 1
BAD_INPUT = 2
NO_DEVICE = 3


class CommandError(Exception):
    """A problem that the user can fix: printed without a traceback, it ends with `status`."""

    def __init__(self, message: str, status: int = BAD_INPUT) -> None:
        super().__init__(message)
        self.status = status


def add_device_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--device", help="cpu, gpu or gpu:N (default: DNNL_LZ_DEVICE, else a GPU, else the CPU)"
    )


def open_engine(device: str | None) -> Engine:
    """An engine on the device that --device names."""
    try:
        return Engine(device)
    except ValueError as error:
        raise CommandError(str(error)) from None


def require_writable(path: Path) -> None:
    """Refuse at once a file that could not be written after a long run. It is left as it is."""
    if path.is_dir():
        raise CommandError(f"cannot write {path}: it is a folder")
    if not path.exists() and not path.parent.is_dir():
        raise CommandError(f"cannot write {path}: there is no folder {path.parent}")
    if not os.access(path if path.exists() else path.parent, os.W_OK):
        raise CommandError(f"cannot write {path}: permission denied")
