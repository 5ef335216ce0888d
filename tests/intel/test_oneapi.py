"""Exchanging tensors with dpnp and dpctl. Nothing computes, so these go by addresses and calls."""

import gc
import sys
import weakref

import numpy as np
import pytest

import dnnl_lz as lz
from dnnl_lz._runtime import oneapi, sycl
from tests.intel.ordering import slow_task, traced
from tests.intel.support import run_python
from tests.tools import require_module
from tests.ze.support import driver_calls

DESC = lz.MemoryDesc((6, 8), "f32")


@pytest.fixture(scope="module")
def dpctl():
    return require_module("dpctl")


@pytest.fixture(scope="module")
def dpnp(dpctl):
    return require_module("dpnp")


@pytest.fixture
def engine(dpctl, device):
    return lz.Engine(device)


class Wrapper:
    """A producer that shows nothing but the protocol."""

    def __init__(self, array):
        self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__


def test_engines_work_in_the_default_context_once_dpctl_is_imported(dpctl, engine):
    context = dpctl.SyclDevice("level_zero:gpu").sycl_platform.default_context
    library = sycl.Library(dpctl._sycl_queue.__file__)
    handle = library.native_context(context.addressof_ref())
    assert engine.context.handle == handle
    engine.destroy()
    assert lz.Engine().empty(DESC).engine.context.handle == handle


@pytest.mark.parametrize(
    ("usm_type", "kind"), [("device", "device"), ("shared", "device"), ("host", "host")]
)
@pytest.mark.parametrize("dtype", ["float32", "float16", "int32", "int8", "uint8"])
def test_import_shares_a_strided_view(dpnp, engine, usm_type, kind, dtype):
    whole = dpnp.empty((6, 8), dtype=dtype, usm_type=usm_type)
    with traced() as trace:
        memory = engine.from_dlpack(whole[1::2, 2:7:3])
    assert memory.desc == lz.MemoryDesc((3, 2), dtype, strides=(16, 3))
    assert (memory.address, memory.kind) == (whole.data.ptr + 10 * whole.itemsize, kind)
    assert not trace.work()


@pytest.mark.parametrize("kind", ["device", "shared", "host"])
def test_export_shares_a_strided_view(dpnp, engine, kind):
    view = engine.empty(DESC, kind).view(lz.MemoryDesc((3, 2), "f32", strides=(16, 3)), 40)
    options = {} if kind == "device" else {"device": "level_zero:gpu"}
    with traced() as trace:
        by_dlpack = dpnp.from_dlpack(view, copy=False, **options).get_array()
        by_interface = dpnp.tensor.asarray(view, copy=False)
    for array in (by_dlpack, by_interface):
        assert (array._pointer, array.shape, array.dtype) == (view.address, (3, 2), np.float32)
        assert array.strides == (16, 3)
        assert array.sycl_queue == dpnp.empty(1).sycl_queue
        assert array.flags.writable
        assert (array.usm_type == "device") == (kind == "device")
    assert not trace.work()


def test_the_host_still_gets_host_and_shared_memory(engine):
    for kind in ("host", "shared"):
        memory = engine.empty(DESC, kind)
        assert np.from_dlpack(memory).ctypes.data == memory.address


def test_a_primitive_runs_between_two_of_dpnp(dpnp, engine):
    src = engine.from_dlpack(dpnp.ones((6, 8), dtype="f4"))
    dst = lz.EltwiseForward(engine, src.desc, "tanh")(src=src).dst
    result = dpnp.from_dlpack(dst)
    assert (result.data.ptr, (result + result).shape) == (dst.address, (6, 8))
    result.sycl_queue.wait()


def test_dpctl_shares_memory_both_ways(dpctl, dpnp, engine):
    memory = engine.empty(DESC)
    theirs = dpctl.memory.as_usm_memory(memory)
    assert (theirs._pointer, theirs.nbytes) == (memory.address, DESC.nbytes)
    assert theirs.get_usm_type() == "device"
    block = dpctl.memory.MemoryUSMDevice(DESC.nbytes)
    array = dpnp.tensor.usm_ndarray(DESC.shape, "f4", buffer=block)
    assert engine.from_dlpack(array).address == block._pointer


