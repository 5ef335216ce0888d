"""Build the kernels: ``python -m tools.kernels.build`` turns spirv/ops/ into spirv/bin/.

It rebuilds a binary only if its preprocessed source or its flags have changed.
"""

from __future__ import annotations

import argparse
import os
import sys
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from fnmatch import fnmatchcase
from pathlib import Path
from typing import TypeVar

from dnnl_lz._kernels.compiler import CompileError

from . import variants
from .recipe import Recipe, require_pinned_clang
from .store import ROOT, Store
from .variants import BuildError, Variant

T = TypeVar("T")
R = TypeVar("R")


def in_parallel(work: Callable[[T], R], items: Iterable[T]) -> list[R]:
    """`work` on each item, on all cores. After a failure no more are started."""
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        return list(pool.map(work, items))


def selected(declared: Sequence[Variant], patterns: Sequence[str]) -> list[Variant]:
    """The variants that match any pattern as KERNEL or KERNEL.VARIANT, or all without patterns."""

    def matches(variant: Variant, pattern: str) -> bool:
        name = f"{variant.kernel}.{variant.name}" if "." in pattern else variant.kernel
        return fnmatchcase(name, pattern)

    for pattern in patterns:
        if not any(matches(variant, pattern) for variant in declared):
            raise BuildError(f"no kernel or variant matches {pattern!r}")
    return [v for v in declared if not patterns or any(matches(v, p) for p in patterns)]


def is_reproduced(store: Store, recipe: Recipe) -> bool:
    """Whether building anew gives the stored binary and contract."""
    variant = recipe.variant
    is_same = recipe.binary() == store.content(variant)
    return is_same and recipe.contract() == store.contract(variant)


def build(root: Path = ROOT, only: Sequence[str] = (), *, force: bool = False) -> list[str]:
    """Brings the binaries under `root` up to date, and returns those that were built."""
    require_pinned_clang()
    store, declared = Store(root), variants.under(root)
    recipes = in_parallel(Recipe, selected(declared, only))
    current = [] if force else [recipe for recipe in recipes if store.has_binary(recipe)]
    outdated = _outdated_by_tools(store, [r for r in current if store.has_contract(r)])
    # Those that this run does not reach must not pass for current later.
    store.invalidate([variant for variant in declared if variant.name in outdated])
    stale = [r for r in recipes if r not in current or r.variant.name in outdated]

    def update(recipe: Recipe) -> None:
        if recipe in stale:
            store.put(recipe, recipe.binary(), recipe.contract())
            print(f"built {recipe.variant.file}", flush=True)
        elif not store.has_contract(recipe):
            store.put(recipe, None, recipe.contract())
        elif not store.has_files(recipe):
            store.put(recipe, None, None)

    # SPIR-V is quick to build, and so shows most mistakes early.
    in_parallel(update, sorted(recipes, key=lambda recipe: bool(recipe.variant.ptx_version)))
    store.keep_only(declared)
    return [recipe.variant.file for recipe in stale]


def _outdated_by_tools(store: Store, current: Sequence[Recipe]) -> set[str]:
    """The variants whose smallest binary now comes out otherwise, though its source is the same."""
    by_size = sorted(current, key=lambda r: -(store.directory / r.variant.file).stat().st_size)
    smallest = {recipe.variant.name: recipe for recipe in by_size}
    verdicts = in_parallel(lambda recipe: is_reproduced(store, recipe), smallest.values())
    return {name for name, is_same in zip(smallest, verdicts, strict=True) if not is_same}


def add_selection(parser: argparse.ArgumentParser) -> None:
    """Adds the option whose value `selected` takes."""
    parser.add_argument(
        "--only",
        nargs="+",
        default=[],
        metavar="KERNEL[.VARIANT]",
        help="patterns such as softmax, 'pooling*.cpu' or '*.sm_80'",
    )


def main() -> None:
    """Builds what is stale."""
    parser = argparse.ArgumentParser(description=__doc__)
    add_selection(parser)
    parser.add_argument("--force", action="store_true", help="build what is current too")
    options = parser.parse_args()
    try:
        print(f"{len(build(only=options.only, force=options.force))} binaries were built")
    except (BuildError, CompileError) as error:
        sys.exit(str(error))


if __name__ == "__main__":
    main()
