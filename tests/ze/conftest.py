"""Fixtures for the tests of dnnl_lz.ze."""

import pytest

from tests.ze.support import Rig


@pytest.fixture(scope="session")
def rig(device):
    """A context, a queue and the sample module, which no test may destroy."""
    return Rig(device)


@pytest.fixture
def gate(rig):
    """An event that holds work back, and that is signalled after the test in any case."""
    event = rig.event()
    yield event
    if not event.is_signaled:
        event.signal()
