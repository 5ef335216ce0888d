"""PTX before NVIDIA's assembler. Nothing is run."""

from __future__ import annotations

import re
import tempfile
from pathlib import Path

from .outside import run

BLACKWELL = ("sm_100", "sm_120")

_DIRECTIVE = re.compile(rb"\.(?:maxnreg|reqnctapercluster) __spec_\w+")
_TENSOR_MAP = re.compile(rb"__tensor_map(?=_\d)")
_ENTRY = re.compile(rb"\.entry (\w+)")
_CONSTANT = re.compile(rb"__spec_\w+")


def architectures(built_for: str) -> list[str]:
    """Those to assemble a binary for: its own, and Blackwell's if they can run it."""
    if built_for.endswith("a"):
        return [built_for]
    return [built_for, *(name for name in BLACKWELL if int(name[3:]) > int(built_for[3:]))]


def assemble(ptx: bytes, architecture: str) -> None:
    """Requires that `architecture` has every instruction of `ptx`, and that it yields code.

    All constants are 1. The assembler still checks the branches that this rules out; to generate
    code for them too would take it ten times as long.
    """
    ptx = _CONSTANT.sub(b"1", _DIRECTIVE.sub(b"", ptx))
    ptx = _TENSOR_MAP.sub(_ENTRY.findall(ptx)[0] + b"_param", ptx)
    with tempfile.TemporaryDirectory() as name:
        Path(name, "module.ptx").write_bytes(ptx.replace(b"__await_previous;", b""))
        run("ptxas", f"-arch={architecture}", "module.ptx", folder=Path(name))
