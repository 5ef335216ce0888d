"""Profile an unchanged program or Python script, and print a summary on standard error.

The program may be in any language that uses Level Zero. The exit status is its own. Results are
written also when it fails, crashes or is interrupted.
"""

from __future__ import annotations

import argparse
import contextlib
import importlib.machinery
import importlib.util
import os
import sys
from collections.abc import Callable
from pathlib import Path

from ..profiler import Profiler
from ..profiler._profiler import DEFAULT_MAX_RECORDS
from ..profiler._traced import TracingProfiler
from . import _compare, _program, _runnable, _script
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
_SHELL = "/bin/sh"
_NOTHING_IN_SCRIPT = (
    "No Level Zero call was seen. For a script that makes them through another library than "
    "dnnl_lz, use: dnnl-lz profile python SCRIPT"
)
_NOTHING_IN_PROGRAM = (
    "No Level Zero call was seen. They are recorded in dynamically linked programs whose loader, "
    "libze_loader.so.1, finds a driver."
)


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
        help="the device's copy bandwidth (default: measured after the run)",
    )
    parser.add_argument(
        "--peak-tflop-per-s",
        type=float,
        metavar="RATE",
        help="the device's peak of arithmetic (default: measured for each type that is multiplied)",
    )
    _compare.add_option(parser)
    parser.add_argument(
        "-m",
        dest="is_module",
        action="store_true",
        help="PROGRAM names a Python module, as for `python -m`",
    )
    parser.add_argument(
        "command",
        nargs=argparse.REMAINDER,
        metavar="PROGRAM [ARGS]",
        help="the program or script, and all that follows is its own",
    )


def run(args: argparse.Namespace) -> int:
    if args.compare:
        return _compare.run(args)
    command = args.command[1:] if args.command[:1] == ["--"] else args.command
    if not command:
        raise CommandError("name a script or a program: dnnl-lz profile [-o FILE] PROGRAM ARGS")
    path, kind = (None, "script") if args.is_module else _runnable.find(command[0])
    is_script = kind == "script"
    outputs = dict(_output(output, path, is_script) for output in args.output)
    if path and path.name.lower().endswith(tuple(_FORMATS)) and not os.access(path, os.X_OK):
        raise CommandError(f"{command[0]} is no program; is -o or --compare missing before it?")
    try:
        profile = TracingProfiler(
            max_records=args.max_records,
            copy_gb_per_s=args.copy_gb_per_s,
            peak_tflop_per_s=args.peak_tflop_per_s,
        )
    except ValueError as error:
        raise CommandError(str(error)) from None

    if path is None:
        _require_module(command[0])

    with profile:
        if path is None or is_script:
            command = _script.command_line(path, command, profile)
            status = _program.run_program(Path(sys.executable), command, os.environ)
        else:
            if kind == "shell":
                path, command = Path(_SHELL), [_SHELL, str(path), *command[1:]]
            status = _program.run_program(path, command, {**os.environ, **profile.environment})
    is_complete = _report(
        profile, outputs, _NOTHING_IN_SCRIPT if is_script else _NOTHING_IN_PROGRAM
    )
    if status < 0:
        _program.end_by_signal(-status)
        return FAILURE
    return status or (SUCCESS if is_complete else FAILURE)


def _require_module(name: str) -> None:
    # Only the outermost package is looked for now, since finding the rest runs the user's code.
    outermost = name.partition(".")[0]
    here = [] if sys.flags.safe_path else [str(Path.cwd())]
    if outermost in ("", "__main__") or not (
        importlib.machinery.PathFinder.find_spec(outermost, here)
        or importlib.util.find_spec(outermost)
    ):
        raise CommandError(f"there is no module named {name!r}")


def _output(path: Path, program: Path | None, is_script: bool) -> tuple[Path, _Export]:
    """The file's place, and what writes it."""
    endings = [ending for ending in _FORMATS if path.name.lower().endswith(ending)]
    if not endings:
        raise CommandError(f"cannot tell the format of {path}: use one of {', '.join(_FORMATS)}")
    require_writable(path)
    if program and path.exists() and program.exists() and path.samefile(program):
        raise CommandError(f"cannot write {path}: it is the {'script' if is_script else 'program'}")
    return path.absolute(), _FORMATS[endings[0]]


def _report(profile: TracingProfiler, outputs: dict[Path, _Export], if_empty: str) -> bool:
    """Whether every file was written."""
    notes, is_complete = profile.warnings or ([] if profile.calls else [if_empty]), True
    for path, export in outputs.items():
        try:
            export(profile, path)
            notes.append(f"Wrote {path}")
        except OSError as error:
            notes.append(f"dnnl-lz: error: cannot write {path}: {error.strerror}")
            is_complete = False
    # With standard error closed, `print` would mix the report into the program's output.
    if sys.__stderr__ is not None:
        summary = ["", profile.summary(_SUMMARY_ROWS)] if profile.calls or profile.spans else []
        with contextlib.suppress(OSError, ValueError):
            print(*summary, "", *notes, sep="\n", file=sys.__stderr__, flush=True)
    return is_complete
