"""Element-wise primitives on every combination of each float type's edge values."""

import math

import numpy as np
import pytest

import dnnl_lz as lz
from dnnl_lz import _reference as reference, post_ops
from dnnl_lz._reference.estimate import ROUNDING, SMALLEST_NORMAL, Estimate, parameter, quiet, wide
from dnnl_lz._reference.post_ops import ARITHMETIC, COMPARISONS, ELTWISE, erfc, logistic

from . import checks
from .edge_table import edge_grid, edge_values
from .harness import desc_of, run
from .problems import ELTWISE_OPTIONS, eltwise_id
from .strategies import FLOATS, TYPES, dense, leading

pytestmark = pytest.mark.quick

each_float = pytest.mark.parametrize("dtype", leading(4, FLOATS))
_EXTREME_OPTIONS = [
    {"algorithm": "soft_relu", "alpha": 1e30, "beta": 0},
    {"algorithm": "soft_relu", "alpha": -1e-30, "beta": 0},
    {"algorithm": "swish", "alpha": 1e30, "beta": 0},
    {"algorithm": "pow", "alpha": 1e-30, "beta": 3},
    {"algorithm": "pow", "alpha": 1e30, "beta": 2},
    {"algorithm": "linear", "alpha": 0, "beta": 2},
]


@each_float
@pytest.mark.parametrize("options", [*ELTWISE_OPTIONS, *_EXTREME_OPTIONS], ids=eltwise_id)
def test_eltwise(arithmetic_engine, options, dtype):
    src = edge_values(dtype)
    given = {"src": src, "diff_dst": np.resize([1, -0.5], src.shape).astype(src.dtype)}
    backward = options["algorithm"] != "round" and options["alpha"] != 0
    checks.check_eltwise(arithmetic_engine, desc_of(src), **options, given=given, backward=backward)


def _gated(x, argument, inner_slope):
    gate = logistic(argument)
    return gate * (1 + x * inner_slope * logistic(-argument))


_CUBIC, _SCALE = 0.044715, 2 * math.sqrt(2 / math.pi)
# Each function's alpha, the ends of its tail, and its slope there.
_TAILS = {
    "swish": (1e-20, (-6e21, -2e22), lambda x, a: _gated(x, a * x, a)),
    "soft_relu": (1e-20, (-6e21, -2e22), lambda x, a: logistic(a * x)),
    "mish": (0, (-60, -170), lambda x, a: np.exp(x) * (1 + x)),
    "gelu_tanh": (
        0,
        (-8, -13),
        lambda x, a: _gated(x, _SCALE * (x + _CUBIC * x**3), _SCALE * (1 + 3 * _CUBIC * x**2)),
    ),
    "gelu_erf": (
        0,
        (-4.01, -19),
        lambda x, a: erfc(-x / 2**0.5) / 2 + x * np.exp(-x * x / 2) / math.sqrt(2 * math.pi),
    ),
    "elu": (3, (-60, -170), lambda x, a: a * np.exp(x)),
    "tanh": (0, (30, 85), lambda x, a: np.cosh(x) ** -2),
    "logistic": (0, (60, 170), lambda x, a: logistic(x) * logistic(-x)),
    "exp": (0, (-170, 170), lambda x, a: np.exp(x)),
}


@pytest.mark.parametrize("algorithm", _TAILS)
@quiet
def test_far_tails_keep_their_digits(arithmetic_engine, algorithm):
    """An exponent of up to 200 is rounded a few times, and nothing else may be lost."""
    alpha, ends, slope = _TAILS[algorithm]
    src = np.linspace(*ends, 999, dtype=np.float32)
    x, alpha = wide(src), parameter(alpha)
    diff_dst = np.resize(np.float32([1, 1e36, 1e-36, -65536, 0]), src.shape)
    forward = lz.EltwiseForward(arithmetic_engine, desc_of(src), algorithm, alpha=alpha)
    results = run(forward, {"src": src})
    results |= run(lz.EltwiseBackward(forward), {"src": src, "diff_dst": diff_dst})
    wanted = {"dst": ELTWISE[algorithm](x, alpha, 0), "diff_src": diff_dst * slope(x, alpha)}
    for name, value in wanted.items():
        error = 4 * 200 * ROUNDING * abs(value) + SMALLEST_NORMAL
        reference.assert_within(results[name], Estimate(value, error), name)


