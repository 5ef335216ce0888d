"""DLPack and __array__ with NumPy, and with capsules that the tests make and read by hand."""

import ctypes
import gc
import subprocess
import sys
import threading
import weakref

import ml_dtypes
import numpy as np
import pytest

import dnnl_lz as lz
from dnnl_lz._runtime import exchange
from tests.ze.support import SAMPLE, driver_calls

get_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


class Versioned(ctypes.Structure):
    """DLManagedTensorVersioned, with its DLTensor spelled out."""

    _fields_ = (
        ("major", ctypes.c_uint32),
        ("minor", ctypes.c_uint32),
        ("context", ctypes.c_void_p),
        ("deleter", ctypes.c_void_p),
        ("flags", ctypes.c_uint64),
        ("data", ctypes.c_uint64),
        ("device", ctypes.c_int32 * 2),
        ("ndim", ctypes.c_int32),
        ("dtype", ctypes.c_uint8 * 4),
        ("shape", ctypes.c_void_p),
        ("strides", ctypes.c_void_p),
        ("byte_offset", ctypes.c_uint64),
    )


def fields_of(capsule):
    return Versioned.from_address(get_pointer(capsule, b"dltensor_versioned"))


class Producer:
    """Hands over a capsule as it is, and like a library from before DLPack 1 knows no versions."""

    def __init__(self, capsule, device=(1, 0)):
        self.capsule, self.device = capsule, device

    def __dlpack__(self, stream=None):
        return self.capsule

    def __dlpack_device__(self):
        return self.device


@pytest.fixture(scope="module")
def cpu(engine):
    if engine.device.type != "cpu":
        pytest.skip("NumPy's memory is out of a GPU's reach")
    return engine


@pytest.fixture
def lenient(cpu):
    if exchange.hides_memory(cpu.device):
        pytest.skip("strict mode keeps kernels and the host out of each other's memory")
    return cpu


def values(*shape, dtype=np.float32):
    return np.random.default_rng(0).uniform(1, 100, shape).astype(dtype)


def doubled(memory, dst=None):
    dst_desc = None if dst is None else dst.desc
    twice = lz.Sum(memory.engine, [memory.desc], scales=[2], dst=dst_desc)
    return twice(srcs=[memory], dst=dst).dst


@pytest.mark.parametrize("kind", ["host", "shared"])
@pytest.mark.parametrize("dtype", ["float32", "float16", "int8", "uint8", "int32", "int64", "bool"])
def test_export_shares_the_bytes(engine, kind, dtype):
    array = values(2, 3, 4, 5, dtype=dtype)
    memory = engine.from_numpy(array, "nhwc", kind=kind)
    if memory.__dlpack_device__() != (1, 0):
        pytest.skip("shared memory of an NVIDIA GPU is exported as CUDA memory")
    shared = np.from_dlpack(memory)
    assert (shared.ctypes.data, shared.dtype) == (memory.address, dtype)
    np.testing.assert_array_equal(shared, array)


def test_export_waits_for_the_engine(lenient):
    array = values(1 << 22)
    result = doubled(lenient.from_numpy(array))
    assert np.from_dlpack(result)[-1] == 2 * array[-1]


def test_export_keeps_strides_offset_and_bytes(engine):
    array = values(6, 8)
    memory = engine.from_numpy(array, kind="host")
    view = memory.view(lz.MemoryDesc((3, 2), "f32", strides=(16, 3)), offset=4)
    shared, in_use = np.from_dlpack(view), engine.pool.statistics().in_use
    view.destroy()
    memory.destroy()
    engine.from_numpy(np.zeros_like(array), kind="host")
    np.testing.assert_array_equal(shared, array[::2, 1:5:3])
    del shared
    assert engine.pool.statistics().in_use < in_use


