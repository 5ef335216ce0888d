import numpy as np
import pytest
from hypothesis import strategies as st

import dnnl_lz as lz
from dnnl_lz._reference import assert_within, batch_norm_forward, group_norm_forward

from . import problems, strategies
from .checks import check_batch_norm
from .harness import desc_of, few_values, run
from .strategies import DENSE_LAYOUTS, FLOATS, dense

AFFINE = {"use_scale": True, "use_shift": True}
TRAINING = {"training": True, "backward": True, **AFFINE}
RESIDUAL = {"fuse_add_relu": True, **TRAINING}


@strategies.examples(
    14,
    strategies.combined(
        problems.batch_norm_problems(),
        data_only=strategies.one_of(False, False, True),
        offset=strategies.offsets("src", "scale", "diff_src"),
    ),
)
def test_random_training_problems(engine, problem):
    check_batch_norm(engine, **problem, backward=True)


@st.composite
def inference_problems(draw):
    types = draw(strategies.one_of(FLOATS, FLOATS, ("s8",)))
    problem = draw(problems.batch_norm_problems(types, training=False))
    chain = draw(strategies.chains(problem["src"].shape))
    return problem | {"post_ops": chain, "offset": draw(strategies.offsets("dst", "mean"))}


@strategies.examples(14, inference_problems())
def test_random_inference_problems(engine, problem):
    check_batch_norm(engine, **problem)


@pytest.mark.parametrize("layout", DENSE_LAYOUTS)
@pytest.mark.parametrize(
    "shape",
    [
        (4, 64, 28, 28),
        (9, 136, 7, 7),
        (3, 67, 13, 11),
        (2, 3, 211, 199),
        (2, 2064, 2, 2),
        (5000, 6, 1, 1),
        (1, 1, 300, 300),
    ],
    ids=str,
)
def test_layer_sizes(engine, shape, layout):
    check_batch_norm(engine, dense(shape, layout), **RESIDUAL)


@pytest.mark.parametrize(
    ("dtype", "layout"), [("bf16", "plain"), ("bf16", "last"), ("f16", "blocked")]
)
@pytest.mark.parametrize("shape", [(6, 40, 16, 16), (6, 40, 7, 7)], ids=str)
def test_half_types(engine, shape, dtype, layout):
    check_batch_norm(engine, dense(shape, layout, dtype), **RESIDUAL)


@pytest.mark.parametrize("layout", DENSE_LAYOUTS)
@pytest.mark.parametrize("dtype", ["f32", "s8"])
def test_inference_with_given_statistics(engine, dtype, layout):
    for shape in [(3, 48, 8, 8), (3, 21, 7, 7)]:
        check_batch_norm(engine, dense(shape, layout, dtype), use_global_stats=True, **AFFINE)


def test_inference_discards_the_statistics_that_it_computes(engine):
    assert set(check_batch_norm(engine, dense((4, 8, 6, 6))).results) == {"dst"}


@pytest.mark.parametrize("use_global_stats", [False, True])
@pytest.mark.parametrize("data_only", [False, True])
def test_kinds_of_backward(engine, use_global_stats, data_only):
    options = {"use_global_stats": use_global_stats, "data_only": data_only, "fuse_relu": True}
    trial = check_batch_norm(engine, dense((4, 8, 6, 6)), **options, **TRAINING)
    gradients = {name for name in trial.results if name.startswith("diff_")}
    assert gradients == {"diff_src"} | (set() if data_only else {"diff_scale", "diff_shift"})


@pytest.mark.parametrize("layout", DENSE_LAYOUTS)
@pytest.mark.parametrize("overwrite", ["src", "addend"])
def test_in_place(engine, overwrite, layout):
    for shape in [(9, 136, 7, 7), (3, 67, 13, 11)]:
        check_batch_norm(engine, dense(shape, layout), overwrite=overwrite, **RESIDUAL)


def test_the_gradient_of_the_addend_in_place(engine):
    src = dense((3, 67, 13, 11))
    trial = check_batch_norm(engine, src, **RESIDUAL)
    options = {"training": True, "fuse_add_relu": True, **AFFINE}
    backward = lz.BatchNormBackward(lz.BatchNormForward(engine, src, **options))
    for name, result in run(backward, trial.inputs, in_place={"diff_addend": "diff_dst"}).items():
        assert np.array_equal(result, trial.results[name]), name


@pytest.mark.parametrize("layout", DENSE_LAYOUTS)
@pytest.mark.parametrize("mean", [1e3, -1e5])
def test_a_mean_that_dwarfs_the_spread(engine, mean, layout):
    src = np.random.default_rng(0).normal(mean, 1, (8, 16, 32, 32)).astype(np.float32)
    trial = check_batch_norm(engine, dense(src.shape, layout), given={"src": src}, **RESIDUAL)
    np.testing.assert_allclose(trial.results["variance"], 1, rtol=0.1)


@pytest.mark.parametrize("layout", DENSE_LAYOUTS)
@pytest.mark.parametrize(("mean", "first"), [(0.0, 1e4), (1e4, 0.0)])
def test_an_outlier_that_comes_first(engine, mean, first, layout):
    """Shifting all values by the first one cancels just as badly as not shifting."""
    src = np.random.default_rng(1).normal(mean, 1, (8, 16, 64, 64)).astype(np.float32)
    src[0, :, 0, 0] = first
    check_batch_norm(engine, dense(src.shape, layout), given={"src": src}, **RESIDUAL)


