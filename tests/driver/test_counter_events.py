"""Counter-based events, which stand for the last signal that they were given to."""

import numpy as np
import pytest

from tests.driver.headers import CONSTANTS
from tests.driver.raw import FOREVER, NO_EVENTS, handles, record, refused

A_WHILE = 5_000_000
LONG = 20_000_000_000


@pytest.fixture
def ze(lenient):
    """Strict mode has no in-order lists, which these events need."""
    return lenient


def closed(ze, **order):
    commands = ze.list()
    ze.barrier(commands, **order)
    ze.CommandListClose(commands)
    return commands


def test_event_begins_complete_and_follows_each_new_signal(ze):
    event, commands = ze.counter_event(), ze.immediate()
    for _ in range(3):
        assert ze.EventQueryStatus(event)
        gate = ze.event()
        ze.barrier(commands, signal=event, waits=[gate, event])
        assert not ze.EventHostSynchronize(event, A_WHILE)
        ze.EventHostSignal(gate)
        assert ze.EventHostSynchronize(event, LONG)


def test_wait_holds_on_to_the_signal_that_the_event_stood_for(ze):
    event, gate, done = ze.counter_event(), ze.event(), ze.event()
    ze.barrier(ze.immediate(), signal=event, waits=[gate])
    ze.barrier(ze.immediate(), signal=done, waits=[event])
    ze.barrier(ze.synchronous, signal=event)
    assert ze.EventQueryStatus(event)
    ze.destroy(event)
    assert not ze.EventHostSynchronize(done, A_WHILE)
    ze.EventHostSignal(gate)
    assert ze.EventHostSynchronize(done, LONG)


def test_every_run_of_a_list_signals_anew_and_a_recorded_wait_follows(ze):
    event, gate, done = ze.counter_event(), ze.event(), ze.event()
    producer, consumer = (
        closed(ze, signal=event, waits=[gate]),
        closed(ze, signal=done, waits=[event]),
    )
    queues = ze.queue(), ze.queue()
    for _ in range(3):
        ze.execute(queues[0], producer)
        ze.execute(queues[1], consumer)
        assert not ze.EventHostSynchronize(done, A_WHILE)
        assert not ze.EventQueryStatus(event)
        ze.EventHostSignal(gate)
        assert ze.EventHostSynchronize(done, LONG)
        assert ze.EventQueryStatus(event)
        ze.EventHostReset(gate)
        ze.EventHostReset(done)
        ze.barrier(ze.synchronous, signal=event)


def test_two_lists_can_wait_for_each_other(ze):
    there, back, lists = ze.counter_event(), ze.counter_event(), (ze.list(), ze.list())
    memory, queues = ze.upload(np.zeros(3, np.uint8)), (ze.queue(), ze.queue())
    ze.fill(lists[0], memory, b"a", 1, signal=there)
    ze.copy(lists[1], memory + 1, memory, 1, signal=back, waits=[there])
    ze.copy(lists[0], memory + 2, memory + 1, 1, waits=[back])
    for commands in lists:
        ze.CommandListClose(commands)
    ze.execute(queues[0], lists[0])
    assert not ze.CommandQueueSynchronize(queues[0], A_WHILE)
    ze.execute(queues[1], lists[1])
    assert ze.CommandQueueSynchronize(queues[0], LONG)
    assert ze.download(memory, 3).tobytes() == b"aaa"


def test_refused_work_does_not_move_the_event(ze):
    event, queue = ze.counter_event(), ze.queue()
    with refused("not a power of two"):
        ze.fill(ze.list(), ze.allocate(6), b"abc", 6, signal=event)
    assert ze.EventQueryStatus(event)
    commands = closed(ze, signal=event)
    ze.execute(queue, commands)
    ze.wait(queue)
    with refused("must be closed"):
        ze.execute(queue, commands, ze.list())
    assert ze.EventQueryStatus(event)


def test_timestamps_are_those_of_the_latest_run(ze):
    event = ze.counter_event(CONSTANTS["ZE_EVENT_COUNTER_BASED_FLAG_DEVICE_TIMESTAMP"])
    commands, queue, out = ze.list(), ze.queue(), ze.allocate(32)
    ze.launch(commands, ze.kernel("spin"), ze.allocate(4), np.uint32(100_000), signal=event)
    ze.CommandListAppendQueryKernelTimestamps(commands, 1, handles(event), out, None, *NO_EVENTS)
    ze.CommandListClose(commands)
    last_end = 0
    for _ in range(3):
        ze.execute(queue, commands)
        assert ze.EventHostSynchronize(event, FOREVER)
        start, end = ze.timestamps(event)
        ze.wait(queue)
        assert last_end < start < end
        assert ze.download(out, 2, np.uint64).tolist() == [start, end]
        last_end = end


def test_what_such_an_event_cannot_do(ze):
    event = ze.counter_event()
    for change in (ze.EventHostSignal, ze.EventHostReset):
        with refused("cannot be reset, nor signalled"):
            change(event)
    with refused("cannot be reset, nor signalled"):
        ze.CommandListAppendEventReset(ze.list(), event)
    with refused("UNSUPPORTED_FEATURE"):
        ze.counter_event(CONSTANTS["ZE_EVENT_COUNTER_BASED_FLAG_IPC"])
    stype = CONSTANTS["ZE_STRUCTURE_TYPE_EVENT_COUNTER_BASED_EXTERNAL_SYNC_ALLOCATION_DESC"]
    with refused("UNSUPPORTED_FEATURE"):
        ze.counter_event(chain=record("base_desc", stype=stype))
