"""Each refusal of DNNL_LZ_STRICT=1, beside the correct form that it must accept."""

import ctypes
import os
import time

import numpy as np
import pytest

from tests.driver.headers import CONSTANTS
from tests.driver.raw import FOREVER, HOST_SCOPE, KERNELS, TIMED, Local, record, refused

DEVICE_SCOPE = CONSTANTS["ZE_EVENT_SCOPE_FLAG_DEVICE"]
RACE = "strict mode: .* with no barrier"


@pytest.fixture
def spirv(strict):
    """For what the driver learns from SPIR-V, or does to the CPU's memory."""
    if not strict.takes_spirv:
        pytest.skip("the device takes no SPIR-V")


def filling_list(ze, memory, **order):
    commands = ze.list()
    ze.fill(commands, memory, b"a", 64, **order)
    ze.CommandListClose(commands)
    return commands


def test_first_queue_group_only_copies(strict):
    memory, commands = strict.allocate(64), strict.list(ordinal=0)
    with refused("group 0 only copies"):
        strict.launch(commands, strict.kernel("constants"), memory)
    with refused("power of two up to 16"):
        strict.fill(commands, memory, bytes(32), 64)
    strict.fill(commands, memory, bytes(16), 64)
    with refused("list is for queue group 0, but the queue is in group 1"):
        strict.run(commands)


@pytest.mark.parametrize("awaited_earlier", [False, True])
def test_a_copy_that_would_wait_inside_the_call(strict, awaited_earlier):
    commands, gate, memory = strict.immediate(), strict.event(), strict.allocate(64)
    array, order = np.zeros(64, np.uint8), {} if awaited_earlier else {"waits": [gate]}
    if awaited_earlier:
        strict.barrier(commands, waits=[gate])
    try:
        for dst, src in [(memory, array), (array, memory)]:
            with refused("would wait there for an event"):
                strict.copy(commands, dst, src, 64, **order)
        strict.copy(commands, strict.allocate(64), strict.allocate(64, "Host"), 64, **order)
    finally:
        strict.EventHostSignal(gate)
    strict.copy(commands, memory, array, 64, **order)
    strict.CommandListHostSynchronize(commands, FOREVER)


def test_in_order_flags(strict, lenient):
    for make, kind in [("list", "LIST"), ("immediate", "QUEUE")]:
        flags = CONSTANTS[f"ZE_COMMAND_{kind}_FLAG_IN_ORDER"]
        assert getattr(lenient, make)(flags=flags)
        with refused("IN_ORDER"):
            getattr(strict, make)(flags=flags)


def test_timestamps_are_narrow_and_wrap_a_second_after_start(load_driver, strict):
    with type(strict)(load_driver(DNNL_LZ_STRICT="1")) as fresh:
        host, ticks = fresh.clocks()
        properties, event = fresh.properties(), fresh.event(TIMED)
        assert (properties.kernelTimestampValidBits, properties.timerResolution) == (32, 52)
        fresh.EventHostSignal(event)
        assert fresh.timestamps(event)[0] < 2**32
        time.sleep(1)
        later_host, later_ticks = fresh.clocks()
    assert later_ticks < 2**32 < ticks < 2**36
    assert (later_ticks - ticks) % 2**36 == pytest.approx((later_host - host) * 0.0192, abs=2)


def test_allocations_over_4_gb_need_the_record_and_the_build_flag(strict, lenient):
    if lenient.properties().maxMemAllocSize < 5 << 30:
        pytest.skip("the device has too little memory")
    with refused("UNSUPPORTED_SIZE"):
        strict.allocate(4 << 30)
    memory = strict.allocate(4 << 30, chain=record("relaxed_allocation_limits_exp_desc", flags=1))
    with refused("greater-than-4GB"):
        strict.launch(strict.list(), strict.kernel("constants"), memory)
    built = strict.module(flags=b"-ze-opt-greater-than-4GB-buffer-required")
    kernel = strict.kernel("constants", strict.module(strict.native_binary(built), native=True))
    strict.launch(strict.synchronous, kernel, memory + (4 << 30) - 12)
    assert strict.download(memory + (4 << 30) - 4, 1, np.int32) == 9


def test_fill_and_copy_rules(strict):
    memory, commands = strict.allocate(64), strict.list()
    with refused("multiple of its pattern"):
        strict.fill(commands, memory + 2, b"abcd", 8)
    with refused("ordinary host memory cannot be filled"):
        strict.fill(commands, np.zeros(8, np.uint8), b"a", 8)
    with refused("OVERLAPPING_REGIONS"):
        strict.copy(commands, memory, memory + 15, 16)
    strict.copy(commands, memory, memory + 16, 16)


