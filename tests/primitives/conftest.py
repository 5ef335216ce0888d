from dataclasses import replace

import pytest

import dnnl_lz as lz
from dnnl_lz._planning.core import builder
from dnnl_lz._planning.pooling import sliding_gpu

from .matrix_problems import units
from .strategies import DEPTH


@pytest.fixture(scope="session")
def engine(scheduled_engine):
    """Every test of a primitive runs on each schedule."""
    return scheduled_engine


@pytest.fixture(scope="module", autouse=True)
def _several_work_items():
    """A CPU would give most of these small tensors to one, which has no neighbour to get wrong."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(builder, "CPU_ITEM_BYTES", 1)
        yield


# For tests of formulas, which the schedules share: at a small depth, one schedule does.
if DEPTH >= 1:

    @pytest.fixture(scope="session")
    def arithmetic_engine(engine):
        return engine

else:

    @pytest.fixture(scope="session")
    def arithmetic_engine(_engines_by_schedule):
        return next(iter(_engines_by_schedule.values()))


@pytest.fixture(scope="session", params=units(), ids=lambda unit: "-".join(filter(None, unit)))
def unit_engine(request, device, _engines_by_schedule):
    """An engine for each way of multiplying matrices that the device can run."""
    with pytest.MonkeyPatch.context() as patch:
        for name, value in zip(("DNNL_LZ_SCHEDULE", "DNNL_LZ_MATRIX"), request.param, strict=True):
            patch.setenv(name, value)
        return lz.Engine(device)


@pytest.fixture
def launches(engine, monkeypatch):
    """Each launch that is planned: its kernel, whether it is wide, and its constants by name.

    Every tensor counts as large, and the device as small.
    """
    monkeypatch.setattr(builder, "LARGE_BYTES", 0)
    monkeypatch.setattr(sliding_gpu, "RESIDENT_ITEMS", 1)
    monkeypatch.setattr(engine, "_target", replace(engine._target, compute_units=1))
    planned, launch = [], builder.Builder.launch

    def note(self, kernel, call, *rest):
        launch(self, kernel, call, *rest)
        planned.append({"kernel": kernel, "wide": self.launches[-1].wide, **call.constants})

    monkeypatch.setattr(builder.Builder, "launch", note)
    return planned


@pytest.fixture
def gpu_launches(engine, launches):
    if engine.schedule != "gpu":
        pytest.skip("the CPU schedule has no such path")
    return launches
