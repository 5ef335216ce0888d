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
_SI_KERNEL = 0x80
# Another thread may be given a signal, which does not end this one's wait.
_POLL_SECONDS = 0.1


def run_program(path: Path, command: list[str], environment: Mapping[str, str]) -> int:
    """The program's exit status, or minus the number of the signal that ended it."""
    prctl, on_child = ctypes.CDLL(None).prctl, signal.getsignal(signal.SIGCHLD)

    def prepare() -> None:
        # SIGKILL cannot be handed on, so the kernel does that.
        prctl(_PR_SET_PDEATHSIG, ctypes.c_ulong(signal.SIGKILL))
        signal.signal(signal.SIGCHLD, on_child)

    with _held_signals() as relay:
        try:
            program = subprocess.Popen(
                command,
                executable=path,
                env=_with_given_locale(environment),
                close_fds=False,
                preexec_fn=prepare,
            )
        except OSError as error:
            raise CommandError(f"cannot run {command[0]}: {error.strerror}") from None
        return relay.wait_for(program)


def end_by_signal(number: int) -> None:
    """End as the program did, though with no core dump of our own."""
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    with contextlib.suppress(OSError):  # SIGKILL has no handler to reset
        signal.signal(number, signal.SIG_DFL)
    signal.raise_signal(number)


def _with_given_locale(environment: Mapping[str, str]) -> dict[str, str]:
    """Python changes LC_CTYPE when it starts in the C locale."""
    found = {name: value for name, value in environment.items() if name != "LC_CTYPE"}
    for entry in Path("/proc/self/environ").read_bytes().split(b"\0"):
        if entry.startswith(b"LC_CTYPE="):
            found["LC_CTYPE"] = os.fsdecode(entry.partition(b"=")[2])
    return found


class _Relay:
    """Hands signals on to a program, including those that came while it was starting."""

    def __init__(self) -> None:
        self._program: subprocess.Popen[bytes] | None = None
        self._early: list[int] = []

    def wait_for(self, program: subprocess.Popen[bytes]) -> int:
        awaited = {*_FROM_KEYBOARD, signal.SIGCHLD}
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, awaited)
        try:
            self._program = program
            for number in self._early:
                program.send_signal(number)
            while (status := program.poll()) is None:
                came = signal.sigtimedwait(awaited, _POLL_SECONDS)
                # A terminal sends its keys to the program too. Only a wait tells who sent a signal.
                if came and came.si_signo in _FROM_KEYBOARD and came.si_code != _SI_KERNEL:
                    program.send_signal(came.si_signo)
            return status
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)

    def receive(self, number: int, frame: object) -> None:
        if self._program is None:
            self._early.append(number)
        else:
            self._program.send_signal(number)


@contextlib.contextmanager
def _held_signals() -> Iterator[_Relay]:
    relay = _Relay()
    # One that is ignored, as under nohup, must stay so for the program to inherit that.
    numbers = [number for number in _FORWARDED if signal.getsignal(number) != signal.SIG_IGN]
    earlier = {number: signal.signal(number, relay.receive) for number in numbers}
    # While this one is ignored, the program's status is lost.
    earlier[signal.SIGCHLD] = signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    try:
        yield relay
    finally:
        for number, handler in earlier.items():
            signal.signal(number, handler)
