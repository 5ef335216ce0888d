"""Regular command lists, queues, events and fences."""

import array
import weakref

import ml_dtypes
import numpy as np
import pytest

from dnnl_lz import ze
from tests.ze.support import churned, driver_calls, no_leaks


def test_a_list_replays_and_reads_its_arrays_when_it_runs(rig):
    state, result = np.uint32([0]), np.uint32([0])
    buffer, commands = rig.context.alloc_device(rig.device, 4), rig.commands()
    commands.append_copy(buffer, state)
    commands.append_barrier()
    commands.append_launch(rig.module.kernel("churn"), 1, 1, (buffer, 3))
    commands.append_barrier()
    commands.append_copy(result, buffer)
    for seed in (1, 2):
        state[0] = seed
        rig.run(commands)
        assert result[0] == churned(seed, 3)


def test_running_a_list_again_waits_for_its_last_run(rig):
    buffer, result = rig.host(np.uint32([1]))
    commands = rig.commands()
    commands.append_launch(rig.module.kernel("churn"), 1, 1, (buffer, 1000))
    commands.close()
    for _ in range(20):
        rig.queue.execute(commands)
    assert commands.synchronize()
    assert result[0] == churned(1, 20_000)


def test_reset_waits_lets_go_and_allows_recording_again(rig):
    buffer, result = rig.host(np.zeros(4, np.uint8))
    source = np.full(4, 1, np.uint8)
    alive = weakref.ref(source)
    commands = rig.commands()
    commands.append_copy(buffer, source)
    del source
    commands.close()
    rig.queue.execute(commands)
    assert alive() is not None
    commands.reset()
    assert alive() is None
    assert result.tolist() == [1] * 4
    commands.append_fill(buffer.view(2), b"\2")
    rig.run(commands)
    assert result.tolist() == [1, 1, 2, 2]


def test_open_and_closed_lists_refuse_what_they_cannot_do(rig):
    commands = rig.commands()
    with pytest.raises(ValueError, match="still open"):
        rig.queue.execute(commands)
    commands.close()
    with pytest.raises(ValueError, match="is closed"):
        commands.append_barrier()
    for lists in ([], [commands, commands]):
        with pytest.raises(ValueError, match="at least one command list, and none twice"):
            rig.queue.execute(lists)
    with pytest.raises(TypeError, match="must be a CommandList; got str"):
        rig.queue.execute("commands")
    with pytest.raises(ValueError, match="another engine, context or device"):
        ze.CommandQueue(ze.Context(rig.device.driver), rig.device).execute(commands)


def test_several_lists_in_one_submission(rig):
    buffer, result = rig.host(np.uint32([1]))
    lists = [rig.commands(in_order=True) for _ in range(3)]
    for steps, commands in enumerate(lists, 1):
        commands.append_launch(rig.module.kernel("churn"), 1, 1, (buffer, steps))
        commands.close()
    rig.queue.execute(lists)
    rig.queue.synchronize()
    assert result[0] == churned(1, 6)


def test_every_queue_of_every_group_of_every_device_copies():
    for device in ze.devices():
        context = ze.Context(device.driver)
        buffer = context.alloc_host(4)
        for group in device.queue_groups:
            for index in range(group.queues):
                queue = ze.CommandQueue(context, device, ordinal=group.ordinal, index=index)
                commands = ze.CommandList(context, device, ordinal=group.ordinal)
                commands.append_copy(buffer, np.uint16([group.ordinal + 1, index]))
                commands.close()
                queue.execute(commands)
                queue.synchronize()
                assert np.frombuffer(buffer, np.uint16).tolist() == [group.ordinal + 1, index]
            with pytest.raises(ValueError, match=f"index must be from 0 to {group.queues - 1}"):
                ze.CommandQueue(context, device, ordinal=group.ordinal, index=group.queues)


