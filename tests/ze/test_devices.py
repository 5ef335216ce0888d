"""Discovery, and the properties of drivers and devices."""

import os
import pickle

import pytest

from dnnl_lz import ze
from dnnl_lz.ze import _core, errors
from tests.ze.support import run_python


def test_devices_belong_to_their_drivers(device):
    assert device in ze.devices()
    assert device in device.driver.devices
    assert device.driver in ze.drivers()
    assert device.handle != 0 != device.driver.handle
    types = [found.type for found in ze.devices()]
    assert types == sorted(types, key=lambda name: name != "gpu")


def test_a_driver_knows_how_it_is_reached(device):
    listed = str(ze.portable_driver_path()) in os.environ.get("ZE_ENABLE_ALT_DRIVERS", "")
    assert device.driver.through_loader == (listed or not device.driver.is_portable)
    if not device.driver.through_loader:
        assert not device.driver.wraps_handles
    elif os.environ.get("ZE_ENABLE_LOADER_INTERCEPT") == "1":
        assert device.driver.wraps_handles


def test_properties_describe_a_usable_device(device):
    assert device.properties.name == device.name != ""
    assert 0 < device.properties.max_allocation <= max(memory.size for memory in device.memory)
    assert device.properties.timer_frequency > 10**6
    assert device.compute.max_total_group_size >= 256
    assert 32 in device.compute.sub_group_sizes
    assert [group.ordinal for group in device.queue_groups] == [*range(len(device.queue_groups))]
    assert any(group.compute and group.copy for group in device.queue_groups)
    assert device.driver.api_version[0] == 1


def test_global_timestamps_advance(device):
    (host, ticks), (later_host, later_ticks) = (device.global_timestamps() for _ in range(2))
    assert later_host > host
    elapsed = (later_ticks - ticks) % 2**device.properties.timestamp_bits
    assert elapsed < 60 * device.properties.timer_frequency


def test_selectors(device, monkeypatch):
    first = ze.find_device(device.type)
    assert first.type == device.type
    assert ze.find_device(f"{device.type}:0") is first
    assert ze.find_device(device) is device
    monkeypatch.setenv("DNNL_LZ_DEVICE", device.type)
    assert ze.find_device() is first
    monkeypatch.delenv("DNNL_LZ_DEVICE")
    assert ze.find_device() is ze.devices()[0]


@pytest.mark.parametrize("selector", ["", "tpu", "gpu:", "gpu:-1", "gpu:0 ", "GPU"])
def test_a_malformed_selector_is_refused(selector):
    with pytest.raises(ValueError, match=f"device must be .*{selector!r}"):
        ze.find_device(selector)


def test_errors_name_where_the_selector_came_from(monkeypatch):
    with pytest.raises(TypeError, match=r"device must be .*got 0"):
        ze.find_device(0)
    monkeypatch.setenv("DNNL_LZ_DEVICE", "gpu:99")
    with pytest.raises(ze.NoDeviceError, match=r"(?s)DNNL_LZ_DEVICE 'gpu:99'.*Found .*pip install"):
        ze.find_device()


def test_importing_starts_no_driver():
    done = run_python("print('libze' in Path('/proc/self/maps').read_text())")
    assert done.stdout == "False\n", done.stderr


def test_without_a_device_the_error_says_what_to_install():
    done = run_python("lz.Engine('cpu')", DNNL_LZ_BACKENDS="cuda")
    assert "NoDeviceError: device 'cpu' was not found" in done.stderr
    assert "opencl: not named" in done.stderr
    assert "dnnl-lz[cpu]" in done.stderr


@pytest.mark.parametrize(
    ("loader", "drivers", "note"),
    [
        ("", "", "not used"),
        ("none", "a", "turned off"),
        ("absent.so", "a", "not installed (absent"),
    ],
)
def test_the_portable_driver_serves_when_the_loader_cannot(loader, drivers, note):
    script = "lz.Engine(); print(ze.discovery_report())"
    done = run_python(script, DNNL_LZ_LOADER=loader, ZE_ENABLE_ALT_DRIVERS=drivers)
    assert f"loader: {note}" in done.stdout, done.stderr


def test_results_have_their_names():
    assert _core.result_name(0x78000004) == "ZE_RESULT_ERROR_INVALID_ARGUMENT"
    assert _core.result_name(0x12345) == "result 0x12345"


def test_errors_survive_pickling():
    made = errors.error_for("zeMemAllocHost", _core.result_name(0x70000002), "full")
    error = pickle.loads(pickle.dumps(made))
    assert isinstance(error, ze.OutOfMemoryError)
    assert isinstance(error, MemoryError)
    assert str(error) == "zeMemAllocHost failed with ZE_RESULT_ERROR_OUT_OF_HOST_MEMORY: full"
