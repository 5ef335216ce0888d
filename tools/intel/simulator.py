"""Run Python on Intel's driver: ``python -m tools.intel.simulator DEVICE ARGUMENT...``.

The driver builds modules and checks calls as it does for a real DEVICE, but no kernel computes, no
copy moves anything, and the device's clock stands still.
"""

from __future__ import annotations

import argparse
import hashlib
import os
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

from . import packages

# Slices, sub-slices in each, and execution units in each of those.
DEVICES = {"dg2": "8x4x16", "pvc": "4x16x8", "bmg": "5x4x8", "mtl-h": "2x4x16", "lnl-m": "2x4x8"}
_SYSTEM_LIBRARIES = ("/usr/local/lib", "/usr/lib/x86_64-linux-gnu")


def driver() -> Path:
    """Intel's driver behind residency.c, without which SYCL cannot allocate. Built on demand."""
    source, libraries = Path(__file__).with_name("residency.c"), packages.libraries()
    digest = hashlib.sha256(source.read_bytes()).hexdigest()[:12]
    built = packages.directory() / f"libze_simulated_{digest}.so"
    with packages.locked():
        if not built.exists():
            partial = built.with_suffix(".partial")
            link = ["-Wl,--no-as-needed", str(libraries / "libze_intel_gpu.so.1")]
            subprocess.run(["cc", "-shared", "-fPIC", source, *link, "-o", partial], check=True)
            partial.rename(built)
    return built


def environment(device: str) -> dict[str, str]:
    """This process's variables, and those that make `device` the default, behind the checks."""
    return {
        **os.environ,
        "NEOReadDebugKeys": "1",
        # Commands go to a receiver that would write them to a file, were its library there.
        "SetCommandStreamReceiver": "1",
        "UseAubStream": "0",
        "UseExternalAllocatorForSshAndDsh": "0",
        "ProductFamilyOverride": device,
        "HardwareInfoOverride": DEVICES[device],
        "ZE_ENABLE_ALT_DRIVERS": str(driver()),
        # SYCL would start the machine's own OpenCL driver, which aborts on a device it lacks.
        "OCL_ICD_VENDORS": os.devnull,
        "ZE_ENABLE_VALIDATION_LAYER": "1",
        "ZE_ENABLE_PARAMETER_VALIDATION": "1",
        "DNNL_LZ_DEVICE": "gpu",
        "DNNL_LZ_SIMULATED": device,
    }


def command(arguments: Sequence[str]) -> list[str]:
    """This Python with `arguments`, under the newer C library that the driver needs."""
    libraries = packages.libraries()
    return [
        str(libraries / "ld-linux-x86-64.so.2"),
        *("--library-path", os.pathsep.join((str(libraries), *_SYSTEM_LIBRARIES))),
        *("--argv0", sys.executable, str(Path(sys.executable).resolve())),
        *arguments,
    ]


def main() -> None:
    """Becomes the Python that the command line asks for."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("device", choices=list(DEVICES))
    parser.add_argument("arguments", nargs=argparse.REMAINDER, help="for Python")
    options = parser.parse_args()
    words = command(options.arguments)
    os.execve(words[0], words, environment(options.device))


if __name__ == "__main__":
    main()
