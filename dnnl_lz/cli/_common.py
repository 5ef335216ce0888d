"""Exit statuses, errors and options that the commands share."""

from __future__ import annotations

SUCCESS = 0
FAILURE = 1
BAD_INPUT = 2
NO_DEVICE = 3


class CommandError(Exception):
    """A problem that the user can fix: printed without a traceback, it ends with `status`."""

    def __init__(self, message: str, status: int = BAD_INPUT) -> None:
        super().__init__(message)
        self.status = status
