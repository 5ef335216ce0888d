"""Running a program so that whoever started this process can hardly tell the two apart."""

from __future__ import annotations

import contextlib
import ctypes
import os
import re
import resource
import signal
import subprocess
from collections import deque
from collections.abc import Iterator, Mapping
from pathlib import Path

from ._common import CommandError

_FROM_KEYBOARD = (signal.SIGINT, signal.SIGQUIT)
_FORWARDED = (*_FROM_KEYBOARD, signal.SIGTERM, signal.SIGHUP, signal.SIGUSR1, signal.SIGUSR2)
_PR_SET_PDEATHSIG = 1
# The place of si_code among the integers of a siginfo_t, and its value for a terminal's keys.
_SI_CODE, _SI_KERNEL = 2, 0x80
_PENDING = re.compile(rb"^ShdPnd:\s*(\w+)", re.MULTILINE)
# Another thread may be given a signal, which does not end this one's wait.
_POLL_NS = 100_000_000

_libc = ctypes.CDLL(None)


def run_program(path: Path, command: list[str], environment: Mapping[str, str]) -> int:
    """The program's exit status, or minus the number of the signal that ended it."""
    prctl, on_child = _libc.prctl, signal.getsignal(signal.SIGCHLD)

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


class _Witness:
    """Tells which signals went to the whole process group, as a signal itself does not say so.

    It is an idle member of the group, in which they stay pending. Use it while they are blocked.
    """

    def __init__(self) -> None:
        self._process: subprocess.Popen[bytes] | None = None
        self._seen = 0
        self._renew()

    def got(self, number: int) -> bool:
        """Whether the signal has come since this was last asked."""
        if self._process is not None:
            with contextlib.suppress(OSError):
                status = Path(f"/proc/{self._process.pid}/status").read_bytes()
                if (found := _PENDING.search(status)) and (pending := int(found[1], 16)):
                    self._seen |= pending
                    self._renew()
        bit = self._seen & 1 << number - 1
        self._seen ^= bit
        return bool(bit)

    def close(self) -> None:
        if self._process is not None:
            with self._process:
                self._process.kill()
            self._process = None

    def _renew(self) -> None:
        self.close()
        with contextlib.suppress(OSError):
            # Its input ends when this process does.
            self._process = subprocess.Popen(
                ["cat"], stdin=subprocess.PIPE, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
            )


class _Relay:
    """Hands signals on to a program, including those that came while it was starting."""

    def __init__(self) -> None:
        self._received: deque[int] = deque()

    def wait_for(self, program: subprocess.Popen[bytes]) -> int:
        awaited = {*_FORWARDED, signal.SIGCHLD}
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, awaited)
        try:
            with contextlib.closing(_Witness()) as witness:
                while (status := program.poll()) is None:
                    number, is_typed = self._next(awaited)
                    if number not in _FORWARDED:
                        continue
                    is_for_group = witness.got(number) or is_typed
                    if not (is_for_group and os.getpgid(program.pid) == os.getpgrp()):
                        program.send_signal(number)
            return status
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)

    def receive(self, number: int, frame: object) -> None:
        self._received.append(number)

    def _next(self, awaited: set[signal.Signals]) -> tuple[int, bool]:
        """A signal or else -1, and whether it is known to be a terminal's key."""
        if self._received:
            return self._received.popleft(), False
        # signal.sigtimedwait returns uninitialized bytes if a stop, as by Ctrl-Z, outlasts it.
        numbers = (ctypes.c_uint64 * 16)(sum(1 << number - 1 for number in awaited))
        info, timeout = (ctypes.c_int * 32)(), (ctypes.c_long * 2)(0, _POLL_NS)
        number = _libc.sigtimedwait(numbers, info, timeout)
        return number, number in _FROM_KEYBOARD and info[_SI_CODE] == _SI_KERNEL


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
