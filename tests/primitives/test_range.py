"""Sums and statistics that fit float32 though a step on the way to them does not."""

import numpy as np
import pytest

import dnnl_lz as lz
from dnnl_lz import _reference as reference
from dnnl_lz._reference.estimate import ROUNDING, Estimate, quiet, store, summation, wide

from . import checks
from .edge_table import edge_rows
from .harness import desc_of, run
from .strategies import FLOATS, dense, leading

# The rows, their length, and whether they lie across memory: between them, each way to take a row.
_MATRICES = [
    (17, 999, False),
    (68, 1030, True),
    (17, 70_000, False),
    (136, 256, False),
    (136, 7, False),
    (131, 300, True),
    (17, 20_000, True),
    (34, 8192, False),
    (17, 100, False),
    (272, 40_000, False),
]
_CASES = [(matrix, dtype) for dtype in ("f32", "bf16", "f16") for matrix in _MATRICES]
each_matrix = pytest.mark.parametrize(("matrix", "dtype"), leading(12, _CASES), ids=str)
each_image = pytest.mark.parametrize(
    ("layout", "dtype"),
    leading(8, [(x, dtype) for dtype in FLOATS for x in ("last", "plain", "blocked")]),
)


def _matrix(matrix, dtype):
    count, length, across = matrix
    rows = edge_rows(dtype, length, count)
    return rows, lz.MemoryDesc(rows.shape, dtype, "ba" if across else "ab")


def _image(layout, dtype):
    """Each channel is one of the rows."""
    channels = edge_rows(dtype, 6 * 5 * 33).reshape(-1, 6, 5, 33).swapaxes(0, 1)
    return channels, dense(channels.shape, layout, dtype)


@each_matrix
@pytest.mark.parametrize("algorithm", ["mean", "norm_lp_sum"])
def test_reductions(engine, algorithm, matrix, dtype):
    src, desc = _matrix(matrix, dtype)
    checks.check_reduction(engine, desc, algorithm, axes=[1], given={"src": src})


@pytest.mark.parametrize(("matrix", "dtype"), leading(4, _CASES[:3] + _CASES[10::10]), ids=str)
@pytest.mark.parametrize(
    ("algorithm", "options"),
    [
        ("sum", {}),
        ("max", {}),
        ("norm_lp_max", {"eps": 1e-40}),
        ("norm_lp_sum", {"p": 1}),
        ("norm_lp_sum", {"p": 1.5, "eps": 0.5}),
        ("norm_lp_max", {"p": 20, "eps": 1e-30}),
        ("norm_lp_sum", {"p": 1000}),
        ("norm_lp_sum", {"p": 1e30}),
        ("norm_lp_power_p_sum", {"p": 3}),
    ],
    ids=str,
)
def test_other_reductions(arithmetic_engine, algorithm, options, matrix, dtype):
    src, desc = _matrix(matrix, dtype)
    checks.check_reduction(
        arithmetic_engine, desc, algorithm, axes=[1], **options, given={"src": src}
    )


@pytest.mark.parametrize("length", [40, 100_000])
def test_products(engine, length):
    rows = np.ones((7, length), np.float32)
    rows[:, :10], rows[:, -10:] = 2.0**100, 2.0**-100
    rows[:, 20] = [3, 0, -np.inf, np.nan, 1e-44, 3e38, -0.0]
    trial = checks.check_reduction(engine, desc_of(rows), "mul", axes=[1], given={"src": rows})
    np.testing.assert_array_equal(trial.results["dst"][:, 0], rows[:, 20])


@quiet
def _assert_normalized(result, rows, eps):
    """However large the mean, it must cost the result no digits."""
    x = wide(rows)
    x = x - x[:, :1]
    centred = x - x.mean(1, keepdims=True)
    z = centred / np.sqrt((centred**2).mean(1, keepdims=True) + float(np.float32(eps)))
    error = (summation(x.shape[1]) + 8 * ROUNDING) * (abs(z) + abs(z).mean(1, keepdims=True))
    reference.assert_within(result, Estimate(z, error + 2.0**-126))


@each_matrix
def test_layer_norm(engine, matrix, dtype):
    src, desc = _matrix(matrix, dtype)
    for eps in (1e-5, 0):
        trial = checks.check_layer_norm(engine, desc, eps=eps, training=True, given={"src": src})
        _assert_normalized(trial.results["dst"], src, eps)
        checks.check_layer_norm(engine, desc, eps=eps, rms=True, given={"src": src})


@each_image
def test_batch_norm(engine, layout, dtype):
    src, desc = _image(layout, dtype)
    for eps in (1e-5, 0):
        trial = checks.check_batch_norm(engine, desc, eps=eps, training=True, given={"src": src})
        rows = [t.swapaxes(0, 1).reshape(src.shape[1], -1) for t in (trial.results["dst"], src)]
        _assert_normalized(*rows, eps)


@pytest.mark.parametrize("plane", [(5, 7), (7, 10), (11, 13)], ids=str)
def test_a_large_mean_costs_odd_planes_no_digits(engine, plane):
    src = np.random.default_rng(0).normal(1e4, 0.01, (40, 5, *plane)).astype(np.float32)
    options = {"training": True, "fuse_relu": True, "given": {"src": src}}
    trial = checks.check_batch_norm(engine, desc_of(src), **options)
    np.testing.assert_allclose(trial.results["variance"], wide(src).var((0, 2, 3)), rtol=1e-4)


@each_image
def test_group_norm(engine, layout, dtype):
    rows = edge_rows(dtype, 2 * 5 * 33, 34)
    src = rows.reshape(2, 34, 5, 33)
    desc = dense(src.shape, layout, dtype)
    trial = checks.check_group_norm(engine, desc, 17, training=True, given={"src": src})
    _assert_normalized(trial.results["dst"].reshape(rows.shape), rows, 1e-5)


