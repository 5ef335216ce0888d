"""When neighbouring commands share a marker, on the simulated device of time_commands.c."""

import os
from pathlib import Path

import pytest

from tests.driver import programs
from tests.driver.headers import CSRC


@pytest.fixture(scope="module")
def program(tmp_path_factory):
    sources = [Path(__file__).with_name("time_commands.c"), *(CSRC / "driver").glob("*.c")]
    flags = ("-fsanitize=address", "-pthread", "-ldl")
    return programs.build(tmp_path_factory.mktemp("markers") / "time_commands", *sources, *flags)


@pytest.mark.parametrize(
    ("arguments", "times", "markers"),
    [
        pytest.param("abc", "0-100 100-200 200-300", 4, id="busy"),
        pytest.param("a.b", "0-100 1100-1200", 4, id="idle time between"),
        pytest.param("akb", "0-100 200-300", 4, id="untimed work between"),
        pytest.param("ab.a", "1200-1300 100-200", 5, id="the lender is used again"),
        pytest.param("aaa", "200-300", 4, id="an event follows itself"),
        pytest.param("ab borrowed", "0-100 100-200", 4, id="a stream that others add to"),
    ],
)
def test_each_event_gets_the_times_of_its_own_kernel(program, arguments, times, markers):
    done = programs.run(program, *arguments.split(), environment={"PATH": os.environ["PATH"]})
    assert done.returncode == 0, done.stderr
    assert done.stdout == f"{times} {markers}"
