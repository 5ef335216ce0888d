import pytest

from .strategies import DEPTH


@pytest.fixture(scope="session")
def engine(scheduled_engine):
    """Every test of a primitive runs on each schedule."""
    return scheduled_engine


# For tests of formulas, which the schedules share: at a small depth, one schedule does.
if DEPTH >= 1:

    @pytest.fixture(scope="session")
    def arithmetic_engine(engine):
        return engine

else:

    @pytest.fixture(scope="session")
    def arithmetic_engine(_engines_by_schedule):
        return next(iter(_engines_by_schedule.values()))
