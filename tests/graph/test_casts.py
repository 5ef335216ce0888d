"""The conversions that primitives take over."""

import numpy as np
import pytest

from dnnl_lz._graph import ops
from dnnl_lz._graph.ops.gradients import convolution_weights_gradient
from tests.graph.support import F32, assert_close, drawn, given, optimized, primitives_of, run

F16 = np.dtype(np.float16)


@pytest.mark.parametrize("casts", [(), (F16,), (F16, F32)])
def test_a_sum_reads_halves_and_writes_either_type(engine, casts):
    x = given(3000, 2, dtype=F16)
    y = ops.reduce("sum", ops.cast(x, F32), [0], keep=False)
    for dtype in casts:
        y = ops.cast(y, dtype)
    assert primitives_of(y) == ["Reduction"]
    # A sum in f16 would stop at 2048.
    assert run(engine, [y], {x: np.ones(x.shape, F16)})[0].tolist() == [3000, 3000]


def test_a_sum_of_rounded_values_reads_them_rounded(engine):
    x = given(4)
    y = ops.reduce("sum", ops.cast(ops.cast(x, F16), F32), [0])
    assert run(engine, [y], {x: np.full(4, 2049, F32)})[0].tolist() == [4 * 2048]


def test_the_terms_of_a_sum_are_not_widened_first(engine):
    a, b = given(2, 4, dtype=F16), given(4, 2, dtype=F16)
    y = ops.binary("add", ops.cast(a, F32), ops.transpose(ops.cast(b, F32)))
    assert primitives_of(y) == ["Binary"]
    feeds = {x: np.full(x.shape, 6e4, F16) for x in (a, b)}
    assert (run(engine, [y], feeds)[0] == 12e4).all()


def test_a_product_reads_its_bias_before_the_cast(engine):
    x, weights, bias = given(4, 8, dtype=F16), given(8, 2, dtype=F16), given(2)
    y = ops.matmul(x, weights, ops.cast(bias, F16))
    assert primitives_of(y) == ["MatMul"]
    assert len(primitives_of(ops.matmul(x, weights, ops.cast(bias, F16), dtype=F32))) == 2
    feeds = drawn(0, x, weights, bias)
    expected = feeds[x].astype(float) @ feeds[weights] + feeds[bias]
    assert_close(run(engine, [y], feeds)[0], expected, 2**-11)


def test_the_gradient_of_weights_is_stored_in_f32(engine):
    x, gradient = given(2, 4, 3, 3, dtype=F16), given(2, 8, 3, 3, dtype=F16)
    options = {"strides": (1, 1), "padding": [(0, 0)] * 2, "dilation": (1, 1), "groups": 1}
    halves = convolution_weights_gradient(
        gradient, x, given(8, 4, 1, 1, dtype=F16), output_padding=None, **options
    )
    y = ops.cast(halves, F32)
    assert len(primitives_of(y)) == len(primitives_of(halves))
    feeds = drawn(1, x, gradient)
    expected = np.einsum("nohw,nchw->oc", feeds[gradient].astype(float), feeds[x])
    assert_close(run(engine, [y], feeds)[0][..., 0, 0], expected)


@pytest.mark.parametrize(
    ("key_type", "result_type", "computed"), [(F16, F16, F16), (F32, F16, F32), (F16, F32, F32)]
)
def test_attention_is_narrowed_only_between_halves(key_type, result_type, computed):
    query, key = (ops.cast(given(1, 2, 5, 8, dtype=dtype), F32) for dtype in (F16, key_type))
    nodes = optimized(ops.cast(ops.attention(query, key, key), result_type)).nodes()
    assert [node["query"].dtype for node in nodes if "query" in node.inputs] == [computed]


def test_a_rounded_norm_of_one_row_stays_rounded_in_a_sum(engine):
    x, other = given(1, 8), given(1, 8)
    y = ops.binary("add", ops.cast(ops.cast(ops.layer_norm(x), F16), F32), other)
    (result,) = run(engine, [y], drawn(2, x) | {other: np.zeros(other.shape, F32)})
    np.testing.assert_array_equal(result, result.astype(F16))
