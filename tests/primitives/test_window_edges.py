"""Pooling, LRN, resampling and shuffle of the values at the edges of each type."""

import itertools
from fractions import Fraction

import ml_dtypes
import numpy as np
import pytest

import dnnl_lz as lz
from dnnl_lz import post_ops
from dnnl_lz._reference.estimate import store
from dnnl_lz._reference.pooling import Windows

from .checks import check_lrn, check_pooling, check_resampling, check_shuffle
from .harness import generator, is_integer, run
from .strategies import DENSE_LAYOUTS, FLOATS, TYPES, dense, leading

SAME = {"kernel": 3, "strides": 1, "padding": 1}
STEM = {"kernel": 3, "strides": 2, "padding": 1}
# Too many taps for a plain sum.
BROAD = {"kernel": (2, 41), "strides": 1, "padding": (0, 20)}


def table(dtype, *, nan=True):
    if is_integer(dtype):
        limits = np.iinfo(dtype)
        values = [0, 1, -1, limits.min, limits.min + 1, limits.max - 1, limits.max, 2**24 + 1]
        return np.unique(store([*values, -(2**24) - 3], dtype))
    info = ml_dtypes.finfo(dtype)
    limits = [info.smallest_subnormal, info.smallest_normal, info.max, np.inf]
    sizes = [0, 1e-40, 1e-30, 1e-20, 1, 2**24 + 1, 1e15, 1e20, 3e38, *map(float, limits)]
    return store([*sizes, *(-float(size) for size in sizes), *[np.nan] * nan], dtype)


