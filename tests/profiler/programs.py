"""Running programs under the tracer."""

import contextlib
import functools
import gc
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

import dnnl_lz as lz
from dnnl_lz.profiler._traced import TracingProfiler
from tests.driver import programs
from tests.driver.headers import ROOT
from tests.tools import missing

CURRENT_LOADER = ROOT / ".tools" / "level-zero" / "lib"


@functools.cache
def _built():
    programs.require_header("level_zero/ze_api.h", "libze-dev")
    folder = tempfile.TemporaryDirectory()
    source = Path(__file__).with_name("traced.c")
    return folder, programs.build(Path(folder.name, "traced"), source, "-pthread", "-lze_loader")


def traced_program():
    """traced.c, built."""
    return _built()[1]


def use_plain_loader(monkeypatch):
    """Leads programs to the portable driver's CPU, whatever mode the suite runs in."""
    if os.environ.get("DNNL_LZ_LOADER") == "none":
        pytest.skip("the loader is turned off")
    if not os.environ["DNNL_LZ_DEVICE"].startswith("cpu"):
        pytest.skip("it needs the CPU's runtime")
    lz.ze.devices()  # Before the variables change, which this process would heed too.
    for name in [name for name in os.environ if name.startswith(("ZE_", "ZEL_"))]:
        monkeypatch.delenv(name)
    monkeypatch.delenv("DNNL_LZ_STRICT", raising=False)
    monkeypatch.setenv("DNNL_LZ_BACKENDS", "opencl")
    monkeypatch.setenv("ZE_ENABLE_ALT_DRIVERS", str(lz.ze.portable_driver_path()))


def current_loader():
    """The folder of a loader that is newer than Debian's."""
    if not CURRENT_LOADER.exists():
        missing(f"conda-forge's level-zero is not in {CURRENT_LOADER.parent}")
    return str(CURRENT_LOADER)


@contextlib.contextmanager
def _no_collection():
    gc.disable()
    try:
        yield
    finally:
        gc.enable()


def trace(*command, status=0, max_records=100_000, then=None, **variables):
    """The profile of `command`, and its process. `then` gets the record file before it is read."""
    # The profile covers this process too, where a collection may free earlier tests' engines.
    with _no_collection(), TracingProfiler(max_records=max_records, copy_gb_per_s=10) as profile:
        environment = {**os.environ, **profile.environment, **variables}
        done = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=60)
        if then:
            then(Path(environment["DNNL_LZ_TRACE_FILE"]))
    assert done.returncode == status, done.stderr
    return profile, done


def profile_command(*arguments):
    """The command line of `dnnl-lz profile`."""
    return [sys.executable, "-m", "dnnl_lz", "profile", "--copy-gb-per-s=10", *map(str, arguments)]
