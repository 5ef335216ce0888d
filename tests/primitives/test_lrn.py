import numpy as np
import pytest

import dnnl_lz as lz

from . import problems, strategies
from .checks import check_lrn
from .harness import desc_of, run, with_specials
from .strategies import DENSE_LAYOUTS, dense

# With the default alpha the window hardly matters, and a wrong one could pass.
STRONG = {"alpha": 2.0, "k": 1.5, "backward": True}


@strategies.examples(
    20, strategies.combined(problems.lrn_problems(), offset=strategies.offsets("src", "diff_dst"))
)
def test_random_problems(engine, problem):
    check_lrn(engine, **problem, backward=True)


@pytest.mark.parametrize("layout", DENSE_LAYOUTS)
@pytest.mark.parametrize(
    "shape",
    [
        (2, 96, 13, 13),
        (3, 67, 7, 7),
        (2, 32, 24, 24),
        (1, 3, 55, 55),
        (2, 1030, 3, 2),
        (700, 5, 1, 2),
        (1, 1, 1, 1),
    ],
    ids=str,
)
def test_layer_sizes(engine, shape, layout):
    check_lrn(engine, dense(shape, layout), **STRONG)


@pytest.mark.parametrize("layout", DENSE_LAYOUTS)
@pytest.mark.parametrize("dtype", ["f16", "bf16"])
def test_half_types(engine, dtype, layout):
    check_lrn(engine, dense((2, 40, 12, 12), layout, dtype), training=True, **STRONG)


def test_defaults(engine):
    src = np.random.default_rng(0).normal(0, 100, (2, 9, 3, 3)).astype(np.float32)
    check_lrn(engine, desc_of(src), given={"src": src}, backward=True)


@pytest.mark.parametrize("layout", ["plain", "last"])
@pytest.mark.parametrize("convention", ["onednn", "torch", "onnx"])
def test_even_sizes(engine, convention, layout):
    check_lrn(engine, dense((2, 20, 5, 4), layout), local_size=4, convention=convention, **STRONG)


@pytest.mark.parametrize("shape", [(3, 5), (2, 3, 40), (2, 17, 9, 11), (1, 2, 4, 5, 6)], ids=str)
def test_within_channel_at_each_rank(engine, shape):
    check_lrn(engine, dense(shape), algorithm="within_channel", local_size=3, **STRONG)


def test_a_window_wider_than_the_tensor(engine):
    check_lrn(engine, dense((2, 7, 5)), local_size=101, **STRONG)


@pytest.mark.parametrize("layout", DENSE_LAYOUTS)
def test_a_huge_value_leaves_no_trace_outside_its_windows(engine, layout):
    """A running sum that adds and subtracts squares would fail this."""
    src = np.random.default_rng(1).normal(size=(2, 48, 4, 8)).astype(np.float32)
    src[:, 3] = 1e6
    check_lrn(engine, dense(src.shape, layout), given={"src": src}, **STRONG)


@pytest.mark.parametrize("layout", DENSE_LAYOUTS)
def test_nan_and_infinities_reach_their_own_windows_only(engine, layout):
    check_lrn(engine, dense((2, 48, 4, 8), layout), values=with_specials, **STRONG)


@pytest.mark.parametrize("layout", DENSE_LAYOUTS)
def test_k_of_zero_puts_no_nan_in_borders_or_block_padding(engine, layout):
    check_lrn(engine, dense((2, 5, 4, 8), layout), alpha=2.0, k=0.0, backward=True)


@pytest.mark.parametrize("shape", [(0, 4, 3), (2, 0, 3), (2, 4, 0)], ids=str)
def test_empty(engine, shape):
    assert check_lrn(engine, dense(shape), **STRONG).results["diff_src"].shape == shape


@pytest.mark.parametrize(
    ("convention", "expected"),
    [
        ("onednn", [1 / 2, 2 / 5, 3 / 10, 4 / 17]),
        ("torch", [1 / 2, 1 / 3, 3 / 14, 2 / 13]),
        ("onnx", [1 / 6, 1 / 7, 3 / 26, 4 / 17]),
    ],
)
def test_worked_example_of_an_even_size(engine, convention, expected):
    src = np.float32([[1, 2, 3, 4]])
    options = {"local_size": 2, "alpha": 2.0, "beta": 1.0, "k": 1.0, "convention": convention}
    dst = check_lrn(engine, desc_of(src), given={"src": src}, **options).results["dst"]
    np.testing.assert_allclose(dst[0], expected, rtol=1e-6)


def test_worked_example_within_a_channel(engine):
    src = np.ones((1, 1, 3, 3), np.float32)
    options = {"local_size": 3, "alpha": 9.0, "beta": 1.0, "algorithm": "within_channel"}
    dst = check_lrn(engine, desc_of(src), given={"src": src}, **options).results["dst"]
    np.testing.assert_allclose(1 / dst[0, 0], [[5, 7, 5], [7, 10, 7], [5, 7, 5]], rtol=1e-6)


def test_an_all_zero_window_with_k_of_zero_is_nan(engine):
    src = np.zeros((1, 3, 2), np.float32)
    assert np.isnan(run(lz.LRNForward(engine, desc_of(src), k=0.0), {"src": src})["dst"]).all()
