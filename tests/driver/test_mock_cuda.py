"""What CUDA's documents demand of its callers, on the stand-in mock_cuda.c."""

import os
import textwrap
from pathlib import Path

import pytest

from tests.driver import programs
from tests.tools import require_libclc, require_module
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


def test_a_guest_replays_a_list_without_waiting_and_keeps_it_while_it_may_run(run):
    run("""
        from types import SimpleNamespace
        from dnnl_lz._runtime.guest import Guest
        engine = lz.Engine("gpu")
        tensor = SimpleNamespace(data_ptr=lambda: 0x10000)
        total = lz.Reduction(engine, lz.MemoryDesc((1 << 20,), "f32"), "sum")
        steps, needed = [(total, [tensor, tensor])] * 500, total.plan.scratch_bytes
        guest = Guest(engine, None, 0x1000, lambda: False)
        assert Guest(engine, None).record(steps, 0x20000, needed) is None
        assert guest.record(steps, 0x20000, needed - 1) is None

        commands, variable("are_events_done").value = guest.record(steps, 0x20000, needed), 0
        for _ in range(5):
            guest.replay(commands)
        del commands
        assert (variable("graph_launches").value, variable("graphs_destroyed").value) == (4, 0)

        variable("are_events_done").value = 1
        for _ in range(10):
            commands = guest.record(steps, 0x20000, needed)
            guest.replay(commands), guest.replay(commands)
        assert variable("graphs_destroyed").value >= 8

        lists = [guest.record(steps * 3, 0x20000, needed) for _ in range(3)]
        guest.replay(lists[0])
        queries = variable("unsafe_calls").value
        variable("is_capturing").value = 1
        for commands in lists * 4:
            guest.replay(commands)
        assert variable("unsafe_calls").value == queries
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


MAPPING = """
        import struct
        PTX = b'''.version 8.0
        .target sm_90a
        .address_size 64
        .visible .entry copy(.param .align 64 .b8 map[128], .param .u64 .ptr .global tensor)
        .reqnctapercluster 2
        { .reg .b64 at; mov.b64 at, __tensor_map_0; ret; }'''
        device = ze.find_device("gpu")
        context = ze.Context(device.driver)
        kernel = ze.Module(context, device, PTX).kernel("copy")
        tensor, commands = context.alloc_device(device, MIB), ze.CommandList(context, device)
        TILED = dict(
            rank=[3], argument=[1], type=[1], swizzle=[128], extents=[70, 9, 4, 1, 1],
            box=[64, 8, 1, 0, 0], strides=[160, 1600, 6400, 0], pixels=[0],
            lower=[-1, -2, 0], upper=[-3, 1, 0], steps=[2, 3, 0],
        )

        def append(groups=2, start=tensor, **changes):
            values = [value for member in (TILED | changes).values() for value in member]
            description = struct.pack("14I4QI6h3H18x", *values)
            commands.append_launch(kernel, groups, 32, (description, start))
"""


def test_tensor_maps_are_encoded_with_the_launch_s_pointer(run):
    script = """
        print(hex(tensor.address), flush=True)
        append()
        append(rank=[0])
        append(rank=[4], pixels=[96])
    """
    address, *maps = run(MAPPING + script).splitlines()
    assert maps == [
        f"tiled 1 1 {address} swizzle 3 70/0/64/1 9/160/8/1 4/1600/1/1",
        "im2col 64 by 96 9/-1/-3/2 4/-2/1/3",
    ]


def test_maps_and_clusters_past_cuda_s_limits_are_refused(run):
    script = """
        windows = dict(rank=[4], pixels=[96])
        for words, changes in {
            "rank 6": dict(rank=[6]),
            "no pointer": dict(argument=[0]),
            "unknown type": dict(type=[4]),
            "swizzle of 16": dict(swizzle=[16]),
            "within the swizzle": dict(swizzle=[64]),
            "box of 257": dict(box=[64, 257, 1, 0, 0]),
            "extent 0": dict(extents=[70, 0, 4, 1, 1]),
            "stride of 168": dict(strides=[168, 1600, 0, 0]),
            "starts at": dict(start=None),
            "1025 pixels": dict(pixels=[1025]),
            "corners -129": dict(windows, lower=[-129, 0, 0]),
            "step of 9": dict(windows, steps=[9, 1, 0]),
            "whole clusters of 2": dict(groups=3),
        }.items():
            with pytest.raises(ze.ZeError, match=words):
                append(**changes)
    """
    assert not run(MAPPING + script)


@pytest.mark.differential
def test_a_users_kernel_reaches_cuda_and_its_printf_is_flushed(run):
    require_libclc()
    run("""
        # The engine must not find the stand-in's binaries in the cache, nor leave them there.
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv("DNNL_LZ_CACHE_LIMIT", "0")
            engine = lz.Engine("gpu")
        x = engine.empty(lz.MemoryDesc((4,), "f32"))
        plain = engine.compile("kernel void f(global float *x) {}").kernel("f")
        plain(1, 1, x)
        assert engine.synchronize() and variable("blocking_waits").value == 0

        source = '''kernel void f(global float *x, constant float *y, local float *z) {
            *z = work_group_reduce_add(sin(*y));
            if (SPEC_CONSTANT(3, 0)) *x = tgamma(*x);
            printf("%f", *z);
        }'''
        kernel = engine.compile(source, constants={3: 0}).kernel("f")
        text = variable("ptx", ctypes.c_char_p).value.decode()
        assert "vprintf" in text and ".global .align" in text and "__spec" not in text
        kernel(1, 64, x, x, ze.LocalMemory(4))
        assert engine.synchronize() and variable("blocking_waits").value > 0
        with pytest.raises(TypeError, match=r"args.1. of f points to float.*got int32"):
            kernel(1, 64, x, x.view(lz.MemoryDesc((4,), "s32")), ze.LocalMemory(4))
    """)


def test_a_call_on_pytorchs_tensors_orders_its_stream_and_does_not_wait(run):
    run("""
        from types import SimpleNamespace as Namespace
        from tests.ze.support import SAMPLE
        os.environ["DNNL_LZ_CACHE_LIMIT"] = "0"
        engine = lz.Engine("gpu")
        memory = lz.Engine("gpu").empty(lz.MemoryDesc((4,), "f32"))

        class Tensor:
            __dlpack__, __dlpack_device__ = memory.__dlpack__, memory.__dlpack_device__
            detach = lambda self: self

        stream = lambda number: Namespace(cuda_stream=0x5000)
        sys.modules["torch"] = Namespace(Tensor=Tensor, cuda=Namespace(current_stream=stream))
        saxpy = engine.load_module(SAMPLE).kernel("saxpy")
        variable("are_events_done").value = 0
        saxpy(1, 4, Tensor(), Tensor(), 1.0, 4)
        assert variable("waiting_stream", ctypes.c_void_p).value == 0x5000
        variable("are_events_done").value = 1
    """)


@pytest.mark.parametrize(("version", "is_listed"), [(12000, False), (12010, True)])
def test_hoppers_extension_needs_a_driver_that_takes_its_ptx(run, version, is_listed):
    printed = run(f"""
        variable("driver_version").value = {version}
        print("DNNL_LZ_tensor_maps" in ze.devices("gpu")[0].driver.extensions)
    """)
    assert printed == f"{is_listed}\n"
