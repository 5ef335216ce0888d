"""Run an ONNX model on .npy files or random numbers, and show its outputs and its times.

With --check, the exit status is 1 if an output differs from ONNX Runtime's.
"""

from __future__ import annotations

import argparse
import importlib
import importlib.util
import math
import statistics
import sys
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from .._base.tables import Table, align
from ..profiler._text import duration, printable
from . import _feeds
from ._common import FAILURE, SUCCESS, CommandError, add_device_option, open_engine
from ._feeds import Array

if TYPE_CHECKING:
    from ..onnx import Layer

_SLOWEST = 10
_BAR_WIDTH = 30
# Of an output's largest value, by the bytes of its floats.
_TOLERANCES = {4: 1e-3, 2: 2e-2}
# One activation that is quantized the other way at a tie moves thousands in later layers.
_QUANTIZED_TOLERANCE = 5e-2
_QUANTIZERS = ("QuantizeLinear", "QLinearConv", "QLinearMatMul")


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", type=Path, metavar="MODEL", help="an .onnx file")
    # With "*", argparse would take no files after an option.
    inputs = parser.add_argument(
        "inputs",
        nargs="+",
        default=[],
        metavar="[NAME=]FILE",
        help="a .npy file for the input NAME, or for the next one; the others are random",
    )
    inputs.required = False
    parser.add_argument(
        "--size",
        action="append",
        default=[],
        metavar="AXIS=N",
        help="the extent of a named axis of the random inputs (default: as in the files, else 1)",
    )
    parser.add_argument("--runs", type=int, default=10, metavar="N", help="to time (default: 10)")
    parser.add_argument("--check", action="store_true", help="compare with ONNX Runtime")
    parser.add_argument(
        "--tolerance",
        type=float,
        metavar="X",
        help="of --check, as a share of an output's largest value (default: by the type)",
    )
    add_device_option(parser)


def run(args: argparse.Namespace) -> int:
    _require("onnx", "pip install 'dnnl-lz[onnx]'")
    if args.check:
        _require("onnxruntime", "pip install onnxruntime")
    if args.runs < 1 or not 0 <= (args.tolerance or 0) < math.inf:
        raise CommandError("--runs must be at least 1, and --tolerance at least 0")
    if not args.model.is_file():
        raise CommandError(f"there is no file {printable(str(args.model))}")
    try:
        return _run(args)
    except (TypeError, ValueError, IndexError) as error:
        raise CommandError("\n".join(map(printable, str(error).split("\n")))) from None


def _run(args: argparse.Namespace) -> int:
    from .. import onnx

    engine, started = open_engine(args.device), time.perf_counter()
    model = onnx.load(args.model, engine, progress=_show_progress if sys.stderr.isatty() else None)
    feeds, origins = _feeds.make(model.get_inputs(), args.inputs, args.size)
    print(f"Device: {engine.device.name}")
    rows = [[*_described(name, x), origins[name]] for name, x in feeds.items()]
    _print([["input", "type", "shape", "from"], *rows], range(4))

    names = [output.name for output in model.get_outputs()]
    random = [given for given in model.get_inputs() if origins[given.name] == _feeds.RANDOM]
    try:
        outputs = dict(zip(names, model.run(None, feeds), strict=True))
    except ValueError as error:
        axes = {axis for given in random for axis in given.shape or () if isinstance(axis, str)}
        hint = f"\nSet the axes {sorted(axes)} of the random inputs with --size AXIS=N."
        raise ValueError(f"{error}{hint if axes else ''}") from None
    first = time.perf_counter() - started
    rows = [[*_described(name, x), *_extremes(x)] for name, x in outputs.items()]
    _print([["output", "type", "shape", "least", "greatest"], *rows], range(3))

    seconds = []
    for _ in range(args.runs):
        started = time.perf_counter()
        model.run(None, feeds)
        seconds.append(time.perf_counter() - started)
    layers = model.time_layers(feeds, args.runs)
    _print(_slowest(layers), (0, 1, 2))
    print(f"\nLoading and the first run took {duration(1e9 * first)}.")
    median = duration(1e9 * statistics.median(seconds))
    print(f"A run of its {len(layers)} primitives takes {median}, as the median of {args.runs}.")
    if args.check:
        rounds = any(name.endswith(_QUANTIZERS) for name in model.operators)
        usual = _QUANTIZED_TOLERANCE if rounds else None
        if rounds and random:
            print("\nA model that quantizes can be unstable on random inputs. Give it real ones.")
        _check(args.model, feeds, outputs, usual if args.tolerance is None else args.tolerance)
    return SUCCESS


