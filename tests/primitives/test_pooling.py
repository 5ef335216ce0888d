from dataclasses import replace

import numpy as np
import pytest

import dnnl_lz as lz
from dnnl_lz._planning.pooling import sliding, sliding_gpu
from dnnl_lz._reference.pooling import ALGORITHMS

from . import problems, strategies
from .checks import check_pooling
from .harness import desc_of, few_values, run, uniform, with_specials
from .strategies import DENSE_LAYOUTS, DEPTH, dense

STEM = {"kernel": 3, "strides": 2, "padding": 1}
WINDOWS = {
    "max 3/2": ("max", STEM),
    "max 2/2": ("max", {"kernel": 2}),
    "average 3/1": ("avg_exclude_padding", {"kernel": 3, "strides": 1, "padding": 1}),
    "global max": ("max", {}),
    "global average": ("avg_include_padding", {}),
}


def pool_row(engine, row, algorithm, **options):
    """The results for one row, with a gradient of 1, 2, 3, ... if `backward` is set."""
    src = row[None, None]
    given = {"src": src}
    if options.get("backward"):
        window = problems.window_of(options)
        dst = lz.PoolingForward(engine, desc_of(src), algorithm, **window).outputs["dst"]
        given["diff_dst"] = np.arange(1, dst.size + 1, dtype=dst.dtype).reshape(dst.shape)
    results = check_pooling(engine, desc_of(src), algorithm, given=given, **options).results
    return {name: array.ravel().tolist() for name, array in results.items()}


@strategies.examples(
    24,
    strategies.combined(
        problems.pooling_problems(), offset=strategies.offsets("src", "workspace", "diff_src")
    ),
)
def test_random_training_problems(engine, problem):
    check_pooling(engine, **problem, backward=True)


@strategies.examples(
    24, strategies.combined(problems.fused_pooling_problems(), offset=strategies.offsets("dst"))
)
def test_random_inference_problems(engine, problem):
    check_pooling(engine, **problem)


@pytest.mark.parametrize("layout", DENSE_LAYOUTS)
@pytest.mark.parametrize("window", WINDOWS)
def test_layer_sizes(engine, window, layout):
    algorithm, options = WINDOWS[window]
    for shape in [(2, 32, 48, 48), (3, 24, 35, 35), (2, 131, 7, 7), (1, 3, 101, 150), (2, 8, 2, 2)]:
        check_pooling(engine, dense(shape, layout), algorithm, backward=True, **options)


@pytest.mark.parametrize("layout", ["plain", "last"])
@pytest.mark.parametrize("dtype", ["f32", "bf16", "s8"])
def test_max_inference(engine, dtype, layout):
    for shape in [(2, 32, 48, 48), (2, 32, 13, 37)]:
        check_pooling(engine, dense(shape, layout, dtype), "max", **STEM)


@pytest.mark.parametrize("layout", ["plain", "last"])
@pytest.mark.parametrize("window", ["max 3/2", "average 3/1", "global max"])
def test_bfloat16_training(engine, window, layout):
    algorithm, options = WINDOWS[window]
    check_pooling(
        engine, dense((2, 16, 20, 32), layout, "bf16"), algorithm, backward=True, **options
    )


@pytest.mark.parametrize("layout", ["plain", "last"])
def test_volumes(engine, layout):
    check_pooling(engine, dense((2, 8, 6, 9, 64), layout), "max", kernel=2, backward=True)


@pytest.mark.parametrize("layout", DENSE_LAYOUTS)
@pytest.mark.parametrize("window", ["max 3/2", "global max"])
def test_the_first_of_equal_taps_takes_the_gradient(engine, window, layout):
    algorithm, options = WINDOWS[window]
    for shape in [(2, 32, 48, 48), (1, 3, 101, 150)]:
        src = dense(shape, layout)
        check_pooling(engine, src, algorithm, values=few_values, backward=True, **options)


