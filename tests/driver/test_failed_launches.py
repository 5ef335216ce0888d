"""An OpenCL runtime may accept a launch, and only later find that it cannot run the kernel."""

import os
import sys

import pytest

from tests.driver import programs
from tests.driver.headers import ROOT

RELU = """
import numpy as np
import dnnl_lz as lz

engine = lz.Engine()
values = np.arange(-50, 50, dtype=np.float32)
src = engine.from_numpy(values)
try:
    result = lz.EltwiseForward(engine, src.desc, "relu")(src=src).dst.numpy()
except lz.ze.DeviceLostError as error:
    print(error)
else:
    print("right" if np.array_equal(result, np.maximum(values, 0)) else "wrong")
"""


def test_without_a_linker_a_kernel_runs_or_raises_and_spoils_no_cache(device, tmp_path):
    if device.type != "cpu":
        pytest.skip("it is about the CPU's runtimes")

    def outcome(**variables):
        caches = {name: str(tmp_path / name) for name in ("DNNL_LZ_CACHE_DIR", "POCL_CACHE_DIR")}
        environment = {**os.environ, "PYTHONPATH": str(ROOT), **caches, **variables}
        done = programs.run(sys.executable, "-c", RELU, environment=environment)
        assert done.returncode == 0, done.stderr
        return done.stdout.strip()

    # Intel's runtime has a linker of its own.
    without = outcome(PATH=str(tmp_path))
    assert without == "right" or "needs the linker ld on PATH" in without
    assert outcome() == "right"