@pytest.mark.parametrize(
    ("max_version", "name"),
    [(None, "dltensor"), ((0, 8), "dltensor"), ((1, 2), "dltensor_versioned")],
)
def test_an_unused_capsule_frees_its_memory(device, max_version, name):
    engine = lz.Engine(device)
    capsule = engine.from_numpy(values(4), kind="host").__dlpack__(max_version=max_version)
    assert f'"{name}"' in repr(capsule)
    engine.synchronize()
    assert engine.pool.statistics().in_use
    del capsule
    assert not engine.pool.statistics().in_use


def test_export_can_copy(engine):
    array = values(3, 4, dtype=ml_dtypes.bfloat16)
    memory = engine.from_numpy(array)
    capsule = memory.__dlpack__(max_version=(1, 0), dl_device=(1, 0), copy=True)
    fields = fields_of(capsule)
    assert (fields.major, fields.flags, fields.device[:]) == (1, 2, [1, 0])
    assert fields.dtype[:] == [4, 16, 1, 0]
    assert fields.data != memory.address
    assert ctypes.string_at(fields.data, array.nbytes) == array.tobytes()


def test_export_refuses_with_the_reason(engine):
    memory = engine.from_numpy(values(2, 3, 4, 5), kind="host")
    with pytest.raises(BufferError, match="Reorder"):
        engine.from_numpy(values(2, 3, 4, 5), "nChw16c", kind="host").__dlpack__()
    with pytest.raises(BufferError, match=r"device \(10, 0\)"):
        memory.__dlpack__(dl_device=(10, 0))
    with pytest.raises(ValueError, match="stream must be None"):
        memory.__dlpack__(stream=1)
    assert not hasattr(memory, "__cuda_array_interface__")
    memory.destroy()
    with pytest.raises(ValueError, match="destroyed"):
        memory.__dlpack__()


def test_a_sycl_tensor_is_refused_on_other_devices(engine):
    with pytest.raises(BufferError, match=r"device \(14, 3\).*from_numpy"):
        engine.from_dlpack(Producer(None, (14, 3)))
    assert not hasattr(engine.from_numpy(values(4)), "__sycl_usm_array_interface__")


def test_array_shares_bfloat16_or_copies(engine):
    array = values(2, 3, 4, dtype=ml_dtypes.bfloat16)
    memory = engine.from_numpy(array, "nwc", kind="host")
    assert np.asarray(memory).ctypes.data == memory.address
    assert np.array(memory).ctypes.data != memory.address
    for source in (memory, engine.from_numpy(array), engine.from_numpy(array, "nCw16c")):
        np.testing.assert_array_equal(np.asarray(source, np.float32), array.astype(np.float32))
    with pytest.raises(ValueError, match="without a copy"):
        engine.from_numpy(array).__array__(copy=False)


VIEWS = {
    "whole": lambda array: array,
    "transposed": lambda array: array.transpose(2, 0, 1),
    "sliced": lambda array: array[1:, ::2, 1:],
    "one flipped row": lambda array: array[1:2][::-1],
    "scalar": lambda array: array[1, 2, 3, ...],
    "empty": lambda array: array[:0, ::-1],
}


@pytest.mark.parametrize("dtype", [np.float32, ml_dtypes.bfloat16])
@pytest.mark.parametrize("view", VIEWS)
def test_kernels_read_and_write_imported_arrays(lenient, view, dtype):
    source, target = values(3, 4, 5, dtype=dtype), np.zeros((3, 4, 5), dtype)
    expected = np.zeros_like(target)
    VIEWS[view](expected)[...] = 2 * VIEWS[view](source)
    src, dst = (lenient.from_dlpack(VIEWS[view](array)) for array in (source, target))
    assert (src.dtype, src.kind) == (dtype, "host")
    doubled(src, dst)
    assert target.tobytes() == expected.tobytes()


def waits(call):
    with driver_calls() as calls:
        call()
    return any(name.endswith("HostSynchronize") for name in calls)


SHARINGS = {
    "imported": lambda engine, array: (engine.from_dlpack(array), array),
    "buffer": lambda engine, array: (own := engine.from_numpy(array, kind="host"), np.asarray(own)),
    "exported": lambda engine, array: (own := engine.from_numpy(array), np.from_dlpack(own)),
}