def test_copies_empty_and_read_only_tensors(dpnp, engine):
    memory = engine.empty(DESC)
    with traced() as trace:
        copy = dpnp.from_dlpack(memory, copy=True)
    assert copy.data.ptr != memory.address
    assert [name for name, _ in trace.work()] == ["MemoryCopy"]
    assert engine.from_dlpack(dpnp.empty((0, 3), dtype="f4")).shape == (0, 3)
    assert dpnp.from_dlpack(engine.empty(lz.MemoryDesc((0, 3), "f32"))).shape == (0, 3)
    copy.flags.writable = False
    fixed = engine.from_dlpack(copy)
    assert fixed.readonly
    assert not dpnp.from_dlpack(fixed).flags.writable
    assert not dpnp.tensor.asarray(fixed).flags.writable


@pytest.mark.parametrize("order", [0, "in_order"])
def test_import_waits_for_the_producers_queue(dpctl, dpnp, engine, order):
    queue = dpctl.SyclQueue("level_zero:gpu", property=order)
    array = dpnp.empty(4, dtype="f4", sycl_queue=queue)
    ended = slow_task(queue)
    engine.from_dlpack(Wrapper(array))
    assert ended.is_set()


def test_export_waits_for_the_engine_unless_told_not_to(dpctl, engine):
    memory = engine.empty(DESC)
    tanh = lz.EltwiseForward(engine, DESC, "tanh")

    def waits(export):
        dst = tanh(src=memory).dst
        with traced() as trace:
            export(dst)
        return trace.host_waits > 0

    assert waits(lambda dst: dst.__dlpack__())
    assert waits(lambda dst: dst.__dlpack__(stream=dpctl.SyclQueue()))
    assert waits(lambda dst: dst.__sycl_usm_array_interface__)
    assert not waits(lambda dst: dst.__dlpack__(stream=-1))
    with pytest.raises(ValueError, match=r"None or a dpctl\.SyclQueue"):
        memory.__dlpack__(stream=1)


def test_import_waits_for_pytorchs_current_stream(dpnp, engine, monkeypatch):
    torch, array, waited = require_module("torch"), dpnp.empty(4, dtype="f4"), []

    class Tensor(torch.Tensor):
        __dlpack_device__ = array.__dlpack_device__

        def __dlpack__(self, stream=None, max_version=None):
            assert stream is None
            return array.__dlpack__(max_version=max_version)

    class Stream:
        def __init__(self, device):
            self.synchronize = lambda: waited.append(device)

    monkeypatch.setattr(torch.xpu, "current_stream", Stream)
    tensor = torch.empty(4).as_subclass(Tensor)
    assert engine.from_dlpack(tensor).address == array.data.ptr
    assert waited == [tensor.device]


def test_an_import_lives_until_its_work_has_ended(dpctl, dpnp, engine):
    class Block(dpctl.memory.MemoryUSMDevice):
        pass

    block = Block(DESC.nbytes)
    alive = weakref.ref(block)
    src = engine.from_dlpack(dpnp.tensor.usm_ndarray(DESC.shape, "f4", buffer=block))
    lz.EltwiseForward(engine, src.desc, "tanh")(src=src)
    del block, src
    gc.collect()
    assert alive() is not None
    engine.synchronize()
    assert alive() is None


@pytest.mark.parametrize("kind", ["device", "host"])
def test_an_export_outlives_its_engine_and_is_freed_only_when_idle(dpnp, engine, kind):
    memory = engine.empty(DESC, kind)
    array = dpnp.from_dlpack(memory, device="level_zero:gpu")
    with driver_calls() as calls:
        memory.destroy()
        engine.destroy()
        assert not [name for name in calls if "Free" in name]
        del array
    assert [name for name in calls if "Free" in name] == ["zeMemFreeExt"]


