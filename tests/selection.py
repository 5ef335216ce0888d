"""Which tests are quick, and which are left to ``make test-long``.

Nearly all of the suite's time goes into compiling kernels, and each case of a sweep needs its own.
So a test of a primitive, or against another library, keeps two of its cases, and the others get the
marker ``long``. ``quick(n)`` on any test keeps n cases instead, and a bare ``quick`` keeps all.
"""

import argparse
import zlib
from collections import defaultdict

import pytest

# One for each schedule.
DEFAULT_CASES = 2
ALWAYS_LONG = ("long", "large", "endurance")


def pytest_addoption(parser):
    parser.addoption(
        "--part", type=_part, metavar="K/N", help="run the Kth of N parts of the tests"
    )


# Before -m and -k, which then see the markers and do not change the sample.
@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config, items):
    tests = defaultdict(list)
    for item in items:
        if any(map(item.get_closest_marker, ALWAYS_LONG)):
            item.add_marker("long")
        else:
            tests[item.nodeid.partition("[")[0]].append(item)
    for cases in tests.values():
        for case in _left_out(cases, _quick_count(cases[0])):
            case.add_marker("long")

    if part := config.getoption("part"):
        number, parts = part
        others = {item for item in items if _lot(item) % parts != number - 1}
        config.hook.pytest_deselected(items=list(others))
        items[:] = [item for item in items if item not in others]


def _part(text):
    number, parts = map(int, text.split("/"))
    if not 1 <= number <= parts:
        raise argparse.ArgumentTypeError(f"K must be from 1 to N in {text}")
    return number, parts


def _quick_count(item):
    """How many cases of the item's test are quick, or None for all."""
    if marker := item.get_closest_marker("quick"):
        return marker.args[0] if marker.args else None
    computes = "_engines_by_schedule" in item.fixturenames
    return DEFAULT_CASES if computes or item.get_closest_marker("differential") else None


def _left_out(cases, count):
    """All but `count` cases, each of which has the most parameters that those before it lack."""
    if count is None or len(cases) <= count:
        return []
    rest, seen = sorted(cases, key=_lot), set()
    for _ in range(count):
        kept = max(rest, key=lambda case: len(_parameters(case) - seen))
        seen |= _parameters(kept)
        rest.remove(kept)
    return rest


def _parameters(case):
    return set(case.callspec.id.split("-"))


def _lot(item):
    """An arbitrary number that is the same in every process."""
    return zlib.crc32(item.nodeid.encode())
