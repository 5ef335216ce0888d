"""Check and time the primitives on layers of real networks, as a share of copy bandwidth.

Progress goes to standard error and the table to standard output. The exit status is 1 if any
case fails.
"""

from __future__ import annotations

import argparse
import sys
from collections.abc import Sequence
from pathlib import Path

from ..bench import options, overheads, report
from ..bench.chart import svg_chart
from ..bench.comparison import Comparison, require_same_type
from ..bench.harness import Harness
from ..bench.results import ResultLog, Run
from ._common import (
    FAILURE,
    SUCCESS,
    CommandError,
    add_device_option,
    open_engine,
    require_writable,
)


def configure(parser: argparse.ArgumentParser) -> None:
    add_device_option(parser)
    options.add_case_options(parser)
    parser.add_argument("--chart", type=Path, metavar="FILE", help="draw the results as SVG")
    parser.add_argument(
        "--peer",
        type=Path,
        action="append",
        default=[],
        metavar="FILE",
        help="compare with the JSON of a runner in benchmarks/; may be repeated",
    )
    parser.add_argument(
        "--details",
        action="store_true",
        help="a line for each case, with its bandwidth, scratch memory and implementation",
    )
    parser.add_argument(
        "--scaling", action="store_true", help="also run each case at ten times the size"
    )
    parser.add_argument(
        "--overheads", action="store_true", help="also measure launch and start-up costs"
    )
    parser.add_argument(
        "--load", type=Path, metavar="FILE", help="report on a saved run instead of measuring"
    )


def run(args: argparse.Namespace) -> int:
    _check_files(args)
    peers = [_load(path) for path in args.peer]
    try:
        comparison = Comparison(_saved_run(args) if args.load else _measure(args, peers), peers)
    except ValueError as error:
        raise CommandError(str(error)) from None
    # Files come first, so that a closed pipe loses nothing.
    if args.json:
        comparison.run.save(args.json)
    if args.chart:
        args.chart.write_text(svg_chart(comparison), encoding="utf-8")
    print(report.text_report(comparison, details=args.details or args.scaling))
    return FAILURE if any(result.error for result in comparison.run.results) else SUCCESS


def _check_files(args: argparse.Namespace) -> None:
    taken = [path.resolve() for path in (args.load, *args.peer) if path]
    for path in filter(None, (args.json, args.chart)):
        require_writable(path)
        if path.resolve() in taken:
            raise CommandError(f"{path} is named twice, and would be overwritten")
        taken.append(path.resolve())


def _load(path: Path) -> Run:
    try:
        return Run.load(path)
    except OSError as error:
        raise CommandError(f"cannot read {path}: {error.strerror}") from None
    except ValueError as error:
        raise CommandError(str(error)) from None


def _saved_run(args: argparse.Namespace) -> Run:
    choices = (args.patterns, args.dtype, args.layout, args.batch, args.scaling, args.overheads)
    if any(choices) or args.update or args.best or args.part or args.suite or args.seed is not None:
        raise CommandError("--load reports on a whole saved run; it cannot choose or add cases")
    return _load(args.load)


def _measure(args: argparse.Namespace, peers: Sequence[Run]) -> Run:
    engine = open_engine(args.device)
    require_same_type(engine.device.type, peers)
    cases = options.chosen_cases(args, engine.device.type, engine.target.matrix_instructions)
    earlier = options.earlier_run(args)
    print(f"Preparing {len(cases)} cases on {engine.device.name}", file=sys.stderr, flush=True)
    harness = Harness(engine, cases, scaling=args.scaling)
    measured = harness.describe()
    log = ResultLog(measured, len(cases), args.json, earlier, best=args.best)
    for result in harness.results():
        log.add(result)
    if args.overheads:
        measured.overheads = overheads.measure(engine)
    return measured
