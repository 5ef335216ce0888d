import itertools

import numpy as np
import pytest
from hypothesis import strategies as st

from dnnl_lz import MemoryDesc, post_ops

from . import problems, strategies
from .checks import check_group_norm
from .harness import desc_of, ordinary
from .strategies import DENSE_LAYOUTS, dense, leading

AFFINE = {"use_scale": True, "use_shift": True}
TRAINING = {"training": True, "backward": True, **AFFINE}

# Shapes with their groups: Stable Diffusion's ten channels a group, ragged planes, groups long
# enough to be split, instance normalization, groups of whole vectors, and no plane at all.
LAYERS = [
    ((2, 80, 16, 16), 8),
    ((3, 21, 7, 7), 3),
    ((1, 8, 256, 256), 2),
    ((2, 19, 13, 11), 19),
    ((2, 128, 12, 12), 4),
    ((2, 320, 32, 32), 32),
    ((1, 3, 211, 199), 1),
    ((40, 64, 8, 8), 32),
    ((500, 24, 1, 1), 4),
    ((2, 2560, 2, 2), 32),
    ((2, 32, 6, 10, 12), 8),
]
_FIRST = [(0, "plain"), (0, "last"), (1, "blocked"), (2, "plain"), (4, "last"), (1, "plain")]
_ALL = dict.fromkeys([*_FIRST, *itertools.product(range(len(LAYERS)), DENSE_LAYOUTS)])
PATHS = [(dense(LAYERS[i][0], layout), LAYERS[i][1]) for i, layout in _ALL]
_ACTIVATIONS = [
    op for op in strategies.FUNCTIONS if op.algorithm in ("relu", "gelu_tanh", "gelu_erf")
]
EACH_PATH = pytest.mark.parametrize(("src", "groups"), leading(8, PATHS), ids=str)


def normal(desc, mean):
    return np.random.default_rng(0).normal(mean, 1, desc.shape).astype(np.float32)


@strategies.examples(
    4,
    strategies.combined(
        problems.group_norm_problems() | problems.group_norm_problems(long=True),
        data_only=strategies.one_of(False, False, True),
        in_place=st.booleans(),
        offset=strategies.offsets("src", "scale", "diff_src"),
    ),
)
def test_random_training_problems(engine, problem):
    check_group_norm(engine, **problem, backward=True)


@strategies.examples(
    4,
    strategies.combined(
        problems.group_norm_problems(training=False), offset=strategies.offsets("dst", "shift")
    ),
)
def test_random_inference_problems(engine, problem):
    assert set(check_group_norm(engine, **problem).results) == {"dst"}


@EACH_PATH
def test_layer_sizes_in_place(engine, src, groups):
    check_group_norm(engine, src, groups, in_place=True, **TRAINING)


@pytest.mark.parametrize(("src", "groups"), leading(4, PATHS), ids=str)
def test_half_types_with_a_fused_swish(engine, src, groups):
    half, chain = MemoryDesc(src.shape, "bf16", src.layout), [post_ops.Eltwise("swish", 1.0)]
    check_group_norm(engine, half, groups, post_ops=chain, **AFFINE)


@pytest.mark.parametrize("op", leading(2, _ACTIVATIONS), ids=strategies.function_id)
def test_activations_that_rows_apply_themselves(engine, op):
    check_group_norm(engine, *PATHS[0], post_ops=[op], **AFFINE)


@pytest.mark.parametrize(
    ("use_global_stats", "data_only"), leading(2, [(True, False), (False, True), (True, True)])
)
def test_kinds_of_backward(engine, use_global_stats, data_only):
    options = {"use_global_stats": use_global_stats, "data_only": data_only}
    trial = check_group_norm(engine, *PATHS[0], **options, **TRAINING)
    gradients = {name for name in trial.results if name.startswith("diff_")}
    assert gradients == {"diff_src"} | (set() if data_only else {"diff_scale", "diff_shift"})


@EACH_PATH
@pytest.mark.parametrize("mean", [1e3, -1e5])
def test_a_mean_that_dwarfs_the_spread(engine, src, groups, mean):
    trial = check_group_norm(engine, src, groups, given={"src": normal(src, mean)}, **TRAINING)
    assert trial.results["variance"].mean() == pytest.approx(1, abs=0.4)


@EACH_PATH
def test_channels_whose_means_lie_far_apart(engine, src, groups):
    means = 300 * np.arange(src.shape[1]).reshape(-1, *(1,) * (src.ndim - 2))
    check_group_norm(engine, src, groups, given={"src": normal(src, means)}, **TRAINING)


@EACH_PATH
@pytest.mark.parametrize(("mean", "outlier"), [(0.0, 1e4), (1e4, 0.0)])
def test_an_outlier_that_comes_first(engine, src, groups, mean, outlier):
    values = normal(src, mean)
    values.reshape(len(values), groups, -1)[..., 0] = outlier
    check_group_norm(engine, src, groups, given={"src": values}, **TRAINING)


@EACH_PATH
def test_nan_spoils_its_own_group_only(engine, src, groups):
    values = normal(src, 0)
    values.flat[-1] = np.nan
    results = check_group_norm(engine, src, groups, given={"src": values}, **TRAINING).results
    assert np.isnan(results["dst"]).sum() == values[0].size // groups


@pytest.mark.parametrize("shape", [(0, 4, 3), (2, 4, 0)], ids=str)
def test_no_values_give_nan_statistics_and_zero_gradients(engine, shape):
    results = check_group_norm(engine, dense(shape), 2, **TRAINING).results
    assert np.isnan([results["mean"], results["variance"]]).all()
    assert results["diff_scale"].tolist() == results["diff_shift"].tolist() == [0] * 4


def test_worked_example(arithmetic_engine):
    src = np.float32([[1, 3, 10, 20]])
    given = {"src": src, "scale": np.float32([1, 2, 3, 4]), "shift": np.float32([0, 0, 10, 10])}
    options = {"eps": 0.0, "training": True, "given": given, **AFFINE}
    results = check_group_norm(arithmetic_engine, desc_of(src), 2, **options).results
    np.testing.assert_allclose(results["mean"], [[2, 15]], rtol=1e-6)
    np.testing.assert_allclose(results["variance"], [[1, 25]], rtol=1e-6)
    np.testing.assert_allclose(results["dst"], [[-1, 2, 7, 14]], rtol=1e-6)


@pytest.mark.parametrize("seed", [7, 14, 34])
def test_a_few_huge_values_among_long_columns(engine, seed):
    rng = np.random.default_rng(seed)

    def values(_, count, dtype):
        return ordinary(rng, count, dtype) * np.where(rng.random(count) < 0.02, 1e30, 1)

    src = MemoryDesc((7, 2, 7, 64), "f32", "nwch")
    check_group_norm(engine, src, 2, training=True, backward=True, use_scale=True, values=values)
