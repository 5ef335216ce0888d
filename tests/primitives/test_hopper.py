"""Each way in which Hopper's loop can cut a product, whether or not the planner would choose it."""

import itertools

import numpy as np
import pytest

import dnnl_lz as lz
from dnnl_lz import MemoryDesc, post_ops
from dnnl_lz._planning.convolution import hopper
from dnnl_lz._planning.matrix import hopper_tiles, scratch
from dnnl_lz._planning.matrix.hopper_tiles import Choice

from .checks import check_convolution, check_matmul
from .matrix_problems import matrix

CHOICES = [
    Choice(64, 32),
    Choice(64, 96),
    Choice(128, 64),
    Choice(128, 256, teams=2),
    Choice(128, 160, teams=2, paired=True),
    Choice(64, 64, teams=2, takes_turns=True),
    Choice(128, 128, teams=2, takes_turns=True, paired=True),
    Choice(256, 64, teams=2, paired=True),
    Choice(128, 64, teams=2, parts=3),
]


@pytest.fixture(autouse=True)
def _needs_hopper(engine):
    if not engine.target.can_use("wgmma"):
        pytest.skip("this needs a Hopper GPU")


@pytest.fixture
def check(engine, monkeypatch):
    def check_with(choice, *descs, **options):
        monkeypatch.setattr(hopper_tiles, "choose", lambda *_: choice)
        trial = check_matmul(engine, *descs, **options)
        assert trial.steps[0].primitive.implementation == "gpu:wgmma"

    return check_with