@pytest.mark.parametrize("layout", DENSE_LAYOUTS)
@pytest.mark.parametrize(
    "values",
    [uniform(-2, -1), lambda rng, count, _: np.full(count, -np.inf)],
    ids=["negative", "-inf"],
)
def test_padding_never_wins(engine, values, layout):
    check_pooling(
        engine, dense((2, 32, 48, 48), layout), "max", values=values, backward=True, **STEM
    )


@pytest.mark.parametrize("layout", ["plain", "last"])
@pytest.mark.parametrize("window", WINDOWS)
def test_nan_and_infinities(engine, window, layout):
    algorithm, options = WINDOWS[window]
    shape = (2, 32, 48, 48) if options else (8, 32, 4, 5)
    for training in (False, True):
        src = dense(shape, layout)
        check_pooling(engine, src, algorithm, values=with_specials, training=training, **options)


@pytest.mark.parametrize("window", [{"kernel": 3}, {}], ids=["windowed", "global"])
def test_a_nan_takes_the_gradient(engine, window):
    src = np.float32([[[np.nan, 5, 1], [1, np.nan, 5], [5, 1, np.nan]]])
    forward = lz.PoolingForward(engine, desc_of(src), "max", training=True, **window)
    arrays = run(forward, {"src": src}) | {"diff_dst": np.ones((1, 3, 1))}
    assert np.array_equal(run(lz.PoolingBackward(forward), arrays)["diff_src"], np.isnan(src))


@pytest.mark.parametrize("taps", [255, 256, 257, *([70_000] if DEPTH >= 1 else [])])
def test_the_workspace_can_name_the_last_of_many_taps(engine, taps):
    row = np.arange(taps + 1, dtype=np.float32)
    windowed = pool_row(engine, row, "max", kernel=taps, strides=1, backward=True)
    assert windowed["diff_src"][-2:] == [1, 2]
    assert pool_row(engine, row[1:], "max", backward=True)["diff_src"][-1] == 1


def test_a_window_of_padding_alone(engine):
    row, window = np.float32([3, 4]), {"kernel": 2, "padding": 2, "backward": True}
    largest = pool_row(engine, row, "max", **window)
    assert (largest["dst"], largest["diff_src"]) == ([-np.inf, 4, -np.inf], [0, 2])
    average = pool_row(engine, row, "avg_include_padding", **window)
    assert (average["dst"], average["diff_src"]) == ([0, 3.5, 0], [1, 1])
    assert pool_row(engine, np.int8([3, 4]), "max", kernel=2, padding=2)["dst"] == [-128, 4, -128]


def test_s32_maxima_are_exact(engine):
    row = np.int32([2**24, 2**24 + 1, 2**31 - 1, 2**31 - 2, -(2**31), 1 - 2**31])
    assert pool_row(engine, row, "max", kernel=2)["dst"] == [2**24 + 1, 2**31 - 1, 1 - 2**31]
    assert pool_row(engine, row[:2], "max")["dst"] == [2**24 + 1]


def test_worked_example_of_ceil_mode(engine):
    row = np.float32([1, 2, 3, 4])
    result = pool_row(engine, row, "avg_include_padding", ceil_mode=True, backward=True, **STEM)
    assert result["dst"] == pytest.approx([1, 3, 2], rel=2e-7)


def test_ceil_mode_drops_a_window_that_starts_past_the_input(engine):
    row = np.float32([1, 2, 3])
    assert pool_row(engine, row, "max", kernel=2, padding=1, ceil_mode=True)["dst"] == [1, 3]


def test_a_window_may_overhang_by_less_than_a_stride(engine):
    src = np.float32([[[1, 2]]])
    primitive = lz.PoolingForward(engine, desc_of(src), "avg_include_padding", kernel=3)
    assert run(primitive, {"src": src})["dst"].item() == pytest.approx(1, rel=2e-7)


def test_worked_example_of_integer_averages(engine):
    row = np.int8([0, 1, 1, 2, 2, 3, -2, -3])
    assert pool_row(engine, row, "avg_exclude_padding", kernel=2)["dst"] == [0, 2, 2, -2]


