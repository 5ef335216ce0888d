"""What all primitives promise alike: descriptors, recording, determinism, and refusals."""

import numpy as np
import pytest

import dnnl_lz as lz
from dnnl_lz import MemoryDesc
from dnnl_lz._check.networks import network
from tests.profiler.support import profiler

from .harness import generator, random_tensor, uniform

pytestmark = pytest.mark.quick

SRC = MemoryDesc((6, 24, 20, 20), "f32", "nhwc")
_TRAINING = {"training": True, "use_scale": True, "use_shift": True}


def _batch_norm(engine, src):
    return lz.BatchNormForward(engine, src, fuse_add_relu=True, **_TRAINING)


def _pooling(engine, src):
    return lz.PoolingForward(engine, src, "max", kernel=3, strides=2, padding=1, training=True)


def _per_channel(src):
    return MemoryDesc((1, src.shape[1], 1, 1), "f32")


_LAYERS = {
    "Eltwise": lambda engine, src: lz.EltwiseForward(engine, src, "logistic"),
    "PReLU": lambda engine, src: lz.PReLUForward(engine, src, _per_channel(src)),
    "Softmax": lambda engine, src: lz.SoftmaxForward(engine, src, axis=1),
    "LayerNorm": lambda engine, src: lz.LayerNormForward(engine, src, **_TRAINING),
    "GroupNorm": lambda engine, src: lz.GroupNormForward(engine, src, 6, **_TRAINING),
    "Shuffle": lambda engine, src: lz.ShuffleForward(engine, src, 4),
    "Resampling": lambda engine, src: lz.ResamplingForward(engine, src, "linear", size=40),
    "LRN": lz.LRNForward,
    "BatchNorm": _batch_norm,
    "Pooling": _pooling,
}


def _backward(layer):
    return lambda engine, src: getattr(lz, f"{layer}Backward")(_LAYERS[layer](engine, src))


def _matmul(engine, src):
    columns = src.shape[-1]
    return lz.MatMul(engine, src, MemoryDesc((columns, 8), "f32"), MemoryDesc((8,), "f32"))


def _inner_product(engine, src):
    weights = MemoryDesc((24, *src.shape[1:]), "f32", src.layout)
    return lz.InnerProductForward(engine, src, weights, MemoryDesc((24,), "f32"))


_PRODUCTS = {
    "MatMul": _matmul,
    "InnerProductForward": _inner_product,
    "InnerProductBackwardData": lambda *args: lz.InnerProductBackwardData(_inner_product(*args)),
    "InnerProductBackwardWeights": lambda *args: lz.InnerProductBackwardWeights(
        _inner_product(*args)
    ),
}


def _convolution(kind, direction):
    def make(engine, src):
        weights = MemoryDesc((src.shape[1], src.shape[1], 3, 3), "f32")
        bias = MemoryDesc(src.shape[1:2], "f32")
        forward = getattr(lz, f"{kind}Forward")(engine, src, weights, bias, padding=1)
        return forward if direction == "Forward" else getattr(lz, kind + direction)(forward)

    return make


_PASSES = {
    "Forward": ("src weights bias", "dst"),
    "BackwardData": ("diff_dst weights", "diff_src"),
    "BackwardWeights": ("src diff_dst", "diff_weights diff_bias"),
}
_CONVOLUTIONS = {
    kind + direction: _convolution(kind, direction)
    for kind in ("Convolution", "Deconvolution")
    for direction in _PASSES
}


def _attention(engine, src):
    return lz.AttentionForward(engine, src, src, src, training=True)


