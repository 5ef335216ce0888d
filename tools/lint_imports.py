"""Runs import-linter, with the contracts of pyproject.toml, on the Python and the Cython alike.

It reads only Python. So it gets a copy of the package, in which each Cython module is a Python
one that has just the imports and cimports of its .pyx and then its .pxd.
"""

import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
IMPORT = re.compile(r"^ *(from [\w.]+ c?import (?:\([^)]*\)|.*)|c?import [\w.]+.*)", re.MULTILINE)


def imports_of(source: Path) -> str:
    """The import statements of a Cython file as Python, each on its own line number."""
    text, python = source.read_text(), ""
    for found in IMPORT.finditer(text):
        python += "\n" * (text.count("\n", 0, found.start()) - python.count("\n"))
        python += re.sub(r"\bcimport\b", "import", found[1])
    return python + "\n"


def main() -> int:
    with tempfile.TemporaryDirectory() as folder:
        package = Path(folder, "dnnl_lz")
        unread = shutil.ignore_patterns("spirv", "*.so", "__pycache__")
        shutil.copytree(ROOT / "dnnl_lz", package, ignore=unread)
        for source in [*package.rglob("*.pyx"), *package.rglob("*.pxd")]:
            with source.with_suffix(".py").open("a") as module:
                module.write(imports_of(source))
        linter = Path(sys.executable).with_name("lint-imports")
        options = ["--no-cache", "--no-logo", str(ROOT / "pyproject.toml")]
        return subprocess.run([linter, *options], cwd=folder, check=False).returncode


if __name__ == "__main__":
    sys.exit(main())
