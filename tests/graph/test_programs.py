"""Whole graphs against NumPy in float64, and what programs share."""

import gc

import numpy as np
import pytest

import dnnl_lz as lz
from dnnl_lz._graph import ir, ops
from dnnl_lz._graph.launches import Arguments
from dnnl_lz._graph.player import Player
from dnnl_lz._graph.program import Program
from dnnl_lz._graph.store import Store
from tests.graph.support import (
    F32,
    assert_close,
    drawn,
    given,
    graph_of,
    optimized,
    primitives_of,
    run,
    run_program,
)

S64 = np.dtype(np.int64)


class Draft:
    """A random graph, with the float64 values of each of its tensors."""

    def __init__(self, seed):
        self.rng, self.feeds = np.random.default_rng(seed), {}
        self.tensors = [self.leaf(self.rng.choice([2, 3, 4], 4))]

    def leaf(self, shape):
        array = self.rng.standard_normal(tuple(shape)).astype(F32)
        if self.feeds and self.rng.random() < 0.5:
            return ir.constant(array), array.astype(float)
        value = given(*shape)
        self.feeds[value] = array
        return value, array.astype(float)

    def grow(self):
        is_latest = self.rng.random() < 0.8
        x, a = self.tensors[-1 if is_latest else self.rng.integers(len(self.tensors))]
        steps = [self.view, self.view, self.arithmetic, self.arithmetic, self.function, self.layer]
        self.tensors.append(self.rng.choice(steps)(x, a, int(self.rng.integers(x.ndim))))

    def view(self, x, a, axis):
        kind, order = self.rng.integers(4), self.rng.permutation(x.ndim)
        if kind == 0:
            return ops.permute(x, order), a.transpose(order)
        if kind == 1:
            shape = (-1, *x.shape[-2:]) if x.ndim > 3 else (1, *np.take(x.shape, order))
            return ops.reshape(x, shape), a.reshape(shape)
        if kind == 2:
            span = slice(None, None, int(self.rng.choice([2, -1])))
            return ops.strided_slice(x, axis, span), a[(slice(None),) * axis + (span,)]
        return ops.concat([x, x], axis), np.concatenate([a, a], axis)

    def arithmetic(self, x, a, axis):
        alike = [pair for pair in self.tensors if pair[0].shape == x.shape]
        vector = [n if i == axis else 1 for i, n in enumerate(x.shape)]
        shape = [x.shape, vector, x.shape[-1:], ()][self.rng.integers(4)]
        y, b = alike[0] if self.rng.random() < 0.3 else self.leaf(shape)
        if self.rng.random() < 0.5:
            (x, a), (y, b) = (y, b), (x, a)
        functions = {"add": np.add, "sub": np.subtract, "mul": np.multiply, "max": np.maximum}
        name = str(self.rng.choice(list(functions)))
        return ops.binary(name, x, y), functions[name](a, b)

    def function(self, x, a, axis):
        functions = {"tanh": np.tanh, "neg": np.negative, "abs": np.abs}
        name = str(self.rng.choice(list(functions)))
        return ops.unary(name, x), functions[name](a)

    def layer(self, x, a, axis):
        kind = self.rng.integers(4)
        if kind == 0:
            return ops.reduce("mean", x, [axis]), a.mean(axis, keepdims=True)
        if kind == 1:
            d = a - a.mean(-1, keepdims=True)
            return ops.layer_norm(x, eps=1), d / np.sqrt((d * d).mean(-1, keepdims=True) + 1)
        if kind == 2 and x.ndim == 4:
            w, b = self.leaf((4, x.shape[1], 1, 1))
            y = ops.convolution(x, w, strides=(1, 1), padding=[(0, 0)] * 2, dilation=(1, 1))
            return y, np.einsum("nchw,oc->nohw", a, b[..., 0, 0])
        w, b = self.leaf((x.shape[-1], 4))
        return ops.matmul(x, w), a @ b


@pytest.mark.quick(3)
@pytest.mark.parametrize("seed", range(24))
def test_random_graphs(scheduled_engine, seed):
    draft = Draft(seed)
    for _ in range(14):
        draft.grow()
    chosen = [draft.tensors[n] for n in (-1, -2, draft.rng.integers(14), -1)]
    results = run(scheduled_engine, [value for value, _ in chosen], draft.feeds)
    for result, (_, expected) in zip(results, chosen, strict=True):
        assert_close(result, expected, 1e-4)