_ATTENTION = {
    "AttentionForward": _attention,
    "AttentionBackward": lambda *args: lz.AttentionBackward(_attention(*args)),
}
_STRIDED = {
    "Elementwise": lambda engine, src: lz.Elementwise(engine, [src, src], "add"),
    "Gather": lambda engine, src: lz.Gather(engine, src, MemoryDesc(src.shape[:1], "s64")),
    "Pad": lambda engine, src: lz.Pad(engine, src, [(0, 0), (0, 0), (1, 1), (1, 1)]),
    "ArgReduction": lambda engine, src: lz.ArgReduction(engine, src, "max", 1),
    "CumulativeSum": lambda engine, src: lz.CumulativeSum(engine, src, 3),
}
BUILDERS = {
    **_STRIDED,
    **_ATTENTION,
    **_PRODUCTS,
    **_CONVOLUTIONS,
    **{f"{layer}Forward": forward for layer, forward in _LAYERS.items()},
    **{f"{layer}Backward": _backward(layer) for layer in _LAYERS},
    "Binary": lambda engine, src: lz.Binary(engine, src, _per_channel(src), "div"),
    "Concat": lambda engine, src: lz.Concat(engine, [src, src], 2),
    "Reduction": lambda engine, src: lz.Reduction(engine, src, "mean", axes=[0, 2, 3]),
    "Sum": lambda engine, src: lz.Sum(engine, [src, src]),
    "Reorder": lambda engine, src: lz.Reorder(engine, src, MemoryDesc(src.shape, src.dtype)),
}
ARGUMENTS = {
    "AttentionForward": ("query key value", "dst workspace"),
    "AttentionBackward": (
        "query key value dst workspace diff_dst",
        "diff_query diff_key diff_value",
    ),
    "LRNForward": ("src", "dst"),
    "LRNBackward": ("src diff_dst", "diff_src"),
    "BatchNormForward": ("src scale shift addend", "dst mean variance workspace"),
    "BatchNormBackward": (
        "src diff_dst mean variance scale workspace",
        "diff_src diff_scale diff_shift diff_addend",
    ),
    "Reduction": ("src", "dst"),
    "PoolingForward": ("src", "dst workspace"),
    "PoolingBackward": ("diff_dst workspace", "diff_src"),
    "Sum": ("srcs", "dst"),
    "Reorder": ("src", "dst"),
    "EltwiseForward": ("src", "dst"),
    "EltwiseBackward": ("src diff_dst", "diff_src"),
    "Binary": ("src0 src1", "dst"),
    "PReLUForward": ("src weights", "dst"),
    "PReLUBackward": ("src weights diff_dst", "diff_src diff_weights"),
    "SoftmaxForward": ("src", "dst"),
    "SoftmaxBackward": ("dst diff_dst", "diff_src"),
    "LayerNormForward": ("src scale shift", "dst mean variance"),
    "LayerNormBackward": ("src diff_dst mean variance scale", "diff_src diff_scale diff_shift"),
    "GroupNormForward": ("src scale shift", "dst mean variance"),
    "GroupNormBackward": ("src diff_dst mean variance scale", "diff_src diff_scale diff_shift"),
    "Concat": ("srcs", "dst"),
    "ShuffleForward": ("src", "dst"),
    "ShuffleBackward": ("diff_dst", "diff_src"),
    "ResamplingForward": ("src", "dst"),
    "ResamplingBackward": ("diff_dst", "diff_src"),
    "MatMul": ("src weights bias", "dst"),
    "Elementwise": ("src0 src1", "dst"),
    "Gather": ("src indices", "dst"),
    **dict.fromkeys(("Pad", "ArgReduction", "CumulativeSum"), ("src", "dst")),
    **{
        kind + direction: names
        for kind in ("InnerProduct", "Convolution", "Deconvolution")
        for direction, names in _PASSES.items()
    },
}


@pytest.fixture(params=BUILDERS)
def primitive(request, engine):
    return BUILDERS[request.param](engine, SRC)


def tensors_for(primitive, seed=0):
    """Inputs and outputs, all holding small positive numbers."""
    rng = generator(seed)

    def tensor(desc):
        if not isinstance(desc, MemoryDesc):
            return [tensor(item) for item in desc]
        return primitive.engine.from_numpy(random_tensor(rng, desc, uniform(0.1, 3)), desc.layout)

    return {name: tensor(desc) for name, desc in {**primitive.inputs, **primitive.outputs}.items()}


def output_bytes(primitive, tensors):
    return [tensors[name].numpy().tobytes() for name in primitive.outputs if name != "workspace"]


def first_input(primitive):
    """The name and descriptor of the main input, and how to pass a tensor as it."""
    name, desc = next(iter(primitive.inputs.items()))
    if name == "srcs":
        return name, desc[0], lambda tensor: [tensor, tensor]
    return name, desc, lambda tensor: tensor


def assert_refused(primitive, tensors, change, error, match):
    """Both ways to call fail with `change` applied, and neither writes or records anything."""
    engine, before = primitive.engine, output_bytes(primitive, tensors)
    arguments = {name: value for name, value in (tensors | change).items() if value is not ...}
    with pytest.raises(error, match=match):
        primitive(**arguments)
    with engine.record() as commands, pytest.raises(error, match=match):
        primitive.append(commands, **arguments)
    engine.execute(commands)
    assert output_bytes(primitive, tensors) == before


