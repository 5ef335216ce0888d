"""What drivers, devices and contexts say of themselves, above all of what they lack."""

import ctypes
import re
from pathlib import Path

import numpy as np
import pytest

from tests.driver import programs
from tests.driver.headers import CONSTANTS, CSRC, FUNCTIONS, STRUCTS
from tests.driver.raw import FOREVER, handles, record, refused


@pytest.mark.parametrize(
    ("owner", "function", "name"),
    [
        ("driver", "DriverGetIpcProperties", "driver_ipc_properties"),
        ("device", "DeviceGetImageProperties", "device_image_properties"),
        ("device", "DeviceGetExternalMemoryProperties", "device_external_memory_properties"),
        ("test_module", "ModuleGetProperties", "module_properties"),
    ],
)
def test_missing_features_are_reported_as_zeros(ze, owner, function, name):
    fields = [field for _, field, _ in STRUCTS[f"ze_{name}_t"][2:]]
    properties = record(name, **dict.fromkeys(fields, 85))
    getattr(ze, function)(getattr(ze, owner), properties)
    assert [getattr(properties, field) for field in fields] == [0] * len(fields)
    assert properties.stype == record(name).stype


def test_refused_pool_leaves_a_null_handle(ze):
    pool = ctypes.c_void_p(85)
    desc = record("event_pool_desc", flags=CONSTANTS["ZE_EVENT_POOL_FLAG_IPC"], count=1)
    with refused("UNSUPPORTED_FEATURE"):
        ze.EventPoolCreate(ze.context, desc, 0, None, ctypes.byref(pool))
    assert pool.value is None


MAKERS = [name for name in FUNCTIONS if re.search("Create|MemAlloc", name)]


@pytest.mark.parametrize("name", MAKERS)
def test_failure_to_make_something_leaves_a_null_handle(ze, name):
    kinds, made = FUNCTIONS[name][2], ctypes.c_void_p(85)
    arguments = [0] * len(kinds)
    arguments[-2 if name == "zeModuleCreate" else -1] = ctypes.byref(made)
    with refused("INVALID_NULL"):
        getattr(ze, name.removeprefix("ze"))(*arguments)
    assert made.value is None


def test_device_is_a_root_and_its_own_peer(ze):
    assert ze.answer(ze.DeviceGetRootDevice, ze.device) is None
    assert ze.answer(ze.DeviceCanAccessPeer, ze.device, ze.device, kind=ctypes.c_uint8) == 1
    properties = record("device_p2p_properties")
    ze.DeviceGetP2PProperties(ze.device, ze.device, properties)
    assert properties.flags & CONSTANTS["ZE_DEVICE_P2P_PROPERTY_FLAG_ACCESS"]


def test_memory_has_a_bus_width(ze):
    kind = type(record("device_memory_properties"))
    (memory,) = ze.listed(ze.DeviceGetMemoryProperties, ze.device, item=kind)
    assert memory.maxBusWidth >= 64


@pytest.mark.parametrize(("flags", "found"), [(1, True), (2, False), (2**32 - 1, True)])
def test_drivers_by_type(ze, flags, found):
    desc = record("init_driver_type_desc", flags=flags)
    drivers = ze.listed(lambda count, out: ze.InitDrivers(count, out, desc))
    assert list(drivers) == [ze.driver] * found


def test_context_for_chosen_devices(ze):
    def create(count, devices):
        return ze.create("Context", ze.driver, record("context_desc"), count, devices, variant="Ex")

    with refused("INVALID_SIZE"):
        create(1, None)
    ze.context = create(1, handles(ze.device))
    assert ze.download(ze.upload(np.uint8([1, 2, 3]), "Host"), 3).tolist() == [1, 2, 3]
    assert ze.ContextGetStatus(ze.context)


def test_context_keeps_to_its_devices_among_several(tmp_path):
    sources = [Path(__file__).with_name("choose_devices.c"), *(CSRC / "driver").glob("*.c")]
    done = programs.run(programs.build(tmp_path / "choose", *sources, "-pthread", "-ldl"))
    assert done.stdout == "opens 2, memory from 2, status 0, peer 0"


def test_system_barrier_is_for_the_cpu(ze):
    if ze.takes_spirv:
        assert ze.ContextSystemBarrier(ze.context, ze.device)
    else:
        with refused("UNSUPPORTED_FEATURE"):
            ze.ContextSystemBarrier(ze.context, ze.device)


def test_one_queue_group_only_copies(ze):
    commands, memory = ze.immediate(ordinal=1 - ze.ordinal), ze.allocate(12)
    with refused("only copies"):
        ze.launch(commands, ze.kernel("constants"), memory)
    ze.fill(commands, memory, b"ab", 12)
    assert ze.CommandListHostSynchronize(commands, FOREVER)
    assert ze.download(memory, 12).tobytes() == b"ab" * 6
