"""What CUDA's documents demand of its callers, on the stand-in mock_cuda.c."""

import os
import textwrap
from pathlib import Path

import pytest

from tests.driver import programs
from tests.tools import require_module
from tests.ze.support import run_python

SUCCEEDING = """
#include "driver/cuda_api.h"
#define STUB(name, parameters) __attribute__((weak)) int name() { return CUDA_SUCCESS; }
CUDA_FUNCTIONS(STUB)
"""
PRELUDE = """
import pytest
cuda = ctypes.CDLL("libcuda.so.1")
variable = lambda name, kind=ctypes.c_int: kind.in_dll(cuda, name)
MIB = 1 << 20
"""


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    """Runs a script in which `cuda` is the stand-in, and `variable` gives its variables."""
    folder = tmp_path_factory.mktemp("cuda")
    source = Path(__file__).with_name("mock_cuda.c")
    programs.build(folder / "libcuda.so.1", source, "-shared", "-fPIC", source=SUCCEEDING)
    paths = os.pathsep.join(filter(None, [str(folder), os.environ.get("LD_LIBRARY_PATH")]))
    settings = {"DNNL_LZ_LOADER": "none", "DNNL_LZ_STRICT": "0", "LD_LIBRARY_PATH": paths}
    unset = dict.fromkeys(["DNNL_LZ_DEVICE", "DNNL_LZ_BACKENDS", "ZE_ENABLE_ALT_DRIVERS"], "")

    def run_script(script):
        done = run_python(PRELUDE + textwrap.dedent(script), **settings, **unset)
        assert done.returncode == 0, done.stderr
        return done.stdout

    return run_script


needs_cpu = pytest.mark.skipif(
    not os.environ["DNNL_LZ_DEVICE"].startswith("cpu"), reason="it needs the CPU's runtime"
)


@needs_cpu
def test_the_cpu_starts_no_cuda_until_a_gpu_is_asked_for(run):
    run("""
        engine = lz.Engine("cpu")
        ze.Module(engine.context, engine.device, FOREIGN)
        with pytest.raises(ze.NoDeviceError):
            lz.Engine("cpu:1")
        assert variable("inits").value == 0
        gpu, cpu = ze.devices()
        assert (gpu.name, variable("inits").value) == ("Mock GPU", 1)
        assert cpu is engine.device
        assert ze.find_device() is gpu
    """)


@needs_cpu
def test_starting_cuda_does_not_set_the_strict_clock_back(run):
    run("""
        import time
        from pathlib import Path
        from tests.driver.raw import Session
        os.environ["DNNL_LZ_STRICT"] = "1"
        os.environ["VIRTUAL_ENV"] = sys.prefix
        driver = ctypes.CDLL(Path(lz.__file__).with_name("libze_dnnl_lz.so"))
        assert driver.dnnlLzInitCpu() == 0
        with Session(driver) as cpu:
            time.sleep(0.1)
            host, ticks = cpu.clocks()
            assert (driver.zeInit(0), variable("inits").value) == (0, 1)
            later_host, later_ticks = cpu.clocks()
        assert (later_ticks - ticks) % 2**36 == pytest.approx((later_host - host) * 0.0192, abs=2)
    """)


@needs_cpu
def test_a_cpu_layer_starts_no_cuda(run):
    require_module("torch")
    run("""
        import torch, dnnl_lz.torch
        before = variable("inits").value
        assert dnnl_lz.torch.engine_for("cpu").device.type == "cpu"
        assert variable("inits").value == before
    """)


@needs_cpu
def test_a_gpu_that_is_too_old_is_not_chosen(run):
    printed = run("""
        variable("capability").value = 70
        reason = "compute capability is 7.0, and the primitives need 7.5"
        with pytest.warns(RuntimeWarning, match=f"the CPU is used, as Mock GPU.*{reason}"):
            assert lz.Engine().device.type == "cpu"
        with pytest.raises(ValueError, match=reason):
            lz.Engine("gpu")
        ze.Context(ze.find_device("gpu").driver).alloc_host(64)
        from dnnl_lz.cli import main
        main(["info"])
    """)
    assert "Mock GPU (gpu) is left out: its compute capability is 7.0" in printed


def test_layers_are_left_to_pytorch_on_a_gpu_that_is_too_old(run):
    require_module("torch")
    run("""
        import torch
        from dnnl_lz.torch._runtime import device_obstacle
        variable("capability").value = 70
        with pytest.warns(RuntimeWarning, match="own layers will run"):
            assert "compute capability is 7.0" in device_obstacle(torch.device("cuda:0"))
    """)


def test_a_capture_elsewhere_outlasts_queries_allocations_and_waits(run):
    run("""
        engine = lz.Engine("gpu")
        variable("are_events_done").value = 0
        engine._stream.append_barrier()
        variable("is_capturing").value = 1
        ze.CommandList(engine.context, engine.device, immediate=True, _cuda_stream=0x1000)
        assert variable("unsafe_calls").value > 0
        engine.context.alloc_device(engine.device, 64).destroy()
        variable("are_events_done").value = 1
        engine.synchronize()
        assert variable("ended_captures").value == 0
        assert cuda.thread_capture_mode() == 0
    """)


@pytest.mark.parametrize("concurrent", [0, 1])
def test_shared_memory_is_managed_only_if_the_host_may_always_touch_it(run, concurrent):
    printed = run(f"""
        variable("concurrent_managed_access").value = {concurrent}
        memory = lz.Engine("gpu").empty(lz.MemoryDesc((64,), "float32"), "shared")
        print(memory.kind, *(variable(f"{{n}}_allocations").value for n in ("managed", "host")))
    """)
    assert printed.split() == ["shared", str(concurrent), str(1 - concurrent)]


def test_errors_that_end_a_process_lose_the_device(run):
    run("""
        for status in (214, 226, 700, 702, 710, 714, 719, 721, 810, 911, 1):
            if os.fork() == 0:
                device = ze.find_device("gpu")
                context = ze.Context(device.driver)
                variable("next_status").value = status
                with pytest.raises(ze.ZeError, match=f"CUDA error {status}") as caught:
                    context.alloc_device(device, 64)
                os._exit(isinstance(caught.value, ze.DeviceLostError) == (status == 1))
            assert os.wait()[1] == 0, status
    """)


def test_shared_memory_counts_once_wherever_its_pages_are(run):
    run("""
        device = ze.find_device("gpu")
        context, free = ze.Context(device.driver), variable("free_bytes", ctypes.c_size_t)
        shared = lambda size: context.alloc_shared(device, size * MIB)
        first = shared(60)
        with pytest.raises(ze.OutOfMemoryError):
            shared(50)
        free.value -= 60 * MIB  # Its pages move to the GPU.
        shared(35).destroy()
        with pytest.raises(ze.OutOfMemoryError):
            shared(45)
        free.value += 60 * MIB
        kept = context.alloc_device(device, 20 * MIB)
        with pytest.raises(ze.OutOfMemoryError):
            shared(25)
        first.destroy()
        free.value -= 50 * MIB  # Another library takes some.
        with pytest.raises(ze.OutOfMemoryError):
            shared(35)
        shared(25)
    """)
