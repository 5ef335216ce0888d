"""Record five primitives in one command list, replay it, check every result and show the times.

The input is an image, a .npy file or, without one, random numbers.
"""

from __future__ import annotations

import argparse
import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from .. import _reference as reference, primitives, ze
from .._base.tables import align
from .._runtime.memory import Memory
from ..bench import report
from ..bench.workload import poisoned
from ..engine import Engine
from . import _input_file
from ._common import FAILURE, SUCCESS, CommandError, add_device_option, open_engine

_RANDOM_SHAPE = (8, 64, 56, 56)
_REPLAYS = 9
_TOLERANCE = 1e-4
_LRN: dict[str, Any] = {"local_size": 5, "alpha": 1.0}
_WINDOW: dict[str, Any] = {"kernel": 3, "strides": 2, "padding": 1}
_EPS = 1e-3

_Formula = Callable[..., reference.Estimates]


@dataclass(frozen=True)
class _Step:
    """`formula` gives the float64 answer for the values of `sources`."""

    name: str
    primitive: primitives.Primitive
    sources: Sequence[Memory]
    dst: Memory
    formula: _Formula

    @property
    def arguments(self) -> dict[str, Any]:
        inputs = {"srcs": self.sources} if len(self.sources) > 1 else {"src": self.sources[0]}
        return {**inputs, "dst": self.dst}


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", nargs="?", type=Path, metavar="FILE", help="an image or .npy file")
    parser.add_argument(
        "--channels",
        choices=("first", "last"),
        help="an array's channel axis (default: last if only that one could hold colours)",
    )
    add_device_option(parser)


def run(args: argparse.Namespace) -> int:
    if args.file is None:
        data = np.random.default_rng(0).random(_RANDOM_SHAPE, np.float32)
        origin = "random numbers"
    else:
        data, found = _input_file.load(args.file, args.channels)
        origin = f"{args.file} ({found})"
    engine = open_engine(args.device)
    src = engine.from_numpy(data)
    print(f"Device: {engine.device.name}")
    print(report.printable(f"Input:  {origin}"))
    print(f"Tensor: {src.desc}", flush=True)

    steps = _network(engine, src)
    replay = _record(engine, steps)
    replay()
    _check(steps)
    # The list holds addresses, not values: a replay computes on whatever the input holds by then.
    src.write(1 - data)
    nanoseconds = np.median([replay() for _ in range(_REPLAYS)], axis=0)
    errors = _check(steps)

    table = [["primitive", "output", "device time", "largest error", "implementation"]]
    for step, time, error in zip(steps, nanoseconds, errors, strict=True):
        shape = "x".join(map(str, step.dst.desc.shape))
        figures = [f"{time / 1e3:.1f} us", f"{error:.1e}"]
        table.append([step.name, shape, *figures, step.primitive.implementation])
    print("", *align(table, left=(0, 1, -1)), "", sep="\n")
    print(f"One command list, replayed {_REPLAYS} times on new input; times are medians.")
    print("Every output matches NumPy in float64.")
    return SUCCESS


def _network(engine: Engine, src: Memory) -> list[_Step]:
    """A residual block without its convolutions."""
    steps: list[_Step] = []
    spatial = tuple(range(2, src.desc.ndim))

    def add(
        name: str, primitive: primitives.Primitive, formula: _Formula, *sources: Memory
    ) -> Memory:
        dst = poisoned(engine, primitive.outputs)["dst"]
        steps.append(_Step(name, primitive, sources, dst, formula))
        return dst

    lrn = primitives.LRNForward(engine, src.desc, **_LRN)
    x = add("LRN", lrn, partial(reference.lrn_forward, **_LRN), src)
    norm = primitives.BatchNormForward(engine, x.desc, eps=_EPS)
    x = add("batch norm", norm, partial(reference.batch_norm_forward, eps=_EPS), x)
    total = primitives.Sum(engine, [x.desc, src.desc])
    x = add("sum", total, lambda *terms: reference.weighted_sum(terms), x, src)
    pool = primitives.PoolingForward(engine, x.desc, "max", **_WINDOW)
    x = add("max pooling", pool, partial(reference.pooling_forward, algorithm="max", **_WINDOW), x)
    mean = primitives.Reduction(engine, x.desc, "mean", axes=spatial)
    add("mean", mean, partial(reference.reduction, algorithm="mean", axes=spatial), x)
    return steps


def _record(engine: Engine, steps: Sequence[_Step]) -> Callable[[], list[float]]:
    """A function that replays all steps and returns each one's nanoseconds on the device."""
    events = ze.EventPool(engine.context, len(steps) + 1, timestamps=True)
    marks = [events.event() for _ in range(len(steps) + 1)]
    with engine.record() as commands:
        commands.append_barrier(signal=marks[0])
        for step, mark in zip(steps, marks[1:], strict=True):
            step.primitive.append(commands, **step.arguments)
            commands.append_barrier(signal=mark)

    def replay() -> list[float]:
        engine.execute(commands)
        engine.synchronize()
        times = [mark.timestamps() for mark in marks]
        for mark in marks:
            mark.reset()
        return [later.ns_since(earlier) for earlier, later in itertools.pairwise(times)]

    return replay


def _check(steps: Sequence[_Step]) -> list[float]:
    """Each step's largest error. Raises CommandError if any is too large."""
    errors = []
    for step in steps:
        expected = step.formula(*(source.numpy() for source in step.sources))["dst"].value
        allowed, actual = _TOLERANCE * (1 + np.abs(expected)), step.dst.numpy()
        try:
            reference.assert_within(actual, reference.Estimate(expected, allowed), step.name)
        except reference.WrongResult as error:
            raise CommandError(str(error), FAILURE) from None
        errors.append(float(np.abs(actual - expected).max()))
    return errors
