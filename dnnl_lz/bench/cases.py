"""Choosing benchmark cases: the layers of a suite, in a device's batch, types and layouts."""

from __future__ import annotations

import importlib
import pkgutil
from collections.abc import Sequence
from fnmatch import fnmatchcase

from . import families
from .operation import Case, Shape
from .suites import DTYPES, FULL_BATCH, LAYOUTS, Layer

__all__ = ["BATCH", "DTYPES", "LAYOUTS", "SUITES", "Case", "select"]

BATCH = {"cpu": 32, "gpu": FULL_BATCH}
_DEFAULT_DTYPES = {"cpu": ("f32",), "gpu": ("f32", "bf16")}
_DEFAULT_LAYOUTS = {"cpu": LAYOUTS, "gpu": ("nchw", "nhwc")}


def _find_suites() -> dict[str, list[Layer]]:
    names = [module.name for module in pkgutil.iter_modules(families.__path__)]
    modules = [importlib.import_module(f"{families.__name__}.{n}") for n in names if n[0] != "_"]
    placed = [item for module in modules for item in module.LAYERS.items()]
    suites: dict[str, list[Layer]] = {}
    for (section, _), layers in sorted(placed, key=lambda item: item[0]):
        suites.setdefault(section.suite, []).extend(layers)
    return suites


SUITES = _find_suites()


def select(
    device_type: str,
    *,
    suite: str = "standard",
    patterns: Sequence[str] = (),
    types: Sequence[str] = (),
    layouts: Sequence[str] = (),
    batch: int | None = None,
) -> list[Case]:
    """The cases whose label contains any of the glob `patterns`; all, if there are none.

    Types, layouts and batch default to the usual ones of `device_type`.
    """
    batch = batch or BATCH[device_type]
    cases = [
        Case(layer.name, layer.operation, _scaled(layer.shape, batch), dtype, layout)
        for layer in SUITES[suite]
        for dtype in dict.fromkeys(types or _DEFAULT_DTYPES[device_type])
        for layout in dict.fromkeys(layouts or _DEFAULT_LAYOUTS[device_type])
        if dtype in layer.dtypes and layout in layer.layouts
    ]
    globs = [f"*{pattern}*" for pattern in patterns] or ["*"]
    return [case for case in cases if any(fnmatchcase(case.label, glob) for glob in globs)]


def _scaled(shape: Shape, batch: int) -> Shape:
    """A layer whose own batch is not FULL_BATCH keeps its proportion."""
    return (max(shape[0] * batch // FULL_BATCH, 1), *shape[1:])
