"""ArgReduction and CumulativeSum."""

import re

import numpy as np
import pytest

import dnnl_lz as lz
from dnnl_lz._planning.indexing import scans

from .checks import check_arg_reduction, check_cumulative_sum
from .harness import desc_of, few_values, ordinary, run, uniform, with_specials
from .strategies import FLOATS, dense
from .strided_problems import TYPES, pick, random_desc, random_shape, rng, seeds

__all__ = ["rng"]

TARGET = lz.Target.named("xe", 1)


@pytest.fixture
def short_pieces(monkeypatch):
    """Cuts rows as on a device with many compute units, however short they are."""
    monkeypatch.setattr(scans, "CPU_SHORTEST_PIECE", 16)
    monkeypatch.setattr(scans, "GPU_SHORTEST_PIECE", 8)
    monkeypatch.setattr(scans, "wanted_items", lambda builder: 100_000)


def random_rows(rng, types):
    shape = list(random_shape(rng, 1, most=300))
    axis = int(rng.integers(-len(shape), len(shape)))
    shape[axis] = pick(rng, shape[axis], 300, 2500) if np.prod(shape) < 100 else shape[axis]
    return random_desc(rng, shape, pick(rng, *types)), axis


@seeds(24)
def test_random_extremes(engine, rng, short_pieces):
    src, axis = random_rows(rng, TYPES)
    values = pick(rng, few_values, with_specials if src.dtype.kind in "fV" else ordinary, ordinary)
    options = {"last": rng.random() < 0.5, "dst_dtype": pick(rng, "s32", "s64"), "values": values}
    check_arg_reduction(engine, src, pick(rng, "max", "min"), axis, **options)


@seeds(24)
def test_random_sums(engine, rng, short_pieces):
    src, axis = random_rows(rng, (*FLOATS, "s32", "s64"))
    options = {"exclusive": rng.random() < 0.5, "reverse": rng.random() < 0.5}
    check_cumulative_sum(engine, src, axis, offset=pick(rng, 0, 1), **options)


@pytest.mark.parametrize("last", [False, True])
@pytest.mark.parametrize("axis", [0, 1])
def test_ties_between_the_pieces_of_a_row(engine, short_pieces, axis, last):
    src = dense((3, 9001) if axis else (9001, 3))
    trial = check_arg_reduction(engine, src, "min", axis, last=last, values=uniform(-1e-44, 1e-44))
    assert len(trial.steps[0].primitive.plan.launches) == 2


@pytest.mark.parametrize("last", [False, True])
@pytest.mark.parametrize("algorithm", ["max", "min"])
@pytest.mark.parametrize("dtype", [np.float16, np.float32])
def test_nan_wins_and_zeros_tie(engine, dtype, algorithm, last):
    src = np.zeros((4, 40), dtype)
    src[0, ::3] = -0.0
    src[1, [2, 5, 20, 35]] = np.inf, np.nan, -np.nan, -np.inf
    src[2], src[3] = np.inf, -np.inf
    primitive = lz.ArgReduction(engine, desc_of(src), algorithm, -1, last=last)
    expected = [[39], [20], [39], [39]] if last else [[0], [5], [0], [0]]
    assert run(primitive, {"src": src})["dst"].tolist() == expected


@pytest.mark.parametrize(("algorithm", "expected"), [("max", [1, 0]), ("min", [3, 1])])
def test_long_integers_differ_in_their_last_bit(engine, algorithm, expected):
    src = np.int64([[2**63 - 2, 2**63 - 1, 1 - 2**63, -(2**63)], [2**53 + 1, *[2**53] * 3]])
    primitive = lz.ArgReduction(engine, desc_of(src), algorithm, 1, dst_dtype="s32")
    assert run(primitive, {"src": src})["dst"].ravel().tolist() == expected


@pytest.mark.parametrize(
    ("exclusive", "reverse", "expected"),
    [
        (False, False, [1, 3, 7]),
        (True, False, [0, 1, 3]),
        (False, True, [7, 6, 4]),
        (True, True, [6, 4, 0]),
    ],
    ids=["plain", "exclusive", "reverse", "both"],
)
def test_worked_sums(engine, exclusive, reverse, expected):
    src = np.int64([1, 2, 4]) * (2**59 + 1)
    primitive = lz.CumulativeSum(engine, desc_of(src), 0, exclusive=exclusive, reverse=reverse)
    assert run(primitive, {"src": src})["dst"].tolist() == [n * (2**59 + 1) for n in expected]


@pytest.mark.parametrize("shape", [(1, 1_000_003), (40, 50_257)], ids=str)
def test_the_error_of_a_sum_does_not_grow_with_its_row(engine, shape):
    check_cumulative_sum(engine, dense(shape), 1, values=uniform(0.09, 0.11))


def test_an_infinity_stays_one_and_spoils_nothing_before_it(engine):
    src = np.ones((2, 100), np.float32)
    src[0, 41], src[1, 50], src[1, 70] = np.inf, -np.inf, np.inf
    dst = run(lz.CumulativeSum(engine, desc_of(src), 1), {"src": src})["dst"]
    with np.errstate(invalid="ignore"):
        np.testing.assert_array_equal(dst, np.cumsum(src, 1))


@pytest.mark.quick
def test_empty_tensors_need_no_launch():
    empty = dense((0, 3))
    for primitive in (lz.ArgReduction(TARGET, empty, "max", 1), lz.CumulativeSum(TARGET, empty, 0)):
        assert not primitive.plan.launches


@pytest.mark.quick
@pytest.mark.parametrize(
    ("kind", "change", "error", "message"),
    [
        (lz.ArgReduction, {"algorithm": "sum"}, ValueError, "'max', 'min'; got 'sum'"),
        (lz.ArgReduction, {"src": dense((2, 0))}, ValueError, "needs at least one value"),
        (lz.ArgReduction, {"dst_dtype": "f32"}, TypeError, "dst_dtype must be one of int32, int64"),
        (lz.ArgReduction, {"last": 1}, TypeError, "last must be True or False"),
        (lz.ArgReduction, {"src": dense((1, 2**32)), "dst_dtype": "s32"}, ValueError, "be int64"),
        (lz.CumulativeSum, {"axis": -3}, ValueError, "axis must be at least -2; got -3"),
        (lz.CumulativeSum, {"src": dense((2, 3), dtype="bool")}, TypeError, "int64; got bool"),
        (lz.CumulativeSum, {"src": dense(())}, ValueError, "src must have rank 1 to 6"),
        (lz.CumulativeSum, {"reverse": None}, TypeError, "reverse must be True or False"),
    ],
)
def test_bad_options(kind, change, error, message):
    valid = {"src": dense((2, 3)), "axis": 1}
    valid |= {"algorithm": "max"} if kind is lz.ArgReduction else {}
    with pytest.raises(error, match=re.escape(message)):
        kind(TARGET, **valid | change)
