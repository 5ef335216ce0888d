"""Running a Python script or module as this process's `__main__`, with a report at its end."""

from __future__ import annotations

import atexit
import contextlib
import os
import runpy
import signal
import sys
import types
from collections.abc import Callable
from pathlib import Path

from ._common import FAILURE, SUCCESS


def search_first(folder: Path) -> None:
    """Put `folder` where Python would have put it on `sys.path`."""
    if not sys.flags.safe_path:
        sys.path[0] = str(folder)


def run_file(script: Path, source: bytes, command: list[str]) -> None:
    """As ``python script ARGS``."""
    main = _new_main(command)
    main.__file__ = str(script)
    search_first(script.resolve().parent)
    exec(compile(source, script, "exec", dont_inherit=True), vars(main))


def run_module(command: list[str]) -> None:
    """As ``python -m module ARGS``, by the function that the interpreter calls for that."""
    _new_main(["-m", *command[1:]])
    runpy._run_module_as_main(command[0])  # type: ignore[attr-defined]


def run_and_report(main: Callable[[], None], report: Callable[[], bool]) -> int:
    """The exit status of `main`. `report` runs once at the end, and says whether it succeeded."""
    session = _Session(report)
    try:
        main()
    except SystemExit as request:
        session.status = FAILURE if request.code else SUCCESS
        raise
    except KeyboardInterrupt:
        raise
    except BaseException as error:
        # The traceback starts in the script, as it does without the profiler.
        frames = error.__traceback__
        while frames and frames.tb_frame.f_globals is globals():
            frames = frames.tb_next
        sys.excepthook(type(error), error.with_traceback(frames), frames)
    else:
        session.status = SUCCESS
    return session.status


def _new_main(arguments: list[str]) -> types.ModuleType:
    main = sys.modules["__main__"] = types.ModuleType("__main__")
    sys.argv = arguments
    return main


class _Session:
    """Reports at exit, so that the script's threads and exit handlers are covered too."""

    def __init__(self, report: Callable[[], bool]) -> None:
        self.status = FAILURE
        self._report = report
        self._process = os.getpid()
        atexit.register(self._at_exit)
        for number in (signal.SIGTERM, signal.SIGHUP):
            if signal.getsignal(number) == signal.SIG_DFL:
                signal.signal(number, self._on_termination)

    def _at_exit(self) -> None:
        if not self._report_in_parent() and self.status == SUCCESS:
            with contextlib.suppress(OSError, ValueError):
                print(end="", flush=True)
            os._exit(FAILURE)

    def _on_termination(self, number: int, frame: object) -> None:
        signal.signal(number, signal.SIG_DFL)
        try:
            self._report_in_parent()
        finally:
            signal.raise_signal(number)

    def _report_in_parent(self) -> bool:
        return os.getpid() != self._process or self._report()
