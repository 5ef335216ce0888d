import re

import numpy as np
import pytest

import dnnl_lz as lz

from .checks import check_pad
from .harness import desc_of, run
from .strategies import dense
from .strided_problems import TYPES, pick, random_desc, random_shape, rng, seeds

__all__ = ["rng"]

MODES = ("constant", "reflect", "edge", "wrap")
TARGET = lz.Target.named("xe", 1)


@seeds(24)
def test_random_problems(engine, rng):
    src = random_desc(rng, random_shape(rng, most=500), pick(rng, *TYPES))
    padding = [pick(rng, (0, 0), rng.integers(0, 4, 2).tolist()) for _ in src.shape]
    shape = [n + sum(pair) for n, pair in zip(src.shape, padding, strict=True)]
    dst = pick(rng, None, random_desc(rng, shape, src.dtype, written=True))
    check_pad(engine, src, padding, pick(rng, *MODES), value=1, dst=dst, offset=pick(rng, 0, 0, 1))


@pytest.mark.parametrize("layout", ["plain", "last"])
@pytest.mark.parametrize("mode", MODES)
def test_images(engine, mode, layout):
    src = dense((2, 16, 9, 70), layout, "bf16")
    results = check_pad(engine, src, [(0, 0), (0, 0), (3, 2), (1, 4)], mode, value=-np.inf).results
    assert results["dst"].shape == (2, 16, 14, 75)


@pytest.mark.parametrize(
    ("mode", "expected"),
    [
        ("constant", "9999912399999"),
        ("reflect", "2123212321232"),
        ("edge", "1111112333333"),
        ("wrap", "2312312312312"),
    ],
)
def test_margins_that_are_longer_than_the_axis(engine, mode, expected):
    src = np.uint8([[1, 2, 3]])
    dst = run(lz.Pad(engine, desc_of(src), [(2, 0), (5, 5)], mode, value=9), {"src": src})["dst"]
    rows = ["".join(map(str, row)) for row in dst]
    assert rows == ["9" * 13 if mode == "constant" else expected] * 2 + [expected]


@pytest.mark.parametrize(
    ("dtype", "value"), [("s64", -(2**62) - 1), ("bool", True), ("f16", np.nan), ("s8", -3.0)]
)
def test_the_value_is_exact_in_long_rows_and_around_nothing(engine, dtype, value):
    check_pad(engine, dense((2, 20_000), dtype=dtype), [(1, 0), (3, 9000)], value=value)
    check_pad(engine, dense((0, 16), dtype=dtype), [(1, 0), (0, 0)], value=value)


@pytest.mark.quick
@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"padding": [(1, 1)]}, ValueError, "padding must have one pair per axis: 2; got 1"),
        ({"padding": [1, 1]}, TypeError, "padding[0] must be a sequence of integers"),
        ({"padding": [(1, 1), (1,)]}, ValueError, "padding[1] must be a pair; got (1,)"),
        ({"padding": [(0, -1), (0, 0)]}, ValueError, "padding[0][1] must be at least 0; got -1"),
        ({"mode": "mirror"}, ValueError, "got 'mirror'"),
        ({"mode": "edge", "src": dense((0, 3))}, ValueError, "is empty along axis 0"),
        ({"value": "0"}, TypeError, "value must be a number; got '0'"),
        ({"value": 256}, ValueError, "value must be one that uint8 holds; got 256"),
        ({"value": 0.5}, ValueError, "value must be one that uint8 holds; got 0.5"),
        ({"value": np.nan}, ValueError, "value must be one that uint8 holds; got nan"),
        ({"dst": dense((4, 3))}, TypeError, "dst must have type uint8; got float32"),
        ({"dst": dense((2, 3), dtype="u8")}, ValueError, "dst must have shape (4, 3)"),
    ],
)
def test_bad_options(change, error, message):
    valid = {"src": dense((2, 3), dtype="u8"), "padding": [(1, 1), (0, 0)]}
    with pytest.raises(error, match=re.escape(message)):
        lz.Pad(TARGET, **valid | change)
