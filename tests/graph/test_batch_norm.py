"""A batch norm whose statistics are given at each run, against NumPy in float64."""

import numpy as np
import pytest

import dnnl_lz as lz
from dnnl_lz._graph import ops
from dnnl_lz._graph.lowering import lower
from dnnl_lz._graph.program import Program
from dnnl_lz._graph.store import Store
from tests.graph.support import (
    F32,
    TARGET,
    assert_close,
    drawn,
    given,
    graph_of,
    optimized,
    primitives_of,
    run,
    run_program,
)

F16, SHAPE, EPS = np.dtype(np.float16), (2, 8, 3, 5), 0.25


def norm(x, types=(F32,) * 4, eps=EPS):
    """Its value, feeds and result. `types` are those of scale, shift, mean and variance."""
    vectors = [None if dtype is None else given(x.shape[1], dtype=dtype) for dtype in types]
    feeds = drawn(0, x, *filter(None, vectors))
    feeds[vectors[3]] = abs(feeds[vectors[3]]) + 1
    scale, shift, mean, variance = (
        feeds[v].astype(float).reshape(-1, *[1] * (x.ndim - 2)) if v else absent
        for v, absent in zip(vectors, (1, 0, 0, 1), strict=True)
    )
    expected = (feeds[x] - mean) / np.sqrt(variance + eps) * scale + shift
    return ops.batch_norm(x, *vectors, eps=eps), feeds, expected


@pytest.mark.parametrize(
    ("types", "casts"),
    [
        ((None, None, F32, F32), 0),
        ((F16, None, F32, F32), 0),
        ((None, F32, F16, F16), 0),
        ((None, None, F16, F16), 0),
        ((F16, F32, F32, F16), 2),
    ],
)
def test_its_vectors_may_be_absent_or_differ_in_type(engine, types, casts):
    y, feeds, expected = norm(given(*SHAPE), types)
    assert primitives_of(y)[casts:] == ["BatchNormForward"]
    assert_close(run(engine, [y], feeds)[0], expected)


@pytest.mark.parametrize(
    ("shape", "eps", "is_primitive"),
    [
        ((3, 8), EPS, True),
        ((2, 8, 2, 1, 3), 0, True),
        ((2, 8, 2, 1, 3, 2), EPS, False),
        ((3, 8), -0.5, False),
    ],
)
def test_what_the_primitive_refuses_is_spelled_out(engine, shape, eps, is_primitive):
    y, feeds, expected = norm(given(*shape), eps=eps)
    assert ("BatchNormForward" in primitives_of(y)) == is_primitive
    assert_close(run(engine, [y], feeds)[0], expected)


@pytest.mark.parametrize("strides", [(120, 1, 40, 8), (400, 40, 12, 2)], ids=["nhwc", "gaps"])
def test_its_inputs_may_lie_in_any_way(engine, strides):
    y, feeds, expected = norm(given(*SHAPE))
    descs = [lz.MemoryDesc(x.shape, F32, strides=strides if x.ndim > 1 else (3,)) for x in feeds]
    program = Program(Store(engine), graph_of(y)._replace(inputs=list(feeds)), descs)
    assert_close(run_program(program, feeds.values())[0], expected)


@pytest.mark.parametrize(
    ("shape", "after", "is_addend"),
    [(SHAPE, ["relu"], True), ((8, 1, 1), ["relu"], False), (SHAPE, ["relu", "tanh"], False)],
)
def test_only_a_whole_residual_and_a_last_relu_are_its_own_fusion(engine, shape, after, is_addend):
    y, feeds, expected = norm(given(*SHAPE))
    feeds |= drawn(1, skip := given(*shape))
    y, expected = ops.binary("add", y, skip), expected + feeds[skip]
    for name in after:
        y = ops.unary(name, y)
        expected = np.tanh(expected) if name == "tanh" else np.maximum(expected, 0)
    (step,) = lower(optimized(y), TARGET).steps
    assert ("addend" in step.arguments) == is_addend
    assert_close(run(engine, [y], feeds)[0], expected)


def test_a_cast_after_it_is_a_pass_of_its_own(engine):
    y, feeds, expected = norm(given(*SHAPE))
    y = ops.cast(y, F16)
    assert len(primitives_of(y)) == 2
    (result,) = run(engine, [y], feeds)
    assert result.dtype == F16
    assert_close(result, expected, 2**-11)
