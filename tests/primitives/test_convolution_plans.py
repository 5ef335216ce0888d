"""What convolutions refuse, and how they are planned."""

import itertools
import re

import pytest

import dnnl_lz as lz
from dnnl_lz import MemoryDesc, post_ops
from dnnl_lz._kernels.plan import Local
from dnnl_lz._planning.convolution.sweeps import residue_classes
from dnnl_lz._planning.core.contracts import code, usual_contract
from dnnl_lz._planning.pooling.window import Window

from .strategies import dense
from .test_matrix_plans import CPU, TARGETS

SRC, WEIGHTS = dense((2, 6, 8, 8)), dense((6, 6, 3, 3))
BYTES = {"src": dense(SRC.shape, dtype="u8"), "weights": dense(WEIGHTS.shape, dtype="s8")}
BACKWARD = {
    lz.ConvolutionForward: (lz.ConvolutionBackwardData, lz.ConvolutionBackwardWeights),
    lz.DeconvolutionForward: (lz.DeconvolutionBackwardData, lz.DeconvolutionBackwardWeights),
}


def passes(target, shape, outputs, kernel, layout="last", dtype="bf16", **options):
    weights = (outputs, shape[1] // options.get("groups", 1), *[kernel] * len(shape[2:]))
    descs = (dense(own, layout, dtype) for own in (shape, weights))
    forward = lz.ConvolutionForward(target, *descs, **options)
    return [forward, *(kind(forward) for kind in BACKWARD[lz.ConvolutionForward])]


@pytest.mark.parametrize("kind", BACKWARD)
@pytest.mark.parametrize(
    ("options", "error", "words"),
    [
        ({"src": dense((2, 6))}, ValueError, "src must have rank 3 to 5"),
        (
            {"weights": dense((6, 6, 3))},
            ValueError,
            "(6, 6, 3), but the weights must have the same",
        ),
        ({"weights": dense((6, 6, 3, 0))}, ValueError, "at least one tap"),
        ({"weights": dense((5, 5, 3, 3))}, ValueError, "(2, 6, 8, 8) and weights (5, 5, 3, 3)"),
        ({"groups": 4}, ValueError, "groups is 4, which does not divide src's 6 channels"),
        ({"groups": 0}, ValueError, "groups must be at least 1"),
        ({"groups": 1.0}, TypeError, "groups"),
        ({"strides": 0}, ValueError, "strides"),
        ({"strides": (1, 1, 1)}, ValueError, "strides must be one integer, or one per spatial"),
        ({"dilation": 0}, ValueError, "dilation"),
        ({"dilation": 2**29}, ValueError, "must be at most"),
        ({"padding": -1}, ValueError, "padding"),
        ({"padding": [(0, -2), 0]}, ValueError, "padding after axis 2"),
        ({"bias": dense((5,))}, ValueError, "bias has shape (5,), but dst has 6 channels"),
        ({"dst": dense((2, 6, 7, 7))}, ValueError, "dst must have shape"),
        ({"weights": BYTES["weights"]}, TypeError, "weights beside a src of float32 must have"),
        ({"src": BYTES["src"]}, TypeError, "weights must be int8 or uint8"),
        ({"src_scales": dense((1, 6, 1, 1))}, ValueError, "src_scales has shape (1, 6, 1, 1)"),
        ({"weights_scales": dense((6, 6, 1, 1))}, ValueError, "weights_scales has shape"),
        ({"src_zero_points": MemoryDesc((1,), "s32")}, ValueError, "needs integer src"),
        ({"math": "fast"}, ValueError, "math"),
        ({"packed": 1}, TypeError, "packed"),
    ],
)
def test_both_refuse(kind, options, error, words):
    with pytest.raises(error, match=re.escape(words)):
        kind(CPU, **{"src": SRC, "weights": WEIGHTS, **options})


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"groups": 2}, "with groups=2 the weights must be [O, 3, ...]"),
        ({"groups": 2, "weights": dense((5, 3, 3, 3))}, "does not divide the 5 output channels"),
        ({"dilation": 4}, "kernel spans 9 on axis 2, but src has only 8"),
        ({"dilation": (1, 4), "strides": 2}, "kernel spans 9 on axis 3, but src has only 8"),
    ],
)
def test_a_convolution_refuses(options, words):
    with pytest.raises(ValueError, match=re.escape(words)):
        lz.ConvolutionForward(CPU, **{"src": SRC, "weights": WEIGHTS, **options})


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"strides": 2, "output_padding": (0, 2)}, "output_padding on axis 3 must be less"),
        ({"output_padding": -1}, "output_padding"),
        ({"padding": 5}, "padding of 5 and 5 on axis 2 leaves nothing of dst"),
        ({"strides": 2**27}, "axis 2 of dst with its padding must be at most"),
        ({"src": dense((2, 6, 8, 0))}, "axis 3 of src must not be empty"),
    ],
)
def test_a_deconvolution_refuses(options, words):
    with pytest.raises(ValueError, match=re.escape(words)):
        lz.DeconvolutionForward(CPU, **{"src": SRC, "weights": WEIGHTS, **options})


@pytest.mark.parametrize(("kind", "other"), list(itertools.permutations(BACKWARD)))
def test_backward_passes_refuse(kind, other):
    for backward in BACKWARD[kind]:
        with pytest.raises(ValueError, match="no post-ops"):
            backward(kind(CPU, SRC, WEIGHTS, post_ops=[post_ops.Eltwise("relu")]))
        with pytest.raises(TypeError, match="src of forward"):
            backward(kind(CPU, **BYTES))
        with pytest.raises(TypeError, match=f"must be a {kind.__name__}"):
            backward(other(CPU, SRC, WEIGHTS))


