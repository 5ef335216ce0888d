"""From one variant's source to its binary and its contract, which only the pinned clang affects."""

from __future__ import annotations

import functools
import hashlib
import re
import subprocess
from pathlib import Path
from typing import Any

from dnnl_lz._kernels import checkout, compiler
from dnnl_lz.ze import _seal

from . import contracts, llvm_passes
from .variants import BuildError, Variant

_WARNINGS = ("-Wall", "-Werror", "-Wno-unused-function")
_CPU = ("-mllvm", "--spv-allow-unknown-intrinsics=llvm.prefetch")
# Loops are unrolled where the source asks for it, however long, and nowhere else.
_UNROLLING = ("-fno-unroll-loops", "-mllvm", "-pragma-unroll-threshold=1000000")
# The driver drops the code that constants rule out, which it cannot do past a jump table.
_PTX = (*_UNROLLING, "-fno-jump-tables")

# The constants that the heading of a kernel in PTX takes.
_DIRECTIVES = {"REGISTERS": b".maxnreg", "CLUSTER": b".reqnctapercluster"}

_FILE = re.compile(r'^# \d+ "(.*)"', re.MULTILINE)
_NO_CODE = re.compile(r"^#(?: \d|define |undef ).*", re.MULTILINE)
_TOKEN = re.compile(
    r"""\.?\d(?:[eEpP][-+]|[\w.])*|\w+|"(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*'|"""
    r"<<=|>>=|[-+*/%&|^<>=!]=|\+\+|--|&&|\|\||<<|>>|->|\S"
)


class Recipe:
    """How `variant` is made from the sources as they are now."""

    def __init__(self, variant: Variant) -> None:
        self.variant = variant
        own = _PTX if variant.ptx_version else _CPU if variant.schedule == "cpu" else ()
        self._flags = (*_WARNINGS, *own, *["-DWIDE"] * variant.wide, *variant.flags)
        folders = variant.root, variant.root / "loops" / variant.schedule
        self._options = (*self._flags, *(f"-I{folder}" for folder in folders))
        self._target = compiler.target_options(variant.architecture, variant.ptx_version)
        self._front_end = (*self._target, *self._options, "-Qunused-arguments")
        self._preprocessed = compiler.run_clang(
            variant.source, [*self._front_end, "-E", "-dD"]
        ).decode()
        paths = {Path(name).resolve() for name in _FILE.findall(self._preprocessed)}
        root = variant.root.resolve()
        self.files = {
            str(path.relative_to(root)): checkout.digest(path)
            for path in sorted(paths)
            if path.is_relative_to(root) and path.is_file()
        }

    @functools.cached_property
    def code_digest(self) -> str:
        """Of all that the binary depends on: the preprocessed tokens, the flags and clang."""
        tokens = _TOKEN.findall(_NO_CODE.sub("", self._preprocessed))
        ids = map(str, self._directives().values())
        flags = self._flags if self.variant.ptx_version else (*self._flags, llvm_passes.PIPELINE)
        return _digest(compiler.CLANG_VERSION, *self._target, *flags, *ids, *tokens)

    @functools.cached_property
    def macro_digest(self) -> str:
        """Of what else the contract depends on."""
        macros = contracts.macros(self._preprocessed).items()
        return _digest(*_TOKEN.findall("".join(f"{name} {body};" for name, body in macros)))

    def require_unedited(self) -> None:
        """Refuses to vouch for what was built from files that have changed meanwhile."""
        for name, digest in self.files.items():
            if checkout.digest(self.variant.root / name) != digest:
                raise BuildError(f"{name} was edited during the build; run it again")

    def contract(self) -> dict[str, Any]:
        """What the host must agree on with the binary."""
        return contracts.extract(self.variant.source, self._front_end, self._preprocessed)

    def binary(self) -> bytes:
        """The SPIR-V or the PTX."""
        variant = self.variant
        if not variant.ptx_version:
            code = compiler.compile_spirv(variant.source, self._options, llvm_passes.simplify)
            return _seal.sealed(code)
        ptx = compiler.compile_ptx(
            variant.source, self._options, variant.architecture, variant.ptx_version
        )
        if b"__local_depot" in ptx:
            raise BuildError(f"{variant.file} keeps private variables in memory, not in registers")
        for directive, number in self._directives().items():
            ptx = ptx.replace(b"\n{\n", b"\n%s __spec_%d\n{\n" % (directive, number), 1)
        return ptx

    def _directives(self) -> dict[bytes, int]:
        """The id of the constant that each one takes."""
        ids = contracts.constants(contracts.macros(self._preprocessed))
        return {directive: ids[name] for name, directive in _DIRECTIVES.items() if name in ids}


def require_pinned_clang() -> None:
    """Refuses another compiler, whose output would differ."""
    command = [compiler.find_clang(), "-dumpversion"]
    version = subprocess.run(command, capture_output=True, text=True, check=True).stdout.strip()
    if version != compiler.CLANG_VERSION:
        raise BuildError(f"the kernels need clang {compiler.CLANG_VERSION}; found {version}")


def _digest(*words: str) -> str:
    return hashlib.sha256("\0".join(words).encode()).hexdigest()[:16]
