"""The engine, and the pool behind it."""

import pickle

import numpy as np
import pytest

import dnnl_lz as lz
from dnnl_lz import ze
from tests.ze.support import (
    OUT_OF_DEVICE_MEMORY,
    SAMPLE,
    call_hook,
    churned,
    driver_calls,
    failing,
    held_back,
    live_handles,
    no_leaks,
)


def block(nbytes):
    return lz.MemoryDesc((nbytes,), "u8")


@pytest.fixture
def fresh(device):
    """An engine with an empty pool."""
    return lz.Engine(device)


def test_the_schedule_follows_the_device_or_the_variable(device, monkeypatch):
    monkeypatch.delenv("DNNL_LZ_SCHEDULE", raising=False)
    engine = lz.Engine()
    assert (engine.device, engine.schedule) == (device, device.type)
    assert repr(engine) == f"<Engine on {device.name!r}, {device.type} schedule>"
    monkeypatch.setenv("DNNL_LZ_SCHEDULE", "gpu")
    assert lz.Engine(device).schedule == "gpu"
    monkeypatch.setenv("DNNL_LZ_SCHEDULE", "fast")
    with pytest.raises(ValueError, match="DNNL_LZ_SCHEDULE must be one of 'cpu', 'gpu'"):
        lz.Engine(device)


def test_wrong_arguments(engine):
    with pytest.raises(TypeError, match="desc must be a MemoryDesc; got str"):
        engine.empty("2x3")
    with pytest.raises(ValueError, match="kind must be one of 'device', 'host', 'shared'"):
        engine.empty(block(1), "pinned")
    with pytest.raises(TypeError, match=r"context must be a ze\.Context"):
        lz.Engine(context=1)
    with pytest.raises(TypeError, match="cannot be pickled"):
        pickle.dumps(engine)


def test_a_users_kernel_runs_on_memory_in_order(engine):
    state, kernel = engine.from_numpy(np.int32([1])), engine.load_module(SAMPLE).kernel("churn")
    unordered = ze.CommandList(engine.context, engine.device)
    unordered.append_launch(kernel, 1, 1, (state, 300))
    unordered.close()
    with engine.record() as ordered:
        ordered.append_launch(kernel, 1, 1, (state, 5000))
        ordered.append_launch(kernel, 1, 1, (state, 20))
    engine.execute([ordered, unordered])
    engine.execute(ordered)
    assert state.numpy().view(np.uint32)[0] == churned(1, 10_340)


def test_a_recording_that_raised_cannot_run(engine):
    with pytest.raises(KeyError), engine.record() as commands:
        raise KeyError
    with pytest.raises(ValueError, match="still open"):
        engine.execute(commands)


def test_another_engines_list_is_refused(engine, fresh):
    with fresh.record() as commands:
        pass
    with pytest.raises(ValueError, match="another engine"):
        engine.execute(commands)


def test_an_engine_in_the_callers_context_leaves_it_alive(device):
    context = ze.Context(device.driver)
    buffer = context.alloc_host(4)
    with lz.Engine(device, context=context) as engine:
        with engine.record() as commands:
            commands.append_copy(buffer, engine.from_numpy(np.uint8([1, 2, 3, 4])))
        engine.execute(commands)
    assert bytes(buffer) == b"\1\2\3\4"
    assert context.alloc_host(4).nbytes == 4


def test_a_destroyed_engine_refuses_work_and_frees_all(device):
    with no_leaks():
        with lz.Engine(device) as engine:
            memory = engine.empty(block(4))
        for use in (
            memory.numpy,
            engine.synchronize,
            engine.record().__enter__,
            lambda: engine.empty(block(4)),
            lambda: engine.load_module(SAMPLE),
        ):
            with pytest.raises(ValueError, match="this Engine was destroyed"):
                use()
        engine.destroy()
        memory.destroy()


def test_a_tensor_past_the_devices_limit_is_refused(fresh):
    limit = fresh.device.properties.max_allocation
    with pytest.raises(ValueError, match=f"allows {limit - limit % 64} bytes an allocation"):
        fresh.empty(block(limit + 1))
    assert fresh.pool.statistics() == (0, 0, 0, 0, 0)


