"""The binaries that a kernel is built into.

A kernel says so in lines of the form ``// build: VARIANT [ptx=VERSION] [CLANG-FLAG...]``, one for
each binary. A variant is `cpu`, `gpu` (any device that takes SPIR-V), `xe` or an NVIDIA name such
as `sm_90a`, with `.wide` after it for 64-bit indices. `default` stands for the five of DEFAULT,
which a kernel without such lines gets.
"""

from __future__ import annotations

import re
from dataclasses import dataclass
from pathlib import Path

# sm_80 rounds to bf16 in hardware; the wide PTX also serves the GPUs before it.
DEFAULT = ("cpu", "gpu", "gpu.wide", "sm_80", "sm_75.wide")

# The first PTX that knows each architecture, or else the first that our headers do with.
_PTX_VERSIONS = {
    "7.0": ("sm_75", "sm_80"),
    "7.1": ("sm_86",),
    "7.8": ("sm_89", "sm_90"),
    "8.0": ("sm_90a",),
    "8.6": ("sm_100", "sm_100a"),
    "8.7": ("sm_120", "sm_120a"),
}
_DECLARATION = re.compile(r"^[ \t]*//[ \t]*build:(.*)", re.MULTILINE)
_VARIANT = re.compile(r"cpu|(gpu|xe|sm_\d{2,3}a?)(\.wide)?")
_OPTION = re.compile(r"ptx=(\d+\.\d)")


class BuildError(Exception):
    """A kernel declares something that cannot be built, or that the host could not keep to."""


@dataclass(frozen=True)
class Variant:
    """One binary of the kernel in `source`. Only PTX has a `ptx_version`."""

    source: Path
    name: str
    flags: tuple[str, ...] = ()
    ptx_version: str | None = None

    @property
    def kernel(self) -> str:
        """The kernel's name."""
        return self.source.stem

    @property
    def file(self) -> str:
        """The binary's name in bin/."""
        return f"{self.kernel}.{self.name}.{'ptx.xz' if self.ptx_version else 'spv'}"

    @property
    def root(self) -> Path:
        """The folder that holds ops/."""
        return self.source.parents[1]

    @property
    def schedule(self) -> str:
        """The folder of its loops."""
        return "cpu" if self.name == "cpu" else "gpu"

    @property
    def architecture(self) -> str:
        """As in the manifest."""
        name = self.name.removesuffix(".wide")
        return "spirv" if name in ("cpu", "gpu") else name

    @property
    def wide(self) -> bool:
        """Whether its indices have 64 bits."""
        return self.name == "cpu" or self.name.endswith(".wide")


def under(root: Path) -> list[Variant]:
    """The variants of all kernels in `root`/ops."""
    return [variant for path in sorted(root.glob("ops/*.cl")) for variant in declared(path)]


def declared(source: Path) -> list[Variant]:
    """The variants of one kernel."""
    found: dict[str, Variant] = {}
    for line in _DECLARATION.findall(source.read_text()) or ["default"]:
        first, *words = line.split() or [""]
        for name in DEFAULT if first == "default" else (first,):
            if name in found:
                raise BuildError(f"{source} declares the variant {name} twice")
            found[name] = _variant(source, name, words)
    return list(found.values())


def _variant(source: Path, name: str, words: list[str]) -> Variant:
    if not _VARIANT.fullmatch(name):
        raise BuildError(
            f"{source}: {name!r} is no variant. There are default, cpu, gpu, xe and NVIDIA's "
            "names such as sm_90a; .wide may follow the last three"
        )
    flags = tuple(word for word in words if not _OPTION.fullmatch(word))
    if not name.startswith("sm_"):
        return Variant(source, name, flags)
    versions = [option[1] for word in words if (option := _OPTION.fullmatch(word))]
    versions += [v for v, names in _PTX_VERSIONS.items() if name.removesuffix(".wide") in names]
    if not versions:
        raise BuildError(f"{source}: {name} needs a PTX version, as in `// build: {name} ptx=8.8`")
    return Variant(source, name, flags, versions[0])
