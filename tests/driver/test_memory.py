"""Allocations, copies and fills."""

import ctypes
import itertools

import numpy as np
import pytest

from tests.driver.headers import CONSTANTS
from tests.driver.raw import FOREVER, NO_EVENTS, Session, record, refused

KINDS = ["Device", "Host", "Shared"]


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(("size", "alignment"), [(1, 0), (3 << 20, 8), (100, 1 << 16)])
def test_allocation_is_aligned_and_found_by_its_last_byte(ze, kind, size, alignment):
    memory = ze.allocate(size, kind, alignment)
    assert memory % max(alignment, 256) == 0
    base, length = ctypes.c_void_p(), ctypes.c_size_t()
    ze.MemGetAddressRange(ze.context, memory + size - 1, ctypes.byref(base), ctypes.byref(length))
    assert (base.value, length.value) == (memory, size)
    properties, device = record("memory_allocation_properties"), ctypes.c_void_p()
    ze.MemGetAllocProperties(ze.context, memory, properties, ctypes.byref(device))
    assert properties.type == CONSTANTS[f"ZE_MEMORY_TYPE_{kind.upper()}"]
    assert device.value == (None if kind == "Host" else ze.device)
    ze.MemGetAllocProperties(ze.context, memory + size, properties, None)
    assert properties.type == CONSTANTS["ZE_MEMORY_TYPE_UNKNOWN"]


def test_impossible_allocations_and_frees_are_refused(ze):
    with refused("UNSUPPORTED_SIZE"):
        ze.allocate(0)
    with refused("UNSUPPORTED_SIZE"):
        ze.allocate(ze.properties().maxMemAllocSize + 1)
    with refused("OUT_OF_DEVICE_MEMORY"):
        ze.allocate(2**64 - 1, chain=record("relaxed_allocation_limits_exp_desc", flags=1))
    with refused("UNSUPPORTED_ALIGNMENT"):
        ze.allocate(8, alignment=24)
    with refused("not the start of an allocation"):
        ze.MemFree(ze.context, ze.allocate(8) + 1)


@pytest.mark.parametrize(("dst_kind", "src_kind"), list(itertools.product(KINDS, KINDS)))
def test_copy_between_kinds(ze, rng, dst_kind, src_kind):
    data = rng.integers(1, 256, 1000, np.uint8)
    src, dst = ze.upload(data, src_kind), ze.upload(np.zeros_like(data), dst_kind)
    ze.copy(ze.synchronous, dst + 3, src + 10, 900)
    ze.copy(ze.synchronous, dst, src, 0)
    np.testing.assert_array_equal(ze.download(dst, 1000), np.pad(data[10:910], (3, 97)))


@pytest.mark.parametrize("size", [(1 << 20) + 77, (9 << 20) + 13])
def test_large_unaligned_copy(lenient, rng, size):
    data = rng.integers(1, 256, size + 5, np.uint8)
    dst = lenient.upload(np.zeros(size + 2, np.uint8))
    lenient.copy(lenient.synchronous, dst + 1, lenient.upload(data) + 5, size)
    np.testing.assert_array_equal(lenient.download(dst, size + 2), np.pad(data[5:], 1))


def test_host_memory_is_read_at_each_execution(ze):
    src, dst = np.zeros(16, np.uint8), np.zeros(16, np.uint8)
    memory, commands, queue = ze.allocate(16), ze.list(), ze.queue()
    ze.copy(commands, memory, src, 16)
    ze.barrier(commands)
    ze.copy(commands, dst, memory, 16)
    ze.CommandListClose(commands)
    for value in (1, 2, 3):
        src[:] = value
        ze.execute(queue, commands)
        ze.wait(queue)
        assert (dst == value).all()


@pytest.mark.parametrize("kind", ["Device", "Host"])
@pytest.mark.parametrize("depth", [0, 3])
def test_region_copy(ze, rng, kind, depth):
    data = rng.integers(1, 256, (5, 7, 11), np.uint8)
    expected = np.zeros_like(data)
    src, dst = ze.upload(data), ze.upload(expected, kind)
    z, slices = min(depth, 1), max(depth, 1)
    ze.copy_region(ze.synchronous, dst, (1, 2, z), src, (4, 0, 2 * z), (6, 4, depth), (11, 77))
    expected[z : z + slices, 2:6, 1:7] = data[2 * z : 2 * z + slices, :4, 4:10]
    np.testing.assert_array_equal(ze.download(dst, data.size), expected.ravel())


