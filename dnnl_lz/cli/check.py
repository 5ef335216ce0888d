"""Run every primitive, forward and backward, and compare each result with NumPy in float64.

The report names no paths or users, so that it can be pasted into a bug report. The exit status is
1 if any case fails.
"""

from __future__ import annotations

import argparse
import sys
import time

from .._check import report
from .._check.cases import CASES, Case
from .._check.session import Session
from ._common import FAILURE, SUCCESS, CommandError, add_device_option, open_engine


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "words", nargs="*", metavar="WORD", help="only the cases whose name contains one of these"
    )
    add_device_option(parser)


def run(args: argparse.Namespace) -> int:
    started, cases = time.monotonic(), _chosen(args.words)
    engine = open_engine(args.device)
    print(*report.heading(engine), "", sep="\n", flush=True)
    session = Session(engine, cases)
    print("Compiling kernels, which can take a minute...", file=sys.stderr, flush=True)
    session.compile()

    passes = list(session.passes())
    table, failures = report.Table(passes), []
    print(table.headings())
    for item in passes:
        # If a kernel hangs or ends the process, the unfinished line names it.
        print(table.start(item), end="", flush=True)
        outcome = item.run()
        print(table.end(outcome), flush=True)
        if outcome.failure:
            failures.append(report.failure(item, outcome.failure))

    for lines in failures:
        print("", *lines, sep="\n")
    passed, seconds = len(passes) - len(failures), time.monotonic() - started
    print(f"\n{passed} passed and {len(failures)} failed, in {seconds:.0f} s.")
    return FAILURE if failures else SUCCESS


def _chosen(words: list[str]) -> list[Case]:
    def matches(word: str) -> list[Case]:
        return [case for case in CASES if word.lower() in case.name.lower()]

    for word in words:
        if not matches(word):
            names = "; ".join(dict.fromkeys(case.name for case in CASES))
            raise CommandError(f"no case matches {word!r}; the names are: {names}")
    return [case for case in CASES if not words or any(case in matches(word) for word in words)]
