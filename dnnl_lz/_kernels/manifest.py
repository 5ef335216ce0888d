"""The index of the shipped binaries: which one a target runs, and its contract with the host.

The kernel build writes manifest.json. Equal parts stand there once, under "parts", and elsewhere
as "@" and their key.
"""

from __future__ import annotations

import functools
import json
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from types import MappingProxyType
from typing import Any

from . import packing
from .target import Target

DIRECTORY = Path(__file__).parents[1] / "spirv" / "bin"
NAME = "manifest.json"


class Contract:
    """What one binary expects of the host, as its source declares it.

    `wide` says whether its idx has 64 bits. `constants` has the id of each specialization constant,
    `arguments` the names of the parameters in order, `enums` each enum by its tag, and `limits` the
    macros with a numeric value.
    """

    def __init__(self, kernel: str, wide: bool, entry: Mapping[str, Any]) -> None:
        self.kernel = kernel
        self.wide = wide
        self.constants: Mapping[str, int] = MappingProxyType(entry["constants"])
        self.arguments: tuple[str, ...] = tuple(entry["arguments"])
        self.enums: Mapping[str, Mapping[str, int]] = MappingProxyType(entry["enums"])
        self.limits: Mapping[str, int | float] = MappingProxyType(entry["limits"])
        self._types = entry["types"]
        self._packers: dict[str, packing.Packer] = {}

    def pack(self, struct: str, value: Mapping[str, object]) -> bytes:
        """The bytes of `struct`, from nested mappings by member name and sequences for arrays.

        None stands for zeros, which also fill up a short sequence. Integers wrap around.
        """
        if struct not in self._packers:
            self._packers[struct] = packing.Packer(f"{self.kernel}: {struct}", self._layout(struct))
        return self._packers[struct](value)

    def size_of(self, struct: str) -> int:
        """The bytes of `struct`, or of a scalar type that it uses, such as idx."""
        return packing.size_of(self._layout(struct))

    def offsets(self, struct: str) -> Mapping[str, int]:
        """Where each direct member of `struct` starts, in bytes and in order."""
        return {name: offset for name, offset, _ in self._layout(struct)["members"]}

    def _layout(self, struct: str) -> packing.Layout:
        if struct not in self._types:
            raise ValueError(f"{self.kernel} has no type {struct!r}, only {', '.join(self._types)}")
        return self._types[struct]


@dataclass(frozen=True)
class Binary:
    """One build of a kernel.

    `architecture` is "spirv" for any device that takes SPIR-V, or else as in a Target. An NVIDIA
    name also serves later GPUs, unless it ends in "a".
    """

    kernel: str
    path: Path
    schedule: str
    architecture: str
    wide: bool

    @functools.cached_property
    def contract(self) -> Contract:
        """What it expects of the host."""
        document = _document(self.path.parent)
        entry = document["binaries"][self.path.name]["contract"]
        return Contract(self.kernel, self.wide, expanded(entry, document["parts"]))

    @property
    def capability(self) -> int:
        """NVIDIA's compute capability, and 0 for SPIR-V."""
        return int(self.architecture.strip("sm_a")) if self.architecture.startswith("sm_") else 0

    def runs_on(self, target: Target) -> bool:
        """Whether `target` can run it."""
        if self.schedule != target.schedule or bool(self.capability) != bool(target.capability):
            return False
        if not self.capability:
            return self.architecture in ("spirv", target.architecture)
        # Hopper lacks wgmma if its driver is too old for the PTX that is built for it.
        if self.capability == target.capability == 90 and "wgmma" not in target.matrix_instructions:
            return False
        if self.architecture.endswith("a"):
            return self.capability == target.capability
        return self.capability <= target.capability


def contract(kernel: str, target: Target, wide: bool) -> Contract:
    """The contract of the binary of `kernel` that `target` runs."""
    return binary(kernel, target, wide).contract


@functools.lru_cache(maxsize=1024)
def binary(kernel: str, target: Target, wide: bool, directory: Path = DIRECTORY) -> Binary:
    """The most specific binary that `target` runs. If not `wide`, a wide one may still be it."""
    built = binaries(kernel, directory)
    usable = [b for b in built if b.runs_on(target) and (b.wide or not wide)]
    if not usable:
        names = ", ".join(b.path.name for b in built)
        indices = " and 64-bit indices" if wide else ""
        raise ValueError(
            f"the kernel {kernel} is not built for {target.architecture} with the "
            f"{target.schedule!r} schedule{indices}, only as {names}"
        )
    return max(usable, key=_specificity)


def kernels(directory: Path = DIRECTORY) -> tuple[str, ...]:
    """The names of all kernels."""
    return tuple(dict.fromkeys(name.partition(".")[0] for name in _document(directory)["binaries"]))


@functools.cache
def binaries(kernel: str, directory: Path = DIRECTORY) -> tuple[Binary, ...]:
    """All builds of `kernel`."""
    found = tuple(
        Binary(kernel, directory / name, entry["schedule"], entry["architecture"], entry["wide"])
        for name, entry in _document(directory)["binaries"].items()
        if name.startswith(f"{kernel}.")
    )
    if not found:
        raise ValueError(f"there is no kernel named {kernel!r}")
    return found


def expanded(value: Any, parts: Mapping[str, Any]) -> Any:
    """`value` with each reference to one of `parts` replaced by that part."""
    if isinstance(value, dict):
        return {name: expanded(item, parts) for name, item in value.items()}
    if isinstance(value, list):
        return [expanded(item, parts) for item in value]
    is_reference = isinstance(value, str) and value.startswith("@")
    return expanded(parts[value[1:]], parts) if is_reference else value


def _specificity(built: Binary) -> tuple[int, bool, bool]:
    is_exclusive = built.architecture.endswith("a") or built.architecture in ("xe", "x86_64")
    return built.capability, is_exclusive, not built.wide


@functools.cache
def _document(directory: Path) -> Any:
    return json.loads((directory / NAME).read_bytes())