@pytest.mark.parametrize("layout", ["nchw", "nhwc", "nChw16c"])
@pytest.mark.parametrize("kind", BACKWARD)
def test_results_lie_as_their_tensors_do(kind, layout):
    src, weights = (MemoryDesc(desc.shape, "bf16", layout) for desc in (SRC, WEIGHTS))
    forward = kind(CPU, src, weights, dense((6,)), padding=1, packed=True)
    of_src, of_weights = (backward(forward) for backward in BACKWARD[kind])
    assert forward.outputs["dst"] == of_src.outputs["diff_src"] == src
    assert of_src.inputs["weights"] == weights
    assert of_weights.outputs == {"diff_weights": weights, "diff_bias": dense((6,))}


def test_residue_classes_hold_each_tap_of_each_place_once_and_nothing_else():
    for image, kernel, stride, dilation, before in itertools.product(
        (1, 7, 12), (1, 2, 5), (1, 2, 4, 6), (1, 2, 3), (0, 1, 9)
    ):
        window = Window(image, kernel, stride, dilation, before, after=13)
        places, terms = [], []
        for sweep in residue_classes(window):
            for n, p in itertools.product(range(sweep.classes), range(sweep.windows)):
                places.append(sweep.first + n * sweep.class_step + p * sweep.step)
                terms += [
                    (places[-1], sweep.first_tap + n + t * sweep.tap_step, at)
                    for t in range(sweep.taps)
                    for at in [sweep.origin + p + t * sweep.spacing]
                ]
        assert sorted(places) == list(range(image))
        assert sorted(terms) == [
            (place, tap, distance // stride)
            for place, tap in itertools.product(range(image), range(kernel))
            if (distance := place + before - tap * dilation) % stride == 0
        ]


@pytest.mark.parametrize("target", TARGETS.values(), ids=TARGETS)
def test_one_tap_is_a_product(target):
    forward, *backward = passes(target, (8, 256, 14, 14), 512, 1)
    product = lz.MatMul(
        target, dense((8 * 196, 256), dtype="bf16"), MemoryDesc((256, 512), "bf16", "ba")
    )
    assert [n.kernel for n in forward.plan.launches] == [n.kernel for n in product.plan.launches]
    planar = passes(target, (8, 256, 56, 56), 512, 1, "plain")[:2]
    assert all("pointwise" in each.implementation for each in (forward, *backward, *planar))


@pytest.mark.parametrize("target", TARGETS.values(), ids=TARGETS)
def test_channels_last_is_read_in_place(target):
    residual = post_ops.Binary("add", dense((128, 64, 56, 56), "last", "bf16"))
    src, weights = residual.src1, dense((64, 64, 3, 3), "last", "bf16")
    chain = [residual, post_ops.Eltwise("relu")]
    plan = lz.ConvolutionForward(target, src, weights, dense((64,)), padding=1, post_ops=chain).plan
    assert (len(plan.launches), plan.scratch_bytes) == (1, 0)


@pytest.mark.parametrize(("outputs", "scatters"), [(64, True), (512, False)])
def test_a_cpu_packs_no_windows_that_are_deep_beside_the_channels_of_dst(outputs, scatters):
    descs = dense((2, 64, 28, 28)), dense((outputs, 64, 3, 3))
    for packed in (False, True):
        launch = lz.ConvolutionForward(CPU, *descs, padding=1, packed=packed).plan.launches[-1]
        ids = usual_contract(launch.kernel, "cpu").constants
        assert (launch.constants[ids["CUT"]] == code("convolution_tiled", "CUT_ROWS")) == scatters
        assert (ids["PREPACKED"] in launch.constants) == (packed and scatters)


@pytest.mark.parametrize("target", TARGETS.values(), ids=TARGETS)
def test_a_large_stride_does_not_take_a_launch_for_each_class(target):
    assert len(passes(target, (8, 3, 224, 224), 768, 16, strides=16)[1].plan.launches) <= 3


@pytest.mark.parametrize("layout", ["last", "plain", "blocked"])
@pytest.mark.parametrize("target", TARGETS.values(), ids=TARGETS)
def test_scratch_and_local_memory_stay_within_their_limits(target, layout):
    for batch, (channels, outputs, size), (kernel, stride) in itertools.product(
        (1, 200), ((3, 64, 224), (65, 17, 57), (1024, 2048, 7)), ((1, 1), (3, 1), (7, 2))
    ):
        shape, window = (batch, channels, size, size), {"strides": stride, "padding": kernel // 2}
        primitives = passes(target, shape, outputs, kernel, layout, **window)
        factors = (
            dense(shape, layout, "s8"),
            dense((outputs, channels, kernel, kernel), dtype="u8"),
        )
        zero = MemoryDesc((1,), "s32")
        options = {"src_zero_points": zero, "dst_dtype": "s8", **window}
        for primitive in (*primitives, lz.ConvolutionForward(target, *factors, **options)):
            descs = (*primitive.inputs.values(), *primitive.outputs.values())
            assert primitive.plan.scratch_bytes <= max(sum(d.nbytes for d in descs), 32 << 20)
            shared = [a for n in primitive.plan.launches for a in n.args if isinstance(a, Local)]
            assert all(argument.nbytes <= target.local_memory for argument in shared)


@pytest.mark.parametrize("target", TARGETS.values(), ids=TARGETS)
def test_the_traffic_of_a_launch_is_that_of_its_tensors(target):
    forward = passes(target, (64, 64, 28, 28), 64, 3, padding=1)[0]
    descs = (*forward.inputs.values(), *forward.outputs.values())
    assert forward.plan.launches[0].nbytes == sum(desc.nbytes for desc in descs)
