"""Finding devices, describing them, and the end of a process."""

import ctypes
import os
import sys

from tests.driver import programs
from tests.driver.headers import CONSTANTS, ROOT
from tests.driver.raw import record

UNINITIALIZED = CONSTANTS["ZE_RESULT_ERROR_UNINITIALIZED"]
BUSY = """
import ctypes, os, signal, sys, time
import numpy as np
from tests.driver.raw import FOREVER, Session, refused

library = ctypes.CDLL(sys.argv[1])
assert library.zeInit(0) == 0
ze = Session(library)
running, stalled, kernel, memory = ze.immediate(), ze.immediate(), ze.kernel("spin"), ze.allocate(4)
ze.barrier(stalled, waits=[ze.event()])
for _ in range(20):
    ze.launch(running, kernel, memory, np.uint32(1_000_000))
    ze.barrier(running)
time.sleep(0.005)  # lets the runtime get the kernels
if os.fork() == 0:
    with refused("after a fork"):
        ze.CommandListHostSynchronize(running, FOREVER)
    signal.alarm(20)
    sys.exit(7)
assert os.waitstatus_to_exitcode(os.wait()[1]) == 7
"""


def test_report_says_why_nothing_was_found(load_driver, tmp_path):
    library = load_driver(DNNL_LZ_BACKENDS="opencl", DNNL_LZ_OPENCL_RUNTIME=str(tmp_path / "no.so"))
    assert library.status == UNINITIALIZED
    cuda, opencl = library.report.splitlines()
    assert cuda == "cuda: not named in DNNL_LZ_BACKENDS"
    assert "no.so: cannot open" in opencl


def test_installed_runtimes_are_tried_in_turn(load_driver, tmp_path):
    for name, content in [("a.icd", ""), ("b.icd", "libm.so.6\n"), ("c.icd", "absent.so")]:
        (tmp_path / name).write_text(content)
    library = load_driver(
        DNNL_LZ_BACKENDS="opencl",
        DNNL_LZ_OPENCL_RUNTIME="",
        VIRTUAL_ENV="",
        CONDA_PREFIX="",
        OCL_ICD_VENDORS=str(tmp_path),
    )
    assert library.status == UNINITIALIZED
    assert "libm.so.6 has no CPU device that takes SPIR-V; absent.so: cannot" in library.report


def test_the_search_for_a_cpu_leaves_nvidias_runtime_alone(load_driver, tmp_path):
    (tmp_path / "nvidia.icd").write_text("absent/libnvidia-opencl.so.1\n")
    (tmp_path / "other.icd").write_text("absent.so")
    unset = dict.fromkeys(("DNNL_LZ_OPENCL_RUNTIME", "VIRTUAL_ENV", "CONDA_PREFIX"), "")
    library = load_driver(DNNL_LZ_BACKENDS="opencl", OCL_ICD_VENDORS=str(tmp_path), **unset)
    assert "absent.so: cannot" in library.report
    assert "libnvidia" not in library.report


def test_runtime_is_found_in_the_environment_that_holds_the_driver(load_driver, tmp_path):
    (tmp_path / "lib").mkdir()
    (tmp_path / "lib" / "libintelocl.so").write_text("not a library")
    library = load_driver(
        tmp_path / "lib" / "python3.11" / "site-packages" / "dnnl_lz",
        DNNL_LZ_BACKENDS="opencl",
        DNNL_LZ_OPENCL_RUNTIME="",
    )
    assert f"opencl: {tmp_path.resolve()}/lib/libintelocl.so: " in library.report


def test_properties_keep_the_callers_chain_and_give_both_timer_units(lenient):
    newer = CONSTANTS["ZE_STRUCTURE_TYPE_DEVICE_PROPERTIES_1_2"]
    unknown = record("base_properties", stype=1234)
    chain = ctypes.addressof(unknown)
    per_tick, per_second = lenient.properties(), lenient.properties(stype=newer, pNext=chain)
    assert (per_second.stype, per_second.pNext) == (newer, chain)
    assert (per_tick.timerResolution, per_second.timerResolution) == (1, 10**9)
    kind = "CPU" if lenient.takes_spirv else "GPU"
    assert per_tick.type == CONSTANTS[f"ZE_DEVICE_TYPE_{kind}"]
    assert per_tick.name == per_tick.name.strip() != b""


def test_fork_and_exit_with_work_in_flight(driver_path, runtime_environment):
    environment = {**os.environ, **runtime_environment, "PYTHONPATH": str(ROOT)}
    done = programs.run(sys.executable, "-c", BUSY, driver_path, environment=environment)
    assert done.returncode == 0, done.stderr
