"""Each pass: what it leaves of a graph, what it must leave alone, and that the result holds."""

import math

import numpy as np
import pytest

from dnnl_lz._graph import ir, ops
from dnnl_lz._graph.ops import binary, unary
from tests.graph.support import F32, assert_close, drawn, given, optimized, primitives_of, run

F16 = np.dtype(np.float16)
WINDOW = {"strides": (1, 1), "padding": [(0, 0)] * 2, "dilation": (1, 1)}


def fixed(seed, *shape):
    return ir.constant(np.random.default_rng(seed).uniform(0.5, 2, shape), F32)


def add(a, b):
    return binary("add", a, b)


def mul(a, b):
    return binary("mul", a, b)


def gelu_erf(x, root=2**0.5):
    return mul(mul(x, add(unary("erf", binary("div", x, root)), 1)), 0.5)


def gelu_tanh(x, cubic=0.044715):
    inner = mul(add(x, mul(cubic, binary("pow", x, 3))), math.sqrt(2 / math.pi))
    return mul(mul(0.5, x), add(1, unary("tanh", inner)))


def fast_gelu(x):
    inner = mul(mul(x, 0.7978845608), add(1, mul(mul(0.044715, x), x)))
    return mul(x, mul(0.5, add(1, unary("tanh", inner))))


@pytest.mark.parametrize(
    ("spelled", "algorithm", "alpha"),
    [
        (gelu_erf, "gelu_erf", 0),
        (gelu_tanh, "gelu_tanh", 0),
        (fast_gelu, "gelu_tanh", 0),
        (lambda x: mul(unary("logistic", x), x), "swish", 1),
        (lambda x: mul(x, unary("logistic", mul(1.702, x))), "swish", 1.702),
        (lambda x: mul(x, unary("hardsigmoid", x, 0.25)), "hardswish", 0.25),
    ],
)
@pytest.mark.parametrize("of_product", [False, True])
def test_activations_are_recognized(spelled, algorithm, alpha, of_product):
    x = mul(given(4, 8), given(4, 8)) if of_product else given(4, 8)
    node = optimized(spelled(x)).outputs[0].node
    (function,) = node.post if of_product else [node.op.function]
    assert (function.algorithm, function.alpha) == (algorithm, pytest.approx(alpha))


@pytest.mark.parametrize(
    "spelled",
    [
        lambda x: gelu_erf(x, 1.41),
        lambda x: gelu_tanh(x, 0.045),
        lambda x: mul(x, unary("logistic", add(x, 1))),
        lambda x: mul(x, unary("logistic", given(4, 8))),
    ],
)
def test_near_misses_are_not_taken_for_activations(spelled):
    nodes = optimized(spelled(given(4, 8))).nodes()
    text = repr([(node.op, node.post) for node in nodes])
    assert "gelu" not in text
    assert "swish" not in text


@pytest.mark.quick(3)
@pytest.mark.parametrize("axis", [1, 2])
@pytest.mark.parametrize("rms", [False, True])
@pytest.mark.parametrize("form", ["div", "rsqrt", "reciprocal"])
def test_a_spelled_out_norm_is_one_primitive(engine, form, rms, axis):
    x = given(2, 6, 16)
    scale, shift = (
        fixed(seed, *(n if a == axis else 1 for a, n in enumerate(x.shape))) for seed in (1, 2)
    )
    d = x if rms else binary("sub", x, ops.reduce("mean", x, [axis]))
    variance = add(ops.reduce("mean", binary("pow", d, 2), [axis]), 0.25)
    y = {
        "div": binary("div", d, unary("sqrt", variance)),
        "rsqrt": mul(d, unary("rsqrt", variance)),
        "reciprocal": mul(binary("div", 1, unary("sqrt", variance)), d),
    }[form]
    y = add(mul(scale, y), shift)
    assert [name for name in primitives_of(y) if name != "Reorder"] == ["LayerNormForward"]

    feeds = drawn(0, x)
    wide = feeds[x].astype(float)
    wide -= 0 if rms else wide.mean(axis, keepdims=True)
    normal = wide / np.sqrt((wide**2).mean(axis, keepdims=True) + 0.25)
    assert_close(run(engine, [y], feeds)[0], normal * scale.array() + shift.array())


def test_a_norm_takes_the_casts_around_it():
    wide = ops.cast(given(4, 16, dtype=F16), F32)
    root = unary("rsqrt", add(ops.reduce("mean", unary("square", wide), [-1]), 1e-6))
    y = mul(given(16, dtype=F16), ops.cast(mul(wide, root), F16))
    assert primitives_of(y) == ["LayerNormForward"]


