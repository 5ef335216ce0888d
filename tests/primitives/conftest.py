import pytest


@pytest.fixture(scope="session")
def engine(scheduled_engine):
    """Every test of a primitive runs on each schedule."""
    return scheduled_engine
