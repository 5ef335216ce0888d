"""The matrix instructions of a device: those that it has, and those that its compiler reaches."""

from __future__ import annotations

import contextlib
import ctypes
import functools
import os
import sys
from pathlib import Path
from typing import NamedTuple

from .. import ze
from .._base import checks
from ..ze.discovery import selector_of
from .disk_cache import DiskCache, compiler_identity

# By the flags that Linux lists for them. Those of 512 bits also need the runtime to use that width.
_X86 = {
    "avx2": {"avx2"},
    "avx_vnni": {"avx_vnni"},
    "avx512": {"avx512f"},
    "avx512_vnni": {"avx512_vnni"},
    "avx512_bf16": {"avx512_bf16"},
    "amx": {"amx_tile", "amx_bf16", "amx_int8"},
}
NAMES = (*_X86, "xmx8", "xmx16", "mma", "wgmma")
# The portable driver's extension that wgmma needs.
TENSOR_MAPS = "DNNL_LZ_tensor_maps"

_EMULATED = tuple(name for name in NAMES if name != "wgmma")
_WIDE_LANES = 16
_SECONDS = 120
_CHILD = f"import sys; sys.path[:] = sys.argv[3:]; from {__package__}.probe import main; main()"
_PROBE_CODE = Path(__file__).parents[1] / "spirv" / "bin" / "matmul_probe.cpu.spv"
_ARCH_PRCTL, _REQUEST_PERMISSION, _TILE_DATA = 158, 0x1023, 18


def of(device: ze.Device, schedule: str) -> frozenset[str]:
    """What `device` has for `schedule`, apart from what an NVIDIA architecture implies."""
    if device.type == "gpu":
        return frozenset([f"xmx{device.properties.simd_width}"] if device.module.dpas else [])
    if schedule != "cpu":
        return frozenset()
    is_wide = device.properties.simd_width >= _WIDE_LANES
    return frozenset(
        name
        for name, flags in _X86.items()
        if flags <= _cpu_flags() and (is_wide or not name.startswith("avx512"))
    )


def chosen(device: ze.Device, own: frozenset[str]) -> frozenset[str]:
    """Those that DNNL_LZ_MATRIX names, or else the device's `own`."""
    if not (listed := os.environ.get("DNNL_LZ_MATRIX")):
        return own
    allowed = ("none", *(_EMULATED if device.type == "cpu" else sorted(own)))
    names = {checks.choice("DNNL_LZ_MATRIX", name.strip(), allowed) for name in listed.split(",")}
    return frozenset(names - {"none"})


def permit(instruction: str) -> bool:
    """Asks Linux for the registers of AMX, which a process does not get otherwise."""
    if instruction != "amx":
        return True
    words = map(ctypes.c_long, (_ARCH_PRCTL, _REQUEST_PERMISSION, _TILE_DATA))
    return bool(ctypes.CDLL(None).syscall(*words) == 0)


class Probe(NamedTuple):
    """Tries a CPU's instructions, in a child process: a compiler that lacks one may abort."""

    selector: str
    identity: str

    @classmethod
    def of(cls, device: ze.Device) -> Probe:
        """The probe of `device`, which has tried nothing yet."""
        return cls(selector_of(device), repr(compiler_identity(device)))

    def confirms(self, instruction: str) -> bool:
        """Whether kernels with `instruction` build here, and give right sums."""
        return instruction == "avx512" or _confirms(self, instruction)


@functools.cache
def _confirms(probe: Probe, instruction: str) -> bool:
    import subprocess  # Slow to import, and needed once for each runtime.

    key = (
        repr((probe.identity, sorted(_cpu_flags()), instruction)).encode()
        + _PROBE_CODE.read_bytes()
    )
    disk = DiskCache.from_environment()
    verdict = disk.load(key) if disk else None
    if verdict is None:
        command = [sys.executable, "-c", _CHILD, probe.selector, instruction, *map(str, sys.path)]
        with contextlib.suppress(OSError, subprocess.TimeoutExpired):
            done = subprocess.run(command, capture_output=True, timeout=_SECONDS, check=False)
            # A child that never got to try says nothing about the runtime.
            if b"trying" in done.stdout:
                verdict = b"yes" if b"works" in done.stdout else b"no"
        if disk and verdict:
            disk.store(key, verdict)
    return verdict == b"yes" and permit(instruction)


def is_intel_cpu() -> bool:
    """Whether Intel made this CPU. Its OpenCL runtime says so of every one."""
    return "GenuineIntel" in _cpu_words("vendor_id")


def _cpu_flags() -> frozenset[str]:
    return _cpu_words("flags")


@functools.cache
def _cpu_words(key: str) -> frozenset[str]:
    with contextlib.suppress(OSError), Path("/proc/cpuinfo").open(encoding="latin-1") as lines:
        return frozenset(next((line for line in lines if line.startswith(key)), "").split())
    return frozenset()
