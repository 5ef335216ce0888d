"""Depthwise convolutions and those of small groups, on the direct kernels."""

import math

import numpy as np
import pytest
from hypothesis import strategies as st

import dnnl_lz as lz
from dnnl_lz._planning.convolution import direct_gpu, layer
from dnnl_lz._planning.core import builder

from .checks import check_convolution
from .harness import with_specials
from .strategies import BYTES, FLOATS, chains, dense, descs, distinct, examples, one_of

_LAYOUTS = (
    "plain",
    "last",
    "plain",
    "last",
    "plain",
    "last",
    "permuted",
    "gaps",
    "broadcast",
    "any block",
)
# The channels of a group in src and in dst.
_GROUP_SIZES = (
    *[(1, 1)] * 6,
    (4, 4),
    (1, 2),
    (2, 2),
    (8, 8),
    (1, 3),
    (3, 1),
    (2, 4),
    (4, 8),
    (3, 5),
)


def _decline(*_):
    raise builder.NotMeant


def check(engine, *args, full_tiles=True, wide=False, **problem):
    """Small tensors get the tiles of large ones, if they have `full_tiles`."""
    with pytest.MonkeyPatch.context() as patch:
        if full_tiles:
            patch.setattr(direct_gpu, "BUSY_ITEMS", 0)
        patch.setattr(layer, "joined_groups", _decline)
        if wide:
            patch.setattr(builder, "NARROW_LIMIT", 0)
        trial = check_convolution(engine, *args, **problem)
    assert {step.primitive.implementation for step in trial.steps} == {f"{engine.schedule}:direct"}
    return trial