def test_inputs_and_outputs_lie_as_they_are_described(engine):
    x = given(2, 3, 4, 5)
    graph = graph_of(ops.softmax(x, 1), ops.transpose(x, 0, 3), ir.constant([1, 2], F32))
    inputs = [lz.MemoryDesc(x.shape, "f32", strides=(200, 1, 40, 6))]
    outputs = [lz.MemoryDesc(y.shape, "f32", "nhwc" if y.ndim > 1 else None) for y in graph.outputs]
    (array,) = drawn(0, x).values()
    shares, turned, fixed = run_program(Program(Store(engine), graph, inputs, outputs), [array])
    powers = np.exp(array.astype(float))
    assert_close(shares, powers / powers.sum(1, keepdims=True))
    assert np.array_equal(turned, array.swapaxes(0, 3))
    assert fixed.tolist() == [1, 2]


def test_tensors_past_the_rank_of_a_descriptor(engine):
    x, shape, order = given(16, 24), (2, 2, 2, 2, 2, 2, 2, 3), (0, 1, 4, 5, 2, 3, 6, 7)
    y = ops.binary("add", ops.permute(ops.reshape(x, shape), order), ir.constant([1, 2, 3], F32))
    feeds = drawn(0, x)
    expected = feeds[x].reshape(shape).transpose(order) + np.float32([1, 2, 3])
    assert np.array_equal(run(engine, [ops.reshape(y, [-1])], feeds)[0], expected.ravel())


def test_a_constant_past_the_rank_of_a_descriptor(engine):
    y = ops.reshape(ir.constant(np.arange(4).reshape(1, 1, 1, 1, 1, 2, 2), F32), [4])
    assert run(engine, [y], {})[0].tolist() == [0, 1, 2, 3]


def test_indices_and_booleans(engine):
    x = given(2, 3, dtype=S64)
    array = np.array([[2**62, 1, -7], [5, 2**53 + 1, 5]])
    is_large = ops.binary("gt", x, 2**53)
    outputs = [
        ops.reduce("sum", x, [1], keep=False),
        ops.reduce("max", x, [0], keep=False),
        ops.reduce("max", is_large, [0], keep=False),
        ops.concat([ops.where(is_large, x, ir.constant(0, S64)), x], 1),
    ]
    expected = [array.sum(1), array.max(0), (array > 2**53).any(0)]
    expected.append(np.hstack([np.where(array > 2**53, array, 0), array]))
    for result, values in zip(run(engine, outputs, {x: array}), expected, strict=True):
        np.testing.assert_array_equal(result, values, strict=True)


def test_an_index_out_of_range_names_its_node_and_is_forgotten(engine):
    table, indices = ir.constant([[1, 2], [3, 4]], F32), given(2, dtype=S64)
    with ir.labelled("embedding"):
        program = Program(Store(engine), graph_of(ops.gather(table, indices)))
    with pytest.raises(IndexError, match="out of range in embedding"):
        run_program(program, [np.array([0, 2])])
    assert run_program(program, [np.array([-1, 0])])[0].tolist() == [[3, 4], [1, 2]]
    with pytest.raises(IndexError, match=r"index 2 is outside axis 0 of shape \(2, 2\)"):
        ops.gather(table, ir.constant([2], S64))


def test_shapes_are_folded_on_the_host():
    shape = ir.constant([2, -7, 4], S64)
    picked = ops.reshape(ops.gather(shape, ir.constant(1, S64)), [1])
    joined = ops.concat([ops.binary("div", picked, 2), ops.reduce("mul", shape, [0])], 0)
    assert joined.array().tolist() == [-3, -56]
    with pytest.raises(ValueError, match="known only when the network runs"):
        ops.binary("add", shape, given(3, dtype=S64)).array()


@pytest.mark.parametrize(
    ("dtype", "expected"),
    [
        (np.int64, [2**63 - 1, -(2**63), 0, 2**63 - 1, 2**31, -1]),
        (np.int32, [2**31 - 1, -(2**31), 0, 2**31 - 1, 2**31 - 1, -1]),
        (np.uint8, [255, 0, 0, 255, 255, 255]),
    ],
)
def test_the_host_casts_as_the_device_does(dtype, expected):
    x = ir.constant([np.inf, -np.inf, np.nan, 2.0**63, 2.0**31, -1.5], F32)
    assert ops.cast(x, np.dtype(dtype)).array().tolist() == expected


def test_the_host_raises_and_multiplies_integers_as_the_device_does():
    base, exponent = ir.constant([3, 2, 1, -1, 9], S64), [39, -1, -3, -3, 0.5]
    for dtype, root in ((S64, 1), (F32, 3)):
        powers = ops.binary("pow", base, ir.constant(exponent, dtype))
        assert powers.array().tolist() == [3**39, 0, 1, -1, root]
    assert ops.reduce("mul", ir.constant([200, 200], np.uint8), [0]).array().tolist() == [255]
    assert ops.binary("sub", ir.constant([True, False]), True).array().tolist() == [False, True]


