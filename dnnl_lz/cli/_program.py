"""Running a program so that whoever started this process can hardly tell the two apart."""

from __future__ import annotations

import contextlib
import ctypes
import os
import resource
import signal
import subprocess
from collections.abc import Iterator, Mapping
from pathlib import Path

from ._common import CommandError

_FROM_KEYBOARD = (signal.SIGINT, signal.SIGQUIT)
_FORWARDED = (*_FROM_KEYBOARD, signal.SIGTERM, signal.SIGHUP, signal.SIGUSR1, signal.SIGUSR2)
_PR_SET_PDEATHSIG = 1


def run_program(path: Path, command: list[str], environment: Mapping[str, str]) -> int:
    """The program's exit status, or minus the number of the signal that ended it."""
    prctl = ctypes.CDLL(None).prctl
    with _held_signals() as relay:
        try:
            program = subprocess.Popen(
                command,
                executable=path,
                env=environment,
                close_fds=False,
                # SIGKILL cannot be handed on, so the kernel does that.
                preexec_fn=lambda: prctl(_PR_SET_PDEATHSIG, ctypes.c_ulong(signal.SIGKILL)),
            )
        except OSError as error:
            raise CommandError(f"cannot run {command[0]}: {error.strerror}") from None
        relay.send_to(program)
        return program.wait()


def end_by_signal(number: int) -> None:
    """End as the program did, though with no core dump of our own."""
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    with contextlib.suppress(OSError):  # SIGKILL has no handler to reset
        signal.signal(number, signal.SIG_DFL)
    signal.raise_signal(number)


class _Relay:
    """Hands signals on to a program, including those that came while it was starting."""

    def __init__(self) -> None:
        self._program: subprocess.Popen[bytes] | None = None
        self._early: list[int] = []

    def send_to(self, program: subprocess.Popen[bytes]) -> None:
        self._program = program
        for number in self._early:
            program.send_signal(number)

    def receive(self, number: int, frame: object) -> None:
        if self._program is None:
            self._early.append(number)
        elif number not in _FROM_KEYBOARD or not _is_in_foreground():
            self._program.send_signal(number)


@contextlib.contextmanager
def _held_signals() -> Iterator[_Relay]:
    relay = _Relay()
    # One that is ignored, as under nohup, must stay so for the program to inherit that.
    numbers = [number for number in _FORWARDED if signal.getsignal(number) != signal.SIG_IGN]
    earlier = {number: signal.signal(number, relay.receive) for number in numbers}
    try:
        yield relay
    finally:
        for number, handler in earlier.items():
            signal.signal(number, handler)


def _is_in_foreground() -> bool:
    """Whether a terminal sends its Ctrl-C to this process's group, which the program is in."""
    # After the name come the state, parent, group, session, terminal and the terminal's group.
    fields = Path("/proc/self/stat").read_bytes().rpartition(b")")[2].split()
    return int(fields[5]) == os.getpgrp()
