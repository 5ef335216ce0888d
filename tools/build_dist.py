"""Builds the sdist, and from it the manylinux wheel, into dist/. Then it audits the wheel.

pip install build auditwheel patchelf abi3audit
python tools/build_dist.py
"""

import shutil
import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
DIST = ROOT / "dist"
MAX_BYTES = 25_000_000
DATA = ("**/*.py", "**/*.pyi", "py.typed", "spirv/bin/*", "spirv/include/**/*.h")


def run(module, *arguments):
    """Runs a tool, whose output is shown only if it fails."""
    command = [sys.executable, "-m", module, *map(str, arguments)]
    result = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    if result.returncode:
        sys.exit(f"{result.stdout}\n{module} failed with status {result.returncode}")


def required_files():
    package = ROOT / "dnnl_lz"
    paths = [path for pattern in DATA for path in package.glob(pattern)]
    paths += [path.with_suffix(".abi3.so") for path in package.rglob("*.pyx")]
    paths += [package / "libze_dnnl_lz.so", package / "libdnnl_lz_tracer.so"]
    return {str(path.relative_to(ROOT)) for path in paths}


def problems_of(wheel):
    with zipfile.ZipFile(wheel) as archive:
        names = set(archive.namelist())
    problems = [f"it lacks {name}" for name in sorted(required_files() - names)]
    problems += [f"it bundles {name}" for name in sorted(names) if ".libs/lib" in name]
    if "-cp311-abi3-manylinux" not in wheel.name:
        problems.append("its tags are not cp311-abi3-manylinux")
    if wheel.stat().st_size >= MAX_BYTES:
        problems.append(f"it has {wheel.stat().st_size} bytes; the limit is {MAX_BYTES}")
    return problems


def main():
    with tempfile.TemporaryDirectory() as folder:
        built, repaired = Path(folder, "built"), Path(folder, "repaired")
        run("build", "--outdir", built, ROOT)
        run("auditwheel", "repair", "--strip", "--wheel-dir", repaired, *built.glob("*.whl"))
        (sdist,), (wheel,) = built.glob("*.tar.gz"), repaired.glob("*.whl")
        run("abi3audit", "--strict", wheel)
        if problems := problems_of(wheel):
            sys.exit("\n  ".join([f"{wheel.name} is not fit to ship:", *problems]))
        DIST.mkdir(exist_ok=True)
        for earlier in DIST.glob("dnnl_lz-*"):
            earlier.unlink()
        for product in (sdist, wheel):
            shutil.copy(product, DIST)
            print(f"dist/{product.name}: {product.stat().st_size / 1e6:.1f} MB")


if __name__ == "__main__":
    main()
