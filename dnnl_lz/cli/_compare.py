"""``dnnl-lz profile --compare``: two saved runs, side by side."""

from __future__ import annotations

import argparse
import sys
from pathlib import Path

from ..profiler import _saved
from ..profiler._comparison import compare
from ..profiler._text import printable
from ._common import SUCCESS, CommandError


def add_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--compare",
        nargs=2,
        type=Path,
        metavar=("BEFORE", "AFTER"),
        help="run nothing, and show what got slower between two runs that were saved as JSON",
    )


def run(args: argparse.Namespace) -> int:
    if args.command or args.output:
        raise CommandError("--compare takes two saved runs, and neither a program nor -o")
    report, encoding = compare(*map(_load, args.compare)), sys.stdout.encoding or "utf-8"
    print(report.encode(encoding, "backslashreplace").decode(encoding))
    return SUCCESS


def _load(path: Path) -> _saved.Run:
    try:
        return _saved.load(path)
    except (OSError, ValueError) as error:
        reason = error.strerror if isinstance(error, OSError) else error
        raise CommandError(printable(f"cannot read {path}: {reason}")) from None
