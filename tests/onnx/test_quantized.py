"""Quantized models give ONNX Runtime's results, and their weights stay small."""

import numpy as np
import pytest

import dnnl_lz as lz
from tests.onnx.support import INT4, compared, computed, integers, model_for, normal, primitives_of

f32, s8, u8 = np.float32, np.int8, np.uint8


def scales(*shape):
    return (np.abs(normal(*shape)) + 0.5) / 64


def test_the_zero_point_is_added_after_rounding(engine):
    x = f32([0.25, 0.75, -0.25, 99, -99])
    y = computed(engine, "y = QuantizeLinear(x, s, z)", {"x": x}, {"s": f32(0.5), "z": u8(127)})
    assert y.tolist() == [127, 129, 127, 255, 0]


def test_integer_products_are_exact(engine):
    feeds = {"x": np.full((1, 2001), 101, s8)}
    y = computed(engine, "y = MatMulInteger(x, w)", feeds, {"w": feeds["x"].T})
    assert (y.dtype, y.item()) == (np.int32, 20412201)


def test_rows_of_four_bits_are_padded_to_whole_blocks(engine):
    nodes = "y = com.microsoft.MatMulNBits<K = 24, N = 1, block_size = 16>(x, w, s)"
    weights = {"w": np.full((1, 2, 8), 0x99, u8), "s": f32([1, 1])}
    assert computed(engine, nodes, {"x": np.ones((1, 24), f32)}, weights).item() == 24


@pytest.mark.differential
@pytest.mark.parametrize("zeros", ["none", "packed", "floats"])
@pytest.mark.parametrize("rows", [1, 9])
def test_matmul_n_bits(engine, zeros, rows):
    weights = {"w": integers(0, 256, 6, 3, 16, dtype=u8), "s": scales(18), "b": normal(6)}
    weights |= {"packed": integers(0, 256, 12, dtype=u8), "floats": 8 + normal(18)}
    inputs = "x, w, s, " + ('""' if zeros == "none" else zeros)
    nodes = f'y = com.microsoft.MatMulNBits<K = 80, N = 6, block_size = 32>({inputs}, "", b)'
    compared(engine, nodes, {"x": normal(1, rows, 80)}, weights)


@pytest.mark.differential
@pytest.mark.parametrize("x", [normal(9, 40), np.zeros((9, 40), f32)], ids=["normal", "zeros"])
def test_dynamic_quantization_scales_as_the_product_stores(engine, x):
    nodes = """q, s, z = DynamicQuantizeLinear(x) p = MatMulInteger(q, w, z, wz)
    f = Cast<to = 1>(p) t = Mul(s, ws) m = Mul(f, t) y = Add(m, b)"""
    weights = {"w": integers(-64, 64, 40, 6, dtype=s8), "wz": integers(-3, 3, 6, dtype=s8)}
    model = compared(engine, nodes, {"x": x}, weights | {"ws": scales(6), "b": normal(6)})
    assert primitives_of(model, {"x": x})[-1] == "MatMul"


@pytest.mark.differential
@pytest.mark.parametrize(
    ("layer", "x", "shape", "axis"),
    [
        ("Conv<pads = [1, 1, 1, 1]>(d, w, b)", normal(2, 4, 5, 5), (6, 4, 3, 3), 0),
        ("Gemm<transB = 1>(d, w, b)", normal(9, 20), (6, 20), 0),
        ("MatMul(d, w)", normal(2, 9, 20), (20, 6), 1),
    ],
    ids=["Conv", "Gemm", "MatMul"],
)
def test_a_layer_between_pairs_multiplies_codes(engine, layer, x, shape, axis):
    nodes = f"""q = QuantizeLinear(x, s, z) d = DequantizeLinear(q, s, z)
    w = DequantizeLinear<axis = {axis}>(wq, ws) b = DequantizeLinear<axis = 0>(bq, ws)
    p = {layer} r = Relu(p) y = QuantizeLinear(r, t, z)"""
    weights = {"s": f32(0.03), "t": f32(0.11), "z": u8(100), "ws": scales(6)}
    weights |= {
        "wq": integers(-64, 64, *shape, dtype=s8),
        "bq": integers(-99, 99, 6, dtype=np.int32),
    }
    model = compared(engine, nodes, {"x": x}, weights)
    # One quantizes x, and the other does all the rest.
    assert len(primitives_of(model, {"x": x})) == 2


@pytest.mark.parametrize(("dtype", "block"), [(s8, 0), (INT4, 32)], ids=["bytes", "nibbles"])
def test_weights_alone_stay_quantized_on_the_device(device, dtype, block):
    engine, x, codes = lz.Engine(device), normal(1, 512), integers(-8, 8, 512, 256, dtype=dtype)
    factors = scales(16, 256) if block else scales(256)
    options = f"axis = {int(not block)}, block_size = {block}"
    nodes = f"w = DequantizeLinear<{options}>(q, s) y = MatMul(x, w)"
    model = lz.onnx.load(model_for(nodes, {"x": x}, {"q": codes, "s": factors}), engine)
    expected = x @ (codes.astype(f32) * (factors.repeat(block, 0) if block else factors))
    np.testing.assert_allclose(model.run(None, {"x": x})[0], expected, atol=1e-4)
    assert engine.pool.statistics().in_use < 2 * codes.size