def test_every_primitive_is_tested_here():
    # These take no images, and have such tests of their own, below and in test_rnn.py.
    recurrent = {"RNNForward", "RNNBackward"}
    # This one allocates no output, and has them in test_indexing.py.
    others = {"Primitive", "build", "Scatter"}
    assert BUILDERS.keys() == set(lz.primitives.__all__) - others - recurrent


def test_argument_names(primitive):
    inputs, outputs = ARGUMENTS[type(primitive).__name__]
    assert set(primitive.inputs) == set(inputs.split())
    assert set(primitive.outputs) == set(outputs.split())
    assert primitive.implementation


def test_options_that_are_off_add_no_arguments(engine):
    for plain in (lz.BatchNormForward(engine, SRC), lz.PoolingForward(engine, SRC, "max")):
        assert (list(plain.inputs), list(plain.outputs)) == (["src"], ["dst"])


@pytest.mark.parametrize("layout", ["nchw", "nhwc", "nChw16c"])
def test_outputs_follow_src(engine, layout):
    """An empty batch has a layout too, and needs no kernels."""
    src = MemoryDesc((0, *SRC.shape[1:]), "f32", layout)
    shapes = {
        "Reduction": (1, 24, 1, 1),
        "PoolingForward": (0, 24, 10, 10),
        "ResamplingForward": (0, 24, 40, 40),
        "Concat": (0, 24, 40, 20),
    }
    for name in BUILDERS.keys() - {"Reorder", *_STRIDED, *_ATTENTION, *_PRODUCTS, *_CONVOLUTIONS}:
        outputs = BUILDERS[name](engine, src).outputs
        main = outputs["diff_src" if name.endswith("Backward") else "dst"]
        expected = MemoryDesc(shapes.get(name, src.shape), "f32", layout)
        assert (main, main.strides) == (expected, expected.strides), name


@pytest.mark.parametrize("layout", ["nchw", "nhwc", "nChw16c"])
def test_products_are_plain_and_gradients_follow_their_tensors(engine, layout):
    src = MemoryDesc(SRC.shape, "f32", layout)
    forward = _inner_product(engine.target, src)
    assert forward.outputs["dst"] == MemoryDesc((6, 24), "f32")
    assert lz.InnerProductBackwardData(forward).outputs["diff_src"] == src
    gradients = lz.InnerProductBackwardWeights(forward).outputs
    assert gradients == {f"diff_{name}": forward.inputs[name] for name in ("weights", "bias")}
    if src.block == 1:
        assert _matmul(engine.target, src).outputs["dst"] == MemoryDesc((6, 24, 20, 8), "f32")


def test_only_primitives_of_one_tensor_and_shape_keep_its_gaps(engine):
    gaps = MemoryDesc((2, 3, 4), "f32", strides=(50, 1, 5))
    assert lz.LRNForward(engine, gaps).outputs["dst"] == gaps
    assert lz.BatchNormForward(engine, gaps).outputs["dst"] == gaps
    assert lz.EltwiseForward(engine, gaps, "relu").outputs["dst"] == gaps
    assert lz.Sum(engine, [gaps]).outputs["dst"] == MemoryDesc((2, 3, 4), "f32", "nwc")
    broadcast = MemoryDesc((2, 3, 4), "f32", strides=(0, 4, 1))
    assert lz.LRNForward(engine, broadcast).outputs["dst"] == MemoryDesc((2, 3, 4), "f32")


def test_every_way_to_run_gives_the_same_bits_every_time(engine, primitive):
    tensors = tensors_for(primitive)
    results = primitive(**{name: tensors[name] for name in primitive.inputs})
    expected = output_bytes(primitive, {name: getattr(results, name) for name in primitive.outputs})
    assert output_bytes(primitive, tensors) != expected
    with engine.record() as commands:
        primitive.append(commands, **tensors)
    for _ in range(5):
        engine.execute(commands)
        assert output_bytes(primitive, tensors) == expected


