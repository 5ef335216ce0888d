import numpy as np
import pytest

import dnnl_lz as lz

from . import problems, strategies
from .checks import check_resampling
from .harness import desc_of, run
from .problems import MAPPINGS
from .strategies import DENSE_LAYOUTS, dense, leading


@strategies.examples(
    4,
    strategies.combined(
        problems.resampling_problems(), offset=strategies.offsets("src", "dst", "diff_dst")
    ),
)
def test_random_problems(engine, problem):
    check_resampling(engine, **problem, backward=True)


@strategies.examples(4, problems.converting_resampling_problems())
def test_random_problems_of_any_types(engine, problem):
    check_resampling(engine, **problem)


@pytest.mark.parametrize("layout", DENSE_LAYOUTS)
@pytest.mark.parametrize("algorithm", ["nearest", "linear"])
@pytest.mark.parametrize(
    ("shape", "size"),
    leading(
        2,
        [
            ((2, 24, 16, 16), (32, 32)),
            ((2, 19, 9, 17), (65, 129)),
            ((2, 3, 75, 100), (32, 32)),
            ((2, 32, 1, 1), (33, 33)),
            ((2, 8, 32, 64), (16, 32)),
            ((1, 2, 3, 20_000), (5, 9001)),
            ((1, 16, 5, 6, 8), (10, 12, 16)),
            ((2, 3, 4, 700), (4, 1)),
            ((2, 5, 9, 8), (9, 8)),
        ],
    ),
    ids=str,
)
def test_layer_sizes(engine, shape, size, algorithm, layout):
    check_resampling(engine, dense(shape, layout), algorithm, size=size, backward=True)


@pytest.mark.parametrize(("algorithm", "coordinates"), leading(2, MAPPINGS))
def test_positions_on_a_long_axis_are_exact(engine, algorithm, coordinates):
    """Float32 positions would be off by hundredths here, and 32-bit products would wrap."""
    options = {"size": (70_001,), "coordinates": coordinates, "backward": True}
    check_resampling(engine, dense((1, 1, 50_021)), algorithm, **options)


@pytest.mark.parametrize("layout", ["plain", "last"])
@pytest.mark.parametrize("algorithm", ["nearest", "linear"])
def test_nan_and_infinities_reach_their_neighbours_only(engine, algorithm, layout):
    """An infinity stays one, which a + weight * (b - a) would turn into NaN."""
    src = np.random.default_rng(0).normal(size=(2, 24, 16, 16)).astype(np.float32)
    src[0, 3, 4, 4], src[1, 5, 9, 2], src[1, 23, 12, 13] = np.nan, np.inf, -np.inf
    given = {"src": src, "diff_dst": np.tile(src, (1, 1, 2, 2))}
    options = {"size": (32, 32), "given": given, "backward": True}
    trial = check_resampling(engine, dense(src.shape, layout), algorithm, **options)
    assert np.isinf(trial.results["dst"]).sum() == (8 if algorithm == "nearest" else 32)


@pytest.mark.parametrize(
    ("options", "size"),
    [
        ({"size": 5}, (5, 5)),
        ({"factors": 2}, (14, 20)),
        ({"factors": (0.5, 1.55)}, (3, 15)),
    ],
    ids=str,
)
def test_ways_to_give_the_size(arithmetic_engine, options, size):
    """The mapping depends on the extents alone, and not on the factors."""
    src = dense((2, 3, 7, 10))
    trial = check_resampling(arithmetic_engine, src, "nearest", size=size)
    results = run(lz.ResamplingForward(arithmetic_engine, src, "nearest", **options), trial.inputs)
    assert np.array_equal(results["dst"], trial.results["dst"])


def test_a_weight_of_zero_keeps_nan_out(engine):
    src = np.float32([[[1, np.nan, 3]]])
    options = {"size": (5,), "coordinates": "align_corners", "given": {"src": src}}
    dst = check_resampling(engine, desc_of(src), "linear", **options).results["dst"]
    np.testing.assert_array_equal(dst[0, 0], [1, np.nan, np.nan, np.nan, 3])


def test_no_outputs_give_a_zero_gradient(engine):
    trial = check_resampling(engine, dense((1, 1, 3)), "linear", size=(0,), backward=True)
    assert trial.results["diff_src"].tolist() == [[[0, 0, 0]]]


def test_empty(engine):
    trial = check_resampling(engine, dense((0, 3, 2)), "linear", size=(4,), backward=True)
    assert trial.results["dst"].shape == (0, 3, 4)


@pytest.mark.parametrize(
    ("algorithm", "coordinates", "expected"),
    [
        ("nearest", "half_pixel", [0, 0, 10, 40, 40]),
        ("nearest", "asymmetric", [0, 0, 10, 10, 40]),
        ("linear", "half_pixel", [0, 4, 10, 28, 40]),
        ("linear", "align_corners", [0, 5, 10, 25, 40]),
    ],
)
def test_worked_example(arithmetic_engine, algorithm, coordinates, expected):
    src = np.float32([[[0, 10, 40]]])
    options = {"size": (5,), "coordinates": coordinates, "given": {"src": src}}
    dst = check_resampling(arithmetic_engine, desc_of(src), algorithm, **options).results["dst"]
    np.testing.assert_allclose(dst[0, 0], expected, rtol=1e-6)