def test_a_power_has_the_type_of_its_tensor():
    assert ops.binary("pow", 2, ir.constant([3], np.float16)).dtype == np.float16


def test_a_sum_of_no_int64_is_zero(engine):
    x = given(2, 0, dtype=S64)
    (y,) = run(engine, [ops.reduce("sum", x, [1])], {x: np.zeros(x.shape, S64)})
    assert y.tolist() == [[0], [0]]


def test_programs_share_packed_weights_and_give_them_up(device):
    engine, loads = lz.Engine(device), []
    store, array = Store(engine), np.full((256, 256), 0.5, F32)

    def program(rows):
        weights = ir.weight("w", array.shape, F32, lambda: loads.append(rows) or array)
        return Program(store, graph_of(ops.matmul(given(rows, 256), ops.transpose(weights))))

    programs = [program(rows) for rows in (8, 9)]
    assert loads == [8]
    assert engine.pool.statistics().in_use < 1.5 * array.nbytes
    assert (run_program(programs[1], [np.ones((9, 256), F32)])[0] == 128).all()
    del programs
    gc.collect()
    assert engine.pool.statistics().in_use < array.nbytes


def test_a_gpu_multiplies_by_the_table_of_an_embedding_where_it_lies(scheduled_engine):
    array = np.random.default_rng(0).standard_normal((40, 16)).astype(F32)
    table, indices = ir.constant(array), given(8, dtype=S64)
    y = ops.matmul(ops.gather(table, indices), ops.transpose(table))
    program = Program(Store(scheduled_engine), graph_of(y))
    copies = {constant.address for constant in program.constants}
    assert len(copies) == {"gpu": 1, "cpu": 2}[scheduled_engine.schedule]
    assert_close(run_program(program, [np.arange(8)])[0], array[:8].astype(float) @ array.T)


def test_sums_of_narrow_integers_wrap(engine):
    x, array = given(3, dtype=np.uint8), np.uint8([200, 100, 7])
    sums = [ops.reduce("sum", y, [0]) for y in (x, ir.constant(array))]
    assert [y.tolist() for y in run(engine, sums, {x: array})] == [[51], [51]]


def test_layers_that_are_alike_share_a_primitive_but_not_their_weights(engine):
    y = x = given(8, 16)
    for factor in (2, 3):
        y = ops.matmul(y, ir.constant(factor * np.eye(16), F32))
    program = Program(Store(engine), graph_of(y))
    assert len({id(step.primitive) for step in program.steps}) == 1
    assert (run_program(program, [np.ones(x.shape, F32)])[0] == 6).all()


def test_a_run_keeps_its_memory_from_the_pool_until_it_has_ended(device):
    engine = lz.Engine(device)
    x, gate = engine.empty([100], F32), lz.ze.EventPool(engine.context, 1).event()
    address = x.address
    with engine.record() as commands:
        commands.append_barrier(wait=gate)
    Arguments([x]).execute(engine, commands)
    try:
        x.destroy()
        other = engine.empty([100], F32)
    finally:
        gate.signal()
    engine.synchronize()
    assert other.address != address == engine.empty([100], F32).address


@pytest.mark.parametrize(("start", "sliced"), [(0, 0), (0, 1), (1, 0)])
def test_scratch_memory_spares_the_tensors_at_any_alignment(engine, start, sliced):
    x = given(1 << 20)
    kept = ops.unary("abs", ops.narrow(x, 0, 0, 64))
    total = ops.reduce("sum", ops.narrow(x, 0, sliced, x.size - sliced), [0])
    program = Program(Store(engine), graph_of(ops.concat([kept, total, kept], 0)))
    assert any(step.scratch_bytes() for step in program.steps)
    array = np.random.default_rng(0).integers(-2, 3, x.size + start).astype(F32)
    src, dst = engine.from_numpy(array)[start:], engine.empty(program.outputs[0])
    arguments = Arguments([src, dst, engine.empty([program.arena_bytes], "u8")])
    arguments.execute(engine, Player(program).record(arguments))
    head, tail = abs(array[start : start + 64]), array[start + sliced :]
    np.testing.assert_array_equal(dst.numpy(), np.hstack([head, tail.sum(), head]))


def test_empty_tensors_launch_nothing():
    assert primitives_of(ops.softmax(ops.matmul(given(0, 4), given(4, 3)))) == []


def test_a_refusal_names_its_node():
    with ir.labelled("/head/Softmax"):
        y = ops.softmax(given(4, dtype=np.int32))
    with pytest.raises(TypeError, match=r"^/head/Softmax: src must have type"):
        primitives_of(y)


def test_a_long_graph_needs_no_deep_stack():
    y = given(4)
    for _ in range(3000):
        y = ops.softmax(y)
    assert len(optimized(y).nodes()) > 3000