def test_queue_groups_must_match_and_kernels_need_a_compute_group(rig):
    with pytest.raises(ValueError, match="ordinal must be from 0"):
        rig.commands(ordinal=len(rig.device.queue_groups))
    assert rig.queue.queue_group.compute
    for group in rig.device.queue_groups:  # Strict mode has one that only copies.
        if not group.compute:
            commands = rig.commands(ordinal=group.ordinal)
            with pytest.raises(ValueError, match="cannot run kernels"):
                commands.append_launch(rig.module.kernel("optional"), 1, 1, (None, None))
            with pytest.raises(ValueError, match=f"for queue group {group.ordinal}"):
                rig.run(commands)


def test_copies_take_any_contiguous_bytes(rig):
    buffer, result = rig.host(np.zeros(8, np.uint8))
    sources = [
        b"abcdefgh",
        array.array("h", [1, 2, 3, 4]),
        np.arange(4).astype(ml_dtypes.bfloat16),
        np.array([(1, 2)], [("O", "i4"), ("b", "i4")]),
    ]
    for source in sources:
        commands = rig.commands()
        commands.append_copy(buffer, source)
        commands.append_copy(buffer, b"")
        rig.run(commands)
        assert result.tobytes() == (source if isinstance(source, bytes) else source.tobytes())


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        (lambda b: (b, np.zeros(65, np.uint8)), ValueError, "cannot copy 65 bytes: dst has 64"),
        (lambda b: (np.zeros(8, np.uint8), b), ValueError, "cannot copy 64 bytes: dst has 8"),
        (lambda b: (b, bytes(4), 5), ValueError, "and src 4"),
        (lambda b: (b, bytes(4), -1), ValueError, "nbytes must be from 0"),
        (lambda b: (b.view(8), b.view(0, 9)), ValueError, "overlap"),
        (lambda b: (bytes(64), b), ValueError, "dst is read-only"),
        (lambda b: (b, np.zeros(8)[::2]), ValueError, "src must be C-contiguous"),
        (lambda b: (b, np.zeros((2, 2)).T), ValueError, "src must be C-contiguous"),
        (lambda b: (np.empty(8, object), b), TypeError, "dst holds Python objects"),
        (lambda b: (memoryview(np.empty(8, object)), b), TypeError, "dst holds Python objects"),
        (lambda b: (b, [1, 2]), TypeError, "src must be a Buffer, a Memory or an array"),
    ],
)
def test_bad_copies_are_refused(rig, arguments, error, message):
    with pytest.raises(error, match=message):
        rig.commands().append_copy(*arguments(rig.context.alloc_device(rig.device, 64)))


def test_a_recorded_bytearray_cannot_be_resized(rig):
    source, commands = bytearray(8), rig.commands()
    commands.append_copy(rig.context.alloc_host(8), source)
    with pytest.raises(BufferError):
        source.clear()
    commands.destroy()
    source.clear()


def test_region_copies(rig):
    source = np.random.default_rng(0).integers(1, 256, (4, 5, 6), np.uint8)
    buffer, commands = rig.context.alloc_device(rig.device, 3 * 7 * 8), rig.commands(in_order=True)
    result, plane = np.ones((3, 7, 8), np.uint8), np.zeros((2, 3), np.uint8)
    commands.append_fill(buffer)
    commands.append_copy_region(
        buffer, source, (3, 2, 2),
        dst_pitch=(8, 56), dst_origin=(5, 4, 1), src_pitch=(6, 30), src_origin=(1, 3, 2),
    )  # fmt: skip
    commands.append_copy(result, buffer)
    commands.append_copy_region(plane, source, (3, 2), dst_pitch=3, src_pitch=6, src_origin=(2, 1))
    rig.run(commands)
    expected = np.zeros_like(result)
    expected[1:3, 4:6, 5:8] = source[2:4, 3:5, 1:4]
    np.testing.assert_array_equal(result, expected)
    np.testing.assert_array_equal(plane, source[0, 1:3, 2:5])