def test_a_norm_of_halves_that_is_spelled_in_f32_is_not_rounded():
    x = given(4, 16, dtype=F16)
    d = binary("sub", x, ops.reduce("mean", x, [1]), F32)
    y = mul(d, unary("rsqrt", add(ops.reduce("mean", mul(d, d), [1]), 1e-5)))
    assert primitives_of(y) == ["LayerNormForward"]


def test_a_mean_along_another_axis_is_no_norm():
    x = given(8, 8)
    d = binary("sub", x, ops.reduce("mean", x, [0]))
    y = mul(d, unary("rsqrt", add(ops.reduce("mean", mul(d, d), [1]), 1e-5)))
    assert primitives_of(y) == ["Reduction", "Binary", "LayerNormForward"]
    assert optimized(y).outputs[0].node.op.rms


def _attention(q, k, v, mask, form):
    if form == "scaled factors":
        scores = ops.matmul(mul(q, 0.5), mul(ops.transpose(k), 0.5))
    elif form == "joined batches":
        flat_q, flat_k = (ops.reshape(x, (-1, *x.shape[2:])) for x in (q, ops.transpose(k)))
        scores = mul(ops.reshape(ops.matmul(flat_q, flat_k), (2, 3, 5, 7)), 0.25)
    else:
        scores = binary("div", ops.matmul(q, ops.transpose(k)), 4)
    if form == "selected":
        scores = ops.where(binary("lt", mask, 0), ir.constant(-np.inf, F32), scores)
    else:
        scores = add(mask, scores)
    weights = ops.softmax(scores)
    if form == "guarded":
        weights = ops.where(unary("is_nan", weights), ir.constant(0, F32), weights)
    return ops.matmul(weights, v), weights


@pytest.mark.parametrize(
    "form", ["plain", "scaled factors", "joined batches", "selected", "guarded"]
)
def test_spelled_out_attention_is_fused(engine, form):
    inputs = given(2, 3, 5, 8), given(2, 3, 7, 8), given(2, 3, 7, 4), given(2, 1, 1, 7)
    y, weights = _attention(*inputs, form)
    assert [n for n in primitives_of(y) if n not in ("Elementwise", "Binary")] == [
        "AttentionForward"
    ]
    assert "AttentionForward" not in primitives_of(y, weights)

    feeds = drawn(1, *inputs)
    feeds[inputs[3]][..., 0] = 1
    q, k, v, mask = (array.astype(float) for array in feeds.values())
    mask = np.where(mask < 0, -np.inf, 0) if form == "selected" else mask
    shares = np.exp(q @ k.swapaxes(2, 3) / 4 + mask)
    assert_close(run(engine, [y], feeds)[0], shares / shares.sum(3, keepdims=True) @ v)


def test_repeated_heads_are_not_copied():
    heads = ops.broadcast(ops.reshape(given(1, 2, 7, 8), (1, 2, 1, 7, 8)), (1, 2, 3, 7, 8))
    keys = ops.reshape(heads, (1, 6, 7, 8))
    y = ops.reshape(ops.transpose(ops.attention(given(1, 6, 5, 8), keys, keys), 1, 2), (1, 5, 48))
    assert primitives_of(y) == ["AttentionForward"]


def test_a_repeated_batch_is_not_taken_for_repeated_heads():
    keys = ops.reshape(ops.broadcast(given(1, 2, 1, 7, 8), (2, 2, 2, 7, 8)), (1, 8, 7, 8))
    assert ops.attention(given(1, 8, 5, 8), keys, keys).node["key"] == keys


def test_a_guard_that_repeats_the_weights_is_left_alone():
    keys = given(2, 7, 8)
    weights = ops.softmax(ops.matmul(given(2, 1, 8), ops.transpose(keys)))
    zeros = ops.broadcast(ir.constant(0, F32), (2, 5, 7))
    y = ops.matmul(ops.where(unary("is_nan", weights), zeros, weights), keys)
    assert "AttentionForward" not in primitives_of(y)


@pytest.mark.parametrize("is_constant", [True, False])
def test_a_residual_block_is_one_convolution_if_its_norm_is_constant(engine, is_constant):
    x, skip = given(2, 8, 5, 5), given(2, 16, 5, 5)
    parameters = [fixed(0, 16, 8, 1, 1), *(fixed(seed, 16) for seed in range(1, 6))]
    feeds, arrays = drawn(2, x, skip), [value.array() for value in parameters]
    if not is_constant:
        parameters = [given(*value.shape) for value in parameters]
        feeds |= zip(parameters, arrays, strict=True)
    y = ops.batch_norm(ops.convolution(x, *parameters[:2], **WINDOW), *parameters[2:])
    y = unary("relu", add(skip, y))
    norm = ["BatchNormForward", "Reorder"] * (not is_constant)
    assert primitives_of(y) == ["ConvolutionForward", *norm]
    assert len(optimized(y).outputs[0].node.post) == 2

    bias, scale, shift, mean, variance = (a.astype(float)[:, None, None] for a in arrays[1:])
    summed = np.einsum("nchw,oc->nohw", feeds[x].astype(float), arrays[0][..., 0, 0]) + bias
    expected = (summed - mean) / np.sqrt(variance + 1e-5) * scale + shift + feeds[skip]
    assert_close(run(engine, [y], feeds)[0], np.maximum(expected, 0))


