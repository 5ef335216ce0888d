import os

import numpy as np
import pytest

import dnnl_lz as lz
from dnnl_lz import MemoryDesc, post_ops
from dnnl_lz._planning.convolution import loop
from dnnl_lz._planning.core import builder
from dnnl_lz._planning.matrix import scratch

from . import matrix_problems, strategies
from .checks import check_convolution
from .convolution_problems import inference_problems, training_problems
from .harness import desc_of, generator, random_tensor, with_specials
from .strategies import dense
from .test_matrix_use import before_a_hole

ZERO_POINT = MemoryDesc((1,), "s32")


def convolve(engine, src, weights, **others):
    """dst for arrays, once it has been held to the reference."""
    arrays = {name: value for name, value in others.items() if isinstance(value, np.ndarray)}
    arrays |= {"src": src, "weights": weights}
    options = others | {name: desc_of(array) for name, array in arrays.items()}
    return check_convolution(engine, given=arrays, **options).results["dst"]


def layer(shape, outputs, kernel, layout="last", types="f32 f32", *, transposed=False):
    """A src of `shape`, and weights with `kernel` on each axis."""
    pair = (shape[1], outputs) if transposed else (outputs, shape[1])
    shapes = shape, (*pair, *[kernel] * len(shape[2:]))
    return [dense(own, layout, dtype) for own, dtype in zip(shapes, types.split(), strict=True)]


def kernels(trial):
    return {launch.kernel for step in trial.steps for launch in step.primitive.plan.launches}


@strategies.examples(12, training_problems(matrix_problems.SAME_FLOATS))
def test_random_layers_and_their_gradients(unit_engine, problem):
    check_convolution(unit_engine, **problem)


@strategies.examples(8, inference_problems(matrix_problems.SAME_FLOATS))
def test_random_layers_with_post_ops(unit_engine, problem):
    check_convolution(unit_engine, **problem)


@strategies.examples(12, inference_problems(matrix_problems.INTEGERS))
def test_random_quantized_layers(unit_engine, problem):
    check_convolution(unit_engine, **problem)


@pytest.mark.quick
def test_every_unit(unit_engine):
    """With edges all round, and NaN in the gaps after each pixel's channels."""
    src = MemoryDesc((2, 19, 7, 6), "bf16", strides=(1008, 1, 144, 24))
    weights = MemoryDesc((21, 19, 3, 3), "bf16", strides=(216, 1, 72, 24))
    check_convolution(unit_engine, src, weights, padding=1, dst_dtype="f32")


@pytest.mark.parametrize("dtype", ["f32", "bf16"])
@pytest.mark.parametrize("layout", ["last", "plain"])
@pytest.mark.parametrize(
    ("shape", "outputs", "kernel", "options"),
    [
        ((2, 3, 37, 40), 24, 7, {"strides": 2, "padding": 3}),
        ((2, 3, 32, 48), 40, 16, {"strides": 16}),
        ((3, 40, 14, 14), 72, 3, {"padding": 1}),
        ((3, 32, 14, 14), 48, 3, {"strides": 2, "padding": 1}),
        ((3, 272, 7, 7), 264, 1, {}),
        ((2, 24, 32, 32), 40, 1, {}),
        ((2, 24, 16, 16), 40, 1, {"strides": 2}),
        ((1, 16, 19, 19), 24, 3, {"dilation": 7, "padding": 7}),
        ((2, 40, 9, 9), 3, 3, {"padding": 1}),
        ((2, 32, 8, 8), 24, 2, {"strides": 2, "transposed": True}),
        ((2, 16, 3, 4, 5), 24, 2, {"strides": 2, "transposed": True}),
    ],
    ids=lambda value: "x".join(map(str, value)) if isinstance(value, tuple) else None,
)
def test_each_kind_of_layer(unit_engine, shape, outputs, kernel, options, layout, dtype):
    transposed = options.get("transposed", False)
    descs = layer(shape, outputs, kernel, layout, f"{dtype} {dtype}", transposed=transposed)
    check_convolution(unit_engine, *descs, dense((outputs,)), backward=True, **options)


