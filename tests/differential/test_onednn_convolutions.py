"""The same convolutions and deconvolutions through the real oneDNN and through ours."""

import pytest
from hypothesis import strategies as st

from dnnl_lz import MemoryDesc
from dnnl_lz.post_ops import Binary, Eltwise, Sum
from tests.primitives.checks import check_convolution
from tests.primitives.harness import generator
from tests.primitives.strategies import BYTES, dense, examples, one_of

from .onednn_agreement import assert_agree

pytestmark = pytest.mark.differential

_CHANNELS = one_of(19, 3, 16, 40)
_WINDOW = ("strides", "padding", "dilation", "groups", "transposed")


@st.composite
def _layers(draw, src_type, weights_type, transposed):
    rank, groups, layout = (
        draw(one_of(2, 1, 3)),
        draw(one_of(1, 1, 2)),
        draw(one_of("last", "plain")),
    )

    def per_axis(*choices):
        return tuple(draw(one_of(*choices)) for _ in range(rank))

    inputs, outputs, kernel = draw(_CHANNELS), draw(_CHANNELS), per_axis(3, 1, 2)
    pair = (inputs * groups, outputs) if transposed else (outputs * groups, inputs)
    return {
        "src": dense((2, inputs * groups, *per_axis(7, 5, 8)), layout, src_type),
        "weights": dense((*pair, *kernel), layout, weights_type),
        "bias": draw(one_of(dense((outputs * groups,)), None)),
        "strides": per_axis(2, 1, 1, 3),
        "dilation": per_axis(1, 1, 2),
        "padding": [(draw(one_of(size // 2, 0)), draw(one_of(0, size // 2))) for size in kernel],
        "groups": groups,
        "transposed": transposed,
    }


def _descs(trial):
    return [trial.descs.get(name) for name in ("src", "weights", "dst", "bias")]


@examples(16, st.booleans().flatmap(lambda transposed: _layers("f32", "f32", transposed)))
def test_layers_and_their_gradients(engine, peer, problem):
    trial = check_convolution(engine, **problem, backward=True)
    window = {name: problem[name] for name in _WINDOW}
    assert_agree(trial, peer("layer", "convolution", trial.inputs, *_descs(trial), **window))


@st.composite
def _quantized(draw):
    problem = draw(_layers(draw(one_of(*BYTES)), "s8", transposed=False))
    src, (outputs, *rest) = problem["src"], problem["weights"].shape
    per_channel = dense((1, outputs, *[1] * (len(rest) - 1)))
    chains = [], [Sum(-0.5)], [Binary("add", per_channel), Eltwise("relu")]
    return problem | {
        "src": dense(src.shape, "last", src.dtype),
        "dst_dtype": draw(one_of("f32", "s32", *BYTES)),
        "post_ops": draw(one_of(*chains)),
        "src_scales": dense((1,)),
        "weights_scales": dense((outputs, *[1] * len(rest))),
        "src_zero_points": MemoryDesc((1,), "s32"),
    }


@examples(12, _quantized())
def test_bytes_with_scales_and_a_zero_point(engine, peer, problem):
    # Without VNNI, oneDNN saturates a sum of two products at 16 bits.
    weights = generator(0).integers(-64, 64, problem["weights"].shape, "int8")
    trial = check_convolution(engine, **problem, given={"weights": weights})
    options = {k: v for k, v in problem.items() if k not in ("src", "weights", "bias", "dst_dtype")}
    theirs = peer("forward", "convolution_forward", trial.inputs, *_descs(trial), **options)
    assert_agree(trial, theirs)