@pytest.mark.parametrize(("value", "first"), [(0, []), (1, ["Pad"])])
def test_only_zeros_join_the_padding_of_a_convolution(engine, value, first):
    x, weights = given(1, 8, 3, 3), fixed(0, 4, 8, 1, 1)
    padding = [(0, 0), (0, 0), (0, 1), (2, 0)]
    y = ops.convolution(ops.pad(x, padding, value=value), weights, **WINDOW)
    assert primitives_of(y) == [*first, "ConvolutionForward"]
    feeds = drawn(5, x)
    padded = np.pad(feeds[x].astype(float), padding, constant_values=value)
    expected = np.einsum("nchw,oc->nohw", padded, weights.array()[..., 0, 0])
    assert_close(run(engine, [y], feeds)[0], expected)


def test_a_scale_that_would_overflow_half_weights_stays_a_post_op():
    product = ops.convolution(
        given(1, 2, 3, 3, dtype=F16), ops.cast(fixed(0, 2, 2, 1, 1), F16), **WINDOW
    )
    y = mul(product, ir.constant([[[1.0]], [[6e4]]], F32))
    assert optimized(y).outputs[0].node.post == ("mul",)


@pytest.mark.parametrize(("weight", "post_ops"), [(-8000, 1), (6000, 0)])
def test_large_half_weights_are_scaled_only_within_their_range(weight, post_ops):
    weights = ir.constant([[[[weight, 0.1]]]], F16)
    y = mul(ops.convolution(given(1, 1, 3, 3, dtype=F16), weights, **WINDOW), 10)
    assert len(optimized(y).outputs[0].node.post) == post_ops


def test_post_ops_pass_reshapes_and_transposes(engine):
    x, skip, weights, bias = given(2, 6, 8), given(2, 4, 6), fixed(0, 8, 4), fixed(1, 4)
    product = ops.reshape(ops.matmul(ops.reshape(x, (12, 8)), weights), (2, 6, 4))
    y = binary("sub", skip, ops.transpose(unary("tanh", mul(add(product, bias), 0.125))))
    assert [name for name in primitives_of(y) if name != "Reorder"] == ["MatMul"]

    feeds = drawn(3, x, skip)
    inner = np.tanh((feeds[x].astype(float) @ weights.array() + bias.array()) / 8)
    assert_close(run(engine, [y], feeds)[0], feeds[skip] - inner.swapaxes(1, 2))


def test_a_product_with_two_readers_runs_once():
    product = ops.matmul(given(4, 8), fixed(0, 8, 8))
    names = primitives_of(unary("relu", product), add(product, fixed(1, 8)))
    assert names == ["MatMul", "EltwiseForward", "Binary"]


def test_repeats_are_computed_once_but_the_zeros_differ():
    x = given(4)
    assert primitives_of(add(ops.softmax(x), ops.softmax(x))) == ["SoftmaxForward", "Binary"]
    a, b = optimized(unary("linear", x, 1, 0.0), unary("linear", x, 1, -0.0)).outputs
    assert a != b


def test_a_cast_in_a_chain_still_rounds(engine):
    x = given(64)
    y = binary("sub", ops.cast(ops.cast(mul(x, 3), F16), F32), 1)
    feeds = drawn(4, x)
    expected = (feeds[x] * 3).astype(F16).astype(F32) - 1
    assert np.array_equal(run(engine, [y], feeds)[0], expected)


def test_a_zero_factor_still_lets_nan_through(engine):
    x = given(2)
    (y,) = run(engine, [mul(unary("abs", x), 0)], {x: np.float32([np.inf, 3])})
    assert np.isnan(y).tolist() == [True, False]


