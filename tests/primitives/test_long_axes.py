"""Large windows and long axes, which the general kernels of pooling, LRN and resampling take."""

import itertools
import tracemalloc

import numpy as np
import pytest

import dnnl_lz as lz
from dnnl_lz._planning.pooling.window import Window

from . import problems, strategies
from .checks import (
    check_concat,
    check_lrn,
    check_pooling,
    check_resampling,
    check_shuffle,
    in_general_kernels,
)
from .harness import run
from .problems import MAPPINGS
from .strategies import DENSE_LAYOUTS, dense, leading


def constant(rng, count, dtype):
    """A plain sum of these rounds the same way at step after step."""
    return np.full(count, 0.3)


@strategies.examples(12, problems.pooling_problems())
def test_random_pooling(engine, problem):
    in_general_kernels(check_pooling, engine, **problem, backward=True)


@strategies.examples(12, problems.fused_pooling_problems())
def test_random_pooling_with_post_ops(engine, problem):
    in_general_kernels(check_pooling, engine, **problem)


@strategies.examples(8, problems.resampling_problems())
def test_random_resampling(engine, problem):
    in_general_kernels(check_resampling, engine, **problem, backward=True)


@strategies.examples(4, problems.converting_resampling_problems())
def test_random_resampling_of_any_types(engine, problem):
    in_general_kernels(check_resampling, engine, **problem)


@strategies.examples(4, problems.shuffle_problems())
def test_random_shuffles(engine, problem):
    in_general_kernels(check_shuffle, engine, **problem, backward=True)


@pytest.mark.parametrize("layout", leading(8, DENSE_LAYOUTS))
@pytest.mark.parametrize("kernel", [19, 200])
def test_averages_of_large_windows(engine, kernel, layout):
    src = dense((1, 3, 2 * kernel, 2 * kernel), layout)
    check_pooling(engine, src, "avg_exclude_padding", kernel=kernel, values=constant)


@pytest.mark.parametrize("algorithm", ["max", "avg_include_padding"])
def test_a_gradient_from_very_many_windows(engine, algorithm):
    taps, src = 300_000, np.float32([[[1, 2]]])
    options = {"kernel": taps, "strides": 1, "padding": taps - 1, "training": True}
    forward = lz.PoolingForward(engine, dense(src.shape), algorithm, **options)
    arrays = run(forward, {"src": src}) | {"diff_dst": np.float32(0.3)}
    windows = [1, taps] if algorithm == "max" else [1, 1]
    diff_src = run(lz.PoolingBackward(forward), arrays)["diff_src"]
    np.testing.assert_allclose(diff_src[0, 0], 0.3 * np.array(windows), rtol=5e-7)


@pytest.mark.parametrize("algorithm", ["max", "avg_exclude_padding"])
def test_a_window_far_larger_than_its_input(engine, algorithm):
    """Visiting all its taps would take days."""
    src = np.arange(2 * 3 * 40 * 40, dtype=np.float32).reshape(2, 3, 40, 40)
    options = {"kernel": 40_001, "strides": 1, "padding": 20_000, "training": True}
    forward = lz.PoolingForward(engine, dense(src.shape), algorithm, **options)
    results = run(forward, {"src": src})
    diff_src = run(lz.PoolingBackward(forward), results | {"diff_dst": 1})["diff_src"]
    largest = src.max((2, 3), keepdims=True)
    dst, gradient = (
        (largest, 1600 * (src == largest)) if algorithm == "max" else (largest - 799.5, 1)
    )
    np.testing.assert_allclose(results["dst"], np.broadcast_to(dst, src.shape), rtol=5e-7)
    np.testing.assert_allclose(diff_src, np.broadcast_to(gradient, src.shape), rtol=5e-7)


@pytest.mark.parametrize("layout", leading(4, DENSE_LAYOUTS))
def test_strides_and_dilations_far_longer_than_the_input(engine, layout):
    window = {"kernel": 3, "strides": 3 * 10**7, "dilation": 2 * 10**7, "padding": 10**8}
    check_pooling(engine, dense((2, 5, 7), layout), "max", backward=True, **window)


def test_windows_that_step_over_the_input_are_found():
    for options in itertools.product((1, 2, 3), (2, 4), (1, 2, 3, 5), (2, 5, 7), range(14), (0, 9)):
        w = Window(*options)
        starts = range(-w.before, w.pooled * w.stride - w.before, w.stride)
        hits = [any(0 <= s + t * w.dilation < w.image for t in range(w.kernel)) for s in starts]
        assert w.has_empty_window() == (not all(hits)), w


@pytest.mark.parametrize("layout", leading(4, ["last", "plain"]))
def test_lrn_of_a_large_window(engine, layout):
    src = dense((1, 2000, 2), layout)
    given = {"diff_dst": np.full(src.shape, 0.7, np.float32)}
    options = {"local_size": 3001, "alpha": 100.0, "values": constant, "given": given}
    check_lrn(engine, src, backward=True, **options)


@pytest.mark.parametrize("algorithm", ["nearest", "linear"])
def test_a_resampling_gradient_of_very_many_taps(engine, algorithm):
    forward = lz.ResamplingForward(engine, dense((1, 1, 3)), algorithm, size=600_000)
    diff_src = run(lz.ResamplingBackward(forward), {"diff_dst": np.float32(0.3)})["diff_src"]
    np.testing.assert_allclose(diff_src, 60_000, rtol=5e-7)


@pytest.mark.parametrize(("algorithm", "coordinates"), leading(4, MAPPINGS))
def test_positions_on_the_longest_axis_are_exact(engine, algorithm, coordinates):
    options = {"size": (1009,), "coordinates": coordinates}
    check_resampling(engine, dense((1, 1, 2**24 - 3), "plain", "s8"), algorithm, **options)


def test_a_shuffle_of_very_many_blocked_channels(engine):
    check_shuffle(engine, dense((2, 3 * 23_001, 2), "blocked", "f16"), 3, backward=True)


@pytest.mark.parametrize(
    ("src", "dst"), [("nCw8c", "nCw8c"), ("nCw4c", "nCw16c"), ("nCw16c", "nCw4c")]
)
def test_a_concat_of_very_many_blocked_channels(engine, src, dst):
    srcs = [lz.MemoryDesc((2, channels, 3), "f16", src) for channels in (3, 66_011)]
    check_concat(engine, srcs, dst=lz.MemoryDesc((2, 66_014, 3), "f16", dst))


PLANS = {
    "concat": lambda engine: lz.Concat(engine, [dense((1, 2**24 + 1, 3), "blocked", "f16")] * 2),
    "stretching": lambda engine: lz.ResamplingBackward(
        lz.ResamplingForward(engine, dense((1, 1, 3)), "linear", size=2**24)
    ),
    "shrinking": lambda engine: lz.ResamplingForward(
        engine, dense((1, 1, 2**24)), "linear", size=9
    ),
    "shuffle": lambda engine: lz.ShuffleForward(engine, dense((1, 2**25, 1), "blocked", "f16"), 2),
    "dilation": lambda engine: lz.PoolingForward(
        engine, dense((1, 1, 2)), "max", kernel=2, strides=1, dilation=2**26, padding=2**26 - 1
    ),
}


@pytest.mark.parametrize("name", PLANS)
def test_planning_holds_nothing_as_long_as_an_axis(engine, name):
    tracemalloc.start()
    try:
        PLANS[name](engine)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < 2**23