@pytest.mark.large
def test_large_buffers_reach_past_4_gib(device):
    with lz.Engine(device, large_buffers=True) as engine:
        tail = engine.empty(block(2**32 + 4096)).view(lz.MemoryDesc((1,), "s32"), 2**32 + 64)
        tail.write(np.int32([1]))
        with engine.record() as commands:
            commands.append_launch(engine.load_module(SAMPLE).kernel("churn"), 1, 1, (tail, 2))
        engine.execute(commands)
        assert tail.numpy().view(np.uint32)[0] == churned(1, 2)


def test_dropped_memory_is_reused_without_the_driver(fresh):
    address = fresh.empty(block(1000)).address
    with driver_calls() as calls:
        memory = fresh.empty(block(1010))
    assert (memory.address, calls) == (address, [])
    assert fresh.empty(block(1000), "host").address != address
    assert fresh.pool.statistics() == lz.PoolStatistics(1024, 1024, 2048, hits=1, misses=2)
    assert repr(fresh.pool) == "<MemoryPool with 1024 bytes in use, 1024 idle, limit None>"


@pytest.mark.parametrize("nbytes", [0, 1, 64, 65, 2049, 100_001, 2**20 + 1])
def test_blocks_waste_little(fresh, nbytes):
    with fresh.empty(block(nbytes)):
        size = fresh.pool.statistics().in_use
    assert size % 64 == 0
    assert max(nbytes, 1) <= size <= nbytes + max(64, nbytes // 16)


def test_release_frees_only_idle_blocks(fresh):
    kept = fresh.from_numpy(np.uint8([7]))
    fresh.empty(block(4096))
    before = live_handles()["allocation"]
    fresh.pool.release()
    assert live_handles()["allocation"] == before - 1
    assert fresh.pool.statistics()[:2] == (64, 0)
    assert kept.numpy()[0] == 7


def test_queued_work_keeps_its_blocks(fresh):
    src, dst = fresh.from_numpy(np.uint8([1, 2, 3])), fresh.empty(block(3))
    address = src.address
    with held_back(fresh):
        with fresh.record() as commands:
            commands.append_copy(dst, src)
        fresh.execute(commands)
        del src, commands
        assert fresh.empty(block(3)).address != address
    assert dst.numpy().tolist() == [1, 2, 3]
    assert fresh.empty(block(3)).address == address


def test_the_limit(fresh):
    fresh.pool.limit = 4096
    fresh.empty(block(3072))
    kept = fresh.empty(block(2048))
    assert fresh.pool.statistics()[:2] == (2048, 0)
    with pytest.raises(ze.OutOfMemoryError, match=r"3072 bytes .* 2048 bytes in use.* is 4096"):
        fresh.empty(block(3072))
    kept.destroy()
    fresh.pool.limit = 1024
    assert fresh.pool.statistics()[:2] == (0, 0)
    fresh.pool.limit = None
    assert fresh.empty(block(8192)).nbytes == 8192
    with pytest.raises(ValueError, match="limit must be from 0"):
        fresh.pool.limit = -1


def test_garbage_is_collected_before_giving_up(fresh):
    fresh.pool.limit = 1024
    cycle = [fresh.empty(block(1024))]
    cycle.append(cycle)
    del cycle
    assert fresh.empty(block(1024)).nbytes == 1024


def test_a_full_device_gets_the_idle_blocks_back(fresh):
    def full_while_blocks_are_idle(name):
        full = name == "zeMemAllocDevice" and fresh.pool.statistics().idle
        return OUT_OF_DEVICE_MEMORY if full else 0

    fresh.empty(block(64))
    with call_hook(full_while_blocks_are_idle), fresh.empty(block(128)):
        assert fresh.pool.statistics()[:2] == (128, 0)
    with (
        failing("zeMemAllocDevice", result=OUT_OF_DEVICE_MEMORY),
        pytest.raises(MemoryError, match=r"zeMemAllocDevice failed .* no room for 256 bytes"),
    ):
        fresh.empty(block(256))
    assert fresh.pool.statistics()[:2] == (0, 0)


def test_ever_changing_sizes_do_not_pile_up(fresh):
    for mebibytes in range(16, 48):
        fresh.empty(block(mebibytes << 20))
        assert fresh.pool.statistics().idle <= (64 + 48) << 20
