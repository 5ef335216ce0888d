import pytest

from .strategies import DEPTH


@pytest.fixture(scope="session")
def engine(scheduled_engine):
    """Every test of a primitive runs on each schedule."""
    return scheduled_engine


@pytest.fixture
def arithmetic_engine(engine, _engines_by_schedule):
    """For tests of formulas, which the schedules share. Below a depth of 1, one schedule does."""
    return engine if DEPTH >= 1 else next(iter(_engines_by_schedule.values()))