@pytest.mark.parametrize("layout", ["last", "plain", "blocked"])
@pytest.mark.parametrize("packed", [False, True])
def test_a_residual_block_s_last_layer(engine, layout, packed):
    src, weights = layer((3, 24, 14, 14), 40, 3, layout)
    residual = post_ops.Binary("add", dense((3, 40, 14, 14), layout))
    chain = [residual, post_ops.Sum(0.5), post_ops.Eltwise("relu")]
    check_convolution(engine, src, weights, dense((40,)), padding=1, post_ops=chain, packed=packed)


def test_scattered_results_are_staged_in_parts_of_the_batch(engine, monkeypatch):
    monkeypatch.setattr(scratch, "spare_scratch", lambda builder: scratch.RESERVE + 40_000)
    src, weights = dense((7, 8, 6, 6)), dense((8, 16, 2, 2))
    chain = [post_ops.Binary("add", dense((7, 16, 12, 12))), post_ops.Sum(0.5)]
    trial = check_convolution(engine, src, weights, strides=2, transposed=True, post_ops=chain)
    assert products_in(trial.steps[0].primitive) == (4 if engine.schedule == "gpu" else 1)


@pytest.mark.parametrize("packed", [False, True])
@pytest.mark.parametrize("options", [{}, {"strides": 2}, {"groups": 2}, {"transposed": True}])
def test_deep_windows_beside_a_planar_result(engine, packed, options):
    src, groups = dense((3, 40, 13, 11)), options.get("groups", 1)
    weights = dense((40, 38, 3, 3) if "transposed" in options else (38, 40 // groups, 3, 3))
    shape = (3, 38, 7, 6) if "strides" in options else (3, 38, 13, 11)
    chain = [post_ops.Binary("add", dense(shape)), post_ops.Sum(0.5)]
    check_convolution(
        engine, src, weights, dense((38,)), padding=1, post_ops=chain, packed=packed, **options
    )


def test_a_planar_src_is_copied_in_parts_of_the_batch(engine, monkeypatch):
    monkeypatch.setattr(scratch, "spare_scratch", lambda builder: scratch.RESERVE + 60_000)
    src, weights = dense((5, 32, 12, 12)), dense((16, 32, 3, 3))
    trial = check_convolution(engine, src, weights, padding=1)
    assert products_in(trial.steps[0].primitive) == (1 if engine.schedule == "gpu" else 4)


def test_both_zero_points_share_one_product_with_the_borders(engine):
    src, weights = dense((2, 20, 9, 10), "last", "u8"), dense((38, 10, 5, 3), "last", "s8")
    zeros = {"src_zero_points": dense((1,), dtype="s32")}
    zeros["weights_zero_points"] = dense((38, 1, 1, 1), dtype="s32")
    trial = check_convolution(engine, src, weights, padding=(2, 1), groups=2, **zeros)
    assert products_in(trial.steps[0].primitive) <= 6


@pytest.mark.quick(1)
def test_both_zero_points_of_a_single_window_with_padding(engine):
    src, weights = dense((2, 12, 2, 2), "last", "u8"), dense((12, 12, 3, 3), "last", "s8")
    zeros = {"src_zero_points": ZERO_POINT, "weights_zero_points": ZERO_POINT}
    given = {"src_zero_points": np.int32([7]), "weights_zero_points": np.int32([-3])}
    check_convolution(engine, src, weights, strides=2, padding=1, given=given, **zeros)


@pytest.mark.parametrize(
    ("size", "options"),
    [(8, {"packed": True, "src_zero_points": ZERO_POINT}), (4, {"strides": 2, "dst_dtype": "u8"})],
)
def test_small_groups_of_bytes_are_joined(engine, size, options):
    if (
        engine.schedule != "cpu"
        or not {"avx512_vnni", "avx_vnni"} & engine.target.matrix_instructions
    ):
        pytest.skip("this needs a CPU's dot products of bytes")
    src, weights = dense((2, 48, 27, 29), "last", "u8"), dense((48, size, 3, 3), dtype="s8")
    bias, groups = dense((48,), dtype="s32"), 48 // size
    trial = check_convolution(engine, src, weights, bias, padding=1, groups=groups, **options)
    is_joined = trial.steps[0].primitive.implementation == "cpu:joined"
    assert is_joined == ("amx" not in engine.target.matrix_instructions)


def products_in(primitive):
    return sum(launch.kernel.startswith("convolution") for launch in primitive.plan.launches)


@pytest.mark.parametrize("channels", [1, 24])
def test_asymmetric_padding_with_dilation(engine, channels):
    src, weights = np.zeros((1, channels, 4), "f"), np.ones((channels, channels, 2), "f")
    src[0, 0] = [1, 2, 3, 4]
    assert (convolve(engine, src, weights, dilation=3, padding=(1, 2)) == [3, 5, 2, 3]).all()


@pytest.mark.parametrize("zero", [7, 255, -300, 2**31 - 1])
@pytest.mark.parametrize("channels", [3, 20])
def test_padding_counts_as_the_zero_point(unit_engine, channels, zero):
    src, weights = np.full((2, channels, 5, 4), 9, np.uint8), np.ones((17, channels, 3, 3), np.int8)
    dst = convolve(unit_engine, src, weights, padding=1, src_zero_points=np.int32([zero]))
    taps = np.outer([2, 3, 3, 3, 2], [2, 3, 3, 2])
    assert (dst == np.maximum(taps * channels * (9 - zero), -(2**31))).all()


def test_bytes_neither_saturate_nor_pass_through_floats(unit_engine):
    src = np.tile(np.uint8([250, 251])[:, None], (1, 1, 9))
    weights = np.tile(np.int8([120, 121])[:, None], (8, 1, 2))
    assert (convolve(unit_engine, src, weights) == 2 * 60371).all()
    src, weights = np.full((1, 667, 10), 101, np.int8), np.full((8, 667, 3), 101, np.int8)
    assert (convolve(unit_engine, src, weights) == 20412201).all()


@pytest.mark.parametrize("transposed", [False, True])
def test_deep_sums_of_bytes_with_both_zero_points(engine, transposed):
    descs = layer((1, 11_000, 7), 6, 3, types="u8 s8", transposed=transposed)
    for zeros in ({}, {"weights_zero_points": ZERO_POINT}):
        options = {"padding": 1, "transposed": transposed, "src_zero_points": ZERO_POINT}
        check_convolution(engine, *descs, **options, **zeros)


@pytest.mark.parametrize("layout", ["last", "plain"])
@pytest.mark.parametrize(("channels", "outputs"), [(3, 24), (19, 24), (19, 3)])
@pytest.mark.parametrize("transposed", [False, True])
def test_nan_reaches_only_the_sums_that_hold_it(unit_engine, transposed, channels, outputs, layout):
    src, weights = layer(
        (2, channels, 9, 35), outputs, 3, layout, "bf16 bf16", transposed=transposed
    )
    values = random_tensor(generator(src), src, with_specials)
    values[:, 1:] = 1
    options = {"strides": (4, 2), "padding": 1, "transposed": transposed}
    trial = check_convolution(unit_engine, src, weights, given={"src": values}, **options)
    assert 0 < np.isnan(trial.results["dst"].astype("f")).mean() < 0.5


@pytest.mark.parametrize("transposed", [False, True])
@pytest.mark.parametrize(("batch", "channels", "outputs"), [(0, 3, 4), (2, 0, 4), (2, 3, 0)])
def test_empty_axes(engine, batch, channels, outputs, transposed):
    descs = layer((batch, channels, 5), outputs, 3, transposed=transposed)
    options = {"padding": 1, "transposed": transposed, "backward": True}
    trial = check_convolution(engine, *descs, dense((outputs,)), **options)
    if not batch:
        assert not np.any(trial.results["diff_weights"])
        assert not np.any(trial.results["diff_bias"])


def test_an_empty_image_gives_the_bias(engine):
    src, weights, bias = np.ones((1, 9, 0), "f"), np.ones((8, 9, 2), "f"), np.arange(8, dtype="f")
    assert (convolve(engine, src, weights, bias=bias, padding=2) == bias[:, None]).all()


@pytest.mark.parametrize("transposed", [False, True])
def test_huge_strides_and_padding(engine, transposed):
    """Offsets in the padding are past the reach of a GPU's indices."""
    window = {"strides": 2**27, "padding": 2**27}
    descs = layer((2, 40, 3, 3), 24, 2, transposed=transposed)
    check_convolution(engine, *descs, transposed=transposed, backward=True, **window)


@pytest.mark.parametrize("plan", ["wide", "all copies", "no copies"])
@pytest.mark.parametrize("layout", ["last", "plain"])
def test_other_plans(unit_engine, monkeypatch, layout, plan):
    monkeypatch.setattr(
        *{
            "wide": (builder, "NARROW_LIMIT", 0),
            "all copies": (loop, "_REUSE_FOR_COPY", 0),
            "no copies": (scratch, "RESERVE", 2**40),
        }[plan]
    )
    descs = layer((3, 19, 9, 7), 21, 3, layout, "bf16 bf16")
    trial = check_convolution(unit_engine, *descs, strides=2, padding=1, backward=True)
    assert plan != "no copies" or not kernels(trial) & {"transpose", "reorder"}


def test_the_gradient_of_the_weights_has_the_same_bits_every_time(engine):
    forward = lz.ConvolutionForward(engine, *layer((8, 16, 24, 24), 16, 3), padding=1)
    backward, rng = lz.ConvolutionBackwardWeights(forward), generator(0)
    if engine.target.compute_units > 1:
        assert backward.plan.launches[-1].kernel == "matmul_merge"
    inputs = {
        name: engine.from_numpy(random_tensor(rng, desc), desc.layout)
        for name, desc in backward.inputs.items()
    }
    assert len({backward(**inputs).diff_weights.numpy().tobytes() for _ in range(5)}) == 1


def test_packed_weights_serve_any_batch(engine):
    rng = generator(0)
    x, w = (rng.integers(-4, 5, shape).astype("f") for shape in [(3, 24, 8), (40, 24, 3)])
    weights, whole, one = engine.from_numpy(w), *(engine.from_numpy(a, "nwc") for a in (x, x[:1]))
    packed = lz.ConvolutionForward(engine, one.desc, weights.desc, packed=True).pack(weights)
    layer = lz.ConvolutionForward(engine, whole.desc, weights.desc, packed=True)
    expected = sum(np.einsum("ncw,oc->now", x[..., t : t + 6], w[..., t]) for t in range(3))
    np.testing.assert_array_equal(layer(src=whole, weights=packed).dst.numpy(), expected)


@pytest.mark.parametrize(("channels", "outputs"), [(3, 20), (20, 20), (20, 3)])
@pytest.mark.parametrize("order", [(0, 1, 2, 3), (0, 2, 3, 1)], ids=["nchw", "nhwc"])
def test_nothing_is_read_past_the_end(engine, order, channels, outputs):
    if engine.device.type != "cpu" or os.environ.get("DNNL_LZ_STRICT") == "1":
        pytest.skip("NumPy's memory is out of a GPU's reach, and of strict mode's")
    x, w = np.ones((2, channels, 6, 38), "f"), np.ones((outputs, channels, 2, 2), "f")
    src, weights = (
        engine.from_dlpack(before_a_hole(a.transpose(order)).transpose(np.argsort(order)))
        for a in (x, w)
    )
    layer = lz.ConvolutionForward(engine, src.desc, weights.desc, strides=2)
    assert (layer(src=src, weights=weights).dst.numpy() == 4 * channels).all()
