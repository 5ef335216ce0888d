import numpy as np
import pytest
from hypothesis import strategies as st

from . import problems, strategies
from .checks import check_prelu
from .harness import desc_of, with_specials
from .strategies import DENSE_LAYOUTS, dense, leading

SHAPE = (3, 37, 9, 20)
PER_CHANNEL = (1, 37, 1, 1)


@strategies.examples(
    4,
    strategies.combined(
        problems.prelu_problems(),
        in_place=st.booleans(),
        offset=strategies.offsets("src", "weights", "diff_src"),
    ),
)
def test_random_problems(engine, problem):
    check_prelu(engine, **problem, backward=True)


_WEIGHTS = [PER_CHANNEL, (1, 1, 1, 1), (1, 37, 9, 20), (1, 1, 1, 20), SHAPE]


@pytest.mark.parametrize(
    ("shape", "layout"), leading(4, [(s, x) for s in _WEIGHTS for x in DENSE_LAYOUTS]), ids=str
)
def test_weights_of_layers(engine, shape, layout):
    check_prelu(engine, dense(SHAPE, layout), dense(shape, layout), backward=True, in_place=True)


@pytest.mark.parametrize("dtype", leading(1, ["bf16", "f32"]))
def test_a_long_gradient_of_one_weight_is_rounded_once(engine, dtype):
    src, weights = dense((4, 2, 256, 256), dtype=dtype), dense((1, 1, 1, 1), dtype=dtype)
    values = (-np.random.default_rng(0).random(src.shape)).astype(src.dtype)
    check_prelu(engine, src, weights, given={"src": values, "diff_dst": values}, backward=True)


def test_nan_and_infinities(engine):
    check_prelu(engine, dense(SHAPE), dense(PER_CHANNEL), values=with_specials, backward=True)


def test_positive_values_keep_an_infinite_gradient_from_the_weights(engine):
    given = {"src": np.ones(SHAPE, np.float32), "diff_dst": np.full(SHAPE, np.inf, np.float32)}
    trial = check_prelu(engine, dense(SHAPE), dense(PER_CHANNEL), given=given, backward=True)
    assert not trial.results["diff_weights"].any()


def test_no_values_give_the_weights_a_zero_gradient(engine):
    trial = check_prelu(engine, dense((0, 3, 2)), dense((1, 3, 1)), backward=True)
    assert trial.results["diff_weights"].tolist() == [[[0], [0], [0]]]


def test_worked_example(arithmetic_engine):
    src, weights = np.float32([[-2, 3], [0, -4]]), np.float32([[0.5, 0.25]])
    given = {"src": src, "weights": weights, "diff_dst": np.float32([[1, 2], [4, 8]])}
    trial = check_prelu(
        arithmetic_engine, desc_of(src), desc_of(weights), given=given, backward=True
    )
    assert trial.results["dst"].tolist() == [[-1, 3], [0, -1]]
    assert trial.results["diff_src"].tolist() == [[0.5, 2], [2, 2]]
    assert trial.results["diff_weights"].tolist() == [[-2, -32]]