def test_memory_that_the_context_does_not_know_is_refused(dpnp, engine, monkeypatch):
    """Intel's driver keeps no contexts apart, so plain host memory stands for another's."""
    number = dpnp.empty(1).__dlpack_device__()
    array = np.zeros(4, np.float32)
    stranger = lz._runtime.memory.borrow(
        engine, lz.MemoryDesc((4,), "f32"), array.ctypes.data, "device", array, False
    )
    with pytest.raises(BufferError, match="import dpctl before"):
        stranger.__dlpack__()
    assert not hasattr(stranger, "__sycl_usm_array_interface__")
    with pytest.raises(BufferError, match="cannot go to DLPack device"):
        engine.empty(DESC).__dlpack__(dl_device=(14, number[1] + 1))
    monkeypatch.setattr(oneapi, "check_export", lambda *_: None)
    with pytest.raises(BufferError, match="not Level Zero memory of this engine's context"):
        engine.from_dlpack(stranger)
    with pytest.raises(BufferError, match="kDLOneAPI; copy"):
        engine.from_dlpack(array)


def test_memory_of_another_gpu_is_refused(dpnp):
    code = """
        import dpctl, dpnp, dnnl_lz as lz
        for ours in range(2):
            engine = lz.Engine(f"gpu:{ours}")
            for theirs in range(2):
                array = dpnp.empty(4, dtype="f4", device=f"level_zero:gpu:{theirs}")
                try:
                    print(engine.from_dlpack(array).__dlpack_device__()[1])
                except BufferError as error:
                    print("another device" in str(error))
    """
    assert run_python(code, CreateMultipleRootDevices="2").split() == ["0", "True", "True", "1"]


def test_a_tensor_past_the_kernels_reach_needs_large_buffers(engine, dpnp):
    count = engine.device.properties.max_allocation // 4 + 1
    block = engine.empty(DESC)
    huge = lz._runtime.memory.borrow(
        engine, lz.MemoryDesc((count,), "f32"), block.address, "device", block, False
    )
    with pytest.raises(ValueError, match="large_buffers=True"):
        engine.from_dlpack(huge)
    assert lz.Engine(large_buffers=True).from_dlpack(huge).shape == (count,)


@pytest.mark.parametrize("first", ["lz.Engine()", "__import__('dpctl').get_devices()"])
def test_either_library_may_start_first_and_exit_with_tensors_alive(dpnp, first):
    code = f"""
        import dnnl_lz as lz
        {first}
        engine = lz.Engine()
        import dpnp
        src = engine.from_dlpack(dpnp.ones(64, dtype="f4"))
        dst = lz.EltwiseForward(engine, src.desc, "tanh")(src=src).dst
        result = dpnp.from_dlpack(dst)
        total = result + result
        print(result.data.ptr == dst.address)
    """
    assert run_python(code) == "True\n"


def test_the_number_counts_the_devices_of_every_back_end(dpnp):
    runtime = lz.ze.discovery._find_cpu_runtime()
    code = """
        import dpctl, dnnl_lz as lz
        number = lz.Engine().empty(lz.MemoryDesc((4,), "f32")).__dlpack_device__()[1]
        print(number, dpctl.SyclDevice("level_zero:gpu").get_device_id())
    """
    assert run_python(code, OCL_ICD_VENDORS=str(runtime)).split() == ["1", "1"]


@pytest.mark.parametrize("selector", ["opencl:*", "nonsense"])
def test_without_the_device_in_sycl_engines_work_and_export_says_why(dpctl, selector):
    code = """
        import dpctl, dnnl_lz as lz
        try:
            lz.Engine().empty(lz.MemoryDesc((4,), "f32")).__dlpack__()
        except BufferError as error:
            print(error)
    """
    assert "kDLOneAPI needs SYCL" in run_python(code, ONEAPI_DEVICE_SELECTOR=selector)


def test_without_dpctl_export_says_what_to_install(engine, monkeypatch):
    monkeypatch.setitem(sys.modules, "dpctl", None)
    monkeypatch.setattr(oneapi, "place_of", oneapi.place_of.__wrapped__)
    with pytest.raises(BufferError, match="needs the package dpctl"):
        lz.Engine().empty(DESC).__dlpack__()


def test_the_usm_interface_describes_only_numpys_own_types(dpnp, engine):
    tensors = [engine.empty(lz.MemoryDesc((4,), t)) for t in ("u8", "e4m3", "e5m2", "s4", "u4")]
    described = [hasattr(tensor, "__sycl_usm_array_interface__") for tensor in tensors]
    assert described == [True, False, False, False, False]