@each_float
@pytest.mark.parametrize("algorithm", [*ARITHMETIC, *COMPARISONS])
def test_binary(arithmetic_engine, algorithm, dtype):
    first, second = edge_grid(dtype, dtype)
    given = {"src0": first, "src1": second}
    checks.check_binary(arithmetic_engine, desc_of(first), desc_of(second), algorithm, given=given)


@each_float
def test_prelu(arithmetic_engine, dtype):
    given = dict(zip(("src", "weights", "diff_dst"), edge_grid(dtype, dtype, dtype), strict=True))
    desc = desc_of(given["src"])
    checks.check_prelu(arithmetic_engine, desc, desc, given=given, backward=True)


@each_float
@pytest.mark.parametrize("scales", [[1, 1, 1], [4, -4], [0, 1e30, -1e30], [0, 0]], ids=str)
def test_sum(arithmetic_engine, scales, dtype):
    srcs = edge_grid(*[dtype] * len(scales))
    descs = list(map(desc_of, srcs))
    checks.check_sum(arithmetic_engine, descs, scales=scales, given={"srcs": srcs})


def test_a_long_sum_returns_from_past_the_largest_float(engine):
    big = np.float32([2.0**127, -(2.0**127), 1e-40, np.inf])
    srcs = [big] * 20 + [-big[[0, 1, 2, 2]]] * 19
    result = run(lz.Sum(engine, [desc_of(big)] * len(srcs)), {"srcs": srcs})["dst"]
    np.testing.assert_array_equal(result, big)


@pytest.mark.parametrize("dst_type", leading(8, TYPES[::-1]))
@pytest.mark.parametrize("src_type", TYPES)
def test_reorder(arithmetic_engine, src_type, dst_type):
    src = edge_values(src_type)
    dst = dense(src.shape, dtype=dst_type)
    checks.check_reorder(arithmetic_engine, desc_of(src), dst, given={"src": src})


@pytest.mark.parametrize("chain", [[], [post_ops.Sum(2)]], ids=["plain", "accumulating"])
def test_reorder_by_extreme_scales(arithmetic_engine, chain):
    scales = np.float32([0, 1e-30, 0.5, 1, 4, 1e30])
    grid = np.meshgrid(edge_values("f32"), scales, scales[1:])
    given = dict(zip(("src", "src_scales", "dst_scales"), grid, strict=True))
    desc = desc_of(given["src"])
    given |= {"dst": np.full(desc.shape, -3e38, np.float32)} if chain else {}
    options = {"src_scales": desc, "dst_scales": desc, "post_ops": chain}
    checks.check_reorder(arithmetic_engine, desc, desc, **options, given=given)


def test_concat_of_all_types(arithmetic_engine):
    srcs = list(map(edge_values, TYPES))
    checks.check_concat(arithmetic_engine, list(map(desc_of, srcs)), 0, given={"srcs": srcs})


def test_a_sum_post_op_of_scale_zero_reads_nothing(engine):
    desc = dense((3, 40))
    chain = [post_ops.Sum(0), post_ops.Binary("add", desc)]
    given = {"dst": np.full(desc.shape, np.nan, np.float32)}
    trial = checks.check_binary(engine, desc, desc, "mul", post_ops=chain, given=given)
    assert np.isfinite(trial.results["dst"]).all()


def test_a_fused_relu_passes_the_gradient_of_nan(engine):
    src = np.float32([[np.nan], [1], [-1]])
    given = {"src": src, "mean": np.float32([0]), "variance": np.float32([1])}
    options = {"training": True, "use_global_stats": True, "fuse_add_relu": True, "backward": True}
    given |= {"addend": np.zeros_like(src), "diff_dst": np.ones_like(src)}
    trial = checks.check_batch_norm(engine, desc_of(src), **options, given=given)
    assert trial.results["diff_addend"].ravel().tolist() == [1, 1, 0]
