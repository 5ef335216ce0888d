"""Finding drivers and devices: through the system's loader, and the portable driver directly."""

from __future__ import annotations

import ctypes
import functools
import os
import re
import sys
import threading
import warnings
from pathlib import Path

from .._base.checks import choice, shown
from . import _device
from ._core import check_process
from ._device import Device, Driver
from .errors import NoDeviceError, ZeError
from .properties import Fault

# Of NVIDIA's GPUs: the oldest that the package has PTX for.
OLDEST_CAPABILITY = 75

_TYPES = ("gpu", "cpu", "npu", "fpga", "mca", "other")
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


def portable_driver_path() -> Path:
    """The portable driver's shared library, for ZE_ENABLE_ALT_DRIVERS."""
    return Path(__file__).resolve().parent.parent / "libze_dnnl_lz.so"


def usable_cores() -> int:
    """How many threads the host's work may take, by the same limits as the CPU device's."""
    return max(int(ctypes.CDLL(str(portable_driver_path())).dnnlLzGetUsableCores()), 1)


def loader_name() -> str | None:
    """The library to open as the loader, unless DNNL_LZ_LOADER turns that off."""
    name = os.environ.get("DNNL_LZ_LOADER") or _LOADER
    return None if name == "none" else name


def drivers() -> tuple[Driver, ...]:
    """Every driver that has a device, in the order of `devices`.

    The first call starts Level Zero. If there is no driver, `discovery_report` says why.
    """
    return tuple(dict.fromkeys(device.driver for device in devices()))


def devices(type: str | None = None) -> tuple[Device, ...]:
    """Every device, or those of one `type`: discrete GPUs, then integrated ones, then CPUs.

    Among equals, Intel's come first. Asking for "cpu" starts no GPU's driver.
    """
    if type is not None:
        choice("type", type, _TYPES)
    found = (device for driver in _search(type).drivers for device in driver.devices)
    return tuple(sorted((device for device in found if type in (None, device.type)), key=_rank))


def find_device(selector: str | Device | None = None) -> Device:
    """The device that `selector` names: "cpu", "gpu", or the like with an index, as in "gpu:1".

    The default is DNNL_LZ_DEVICE, else the first GPU that the primitives run on, else the CPU.
    Raises NoDeviceError if there is no such device.
    """
    if isinstance(selector, Device):
        return selector
    name = "device"
    if selector is None:
        name, selector = "DNNL_LZ_DEVICE", os.environ.get("DNNL_LZ_DEVICE") or None
    if selector is None:
        return _default_device()
    kind, index = _parse_selector(name, selector)
    matches = devices(kind)
    if index >= len(matches):
        raise _not_found(f"{name} {selector!r} was not found", kind)
    return matches[index]


def selector_of(device: Device) -> str:
    """What names `device` in another process."""
    return f"{device.type}:{devices(device.type).index(device)}"


def obstacle(device: Device) -> str | None:
    """Why the package's kernels cannot run on `device`, if they cannot."""
    if device.type not in ("gpu", "cpu"):
        return "the primitives run on GPUs and CPUs only"
    if device.module.spirv_version is not None:
        return None
    if not device.driver.is_portable:
        return "its driver takes no SPIR-V"
    # The portable driver gives the compute capability as the id.
    has, needs = device.properties.device_id / 10, OLDEST_CAPABILITY / 10
    if has < needs:
        return f"its compute capability is {has}, and the primitives need {needs}"
    return None


def faults() -> tuple[Fault, ...]:
    """The drivers and devices that failed, and the devices that have an obstacle."""
    unfit = [Fault(d.name, d.type, reason) for d in devices() if (reason := obstacle(d))]
    return (*_search(None).faults, *unfit)


def discovery_report() -> str:
    """What the loader and each back end of the portable driver found, and what to install."""
    return _search(None).report()


def _default_device() -> Device:
    device = next((device for device in devices() if not obstacle(device)), None)
    if device is None:
        raise _not_found("no device was found", None)
    if device.type == "cpu" and (lost := [f for f in faults() if f.type in ("gpu", None)]):
        warnings.warn(f"the CPU is used, as {lost[0]}", RuntimeWarning, stacklevel=3)
    return device