def test_integer_averages_round_exact_halves_to_even(engine):
    """Multiplying by a rounded reciprocal would tip some of these halves over."""
    lower = np.arange(-120, 120)
    row = (lower[:, None] + np.arange(14) % 2).astype(np.int8).ravel()
    result = pool_row(engine, row, "avg_include_padding", kernel=14)
    assert result["dst"] == np.rint(lower + 0.5).tolist()


@pytest.mark.parametrize("algorithm", ALGORITHMS)
@pytest.mark.parametrize("shape", [(0, 3, 4, 4), (2, 0, 4, 4)], ids=str)
def test_empty(engine, shape, algorithm):
    for window in ({"kernel": 2}, {}):
        trial = check_pooling(engine, dense(shape), algorithm, backward=True, **window)
        assert trial.results["diff_src"].shape == shape


@pytest.mark.parametrize(
    ("shape", "algorithm", "options"),
    [
        ((8, 3, 23, 35), "avg_exclude_padding", {"kernel": 3, "strides": 1, "padding": 1}),
        ((4, 5, 19, 7), "max", {"kernel": 3, "strides": 1, "padding": 1}),
        (
            (1, 8, 30, 21),
            "avg_include_padding",
            {"kernel": (4, 5), "strides": 1, "padding": (0, 2)},
        ),
        ((8, 3, 37, 41), "max", {"kernel": 3, "strides": 2, "padding": 1}),
        ((8, 2, 29, 30), "max", {"kernel": (2, 3), "strides": (3, 2), "ceil_mode": True}),
    ],
)
@pytest.mark.parametrize("dtype", ["f32", "bf16"])
def test_planes_that_are_staged_or_joined(engine, monkeypatch, shape, algorithm, options, dtype):
    """Odd planes go through local memory on a GPU, and rows of one width are joined on a CPU."""
    # On a device this small, work-items take strips of several rows.
    monkeypatch.setattr(engine, "_target", replace(engine._target, compute_units=1))
    monkeypatch.setattr(sliding_gpu, "RESIDENT_ITEMS", 1)
    check_pooling(engine, lz.MemoryDesc(shape, dtype), algorithm, backward=True, **options)


@pytest.mark.parametrize(
    "src",
    [
        lz.MemoryDesc((3, 8, 9, 1), "f32"),
        lz.MemoryDesc((3, 4, 9, 20), "f32", strides=(36, 9, 1, 0)),
    ],
    ids=["one column", "broadcast columns"],
)
def test_columns_that_have_no_stride(engine, src):
    check_pooling(engine, src, "max", backward=True, **STEM)


@pytest.mark.parametrize(("algorithm", "expected"), [("max", 6.0), ("avg_include_padding", 2.25)])
def test_an_overhanging_window_has_a_gradient(engine, algorithm, expected):
    src = np.array([[[3, 6]]], np.float32)
    trial = check_pooling(
        engine, desc_of(src), algorithm, kernel=4, strides=3, backward=True, given={"src": src}
    )
    assert trial.results["dst"].tolist() == [[[expected]]]


@pytest.mark.parametrize(
    ("window", "expected"),
    [
        ({"kernel": 2, "strides": 2, "padding": [(0, -1)]}, [3, 7]),
        ({"kernel": 1, "strides": 4, "padding": [(1, -1)]}, [0, 8]),
    ],
    ids=["partly", "wholly"],
)
def test_taps_past_a_negative_padding_count_in_ceil_mode(engine, window, expected):
    row = np.float32([2, 4, 6, 8])
    result = pool_row(engine, row, "avg_include_padding", ceil_mode=True, backward=True, **window)
    assert result["dst"] == expected


@pytest.mark.parametrize("layout", ["nchw", "nhwc"])
def test_the_gradient_without_held_rows_as_on_intel_gpus(engine, layout, monkeypatch):
    monkeypatch.setattr(sliding, "_fits_registers", lambda builder, problem: False)
    src = lz.MemoryDesc((8, 64, 20, 20), "bf16", layout)
    check_pooling(engine, src, "max", backward=True, **STEM)
