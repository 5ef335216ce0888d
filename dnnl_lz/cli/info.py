"""List the Level Zero drivers and their devices. With none, say why and what to install."""

from __future__ import annotations

import argparse
from collections import Counter

from .. import __version__, ze
from .._base.tables import align
from ..ze import discovery
from ._common import NO_DEVICE, SUCCESS


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "-v", "--verbose", action="store_true", help="also say what was tried and not found"
    )


def run(args: argparse.Namespace) -> int:
    print(f"dnnl_lz {__version__}")
    devices = ze.devices()
    seen: Counter[str] = Counter()
    for device in devices:
        print(f"\n{device.type}:{seen[device.type]}  {device.name}")
        seen[device.type] += 1
        for line in align(_facts(device), left=(0, 1)):
            print(f"  {line}")
    if devices:
        for fault in discovery.faults():
            print(f"\n{fault}")
    else:
        print("\nNo device was found.")
    if args.verbose or not devices:
        print(f"\n{ze.discovery_report()}")
    return SUCCESS if devices else NO_DEVICE


def _facts(device: ze.Device) -> list[list[str]]:
    driver, properties, spirv = device.driver, device.properties, device.module.spirv_version
    route = "through the loader" if driver.through_loader else "bound directly"
    return [
        ["driver", f"{driver.name}, Level Zero {_dotted(driver.api_version)}, {route}"],
        ["kernels", f"SPIR-V up to {_dotted(spirv)}" if spirv else "PTX"],
        ["compute units", str(properties.slices * properties.subslices_per_slice)],
        ["memory", _gibibytes(sum(memory.size for memory in device.memory))],
        ["largest allocation", _gibibytes(properties.max_allocation)],
        ["largest work-group", str(device.compute.max_total_group_size)],
        ["sub-group sizes", ", ".join(map(str, device.compute.sub_group_sizes))],
    ]


def _dotted(version: tuple[int, int]) -> str:
    return f"{version[0]}.{version[1]}"


def _gibibytes(nbytes: int) -> str:
    return f"{nbytes / 2**30:.1f} GiB"
