"""What ONNX's own tests leave out: known traps, older opsets, and the forms of real files."""

import numpy as np
import pytest

import dnnl_lz as lz
from tests.onnx.support import compared, computed, integers, model_for, normal, primitives_of

f32, i32, i64 = np.float32, np.int32, np.int64


def test_same_padding_counts_the_dilation(engine):
    nodes = 'y = Conv<auto_pad = "SAME_UPPER", dilations = [3]>(x, w)'
    y = computed(engine, nodes, {"x": f32([[[1, 2, 3, 4]]])}, {"w": f32([[[1, 1]]])})
    assert y.tolist() == [[[3, 5, 2, 3]]]


@pytest.mark.parametrize(("opset", "share"), [(11, 1 / 6), (13, 1 / 2)])
def test_softmax_flattens_before_opset_13(engine, opset, share):
    y = computed(engine, "y = Softmax<axis = 1>(x)", {"x": np.zeros((1, 2, 3), f32)}, opset=opset)
    np.testing.assert_allclose(y, np.full((1, 2, 3), share), 1e-6)


@pytest.mark.parametrize(("linear", "state"), [(0, 0.3808), (1, 0.2311)])
def test_a_gru_resets_at_either_of_two_places(engine, linear, state):
    weights = {"w": np.zeros((1, 3, 1), f32), "b": f32([[0, 0, 0, 0, 0, 1]])}
    nodes = f"y = GRU<hidden_size = 1, linear_before_reset = {linear}>(x, w, w, b)"
    y = computed(engine, nodes, {"x": np.zeros((1, 1, 1), f32)}, weights)
    assert y.item() == pytest.approx(state, abs=1e-4)


def test_a_bias_for_each_row(engine):
    weights = {"w": np.zeros((4, 3), f32), "b": f32([[1], [2]])}
    y = computed(engine, "y = Gemm(x, w, b)", {"x": normal(2, 4)}, weights)
    assert y.tolist() == [[1, 1, 1], [2, 2, 2]]


def test_each_index_of_a_tuple_is_checked_against_its_own_axis(engine):
    with pytest.raises(IndexError, match="GatherND y"):
        computed(engine, "y = GatherND(x, i)", {"x": normal(3, 3), "i": i64([[0, 4], [1, 1]])})


def test_a_kernel_may_compute_the_value_of_the_padding(engine):
    nodes, x = "v = ArgMax<keepdims = 0>(x) y = Pad(x, p, v)", i64([5, 6, 9, 7])
    assert computed(engine, nodes, {"x": x}, {"p": i64([2, -1])}).tolist() == [2, 2, 5, 6, 9]


def test_concat_of_more_axes_than_a_memory_has(engine):
    feeds = {"a": normal(2, 1, 2, 1, 2, 1, 2), "b": normal(2, 1, 2, 1, 3, 1, 2)}
    y = computed(engine, "y = Concat<axis = -3>(a, b)", feeds)
    np.testing.assert_array_equal(y, np.concatenate([*feeds.values()], -3))


def test_dropout_refuses_to_train(engine):
    with pytest.raises(lz.onnx.UnsupportedError, match="at random, in Dropout y"):
        computed(engine, "y = Dropout(x, r, t)", {"x": normal(3)}, {"r": f32(0.5), "t": True})


@pytest.mark.parametrize(
    ("nodes", "weights", "words"),
    [
        ("y = Reshape(x, s)", {"s": i64([5, -1])}, "cannot be reshaped"),
        ("y = Squeeze(x, s)", {"s": i64([0])}, "are not all 1"),
        ("y = Unsqueeze(x, s)", {"s": i64([1, 1])}, "cannot be added"),
        ("y, z = Split(x, s)", {"s": i64([2, 1])}, "are not 2 parts"),
        ("y = Slice(x, s, s, s, s)", {"s": i64([0])}, "step cannot be zero"),
        ("y = Range(s, s, s)", {"s": i64(0)}, "step is 0"),
        ("y = Pad(x, s)", {"s": i64([1, 1])}, "not two for each"),
        ("y = MatMul(x, x)", {}, "cannot be multiplied"),
        ('y = Einsum<equation = "ij->k">(x)', {}, "does not suit"),
        ('y = Resize(x, "", s)', {"s": f32([1, -2])}, "positive scales"),
        ("y = MaxPool<kernel_shape = [2]>(x)", {}, "do not suit"),
        ("y = DepthToSpace<blocksize = 2>(x)", {}, "batch of images"),
        ("y = QuantizeLinear(x, s)", {"s": f32([1, 2])}, "do not suit axis 1"),
    ],
)
def test_an_error_names_its_node(engine, nodes, weights, words):
    with pytest.raises(ValueError, match=rf"^\w+ y: .*{words}"):
        computed(engine, nodes, {"x": normal(2, 3)}, weights)


