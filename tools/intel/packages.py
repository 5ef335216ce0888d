"""Intel's driver, compiler and loader from Debian sid, and SYCL, in a folder of their own."""

from __future__ import annotations

import contextlib
import fcntl
import os
import shutil
import subprocess
import sys
import sysconfig
from collections.abc import Iterator
from pathlib import Path

_DEFAULT_DIRECTORY = Path(__file__).resolve().parents[2] / ".tools" / "intel-driver"
_PACKAGES = ("libze-intel-gpu1", "libze1", "libigc2", "libigdfcl2", "intel-ocloc")
_KEYRING = "/usr/share/keyrings/debian-archive-keyring.gpg"


def directory() -> Path:
    """DNNL_LZ_INTEL_DRIVER_DIR, or else a folder in the checkout."""
    return Path(os.environ.get("DNNL_LZ_INTEL_DRIVER_DIR") or _DEFAULT_DIRECTORY).absolute()


def libraries() -> Path:
    """Where the libraries are. The first call downloads them, and installs nothing."""
    tree = directory() / "sid"
    with locked():
        if not tree.exists():
            _unpack(directory() / "download", tree)
    return tree / "usr/lib/x86_64-linux-gnu"


def sycl() -> Path:
    """Where dpctl and dpnp can be imported from. The first call downloads them."""
    prefix, work = directory() / "sycl", directory() / "sycl-download"
    with locked():
        if not prefix.exists():
            options = ("-q", "--no-deps", "--no-compile", "--ignore-installed", f"--prefix={work}")
            requirements = Path(__file__).with_name("sycl.txt")
            _run(sys.executable, "-m", "pip", "install", *options, "-r", str(requirements))
            work.rename(prefix)
    return Path(sysconfig.get_path("platlib", "posix_prefix", {"platbase": str(prefix)}))


@contextlib.contextmanager
def locked() -> Iterator[None]:
    """Keeps other threads and processes from changing the folder."""
    directory().mkdir(parents=True, exist_ok=True)
    with (directory() / "unpacking.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield


def _unpack(work: Path, tree: Path) -> None:
    shutil.rmtree(work, ignore_errors=True)
    for name in ("lists/partial", "archives/partial", "parts"):
        (work / name).mkdir(parents=True)
    mirrors = _run("apt-get", "indextargets", "--format", "$(REPO_URI)", "Label: Debian").split()
    if not mirrors:
        raise RuntimeError("apt knows no Debian mirror; run `apt-get update` on Debian")
    (work / "sources.list").write_text(f"deb [signed-by={_KEYRING}] {mirrors[0]} sid main\n")
    # With nothing noted as installed, apt also brings the C library that these packages need.
    (work / "status").touch()
    settings = {
        "Dir::Etc::sourcelist": work / "sources.list",
        "Dir::Etc::sourceparts": work / "parts",
        "Dir::State::lists": work / "lists",
        "Dir::State::status": work / "status",
        "Dir::Cache": work,
    }
    apt = ["apt-get", "-qq", "-y", *(f"-o{key}={path}" for key, path in settings.items())]
    _run(*apt, "update")
    _run(*apt, "--no-install-recommends", "--download-only", "install", *_PACKAGES)
    for package in (work / "archives").glob("*.deb"):
        _run("dpkg-deb", "--extract", str(package), str(work / "tree"))
    (work / "tree").rename(tree)
    shutil.rmtree(work)


def _run(*command: str) -> str:
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout
