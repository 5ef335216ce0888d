"""Modules, kernels and launches."""

import ctypes

import numpy as np
import pytest

from tests.driver.headers import CONSTANTS
from tests.driver.kernels import build
from tests.driver.raw import KERNELS, NO_EVENTS, Local, record, refused

RECORD = np.dtype([("small", "i1"), ("large", "i8"), ("list", "f4", 3)], align=True)


def run_constants(ze, module):
    out = ze.upload(np.full(3, -99, np.int32))
    ze.launch(ze.synchronous, ze.kernel("constants", module), out)
    return ze.download(out, 3, np.int32).tolist()


def test_test_kernels_are_current():
    assert build.DIGEST.read_text() == build.source_digest()


def test_launch_takes_arguments_as_they_were_at_the_append(ze, rng):
    x, y = rng.standard_normal((2, 4096), np.float32)
    on_x, on_y = ze.upload(x), ze.upload(y)
    kernel, commands = ze.kernel("saxpy"), ze.list()
    for a in (2, -5):
        ze.launch(commands, kernel, on_y, on_x, np.float32(a), groups=(64, 1, 1), size=(64, 1, 1))
        ze.barrier(commands)
    ze.set_argument(kernel, 2, np.float32(100))
    ze.run(commands)
    expected = y - 3 * x.astype(np.float64)
    np.testing.assert_allclose(ze.download(on_y, 4096, np.float32), expected, atol=1e-5)


def test_three_dimensional_grid(ze):
    out = ze.allocate(8 * 9 * 8 * 4)
    ze.launch(ze.synchronous, ze.kernel("grid"), out, groups=(2, 3, 4), size=(4, 3, 2))
    z, y, x = np.indices((8, 9, 8))
    expected = x // 4 + 10 * (y // 3) + 100 * (z // 2)
    np.testing.assert_array_equal(ze.download(out, expected.size, np.uint32), expected.ravel())


def test_scalar_struct_vector_and_null_arguments(ze):
    out = ze.allocate(7 * 8)
    struct = np.array((-3, 2**40, (1, 2, 3)), RECORD)
    vector = np.array([4, 5, 6, 7], np.float32)
    kernel = ze.kernel("arguments")
    ze.launch(ze.synchronous, kernel, out, np.int8(-8), struct, np.int16(-300), None, vector)
    assert ze.download(out, 7, np.int64).tolist() == [-8, -3, 2**40, 3, -300, 1, 7]


def test_argument_with_wide_alignment(ze):
    out, vector = ze.allocate(4), np.arange(10, 90, 10, dtype=np.int32)
    ze.launch(ze.synchronous, ze.kernel("wide_argument"), out, np.int8(3), vector)
    assert ze.download(out, 1, np.int32) == 93


@pytest.mark.parametrize("first_size", [256, 260, 60_000])
def test_local_arguments_and_static_local_memory_do_not_overlap(ze, first_size):
    out, kernel = ze.allocate(3 * 64 * 4), ze.kernel("locals")
    arguments = (out, Local(first_size), Local(256))
    ze.launch(ze.synchronous, kernel, *arguments, groups=(3, 1, 1), size=(64, 1, 1))
    expected = np.tile(10101 * np.arange(64)[::-1], 3)
    np.testing.assert_array_equal(ze.download(out, 3 * 64, np.int32), expected)


def test_constants_and_their_defaults_survive_in_the_native_binary(lenient):
    module = lenient.module(constants={1: -4, 12: 2**31 - 1})
    reloaded = lenient.module(lenient.native_binary(module), native=True)
    assert run_constants(lenient, lenient.test_module) == [7, 0, 9]
    assert run_constants(lenient, module) == [-4, 2**31 - 1, 9]
    assert run_constants(lenient, reloaded) == [-4, 2**31 - 1, 9]


def test_damaged_native_binary_is_refused(lenient, rng):
    binary = lenient.native_binary(lenient.test_module)
    for position in [*range(48), *rng.integers(48, len(binary), 50), len(binary) - 1]:
        flipped = bytearray(binary)
        flipped[position] ^= 1
        for damaged in (bytes(flipped), binary[: max(position, 1)]):
            with refused("INVALID_NATIVE_BINARY"):
                lenient.module(damaged, native=True)


def sealed(magic, body):
    """A native binary with the checksum of csrc/driver/support.c."""
    total = len(body)
    for start in range(0, len(body), 8):
        total ^= int.from_bytes(body[start : start + 8], "little")
        total = total * 0x9E3779B97F4A7C15 % 2**64
        total ^= total >> 29
    return magic + total.to_bytes(8, "little") + body


def test_native_binary_of_another_device_is_refused(lenient):
    binary = lenient.native_binary(lenient.test_module)
    magic, target, rest = binary[:8], binary[16:32], binary[32:]
    assert sealed(magic, target + rest) == binary
    with refused("INVALID_NATIVE_BINARY.*another device"):
        lenient.module(sealed(magic, target[::-1] + rest), native=True)


def test_source_for_another_kind_of_device_is_refused(lenient):
    other = KERNELS / ("kernels.ptx" if lenient.takes_spirv else "kernels.spv")
    with refused("INVALID_NATIVE_BINARY"):
        lenient.module(other.read_bytes(), native=True)


def test_cut_source_is_refused_with_a_log(lenient):
    log = ctypes.c_void_p()
    with refused("MODULE_BUILD_FAILURE"):
        lenient.module(lenient.source()[:-40], log=ctypes.byref(log))
    get = lenient.ModuleBuildLogGetString
    text = lenient.listed(get, log, item=ctypes.c_char, count=ctypes.c_size_t).value
    lenient.ModuleBuildLogDestroy(log)
    assert (b"cut short" if lenient.takes_spirv else b"line") in text


def test_names_and_properties(lenient):
    names = lenient.listed(lenient.ModuleGetKernelNames, lenient.test_module, item=ctypes.c_char_p)
    assert {b"saxpy", b"locals", b"spin"} <= set(names)
    kernel, properties = lenient.kernel("locals"), record("kernel_properties")
    lenient.KernelGetProperties(kernel, properties)
    assert properties.numKernelArgs == 3
    assert properties.localMemSize >= 256
    name = lenient.listed(lenient.KernelGetName, kernel, item=ctypes.c_char, count=ctypes.c_size_t)
    assert name.raw == b"locals\0"
    with refused("INVALID_KERNEL_NAME.*absent"):
        lenient.kernel("absent")


def test_suggested_group_size_divides_the_grid(lenient):
    sizes = [ctypes.c_uint32() for _ in range(3)]
    lenient.KernelSuggestGroupSize(lenient.kernel("grid"), 7, 1000, 9, *map(ctypes.byref, sizes))
    assert [size.value for size in sizes] == [7, 25, 1]


def test_spirv_demands(lenient):
    if not lenient.takes_spirv:
        pytest.skip("the device takes no SPIR-V")
    code = (KERNELS / "demanding.spv").read_bytes()
    with refused("MODULE_BUILD_FAILURE.*constant 5"):
        lenient.module(code, constants={5: 1})
    kernel = lenient.kernel("fixed_group", lenient.module(code))
    assert lenient.KernelSetGroupSize(kernel, 8, 2, 1)
    for _ in range(2):
        with refused("requires group size 8 x 2 x 1"):
            lenient.KernelSetGroupSize(kernel, 16, 1, 1)