@pytest.mark.parametrize(
    ("extent", "options", "message"),
    [
        ((9, 1), {"dst_pitch": 8}, "dst_pitch must"),
        ((8, 2, 2), {"dst_pitch": 8}, "dst_pitch must"),
        ((8, 2, 2), {"dst_pitch": (8, 8)}, "dst_pitch must"),
        ((8, 9), {"dst_pitch": 8}, "ends at byte 72 of dst, which has 64"),
        ((1, 1), {"dst_pitch": 8, "dst_origin": (0, 8)}, "ends at byte 65"),
        ((1, 1), {"dst_pitch": 2**32 - 1, "dst_origin": (0, 2**32 - 1)}, "dst_pitch must"),
    ],
)
def test_region_copies_stay_in_range(rig, extent, options, message):
    buffer = rig.context.alloc_host(64)
    with pytest.raises(ValueError, match=message):
        rig.commands().append_copy_region(
            buffer, bytes(999), extent, src_pitch=(16, 256), **options
        )


def test_fills(rig):
    buffer, result = rig.host(np.zeros(8, np.float32))
    commands = rig.commands()
    commands.append_fill(buffer.view(8, 16), np.float32(1.5))
    for target, pattern, error, message in [
        (buffer, b"abc", ValueError, "power of two"),
        (buffer, b"", ValueError, "power of two"),
        (buffer.view(0, 6), b"abcd", ValueError, "must divide"),
        (buffer.view(2, 8), b"abcd", ValueError, "must divide"),
        (buffer, 0, TypeError, "pattern must be bytes"),
        (result, b"a", TypeError, "dst must be a Buffer or a Memory"),
    ]:
        with pytest.raises(error, match=message):
            commands.append_fill(target, pattern)
    rig.run(commands)
    assert result.tolist() == [0, 0, 1.5, 1.5, 1.5, 1.5, 0, 0]


def test_waits_time_out_until_the_host_signals(rig, gate):
    done, fence, commands = rig.event(), ze.Fence(rig.queue), rig.commands()
    with pytest.raises(ValueError, match="nothing will signal this Fence"):
        fence.wait()
    commands.append_barrier(wait=gate, signal=done)
    commands.close()
    rig.queue.execute(commands, fence=fence)
    waits = (done.wait, fence.wait, rig.queue.synchronize, commands.synchronize)
    assert not any(wait(timeout) for wait in waits for timeout in (0, 0.005))
    assert not done.is_signaled
    assert not fence.is_signaled
    with pytest.raises(ValueError, match="in use"):
        fence.reset()
    gate.signal()
    assert all(wait(60) for wait in waits)
    assert done.is_signaled
    assert fence.is_signaled
    done.reset()
    fence.reset()
    assert not done.is_signaled
    assert not fence.is_signaled


@pytest.mark.parametrize("timeout", [-1, float("nan"), "1"])
def test_a_bad_timeout_is_refused(rig, timeout):
    with pytest.raises((TypeError, ValueError), match="timeout must be"):
        rig.queue.synchronize(timeout)


def test_a_fence_serves_many_submissions_of_its_own_queue(rig):
    buffer, result = rig.host(np.uint32([1]))
    fence, commands = ze.Fence(rig.queue), rig.commands()
    commands.append_launch(rig.module.kernel("churn"), 1, 1, (buffer, 5000))
    commands.close()
    for runs in (1, 2, 3):
        rig.queue.execute(commands, fence=fence)
        assert fence.wait(float("inf"))
        assert result[0] == churned(1, 5000 * runs)
    with pytest.raises(ValueError, match="fence belongs to another queue"):
        ze.CommandQueue(rig.context, rig.device).execute(commands, fence=fence)


