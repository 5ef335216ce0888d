"""Fixtures for the profiler's tests."""

import threading

import pytest

import dnnl_lz as lz
from dnnl_lz.profiler import named_range
from tests.profiler.support import AWKWARD_NAMES, UNPRINTABLE_NAME, Addition, profiler
from tests.ze.support import Rig


@pytest.fixture(scope="session")
def rig(device):
    return Rig(device)


@pytest.fixture
def addition(engine):
    return Addition(engine)


@pytest.fixture(scope="session")
def sample(device):
    """A finished profile with every kind of item, two threads and awkward names."""
    with lz.Engine(device) as engine, profiler(engine) as profile:
        addition = Addition(engine)
        commands = addition.recorded(2)
        with named_range("outer"):
            for _ in range(3):
                with named_range("step"):
                    engine.execute(commands)
                    addition()
        worker = threading.Thread(target=addition)
        worker.start()
        worker.join()
        for name in [*AWKWARD_NAMES, UNPRINTABLE_NAME]:
            with named_range(name), engine.record() as filling:
                filling.append_fill(addition.dst, label=name)
            engine.execute(filling)
        # Coroutines make ranges like these, which cross.
        first, second = named_range("first"), named_range("second")
        first.__enter__()
        second.__enter__()
        first.__exit__(None, None, None)
        addition()
        second.__exit__(None, None, None)
        engine.synchronize()
    return profile
