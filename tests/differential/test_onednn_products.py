"""The same matrix products through the real oneDNN and each of our ways of multiplying."""

import numpy as np
import pytest
from hypothesis import strategies as st

from benchmarks.peers import onednn
from dnnl_lz import MemoryDesc
from dnnl_lz.post_ops import Binary, Eltwise, Sum
from tests.primitives import checks
from tests.primitives.harness import generator
from tests.primitives.matrix_problems import NIBBLES, units
from tests.primitives.strategies import BYTES, FLOATS, broadcast_shapes, dense, examples, one_of

from .onednn_agreement import assert_agree

# The first two are the device's own and the portable GPU kernels. Emulated ones compile slowly.
_UNITS = [
    pytest.param(unit, id="-".join(filter(None, unit)), marks=[pytest.mark.long] * (index >= 2))
    for index, unit in enumerate(units())
]
pytestmark = [
    pytest.mark.differential,
    pytest.mark.parametrize("unit_engine", _UNITS, indirect=True),
]

_SIZES = one_of(70, 1, 2, 5, 16, 17, 33, 64, 136)
_DEPTHS = one_of(72, 1, 7, 32, 129, 256, 531)
_BATCHES = one_of((2, 3), (), (), (3,))
# oneDNN promises its eltwise functions to 2e-5, absolute.
_FUNCTION_ERROR = 2e-5
_FUNCTIONS = one_of(
    Eltwise("gelu_erf"), Eltwise("relu"), Eltwise("linear", -0.5, 1.25), Eltwise("clip", -1.0, 2.0)
)
# oneDNN has 16-bit floats only on some CPUs, and a quick test must not be one that is skipped.
_FLOATS = [pytest.param(t, marks=() if t == "f32" else pytest.mark.long) for t in FLOATS]


def _seven_bits(desc):
    """Weights for any bytes: without VNNI, oneDNN saturates a sum of two products at 16 bits."""
    return generator(desc).integers(-64, 64, desc.shape, np.int8)


@st.composite
def _matrices(draw, shape, dtype):
    *batch, rows, columns = "abcd"[: len(shape)]
    last = draw(one_of(rows + columns, columns + rows))
    return MemoryDesc(shape, dtype, "".join(batch) + last)


@st.composite
def _chains(draw, shape):
    """oneDNN takes one sum, and only some of its kernels take it anywhere but first."""
    operands = broadcast_shapes(shape).map(dense)
    binary = st.builds(Binary, one_of("add", "mul", "max"), operands)
    rest = [draw(binary | _FUNCTIONS) for _ in range(draw(one_of(1, 0, 0, 2)))]
    return [*draw(one_of([], [], [Sum(-0.5)])), *rest]


@st.composite
def _products(draw, src_type, weights_type, dst_types, depths=_DEPTHS, batches=_BATCHES):
    rows, depth, columns, batch = draw(st.tuples(_SIZES, depths, _SIZES, batches))
    src_batch, weights_batch = (draw(st.just(batch) | broadcast_shapes(batch)) for _ in range(2))
    shape = (*map(max, src_batch, weights_batch), rows, columns)
    bias = st.just((*[1] * len(batch), 1, columns)) | broadcast_shapes(shape)
    return {
        "src": draw(_matrices((*src_batch, rows, depth), src_type)),
        "weights": draw(_matrices((*weights_batch, depth, columns), weights_type)),
        "dst": dense(shape, dtype=draw(one_of(*dst_types))),
        "bias": draw(bias.map(dense) | st.none()),
        "post_ops": draw(_chains(shape)),
        "packed": draw(one_of(False, False, True)),
    }


def _some(draw, **shapes):
    """Each of those scales and zero points, or not."""
    return {
        name: MemoryDesc(shape, "f32" if name.endswith("scales") else "s32")
        for name, shape in shapes.items()
        if draw(one_of(True, False))
    }


@st.composite
def _quantized(draw):
    problem = draw(_products(draw(one_of(*BYTES)), "s8", ("f32", "s32", *BYTES)))
    *others, columns = problem["weights"].shape
    problem |= _some(
        draw,
        src_scales=(1,),
        weights_scales=draw(one_of((*[1] * len(others), columns), (1,))),
        dst_scales=(1,),
        src_zero_points=(1,),
        weights_zero_points=(1,),
    )
    return problem | (_some(draw, dst_zero_points=(1,)) if problem["dst"].dtype.kind != "f" else {})


