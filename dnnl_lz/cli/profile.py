"""Run an unchanged Python script under the profiler, and print a summary on standard error.

The exit status is the script's. Results are written also when the script fails or is interrupted.
"""

from __future__ import annotations

import argparse
import atexit
import contextlib
import os
import signal
import sys
import types
from collections.abc import Callable
from pathlib import Path

from ..profiler import Profiler
from ..profiler._profiler import DEFAULT_MAX_RECORDS
from . import _compare
from ._common import FAILURE, SUCCESS, CommandError, require_writable

_Export = Callable[[Profiler, Path], object]


def _export_summary(profile: Profiler, path: Path) -> None:
    path.write_text(f"{profile.summary(rows=None)}\n", encoding="utf-8")


# The first ending that fits decides.
_FORMATS: dict[str, _Export] = {
    ".html": Profiler.export_html,
    ".records.json": Profiler.export_json,
    ".json": Profiler.export_trace,
    ".csv": Profiler.export_csv,
    ".txt": _export_summary,
}
_SUMMARY_ROWS = 10


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "-o",
        "--output",
        action="append",
        default=[],
        type=Path,
        metavar="FILE",
        help="write a report (.html), a Chrome trace (.json), every item (.records.json, .csv) "
        "or the whole summary (.txt); may be repeated",
    )
    parser.add_argument(
        "--max-records",
        type=int,
        default=DEFAULT_MAX_RECORDS,
        metavar="N",
        help="keep the first N items of each kind (default: %(default)s)",
    )
    parser.add_argument(
        "--copy-gb-per-s",
        type=float,
        metavar="RATE",
        help="the device's copy bandwidth (default: measured after the script)",
    )
    parser.add_argument(
        "--peak-tflop-per-s",
        type=float,
        metavar="RATE",
        help="the device's peak of arithmetic (default: measured for each type that is multiplied)",
    )
    _compare.add_option(parser)
    parser.add_argument(
        "command",
        nargs=argparse.REMAINDER,
        metavar="SCRIPT [ARGS]",
        help="the script, and all that follows is its own",
    )


def run(args: argparse.Namespace) -> int:
    if args.compare:
        return _compare.run(args)
    command = args.command[1:] if args.command[:1] == ["--"] else args.command
    if not command:
        raise CommandError("name a script to run: dnnl-lz profile [-o FILE] script.py ARGS")
    script = Path(command[0]).absolute()
    try:
        source = script.read_bytes()
    except OSError as error:
        raise CommandError(f"cannot read {command[0]}: {error.strerror}") from None
    outputs = dict(_output(path, script) for path in args.output)
    try:
        profile = Profiler(
            max_records=args.max_records,
            copy_gb_per_s=args.copy_gb_per_s,
            peak_tflop_per_s=args.peak_tflop_per_s,
        )
    except ValueError as error:
        raise CommandError(str(error)) from None

    session = _Session(profile, outputs)
    session.begin()
    try:
        session.status = _run_as_main(script, source, command)
    except SystemExit as request:
        session.status = FAILURE if request.code else SUCCESS
        raise
    return session.status


def _output(path: Path, script: Path) -> tuple[Path, _Export]:
    """The file's place, whatever folder the script moves to, and what writes it."""
    endings = [ending for ending in _FORMATS if path.name.lower().endswith(ending)]
    if not endings:
        raise CommandError(f"cannot tell the format of {path}: use one of {', '.join(_FORMATS)}")
    require_writable(path)
    if path.exists() and path.samefile(script):
        raise CommandError(f"cannot write {path}: it is the script")
    return path.absolute(), _FORMATS[endings[0]]


def _run_as_main(script: Path, source: bytes, command: list[str]) -> int:
    main = types.ModuleType("__main__")
    main.__file__ = str(script)
    sys.modules["__main__"] = main
    sys.argv = command
    if not sys.flags.safe_path:
        sys.path[0] = str(script.resolve().parent)
    try:
        exec(compile(source, script, "exec", dont_inherit=True), vars(main))
    except (SystemExit, KeyboardInterrupt):
        raise
    except BaseException as error:
        # The traceback starts in the script, as it does without the profiler.
        frames = error.__traceback__ and error.__traceback__.tb_next
        sys.excepthook(type(error), error.with_traceback(frames), frames)
        return FAILURE
    return SUCCESS


class _Session:
    """Reports at exit, so that the script's threads and exit handlers are covered too."""

    def __init__(self, profile: Profiler, outputs: dict[Path, _Export]) -> None:
        self.status = FAILURE
        self._profile = profile
        self._outputs = outputs
        self._process = os.getpid()

    def begin(self) -> None:
        atexit.register(self._at_exit)
        if signal.getsignal(signal.SIGTERM) == signal.SIG_DFL:
            signal.signal(signal.SIGTERM, self._on_termination)
        self._profile.start()

    def _at_exit(self) -> None:
        if not self._report() and self.status == SUCCESS:
            with contextlib.suppress(OSError, ValueError):
                print(end="", flush=True)
            os._exit(FAILURE)

    def _on_termination(self, number: int, frame: object) -> None:
        signal.signal(number, signal.SIG_DFL)
        try:
            self._report()
        finally:
            signal.raise_signal(number)

    def _report(self) -> bool:
        """Whether every file was written. A forked child leaves that to its parent."""
        if os.getpid() != self._process:
            return True
        self._profile.stop()
        notes, is_complete = [], True
        for path, export in self._outputs.items():
            try:
                export(self._profile, path)
                notes.append(f"Wrote {path}")
            except OSError as error:
                notes.append(f"dnnl-lz: error: cannot write {path}: {error.strerror}")
                is_complete = False
        with contextlib.suppress(OSError, ValueError):
            summary = self._profile.summary(_SUMMARY_ROWS)
            print("", summary, "", *notes, sep="\n", file=sys.__stderr__, flush=True)
        return is_complete