@pytest.mark.parametrize("algorithm", ["mul", "div"])
@pytest.mark.parametrize("shape", [(), (4,)])
def test_a_constant_scale_joins_the_weights_of_a_matrix_product(engine, shape, algorithm):
    x, skip = given(6, 8), given(2, 3, 4)
    weights, bias, scale = fixed(0, 8, 4), fixed(1, 4), fixed(2, *shape)
    y = add(binary(algorithm, ops.reshape(ops.matmul(x, weights, bias), skip.shape), scale), skip)
    assert [node.post for node in optimized(y).nodes() if node.post] == [("add",)]

    feeds = drawn(6, x, skip)
    factor = scale.array() ** (1 if algorithm == "mul" else -1)
    expected = (feeds[x].astype(float) @ weights.array() + bias.array()) * factor
    assert_close(run(engine, [y], feeds)[0], expected.reshape(skip.shape) + feeds[skip])


@pytest.mark.parametrize(
    ("algorithm", "scale", "dtype"),
    [
        ("mul", [1e-6, 1], F16),
        ("div", [1e3, 1], F16),
        ("div", [0, 1], F32),
        ("mul", [np.inf, 1], F32),
        ("mul", [np.nan, 1], F32),
        ("mul", [[1], [2]], F32),
    ],
)
def test_scales_out_of_range_or_of_rows_stay_post_ops(algorithm, scale, dtype):
    product = ops.matmul(given(2, 8, dtype=dtype), ops.cast(fixed(0, 8, 2), dtype))
    y = binary(algorithm, product, ir.constant(scale, F32))
    assert optimized(y).outputs[0].node.post == (algorithm,)


@pytest.mark.parametrize(
    ("scale", "dtype", "passes"), [(1.25, F32, 1), (1.25, F16, 1), (0.5, F16, 2)]
)
def test_dropout_is_one_pass_with_the_cast_before_it(engine, scale, dtype, passes):
    x, mask = given(6), given(6, dtype=bool)
    y = ops.where(mask, mul(ops.cast(x, dtype), scale), ir.constant(0, dtype))
    assert len(primitives_of(y)) == passes
    feeds = {x: np.float32([3, np.nan, -np.inf, np.nan, 7e4, 2]), mask: np.bool([1, 0, 0, 1, 1, 0])}
    with np.errstate(over="ignore"):
        expected = np.where(feeds[mask], feeds[x].astype(dtype) * scale, 0)
    np.testing.assert_array_equal(run(engine, [y], feeds)[0], expected)


@pytest.mark.parametrize(("scale", "other"), [(np.inf, 0), (-2, 0), (2, 1)])
def test_a_scale_stays_before_a_selection_whose_filler_it_would_change(scale, other):
    y = ops.where(given(6, dtype=bool), mul(given(6), scale), ir.constant(other, F32))
    assert primitives_of(y) == ["Binary", "Binary"]


@pytest.mark.parametrize(("size", "divisions"), [(2e-2, 4), (2e-5, 1)])
def test_scales_do_not_make_f16_weights_underflow(engine, size, divisions):
    x, weights = given(4, 64, dtype=F16), ir.constant(fixed(0, 64, 8).array() * size, F16)
    y = ops.matmul(x, weights)
    for _ in range(divisions):
        y = binary("div", y, 16)
    feeds = {x: drawn(1, x)[x] * 1e4}
    expected = feeds[x].astype(float) @ weights.array() / 16**divisions
    assert_close(run(engine, [y], feeds)[0], expected, 2**-10)


@pytest.mark.parametrize(
    ("zeros", "step", "loads", "folds"),
    [(0, 0.001, 0, True), (4, 0.001, 1, True), (0, 1, 1, False)],
)
def test_a_fold_loads_the_weights_only_if_a_sample_is_round(zeros, step, loads, folds):
    array, loaded = np.arange(16, dtype=F32).reshape(4, 4) * F32.type(step), []
    array.flat[:zeros] = 0
    weights = ir.weight("w", (4, 4), F32, lambda: loaded.append(1) or array, lambda: array[0])
    y = optimized(mul(ops.matmul(given(2, 4), ops.transpose(weights)), 3)).outputs[0]
    assert (len(loaded), not y.node.post) == (loads, folds)


@pytest.mark.parametrize(("step", "is_convolution"), [(1, False), (0.25, False), (1, True)])
def test_an_exact_sum_is_divided_exactly(engine, step, is_convolution):
    rng = np.random.default_rng(0)
    counts, weights = rng.integers(0, 9, (200, 8)), rng.integers(0, 9, (8, 16)) * step
    if is_convolution:
        x = given(200, 8, 1, 1)
        total = ops.convolution(x, ir.constant(weights.T[..., None, None], F32), **WINDOW)
    else:
        x = given(200, 8)
        total = ops.matmul(x, ir.constant(weights, F32))
    y = unary("floor", binary("div", total, 3))
    (result,) = run(engine, [y], {x: counts.astype(F32).reshape(x.shape)})
    np.testing.assert_array_equal(result.reshape(200, 16), counts @ weights // 3)
