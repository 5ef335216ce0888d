"""The same problems through dnnl_lz and PyTorch, which also vouches for the references."""

import numpy as np
import pytest
from hypothesis import strategies as st

from dnnl_lz import MemoryDesc
from dnnl_lz._reference import Estimate, assert_within
from dnnl_lz._reference.estimate import parameter
from dnnl_lz._reference.pooling import ALGORITHMS
from tests.primitives import checks, problems, strategies
from tests.primitives.harness import desc_of, few_values, ordinary, with_specials
from tests.primitives.strategies import DENSE_LAYOUTS, FLOATS, examples, one_of
from tests.tools import require_module

pytestmark = pytest.mark.differential


@pytest.fixture(scope="module")
def peer():
    require_module("torch")
    return require_module(f"{__package__}.torch_peer")


def assert_agree(trial, theirs):
    """Our results are as close to PyTorch's, in float64, as they must be to the reference."""
    assert theirs.keys() == trial.expected.keys() - {"mean", "variance"}
    for name, value in theirs.items():
        expected = Estimate(value, trial.expected[name].error)
        assert_within(trial.results[name], expected, f"against PyTorch, {name}")


def _pytorch_has_it(problem):
    return problem["algorithm"] == "across_channels" and problem["src"].ndim > 2


@examples(10, problems.lrn_problems(FLOATS, DENSE_LAYOUTS, ("torch",)).filter(_pytorch_has_it))
def test_lrn(engine, peer, problem):
    trial = checks.check_lrn(engine, **problem, backward=True)
    numbers = {name: parameter(problem[name]) for name in ("alpha", "beta", "k")}
    assert_agree(trial, peer.lrn(trial.inputs, local_size=problem["local_size"], **numbers))


@examples(10, problems.batch_norm_problems(FLOATS, DENSE_LAYOUTS))
def test_batch_norm(engine, peer, problem):
    trial = checks.check_batch_norm(engine, **problem, backward=True)
    relu = "fuse_relu" in problem or "fuse_add_relu" in problem
    options = {"eps": parameter(problem["eps"]), "use_global_stats": problem["use_global_stats"]}
    theirs = peer.batch_norm(trial.inputs, relu=relu, **options)
    if not problem["use_global_stats"]:
        # Our backward starts from statistics rounded to float32, and autograd does not.
        for name in theirs.keys() & {"diff_src", "diff_scale"}:
            value, error = trial.expected[name]
            trial.expected[name] = Estimate(value, error + 1e-5 * (1 + abs(value).max()))
    assert_agree(trial, theirs)


@st.composite
def pooling_problems(draw):
    """PyTorch pads both sides alike, by at most half a kernel, and dilates only the maximum."""
    algorithm, rank = draw(st.sampled_from(ALGORITHMS)), draw(st.integers(1, 3))

    def per_axis(strategy):
        return tuple(draw(strategy) for _ in range(rank))

    kernel = per_axis(one_of(3, 2, 4))
    return {
        "src": draw(strategies.descs((2, 5, *per_axis(st.integers(7, 18))), FLOATS, DENSE_LAYOUTS)),
        "algorithm": algorithm,
        "kernel": kernel,
        "strides": per_axis(one_of(2, 3, 1)),
        "padding": tuple(draw(st.integers(0, size // 2)) for size in kernel),
        "dilation": per_axis(one_of(1, 2)) if algorithm == "max" else 1,
        "ceil_mode": draw(one_of(True, False)),
        "values": draw(one_of(ordinary, few_values)),
    }


@examples(16, pooling_problems())
def test_pooling(engine, peer, problem):
    trial = checks.check_pooling(engine, **problem, backward=True)
    window = problems.window_of(problem)
    assert_agree(trial, peer.pooling(trial.inputs, problem["algorithm"], **window))


@examples(
    16, strategies.combined(problems.reduction_problems(FLOATS, DENSE_LAYOUTS), eps=st.just(0.0))
)
def test_reduction(engine, peer, problem):
    trial = checks.check_reduction(engine, **problem)
    options = {name: problem[name] for name in ("algorithm", "axes", "p") if name in problem}
    assert_agree(trial, peer.reduction(trial.inputs, **options))


@pytest.mark.parametrize("algorithm", ["max", "min", "sum"])
def test_reductions_of_nan_and_infinities(engine, peer, algorithm):
    src = strategies.dense((132, 20))
    trial = checks.check_reduction(engine, src, algorithm, axes=[1], values=with_specials)
    assert_agree(trial, peer.reduction(trial.inputs, algorithm, axes=[1]))


@examples(6, problems.sum_problems(FLOATS, DENSE_LAYOUTS))
def test_sum(engine, peer, problem):
    trial = checks.check_sum(engine, **problem)
    scales = [parameter(scale) for scale in problem["scales"] or ()]
    assert_agree(trial, peer.weighted_sum(trial.inputs, scales))


@pytest.mark.parametrize("dtype", ["f16", "bf16"])
def test_conversions(engine, peer, dtype):
    rng = np.random.default_rng(0)
    src = np.float32(with_specials(rng, 5000, "f4") * 10 ** rng.uniform(-9, 6, 5000))
    dst = MemoryDesc(src.shape, dtype)
    ours = checks.check_reorder(engine, desc_of(src), dst, given={"src": src}).results["dst"]
    np.testing.assert_array_equal(ours.astype(np.float32), peer.convert(src, dst.dtype))


@pytest.mark.parametrize("op", strategies.FUNCTIONS, ids=strategies.function_id)
def test_eltwise_post_ops_with_nan_and_infinities(engine, peer, op):
    src = strategies.dense((1, 400))
    trial = checks.check_reduction(
        engine, src, "max", axes=[0], post_ops=[op], values=with_specials
    )
    theirs = peer.eltwise(trial.inputs, op.algorithm, parameter(op.alpha), parameter(op.beta))
    assert_agree(trial, theirs)