def edges(desc, axes, salt=0, **options):
    """Each line or plane along `axes` mixes two values of the table: first each with itself, then
    with its negative, and then with any other."""
    rng, values = generator(desc, salt), table(desc.dtype, **options)
    shape = [1 if axis in axes else extent for axis, extent in enumerate(desc.shape)]
    count, length = np.prod(shape), len(values)
    assert count >= 2 * length
    first, second = np.arange(count) % length, rng.integers(0, length, count)
    second[:length] = first[:length]
    second[length : 2 * length] = (first[:length] + length // 2) % (length // 2 * 2)
    order = rng.permutation(count) if salt else slice(None)
    first, second = (indices[order].reshape(shape) for indices in (first, second))
    return values[np.where(rng.random(desc.shape) < 0.5, first, second)]


def cases(count, types):
    """Pairs of a type and a layout. The leading ones have each type, and the layouts in turn."""
    rounds = [
        (dtype, DENSE_LAYOUTS[(n + shift) % 3])
        for shift in range(3)
        for n, dtype in enumerate(types)
    ]
    return pytest.mark.parametrize(
        ("dtype", "layout"), rounds[:count] + leading(0, rounds[count:]), ids=str
    )


def pool_edges(engine, src, algorithm, **options):
    backward = not is_integer(src.dtype) and "post_ops" not in options
    given = {"src": edges(src, (2, 3), nan=algorithm != "max" or not backward)}
    if backward:
        dst = lz.PoolingForward(engine, src, algorithm, training=True, **options).outputs["dst"]
        given["diff_dst"] = edges(dst, (2, 3), salt=1)
    check_pooling(engine, src, algorithm, given=given, backward=backward, **options)


@cases(6, TYPES)
def test_averages(engine, dtype, layout):
    pool_edges(engine, dense((8, 24, 5, 19), layout, dtype), "avg_include_padding", **SAME)


@cases(2, ("bf16", "f32", "f16"))
def test_averages_that_leave_out_the_padding(engine, dtype, layout):
    pool_edges(engine, dense((8, 24, 7, 37), layout, dtype), "avg_exclude_padding", **STEM)


@cases(1, FLOATS)
def test_averages_of_many_taps(engine, dtype, layout):
    pool_edges(engine, dense((8, 24, 2, 45), layout, dtype), "avg_exclude_padding", **BROAD)


@cases(1, FLOATS)
def test_averages_before_post_ops(engine, dtype, layout):
    src = dense((8, 24, 5, 19), layout, dtype)
    given = {"src": edges(src, (2, 3))}
    # With post-ops the taps shrink first, so the least of them count as 0.
    given["src"][abs(given["src"].astype(np.float32)) < 1e-35] = 0
    chain = [post_ops.Eltwise("abs")]
    check_pooling(engine, src, "avg_include_padding", given=given, post_ops=chain, **SAME)


@cases(6, ("f32", "bf16", "f16", "s8", "u8", "s32"))
def test_maxima(engine, dtype, layout):
    pool_edges(engine, dense((8, 24, 9, 37), layout, dtype), "max", **STEM)


@pytest.mark.parametrize("layout", leading(4, DENSE_LAYOUTS))
def test_huge_gradients_that_meet_at_a_maximum(engine, layout):
    src = np.zeros((8, 24, 8, 36), np.float32)
    src[..., 1::4, 1::4] = 1
    diff_dst = generator().choice(np.float32([3e38, -3e38]), (8, 24, 4, 18))
    given = {"src": src, "diff_dst": diff_dst}
    check_pooling(engine, dense(src.shape, layout), "max", given=given, backward=True, **STEM)


@cases(2, ("f32", "bf16", "f16"))
@pytest.mark.parametrize("algorithm", ["max", "avg_include_padding"])
def test_gradients_of_global_pooling(engine, algorithm, dtype, layout):
    src = dense((8, 24, 3, 5), layout, dtype)
    given = {"diff_dst": edges(dense((8, 24, 1, 1), layout, dtype), (2, 3))}
    check_pooling(engine, src, algorithm, given=given, backward=True)


def exact_averages(src, **window):
    windows = Windows(src.shape[2:], **window)
    sums = windows.gather(src, 0).astype(np.int64).sum(-1)
    counts = np.broadcast_to(windows.divisors("avg_exclude_padding"), sums.shape)
    pairs = zip(sums.ravel().tolist(), counts.ravel().tolist(), strict=True)
    return [round(Fraction(*pair)) for pair in pairs]


@pytest.mark.parametrize("layout", leading(8, DENSE_LAYOUTS))
def test_averages_of_s32_round_once(engine, layout):
    desc, window = dense((4, 24, 3, 9), layout, "s32"), {"kernel": (2, 5), "padding": (1, 2)}
    src = edges(desc, (2, 3))
    dst = run(lz.PoolingForward(engine, desc, "avg_exclude_padding", **window), {"src": src})["dst"]
    assert dst.ravel().tolist() == exact_averages(src, **window)


@pytest.mark.parametrize("dtype", leading(4, ["u8", "s8"]))
def test_averages_of_many_bytes_round_once(engine, dtype):
    """Each window is a half, or one part in 200,000 off it."""
    desc, taps = dense((1, 3, 400_000), "plain", dtype), 200_000
    top = np.iinfo(desc.dtype).max
    lows = np.array([top - 1, top - 2])[:, None]
    src = lows + (np.arange(taps) < taps // 2 + np.array([-1, 0, 1])[:, None, None])
    src = src.astype(desc.dtype).reshape(desc.shape)
    dst = run(lz.PoolingForward(engine, desc, "avg_exclude_padding", kernel=taps), {"src": src})
    assert dst["dst"].ravel().tolist() == exact_averages(src, kernel=taps)


@pytest.mark.parametrize(("dtype", "layout"), leading(4, [("s32", "last"), ("s8", "plain")]))
def test_maxima_stay_exact_through_integer_post_ops(engine, dtype, layout):
    desc, other = dense((4, 24, 8), layout, dtype), dense((4, 24, 6), layout, "s32")
    arrays = {"src": edges(desc, (2,)), "post_op_0": edges(other, (2,), salt=1)}
    chain = [post_ops.Binary("sub", other), post_ops.Eltwise("relu")]
    options = {"kernel": 2, "padding": 2, "post_ops": chain, "dst_dtype": "s32"}
    largest = Windows((8,), kernel=2, padding=2).gather(arrays["src"], -np.inf).max(-1)
    expected = (largest.reshape(other.shape) - arrays["post_op_0"]).clip(0, 2**31 - 1)
    dst = run(lz.PoolingForward(engine, desc, "max", **options), arrays)["dst"]
    assert np.array_equal(dst, expected)


def lrn_edges(engine, src, axes=(1,), **options):
    given = {"src": edges(src, axes), "diff_dst": edges(src, axes, salt=1)}
    check_lrn(engine, src, given=given, backward=True, **options)


@cases(3, ("f32", "bf16", "f16"))
def test_lrn(engine, dtype, layout):
    lrn_edges(engine, dense((8, 19, 9, 9), layout, dtype))


@pytest.mark.parametrize("layout", leading(8, ["last", "plain", "blocked"]))
def test_one_huge_value_among_ordinary_ones_in_lrn(engine, layout):
    """Each pixel has it at another channel, so it meets every lane and every vector's border."""
    rng, desc = generator(layout), dense((3, 19, 1, 19), layout)
    for name, huge in itertools.product(("src", "diff_dst"), (1e17, 3e38)):
        given = {"src": rng.normal(0, 9, desc.shape), "diff_dst": rng.normal(0, 1, desc.shape)}
        given[name][1, :, 0] += huge * np.eye(19)
        given = {key: array.astype(np.float32) for key, array in given.items()}
        check_lrn(engine, desc, given=given, backward=True, alpha=2.0)


@pytest.mark.parametrize(
    "options",
    [
        {"k": 0.0, "alpha": 2.0, "beta": 0.5},
        {"k": 1e-38, "alpha": 1e-38, "beta": 0.6},
        {"k": 3e38, "alpha": 1e38, "beta": 1.0},
        {"k": -1.0, "alpha": -1.0, "beta": 3.0},
        {"k": 2.0, "alpha": 0.0, "beta": -2.5},
        {"k": 2.0, "alpha": 1.0, "beta": 0.0},
        {"k": 2.0, "alpha": 1.0, "beta": 1.25},
    ],
    ids=str,
)
def test_lrn_with_options_at_the_edges(engine, options):
    lrn_edges(engine, dense((8, 19, 9, 9)), **options)


@cases(1, ("bf16", "f32", "f16"))
def test_lrn_within_a_channel(engine, dtype, layout):
    src = dense((8, 48, 3, 4), layout, dtype)
    lrn_edges(engine, src, (2, 3), algorithm="within_channel", local_size=3)


def resample_edges(engine, src, algorithm, size):
    backward = not is_integer(src.dtype)
    given = {"src": edges(src, (2, 3))}
    if backward:
        given["diff_dst"] = edges(lz.MemoryDesc((*src.shape[:2], *size), src.dtype), (2, 3), salt=1)
    return check_resampling(engine, src, algorithm, size=size, given=given, backward=backward)


@cases(6, TYPES)
def test_linear_resampling(engine, dtype, layout):
    resample_edges(engine, dense((8, 24, 3, 7), layout, dtype), "linear", (7, 23))


@cases(2, ("f32", "bf16", "f16", "s8", "u8", "s32"))
@pytest.mark.parametrize("algorithm", ["nearest", "linear"])
def test_doubling(engine, algorithm, dtype, layout):
    resample_edges(engine, dense((8, 24, 3, 8), layout, dtype), algorithm, (6, 16))


@cases(1, FLOATS)
def test_resampling_gradients_of_many_taps(engine, dtype, layout):
    resample_edges(engine, dense((8, 24, 1, 3), layout, dtype), "linear", (2, 301))


@pytest.mark.parametrize("size", [(7, 23), (1, 20_000)], ids=str)
def test_nearest_resampling_of_s32_keeps_every_bit(engine, size):
    trial = resample_edges(engine, dense((2, 9, 3, 7), "plain", "s32"), "nearest", size)
    assert set(trial.results["dst"].ravel().tolist()) == set(table(np.int32).tolist())


def test_linear_resampling_of_s32_rounds_once(engine):
    desc = dense((8, 9, 2, 2), "plain", "s32")
    src = edges(desc, (2, 3))
    primitive = lz.ResamplingForward(
        engine, desc, "linear", size=(4, 7), coordinates="align_corners"
    )
    down, across = (np.array([[n - k, k] for k in range(n + 1)]) for n in (3, 6))
    sums = down @ src.astype(np.int64) @ across.T
    expected = [round(Fraction(total, 3 * 6)) for total in sums.ravel().tolist()]
    assert run(primitive, {"src": src})["dst"].ravel().tolist() == expected


@cases(6, TYPES)
def test_shuffle(engine, dtype, layout):
    src = dense((8, 6, 9), layout, dtype)
    given = {"src": edges(src, (1,))}
    dst = check_shuffle(engine, src, 3, given=given).results["dst"]
    assert dst.tobytes() == given["src"][:, [0, 3, 1, 4, 2, 5]].tobytes()
