"""Profile an unchanged program or Python script, and print a summary on standard error.

The program may be in any language that uses Level Zero. The exit status is its own. Results are
written also when it fails or is interrupted.
"""

from __future__ import annotations

import argparse
import contextlib
import functools
import importlib.util
import os
import shutil
import sys
from collections.abc import Callable
from pathlib import Path

from ..profiler import Profiler
from ..profiler._profiler import DEFAULT_MAX_RECORDS
from ..profiler._traced import TracingProfiler
from . import _compare, _program, _script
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
_LONGEST_FIRST_LINE = 256
_NOTHING_IN_SCRIPT = (
    "No Level Zero call was seen. For a script that makes them through another library than "
    "dnnl_lz, or in forked children, use: dnnl-lz profile python SCRIPT"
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
    path = None if args.is_module else _locate(command[0])
    is_script = path is not None and _is_script(path, command[0])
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
        main = _module(command)
    elif is_script:
        main = functools.partial(_script.run_file, path, _source(path, command[0]), command)
    else:
        return _profile_program(path, command, profile, outputs)
    profile.start()
    os.environ.update(profile.environment)
    return _script.run_and_report(main, lambda: _report(profile, outputs, _NOTHING_IN_SCRIPT))


def _locate(name: str) -> Path:
    """The file of that name, or else the program on PATH."""
    found = name if Path(name).is_file() else shutil.which(name)
    return Path(found or name).absolute()


def _is_script(path: Path, name: str) -> bool:
    """Whether this Python runs it. A command on PATH has its own interpreter, and is a program."""
    if path != Path(name).absolute():
        return False
    if path.suffix == ".py" or path.is_fifo():
        return True
    try:
        with path.open("rb") as file:
            line = file.readline(_LONGEST_FIRST_LINE)
    except OSError:
        return False
    return b"python" in line if line.startswith(b"#!") else b"\0" not in line


def _source(script: Path, name: str) -> bytes:
    try:
        return script.read_bytes()
    except OSError as error:
        raise CommandError(f"cannot read {name}: {error.strerror}") from None


def _module(command: list[str]) -> Callable[[], None]:
    _script.search_first(Path.cwd())
    # Only the outermost package is looked for now, since finding the rest runs the user's code.
    outermost = command[0].partition(".")[0]
    if outermost in ("", "__main__") or importlib.util.find_spec(outermost) is None:
        raise CommandError(f"there is no module named {command[0]!r}")
    return functools.partial(_script.run_module, command)


def _output(path: Path, program: Path | None, is_script: bool) -> tuple[Path, _Export]:
    """The file's place, whatever folder a script moves to, and what writes it."""
    endings = [ending for ending in _FORMATS if path.name.lower().endswith(ending)]
    if not endings:
        raise CommandError(f"cannot tell the format of {path}: use one of {', '.join(_FORMATS)}")
    require_writable(path)
    if program and path.exists() and program.exists() and path.samefile(program):
        raise CommandError(f"cannot write {path}: it is the {'script' if is_script else 'program'}")
    return path.absolute(), _FORMATS[endings[0]]


def _profile_program(
    path: Path, command: list[str], profile: TracingProfiler, outputs: dict[Path, _Export]
) -> int:
    with profile:
        status = _program.run_program(path, command, {**os.environ, **profile.environment})
    is_complete = _report(profile, outputs, _NOTHING_IN_PROGRAM)
    if status < 0:
        _program.end_by_signal(-status)
        return FAILURE
    return status or (SUCCESS if is_complete else FAILURE)


def _report(profile: TracingProfiler, outputs: dict[Path, _Export], if_empty: str) -> bool:
    """Whether every file was written."""
    profile.stop()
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