def _steep(shape, dtype):
    """Widely spread values, and gradients so large that two or three overflow a sum."""
    rng, desc = np.random.default_rng(0), dense(shape, dtype=dtype)
    spread, top = (100, 6e4) if dtype == "f16" else (1e17, 3e38)
    sizes = np.resize([top, 1, top / 4096], (*shape[:2], *[1] * (len(shape) - 2)))
    return {
        "src": store(rng.normal(0, spread, shape), desc.dtype),
        "diff_dst": store(rng.uniform(-0.5, 1, shape) * sizes, desc.dtype),
    }


@each_matrix
def test_layer_norm_backward(engine, matrix, dtype):
    _, desc = _matrix(matrix, dtype)
    options = {"training": True, "use_scale": True, "use_shift": True, "backward": True}
    checks.check_layer_norm(engine, desc, **options, given=_steep(desc.shape, dtype))


@each_image
def test_channel_norms_backward(engine, layout, dtype):
    desc = dense((6, 18, 5, 33), layout, dtype)
    options = {"training": True, "use_scale": True, "use_shift": True, "backward": True}
    checks.check_batch_norm(engine, desc, **options, given=_steep(desc.shape, dtype))
    checks.check_group_norm(engine, desc, 6, **options, given=_steep(desc.shape, dtype))


@each_matrix
@pytest.mark.parametrize("log", [False, True])
def test_softmax(engine, log, matrix, dtype):
    rows, desc = _matrix(matrix, dtype)
    forward = lz.SoftmaxForward(engine, desc, log=log)
    expected = reference.softmax_forward(rows, log=log)["dst"]
    reference.assert_within(run(forward, {"src": rows})["dst"], expected)
    checks.check_softmax(engine, desc, log=log, backward=True, given={"diff_dst": rows})


@each_image
def test_prelu_backward(engine, layout, dtype):
    gradient, desc = _image(layout, dtype)
    given = {"src": np.full_like(gradient, -1), "diff_dst": gradient}
    weights = dense((1, desc.shape[1], 1, 1), dtype=dtype)
    checks.check_prelu(engine, desc, weights, backward=True, given=given)


@pytest.mark.parametrize("layout", ["last", "plain"])
def test_a_nan_in_src_leaves_a_small_diff_shift(engine, layout):
    rng, desc = np.random.default_rng(0), dense((6, 8, 5, 33), layout)
    src, gradient = rng.normal(size=(2, *desc.shape)).astype(np.float32)
    src[0, :, 0, 0] = np.nan
    options = {"training": True, "use_scale": True, "use_shift": True, "use_global_stats": True}
    given = {"src": src, "diff_dst": gradient * np.float32(1e-16)}
    checks.check_batch_norm(engine, desc, **options, backward=True, given=given)


@pytest.mark.parametrize("layout", ["plain", "last"])
def test_batch_norm_with_a_huge_scale(engine, layout):
    src = np.resize(np.float32([-1, 1, 0, 0.5, 1]), (3, 2, 4, 7))
    gradient = np.resize(np.float32([1, 2, 3, 5]), src.shape)
    desc, axes = dense(src.shape, layout), (0, 2, 3)
    x, g = wide(src), wide(gradient)
    spread = np.sqrt(x.var(axes, keepdims=True) + 1e-5)
    z = (x - x.mean(axes, keepdims=True)) / spread
    forward = lz.BatchNormForward(engine, desc, use_scale=True, training=True)
    saved = run(forward, {"src": src, "scale": np.float32([1.8e38, 1.8e38])})
    np.testing.assert_allclose(saved.pop("dst"), 1.8e38 * z, rtol=1e-5)
    arrays = {"src": src, "scale": np.float32([1e36, 1e36]), "diff_dst": gradient, **saved}
    slope = g - g.mean(axes, keepdims=True) - z * (g * z).mean(axes, keepdims=True)
    result = run(lz.BatchNormBackward(forward), arrays)["diff_src"]
    np.testing.assert_allclose(result, 1e36 * slope / spread, rtol=1e-5)


@pytest.mark.parametrize("size", [1e30, 3e38])
def test_the_tail_of_a_log_softmax_gradient(engine, size):
    dst, gradient = np.float32([[-0.7, -0.7, -100, -140]]), np.float32([[size, size / 2, 0, 0]])
    backward = lz.SoftmaxBackward(lz.SoftmaxForward(engine, desc_of(dst), log=True))
    result = run(backward, {"dst": dst, "diff_dst": gradient})["diff_src"]
    expected = gradient - np.exp(wide(dst)) * wide(gradient).sum()
    np.testing.assert_allclose(result, expected, rtol=2e-5)


@pytest.mark.parametrize(
    ("alpha", "beta", "x", "g"),
    [(1e30, 2, -1e-30, 1e10), (1e-30, 3, 1e30, 1e-30), (3e38, 4, 1e-20, -3e38), (4, 0.1, 1, 3e38)],
)
def test_pow_gradient_with_extreme_factors(engine, alpha, beta, x, g):
    src, gradient = np.float32([x, x, 0 if beta > 1 else x]), np.float32([g, 0, g])
    forward = lz.EltwiseForward(engine, desc_of(src), "pow", alpha=alpha, beta=beta)
    result = run(lz.EltwiseBackward(forward), {"src": src, "diff_dst": gradient})["diff_src"]
    expected = wide(gradient) * alpha * beta * wide(src) ** (beta - 1)
    np.testing.assert_allclose(result, expected, rtol=1e-5)
