"""The text of ``dnnl-lz check``, which is meant to be pasted in public."""

from __future__ import annotations

import contextlib
import getpass
import importlib.metadata
import os
import platform
import re
from collections.abc import Sequence
from pathlib import Path

from .. import dtypes, ze
from .._base.tables import align
from .._base.version import __version__
from ..engine import Engine
from .session import Outcome, Pass

# What the names of our variables start with, and those of the drivers and their compilers.
_SETTINGS = (
    "DNNL_LZ_",
    "ZE_",
    "ZEX_",
    "NEO_",
    "NEOReadDebugKeys",
    "IGC_",
    "CL_CONFIG_",
    "POCL_",
    "OCL_ICD_",
    "CUDA_FORCE_",
)
_PATH = re.compile(r"(?<![\w.)\]])(?:~|\.{0,2})/[^\s,:;'\"()]+")
_CODE_FILE = re.compile(r"[^/]+\.(so[.\d]*|spv|ptx|cl)$")
_HEADINGS = ["case", "pass", "tensor", "implementation"]
_ERROR_HEADING = "worst error"
_FAILURE_LINES = 8


def heading(engine: Engine) -> list[str]:
    """The software, the device, its driver and the settings."""
    device, driver, properties = engine.device, engine.device.driver, engine.device.properties
    libraries = [f"{name} {importlib.metadata.version(name)}" for name in ("numpy", "ml_dtypes")]
    identity = f"{properties.vendor_id:04x}:{properties.device_id:04x}"
    # Intel's driver packs its release so.
    release = f"{driver.version >> 24}.{driver.version >> 16 & 0xFF}.{driver.version & 0xFFFF}"
    api = ".".join(map(str, driver.api_version))
    route = "through the loader" if driver.through_loader else "bound directly"
    target = engine.target
    sub_groups = "/".join(map(str, target.sub_group_sizes)) or "any size"
    size = f"{target.compute_units} compute units, sub-groups of {sub_groups}"
    found = [line for line in ze.discovery_report().splitlines() if device.name in line]
    settings = sorted(item for item in os.environ.items() if item[0].startswith(_SETTINGS))
    facts = [
        ["dnnl_lz", ", ".join([__version__, f"Python {platform.python_version()}", *libraries])],
        ["system", platform.platform()],
        ["device", f"{device.name} ({device.type}, {identity})"],
        ["driver", f"{driver.name} {release}, Level Zero {api}, {route}"],
        *(["runtime", anonymous(line)] for line in found if driver.is_portable),
        ["target", f"{target.architecture}, {target.schedule} schedule, {size}"],
        *(["setting", f"{name}={_setting(value)}"] for name, value in settings),
    ]
    return align(facts, left=(0, 1))


class Table:
    """A line for each of `passes`, in two parts: one before the pass runs, and one after."""

    def __init__(self, passes: Sequence[Pass]) -> None:
        rows = [_HEADINGS, *map(_cells, passes)]
        self._widths = [max(map(len, column)) for column in zip(*rows, strict=True)]

    def headings(self) -> str:
        return self._padded(_HEADINGS) + _ERROR_HEADING

    def start(self, item: Pass) -> str:
        return self._padded(_cells(item))

    def end(self, outcome: Outcome) -> str:
        error = "-" if outcome.error is None else f"{outcome.error:.1e}"
        return f"{error:>{len(_ERROR_HEADING)}}  {'FAILED' if outcome.failure else 'ok'}"

    def _padded(self, cells: Sequence[str]) -> str:
        return "".join(cell.ljust(n + 2) for cell, n in zip(cells, self._widths, strict=True))


def failure(item: Pass, text: str) -> list[str]:
    """What went wrong in `item`, and in which kernels."""
    name, direction, tensor, _ = _cells(item)
    launches = item.primitive.plan.launches if item.primitive else ()
    kernels = ", ".join(dict.fromkeys(launch.kernel for launch in launches))
    title = f"{name}, {direction}" + (f", {tensor} (kernels: {kernels})" if kernels else "")
    return [title, *(f"  {line}" for line in anonymous(text).splitlines()[:_FAILURE_LINES])]


def anonymous(text: str) -> str:
    """`text` without its paths and the user's name. Libraries and kernels keep their file names."""
    with contextlib.suppress(RuntimeError):
        # First, since it may hold spaces.
        if (home := Path.home()).name:
            text = text.replace(str(home), "~")
    text = _PATH.sub(lambda match: _file_name(match[0]), text)
    with contextlib.suppress(KeyError, OSError):
        text = re.sub(rf"\b{re.escape(getpass.getuser())}\b", "<user>", text)
    return text


def _setting(value: str) -> str:
    """A value may list paths, and any of them may be relative or hold spaces."""
    parts = re.split(r"([,:])", value)
    return anonymous("".join(_file_name(part) if "/" in part else part for part in parts))


def _file_name(path: str) -> str:
    match = _CODE_FILE.search(path)
    return match[0] if match else "<path>"


def _cells(item: Pass) -> list[str]:
    direction = "backward" if item.is_backward else "forward"
    if item.primitive is None:
        return [item.case.name, direction, "-", "-"]
    first = next(iter(item.primitive.inputs.values()))
    desc = first[0] if isinstance(first, tuple) else first
    desc = item.primitive.outputs.get("diff_src", desc)
    tensor = f"{dtypes.short_name(desc.dtype)} {desc.layout} {'x'.join(map(str, desc.shape))}"
    return [item.case.name, direction, tensor, item.primitive.implementation]