def test_launch_rules(strict):
    memory, commands, kernel = strict.allocate(256), strict.list(), strict.kernel("constants")
    ordinary = np.zeros(3, np.int32)
    with refused("lies in no allocation"):
        strict.launch(commands, kernel, ordinary.ctypes.data)
    with refused("null pointer as a null value"):
        strict.set_argument(kernel, 0, 0)
    with refused("overflow 32 bits"):
        strict.launch(commands, kernel, memory, groups=(2**26, 1, 1), size=(64, 1, 1))
    with refused("the device has 65536"):
        strict.launch(commands, strict.kernel("locals"), memory, Local(65536), Local(4))


@pytest.mark.usefixtures("spirv")
def test_modules_that_an_arc_card_cannot_build(strict):
    with refused("double precision"):
        strict.module((KERNELS / "demanding.spv").read_bytes())
    code = strict.source()
    with refused(r"SPIR-V 1\.3; the device takes up to 1\.2"):
        strict.module(code[:5] + b"\3" + code[6:])


@pytest.mark.usefixtures("spirv")
def test_binaries_of_a_lenient_run_are_held_to_the_same_limits(strict, lenient):
    def carry_over(code):
        return strict.module(lenient.native_binary(lenient.module(code)), native=True)

    code = lenient.source()
    assert strict.kernel("constants", carry_over(code))
    with refused("double precision"):
        carry_over((KERNELS / "demanding.spv").read_bytes())
    with refused(r"SPIR-V 1\.3"):
        carry_over(code[:5] + b"\3" + code[6:])


@pytest.mark.usefixtures("spirv")
def test_host_cannot_reach_device_memory(strict, tmp_path):
    def view(kind):
        return (ctypes.c_char * 8).from_address(strict.upload(np.zeros(8, np.uint8), kind))

    with (tmp_path / "sink").open("wb") as sink:
        assert os.write(sink.fileno(), view("Shared")) == 8
        with pytest.raises(OSError, match="Bad address"):
            os.write(sink.fileno(), view("Device"))
    flag = CONSTANTS["ZE_KERNEL_INDIRECT_ACCESS_FLAG_DEVICE"]
    with refused("stored pointers"):
        strict.KernelSetIndirectAccess(strict.kernel("spin"), flag)


@pytest.mark.parametrize("second", ["reads", "writes", "overwrites source"])
def test_race_in_a_list(strict, second):
    a, b, c = (strict.upload(np.zeros(64, np.uint8)) for _ in range(3))
    dst, src = {"reads": (c, b), "writes": (b, c), "overwrites source": (a, c)}[second]
    racy, ordered = strict.list(), strict.list()
    for commands in (racy, ordered):
        strict.copy(commands, b, a, 64)
        if commands == ordered:
            strict.barrier(commands)
        strict.copy(commands, dst + 63, src + 63, 1)
    with refused(RACE):
        strict.run(racy)
    strict.run(ordered)


@pytest.mark.usefixtures("spirv")
@pytest.mark.parametrize("name", ["mirror", "copy_by_struct", "vector_copy"])
def test_kernels_race_only_on_what_they_write(strict, name):
    src, first, second = (strict.allocate(64) for _ in range(3))
    commands, kernel = strict.immediate(), strict.kernel(name)
    strict.launch(commands, kernel, first, src)
    strict.launch(commands, kernel, second, src)
    with refused(f"kernel {name} reads .* earlier kernel {name} writes"):
        strict.launch(commands, kernel, strict.allocate(64), first + 16)
    strict.barrier(commands)
    strict.launch(commands, kernel, first, first)
    assert strict.CommandListHostSynchronize(commands, FOREVER)


def test_disjoint_copies_do_not_race(strict):
    src, dst, commands = strict.allocate(256), strict.allocate(256), strict.immediate()
    strict.copy(commands, dst, src, 64)
    strict.copy(commands, dst + 64, src, 64)
    for x in (0, 8):
        strict.copy_region(commands, dst + 128, (x, 0, 0), src, (0, 0, 0), (8, 4, 0), (32, 0))
    strict.fill(commands, dst + 128 + 16, b"a", 16)
    with refused(RACE):
        strict.fill(commands, dst + 128 + 48, b"a", 17)
    assert strict.CommandListHostSynchronize(commands, FOREVER)


