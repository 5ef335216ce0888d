"""The driver's calls to simulated devices: time_commands.c and launch_in_context.c."""

import os
from pathlib import Path

import pytest

from tests.driver import programs
from tests.driver.headers import CSRC


@pytest.fixture(scope="module")
def simulate(tmp_path_factory):
    """Runs one of the programs, built with a sanitizer, and returns what it prints."""
    folder = tmp_path_factory.mktemp("simulated")
    flags = ("-fsanitize=address", "-pthread")
    driver = programs.build(folder / "driver.o", "-r", *(CSRC / "driver").glob("*.c"), *flags)
    for name in ("time_commands", "launch_in_context"):
        programs.build(folder / name, Path(__file__).with_name(f"{name}.c"), driver, *flags, "-ldl")

    def run(name, *arguments):
        done = programs.run(folder / name, *arguments, environment={"PATH": os.environ["PATH"]})
        assert done.returncode == 0, done.stderr
        return done.stdout.strip()

    return run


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
def test_each_event_gets_the_times_of_its_own_kernel(simulate, arguments, times, markers):
    assert simulate("time_commands", *arguments.split()) == f"{times} {markers}"


@pytest.mark.parametrize(
    ("script", "calls"),
    [
        pytest.param("kk", "launch launch", id="no context"),
        pytest.param("okk", "refusal push launch pop push launch pop", id="an old driver"),
        pytest.param("omk", "launch", id="its own context"),
        pytest.param("fk", "push launch pop", id="a foreign context"),
        pytest.param("obk", "push launch pop", id="a borrowed stream"),
        pytest.param("xkk", "refusal push refusal pop error launch", id="a bad launch"),
    ],
)
def test_a_launch_runs_once_and_leaves_the_context_as_it_was(simulate, script, calls):
    assert simulate("launch_in_context", script) == calls
