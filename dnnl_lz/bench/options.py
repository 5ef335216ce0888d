"""The options that choose cases, shared by ``dnnl-lz bench`` and the peers' runners."""

from __future__ import annotations

import argparse
import zlib
from collections.abc import Set
from pathlib import Path

from . import cases
from .results import Run

_MAX_BATCH = 1 << 16
_DEFAULT_SUITES = ("standard", "networks")


def add_selection_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "patterns",
        nargs="*",
        metavar="PATTERN",
        help="only cases whose name and shape contain one of these, such as softmax or 'pool*3x3'",
    )
    parser.add_argument(
        "--suite",
        action="append",
        choices=list(cases.SUITES),
        help="standard: LRN, batch norm, pooling, reduction, sum and reorder; networks: the other "
        "primitives; odd: standard with odd extents; matrix: products; convolution; attention; "
        "recurrent; random: the first two on random shapes, and those with -random "
        "likewise; may be repeated (default: the first two)",
    )
    parser.add_argument(
        "--seed", type=_seed, metavar="N", help="draws the shapes of the random suites (default: 0)"
    )
    parser.add_argument(
        "--part",
        type=_part,
        metavar="K/N",
        help="only the Kth of N parts, each a mixed sample of about as many cases",
    )
    parser.add_argument(
        "--dtype",
        action="append",
        choices=cases.DTYPES,
        help="may be repeated (default: f32, and bf16 on a GPU; for products and convolutions, "
        "16-bit floats on a GPU, and on a CPU f32 and the types that it has instructions for)",
    )
    parser.add_argument(
        "--layout",
        action="append",
        choices=cases.LAYOUTS,
        help="may be repeated (default: nchw, nhwc, and nChw16c on a CPU)",
    )
    parser.add_argument(
        "--batch",
        type=_batch,
        metavar="N",
        help="scales every batch by N/256 (default: 256 on a GPU, else 32)",
    )


def add_case_options(parser: argparse.ArgumentParser) -> None:
    """Those that select cases, and those of the file for their results."""
    add_selection_options(parser)
    parser.add_argument(
        "--json", type=Path, metavar="FILE", help="save the results here, after every case"
    )
    parser.add_argument(
        "--update", action="store_true", help="keep the other cases that the --json file holds"
    )
    parser.add_argument(
        "--best",
        action="store_true",
        help="like --update, but also keep an earlier time that is faster; for noisy machines",
    )


def earlier_run(args: argparse.Namespace) -> Run | None:
    """The run that --update or --best adds to, if any. Raises ValueError if it cannot be read."""
    adds = args.update or args.best
    if adds and args.json is None:
        raise ValueError(f"{'--update' if args.update else '--best'} needs --json")
    return Run.load(args.json) if adds and args.json.exists() else None


def chosen_cases(
    args: argparse.Namespace, device_type: str, instructions: Set[str] = frozenset()
) -> list[cases.Case]:
    """The cases that the options choose, for a device with those matrix `instructions`.

    Raises ValueError for a pattern that matches none.
    """
    suites = dict.fromkeys(args.suite or _DEFAULT_SUITES)
    if args.seed is not None and not suites.keys() & cases.RANDOM_SUITES:
        raise ValueError(f"--seed needs --suite {' or '.join(cases.RANDOM_SUITES)}")

    def select(patterns: list[str]) -> list[cases.Case]:
        return [
            case
            for suite in suites
            for case in cases.select(
                device_type,
                suite=suite,
                patterns=patterns,
                types=args.dtype or (),
                layouts=args.layout or (),
                batch=args.batch,
                seed=args.seed or 0,
                instructions=instructions,
            )
        ]

    if not select([]):
        raise ValueError("the suite has no case in the chosen layouts and types")
    for pattern in args.patterns:
        if not select([pattern]):
            names = ", ".join(dict.fromkeys(case.name for case in select([])))
            raise ValueError(f"no case matches {pattern!r}; the names are {names}")
    number, count = args.part or (1, 1)
    # By its label alone, a case is in the same part for every library and choice of patterns.
    part = [c for c in select(args.patterns) if zlib.crc32(c.label.encode()) % count == number - 1]
    if not part:
        raise ValueError(f"part {number}/{count} has none of the chosen cases")
    return part


def _part(text: str) -> tuple[int, int]:
    number, _, count = text.partition("/")
    if not (number.isdecimal() and count.isdecimal() and 1 <= int(number) <= int(count)):
        raise argparse.ArgumentTypeError(f"must be K/N with K from 1 to N; got {text!r}")
    return int(number), int(count)


def _seed(text: str) -> int:
    if not text.isdecimal():
        raise argparse.ArgumentTypeError(f"must be a whole number from 0; got {text!r}")
    return int(text)


def _batch(text: str) -> int:
    if not text.isdecimal() or not 1 <= int(text) <= _MAX_BATCH:
        raise argparse.ArgumentTypeError(f"must be from 1 to {_MAX_BATCH}; got {text!r}")
    return int(text)
