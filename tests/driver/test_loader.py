"""The driver behind the Level Zero loader that the system, or LD_LIBRARY_PATH, provides."""

import ctypes
import os
import re
import sys

import pytest

from tests.driver import programs
from tests.driver.headers import FUNCTIONS, ROOT
from tests.driver.raw import KERNELS

EXAMPLE = ROOT / "examples" / "level_zero_c"
WRAPPED = {
    "ZE_ENABLE_LOADER_INTERCEPT": "1",
    "ZE_ENABLE_VALIDATION_LAYER": "1",
    "ZE_ENABLE_PARAMETER_VALIDATION": "1",
}
# Loaders that lack the lifetime and leak checkers ignore their switches.
CHECKED = {
    **WRAPPED,
    "ZE_ENABLE_HANDLE_LIFETIME": "1",
    "ZEL_ENABLE_BASIC_LEAK_CHECKER": "1",
    "DNNL_LZ_STRICT": "1",
}
PROBE = """
import ctypes
from tests.driver.raw import FOREVER, NO_EVENTS, TIMED, Session, handles, record

UNSUPPORTED = 0x78000003
loader = ctypes.CDLL("libze_loader.so.1")
assert loader.zeInit(0) == 0
with Session(loader) as ze:
    context, device = ctypes.c_void_p(ze.context), ctypes.c_void_p(ze.device)
    out, size = ctypes.create_string_buffer(256), ctypes.c_size_t(4096)
    assert loader.zeVirtualMemQueryPageSize(context, device, size, out) == UNSUPPORTED
    for name, stype in [("Image", b"\\x13"), ("Sampler", b"\\x1f")]:
        desc = ctypes.create_string_buffer(stype, 256)
        assert getattr(loader, f"ze{name}Create")(context, device, desc, out) == UNSUPPORTED
    assert loader.zeMemGetIpcHandle(context, ctypes.c_void_p(ze.allocate(8)), out) == UNSUPPORTED
    if hasattr(loader, "zeCommandListHostSynchronize"):
        commands, gate, reason = ze.immediate(), ze.event(), ctypes.c_char_p()
        ze.DriverGetLastErrorDescription(ze.driver, ctypes.byref(reason))
        assert b"does not implement" in reason.value
        ze.barrier(commands, waits=[gate])
        assert not ze.CommandListHostSynchronize(commands, 1000)
        ze.EventHostSignal(gate)
        assert ze.CommandListHostSynchronize(commands, FOREVER)
    if hasattr(loader, "zeCommandListAppendHostFunction"):  # Level Zero 1.17
        memory = ctypes.c_void_p(ze.allocate(8))
        assert loader.zeMemGetIpcHandleWithProperties(context, memory, None, out) == UNSUPPORTED
        count, root = ctypes.c_uint32(), ctypes.c_void_p(1)
        ze.InitDrivers(ctypes.byref(count), None, record("init_driver_type_desc", flags=1))
        ze.DeviceGetRootDevice(ze.device, ctypes.byref(root))
        ze.EventQueryKernelTimestampsExt(ze.event(TIMED), ze.device, ctypes.byref(count), None)
        assert (count.value, root.value) == (1, None)
        recorded, done = ze.list(), ze.event()
        ze.barrier(recorded, signal=done)
        ze.CommandListClose(recorded)
        ze.CommandListImmediateAppendCommandListsExp(commands, 1, handles(recorded), *NO_EVENTS)
        assert ze.CommandListHostSynchronize(commands, FOREVER) and ze.EventQueryStatus(done)
        assert ze.EventQueryStatus(ze.counter_event())
"""


@pytest.fixture
def behind_loader(driver_path, runtime_environment):
    programs.require_header("level_zero/ze_api.h", "libze-dev")
    inherited = {k: v for k, v in os.environ.items() if not k.startswith(("ZE_", "ZEL_"))}
    return {**inherited, **runtime_environment, "ZE_ENABLE_ALT_DRIVERS": str(driver_path)}


@pytest.mark.parametrize("variables", [{}, CHECKED], ids=["plain", "checked"])
def test_c_example(behind_loader, variables, tmp_path):
    if behind_loader["DNNL_LZ_BACKENDS"] != "opencl":
        pytest.skip("the example runs SPIR-V")
    # The committed module was built from the same kernel.
    assert (EXAMPLE / "saxpy.cl").read_text() in (KERNELS / "kernels.cl").read_text()
    program = programs.build(tmp_path / "saxpy", EXAMPLE / "saxpy.c", "-Wextra", "-lze_loader")
    done = programs.run(program, KERNELS / "kernels.spv", environment=behind_loader | variables)
    assert done.returncode == 0, done.stderr
    assert ": 4096 of 4096 results are right\n" in done.stdout
    assert "LEAK" not in done.stderr


@pytest.mark.parametrize("variables", [{}, WRAPPED], ids=["plain", "wrapped"])
def test_unsupported_and_newer_functions(behind_loader, variables):
    environment = {**behind_loader, **variables, "PYTHONPATH": str(ROOT)}
    done = programs.run(sys.executable, "-c", PROBE, environment=environment)
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize(("minor", "length"), [(4, 28), (18, 29)])
def test_table_is_written_only_as_far_as_its_version_goes(driver_path, minor, length):
    library, table = ctypes.CDLL(driver_path), (ctypes.c_void_p * 64)()
    assert library.zeGetCommandListProcAddrTable(1 << 16 | minor, table) == 0
    assert [bool(entry) for entry in table] == [True] * length + [False] * (64 - length)
    assert library.zeGetCommandListProcAddrTable(2 << 16, table) != 0


def test_manual_lists_exactly_the_implemented_functions(driver_path):
    manual = (ROOT / "docs" / "driver.md").read_text()
    rows = re.findall(r"^\| `(ze\w*)…` \| (.*) \|$", manual, re.MULTILINE)
    listed = {prefix + name for prefix, names in rows for name in re.findall(r"`(\w+)`", names)}
    assert listed == set(FUNCTIONS)
    assert all(hasattr(ctypes.CDLL(driver_path), name) for name in listed)