@pytest.mark.parametrize("share", SHARINGS.values(), ids=SHARINGS)
def test_a_one_shot_call_waits_only_for_bytes_that_numpy_can_touch(lenient, share):
    original = values(1 << 20)
    shared, array = share(lenient, original.copy())
    own = lenient.from_numpy(original)
    doubled(own, own)
    assert not waits(lambda: doubled(own, own))
    assert waits(lambda: doubled(shared.view(shared.desc), own))
    array[::-1] = np.nan
    assert waits(lambda: doubled(own, shared))
    np.testing.assert_array_equal(array[::-1], 4 * original[::-1])


@pytest.mark.parametrize("layout", ["ncw", "nwc", "nCw4c"])
def test_an_array_is_read_after_the_work_that_writes_it(lenient, layout):
    array, state = np.zeros((2, 3, 4), np.float32), lenient.from_numpy(np.int32([1]))
    expected, memory = values(*array.shape), lenient.from_numpy(array, layout)
    with lenient.record() as slow:
        slow.append_launch(lenient.load_module(SAMPLE).kernel("churn"), 1, 1, (state, 10_000_000))
        slow.append_copy(lenient.from_dlpack(array), expected)
    lenient.execute(slow)
    memory.write(array)
    np.testing.assert_array_equal(memory.numpy(), expected)
    array[...] = 0
    lenient.execute(slow)
    np.testing.assert_array_equal(lenient.from_numpy(list(array), layout).numpy(), expected)


def test_import_honours_byte_offset_and_missing_strides(cpu):
    array = values(2, 6)
    capsule = array[:1].__dlpack__(max_version=(1, 0))
    fields = fields_of(capsule)
    fields.byte_offset, fields.strides = 24, None
    np.testing.assert_array_equal(cpu.from_dlpack(Producer(capsule)).numpy(), array[1:])


def test_import_takes_a_legacy_capsule_once(cpu):
    array = values(5)
    producer = Producer(array.__dlpack__())
    assert cpu.from_dlpack(producer).address == array.ctypes.data
    with pytest.raises(BufferError, match="unused"):
        cpu.from_dlpack(producer)


def test_a_recorded_list_keeps_the_owner_alive(lenient):
    array = values(1000)
    owner, expected = weakref.ref(array), 2 * array
    src = lenient.from_dlpack(array)
    dst = lenient.empty(src.desc)
    with lenient.record() as commands:
        lz.Sum(lenient, [src.desc], scales=[2]).append(commands, srcs=[src], dst=dst)
    del array, src
    gc.collect()
    assert owner() is not None
    lenient.execute(commands)
    np.testing.assert_array_equal(dst.numpy(), expected)
    commands.destroy()
    assert owner() is None


def test_read_only_stays_read_only(cpu):
    array = np.broadcast_to(values(4), (3, 4))
    memory = cpu.from_dlpack(array)
    row = memory.view(lz.MemoryDesc((4,), "f32"))
    np.testing.assert_array_equal(memory.numpy(), array)
    assert not np.from_dlpack(memory).flags.writeable
    assert not np.asarray(row).flags.writeable
    with cpu.record() as commands:
        for attempt in (
            lambda: row.write(values(4)),
            lambda: doubled(cpu.from_numpy(values(4)), row),
            lambda: commands.append_fill(row),
            lambda: commands.append_copy(row, values(4)),
        ):
            with pytest.raises(ValueError, match="read-only"):
                attempt()
    with pytest.raises(BufferError, match="read-only"):
        memory.__dlpack__()