def _require(package: str, advice: str) -> None:
    if importlib.util.find_spec(package) is None:
        raise CommandError(f"this needs the package {package}: {advice}")


def _show_progress(done: int, total: int) -> None:
    bar = "#" * (_BAR_WIDTH * done // max(total, 1))
    line = f"Building kernels [{bar:.<{_BAR_WIDTH}}] {done}/{total}" if done < total else ""
    print(f"\r\x1b[K{line}", end="", file=sys.stderr, flush=True)


def _print(table: Table, left: Sequence[int]) -> None:
    lines = align([list(map(printable, row)) for row in table], left)
    print("", *lines, sep="\n", flush=True)


def _described(name: str, x: Array) -> list[str]:
    return [str(name), x.dtype.name, "x".join(map(str, x.shape)) or "scalar"]


def _extremes(x: Array) -> list[str]:
    return [f"{float(pick(x)):.4g}" if x.size else "" for pick in (np.min, np.max)]


def _slowest(layers: Sequence[Layer]) -> Table:
    total = sum(layer.seconds for layer in layers) or 1
    table = [["slowest layers", "primitive", "implementation", "time", "share"]]
    for *names, seconds in sorted(layers, key=lambda layer: -layer.seconds)[:_SLOWEST]:
        table.append([*names, duration(1e9 * seconds), f"{seconds / total:.0%}"])
    return table


def _check(
    path: Path, feeds: Mapping[str, Array], outputs: Mapping[str, Array], tolerance: float | None
) -> None:
    runtime = importlib.import_module("onnxruntime")
    options = runtime.SessionOptions()
    # Its fusions change the arithmetic of quantized models, and its log would repeat the error.
    options.graph_optimization_level = runtime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.log_severity_level = 4
    try:
        session = runtime.InferenceSession(str(path), options, ["CPUExecutionProvider"])
        expected = session.run(list(outputs), dict(feeds))
    # Its errors have no other base in common.
    except Exception as error:
        reason = printable(str(error))
        raise CommandError(f"ONNX Runtime cannot run the model: {reason}", FAILURE) from None
    table = [["output", "error", "allowed", ""]]
    for (name, ours), theirs in zip(outputs.items(), expected, strict=True):
        usual = 0 if ours.dtype.kind in "biu" else _TOLERANCES[ours.itemsize]
        allowed, distance = usual if tolerance is None else tolerance, _distance(ours, theirs)
        verdict = "ok" if distance <= allowed else "DIFFERS"
        table.append([str(name), f"{distance:.1e}", f"{allowed:.1e}", verdict])
    _print(table, (0, 3))
    if any(row[3] != "ok" for row in table[1:]):
        raise CommandError(f"the outputs differ from ONNX Runtime {runtime.__version__}'s", FAILURE)
    print(f"\nEvery output matches ONNX Runtime {runtime.__version__}.")


def _distance(ours: Array, theirs: Array) -> float:
    """The largest difference over the largest finite value. A NaN on one side only gives NaN."""
    if ours.shape != theirs.shape:
        return math.inf
    differs = (ours != theirs) & ((ours == ours) | (theirs == theirs))
    ours, theirs = ours.astype(np.longdouble), theirs.astype(np.longdouble)
    largest = np.abs(theirs[np.isfinite(theirs)]).max(initial=0) or 1
    return float(np.abs(ours[differs] - theirs[differs]).max(initial=0) / largest)