@pytest.mark.parametrize("layout", ["plain", "last"])
def test_long_statistics_keep_their_accuracy(engine, layout):
    src = np.random.default_rng(2).random((4, 2, 512, 512), np.float32)
    given = {"src": src, "diff_dst": src[::-1] + 1}
    check_batch_norm(engine, dense(src.shape, layout), given=given, **RESIDUAL)


@pytest.mark.parametrize("layout", DENSE_LAYOUTS)
def test_a_constant_channel_has_no_negative_variance(engine, layout):
    constants = np.random.default_rng(3).normal(0, 1000, (1, 16, 1, 1)).astype(np.float32)
    src = np.tile(constants, (5, 1, 13, 12))
    trial = check_batch_norm(engine, dense(src.shape, layout), given={"src": src}, **RESIDUAL)
    assert (trial.results["variance"] >= 0).all()


@pytest.mark.parametrize("layout", DENSE_LAYOUTS)
def test_nan_and_infinity_spoil_their_own_channel_only(engine, layout):
    src = np.random.default_rng(4).normal(size=(3, 16, 7, 7)).astype(np.float32)
    src[2, 5, 6, 6] = src[0, 9, 0, 0] = np.nan
    trial = check_batch_norm(engine, dense(src.shape, layout), given={"src": src}, **RESIDUAL)
    assert np.flatnonzero(np.isnan(trial.results["dst"]).any((0, 2, 3))).tolist() == [5, 9]


@pytest.mark.parametrize("layout", ["plain", "last"])
def test_the_relu_masks_out_an_exact_zero_and_passes_nan(engine, layout):
    src = few_values(np.random.default_rng(5), (2, 8, 4, 8), None).astype(np.float32)
    src[0, :3, 0, 0] = np.nan, np.inf, -np.inf
    given = {"src": src, "mean": np.zeros(8, np.float32)}
    options = {"use_global_stats": True, "fuse_relu": True, "training": True, "data_only": True}
    trial = check_batch_norm(
        engine, dense(src.shape, layout), given=given, backward=True, **options
    )
    assert np.isnan(trial.results["dst"][0, 0, 0, 0])
    assert np.array_equal(trial.results["diff_src"] != 0, ~(src <= 0))


def test_the_mask_is_decided_before_the_store(engine):
    src = np.ones((4, 1), np.float16)
    given = {"src": src, "mean": np.float32([0]), "variance": np.float32([1e18])}
    options = {"use_global_stats": True, "fuse_add_relu": True, "training": True}
    trial = check_batch_norm(
        engine, desc_of(src), given=given | {"addend": 0 * src}, backward=True, **options
    )
    assert not trial.results["dst"].any()
    assert trial.results["diff_addend"].all()


@pytest.mark.parametrize("shape", [(0, 5, 3), (2, 5, 0)], ids=str)
def test_no_values_give_nan_statistics_and_zero_gradients(engine, shape):
    results = check_batch_norm(engine, dense(shape), **RESIDUAL).results
    assert np.isnan([results["mean"], results["variance"]]).all()
    assert results["diff_scale"].tolist() == results["diff_shift"].tolist() == [0] * 5


def test_no_channels(engine):
    assert check_batch_norm(engine, dense((2, 0, 3)), **RESIDUAL).results["mean"].shape == (0,)


def test_worked_example(engine):
    src = np.float32([[1], [2], [3], [4]])
    results = check_batch_norm(engine, desc_of(src), given={"src": src}, training=True).results
    assert (results["mean"].tolist(), results["variance"].tolist()) == ([2.5], [1.25])
    expected = [-1.341636, -0.447212, 0.447212, 1.341636]
    np.testing.assert_allclose(results["dst"][:, 0], expected, atol=1e-6)


def test_one_value_a_channel_gives_the_shift(engine):
    trial = check_batch_norm(engine, dense((1, 7, 1, 1)), **TRAINING)
    assert not trial.results["variance"].any()
    assert np.array_equal(trial.results["dst"].ravel(), trial.inputs["shift"])


@pytest.mark.parametrize("layout", DENSE_LAYOUTS)
@pytest.mark.parametrize("shape", [(3, 48, 8, 8), (3, 21, 7, 7)], ids=str)
@pytest.mark.parametrize(("affine", "given"), [("bf16", "bf16"), ("f16", "f32"), ("f32", "f16")])
def test_inference_reads_vectors_of_any_float_type(engine, affine, given, shape, layout):
    rng, src = np.random.default_rng(0), dense(shape, layout)
    types = {"scale_shift_dtype": affine, "statistics_dtype": given}
    layer = lz.BatchNormForward(engine, src, use_global_stats=True, **AFFINE, **types)
    inputs = {
        name: rng.uniform(0.5, 2, desc.shape).astype(desc.dtype)
        for name, desc in layer.inputs.items()
    }
    assert_within(run(layer, inputs)["dst"], batch_norm_forward(**inputs)["dst"], "dst")
    if given == "f32":
        layer = lz.GroupNormForward(engine, src, 3, **AFFINE, scale_shift_dtype=affine)
        inputs = {name: inputs[name] for name in layer.inputs}
        assert_within(
            run(layer, inputs)["dst"], group_norm_forward(groups=3, **inputs)["dst"], "dst"
        )
