"""Fixtures and settings for the whole suite.

DNNL_LZ_DEVICE             the device under test: cpu (the default), gpu or gpu:1
DNNL_LZ_SCHEDULE           test one schedule only; by default a CPU runs both
DNNL_LZ_TEST_DEPTH         multiplies the random problems and the cases of sweeps; 1 by default
DNNL_LZ_TEST_REQUIRE_TOOLS 1 makes a missing outside tool a failure instead of a skip
"""

import os

import pytest

import dnnl_lz as lz

pytest_plugins = ["tests.selection"]

# In the environment, so that a bare Engine() and child processes get the same device.
DEVICE = os.environ["DNNL_LZ_DEVICE"] = os.environ.get("DNNL_LZ_DEVICE") or "cpu"


def _schedules():
    if forced := os.environ.get("DNNL_LZ_SCHEDULE"):
        return [forced]
    return ["cpu", "gpu"] if DEVICE.startswith("cpu") else ["gpu"]


@pytest.fixture(scope="session")
def device():
    """The device under test. Its absence is an error, never a skip."""
    return lz.ze.find_device(DEVICE)


@pytest.fixture(scope="session")
def engine(device):
    """An engine that the tests share, on the device's own schedule."""
    return lz.Engine(device)


@pytest.fixture(scope="session")
def _engines_by_schedule(device):
    engines = {}
    for schedule in _schedules():
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv("DNNL_LZ_SCHEDULE", schedule)
            engines[schedule] = lz.Engine(device)
    return engines


@pytest.fixture(scope="session", params=_schedules())
def scheduled_engine(request, _engines_by_schedule):
    """A shared engine for each schedule that the device can run."""
    return _engines_by_schedule[request.param]