def test_one_primitive_twice_in_a_list_keeps_its_calls_apart(engine, primitive):
    calls = [tensors_for(primitive, seed) for seed in (1, 2)]
    with engine.record() as commands:
        for tensors in calls:
            primitive.append(commands, **tensors)
    engine.execute(commands)
    recorded = [output_bytes(primitive, tensors) for tensors in calls]
    for tensors, expected in zip(calls, recorded, strict=True):
        primitive(**tensors)
        assert output_bytes(primitive, tensors) == expected


def test_the_profiler_names_each_launch_and_counts_its_bytes(engine, primitive):
    tensors = tensors_for(primitive)
    with profiler(engine) as profile:
        primitive(**tensors)
    assert {record.name for record in profile.records} == {type(primitive).__name__}
    assert {record.implementation for record in profile.records} == {primitive.implementation}
    described = profile.records[0].inputs + profile.records[0].outputs
    assert {tensor.name.partition("[")[0] for tensor in described} == tensors.keys()
    descs = [memory.desc for memory in (*tensors.pop("srcs", []), *tensors.values())]
    # Statistics and masks need not count. Some primitives may read their inputs twice.
    rereads = "Norm" in type(primitive).__name__ or isinstance(primitive, lz.AttentionBackward)
    least = sum(desc.nbytes for desc in descs if desc.ndim == 4 and desc.dtype == SRC.dtype)
    most = sum(desc.nbytes for desc in descs) * (2 if rereads else 1.05)
    if "onvolution" in type(primitive).__name__:
        # A copy in scratch memory is written, and read again.
        most += 2 * primitive.plan.scratch_bytes
        # The gradient of the bias may take a pass of its own.
        most += tensors["diff_dst"].nbytes if "diff_bias" in tensors else 0
    assert least <= sum(record.nbytes for record in profile.records) <= most


@pytest.mark.parametrize("fault", ["shape", "type", "layout"])
def test_a_tensor_of_another_descriptor_is_refused(engine, primitive, fault):
    name, desc, as_argument = first_input(primitive)
    other_layout = "nchw" if desc.ndim == 4 else "ba"
    wrong = {
        "shape": MemoryDesc((5, *desc.shape[1:]), "f32", desc.layout),
        "type": MemoryDesc(desc.shape, "s32", desc.layout),
        "layout": MemoryDesc(desc.shape, "f32", other_layout),
    }[fault]
    shown = {"shape": r"\(5, 24", "type": "int32", "layout": wrong.layout}[fault]
    change = {name: as_argument(engine.empty(wrong))}
    errors = (ValueError, TypeError)
    assert_refused(primitive, tensors_for(primitive), change, errors, f"{name}.*{shown}")


def test_memory_of_another_engine_is_refused(device, primitive):
    name, desc, as_argument = first_input(primitive)
    change = {name: as_argument(lz.Engine(device).empty(desc))}
    assert_refused(primitive, tensors_for(primitive), change, ValueError, f"{name}.*engine")


def test_an_array_in_place_of_memory_is_refused(primitive):
    name, desc, as_argument = first_input(primitive)
    change = {name: as_argument(np.zeros(desc.shape, desc.dtype))}
    assert_refused(primitive, tensors_for(primitive), change, TypeError, f"{name}.*Memory")


def test_wrong_argument_names_are_refused(primitive):
    name, tensors = first_input(primitive)[0], tensors_for(primitive)
    assert_refused(primitive, tensors, {name: ...}, TypeError, name)
    assert_refused(primitive, tensors, {"source": tensors[name]}, TypeError, "source")


def test_an_output_that_partly_overlaps_an_input_is_refused(engine, primitive):
    name, desc, as_argument = first_input(primitive)
    output, output_desc = next(iter(primitive.outputs.items()))
    arena = engine.empty(MemoryDesc((5 * SRC.nbytes,), "u8"))
    change = {name: as_argument(arena.view(desc)), output: arena.view(output_desc, offset=64)}
    assert_refused(primitive, tensors_for(primitive), change, ValueError, f"{output}.*overlap")