def test_an_event_orders_two_queues(rig):
    buffer, result = rig.context.alloc_device(rig.device, 4), np.uint32([0])
    produced, other_queue = rig.event(), ze.CommandQueue(rig.context, rig.device)
    producer, consumer = rig.commands(in_order=True), rig.commands(in_order=True)
    producer.append_fill(buffer, np.uint32(9))
    producer.append_launch(rig.module.kernel("churn"), 1, 1, (buffer, 10_000))
    producer.append_signal(produced)
    consumer.append_wait([produced])
    consumer.append_copy(result, buffer)
    consumer.append_reset(produced)
    producer.close()
    other_queue.execute(producer)
    rig.run(consumer)
    assert result[0] == churned(9, 10_000)
    assert not produced.is_signaled


def test_unusable_events_are_refused(rig):
    event, commands = rig.event(), rig.commands()
    with pytest.raises(ValueError, match="cannot wait for the event that it signals"):
        commands.append_barrier(signal=event, wait=[event])
    with pytest.raises(ValueError, match="wait belongs to another context"):
        commands.append_wait(ze.EventPool(ze.Context(rig.device.driver), 1).event())
    with pytest.raises(TypeError, match=r"event must be .* Event; got NoneType"):
        commands.append_signal(None)


def test_a_place_in_a_pool_is_free_only_when_no_list_uses_its_event(rig):
    pool, commands = ze.EventPool(rig.context, 2), rig.commands()
    kept = pool.event()
    commands.append_signal(pool.event())
    with pytest.raises(ValueError, match="all 2 events of this pool are in use"):
        pool.event()
    commands.reset()
    assert pool.event().handle != kept.handle


def test_kernel_and_global_timestamps(rig):
    pool = ze.EventPool(rig.context, 2, timestamps=True)
    first, second = pool.event(), pool.event()
    (state, _), (clock, ticks) = rig.host(np.uint32([1])), rig.host(np.zeros(2, np.uint64))
    kernel, commands = rig.module.kernel("churn"), rig.commands(in_order=True)
    with pytest.raises(ValueError, match="no command signals"):
        first.timestamps()
    commands.append_timestamp(clock)
    for event in (first, second):
        commands.append_launch(kernel, 1, 1, (state, 100_000), signal=event)
    commands.append_timestamp(clock.view(8))
    with pytest.raises(ValueError, match="not signalled yet"):
        first.timestamps()
    with pytest.raises(ValueError, match="8 bytes on a multiple of 8"):
        commands.append_timestamp(clock.view(4))
    rig.run(commands)

    properties = rig.device.properties
    elapsed = (int(ticks[1]) - int(ticks[0])) % 2**properties.timestamp_bits
    times = second.timestamps()
    # CUDA gives times as float32 milliseconds, so neighbours may overlap by a rounding error.
    assert 0 < times.duration_ns <= times.ns_since(first.timestamps()) + 1000
    assert times.duration_ns < elapsed * 1e9 / properties.timer_frequency
    with pytest.raises(ValueError, match="timestamps=True"):
        rig.event().timestamps()


def test_timestamps_wrap():
    assert ze.Timestamps(2**32 - 10, 182, 19_200_000, 32).duration_ns == 10_000


def test_work_in_flight_keeps_all_that_it_needs(rig, gate):
    result = np.uint32([0])
    with no_leaks():
        queue, done = ze.CommandQueue(rig.context, rig.device), rig.event()
        buffer, kernel = rig.context.alloc_device(rig.device, 4), rig.module.kernel("churn")
        commands = rig.commands(in_order=True)
        commands.append_copy(buffer, np.uint32([5]), wait=gate)
        commands.append_launch(kernel, 1, 1, (buffer, 7))
        commands.append_copy(result, buffer, signal=done)
        commands.close()
        queue.execute(commands)
        with driver_calls() as calls:
            for item in (buffer, kernel, commands, queue):
                item.destroy()
        assert not [name for name in calls if name.endswith(("Destroy", "Free"))]
        gate.signal()
        done.wait()
        done.destroy()
    assert result[0] == churned(5, 7)
