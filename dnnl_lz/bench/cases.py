"""Choosing benchmark cases: the layers of a suite, in a device's batch, types and layouts."""

from __future__ import annotations

import importlib
import pkgutil
from collections.abc import Callable, Sequence, Set
from fnmatch import fnmatchcase

from . import families
from .operation import Case, Shape
from .suites import DTYPES, FULL_BATCH, LAYOUTS, Layer

__all__ = ["BATCH", "DTYPES", "LAYOUTS", "RANDOM_SUITES", "SUITES", "Case", "select"]

BATCH = {"cpu": 32, "gpu": FULL_BATCH}
_DEFAULT_LAYOUTS = {"cpu": LAYOUTS, "gpu": ("nchw", "nhwc")}
# Unasked, a CPU runs these types only if it has one of their instructions.
_CPU_INSTRUCTIONS = {"bf16": {"avx512_bf16", "amx"}, "int8": {"avx_vnni", "avx512_vnni", "amx"}}

# A family's layers in one suite, or the function that draws them from a seed.
_Part = list[Layer] | Callable[[int], list[Layer]]


def _find_suites() -> dict[str, list[_Part]]:
    names = [module.name for module in pkgutil.iter_modules(families.__path__)]
    modules = [importlib.import_module(f"{families.__name__}.{n}") for n in names if n[0] != "_"]
    placed = [item for module in modules for item in module.LAYERS.items()]
    suites: dict[str, list[_Part]] = {}
    for (section, _), part in sorted(placed, key=lambda item: item[0]):
        suites.setdefault(section.suite, []).append(part)
    return suites


_PARTS = _find_suites()
SUITES = tuple(_PARTS)
RANDOM_SUITES = tuple(suite for suite, parts in _PARTS.items() if any(map(callable, parts)))


def select(
    device_type: str,
    *,
    suite: str = "standard",
    patterns: Sequence[str] = (),
    types: Sequence[str] = (),
    layouts: Sequence[str] = (),
    batch: int | None = None,
    seed: int = 0,
    instructions: Set[str] = frozenset(),
) -> list[Case]:
    """The cases whose label contains any of the glob `patterns`; all, if there are none.

    Types, layouts and batch default to the usual ones of `device_type`, and of a CPU with the
    matrix `instructions`.
    """
    batch = batch or BATCH[device_type]
    # On a small batch, two layers can become one.
    cases = dict.fromkeys(
        Case(layer.name, layer.operation, _scaled(layer, batch), dtype, layout)
        for part in _PARTS[suite]
        for layer in (part(seed) if callable(part) else part)
        if device_type in layer.usual_dtypes
        for dtype in types or _usual_dtypes(layer, device_type, instructions)
        for layout in layouts or _DEFAULT_LAYOUTS[device_type]
        if dtype in layer.dtypes and layout in layer.layouts
    )
    globs = [f"*{pattern}*" for pattern in patterns] or ["*"]
    return [case for case in cases if any(fnmatchcase(case.label, glob) for glob in globs)]


def _usual_dtypes(layer: Layer, device_type: str, instructions: Set[str]) -> list[str]:
    needs = _CPU_INSTRUCTIONS if device_type == "cpu" else {}
    usual = layer.usual_dtypes[device_type]
    return [dtype for dtype in usual if dtype not in needs or needs[dtype] & instructions]


def _scaled(layer: Layer, batch: int) -> Shape:
    """A layer whose own batch is not FULL_BATCH keeps its proportion."""
    return tuple(
        max(extent * batch // FULL_BATCH, 1) if axis == layer.batch_axis else extent
        for axis, extent in enumerate(layer.shape)
    )
