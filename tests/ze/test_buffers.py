"""Contexts, allocation, views and the buffer protocol."""

import weakref

import numpy as np
import pytest

from dnnl_lz import ze
from tests.ze.support import live_handles, no_leaks


def allocate(rig, kind, nbytes, **options):
    arguments = (nbytes,) if kind == "host" else (rig.device, nbytes)
    return getattr(rig.context, f"alloc_{kind}")(*arguments, **options)


@pytest.mark.parametrize("kind", ["device", "host", "shared"])
def test_bytes_make_the_round_trip(rig, kind):
    data = np.random.default_rng(0).integers(0, 256, 1000, np.uint8)
    result = np.zeros_like(data)
    buffer = allocate(rig, kind, data.nbytes, alignment=256)
    assert (buffer.kind, buffer.nbytes, buffer.address % 256) == (kind, 1000, 0)
    commands = rig.commands(in_order=True)
    commands.append_copy(buffer, data)
    commands.append_copy(result, buffer)
    rig.run(commands)
    np.testing.assert_array_equal(result, data)
    if kind == "device":
        with pytest.raises(BufferError, match="cannot address device memory"):
            memoryview(buffer)
    else:
        assert bytes(buffer) == data.tobytes()


def test_views_share_bytes_and_stay_inside(rig):
    buffer, array = rig.host(np.arange(100, dtype=np.uint8))
    view = buffer.view(10, 50).view(5)
    assert (view.address - buffer.address, view.nbytes) == (15, 45)
    memoryview(view)[0] = 255
    assert array[15] == 255
    assert buffer.view(100).nbytes == 0
    for offset, nbytes in [(101, None), (-1, 1), (50, 51), (0, -1), (2**63 - 1, 2**63 - 1)]:
        with pytest.raises(ValueError, match=r"offset|nbytes"):
            buffer.view(offset, nbytes)


def test_a_view_outlives_its_buffer_and_context(device):
    with no_leaks():
        with ze.Context(device.driver) as context, context.alloc_host(64) as buffer:
            view = buffer.view(8)
        memoryview(view)[:] = bytes(range(56))
        assert bytes(view) == bytes(range(56))
        del buffer, view


@pytest.mark.parametrize(
    "wrap", [memoryview, np.asarray, lambda buffer: np.ndarray(64, np.uint8, buffer)]
)
def test_an_array_keeps_the_bytes_of_a_destroyed_buffer(rig, wrap):
    before = live_handles()["allocation"]
    buffer = rig.context.alloc_host(64)
    array = wrap(buffer)
    buffer.destroy()
    del buffer
    assert live_handles()["allocation"] == before + 1
    array[63] = 1
    del array
    assert live_handles()["allocation"] == before


@pytest.mark.parametrize("kind", ["device", "host", "shared"])
def test_impossible_allocations_are_refused(rig, kind):
    limit = rig.device.properties.max_allocation
    with pytest.raises(ValueError, match=f"allows {limit} bytes"):
        allocate(rig, kind, limit + 1)
    with pytest.raises(ze.ZeError, match="zeMemAlloc"):
        allocate(rig, kind, 2**62, relaxed_limits=True)
    for nbytes in (0, -1, 2**64):
        with pytest.raises(ValueError, match="nbytes must be from 1"):
            allocate(rig, kind, nbytes)
    with pytest.raises(TypeError, match=r"nbytes must be an integer; got 1\.5"):
        allocate(rig, kind, 1.5)
    with pytest.raises(ValueError, match="alignment must be a power of two"):
        allocate(rig, kind, 64, alignment=48)
    assert allocate(rig, kind, np.int64(64)).nbytes == 64


def test_a_foreign_context_is_used_but_not_destroyed(rig):
    class Owner:
        pass

    owner = Owner()
    alive = weakref.ref(owner)
    with no_leaks():
        wrapper = ze.Context(rig.device.driver, handle=rig.context.handle, owner=owner)
        buffer = wrapper.alloc_host(4)
        wrapper.destroy()
        del owner
        rig.launch("optional", buffer, None)
        assert np.frombuffer(buffer, np.int32)[0] == -1
        assert alive() is not None
        del buffer
    assert alive() is None


def test_foreign_memory_is_checked_and_not_freed(rig):
    buffer, array = rig.host(np.zeros(16, np.int32))
    with no_leaks(), rig.context.wrap_memory(buffer.address + 8, 56, owner=buffer) as wrapped:
        assert wrapped.kind == "host"
        rig.launch("optional", wrapped, None)
    assert array[2] == -1
    with pytest.raises(ValueError, match="allocation ends"):
        rig.context.wrap_memory(buffer.address, 1 << 30)
    with pytest.raises(ValueError, match="not in an allocation"):
        rig.context.wrap_memory(np.zeros(4).ctypes.data, 4)