@pytest.mark.parametrize("kind", ["Device", "Host"])
@pytest.mark.parametrize("pattern_size", [1, 2, 4, 8, 128])
def test_fill(ze, rng, kind, pattern_size):
    pattern, size = rng.bytes(pattern_size), 128 * 5001
    memory = ze.upload(np.zeros(size + 256, np.uint8), kind)
    ze.fill(ze.synchronous, memory + 128, pattern, size)
    expected = bytes(128) + pattern * (size // pattern_size) + bytes(128)
    assert ze.download(memory, size + 256).tobytes() == expected


def test_unaligned_and_repeating_fills(lenient):
    memory = lenient.upload(np.zeros(26, np.uint8))
    lenient.fill(lenient.synchronous, memory + 1, b"abcd", 8)
    lenient.fill(lenient.synchronous, memory + 10, b"xyxyxyxy", 16)
    assert lenient.download(memory, 26).tobytes() == b"\0abcdabcd\0" + b"xy" * 8


def test_commands_that_leave_their_allocation_are_refused(ze):
    small, large, commands = ze.allocate(64), ze.allocate(256), ze.list()
    for dst, src in [(small + 1, large), (large, small + 1)]:
        with refused("64 bytes at offset 1 run past the end"):
            ze.copy(commands, dst, src, 64)
    with refused("run past the end"):
        ze.fill(commands, small, b"a", 65)
    with refused("run past the end"):
        ze.copy_region(commands, small, (0, 1, 0), large, (0, 0, 0), (8, 4, 0), (16, 0))
    with refused("less than a row"):
        ze.copy_region(commands, small, (0, 0, 0), large, (0, 0, 0), (8, 2, 0), (4, 0))
    with refused("not a power of two"):
        ze.fill(commands, small, b"abc", 63)
    with refused("not a whole number"):
        ze.fill(commands, small, b"ab", 63)


def longest_patterns(ze):
    kind = type(record("command_queue_group_properties"))
    groups = ze.listed(ze.DeviceGetCommandQueueGroupProperties, ze.device, item=kind)
    return [group.maxMemoryFillPatternSize for group in groups]


@pytest.mark.parametrize("size", [2 << 10, 4 << 10, 512 << 10, 2 << 20])
def test_the_cpu_fills_with_patterns_of_any_length(ze, rng, size):
    if not ze.takes_spirv:
        pytest.skip("CUDA takes only short patterns")
    assert longest_patterns(ze)[ze.ordinal] == 2**64 - 1
    pattern, memory = rng.bytes(size), ze.upload(np.zeros(5 * size, np.uint8), "Host")
    lead = -memory % size
    ze.fill(ze.synchronous, memory + lead, pattern, 3 * size)
    expected = bytes(lead) + 3 * pattern + bytes(2 * size - lead)
    assert ze.download(memory, 5 * size).tobytes() == expected


def test_group_that_only_copies_fills_up_to_its_longest_pattern(ze, rng):
    ordinal = 1 - ze.ordinal
    longest, commands = longest_patterns(ze)[ordinal], ze.immediate(ordinal=ordinal)
    pattern, memory = rng.bytes(longest), ze.allocate(4 * longest)
    ze.fill(commands, memory, pattern, 4 * longest)
    assert ze.CommandListHostSynchronize(commands, FOREVER)
    assert ze.download(memory, 4 * longest).tobytes() == 4 * pattern
    with refused("not a power of two up to"):
        ze.fill(commands, memory, 2 * pattern, 4 * longest)


@pytest.mark.parametrize("kind", KINDS)
def test_copy_from_another_context(ze, rng, kind):
    data, dst, commands = rng.integers(1, 256, 100, np.uint8), ze.allocate(101), ze.list()
    with Session(ze.library) as other:
        src, append = other.upload(data, kind), ze.CommandListAppendMemoryCopyFromContext
        with refused("run past the end of an allocation of 100"):
            append(commands, dst, other.context, src, 101, *NO_EVENTS)
        append(commands, dst, other.context, src + 1, 99, *NO_EVENTS)
        ze.run(commands)
    np.testing.assert_array_equal(ze.download(dst, 99), data[1:])


def test_hints_and_residency_leave_the_bytes_alone(ze):
    memory, commands = ze.upload(np.arange(64, dtype=np.uint8), "Shared"), ze.list()
    ze.CommandListAppendMemoryPrefetch(commands, memory, 64)
    for advice in range(10):
        ze.CommandListAppendMemAdvise(commands, ze.device, memory, 64, advice)
    with refused("INVALID_ENUMERATION"):
        ze.CommandListAppendMemAdvise(commands, ze.device, memory, 64, 10)
    ze.run(commands)
    for change in (ze.ContextEvictMemory, ze.ContextMakeMemoryResident):
        change(ze.context, ze.device, memory, 64)
        with refused("run past the end"):
            change(ze.context, ze.device, memory, 65)
    assert ze.download(memory, 64).tolist() == list(range(64))


def test_closed_list_takes_hints_except_in_strict_mode(lenient, strict):
    def advise(ze):
        commands = ze.list()
        ze.CommandListClose(commands)
        return ze.CommandListAppendMemAdvise(commands, ze.device, ze.allocate(8, "Shared"), 8, 0)

    assert advise(lenient)
    with refused("the list is closed"):
        advise(strict)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(
    "name", ["MEMORY_EXPORT_DESC", "MEMORY_IMPORT_FD", "MEMMAP_SYSMEM_EXT_DESC"]
)
def test_external_memory_is_refused_and_not_ignored(ze, kind, name):
    chain = record("base_desc", stype=CONSTANTS[f"ZE_STRUCTURE_TYPE_EXTERNAL_{name}"])
    with refused("UNSUPPORTED_FEATURE: memory cannot be imported"):
        ze.allocate(4096, kind, chain=chain)
