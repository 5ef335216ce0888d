"""Lists, queues, events, fences and timestamps."""

import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from tests.driver.headers import CONSTANTS
from tests.driver.raw import FOREVER, NO_EVENTS, TIMED, events, handles, record, refused

MILLISECOND = 1_000_000


def mirrored(values, times):
    for _ in range(times):
        values = values[::-1] * np.uint32(3) + np.arange(len(values), dtype=np.uint32)
    return values


def append_mirrors(ze, commands, kernel, buffers, count, pairs):
    for dst, src in [buffers[::-1], buffers] * pairs:
        ze.launch(commands, kernel, dst, src, groups=(count // 64, 1, 1), size=(64, 1, 1))
        ze.barrier(commands)


@pytest.mark.parametrize("count", [64, 64 * 200, 64 * 5000])
def test_replays_keep_dependent_kernels_in_order(ze, rng, count):
    values = rng.integers(0, 2**32, count, np.uint32)
    buffers = [ze.upload(values), ze.allocate(values.nbytes)]
    commands, queue = ze.list(), ze.queue()
    append_mirrors(ze, commands, ze.kernel("mirror"), buffers, count, pairs=10)
    ze.CommandListClose(commands)
    for _ in range(4):
        ze.execute(queue, commands)
        ze.wait(queue)
    np.testing.assert_array_equal(ze.download(buffers[0], count, np.uint32), mirrored(values, 80))


def test_immediate_list_keeps_dependent_kernels_in_order(ze, rng):
    values = rng.integers(0, 2**32, 64 * 20_000, np.uint32)
    buffers, commands = [ze.upload(values), ze.allocate(values.nbytes)], ze.immediate()
    ze.launch(
        commands, ze.kernel("spin"), ze.allocate(4), np.uint32(1_000_000)
    )  # lets them queue up
    append_mirrors(ze, commands, ze.kernel("mirror"), buffers, values.size, pairs=10)
    assert ze.CommandListHostSynchronize(commands, FOREVER)
    result = ze.download(buffers[0], values.size, np.uint32)
    np.testing.assert_array_equal(result, mirrored(values, 20))


def test_replayed_kernel_sees_cache_lines_that_several_groups_updated(ze):
    count, steps = 3 * 512, 20
    ones, out = ze.upload(np.ones(count, np.float32)), ze.allocate(4 * count * steps)
    total, commands, queue = ze.upload(np.zeros(count, np.float32)), ze.list(), ze.queue()
    add, mirror = ze.kernel("saxpy"), ze.kernel("mirror")
    for step in range(steps):
        ze.launch(commands, add, total, ones, np.float32(1), groups=(512, 1, 1), size=(3, 1, 1))
        ze.barrier(commands)
        ze.launch(
            commands, mirror, out + 4 * count * step, total, groups=(512, 1, 1), size=(3, 1, 1)
        )
        ze.barrier(commands)
    ze.CommandListClose(commands)
    for replay in range(4):
        ze.execute(queue, commands)
        ze.wait(queue)
        totals = np.arange(1, steps + 1, dtype=np.float32) + replay * steps
        expected = [mirrored(np.full(count, bits), 1) for bits in totals.view(np.uint32)]
        np.testing.assert_array_equal(
            ze.download(out, count * steps, np.uint32), np.ravel(expected)
        )


def test_replays_of_a_list_with_every_kind_of_command(ze):
    buffers, result = [ze.allocate(256), ze.allocate(256)], np.zeros(64, np.uint32)
    commands, queue, kernel = ze.list(), ze.queue(), ze.kernel("mirror")
    gate, inner, done = ze.event(), ze.event(), ze.event()
    ze.fill(commands, buffers[0], b"\5\0\0\0", 256)
    ze.barrier(commands)
    append_mirrors(ze, commands, kernel, buffers, 64, pairs=1)
    ze.CommandListAppendSignalEvent(commands, inner)
    ze.CommandListAppendWaitOnEvents(commands, 2, handles(gate, inner))
    ze.CommandListAppendEventReset(commands, gate)
    ze.CommandListAppendEventReset(commands, inner)
    append_mirrors(ze, commands, kernel, buffers, 64, pairs=1)
    ze.copy(commands, result, buffers[0], 256, signal=done)
    ze.CommandListClose(commands)
    for _ in range(4):
        result[:] = 0
        ze.EventHostReset(done)
        ze.execute(queue, commands)
        assert ze.EventHostSynchronize(inner, FOREVER)
        assert not ze.EventHostSynchronize(done, MILLISECOND)
        ze.EventHostSignal(gate)
        assert ze.EventHostSynchronize(done, FOREVER)
        np.testing.assert_array_equal(result, mirrored(np.full(64, 5, np.uint32), 4))
        assert not ze.EventQueryStatus(gate)
        ze.wait(queue)


@pytest.mark.parametrize("consumer_first", [False, True])
def test_event_orders_two_streams(ze, consumer_first):
    memory, spun, result = ze.allocate(64), ze.allocate(4), ze.allocate(64)
    producer, consumer, filled, spin = ze.immediate(), ze.immediate(), ze.event(), ze.kernel("spin")

    def produce():
        ze.launch(producer, spin, spun, np.uint32(200_000))
        ze.barrier(producer)
        ze.fill(producer, memory, b"z", 64, signal=filled)

    def consume():
        ze.copy(consumer, result, memory, 64, waits=[filled])

    for step in (consume, produce) if consumer_first else (produce, consume):
        step()
    assert ze.CommandListHostSynchronize(consumer, FOREVER)
    assert ze.download(result, 64).tobytes() == b"z" * 64


def test_timeouts_and_fences(ze):
    commands, queue, gate = ze.list(), ze.queue(), ze.event()
    fence = ze.fence(queue)
    ze.barrier(commands, waits=[gate])
    ze.CommandListClose(commands)
    assert ze.FenceQueryStatus(ze.fence(queue, CONSTANTS["ZE_FENCE_FLAG_SIGNALED"]))
    for _ in range(2):
        assert not ze.FenceHostSynchronize(fence, FOREVER), "a fence that was not submitted"
        ze.execute(queue, commands, fence=fence)
        start = time.monotonic()
        assert not ze.FenceHostSynchronize(fence, 10 * MILLISECOND)
        assert not ze.CommandQueueSynchronize(queue, 10 * MILLISECOND)
        assert time.monotonic() - start >= 0.019
        assert not ze.CommandQueueSynchronize(queue, 0)
        ze.EventHostSignal(gate)
        assert ze.FenceHostSynchronize(fence, FOREVER)
        ze.FenceReset(fence)
        ze.EventHostReset(gate)


@pytest.mark.parametrize("kind", ["Event", "Fence", "CommandQueue"])
def test_wait_gives_up_on_time(lenient, kind):
    ze = lenient
    commands, queue, gate = ze.list(), ze.queue(), ze.event()
    fence = ze.fence(queue)
    ze.barrier(commands, waits=[gate])
    ze.CommandListClose(commands)
    ze.execute(queue, commands, fence=fence)
    wait, handle = {
        "Event": (ze.EventHostSynchronize, gate),
        "Fence": (ze.FenceHostSynchronize, fence),
        "CommandQueue": (ze.CommandQueueSynchronize, queue),
    }[kind]
    delays = []
    for _ in range(200):
        start = time.clock_gettime_ns(time.CLOCK_MONOTONIC_RAW)
        assert not wait(handle, MILLISECOND)
        delays.append(time.clock_gettime_ns(time.CLOCK_MONOTONIC_RAW) - start - MILLISECOND)
    ze.EventHostSignal(gate)
    assert min(delays) >= 0
    # Other processes delay some of the waits. A plain sleep ends at least 50 us late.
    assert np.quantile(delays, 0.2) < 40_000


def test_reset_list_forgets_its_commands(ze):
    memory, commands = ze.upload(np.zeros(8, np.uint8)), ze.list()
    ze.fill(commands, memory, b"a", 8)
    ze.CommandListClose(commands)
    ze.CommandListReset(commands)
    ze.fill(commands, memory, b"b", 4)
    ze.run(commands)
    assert ze.download(memory, 8).tobytes() == b"bbbb\0\0\0\0"


def test_misused_lists_are_refused(ze):
    commands, queue = ze.list(), ze.queue()
    with refused("must be closed"):
        ze.execute(queue, commands)
    with refused("immediate list cannot go to a queue"):
        ze.execute(queue, ze.immediate())
    ze.CommandListClose(commands)
    with refused("the list is closed"):
        ze.barrier(commands)
    with refused("another queue"):
        ze.execute(queue, commands, fence=ze.fence(ze.queue()))
    with refused("no queue 99"):
        ze.queue(index=99)
    with refused("no queue group 9"):
        ze.list(ordinal=9)
    with refused("beyond a pool of 1"):
        ze.event(index=1)


def test_destroying_a_queue_drops_work_that_can_never_start(lenient):
    memory, commands, queue = lenient.upload(np.zeros(4, np.uint8)), lenient.list(), lenient.queue()
    lenient.fill(commands, memory, b"a", 4, waits=[lenient.event()])
    lenient.CommandListClose(commands)
    lenient.execute(queue, commands)
    lenient.destroy(commands)
    lenient.destroy(queue)
    assert not lenient.download(memory, 4).any()


def to_host_clock(ze, ticks):
    """The time in the recent past, or at most a little ahead, when the device's clock showed it."""
    properties = ze.properties(stype=CONSTANTS["ZE_STRUCTURE_TYPE_DEVICE_PROPERTIES_1_2"])
    host, device = ze.clocks()
    half = 2 ** (properties.kernelTimestampValidBits - 1)
    return host + ((ticks - device + half) % (2 * half) - half) * 1e9 / properties.timerResolution


def test_kernel_timestamps_of_every_replay_lie_between_submission_and_completion(ze):
    memory, commands, queue, kernel = ze.allocate(4), ze.list(), ze.queue(), ze.kernel("spin")
    timed = [ze.event(TIMED), ze.event(TIMED)]
    for event in timed:
        ze.launch(commands, kernel, memory, np.uint32(300_000), signal=event)
        ze.barrier(commands)
    ze.CommandListClose(commands)
    for _ in range(4):
        before = time.clock_gettime_ns(time.CLOCK_MONOTONIC_RAW)
        ze.execute(queue, commands)
        assert ze.EventHostSynchronize(timed[1], FOREVER)
        after = time.clock_gettime_ns(time.CLOCK_MONOTONIC_RAW)
        ze.wait(queue)
        times = [to_host_clock(ze, ticks) for event in timed for ticks in ze.timestamps(event)]
        slack = 50_000  # for tying a GPU's clock to the host's
        assert before <= times[0] < times[1] <= times[2] + slack
        assert times[2] < times[3] <= after + slack
        assert times[1] - times[0] > 100_000, "300,000 dependent multiplications take longer"
        for event in timed:
            ze.EventHostReset(event)


def test_timestamps_stay_when_a_neighbouring_event_is_used_again(ze):
    memory, commands, queue, kernel = ze.allocate(8), ze.list(), ze.queue(), ze.kernel("spin")
    first, second, copied = timed = [ze.event(TIMED) for _ in range(3)]
    for event in (first, second):
        ze.launch(commands, kernel, memory, np.uint32(100_000), signal=event)
        ze.barrier(commands)
    ze.copy(commands, memory + 4, memory, 4, signal=copied)
    ze.CommandListClose(commands)
    for _ in range(3):
        for event in timed:
            ze.EventHostReset(event)
        ze.execute(queue, commands)
        ze.wait(queue)
    ze.EventHostReset(first)
    ze.launch(ze.synchronous, kernel, memory, np.uint32(100_000), signal=first)
    spans = [[to_host_clock(ze, t) for t in ze.timestamps(e)] for e in (second, copied, first)]
    assert all(start < end for start, end in spans)
    assert spans[0][0] < spans[1][0] < spans[2][1]


@pytest.mark.parametrize("kind", ["Device", "Host"])
def test_global_timestamp(ze, kind):
    memory = ze.allocate(8, kind)
    _, before = ze.clocks()
    ze.CommandListAppendWriteGlobalTimestamp(ze.synchronous, memory, *NO_EVENTS)
    _, after = ze.clocks()
    written, period = (
        int(ze.download(memory, 1, np.uint64)[0]),
        2 ** ze.properties().timestampValidBits,
    )
    assert (written - before) % period <= (after - before) % period


def test_threads_share_a_queue_and_a_module(ze, rng):
    queue, values = ze.queue(), rng.integers(0, 2**32, 64, np.uint32)
    jobs = [
        (ze.list(), ze.kernel("mirror"), [ze.upload(values), ze.allocate(256)], ze.fence(queue))
        for _ in range(4)
    ]

    def work(job):
        commands, kernel, buffers, fence = job
        for _ in range(25):
            append_mirrors(ze, commands, kernel, buffers, 64, pairs=1)
            ze.CommandListClose(commands)
            ze.execute(queue, commands, fence=fence)
            assert ze.FenceHostSynchronize(fence, FOREVER)
            ze.FenceReset(fence)
            ze.CommandListReset(commands)

    with ThreadPoolExecutor(len(jobs)) as threads:
        list(threads.map(work, jobs))
    for _, _, buffers, _ in jobs:
        np.testing.assert_array_equal(ze.download(buffers[0], 64, np.uint32), mirrored(values, 50))


def test_barrier_over_ranges_waits_and_signals(ze):
    commands, gate, done = ze.immediate(), ze.event(), ze.event()
    ranges = (1, np.uint64([64]), handles(ze.allocate(64)))
    ze.CommandListAppendMemoryRangesBarrier(commands, *ranges, *events(done, [gate]))
    assert not ze.EventHostSynchronize(done, 5 * MILLISECOND)
    ze.EventHostSignal(gate)
    assert ze.EventHostSynchronize(done, FOREVER)
    assert ze.CommandListHostSynchronize(commands, FOREVER)


def test_immediate_list_runs_recorded_lists_between_its_events(ze):
    memory, lists = ze.upload(np.zeros(8, np.uint8)), [ze.list(), ze.list()]
    for commands, pattern, size in zip(lists, (b"a", b"b"), (8, 4), strict=True):
        ze.fill(commands, memory, pattern, size)
        ze.barrier(commands)
        ze.CommandListClose(commands)
    commands, gate, done = ze.immediate(), ze.event(), ze.event()
    append = ze.CommandListImmediateAppendCommandListsExp
    with refused("only an immediate list"):
        append(ze.list(), 2, handles(*lists), *NO_EVENTS)
    with refused("must be closed"):
        append(commands, 2, handles(lists[0], ze.list()), *NO_EVENTS)
    append(commands, 2, handles(*lists), *events(done, [gate]))
    assert not ze.EventHostSynchronize(done, 5 * MILLISECOND)
    ze.EventHostSignal(gate)
    assert ze.EventHostSynchronize(done, FOREVER)
    assert ze.download(memory, 8).tobytes() == b"bbbbaaaa"
    assert ze.CommandListHostSynchronize(commands, FOREVER)


@pytest.mark.parametrize("offsets", [None, np.uint64([64, 0])], ids=["packed", "placed"])
def test_list_writes_the_timestamps_of_events(ze, offsets):
    timed, commands = [ze.event(TIMED), ze.event(TIMED)], ze.list()
    memory, out = ze.allocate(4), ze.upload(np.zeros(12, np.uint64))
    for event in timed:
        ze.launch(commands, ze.kernel("spin"), memory, np.uint32(100_000), signal=event)
        ze.barrier(commands)
    append = ze.CommandListAppendQueryKernelTimestamps
    with refused("lacks the KERNEL_TIMESTAMP"):
        append(commands, 2, handles(timed[0], ze.event()), out, offsets, *NO_EVENTS)
    with refused("past the end"):
        append(commands, 2, handles(*timed), out + 64, offsets, *NO_EVENTS)
    append(commands, 2, handles(*timed), out, offsets, *NO_EVENTS)
    ze.run(commands)
    first, second = (list(ze.timestamps(event)) * 2 for event in timed)
    expected = first + second + [0] * 4 if offsets is None else second + [0] * 4 + first
    assert ze.download(out, 12, np.uint64).tolist() == expected


def test_mapped_timestamps_are_on_the_host_clock(ze):
    mapped = CONSTANTS["ZE_EVENT_POOL_FLAG_KERNEL_MAPPED_TIMESTAMP"]
    event, kernel = (
        ze.event(CONSTANTS["ZE_EVENT_POOL_FLAG_HOST_VISIBLE"] | mapped),
        ze.kernel("spin"),
    )
    ticks, times, count = np.zeros(4, np.uint64), np.zeros(4, np.uint64), np.uint32([3])
    results = record(
        "event_query_kernel_timestamps_results_ext_properties",
        pKernelTimestampsBuffer=ticks.ctypes.data,
        pSynchronizedTimestampsBuffer=times.ctypes.data,
    )
    assert not ze.EventQueryKernelTimestampsExt(event, ze.device, count, results)
    before = time.clock_gettime_ns(time.CLOCK_MONOTONIC_RAW)
    ze.launch(ze.synchronous, kernel, ze.allocate(4), np.uint32(300_000), signal=event)
    after = time.clock_gettime_ns(time.CLOCK_MONOTONIC_RAW)
    assert ze.EventQueryKernelTimestampsExt(event, ze.device, count, results)
    assert before <= times[0] < times[1] <= after + MILLISECOND
    assert (count[0], ticks.tolist()) == (1, list(ze.timestamps(event)) * 2)
    again = np.zeros_like(ticks)
    assert ze.EventQueryTimestampsExp(event, ze.device, count, again)
    np.testing.assert_array_equal(again, ticks)


@pytest.mark.parametrize(
    ("lower", "higher"), [("PRIORITY_LOW", "NORMAL"), ("NORMAL", "PRIORITY_HIGH")]
)
def test_list_of_higher_priority_goes_first(lenient, lower, higher):
    if not lenient.properties().maxCommandQueuePriority:
        pytest.skip("the device has no priorities")
    slow, fast = (
        lenient.immediate(priority=CONSTANTS[f"ZE_COMMAND_QUEUE_PRIORITY_{name}"])
        for name in (lower, higher)
    )
    large, small, size = lenient.allocate(1 << 18), lenient.allocate(4), 1 << 18
    overtaken = 0
    for _ in range(20):
        gate, second, first = lenient.event(), lenient.event(TIMED), lenient.event(TIMED)
        lenient.fill(slow, small, b"a", 4, signal=second, waits=[gate])
        lenient.barrier(fast, waits=[gate])
        for _ in range(30):
            lenient.fill(fast, large, b"b", size)
        lenient.barrier(fast, signal=first)
        time.sleep(0.005)  # Both threads reach the gate.
        opened = time.clock_gettime_ns(time.CLOCK_MONOTONIC_RAW)
        lenient.EventHostSignal(gate)
        assert all(lenient.CommandListHostSynchronize(each, FOREVER) for each in (slow, fast))
        # Giving way ends after 10 ms, which a busy machine may exceed.
        earliest = min(lenient.timestamps(first)[1], opened + 10 * MILLISECOND)
        overtaken += lenient.timestamps(second)[0] < earliest
    assert overtaken <= 3  # A thread that was late for the gate passes it without a pause.


def test_waiting_list_of_high_priority_holds_no_other_back(lenient):
    priority = CONSTANTS["ZE_COMMAND_QUEUE_PRIORITY_PRIORITY_HIGH"]
    urgent, gate, memory = (
        lenient.immediate(priority=priority),
        lenient.event(),
        lenient.allocate(4),
    )
    lenient.barrier(urgent, waits=[gate])
    durations = []
    for _ in range(50):
        start = time.perf_counter()
        lenient.fill(lenient.synchronous, memory, b"a", 4)
        durations.append(time.perf_counter() - start)
    lenient.EventHostSignal(gate)
    assert min(durations) < 0.009
