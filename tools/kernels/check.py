"""Check the shipped binaries: ``python -m tools.kernels.check``.

All must be current, and spirv-val must accept all SPIR-V. Each must come out the same when it is
built again. NVIDIA's assembler must take the PTX, for Blackwell too, and Intel's offline compiler
the GPUs' SPIR-V, of which the specializations that the benchmarks need must not spill registers.
This needs no device.
"""

from __future__ import annotations

import argparse
import math
import random
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import NamedTuple

from dnnl_lz._kernels import manifest
from dnnl_lz._kernels.compiler import CompileError
from dnnl_lz._kernels.target import Target
from dnnl_lz.bench import cases, workload

from . import build, history, outside, ptx_tools, spirv_tools, variants
from .outside import Failure
from .recipe import Recipe, require_pinned_clang
from .store import ROOT, Store
from .variants import BuildError

# Where spills are refused, with the sub-slices of an Arc A770 and of one tile of a Max 1550.
COMPUTE_UNITS = {"dg2": 32, "pvc": 64}

_DEFAULT_SUITES = ("standard", "networks")
# With --changed, the unchanged binaries that are rebuilt, and their specializations that are built.
_SAMPLED_BINARIES = 8
_SAMPLED_SPECIALIZATIONS = 20
# The part of --seconds in which spills are looked for.
_SPILL_SHARE = 0.25


class Check(NamedTuple):
    """`run` raises Failure if something is wrong with `subject`."""

    subject: str
    run: Callable[[], object]


def _require_current(store: Store, recipe: Recipe) -> None:
    if not (store.has_binary(recipe) and store.has_contract(recipe) and store.has_files(recipe)):
        raise Failure("it is out of date; run `make kernels`")
    if not recipe.variant.ptx_version:
        spirv_tools.validate(store.directory / recipe.variant.file)


def _require_sound(store: Store, recipe: Recipe) -> None:
    variant = recipe.variant
    code = store.content(variant)
    if code is None or not build.is_reproduced(store, recipe):
        raise Failure("building it again gives something else; run `make kernels ARGS=--force`")
    if variant.ptx_version:
        for architecture in ptx_tools.architectures(variant.architecture):
            ptx_tools.assemble(code, architecture)
    # Those for XMX need a newer compiler, and get it in `make check-intel`.
    elif variant.schedule == "gpu" and variant.architecture != "xe":
        for device in spirv_tools.DEVICES:
            spirv_tools.build(code, device)


def _spill_checks(device: str, selected: Sequence[cases.Case]) -> Iterator[tuple[str, Check]]:
    """One check for each distinct specialization that the cases need, with its binary's name."""
    target = Target.named("xe", COMPUTE_UNITS[device])

    def require_no_spill(binary: manifest.Binary, constants: dict[int, int]) -> None:
        code = spirv_tools.specialized(binary.path.read_bytes(), constants)
        spirv_tools.require_no_spill(code, device)

    seen = set()
    for case in selected:
        for primitive in filter(None, workload.build(target, case)):
            for launch in primitive.plan.launches:
                binary = manifest.binary(launch.kernel, target, launch.wide)
                name, constants = binary.path.name, dict(sorted(launch.constants.items()))
                if (name, *constants.items()) not in seen:
                    seen.add((name, *constants.items()))
                    subject = f"{name} on {device} for {case.label} {case.variant}, {constants}"
                    yield name, Check(subject, partial(require_no_spill, binary, constants))


def _run(title: str, checks: Sequence[Check], deadline: float = math.inf) -> bool:
    """Whether no check fails. None starts after `deadline`."""

    def outcome(check: Check) -> bool | None:
        if time.monotonic() > deadline:
            return None
        try:
            check.run()
        except (Failure, BuildError, CompileError) as failure:
            print(f"{check.subject}: {failure}", flush=True)
            return False
        return True

    outcomes = build.in_parallel(outcome, checks)
    late = f"; there was no time for {outcomes.count(None)}" if None in outcomes else ""
    print(f"{title}: {outcomes.count(True)} of {len(checks)} passed{late}", flush=True)
    return False not in outcomes


def _check(options: argparse.Namespace) -> bool:
    started, store = time.monotonic(), Store()
    require_pinned_clang()
    recipes = build.in_parallel(Recipe, build.selected(variants.under(ROOT), options.only))
    current = [Check(r.variant.file, partial(_require_current, store, r)) for r in recipes]
    if not _run("current and valid", current):
        return False
    names = {recipe.variant.file for recipe in recipes}
    wanted = names & history.changed(store) if options.changed else names
    # Each commit has its own order, so that what one run leaves out a later one takes.
    shuffler = random.Random(history.head(store.directory))

    def chosen(checks: list[tuple[str, Check]], sampled: int) -> list[Check]:
        shuffler.shuffle(checks)
        others = [check for name, check in checks if name in names - wanted]
        return [check for name, check in checks if name in wanted] + others[:sampled]

    suites = options.suite or _DEFAULT_SUITES
    selected = [case for suite in suites for case in cases.select("gpu", suite=suite)]
    spills = [check for device in COMPUTE_UNITS for check in _spill_checks(device, selected)]
    checks = [Check("a kernel that must spill", spirv_tools.require_visible_spill)]
    checks += chosen(spills, _SAMPLED_SPECIALIZATIONS)
    passes = _run("without spills", checks, time.monotonic() + options.seconds * _SPILL_SHARE)

    sound = [Check(r.variant.file, partial(_require_sound, store, r)) for r in recipes]
    checks = chosen([(check.subject, check) for check in sound], _SAMPLED_BINARIES)
    return _run("rebuilt and assembled", checks, started + options.seconds) and passes


def main() -> None:
    """Runs the checks, and prints those that fail."""
    parser = argparse.ArgumentParser(description=__doc__)
    build.add_selection(parser)
    parser.add_argument(
        "--changed", action="store_true", help="only what git shows to have changed, and a sample"
    )
    parser.add_argument("--seconds", type=float, default=math.inf, help="start nothing after this")
    parser.add_argument(
        "--suite", action="append", choices=list(cases.SUITES), help="where to look for spills"
    )
    options = parser.parse_args()
    if absent := outside.missing():
        sys.exit("\n".join(absent))
    try:
        sys.exit(not _check(options))
    except (BuildError, CompileError) as error:
        sys.exit(str(error))


if __name__ == "__main__":
    main()