def _not_found(wanted: str, kind: str | None) -> NoDeviceError:
    search = _search(kind)
    found = [
        f"Found {device.type}: {device.name}" + (f"; {why}" if (why := obstacle(device)) else "")
        for driver in search.drivers
        for device in driver.devices
    ]
    return NoDeviceError("\n".join([f"{wanted}.", *found, search.report()]))


def _parse_selector(name: str, selector: object) -> tuple[str, int]:
    match = _SELECTOR.fullmatch(selector) if isinstance(selector, str) else None
    if match is None:
        error = ValueError if isinstance(selector, str) else TypeError
        raise error(f"{name} must be 'cpu', 'gpu', 'gpu:N' or a ze.Device; got {shown(selector)}")
    return match[1], int(match[2] or 0)


def _rank(device: Device) -> tuple[int, bool, bool, bool]:
    kind, properties = _TYPES.index(device.type), device.properties
    return kind, bool(obstacle(device)), properties.integrated, properties.vendor_id != _INTEL


def _search(kind: str | None) -> _Search:
    check_process()
    with _lock:
        search = _only_search()
        search.extend(only_cpu=kind == "cpu")
    return search


@functools.cache
def _only_search() -> _Search:
    return _Search()


class _Search:
    """What has been found so far. GPUs wait until they are asked for, as a forked child can use
    none whose driver has started.
    """

    def __init__(self) -> None:
        self.drivers: list[Driver] = []
        self.faults: list[Fault] = []
        self._notes: list[str] = []
        self._portable = _load_portable_driver(self._notes)
        self._has_loader = self._has_cpu = self._has_all = False

    def extend(self, *, only_cpu: bool) -> None:
        if self._has_all or (only_cpu and self._has_cpu):
            return
        listed = os.environ.get("ZE_ENABLE_ALT_DRIVERS")
        # Left to itself, the loader knows no driver of a CPU.
        if not self._has_loader and (listed is not None or not only_cpu):
            self._open_loader(listed)
            self._has_loader = True
        # A user who gives the portable driver to the loader wants its layers to see every call.
        if portable_driver_path().name in (listed or "") or any(
            driver.is_portable and driver.through_loader for driver in self.drivers
        ):
            self._notes.append("portable driver: left to the loader by ZE_ENABLE_ALT_DRIVERS")
            only_cpu = False
        elif self._portable and not only_cpu:
            self._open("portable driver", self._portable, through_loader=False)
        elif self._portable and self._portable.dnnlLzInitCpu() == 0:
            self._add_drivers(self._portable, through_loader=False)
        self._has_cpu, self._has_all = True, not only_cpu

    def report(self) -> str:
        back_ends = []
        if self._portable:
            self._portable.dnnlLzGetBackendReport.restype = ctypes.c_char_p
            back_ends = (
                self._portable.dnnlLzGetBackendReport().decode(errors="replace").splitlines()
            )
        return "\n".join([*self._notes, *map(str, self.faults), *back_ends, _ADVICE])

    def _add_drivers(self, library: ctypes.CDLL, *, through_loader: bool) -> None:
        known = {driver.handle for driver in self.drivers}
        found = _device.open_drivers(library._handle, through_loader, known, self.faults)
        self.drivers = [*self.drivers, *found]

    def _open(self, name: str, library: ctypes.CDLL, *, through_loader: bool) -> None:
        try:
            _device.start(library._handle)
            self._add_drivers(library, through_loader=through_loader)
        except ZeError as error:
            self._notes.append(f"{name}: no device ({error})")
            return
        own = [driver for driver in self.drivers if driver.through_loader == through_loader]
        self._notes.append(f"{name}: {sum(len(driver.devices) for driver in own)} device(s)")

    def _open_loader(self, listed: str | None) -> None:
        if (name := loader_name()) is None:
            self._notes.append("loader: turned off by DNNL_LZ_LOADER")
        elif listed is not None and "" in listed.split(","):
            self._notes.append(
                "loader: not used, as an empty entry in ZE_ENABLE_ALT_DRIVERS may crash it"
            )
        else:
            try:
                loader = ctypes.CDLL(name)
            except OSError as error:
                self._notes.append(f"loader: not installed ({error})")
                return
            self._open("loader", loader, through_loader=True)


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