IMAGE, TOKENS = {"x": normal(2, 4, 5, 7)}, {"x": normal(2, 5, 8)}
VECTORS = {"g": normal(8), "h": normal(8)[::-1], "b": normal(8) / 2}
MASK = i32([[1, 1, 1, 1, 1], [1, 1, 1, 0, 0]])
PROJECTION = {"w": normal(8, 24), "b": normal(24)}
# The nodes, the feeds, the weights and the opset.
FORMS = {
    "axes as attributes": (
        "a = Unsqueeze<axes = [-1, 0]>(x) b = Squeeze<axes = [0]>(a)"
        "c, d = Split<axis = 2, split = [2, 3]>(b) y = ReduceSum<axes = [1], keepdims = 0>(d)",
        *(IMAGE, {}, 11),
    ),
    "opset 9": (
        "a = Slice<starts = [1], ends = [99], axes = [2]>(x) b = Clip<min = 0.0>(a)"
        "c = Pad<pads = [0, 0, 1, 0, 0, 0, 0, 2], value = 3.0>(b) y = Dropout<ratio = 0.3>(c)",
        *(IMAGE, {}, 9),
    ),
    "backward slices from and to beyond the ends": (
        "y = Slice(x, s, e, a, t)",
        *(
            IMAGE,
            {"s": i64([-9, 9]), "e": i64([-99, 2**63 - 1]), "a": i64([2, 3]), "t": i64([-1, -2])},
            13,
        ),
    ),
    "pads that cut and reflect": (
        'y = Pad<mode = "reflect">(x, p)',
        *(IMAGE, {"p": i64([0, 0, -1, 2, 0, 0, 2, -3])}, 13),
    ),
    "batched tuples": (
        "y = GatherND<batch_dims = 1>(x, i)",
        *({**IMAGE, "i": integers(-4, 4, 2, 3, 2)}, {}, 13),
    ),
    "integer clip": (
        "y = Clip(x, a, b)",
        {"x": integers(-9, 9, 20)},
        {"a": i64(-2), "b": i64(2**40)},
        13,
    ),
    "groups of opset 18": (
        "y = GroupNormalization<num_groups = 2>(x, g, h)",
        *(IMAGE, {"g": f32([2, 3]), "h": f32([-1, 1])}, 18),
    ),
    "LRN": ("y = LRN<size = 3, alpha = 0.5>(x)", IMAGE, {}, 13),
    "deconvolution in groups": (
        "y = ConvTranspose<group = 2, strides = [2, 3], pads = [1, 0, 0, 2],"
        "output_padding = [1, 2]>(x, w, b)",
        *(IMAGE, {"w": normal(4, 3, 3, 3), "b": normal(6)}, 13),
    ),
    "einsum of three": (
        'y = Einsum<equation = "...ij,kj,lk -> l...i">(x, a, b)',
        *(IMAGE, {"a": normal(3, 7), "b": normal(6, 3)}, 13),
    ),
    "LSTM both ways": (
        'a, h, c = LSTM<hidden_size = 3, direction = "bidirectional">(x, w, r, b, n, s, s, p)'
        "m = Mul(a, h) y = Add(m, c)",
        {"x": normal(4, 2, 5), "n": i32([4, 2]), "s": normal(2, 2, 3)},
        {"w": normal(2, 12, 5), "r": normal(2, 12, 3), "b": normal(2, 24), "p": normal(2, 9)},
        14,
    ),
    "GRU as PyTorch has it": (
        'y = GRU<hidden_size = 3, direction = "reverse", linear_before_reset = 1>(x, w, r, b)',
        *(
            {"x": normal(4, 2, 5)},
            {"w": normal(1, 9, 5), "r": normal(1, 9, 3), "b": normal(1, 18)},
            14,
        ),
    ),
    "fused activations": (
        "p = com.microsoft.BiasGelu(x, b) q = com.microsoft.FastGelu(p, g)"
        "r = com.microsoft.QuickGelu<alpha = 1.5>(q) y = com.microsoft.Gelu(r)",
        *(TOKENS, VECTORS, 17),
    ),
    "fused product": (
        "y = com.microsoft.FusedMatMul<transB = 1, alpha = 0.5>(x, x)",
        TOKENS,
        {},
        17,
    ),
    "fused norms": (
        'n, "", "", s = com.microsoft.SkipLayerNormalization(x, x, g, h, b)'
        "m = com.microsoft.SkipSimplifiedLayerNormalization<epsilon = 0.1>(n, s, g)"
        "y = SimplifiedLayerNormalization(m, h)",
        *(TOKENS, VECTORS, 17),
    ),
    "fused embedding and attention": (
        "e, n = com.microsoft.EmbedLayerNormalization(i, m, words, places, kinds, g, h, m)"
        "y = com.microsoft.Attention<num_heads = 2>(e, w, b, n)",
        {"i": integers(0, 9, 2, 5, dtype=i32), "m": MASK},
        VECTORS
        | PROJECTION
        | {"words": normal(9, 8), "places": normal(6, 8), "kinds": normal(2, 8)},
        17,
    ),
    "fused attention with a mask and a bias": (
        'y = com.microsoft.Attention<num_heads = 2, scale = 0.1>(x, w, b, m, "", s)',
        *({**TOKENS, "m": MASK}, {**PROJECTION, "s": normal(1, 2, 5, 5)}, 17),
    ),
}