def test_bad_launches_are_refused_and_record_nothing(ze):
    out, commands, event = ze.upload(np.zeros(64, np.int32)), ze.list(), ze.event()
    kernel = ze.kernel("locals")
    with refused("argument 1 of kernel locals is not set"):
        ze.launch(commands, kernel, out, signal=event)
    with refused("INVALID_KERNEL_ARGUMENT_INDEX"):
        ze.set_argument(kernel, 3, out)
    with refused("argument 0 has 8 bytes, not 4"):
        ze.set_argument(kernel, 0, np.int32(0))
    with refused("argument 1 is local memory"):
        ze.set_argument(kernel, 1, out)
    with refused("OUT_OF_DEVICE_MEMORY.*local memory"):
        ze.launch(commands, kernel, out, Local(2**30), Local(4), waits=[event])
    with refused("INVALID_GLOBAL_WIDTH_DIMENSION"):
        ze.launch(commands, kernel, out, Local(4), Local(4), groups=(1, 0, 1))
    with refused("INVALID_GROUP_SIZE_DIMENSION"):
        ze.KernelSetGroupSize(kernel, 1024, 1024, 1)
    with refused("INVALID_ARGUMENT"):
        ze.KernelSetGroupSize(kernel, 0, 1, 1)
    ze.run(commands)
    assert not ze.EventQueryStatus(event)
    assert not ze.download(out, 64, np.int32).any()


def test_recorded_launch_outlives_its_kernel_and_module(lenient):
    out, commands = lenient.allocate(12), lenient.list()
    kernel = lenient.kernel("constants")
    lenient.launch(commands, kernel, out)
    lenient.destroy(lenient.test_module)
    lenient.destroy(kernel)
    lenient.run(commands)
    assert lenient.download(out, 3, np.int32).tolist() == [7, 0, 9]


def test_group_size_records_of_a_kernel(ze):
    kernel, preferred = ze.kernel("saxpy"), record("kernel_preferred_group_size_properties")
    largest = record(
        "kernel_max_group_size_properties_ext",
        stype=CONSTANTS["ZE_STRUCTURE_TYPE_KERNEL_MAX_GROUP_SIZE_EXT_PROPERTIES"],
        pNext=ctypes.addressof(preferred),
    )
    ze.KernelGetProperties(kernel, record("kernel_properties", pNext=ctypes.addressof(largest)))
    assert preferred.preferredMultiple == ze.properties().physicalEUSimdWidth
    ze.KernelSetGroupSize(kernel, largest.maxGroupSize, 1, 1)
    with refused("INVALID_GROUP_SIZE_DIMENSION"):
        ze.KernelSetGroupSize(kernel, largest.maxGroupSize + 1, 1, 1)


def test_settings_of_a_kernel(ze):
    kernel = ze.kernel("saxpy")
    assert ze.answer(ze.KernelGetIndirectAccess, kernel, kind=ctypes.c_uint32) == 0
    ze.KernelSetIndirectAccess(kernel, 5)
    assert ze.answer(ze.KernelGetIndirectAccess, kernel, kind=ctypes.c_uint32) == 5
    ze.KernelSetCacheConfig(kernel, CONSTANTS["ZE_CACHE_CONFIG_FLAG_LARGE_DATA"])
    with refused("INVALID_ENUMERATION"):
        ze.KernelSetCacheConfig(kernel, 4)


def test_cooperative_launch_takes_the_groups_that_it_offers(ze):
    kernel, out = ze.kernel("locals"), ze.upload(np.zeros(64, np.int32))
    most = ze.answer(ze.KernelSuggestMaxCooperativeGroupCount, kernel, kind=ctypes.c_uint32)
    for index, value in enumerate([out, Local(256), Local(256)]):
        ze.set_argument(kernel, index, value)
    ze.KernelSetGroupSize(kernel, 64, 1, 1)
    append = ze.CommandListAppendLaunchCooperativeKernel
    with refused("INVALID_GLOBAL_WIDTH_DIMENSION"):
        append(ze.synchronous, kernel, np.uint32([1, most + 1, 1]), *NO_EVENTS)
    append(ze.synchronous, kernel, np.uint32([most, 1, 1]), *NO_EVENTS)
    np.testing.assert_array_equal(ze.download(out, 64, np.int32), 10101 * np.arange(64)[::-1])