@pytest.mark.parametrize(
    ("kind", "output", "other"),
    [
        ("LRNForward", "dst", "src"),
        ("LRNBackward", "diff_src", "diff_dst"),
        ("BatchNormForward", "mean", "variance"),
        ("BatchNormForward", "mean", "scale"),
        ("BatchNormBackward", "diff_src", "diff_addend"),
        ("BatchNormBackward", "diff_scale", "scale"),
        ("EltwiseBackward", "diff_src", "src"),
        ("PReLUBackward", "diff_src", "diff_dst"),
        ("PReLUBackward", "diff_weights", "weights"),
        ("SoftmaxBackward", "diff_src", "dst"),
        ("LayerNormForward", "mean", "variance"),
        ("LayerNormBackward", "diff_src", "src"),
        ("GroupNormBackward", "diff_scale", "scale"),
        ("CumulativeSum", "dst", "src"),
        ("ShuffleForward", "dst", "src"),
        ("ShuffleBackward", "diff_src", "diff_dst"),
    ],
)
def test_in_place_is_refused_where_it_is_not_offered(engine, kind, output, other):
    primitive = BUILDERS[kind](engine, SRC)
    tensors = tensors_for(primitive)
    assert_refused(primitive, tensors, {output: tensors[other]}, ValueError, "overlap")


def test_products_do_not_run_in_place(engine):
    square = MemoryDesc((8, 8), "f32")
    forward = lz.InnerProductForward(engine, square, square)
    backward = lz.InnerProductBackwardData(forward), lz.InnerProductBackwardWeights(forward)
    for primitive in (lz.MatMul(engine, square, square), forward, *backward):
        tensors, (output,) = tensors_for(primitive), primitive.outputs
        for name in primitive.inputs:
            assert_refused(primitive, tensors, {output: tensors[name]}, ValueError, "overlap")


@pytest.fixture(params=["forward", "backward"])
def recurrent(request, engine):
    """Its input and its output have one descriptor."""
    is_backward = request.param == "backward"
    forward = lz.RNNForward(engine, **network("lstm", "f32", (3, 2, 8), 8), training=is_backward)
    return lz.RNNBackward(forward) if is_backward else forward


def test_one_network_twice_in_a_list_keeps_its_calls_apart(engine, recurrent):
    test_one_primitive_twice_in_a_list_keeps_its_calls_apart(engine, recurrent)


@pytest.mark.parametrize(
    ("wrong", "shown"),
    [
        (MemoryDesc((4, 2, 8), "f32"), r"\(4, 2, 8"),
        (MemoryDesc((3, 2, 8), "s32"), "int32"),
        (MemoryDesc((3, 2, 8), "f32", "cnw"), "cnw"),
    ],
    ids=["shape", "type", "layout"],
)
def test_a_network_refuses_a_tensor_of_another_descriptor(engine, recurrent, wrong, shown):
    change, errors = {"src_layer": engine.empty(wrong)}, (ValueError, TypeError)
    assert_refused(recurrent, tensors_for(recurrent), change, errors, f"src_layer.*{shown}")


def test_a_network_does_not_write_over_its_sequences(recurrent):
    tensors = tensors_for(recurrent)
    output = "dst_layer" if isinstance(recurrent, lz.RNNForward) else "diff_src_layer"
    assert_refused(recurrent, tensors, {output: tensors["src_layer"]}, ValueError, "overlap")


def test_the_same_address_in_another_layout_is_not_in_place(engine):
    plain = MemoryDesc(SRC.shape, "f32")
    primitive = lz.Sum(engine, [SRC], dst=plain)
    tensors = tensors_for(primitive)
    change = {"dst": tensors["srcs"][0].view(plain)}
    assert_refused(primitive, tensors, change, ValueError, "overlap")


def test_views_that_interleave_do_not_overlap(engine):
    array = np.arange(64, dtype=np.float32)
    memory, every_other = engine.from_numpy(array), MemoryDesc((32,), "f32", strides=(2,))
    even, odd = memory.view(every_other), memory.view(every_other, offset=4)
    lz.Sum(engine, [every_other], scales=[-1], dst=every_other)(srcs=[even], dst=odd)
    array[1::2] = -array[::2]
    assert np.array_equal(memory.numpy(), array)


def test_a_sum_post_op_needs_its_dst(engine):
    primitive = lz.Reduction(engine, SRC, "sum", post_ops=[lz.post_ops.Sum()])
    with pytest.raises((TypeError, ValueError), match="dst"):
        primitive(src=engine.empty(SRC))


def test_a_list_of_another_length_is_refused(engine):
    primitive = lz.Sum(engine, [SRC, SRC])
    tensors = tensors_for(primitive)
    assert_refused(primitive, tensors, {"srcs": tensors["srcs"][:1]}, ValueError, r"srcs.*2")
