import numpy as np
import pytest
from hypothesis import strategies as st

from dnnl_lz import MemoryDesc

from . import problems, strategies
from .checks import check_layer_norm
from .harness import desc_of
from .strategies import dense, leading

AFFINE = {"use_scale": True, "use_shift": True}
TRAINING = {"training": True, "backward": True, **AFFINE}

# Rows that fill registers, are ragged, are split over work-groups, and run across memory.
PATHS = [
    dense((70, 768)),
    dense((33, 197)),
    dense((2, 200_000)),
    dense((2, 40, 96), "last"),
    dense((3, 50_257)),
    dense((3000, 3)),
    dense((29, 1025)),
    dense((300, 12_288)),
    dense((2, 3, 30_001), "last"),
    dense((3, 21, 50), "blocked"),
]
LENGTHS = [2, 4, 7, 16, 17, 32, 64, 96, 128, 320, 1000, 1024, 1025, 2048, 4096, 5120, 8192, 32_000]
MORE = [dense((max(30_000 // n, 3), n)) for n in LENGTHS]
EACH_PATH = pytest.mark.parametrize("src", leading(8, PATHS), ids=str)


def normal(desc, mean):
    return np.random.default_rng(0).normal(mean, 1, desc.shape).astype(np.float32)


@strategies.examples(
    4,
    strategies.combined(
        problems.layer_norm_problems() | problems.layer_norm_problems(long=True),
        data_only=strategies.one_of(False, False, True),
        in_place=st.booleans(),
        offset=strategies.offsets("src", "scale", "diff_src"),
    ),
)
def test_random_training_problems(engine, problem):
    check_layer_norm(engine, **problem, backward=True)


@strategies.examples(
    4,
    strategies.combined(
        problems.layer_norm_problems(training=False), offset=strategies.offsets("dst", "shift")
    ),
)
def test_random_inference_problems(engine, problem):
    assert set(check_layer_norm(engine, **problem).results) == {"dst"}


@pytest.mark.parametrize("src", leading(8, PATHS + MORE), ids=str)
def test_row_lengths_in_place(engine, src):
    check_layer_norm(engine, src, in_place=True, **TRAINING)


@pytest.mark.parametrize("src", leading(2, PATHS + MORE), ids=str)
def test_rms_of_half_types(engine, src):
    dtype = "f16" if src.shape[-1] % 2 else "bf16"
    options = {"rms": True, "scale_shift_dtype": dtype, "training": True, "use_scale": True}
    trial = check_layer_norm(
        engine, MemoryDesc(src.shape, dtype, src.layout), backward=True, **options
    )
    assert set(trial.results) == {"dst", "variance", "diff_src", "diff_scale"}


@pytest.mark.parametrize(
    ("use_global_stats", "data_only"), leading(2, [(True, False), (False, True), (True, True)])
)
def test_kinds_of_backward(engine, use_global_stats, data_only):
    options = {"use_global_stats": use_global_stats, "data_only": data_only}
    trial = check_layer_norm(engine, PATHS[0], **options, **TRAINING)
    gradients = {name for name in trial.results if name.startswith("diff_")}
    assert gradients == {"diff_src"} | (set() if data_only else {"diff_scale", "diff_shift"})


@EACH_PATH
@pytest.mark.parametrize("mean", [1e3, -1e5])
def test_a_mean_that_dwarfs_the_spread(engine, src, mean):
    trial = check_layer_norm(engine, src, given={"src": normal(src, mean)}, **TRAINING)
    assert trial.results["variance"].mean() == pytest.approx(1, abs=0.4)


@EACH_PATH
@pytest.mark.parametrize(("mean", "outlier"), [(0.0, 1e4), (1e4, 0.0)])
def test_an_outlier_that_comes_first_or_last(engine, src, mean, outlier):
    """Shifting all values by one of them cancels just as badly as not shifting."""
    values = normal(src, mean)
    values[::2, ..., 0] = values[1::2, ..., -1] = outlier
    check_layer_norm(engine, src, given={"src": values}, **TRAINING)


@EACH_PATH
def test_a_constant_row_has_no_negative_variance(engine, src):
    values = np.broadcast_to(1000 * normal(src, 0)[..., :1], src.shape)
    trial = check_layer_norm(engine, src, given={"src": values}, **TRAINING)
    assert (trial.results["variance"] >= 0).all()


@EACH_PATH
def test_nan_spoils_its_own_row_only(engine, src):
    values = normal(src, 0)
    values.flat[-1] = np.nan
    results = check_layer_norm(engine, src, given={"src": values}, **TRAINING).results
    assert np.isnan(results["dst"]).sum() == np.isnan(results["diff_src"]).sum() == src.shape[-1]


@pytest.mark.parametrize("rms", [False, True])
def test_an_infinity(arithmetic_engine, rms):
    """The mean square is infinite, which takes the row's finite values to 0."""
    values = normal(PATHS[1], 0)
    values[3, 5] = -np.inf
    dst = check_layer_norm(arithmetic_engine, PATHS[1], rms=rms, given={"src": values}).results[
        "dst"
    ]
    assert np.isnan(dst).sum() == (1 if rms else values.shape[-1])


@pytest.mark.parametrize("shape", leading(2, [(100_000, 16), (20_000, 100)]), ids=str)
def test_gradients_over_many_rows_keep_their_accuracy(engine, shape):
    diff_dst = 1 + np.random.default_rng(1).random(shape, np.float32)
    check_layer_norm(engine, dense(shape), given={"diff_dst": diff_dst}, **TRAINING)


def test_no_rows_give_zero_gradients(engine):
    results = check_layer_norm(engine, dense((2, 0, 5)), **TRAINING).results
    assert results["diff_scale"].tolist() == results["diff_shift"].tolist() == [0] * 5


def test_empty_rows_give_nan_statistics(engine):
    results = check_layer_norm(engine, dense((3, 0)), **TRAINING).results
    assert np.isnan([results["mean"], results["variance"]]).tolist() == [[True] * 3] * 2


def test_one_value_a_row_gives_the_shift(arithmetic_engine):
    trial = check_layer_norm(arithmetic_engine, dense((7, 1)), training=True, **AFFINE)
    assert (trial.results["dst"] == trial.inputs["shift"]).all()


@pytest.mark.parametrize(
    ("rms", "variance", "dst"), [(False, 9, [-1, 1]), (True, 25, [0.2, 1.4])], ids=["layer", "rms"]
)
def test_worked_example(arithmetic_engine, rms, variance, dst):
    src = np.float32([1, 7])
    options = {"eps": 0.0, "rms": rms, "training": True, "given": {"src": src}}
    results = check_layer_norm(arithmetic_engine, desc_of(src), **options).results
    assert results["variance"] == pytest.approx(variance, rel=1e-6)
    np.testing.assert_allclose(results["dst"], dst, rtol=1e-6)
