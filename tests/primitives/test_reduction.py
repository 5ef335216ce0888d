import itertools

import numpy as np
import pytest

from dnnl_lz._reference.reduction import ALGORITHMS

from . import problems, strategies
from .checks import check_reduction
from .harness import desc_of, uniform
from .strategies import DENSE_LAYOUTS, dense


def reduce_all(engine, src, algorithm, **options):
    trial = check_reduction(engine, desc_of(src), algorithm, given={"src": src}, **options)
    return trial.results["dst"].item()


@strategies.examples(
    36,
    strategies.combined(
        problems.fused_reduction_problems(), offset=strategies.offsets("src", "dst")
    ),
)
def test_random_problems(engine, problem):
    check_reduction(engine, **problem)


@pytest.mark.parametrize("layout", DENSE_LAYOUTS)
@pytest.mark.parametrize(
    "shape", [(6, 48, 28, 28), (5, 131, 7, 7), (2, 3, 211, 199), (3000, 6, 2, 3)], ids=str
)
def test_every_set_of_axes(engine, shape, layout):
    for count in range(1, 5):
        for axes in itertools.combinations(range(4), count):
            check_reduction(engine, dense(shape, layout), "mean", axes=axes)


@pytest.mark.parametrize("algorithm", ALGORITHMS)
@pytest.mark.parametrize("axis", [0, 1])
def test_each_algorithm_in_several_stages(engine, algorithm, axis):
    """The power belongs to the first stage only; eps, the root and the division to the last."""
    shape = (40_003, 4) if axis == 0 else (2, 200_003)
    options = {"p": 1.5, "eps": 1e4} if algorithm.startswith("norm") else {}
    check_reduction(engine, dense(shape), algorithm, axes=[axis], **options)


@pytest.mark.parametrize("dtype", ["f16", "bf16", "s8", "u8"])
@pytest.mark.parametrize("axes", [(0, 2), (1,)], ids=str)
def test_narrow_types_accumulate_widely(engine, dtype, axes):
    check_reduction(engine, dense((9, 300, 136), dtype=dtype), "sum", axes=axes, dst_dtype="f32")


@pytest.mark.parametrize(("algorithm", "sign"), [("max", -1), ("min", 1), ("mul", 1)])
def test_block_padding_is_not_data(engine, algorithm, sign):
    src = dense((2, 19, 3, 2), "blocked")
    values = uniform(*sorted([0.8 * sign, 1.25 * sign]))
    check_reduction(engine, src, algorithm, axes=[1], values=values)


def test_alternating_axes_at_rank_6(engine):
    for axes in [(0, 2, 4), (1, 3, 5), (-1, 0)]:
        check_reduction(engine, dense((3, 4, 5, 3, 2, 7)), "sum", axes=axes)


@pytest.mark.parametrize(("shape", "axis"), [((2**23 + 5,), 0), ((2**20, 4), 0)], ids=str)
@pytest.mark.parametrize("values", [uniform(0.5, 1.5), uniform(0.1, 0.1)], ids=["random", "equal"])
def test_long_sums_keep_their_accuracy(engine, shape, axis, values):
    check_reduction(engine, dense(shape), "mean", axes=[axis], values=values)


def test_integer_sums_do_not_wrap(engine):
    src = np.full(2**24 + 2**20, 255, np.uint8)
    assert reduce_all(engine, src, "sum", dst_dtype="f32") > 2**32


@pytest.mark.parametrize("algorithm", ["max", "min", "sum"])
@pytest.mark.parametrize("axis", [0, 1])
def test_nan_counts_wherever_it_stands(engine, algorithm, axis):
    src = np.random.default_rng(0).normal(size=(132, 132)).astype(np.float32)
    np.fill_diagonal(src, np.nan)
    src[7, 7], src[8, 8] = np.inf, -np.inf
    trial = check_reduction(engine, desc_of(src), algorithm, axes=[axis], given={"src": src})
    assert np.isnan(trial.results["dst"]).sum() == 130


@pytest.mark.parametrize("algorithm", ["max", "min"])
def test_nan_survives_the_later_stages(engine, algorithm):
    for place in (0, 77_777, -1):
        src = np.ones(200_003, np.float32)
        src[place] = np.nan
        assert np.isnan(reduce_all(engine, src, algorithm))


@pytest.mark.parametrize(
    ("algorithm", "values", "expected"),
    [
        ("max", [-np.inf, -np.inf], -np.inf),
        ("min", [np.inf, np.inf], np.inf),
        ("max", [1, np.nan, 0], np.nan),
        ("max", [0, 1, np.nan], np.nan),
        ("min", [2, 8, np.nan, 5, 6], np.nan),
        ("sum", [np.inf, *[1] * 5000], np.inf),
        ("sum", [np.inf, -np.inf], np.nan),
        ("norm_lp_max", [np.nan, 1], np.nan),
        ("norm_lp_sum", [-np.inf, 1], np.inf),
        ("norm_lp_sum", [0, 0], 0),
    ],
)
def test_special_values(engine, algorithm, values, expected):
    np.testing.assert_equal(reduce_all(engine, np.float32(values), algorithm), expected)


@pytest.mark.parametrize(
    ("algorithm", "expected"),
    list(zip(ALGORITHMS, [-1, -0.5, 3, -4, -12, 5, 6, 25, 36], strict=True)),
)
def test_worked_example(engine, algorithm, expected):
    result = reduce_all(engine, np.float32([3, -4]), algorithm, p=2.0, eps=11.0)
    assert result == pytest.approx(expected, rel=2e-7)


def test_worked_example_of_a_fractional_p(engine):
    result = reduce_all(engine, np.float32([4, 4]), "norm_lp_sum", p=1.5)
    assert result == pytest.approx(6.349605, rel=1e-6)


def test_worked_examples_of_integers(engine):
    assert reduce_all(engine, np.int8([64] * 6), "mul", dst_dtype="f32") == 2**36
    assert reduce_all(engine, np.int8([100, 100, -100]), "sum") == 100
    assert reduce_all(engine, np.int8([2, 3]), "mean") == 2


def test_integer_means_round_exact_halves_to_even(engine):
    """Multiplying by a rounded reciprocal would tip some of these halves over."""
    lower = np.arange(-120, 120)
    for count in (6, 14, 82, 110):
        src = (lower[:, None] + np.arange(count) % 2).astype(np.int8)
        trial = check_reduction(engine, desc_of(src), "mean", axes=[1], given={"src": src})
        assert np.array_equal(trial.results["dst"][:, 0], np.rint(lower + 0.5))


@pytest.mark.parametrize("algorithm", ["max", "norm_lp_sum"])
def test_an_axis_of_extent_one_is_still_finished(engine, algorithm):
    check_reduction(engine, dense((5, 1, 9)), algorithm, axes=[1], eps=2.0)


@pytest.mark.parametrize(
    ("algorithm", "expected"), [("sum", 0), ("mean", np.nan), ("mul", 1), ("norm_lp_max", 3)]
)
def test_reducing_nothing_gives_the_finished_start_value(engine, algorithm, expected):
    trial = check_reduction(engine, dense((3, 0)), algorithm, axes=[1], eps=9.0)
    np.testing.assert_allclose(trial.results["dst"], np.full((3, 1), expected), rtol=2e-7)


def test_an_empty_result(engine):
    assert check_reduction(engine, dense((0, 3)), "max", axes=[1]).results["dst"].shape == (0, 1)