def padded(rows, columns, dtype, transposed=False):
    """Aligned, with NaN in the gaps."""
    pitch = ((rows if transposed else columns) // 16 + 2) * 16
    return MemoryDesc((rows, columns), dtype, strides=(1, pitch) if transposed else (pitch, 1))


def name_of(choice):
    return "-".join(str(value) for value in choice)


@pytest.mark.parametrize("turned", list(itertools.product([False, True], repeat=2)), ids=str)
@pytest.mark.parametrize("choice", CHOICES, ids=name_of)
def test_edges_in_each_direction(check, choice, turned):
    check(choice, padded(397, 331, "bf16", turned[0]), padded(331, 520, "bf16", turned[1]))


@pytest.mark.parametrize("columns", [136, 138, 139])
@pytest.mark.parametrize("chain", ["none", "gelu", "residual", "sum", "general"])
@pytest.mark.parametrize("choice", CHOICES[1::2], ids=name_of)
def test_several_tiles_for_each_group(check, choice, chain, columns):
    src = MemoryDesc((3, 20, 260, 72), "f16")
    weights = MemoryDesc((3, 1, 72, columns), "f16", "abdc")
    bias = MemoryDesc((1, 20, 260, 1) if chain == "sum" else (1, 20, 1, columns), "f16")
    ops = {
        "none": [],
        "gelu": [post_ops.Eltwise("gelu_erf")],
        "residual": [
            post_ops.Binary("add", MemoryDesc((3, 20, 260, columns), "f16")),
            post_ops.Eltwise("relu"),
        ],
        "sum": [post_ops.Eltwise("relu"), post_ops.Sum(0.5)],
        "general": [post_ops.Binary("mul", MemoryDesc((3, 1, 260, 1), "f32"))],
    }
    check(choice, src, weights, bias, post_ops=ops[chain])


@pytest.mark.quick
@pytest.mark.parametrize("columns", [136, 139])
def test_a_second_launch_may_take_the_whole_epilogue(check, columns):
    chain = [post_ops.Binary("mul", MemoryDesc((1, columns), "f32")), post_ops.Sum(0.5)]
    tensors = padded(397, 72, "bf16"), padded(72, columns, "bf16"), MemoryDesc((columns,), "f32")
    check(Choice(128, 96, teams=2, defers=True), *tensors, post_ops=chain)


@pytest.mark.parametrize("turned", [False, True])
@pytest.mark.parametrize("depth", [16, 24, 32, 48, 96])
@pytest.mark.parametrize("choice", CHOICES[1::3], ids=name_of)
def test_short_steps(check, choice, depth, turned):
    check(choice, padded(397, depth, "bf16", turned), padded(depth, 200, "bf16", not turned))


@pytest.mark.parametrize(("dtype", "math"), [("s8", None), ("u8", None), ("f32", "tf32")])
@pytest.mark.parametrize("choice", CHOICES[::3], ids=name_of)
def test_other_operands(check, choice, dtype, math):
    check(choice, padded(300, 531, dtype), padded(531, 277, dtype, True), math=math)


@pytest.mark.parametrize("transposed", [False, True])
@pytest.mark.parametrize("rows", [5, 16, 29])
def test_fewer_rows_than_an_instruction_takes(check, rows, transposed):
    choice = Choice(16 if rows <= 16 else 32, 32)
    bias = MemoryDesc((904,), "f32")
    check(choice, matrix(rows, 1000, "bf16"), padded(1000, 904, "bf16", transposed), bias)


def images(shape, layout, dtype="bf16"):
    spatial = "cde"[: len(shape) - 2]
    return MemoryDesc(shape, dtype, f"a{spatial}b" if layout == "last" else None)


def convolve(engine, src, weights, layout, by="implicit", **options):
    """`by` is how the last pass is planned."""
    trial = check_convolution(engine, images(src, layout), images(weights, layout), **options)
    assert trial.steps[-1].primitive.implementation == f"gpu:{by}_wgmma"
    return trial


@pytest.mark.parametrize("layout", ["last", "plain"])
@pytest.mark.parametrize(
    ("src", "weights", "options"),
    [
        ((3, 72, 9, 11), (40, 72, 3, 3), {"padding": 1}),
        ((2, 32, 12, 14), (96, 32, 3, 2), {"padding": ((2, 0), (1, 3)), "dilation": (2, 3)}),
        ((2, 64, 15, 16), (64, 64, 3, 3), {"padding": 1, "strides": 2}),
        ((3, 80, 301), (48, 80, 5), {"padding": 2, "strides": 3}),
        ((2, 24, 5, 6, 7), (40, 24, 3, 3, 3), {"padding": 1}),
        ((2, 128, 7, 7), (192, 64, 3, 3), {"padding": 1, "groups": 2}),
        ((3, 48, 9, 11), (16, 48, 3, 3), {"padding": 1}),
        ((3, 4, 9, 21), (59, 4, 5, 5), {"padding": 2}),
        ((7, 40, 10, 20), (72, 40, 1, 1), {}),
        ((2, 256, 5, 5), (256, 256, 3, 3), {"padding": 1}),
        ((2, 3, 30, 32), (64, 3, 7, 7), {"padding": 3, "strides": 2}),
        ((2, 3, 48, 32), (72, 3, 16, 16), {"strides": 16}),
        ((2, 72, 6, 8), (72, 40, 2, 2), {"strides": 2, "transposed": True}),
    ],
    ids=str,
)
def test_convolutions_and_their_gradients(engine, src, weights, options, layout):
    is_product = weights[2:] == (1, 1) and layout == "last"
    by = "pointwise" if is_product else "implicit"
    trial = convolve(engine, src, weights, layout, by, backward=True, **options)
    assert all(step.primitive.implementation.endswith("wgmma") for step in trial.steps)


@pytest.mark.parametrize("layout", ["last", "plain"])
@pytest.mark.parametrize("strides", [1, 2])
@pytest.mark.parametrize(("groups", "channels"), [(4, 16), (12, 16), (6, 8), (2, 24)])
def test_joined_groups(engine, groups, channels, strides, layout):
    src, weights = (5, groups * channels, 9, 10), (groups * channels, channels, 3, 3)
    options = {"groups": groups, "padding": 1, "strides": strides, "backward": True}
    convolve(engine, src, weights, layout, "joined", **options)


def test_joined_groups_keep_their_nan_to_themselves(engine):
    x, w = np.ones((2, 64, 5, 5), np.float16), np.ones((64, 16, 1, 3), np.float16)
    x[:, 16:32] = np.nan
    src, weights = (engine.from_numpy(array, "nhwc") for array in (x, w))
    forward = lz.ConvolutionForward(engine, src.desc, weights.desc, groups=4)
    backward = lz.ConvolutionBackwardWeights(forward)
    assert forward.implementation == backward.implementation == "gpu:joined_wgmma"
    dst = forward(src=src, weights=weights).dst
    gradient = backward(src=src, diff_dst=dst).diff_weights.numpy()
    by_channel = np.repeat([1, np.nan, 1, 1], 16)
    np.testing.assert_array_equal(dst.numpy()[1, :, 2, 2], 48 * by_channel)
    np.testing.assert_array_equal(gradient[:, 3, 0, 1], 30 * 48 * by_channel)


@pytest.mark.parametrize("layout", ["last", "plain"])
@pytest.mark.parametrize("choice", CHOICES[2:], ids=name_of)
def test_each_tile_of_a_convolution(engine, monkeypatch, choice, layout):
    monkeypatch.setattr(hopper_tiles, "choose", lambda *_: choice)
    convolve(engine, (5, 64, 10, 9), (136, 64, 3, 3), layout, padding=1, backward=True)


@pytest.mark.parametrize("layout", ["last", "plain"])
@pytest.mark.parametrize("size", [8, 6, 7])
def test_a_convolution_with_a_bias_and_a_residual(engine, size, layout):
    chain = [post_ops.Binary("add", images((9, 72, size, size), layout)), post_ops.Eltwise("relu")]
    options = {"bias": MemoryDesc((72,), "f32"), "padding": 1, "post_ops": chain}
    convolve(engine, (9, 40, size, size), (72, 40, 3, 3), layout, **options)


@pytest.mark.quick
@pytest.mark.parametrize("layout", ["last", "plain"])
def test_a_convolution_whose_epilogue_comes_second(engine, monkeypatch, layout):
    monkeypatch.setattr(hopper_tiles, "choose", lambda *_: Choice(128, 64, defers=True))
    chain = [post_ops.Binary("add", MemoryDesc((1, 72, 7, 7), "f32")), post_ops.Eltwise("relu")]
    convolve(engine, (9, 40, 7, 7), (72, 40, 3, 3), layout, padding=1, post_ops=chain)


def test_a_gradient_in_parts_of_the_batch(engine, monkeypatch):
    monkeypatch.setattr(hopper, "RESERVE", 0)
    monkeypatch.setattr(scratch, "RESERVE", 0)
    monkeypatch.setattr(hopper, "spare_scratch", lambda builder: 3 << 20)
    trial = convolve(engine, (27, 24, 33, 30), (16, 24, 3, 3), "plain", backward=True)
    launches = trial.steps[-1].primitive.plan.launches
    assert sum(launch.kernel == "convolution_wgmma" for launch in launches) > 1


def test_a_single_tap_s_gradient_over_many_images(engine):
    convolve(engine, (3000, 24, 4, 4), (16, 24, 1, 1), "plain", backward=True)


def test_a_pair_outlasts_each_other_s_arrivals(engine, monkeypatch):
    """The last tiles have one step and a few columns, so a work-group ends soon after its sums."""
    monkeypatch.setattr(hopper_tiles, "choose", lambda *_: Choice(128, 160, teams=2, paired=True))
    src, weights = padded(2048, 64, "bf16", transposed=True), MemoryDesc((64, 4652), "bf16")
    product = lz.MatMul(engine, src, weights)
    descs = {**product.inputs, **product.outputs}
    tensors = {name: engine.empty(desc) for name, desc in descs.items()}
    for name, value in {"src": 0.5, "weights": 3, "dst": np.nan}.items():
        tensors[name].fill(value)
    with engine.record() as commands:
        for _ in range(2000):
            product.append(commands, **tensors)
    engine.execute(commands)
    assert (tensors["dst"].numpy() == 96).all()
