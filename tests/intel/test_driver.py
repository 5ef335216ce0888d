"""Where Intel's driver differs from the portable one."""

import os
import struct

import numpy as np
import pytest

import dnnl_lz as lz
from dnnl_lz import ze
from tests.intel.support import run_python
from tests.ze.support import SAMPLE, Rig, build_mock_drivers, driver_calls


@pytest.mark.parametrize("npu_first", [False, True])
def test_an_npu_does_not_cost_the_gpu(device, tmp_path, npu_first):
    drivers = [os.environ["ZE_ENABLE_ALT_DRIVERS"], str(build_mock_drivers(tmp_path))]
    printed = run_python(
        "import dnnl_lz.cli; print(dnnl_lz.Engine().device.name); dnnl_lz.cli.main(['info'])",
        ZE_ENABLE_ALT_DRIVERS=",".join(reversed(drivers) if npu_first else drivers),
        MOCK_DRIVERS="n",
        DNNL_LZ_DEVICE="",
    )
    assert printed.startswith(f"{device.name}\n")
    assert "mock n (npu) is left out: zeDeviceGetModuleProperties failed" in printed


def test_the_host_can_always_read_shared_memory(tmp_path):
    run_python(
        """
        import faulthandler, sys
        import numpy as np
        import dnnl_lz as lz

        engine = lz.Engine()
        desc = lz.MemoryDesc((1 << 16,), "float32")
        memory = engine.empty(desc, "shared")
        buffer = engine.context.alloc_shared(engine.device, desc.nbytes)
        views = np.asarray(memory), np.from_dlpack(memory), np.frombuffer(buffer, "f4")
        saxpy = engine.load_module(sys.argv[1]).kernel("saxpy")
        for view in views:
            view[:] = 3
        with engine.record() as commands:
            commands.append_launch(saxpy, 1, 16, (buffer, memory, 0.0, 16))
        with open(sys.argv[2], "wb", buffering=0) as file:
            for view in views:
                engine.execute(commands)
                engine.synchronize()
                assert file.write(view) == desc.nbytes
        engine.execute(commands)
        engine.synchronize()
        faulthandler.enable()
        assert all((view == 3).all() for view in views)
        """,
        SAMPLE,
        tmp_path / "values",
    )


def spirv_inside(binary):
    """The section of that type in a native binary, which is an ELF file."""
    spirv_type, section = 0xFF000009, struct.Struct("<4xI16xQQ24x")
    table, count = struct.unpack_from("<Q12xH", binary, 40)
    sections = section.iter_unpack(binary[table : table + count * section.size])
    (code,) = (binary[start : start + size] for kind, start, size in sections if kind == spirv_type)
    return code


def test_a_native_binary_that_is_built_again_keeps_its_constants(engine):
    module = engine.load_module(SAMPLE, constants={3: -5, 10: 2**31 + 1})
    # What an older driver does, on a device that computes.
    code = spirv_inside(module.native_binary()).replace(b"dnnl_lz checksum", b"another compiler")
    rig = Rig(ze.find_device("cpu"))
    rebuilt = ze.Module(rig.context, rig.device, code, _isolate=False)
    buffer, out = rig.host(np.int32([0, 0]))
    rig.launch("constants", buffer, module=rebuilt)
    assert out.tolist() == [-5, -(2**31) + 1]


def test_a_second_engine_loads_its_kernels_from_disk(device, tmp_path, monkeypatch):
    monkeypatch.setenv("DNNL_LZ_CACHE_DIR", str(tmp_path))
    desc = lz.MemoryDesc((64,), "float32")
    lz.EltwiseForward(lz.Engine(device), desc, "abs")
    (entry,) = tmp_path.iterdir()
    written = entry.stat().st_ino
    lz.EltwiseForward(lz.Engine(device), desc, "abs")
    assert entry.stat().st_ino == written


def test_a_copy_of_an_array_may_wait_for_a_later_signal(engine):
    gate, array = ze.EventPool(engine.context, 1).event(), np.zeros(1000, np.uint8)
    buffer = engine.context.alloc_device(engine.device, array.nbytes)
    commands = ze.CommandList(engine.context, engine.device, immediate=True, in_order=True)
    with driver_calls() as calls:
        commands.append_copy(buffer, array, wait=gate)
        commands.append_copy(array, buffer)
    gate.signal()
    assert commands.synchronize(10)
    # The simulated device has no memory that the host could copy to, so the hang cannot be seen.
    assert calls.count("zeCommandListAppendMemoryCopyRegion") == 2
