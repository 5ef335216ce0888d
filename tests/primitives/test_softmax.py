import numpy as np
import pytest
from hypothesis import strategies as st

from . import problems, strategies
from .checks import check_softmax
from .harness import desc_of, uniform
from .strategies import dense, leading

LOWEST = np.finfo(np.float32).min

# Rows that share a vector, fill registers, are read again, and are split over work-groups; each
# with whole vectors and ragged. The axis is 1, so those of rank 3 run across memory.
PATHS = [
    (300, 2),
    (70, 128),
    (33, 197),
    (2, 256_000),
    (3, 21, 400),
    (2, 30_001, 3),
    (5, 50_257),
    (19, 1025),
    (40, 4096),
    (2, 150, 33),
    (300, 12_000),
    (2, 5000, 16),
]
LENGTHS = [1, 3, 4, 7, 8, 16, 17, 31, 32, 64, 77, 256, 512, 1000, 1024, 1025, 2048, 8192, 32_000]
MORE = [
    *((max(20_000 // n, 3), n) for n in LENGTHS),
    *((2, n, inner) for n in (2, 16, 65, 1000, 5000) for inner in (2, 16, 100)),
    (1, 256_000, 16),
    (1, 255_999),
    (150, 40_001),
]


def softmax(engine, src, **options):
    return check_softmax(engine, desc_of(src), axis=1, given={"src": src}, **options).results["dst"]


def rows_of(array):
    """A view of `array` with the axis last."""
    return np.moveaxis(array, 1, -1)


def scores(shape):
    return np.random.default_rng(0).normal(0, 4, shape).astype(np.float32)


@strategies.examples(
    6,
    strategies.combined(
        problems.softmax_problems(),
        in_place=st.booleans(),
        offset=strategies.offsets("src", "dst", "diff_src"),
    ),
)
def test_random_problems(engine, problem):
    check_softmax(engine, **problem, backward=True)


@strategies.examples(
    2,
    strategies.combined(
        problems.softmax_problems(long=True),
        in_place=st.booleans(),
        offset=strategies.offsets("src", "dst"),
    ),
)
def test_random_problems_with_a_long_axis(engine, problem):
    check_softmax(engine, **problem, backward=True)


@pytest.mark.parametrize("shape", leading(12, PATHS + MORE), ids=str)
def test_row_lengths_in_place(engine, shape):
    check_softmax(engine, dense(shape), axis=1, backward=True, in_place=True)


@pytest.mark.parametrize("shape", leading(4, PATHS[2:] + MORE), ids=str)
def test_log_softmax_of_half_types(engine, shape):
    src = dense(shape, dtype="bf16" if shape[1] % 2 else "f16")
    check_softmax(engine, src, axis=1, log=True, backward=True, values=uniform(-30, 30))


@pytest.mark.parametrize(
    ("layout", "axis"), leading(2, [(x, a) for x in ("blocked", "last") for a in (1, 3, 0)])
)
def test_images(engine, layout, axis):
    check_softmax(engine, dense((3, 21, 9, 20), layout), axis=axis, backward=True)


def hard_cases():
    """Each of the paths as softmax, and then as log-softmax."""
    cases = [(shape, log) for log in (False, True) for shape in PATHS]
    return pytest.mark.parametrize(("shape", "log"), leading(12, cases), ids=str)


@hard_cases()
@pytest.mark.parametrize("mask", [-np.inf, LOWEST])
def test_masked_rows(engine, shape, log, mask):
    """Whole vectors and work-groups see masked values only, before or after the others."""
    src, length = scores(shape), shape[1]
    rows = rows_of(src)
    cut = np.random.default_rng(1).integers(1, length, (*rows.shape[:-1], 1))
    cut.flat[:2] = 1, length - 1
    masked = (np.arange(length) < cut) ^ (np.arange(cut.size).reshape(cut.shape) % 2 == 0)
    rows[masked] = mask
    dst = rows_of(softmax(engine, src, log=log, backward=True))
    assert (dst[masked] < -1e38).all() if log else not dst[masked].any()


@hard_cases()
def test_only_the_distance_from_the_maximum_counts(engine, shape, log):
    for offset in (1e4, -1e6):
        softmax(engine, scores(shape) + np.float32(offset), log=log)
    dst = softmax(engine, np.full(shape, LOWEST), log=log)
    np.testing.assert_allclose(np.exp(dst) if log else dst, 1 / shape[1], rtol=1e-5)


@hard_cases()
def test_a_maximum_that_keeps_rising(engine, shape, log):
    """Rescaling a running sum at every step would pile up its errors."""
    src = np.empty(shape, np.float32)
    rows_of(src)[...] = np.linspace(0, 3, shape[1])
    softmax(engine, src, log=log)


@hard_cases()
def test_nan_and_infinity_spoil_their_own_row_only(engine, shape, log):
    for where, value in [(-1, np.nan), (0, np.nan), (-1, np.inf), (slice(None), -np.inf)]:
        src = scores(shape)
        row = rows_of(src)[(1,) * (len(shape) - 1)]
        row[where] = value
        assert np.isnan(softmax(engine, src, log=log)).sum() == shape[1]


def test_a_nan_among_masked_values_is_not_lost(engine):
    for shape in leading(12, PATHS):
        src = np.full(shape, -np.inf, np.float32)
        src[:, 0], src.flat[-1] = 1, np.nan
        assert np.isnan(softmax(engine, src)).sum() == shape[1]


@pytest.mark.parametrize("shape", [(0, 4), (3, 0), (2, 4, 0)], ids=str)
def test_empty(engine, shape):
    trial = check_softmax(engine, dense(shape), axis=1, backward=True)
    assert trial.results["diff_src"].shape == shape


def test_worked_example(arithmetic_engine):
    src = np.log(np.float32([[1, 3], [4, 1]]))
    given = {"src": src, "diff_dst": np.float32([[16, 0], [0, 25]])}
    results = check_softmax(arithmetic_engine, desc_of(src), given=given, backward=True).results
    np.testing.assert_allclose(results["dst"], [[0.25, 0.75], [0.8, 0.2]], rtol=1e-6)
    np.testing.assert_allclose(results["diff_src"], [[3, -3], [-4, 4]], rtol=1e-6)
