"""Finding drivers and devices: through the system's loader, and the portable driver directly."""

from __future__ import annotations

import ctypes
import functools
import os
import re
import sys
import threading
from pathlib import Path
from typing import NamedTuple

from .._base.checks import shown
from ._core import check_process
from ._device import Device, Driver, open_drivers
from .errors import NoDeviceError, ZeError

_LOADER = "libze_loader.so.1"
_CPU_RUNTIME = "libintelocl.so"
_INTEL = 0x8086
_SELECTOR = re.compile(r"(cpu|gpu)(?::([0-9]{1,9}))?")
_ADVICE = """\
For the CPU: pip install 'dnnl-lz[cpu]' on x86-64, or any OpenCL runtime that takes SPIR-V.
For an NVIDIA GPU: install NVIDIA's driver, which has libcuda.so.1.
For an Intel GPU: install the Level Zero loader and Intel's compute runtime, and get access to \
/dev/dri/renderD* (the group 'render')."""

_lock = threading.Lock()


class _Findings(NamedTuple):
    drivers: tuple[Driver, ...]
    notes: tuple[str, ...]


def portable_driver_path() -> Path:
    """The portable driver's shared library, for ZE_ENABLE_ALT_DRIVERS."""
    return Path(__file__).resolve().parent.parent / "libze_dnnl_lz.so"


def drivers() -> tuple[Driver, ...]:
    """Every driver that has a device: Intel's GPUs first, then other GPUs, then CPUs.

    The first call starts Level Zero. If there is no driver, `discovery_report` says why.
    """
    return _findings().drivers


def devices() -> tuple[Device, ...]:
    """Every device of every driver: Intel's GPUs first, then other GPUs, then CPUs."""
    return tuple(sorted((device for driver in drivers() for device in driver.devices), key=_rank))


def find_device(selector: str | Device | None = None) -> Device:
    """The device that `selector` names: "cpu", "gpu", or the like with an index, as in "gpu:1".

    The default is DNNL_LZ_DEVICE, else the first GPU, else the CPU. Raises NoDeviceError if there
    is no such device.
    """
    if isinstance(selector, Device):
        return selector
    name = "device"
    if selector is None:
        name, selector = "DNNL_LZ_DEVICE", os.environ.get("DNNL_LZ_DEVICE") or None
    types, index = (("gpu", "cpu"), 0) if selector is None else _parse_selector(name, selector)
    matches = [device for device in devices() if device.type in types]
    if index < len(matches):
        return matches[index]
    wanted = "no device was found" if selector is None else f"{name} {selector!r} was not found"
    found = "".join(f"Found {device.type}: {device.name}\n" for device in devices())
    raise NoDeviceError(f"{wanted}.\n{found}{discovery_report()}")


def discovery_report() -> str:
    """What the loader and each back end of the portable driver found, and what to install."""
    return "\n".join((*_findings().notes, _ADVICE))


def _parse_selector(name: str, selector: object) -> tuple[tuple[str, ...], int]:
    match = _SELECTOR.fullmatch(selector) if isinstance(selector, str) else None
    if match is None:
        error = ValueError if isinstance(selector, str) else TypeError
        raise error(f"{name} must be 'cpu', 'gpu', 'gpu:N' or a ze.Device; got {shown(selector)}")
    return (match[1],), int(match[2] or 0)


def _rank(device: Device) -> int:
    if device.type == "gpu":
        return 0 if device.properties.vendor_id == _INTEL else 1
    return 2 if device.type == "cpu" else 3


def _findings() -> _Findings:
    check_process()
    with _lock:
        return _discover()


@functools.cache
def _discover() -> _Findings:
    notes: list[str] = []
    portable = _load_portable_driver(notes)
    found = _open_loader(notes)
    # A user who gives the portable driver to the loader wants its layers to see every call.
    listed = portable_driver_path().name in os.environ.get("ZE_ENABLE_ALT_DRIVERS", "")
    if listed or any(driver.is_portable for driver in found):
        notes.append("portable driver: left to the loader by ZE_ENABLE_ALT_DRIVERS")
    elif portable is not None:
        found += _open("portable driver", portable, notes, through_loader=False)
    if portable is not None:
        portable.dnnlLzGetBackendReport.restype = ctypes.c_char_p
        notes += portable.dnnlLzGetBackendReport().decode(errors="replace").splitlines()
    usable = [driver for driver in found if driver.devices]
    usable.sort(key=lambda driver: min(map(_rank, driver.devices)))
    return _Findings(tuple(usable), tuple(notes))


def _open(
    name: str, library: ctypes.CDLL, notes: list[str], *, through_loader: bool
) -> list[Driver]:
    try:
        found = open_drivers(library._handle, through_loader)
    except ZeError as error:
        notes.append(f"{name}: no device ({error})")
        return []
    notes.append(f"{name}: {sum(len(driver.devices) for driver in found)} device(s)")
    return found


def _open_loader(notes: list[str]) -> list[Driver]:
    name = os.environ.get("DNNL_LZ_LOADER") or _LOADER
    if name == "none":
        notes.append("loader: turned off by DNNL_LZ_LOADER")
        return []
    if "" in os.environ.get("ZE_ENABLE_ALT_DRIVERS", "unset").split(","):
        notes.append("loader: not used, as an empty entry in ZE_ENABLE_ALT_DRIVERS may crash it")
        return []
    try:
        loader = ctypes.CDLL(name)
    except OSError as error:
        notes.append(f"loader: not installed ({error})")
        return []
    return _open("loader", loader, notes, through_loader=True)


def _load_portable_driver(notes: list[str]) -> ctypes.CDLL | None:
    try:
        library = ctypes.CDLL(str(portable_driver_path()))
    except OSError as error:
        notes.append(f"portable driver: cannot be loaded ({error})")
        return None
    if runtime := _find_cpu_runtime():
        library.dnnlLzSetOpenCLRuntime(os.fsencode(runtime))
    return library


def _find_cpu_runtime() -> Path | None:
    """The library that the extra `cpu` installs, whose own .icd file names a wrong path."""
    usual = Path(sys.prefix, "lib", _CPU_RUNTIME)
    if usual.exists():
        return usual
    from importlib import metadata  # Slow to import, and seldom needed.

    try:
        files = metadata.files("intel-opencl-rt") or []
    except metadata.PackageNotFoundError:
        return None
    return next((Path(file.locate()) for file in files if file.name == _CPU_RUNTIME), None)