@pytest.mark.differential
@pytest.mark.quick(6)
@pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)
def test_forms_that_onnx_runtime_takes(engine, form):
    compared(engine, *form)


@pytest.mark.differential
@pytest.mark.quick(4)
@pytest.mark.parametrize("target", ["double", "scales", "sizes", "channels"])
@pytest.mark.parametrize(
    "coordinates",
    ["half_pixel", "pytorch_half_pixel", "half_pixel_symmetric", "asymmetric", "align_corners"],
)
@pytest.mark.parametrize("mode", ["nearest", "floor", "ceil", "linear", "cubic"])
def test_resize(engine, mode, coordinates, target):
    attribute = "nearest_mode" if mode in ("floor", "ceil") else "mode"
    options = f'{attribute} = "{mode}", coordinate_transformation_mode = "{coordinates}"'
    # With 0.6 the symmetric positions are ties, which the runtime's rounding errors decide.
    shrunk = 0.65 if coordinates == "half_pixel_symmetric" else 0.6
    factors = {"double": f32([1, 1, 2, 2]), "scales": f32([1, 1, 1.7, shrunk])}.get(target)
    sizes = i64([2, 4, 8, 4] if target == "sizes" or mode in ("linear", "cubic") else [2, 8, 1, 7])
    inputs, given = ('"", "", s', sizes) if factors is None else ('"", s', factors)
    compared(engine, f"y = Resize<{options}>(x, {inputs})", IMAGE, {"s": given})


@pytest.mark.parametrize(
    "options",
    ['mode = "linear"', 'nearest_mode = "floor", coordinate_transformation_mode = "asymmetric"'],
)
def test_pytorchs_upsampling_is_one_primitive(engine, options):
    source = model_for(f'y = Resize<{options}>(x, "", s)', IMAGE, {"s": f32([1, 1, 2, 2])})
    assert primitives_of(lz.onnx.load(source, engine), IMAGE) == ["ResamplingForward"]