def test_event_orders_only_its_own_command_and_only_with_a_scope(strict):
    a, b, c = (strict.allocate(64) for _ in range(3))
    scoped, unscoped = strict.event(scope=DEVICE_SCOPE), strict.event(scope=0)
    commands = strict.immediate()
    strict.fill(commands, a, b"a", 64)
    strict.fill(commands, b, b"b", 64, signal=scoped)
    strict.fill(commands, c, b"c", 64, signal=unscoped)
    strict.barrier(commands, waits=[scoped, unscoped])
    strict.fill(commands, b, b"x", 64)
    for memory in (a, c):
        with refused(RACE):
            strict.fill(commands, memory, b"x", 64)
    assert strict.CommandListHostSynchronize(commands, FOREVER)


def test_event_that_was_not_reset_orders_nothing(strict):
    memory, commands, event = strict.allocate(64), strict.immediate(), strict.event()
    strict.EventHostSignal(event)
    strict.fill(commands, memory, b"a", 64, signal=event)
    with refused(RACE):
        strict.fill(commands, memory, b"b", 64, waits=[event])
    assert strict.CommandListHostSynchronize(commands, FOREVER)


@pytest.mark.parametrize("same_queue", [True, False])
def test_race_between_submissions(strict, same_queue):
    memory, queue, event = strict.allocate(64), strict.queue(), strict.event()
    other = queue if same_queue else strict.queue()
    strict.execute(queue, filling_list(strict, memory, signal=event))
    with refused(RACE):
        strict.execute(other, filling_list(strict, memory))
    strict.execute(other, filling_list(strict, memory, waits=[event]))
    strict.wait(other)


def test_list_and_memory_are_in_use_until_the_host_has_seen_them_done(strict):
    memory, queue = strict.allocate(64), strict.queue()
    commands, fence = filling_list(strict, memory), strict.fence(queue)
    strict.execute(queue, commands, fence=fence)
    with refused("executed again while it is in flight"):
        strict.execute(queue, commands)
    with refused("reset while it is in flight"):
        strict.CommandListReset(commands)
    with refused("destroyed while it is in flight"):
        strict.destroy(commands)
    with refused("freed while a fill that writes it is in flight"):
        strict.destroy(memory)
    assert strict.FenceHostSynchronize(fence, FOREVER)
    strict.destroy(memory)
    with refused("memory that has been freed"):
        strict.execute(queue, commands)


def test_list_without_memory_is_in_flight_too(strict):
    commands, queue = strict.list(), strict.queue()
    strict.barrier(commands, waits=[gate := strict.event()])
    strict.CommandListClose(commands)
    strict.execute(queue, commands)
    with refused("reset while it is in flight"):
        strict.CommandListReset(commands)
    strict.EventHostSignal(gate)
    strict.wait(queue)


def test_immediate_list_in_flight_cannot_be_destroyed(strict):
    memory, commands = strict.allocate(64), strict.immediate()
    strict.fill(commands, memory, b"a", 64)
    with refused("immediate list cannot be destroyed"):
        strict.destroy(commands)
    assert strict.CommandListHostSynchronize(commands, FOREVER)


def test_host_needs_host_scope_to_read_results(strict):
    host, device, commands = strict.allocate(64, "Host"), strict.allocate(64), strict.immediate()
    unseen, seen, inner = (strict.event(scope=s) for s in (DEVICE_SCOPE, HOST_SCOPE, DEVICE_SCOPE))
    strict.fill(commands, device, b"a", 64, signal=inner)
    strict.fill(commands, host, b"a", 64, signal=unseen)
    strict.barrier(commands, signal=seen)
    assert strict.EventHostSynchronize(inner, FOREVER)
    with refused("signal scope lacks HOST"):
        strict.EventHostSynchronize(unseen, FOREVER)
    assert strict.EventHostSynchronize(seen, FOREVER)


def test_event_pool_rules(strict):
    pool = strict.pool(flags=0)
    event = strict.event(pool=pool)
    for call in (strict.EventHostSignal, strict.EventQueryStatus):
        with refused("HOST_VISIBLE"):
            call(event)
    with refused("another event has index 0"):
        strict.event(pool=pool)
    with refused("events must be destroyed before it"):
        strict.destroy(pool)
    strict.destroy(event)
    assert strict.event(pool=pool)


def test_module_outlives_its_kernels(strict):
    strict.kernel("saxpy")
    with refused("kernels must be destroyed before it"):
        strict.destroy(strict.test_module)
