"""PTX before NVIDIA's assembler. Nothing is run."""

from __future__ import annotations

import re
import tempfile
from pathlib import Path

from .outside import run

BLACKWELL = ("sm_100", "sm_120")

_REGISTER_LIMIT = re.compile(rb"\.maxnreg __spec_\w+")
_CONSTANT = re.compile(rb"__spec_\w+")


def architectures(built_for: str) -> list[str]:
    """Those to assemble a binary for: its own, and Blackwell's if they can run it."""
    if built_for.endswith("a"):
        return [built_for]
    return [built_for, *(name for name in BLACKWELL if int(name[3:]) > int(built_for[3:]))]


def assemble(ptx: bytes, architecture: str) -> None:
    """Requires machine code for all of `ptx`.

    Its constants become a register that the assembler cannot know, so no branch is left out.
    Optimizing that much would take minutes.
    """
    ptx = _CONSTANT.sub(b"%envreg3", _REGISTER_LIMIT.sub(b"", ptx))
    with tempfile.TemporaryDirectory() as name:
        Path(name, "module.ptx").write_bytes(ptx.replace(b"__await_previous;", b""))
        run("ptxas", "-O0", f"-arch={architecture}", "module.ptx", folder=Path(name))
