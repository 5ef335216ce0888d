"""Build the kernels: ``python spirv/build.py`` turns each .cl file here into bin/.

The output depends only on the sources and the pinned clang. ``--check`` builds everything again
and fails if the committed binaries differ.
"""

from __future__ import annotations

import argparse
import hashlib
import json
import lzma
import os
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from dnnl_lz._kernels import compiler
from dnnl_lz.ze import _origins, _seal

ROOT = Path(__file__).resolve().parent
BIN = ROOT / "bin"
MANIFEST = BIN / "manifest.json"
# In a checkout, the package runs no kernel while a file differs from its digest here.
SOURCES = BIN / "sources.json"

_WARNINGS = ("-Wall", "-Werror", "-Wno-unused-function")
_INCLUDE = re.compile(r'^#include [<"](.+)[>"]', re.MULTILINE)
_CONSTANT = re.compile(r"^#define (\w+) SPEC\((\d+)\)", re.MULTILINE)
_CPU = (f"-I{ROOT / 'cpu'}", "-DWIDE", "-mllvm", "--spv-allow-unknown-intrinsics=llvm.prefetch")
_GPU = (f"-I{ROOT / 'gpu'}",)
# Loops are unrolled where the source asks for it, however long, and nowhere else.
_UNROLLING = ("-fno-unroll-loops", "-mllvm", "-pragma-unroll-threshold=1000000")
# The driver drops the code that constants rule out, which it cannot do past a jump table.
_PTX = (*_GPU, *_UNROLLING, "-fno-jump-tables")
# Each file's ending, with its options and NVIDIA architecture. sm_80 rounds to bf16 in hardware;
# the wide kernels, with 64-bit indices, also serve the GPUs before it.
VARIANTS = {
    "cpu.spv": (_CPU, None),
    "gpu.spv": (_GPU, None),
    "gpu.ptx.xz": ((*_PTX, "-DHAS_AMPERE_PTX"), "sm_80"),
    "gpu.wide.spv": ((*_GPU, "-DWIDE"), None),
    "gpu.wide.ptx.xz": ((*_PTX, "-DWIDE"), "sm_75"),
}


def kernels() -> list[str]:
    """The names of all kernels."""
    return sorted(path.stem for path in ROOT.glob("*.cl"))


def sources_of(kernel: str) -> list[Path]:
    """The files that any variant of `kernel` is made from."""
    found: set[Path] = set()
    pending = [ROOT / f"{kernel}.cl", ROOT / "include" / "dnnl_lz.h"]
    while pending:
        path = pending.pop().resolve()
        if path.exists() and path not in found:
            found.add(path)
            for name in _INCLUDE.findall(path.read_text()):
                pending += [folder / name for folder in (path.parent, ROOT / "cpu", ROOT / "gpu")]
    return sorted(found)


def source_hash(kernel: str) -> str:
    """A digest of the sources of `kernel` and of the recipes that build them."""
    digest = hashlib.sha256()
    for path in (*sources_of(kernel), Path(__file__), Path(compiler.__file__)):
        digest.update(path.name.encode() + b"\0" + path.read_bytes())
    return digest.hexdigest()


def source_digests() -> dict[str, str]:
    """The digest of each file that any kernel is made from."""
    paths = sorted({path for kernel in kernels() for path in sources_of(kernel)})
    return {str(path.relative_to(ROOT)): _origins.digest(path) for path in paths}


def content(path: Path) -> bytes:
    """A binary without its compression, whose bytes depend on the liblzma at hand."""
    data = path.read_bytes()
    return lzma.decompress(data) if path.suffix == ".xz" else data


def _constants(kernel: str) -> dict[str, int]:
    names: dict[str, int] = {}
    for path in sources_of(kernel):
        for name, number in _CONSTANT.findall(path.read_text()):
            if names.setdefault(name, int(number)) != int(number):
                raise SystemExit(f"{kernel}: the constant {name} has two ids")
    if len(set(names.values())) != len(names):
        raise SystemExit(f"{kernel}: two constants share an id: {names}")
    return names


def _compile(kernel: str, ending: str) -> bytes:
    options, architecture = VARIANTS[ending]
    source = ROOT / f"{kernel}.cl"
    if architecture is None:
        return _seal.sealed(compiler.compile_spirv(source, [*_WARNINGS, *options]))
    ptx = compiler.compile_ptx(source, [*_WARNINGS, *options], architecture)
    if b"__local_depot" in ptx:
        raise SystemExit(f"{kernel}.{ending} keeps private variables in memory, not in registers")
    if number := _constants(kernel).get("REGISTERS"):
        ptx = ptx.replace(b")\n{\n", b")\n.maxnreg __spec_%d\n{\n" % number, 1)
    return ptx


def _build(kernel: str) -> dict[str, bytes]:
    return {f"{kernel}.{ending}": _compile(kernel, ending) for ending in VARIANTS}


def _require_pinned_clang() -> None:
    command = [compiler.find_clang(), "-dumpversion"]
    version = subprocess.run(command, capture_output=True, text=True, check=True).stdout.strip()
    if version != compiler.CLANG_VERSION:
        raise SystemExit(f"the kernels need clang {compiler.CLANG_VERSION}; found {version}")


def _differs(name: str, binary: bytes) -> bool:
    return not (BIN / name).exists() or content(BIN / name) != binary


def _write(kernel: str, binaries: dict[str, bytes]) -> dict[str, object]:
    """Stores a kernel's binaries, and returns its entry in the manifest."""
    for name, binary in binaries.items():
        if _differs(name, binary):
            packed = lzma.compress(binary) if name.endswith(".xz") else binary
            (BIN / name).write_bytes(packed)
    return {
        "sources": source_hash(kernel),
        "binaries": {name: hashlib.sha256(data).hexdigest() for name, data in binaries.items()},
        "constants": _constants(kernel),
    }


def main() -> int:
    """Builds what is stale, or checks everything."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--check", action="store_true", help="write nothing; fail on a difference")
    parser.add_argument("--every", type=int, default=1, metavar="N", help="check every Nth kernel")
    options = parser.parse_args()
    check = options.check
    if options.every < 1 or (options.every > 1 and not check):
        parser.error("--every needs --check, and a positive number")
    _require_pinned_clang()

    digests = source_digests()
    old = json.loads(MANIFEST.read_text()) if MANIFEST.exists() else {}
    stale = [
        kernel
        for kernel in kernels()[:: options.every]
        if check
        or old.get(kernel, {}).get("sources") != source_hash(kernel)
        or not all((BIN / f"{kernel}.{ending}").exists() for ending in VARIANTS)
    ]
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        built = dict(zip(stale, pool.map(_build, stale), strict=True))
    if check:
        changed = [n for files in built.values() for n, data in files.items() if _differs(n, data)]
        print(
            f"not reproduced: {', '.join(changed)}"
            if changed
            else f"{len(built)} kernels reproduced"
        )
        return int(bool(changed))

    BIN.mkdir(exist_ok=True)
    manifest = {k: _write(k, built[k]) if k in built else old[k] for k in kernels()}
    MANIFEST.write_text(json.dumps(manifest, indent=1, sort_keys=True) + "\n")
    SOURCES.write_text(json.dumps(digests, indent=1) + "\n")
    for path in BIN.glob("*.*.*"):
        kernel, _, ending = path.name.partition(".")
        if kernel not in manifest or ending not in VARIANTS:
            path.unlink()
    print(f"built {len(built)} of {len(manifest)} kernels")
    return 0


if __name__ == "__main__":
    try:
        sys.exit(main())
    except compiler.CompileError as error:
        sys.exit(str(error))