def _axis(draw, extents, transposed):
    """The extents of src, of the window and of dst, and the window's options."""
    extent, kernel = draw(one_of(*extents)), draw(one_of(3, 3, 1, 2, 4, 5, 7, 8, 11))
    stride, dilation = draw(one_of(1, 1, 1, 2, 2, 3)), draw(one_of(1, 1, 1, 1, 2, 3, 4))
    span = (kernel - 1) * dilation + 1
    pads = one_of(span // 2, span // 2, 0, 1, span + 1)
    before, after = draw(pads), draw(pads)
    if transposed:
        whole = (extent - 1) * stride + span
        before = min(before, whole - 1)
        after = min(after, whole - before - 1)
        count = whole - before - after
    else:
        after = max(after, span - extent - before)
        count = (extent + before + after - span) // stride + 1
    return extent, kernel, count, stride, (before, after), dilation


@st.composite
def problems(draw, types):
    src_type, weights_type = draw(types)
    (inputs, outputs), transposed = draw(one_of(*_GROUP_SIZES)), draw(one_of(False, False, True))
    groups = draw(one_of(8, 2, 3, 20, 37, 48, 72) if inputs * outputs < 4 else one_of(2, 5, 12))
    widths = (16, 1, 4, 7, 8, 14, 19, 24, 28, 40)
    sizes = draw(
        one_of([(5, 1, 9), widths], [(5, 2), widths], [(*widths, 300)], [(3,), (4,), (8, 5)])
    )
    axes = [_axis(draw, extents, transposed) for extents in sizes]
    extents, kernel, counts, strides, padding, dilation = zip(*axes, strict=True)
    if math.prod(kernel) * max(inputs, outputs) > 200:
        return draw(problems(types))
    batch = draw(one_of(2, 1, 3))
    channels = (groups * inputs, outputs) if transposed else (groups * outputs, inputs)
    shape = (batch, groups * outputs, *counts)
    problem = {
        "src": draw(descs((batch, groups * inputs, *extents), (src_type,), _LAYOUTS)),
        "weights": draw(descs((*channels, *kernel), (weights_type,), _LAYOUTS)),
        "bias": draw(st.none() | descs(shape[1:2], FLOATS, ("plain", "gaps"))),
        **{"strides": strides, "padding": list(padding), "dilation": dilation, "groups": groups},
        "transposed": transposed,
        "offset": draw(one_of(0, 0, 0, 1)),
        "wide": draw(one_of(False, False, False, True)),
        "full_tiles": draw(one_of(True, True, False)),
    }
    if draw(one_of(False, False, True)):
        dst_types = (*FLOATS, *BYTES, "s32") if src_type in BYTES else FLOATS
        problem["dst"] = draw(descs(shape, dst_types, distinct(_LAYOUTS)))
    return problem, shape


@st.composite
def trained(draw):
    types = one_of(("bf16", "bf16"), ("f32", "f32"), ("f16", "f16"), ("bf16", "f32"))
    return draw(problems(types))[0] | {"backward": True}


@st.composite
def fused(draw):
    problem, shape = draw(problems(one_of(("f32", "f32"), ("bf16", "bf16"))))
    return problem | {"post_ops": draw(chains(shape)), "packed": draw(st.booleans())}


@st.composite
def quantized(draw):
    problem, shape = draw(problems(st.tuples(one_of("u8", "s8"), one_of("s8", "u8"))))
    ones = [1] * (len(shape) - 2)
    by_channel = (1, shape[1], *ones)
    shapes = {
        "src": (shape[0], 1, *ones),
        "weights": by_channel if problem["transposed"] else (shape[1], 1, *ones),
        "dst": by_channel,
    }
    is_float = "dst" not in problem or "int" not in problem["dst"].dtype.name
    for owner, own in shapes.items():
        for name, dtype in (("scales", "f32"), ("zero_points", "s32")):
            if draw(st.booleans()) and not (is_float and (owner, name) == ("dst", "zero_points")):
                problem[f"{owner}_{name}"] = lz.MemoryDesc(draw(one_of(own, (1,))), dtype)
    return problem | {"post_ops": draw(st.just(()) | chains(shape))}


@examples(24, trained())
def test_random_layers_and_their_gradients(engine, problem):
    check(engine, **problem)


@examples(12, fused())
def test_random_layers_with_post_ops(engine, problem):
    check(engine, **problem)


@examples(12, quantized())
def test_random_quantized_layers(engine, problem):
    check(engine, **problem)


def depthwise(engine, shape, kernel, layout, dtype="f32", weights_dtype=None, **options):
    weights = dense((shape[1], 1, *[kernel] * len(shape[2:])), "plain", weights_dtype or dtype)
    return check(engine, dense(shape, layout, dtype), weights, groups=shape[1], **options)


@pytest.mark.quick(1)
@pytest.mark.parametrize("layout", ["plain", "last"])
@pytest.mark.parametrize(("kernel", "stride", "width"), [(3, 1, 24), (3, 2, 32), (7, 1, 14)])
def test_the_layers_of_networks(engine, layout, kernel, stride, width):
    window = {"strides": stride, "padding": kernel // 2, "bias": dense((24,), dtype="bf16")}
    depthwise(engine, (2, 24, 9, width), kernel, layout, "bf16", backward=True, **window)


@pytest.mark.parametrize("layout", ["plain", "last"])
@pytest.mark.parametrize(
    ("kernel", "stride", "dilation"), [(3, 1, 1), (2, 2, 1), (9, 1, 1), (2, 3, 2)]
)
def test_nan_reaches_only_the_sums_that_hold_it(engine, layout, kernel, stride, dilation):
    shape = (1, 40, kernel + 2, 21)
    window = {"strides": stride, "dilation": dilation, "backward": True}
    depthwise(engine, shape, kernel, layout, values=with_specials, **window)
    # Only the last tap meets the last column, and only if the stride lets it.
    src = np.ones(shape, np.float32)
    src[..., -1] = np.nan
    trial = depthwise(engine, shape, kernel, layout, given={"src": src}, **window)
    assert np.isfinite(trial.results["diff_weights"][..., :-1]).all()


@pytest.mark.quick(1)
@pytest.mark.parametrize("layout", ["plain", "last"])
@pytest.mark.parametrize(
    ("src_zero", "weights_zero"), [(255, 127), (0, -128), (70_001, 3), (-(2**31), 2**31 - 1)]
)
def test_bytes_are_exact_with_any_zero_points(engine, layout, src_zero, weights_zero):
    points = {"src_zero_points": src_zero, "weights_zero_points": weights_zero}
    given = {name: np.int32([value]) for name, value in points.items()}
    given |= {"src": np.full((1, 4, 17, 18), 255 * (src_zero < 1), np.uint8)}
    given |= {"weights": np.full((4, 1, 16, 16), 127 if weights_zero < 0 else -128, np.int8)}
    options = dict.fromkeys(points, lz.MemoryDesc((1,), "s32")) | {"given": given, "padding": 1}
    trial = depthwise(engine, (1, 4, 17, 18), 16, layout, "u8", "s8", **options)
    term = (int(given["src"].max()) - src_zero) * (int(given["weights"].max()) - weights_zero)
    assert trial.results["dst"][0, 0, 1, 1] == min(max(256 * term, -(2**31)), 2**31 - 1)


@pytest.mark.parametrize("layout", ["plain", "last"])
@pytest.mark.parametrize(
    ("shape", "kernel"), [((1, 20, 3000), 31), ((2, 8, 33, 35), 31), ((5, 520, 12, 12), 3)], ids=str
)
def test_problems_that_take_several_parts(engine, layout, shape, kernel):
    depthwise(engine, shape, kernel, layout, padding=kernel // 2, backward=True)


@pytest.mark.parametrize("layout", ["plain", "last", "blocked"])
def test_a_column_is_taken_as_a_row(engine, layout):
    src, weights = dense((3, 20, 40, 1), layout), dense((20, 1, 5, 1))
    window = {"padding": (2, 0), "groups": 20}
    check(engine, src, weights, backward=True, **window)
    check(
        engine, src, weights, post_ops=[lz.post_ops.Binary("mul", dense((3, 1, 40, 1)))], **window
    )


@pytest.mark.long
@pytest.mark.parametrize("layout", ["plain", "last"])
def test_a_result_larger_than_the_caches(engine, layout):
    depthwise(engine, (8, 48, 80, 80), 3, layout, padding=1, backward=True)


@pytest.mark.quick
@pytest.mark.parametrize("architecture", ["x86_64", "sm_90", "xe"])
@pytest.mark.parametrize("layout", ["plain", "last", "blocked"])
def test_the_gradients_scratch_memory_is_bounded(architecture, layout):
    target, weights = lz.Target.named(architecture, 132), dense((768, 1, 7, 7))
    for batch in (1, 128, 12800):
        src = dense((batch, 768, 7, 7), layout)
        forward = lz.ConvolutionForward(target, src, weights, padding=3, groups=768)
        gradient = lz.ConvolutionBackwardWeights(forward)
        assert gradient.implementation.endswith(":direct")
        assert layout == "blocked" or forward.plan.scratch_bytes == 0
        assert gradient.plan.scratch_bytes <= max(32 << 20, 2 * src.nbytes)
