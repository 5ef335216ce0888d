"""Threads on one engine, blocking calls, and long runs."""

import signal
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import dnnl_lz as lz
from dnnl_lz import ze
from tests.affine import Affine, affine, random_values, sample_kernels
from tests.ze.support import SAMPLE, churned, held_back, live_handles, no_leaks

THREADS = 8
DESC = lz.MemoryDesc((100,), "f32")


@pytest.fixture(autouse=True)
def _eager_switching():
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    with sample_kernels():
        yield
    sys.setswitchinterval(interval)


def in_threads(function):
    with ThreadPoolExecutor(THREADS) as threads:
        list(threads.map(function, range(THREADS)))


def test_threads_share_an_engine_and_a_primitive(device):
    def work(thread):
        for turn in range(40):
            values = random_values(100, seed=100 * thread + turn)
            src = engine.from_numpy(values)
            dst = primitive(srcs=[src, src]).dst
            with engine.record() as commands:
                primitive.append(commands, srcs=[dst, src], dst=dst)
            engine.execute(commands)
            if turn % 16 == thread:
                engine.pool.release()
            np.testing.assert_array_equal(dst.numpy(), affine(affine(values, values), values))

    with no_leaks(), lz.Engine(device) as engine:
        primitive = Affine(engine, DESC)
        in_threads(work)
        engine.pool.release()
        statistics = engine.pool.statistics()
        assert (statistics.in_use, statistics.idle) == (0, 0)
        assert statistics.peak <= THREADS * 8 * 512
        primitive = None


def test_threads_share_a_kernel_and_a_list(engine):
    def record(thread):
        for _ in range(50):
            commands.append_launch(kernel, 1, 1, (states[thread], thread + 1))

    kernel = engine.load_module(SAMPLE).kernel("churn")
    states = [engine.from_numpy(np.int32([1])) for _ in range(THREADS)]
    with engine.record() as commands:
        in_threads(record)
    in_threads(lambda thread: engine.execute(commands))
    for thread, state in enumerate(states):
        assert state.numpy().view(np.uint32)[0] == churned(1, THREADS * 50 * (thread + 1))


def test_threads_write_views_that_interleave(engine):
    def write(thread):
        column = memory.view(lz.MemoryDesc((50,), "f32", strides=(THREADS,)), 4 * thread)
        column.write(values[:, thread])

    values = random_values(50, THREADS)
    memory = engine.from_numpy(np.full_like(values, np.nan))
    in_threads(write)
    np.testing.assert_array_equal(memory.numpy(), values)


def blocking_calls(engine, gate):
    """Calls that cannot return before `gate` is signalled."""
    memory, primitive = engine.from_numpy(random_values(100)), Affine(engine, DESC)
    queue = ze.CommandQueue(engine.context, engine.device)
    immediate = ze.CommandList(engine.context, engine.device, immediate=True)
    fence = ze.Fence(queue)
    with engine.record() as commands, engine.record() as also:
        commands.append_wait(gate)
        also.append_wait(gate)
    queue.execute(commands, fence=fence)
    immediate.append_wait(gate)
    engine.execute(also)
    return [
        gate.wait,
        fence.wait,
        queue.synchronize,
        immediate.synchronize,
        commands.reset,
        engine.synchronize,
        memory.numpy,
        lambda: engine.execute(also),
        lambda: primitive(srcs=[memory, memory]),
    ]


def test_blocking_calls_let_other_threads_run(device):
    engine = lz.Engine(device)
    gate = ze.EventPool(engine.context, 1).event()
    calls = blocking_calls(engine, gate)
    with ThreadPoolExecutor(len(calls)) as threads:
        futures = [threads.submit(call) for call in calls]
        try:
            assert not gate.wait(0.1)
            assert not any(future.done() for future in futures)
        finally:
            gate.signal()
        for future in futures:
            future.result()


def interrupt(call):
    """Press Ctrl-C during `call`."""
    timer = threading.Timer(0.02, signal.pthread_kill, (threading.get_ident(), signal.SIGINT))
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            timer.start()
            call()
    finally:
        timer.join()
        signal.signal(signal.SIGINT, previous)


def test_ctrl_c_interrupts_every_wait_and_the_engine_carries_on(device):
    engine = lz.Engine(device)
    gate = ze.EventPool(engine.context, 1).event()
    calls = blocking_calls(engine, gate)
    try:
        for call in calls:
            interrupt(call)
    finally:
        gate.signal()
    np.testing.assert_array_equal(calls[-1]().dst.numpy(), 6 * random_values(100))


def test_ctrl_c_interrupts_a_wait_for_another_thread(engine):
    memory = engine.empty(DESC)
    with ThreadPoolExecutor(1) as threads, held_back(engine) as gate:
        threads.submit(memory.numpy)
        gate.wait(0.05)
        interrupt(memory.numpy)


def test_destroying_under_a_waiting_thread(device):
    with no_leaks(), ThreadPoolExecutor(1) as threads:
        context = ze.Context(device.driver)
        queue, commands = ze.CommandQueue(context, device), ze.CommandList(context, device)
        with ze.EventPool(context, 1) as pool, pool.event() as gate:
            commands.append_wait(gate)
            commands.close()
            queue.execute(commands)
            started = threading.Event()
            waiting = threads.submit(lambda: started.set() or queue.synchronize())
            started.wait()
            gate.wait(0.05)
            for item in (queue, commands, context):
                item.destroy()
            gate.signal()
        # A thread that was very slow to start finds the queue gone.
        assert isinstance(waiting.exception(), ValueError) or waiting.result()
        del waiting


@pytest.mark.endurance
def test_100_000_cycles_leave_nothing_behind(device):
    engine, cycles = lz.Engine(device), 100_000
    module, state = engine.load_module(SAMPLE), engine.from_numpy(np.int32([1]))
    marks = []
    for cycle in range(1, cycles + 1):
        with module.kernel("churn") as kernel, engine.empty(state.desc) as temporary:
            with engine.record() as commands:
                commands.append_copy(temporary, state)
                commands.append_launch(kernel, 1, 1, (temporary, 1))
                commands.append_copy(state, temporary)
            engine.execute(commands)
            commands.destroy()
        if cycle % 16 == 0:
            engine.synchronize()
        if cycle % (cycles // 5) == 0:
            marks.append((live_handles(), engine.pool.statistics()))
    assert state.numpy().view(np.uint32)[0] == churned(1, cycles)
    first = marks[0][0]
    for handles, statistics in marks:
        # Up to 16 cycles are in flight, each with a fence and a block that are kept for reuse.
        assert all(handles[kind] <= first[kind] + 16 for kind in handles)
        assert (handles["kernel"], handles["command list"]) == (
            first["kernel"],
            first["command list"],
        )
        assert statistics.in_use == 64
        assert statistics.peak <= 17 * 64