@st.composite
def _small_weights(draw, dtype):
    size, count = draw(one_of(32, 64, 128)), draw(one_of(3, 2, 5))
    weights_type, depth = draw(one_of(*NIBBLES, *BYTES)), st.just(size * count)
    products = _products(dtype, weights_type, (dtype,), depth, st.just(()))
    # oneDNN starts each row of 4-bit weights on a byte.
    problem = draw(products.filter(lambda it: it["weights"].shape[1] % 2 == 0))
    groups = (count, problem["weights"].shape[1])
    problem |= {"weights_scales": dense(groups), "group_size": size}
    return problem | _some(draw, weights_zero_points=draw(one_of(groups, (1,))))


@st.composite
def _layers(draw, src_type, weights_type):
    rows, outputs = draw(_SIZES), draw(_SIZES)
    features = (draw(one_of(19, 1, 32, 48)), *draw(one_of((3, 3), (), (5,), (2, 3, 2))))
    layouts = one_of("plain", "last")
    return {
        "src": dense((rows, *features), draw(layouts), src_type),
        "weights": dense((outputs, *features), draw(layouts), weights_type),
        "bias": draw(one_of(dense((outputs,)), None)),
    }


@st.composite
def _quantized_layers(draw):
    problem = draw(_layers(draw(one_of(*BYTES)), "s8"))
    outputs, *features = problem["weights"].shape
    shape = (problem["src"].shape[0], outputs)
    problem["dst"] = dense(shape, dtype=draw(one_of("f32", "s32", *BYTES)))
    problem["post_ops"] = draw(_chains(shape))
    each = (outputs, *[1] * len(features))
    return problem | _some(draw, src_scales=(1,), weights_scales=each, dst_scales=(1,))


def _require_type(peer, dtype):
    one = dense((1, 1), dtype=dtype)
    try:
        peer("forward", "matmul", {}, one, one, one)
    except onednn.UnimplementedError:
        assert dtype != "f32"
        pytest.skip(f"oneDNN has no products in {dtype} on this CPU")


def _compare(check, kind, engine, peer, problem):
    is_integer = problem["src"].dtype.kind in "iu"
    given = {"weights": _seven_bits(problem["weights"])} if is_integer else {}
    trial = check(engine, **problem, given=given)
    # Packing must change no result, so oneDNN does without it.
    options = {name: value for name, value in problem.items() if name != "packed"}
    if "group_size" in options and (zeros := options.get("weights_zero_points")):
        # With groups of them in s32, oneDNN 3.13 runs an illegal instruction on AVX2.
        options["weights_zero_points"] = MemoryDesc(zeros.shape, "s8")
    has_function = any(op == Eltwise("gelu_erf") for op in problem["post_ops"])
    assert_agree(
        trial, peer("forward", kind, trial.inputs, **options), _FUNCTION_ERROR * has_function
    )


@pytest.mark.parametrize("dtype", _FLOATS)
@examples(12, st.data())
def test_floats(unit_engine, peer, dtype, problem):
    _require_type(peer, dtype)
    drawn = problem.draw(_products(dtype, dtype, (dtype, "f32")))
    _compare(checks.check_matmul, "matmul", unit_engine, peer, drawn)


@examples(12, _quantized())
def test_bytes_with_scales_and_zero_points(unit_engine, peer, problem):
    _compare(checks.check_matmul, "matmul", unit_engine, peer, problem)


@pytest.mark.parametrize("dtype", _FLOATS)
@examples(8, st.data())
def test_small_weights_in_groups(unit_engine, peer, dtype, problem):
    _require_type(peer, dtype)
    _compare(checks.check_matmul, "matmul", unit_engine, peer, problem.draw(_small_weights(dtype)))


@pytest.mark.parametrize("dtype", _FLOATS)
@examples(6, st.data())
def test_inner_product_and_its_gradients(unit_engine, peer, dtype, problem):
    _require_type(peer, dtype)
    layer = problem.draw(_layers(dtype, dtype))
    trial = checks.check_inner_product(unit_engine, **layer, backward=True)
    descs = (layer["src"], layer["weights"], trial.descs["dst"], layer["bias"])
    assert_agree(trial, peer("layer", "inner_product", trial.inputs, *descs))


@examples(6, _quantized_layers())
def test_inner_product_of_bytes(unit_engine, peer, problem):
    _compare(checks.check_inner_product, "inner_product_forward", unit_engine, peer, problem)