@pytest.mark.parametrize(
    ("make", "error", "message"),
    [
        (lambda: values(4, dtype=np.float64), TypeError, "got float64"),
        (lambda: values(4)[::-1], ValueError, "negative strides"),
        (lambda: values(*[1] * 7), ValueError, "7 axes"),
        (lambda: np.zeros(17, np.uint8)[1:].view(np.float32), ValueError, "cannot hold float32"),
        (lambda: np.ma.masked_greater(values(4), 0), TypeError, "masked elements"),
        (lambda: Producer(None, (2, 0)), BufferError, r"device \(2, 0\)"),
        (lambda: Producer("capsule"), BufferError, "unused DLPack capsule"),
    ],
)
def test_import_refuses_and_lets_go(cpu, make, error, message):
    source = make()
    owner = weakref.ref(source)
    with pytest.raises(error, match=message):
        cpu.from_dlpack(source)
    del source
    gc.collect()
    assert owner() is None


def test_import_refuses_other_objects_and_later_versions(cpu):
    with pytest.raises(TypeError, match="__dlpack__"):
        cpu.from_dlpack([1.0])
    capsule = values(4).__dlpack__(max_version=(1, 0))
    fields_of(capsule).major = 2
    with pytest.raises(BufferError, match="DLPack 2"):
        cpu.from_dlpack(Producer(capsule))


def test_the_cpu_takes_no_cuda_stream(cpu):
    with pytest.raises(lz.ze.ZeError, match=r"UNSUPPORTED_FEATURE|INVALID_ARGUMENT"):
        lz.ze.CommandList(cpu.context, cpu.device, immediate=True, _cuda_stream=1)


def test_the_deleter_runs_on_any_thread_without_the_gil(device):
    engine = lz.Engine(device)
    capsule = engine.empty(lz.MemoryDesc((4,), "f32"), "host").__dlpack__(max_version=(1, 0))
    fields, used = fields_of(capsule), b"used_dltensor_versioned"
    ctypes.pythonapi.PyCapsule_SetName(ctypes.py_object(capsule), used)
    deleter = ctypes.CFUNCTYPE(None, ctypes.c_void_p)(fields.deleter)
    thread = threading.Thread(target=deleter, args=(ctypes.addressof(fields),))
    thread.start()
    thread.join()
    assert not engine.pool.statistics().in_use
    del capsule


def test_shared_arrays_outlive_the_engine_and_the_interpreter():
    script = """
import numpy as np, dnnl_lz as lz
with lz.Engine() as engine:
    shared = np.from_dlpack(engine.from_numpy(np.arange(4, dtype="f4"), kind="host"))
print(shared.sum())
"""
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert (result.returncode, result.stdout, result.stderr) == (0, "6.0\n", "")


@pytest.mark.parametrize(
    ("dtype", "code"), [(ml_dtypes.float8_e4m3fn, 10), (ml_dtypes.float8_e5m2, 12)]
)
def test_8_bit_floats_go_by_the_codes_of_dlpack_1_1(cpu, dtype, code):
    array = values(4, 6, dtype=dtype)[:, 1::2]
    memory = cpu.from_dlpack(array)
    capsule = memory.__dlpack__(max_version=(1, 1))
    fields = fields_of(capsule)
    assert (fields.major, fields.minor, *fields.dtype) == (1, 1, code, 8, 1, 0)
    back = cpu.from_dlpack(Producer(capsule))
    assert (back.address, back.dtype) == (array.ctypes.data, dtype)
    assert np.asarray(back).tobytes() == array.tobytes()


@pytest.mark.parametrize("dtype", [ml_dtypes.int4, ml_dtypes.uint4])
def test_4_bit_tensors_are_refused(cpu, dtype):
    array = np.zeros(4, dtype)
    with pytest.raises(BufferError, match=r"4-bit elements.*view it as uint8"):
        cpu.from_numpy(array, kind="host").__dlpack__()
    with pytest.raises(TypeError, match=r"a byte for each element.*from_numpy"):
        cpu.from_dlpack(array)
    capsule = np.zeros(4, np.int8).__dlpack__(max_version=(1, 1))
    fields_of(capsule).dtype[1] = 4
    with pytest.raises(TypeError, match="got int4"):
        cpu.from_dlpack(Producer(capsule))
