"""Exchange with PyTorch on either device, and with CuPy on CUDA."""

import gc
import weakref

import numpy as np
import pytest

import dnnl_lz as lz
from tests.tools import require_module
from tests.torch.support import DEVICE, needs_cuda, random, torch

pytestmark = [pytest.mark.differential, pytest.mark.quick]
SLEEP_CYCLES = 1_000_000_000


def doubler(engine, desc):
    twice = lz.Sum(engine, [desc], scales=[2])
    return lambda memory: twice(srcs=[memory]).dst


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16, torch.int8])
@pytest.mark.parametrize("channels_last", [False, True])
def test_round_trip_with_pytorch(engine, dtype, channels_last):
    tensor = random(3, 4, 5, 6, channels_last=channels_last).mul(9).to(dtype)[1:, :, ::2]
    memory = engine.from_dlpack(tensor)
    assert (memory.address, memory.desc.strides) == (tensor.data_ptr(), tensor.stride())
    back = torch.from_dlpack(memory)
    assert (back.data_ptr(), back.dtype, back.device) == (tensor.data_ptr(), dtype, tensor.device)
    result = doubler(engine, memory.desc)(memory)
    shared = torch.from_dlpack(result)
    assert shared.data_ptr() == result.address
    assert torch.equal(shared, tensor * 2)


def test_owners_live_as_long_as_their_borrowers(engine):
    tensor = random(1000)
    expected, owner = tensor.clone(), weakref.ref(tensor.untyped_storage())
    shared = torch.from_dlpack(engine.from_dlpack(tensor))
    del tensor
    gc.collect()
    assert owner() is not None
    assert torch.equal(shared, expected)
    del shared
    engine.synchronize()
    assert owner() is None


def test_pytorchs_refusals_come_through(engine):
    with pytest.raises(BufferError, match="gradient"):
        engine.from_dlpack(random(4).requires_grad_())


def with_storage_of(nbytes):
    tensor = random(8)[2:]
    tensor.untyped_storage().resize_(nbytes)
    return tensor


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: torch.complex(random(4), random(4)).conj().imag, "resolve_neg"),
        (lambda: torch.complex(random(4), random(4)).conj(), "resolve_conj"),
        (lambda: with_storage_of(0), "bytes 8 to 32 of a storage that has 0"),
        (lambda: with_storage_of(28), "bytes 8 to 32 of a storage that has 28"),
        (lambda: torch._efficientzerotensor(8)[2:], "storage that has 0|no strided memory"),
        (lambda: random(4).to_sparse(), "no strided memory"),
    ],
)
def test_a_tensor_whose_bytes_are_not_its_values_is_refused(engine, make, message):
    memory = engine.empty(lz.MemoryDesc(make().shape, "f32"))
    for take in (engine.from_dlpack, engine.from_numpy, memory.write):
        with pytest.raises(ValueError, match=message):
            take(make())


@needs_cuda
def test_streams_are_ordered_both_ways_without_a_host_wait(engine):
    values = random(1 << 20)
    tensor, result = torch.zeros_like(values), torch.zeros_like(values)
    twice = lz.Sum(engine, [lz.MemoryDesc(values.shape, "f32")], scales=[2])
    dst = engine.empty(twice.outputs["dst"])
    producer, consumer = torch.cuda.Stream(), torch.cuda.Stream()
    torch.cuda.synchronize()
    with torch.cuda.stream(producer):
        torch.cuda._sleep(SLEEP_CYCLES)
        memory = engine.from_dlpack(tensor.copy_(values))
    twice(srcs=[memory], dst=dst)
    with torch.cuda.stream(consumer):
        result.copy_(torch.from_dlpack(dst))
    assert not producer.query()
    consumer.synchronize()
    assert torch.equal(result, values * 2)


@needs_cuda
def test_memory_is_not_reused_under_a_consumers_kernels(engine):
    ones = np.ones(1 << 20, np.float32)
    result, shared = (
        torch.zeros(len(ones), device=DEVICE),
        torch.from_dlpack(engine.from_numpy(ones)),
    )
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda.synchronize()
        torch.cuda._sleep(SLEEP_CYCLES)
        result.copy_(shared)
    del shared
    engine.from_numpy(ones * 5)
    torch.cuda.synchronize()
    assert bool((result == 1).all())


@needs_cuda
def test_cupy(engine):
    cupy = require_module("cupy")
    array = np.random.default_rng(0).normal(size=(4, 6, 8)).astype(np.float32)
    with cupy.cuda.Stream(non_blocking=True):
        source = cupy.asarray(array)[1:, ::2]
        memory = engine.from_dlpack(source)
        assert (memory.address, memory.kind) == (source.data.ptr, "device")
        result = doubler(engine, memory.desc)(memory)
        for shared in (cupy.from_dlpack(result), cupy.asarray(result)):
            assert shared.data.ptr == result.address
            np.testing.assert_array_equal(shared.get(), 2 * array[1:, ::2])


@needs_cuda
@pytest.mark.parametrize("kind", ["device", "shared"])
def test_cuda_array_interface(engine, kind):
    array = np.arange(24, dtype=np.float32).reshape(2, 3, 4)
    memory = engine.from_numpy(array, "nwc", kind=kind)
    for shared in (torch.as_tensor(memory, device=DEVICE), torch.from_dlpack(memory)):
        assert shared.data_ptr() == memory.address
        np.testing.assert_array_equal(shared.cpu().numpy(), array)
    for dtype in ("bf16", "e4m3", "e5m2", "s4", "u4"):
        assert not hasattr(engine.empty(lz.MemoryDesc((4,), dtype)), "__cuda_array_interface__")


@needs_cuda
def test_the_host_and_the_gpu_need_a_copy(engine):
    array = np.arange(4, dtype=np.float32)
    memory = engine.from_numpy(array)
    np.testing.assert_array_equal(np.from_dlpack(memory, device="cpu"), array)
    with pytest.raises(BufferError, match="without a copy"):
        memory.__dlpack__(dl_device=(1, 0), copy=False)
    with pytest.raises(BufferError, match="from_numpy"):
        engine.from_dlpack(array)
    with pytest.raises(ValueError, match="stream must be"):
        memory.__dlpack__(stream=0)


@pytest.mark.parametrize("name", ["float8_e4m3fn", "float8_e5m2"])
def test_8_bit_floats_with_pytorch(engine, name):
    wide = random(5, 64).mul(9)
    tensor = wide.to(getattr(torch, name))
    memory, src = engine.from_dlpack(tensor[:, ::2]), engine.from_dlpack(wide)
    assert memory.dtype.name == name
    widen = lz.Reorder(engine, memory.desc, lz.MemoryDesc(memory.shape, "f32"))
    assert torch.equal(torch.from_dlpack(widen(src=memory).dst), tensor[:, ::2].float())
    narrow = lz.Reorder(engine, src.desc, lz.MemoryDesc(src.shape, name))
    result = torch.from_dlpack(narrow(src=src).dst)
    assert result.dtype == tensor.dtype
    assert torch.equal(result.view(torch.uint8), tensor.view(torch.uint8))
