"""Integers are exact: each result is that of Python's numbers, rounded and saturated once."""

import math
import operator
from fractions import Fraction

import numpy as np
import pytest

import dnnl_lz as lz
from dnnl_lz import post_ops

from .edge_table import edge_grid, edge_values
from .harness import desc_of, run
from .strategies import dense, leading


def _divide(a, b):
    return Fraction(a, b) if b else a * 2**100


_OPERATIONS = {
    **{
        name: getattr(operator, name)
        for name in ("add", "sub", "mul", "eq", "ne", "lt", "le", "gt", "ge")
    },
    "div": _divide,
    "max": max,
    "min": min,
}


def assert_exact(result, function, *arrays):
    limits = np.iinfo(result.dtype)
    columns = (array.tolist() for array in arrays)
    wanted = [round(function(*values)) for values in zip(*columns, strict=True)]
    assert result.ravel().tolist() == [min(max(n, limits.min), limits.max) for n in wanted]


@pytest.mark.parametrize(
    "types", leading(4, [("s32", "s32"), ("s8", "u8"), ("u8", "s32"), ("s8", "s8")]), ids=str
)
@pytest.mark.parametrize("algorithm", _OPERATIONS)
def test_binary(arithmetic_engine, algorithm, types):
    first, second = edge_grid(*types)
    primitive = lz.Binary(arithmetic_engine, desc_of(first), desc_of(second), algorithm)
    result = run(primitive, {"src0": first, "src1": second})["dst"]
    assert_exact(result, _OPERATIONS[algorithm], first, second)


def test_select_by_a_float(engine):
    first, second, condition = edge_grid("s32", "s32", "f16")
    desc = desc_of(first)
    select = lz.Binary(engine, desc, desc, "select", src2=desc_of(condition))
    result = run(select, {"src0": first, "src1": second, "src2": condition})["dst"]
    assert np.array_equal(result, np.where(condition != 0, first, second))


def test_select_beside_a_float(arithmetic_engine):
    first, condition = edge_grid("s32", "u8")
    second = np.resize(np.float32([0.5, 1.5, -7.25, 3e9, -1e30]), first.shape)
    options = {"src2": desc_of(condition), "dst_dtype": "s32"}
    select = lz.Binary(arithmetic_engine, desc_of(first), desc_of(second), "select", **options)
    result = run(select, {"src0": first, "src1": second, "src2": condition})["dst"]
    assert_exact(result, lambda a, b, c: a if c else b, first, second, condition)


def test_a_difference_is_exact_before_it_becomes_a_float(arithmetic_engine):
    first, second = edge_grid("s32", "s32")
    primitive = lz.Binary(arithmetic_engine, desc_of(first), desc_of(first), "sub", dst_dtype="f32")
    result = run(primitive, {"src0": first, "src1": second})["dst"]
    assert np.array_equal(result, np.float32(np.int64(first) - second))


@pytest.mark.parametrize("dtype", leading(4, ["s32", "s8", "u8"]))
@pytest.mark.parametrize(
    ("algorithm", "alpha", "beta", "function"),
    [
        ("relu", 0, 0, lambda x: max(x, 0)),
        ("relu", -3, 0, lambda x: x if x > 0 else -3 * x),
        ("relu", 2**-31, 0, lambda x: x if x > 0 else x / 2**31),
        ("abs", 0, 0, abs),
        ("round", 0, 0, lambda x: x),
        ("square", 0, 0, lambda x: x * x),
        ("pow", -1, 3, lambda x: -(x**3)),
        ("linear", -1, 1_700_000_001, lambda x: 1_700_000_001 - x),
        ("linear", 2**24 + 1, -(2**31), lambda x: (2**24 + 1) * x - 2**31),
        ("clip", -(2**24) - 1, 1_700_000_003, lambda x: min(max(x, -(2**24) - 1), 1_700_000_003)),
        ("clip_v2", 1.5, math.inf, lambda x: max(x, 1.5)),
    ],
)
def test_eltwise(arithmetic_engine, algorithm, alpha, beta, function, dtype):
    src = edge_values(dtype)
    primitive = lz.EltwiseForward(
        arithmetic_engine, desc_of(src), algorithm, alpha=alpha, beta=beta
    )
    assert_exact(run(primitive, {"src": src})["dst"], function, src)


def test_a_chain_saturates_only_at_its_end(engine):
    a, b, c, old = edge_grid(*["s32"] * 4)
    desc = desc_of(a)
    chain = [
        post_ops.Binary("mul", desc),
        post_ops.Sum(-3, zero_point=2**24 + 1),
        post_ops.Eltwise("abs"),
        post_ops.Binary("div", desc),
    ]
    primitive = lz.Binary(engine, desc, desc, "mul", post_ops=chain)
    arrays = {"src0": a, "src1": b, "post_op_0": c, "post_op_3": b, "dst": old}

    def function(a, b, c, old):
        return _divide(abs(a * b * c - 3 * (old - 2**24 - 1)), b)

    assert_exact(run(primitive, arrays)["dst"], function, a, b, c, old)


def test_a_chain_is_exact_up_to_its_first_fraction(arithmetic_engine):
    src, zero = np.int32([1_700_000_050, 1_700_000_004]), np.int32([0])
    chain = [post_ops.Eltwise("linear", 1, -1_700_000_000), post_ops.Eltwise("linear", 0.5)]
    primitive = lz.Binary(arithmetic_engine, desc_of(src), desc_of(zero), "add", post_ops=chain)
    assert run(primitive, {"src0": src, "src1": zero})["dst"].tolist() == [25, 2]


@pytest.mark.parametrize(
    "scales",
    [
        [1, 1, -1],
        [0.5, 0.5],
        [2**24 + 1, -3],
        [1] * 11 + [-1] * 9 + [0.25],
        [2**31, -(2**31), 1],
        [1e13, -1e13, 0.5],
        [0.1, -0.1],
        [1e-3, -1e-3] * 5,
    ],
    ids=str,
)
def test_sum(engine, scales):
    grid = edge_grid("s32", "s32", "s32")
    srcs = [grid[n % 3] for n in range(len(scales))]
    result = run(lz.Sum(engine, list(map(desc_of, srcs)), scales=scales), {"srcs": srcs})["dst"]
    factors = [Fraction(n if n % 1 == 0 else float(np.float32(n))) for n in scales]
    assert_exact(result, lambda *terms: sum(map(operator.mul, terms, factors)), *srcs)


@pytest.mark.parametrize(
    "types", leading(4, [("s32", "s32"), ("s32", "u8"), ("s8", "s32")]), ids=str
)
@pytest.mark.parametrize("beta", [0, -2])
def test_zero_points(arithmetic_engine, beta, types):
    src, src_zero, dst_zero = edge_grid(types[0], "s32", "s32")
    old = np.resize(edge_values(types[1])[1:], src.shape)
    zeros = {"src_zero_points": src_zero, "dst_zero_points": dst_zero}
    options = {name: desc_of(array) for name, array in zeros.items()}
    chain = [post_ops.Sum(beta)]
    reorder = lz.Reorder(arithmetic_engine, desc_of(src), desc_of(old), **options, post_ops=chain)
    result = run(reorder, {"src": src, "dst": old, **zeros})["dst"]
    assert_exact(
        result, lambda x, a, b, y: x - a + beta * (y - b) + b, src, src_zero, dst_zero, old
    )


def test_large_zero_points_beside_floats(arithmetic_engine):
    floats, zero = np.float32([0.5, 1.5, -3, 49]), np.int32([1_700_000_001])
    ints, one = dense((4,), dtype="s32"), desc_of(zero)
    there = lz.Reorder(arithmetic_engine, desc_of(floats), ints, dst_zero_points=one)
    stored = run(there, {"src": floats, "dst_zero_points": zero})["dst"]
    assert (stored - zero).tolist() == [1, 1, -3, 49]
    back = lz.Reorder(arithmetic_engine, ints, desc_of(floats), src_zero_points=one)
    assert run(back, {"src": stored, "src_zero_points": zero})["dst"].tolist() == [1, 1, -3, 49]


def test_a_sum_takes_its_zero_point_in_integers(arithmetic_engine):
    src, old = np.float32([0.125, -1, 0]), np.int32([1_700_000_050, 1_699_999_999, 1_700_000_001])
    options = {"dst_dtype": "s32", "post_ops": [post_ops.Sum(3, 1_700_000_001)]}
    primitive = lz.Binary(arithmetic_engine, desc_of(src), desc_of(src), "add", **options)
    result = run(primitive, {"src0": src, "src1": src, "dst": old})["dst"]
    assert_exact(result, lambda x, y: 2 * x + 3 * (y - 1_700_000_001), src, old)


def test_whole_scales_of_a_reorder(engine):
    src, zero = edge_grid("s32", "s32")
    scales = np.resize(np.float32([1, -3, 0, 2**-40, 1]), src.shape)
    arrays = {"src_scales": scales, "dst_scales": np.float32([1]), "dst_zero_points": zero}
    options = {name: desc_of(array) for name, array in arrays.items()}
    reorder = lz.Reorder(engine, desc_of(src), desc_of(src), **options)
    result = run(reorder, {"src": src, **arrays})["dst"]
    assert_exact(result, lambda x, scale, z: x * Fraction(scale) + z, src, scales, zero)


@pytest.mark.parametrize("layout", ["ab", "ba"])
def test_s32_rounds_once_to_bf16(engine, layout):
    ties = (np.arange(128, 256) << 23) + 2**22
    src = np.int32([sign * (ties + n) for sign in (1, -1) for n in (-65, -1, 0, 1, 65)] * 8)
    wanted = [round(Fraction(n, 2**23)) * 2**23 for n in src.ravel().tolist()]
    desc, dst = desc_of(src), lz.MemoryDesc(src.shape, "bf16", layout)
    for primitive, arrays in [
        (lz.Reorder(engine, desc, dst), {"src": src}),
        (lz.Sum(engine, [desc], dst=dst), {"srcs": [src]}),
        (lz.Binary(engine, desc, desc, "max", dst=dst), {"src0": src, "src1": src}),
    ]:
        assert np.float64(run(primitive, arrays)["dst"]).ravel().tolist() == wanted


_REDUCTIONS = {
    "sum": sum,
    "mean": lambda row: Fraction(sum(row), len(row)),
    "max": max,
    "min": min,
    "mul": lambda row: math.prod(row[:99]) * math.prod(set(row[99:])),
}


@pytest.mark.parametrize(
    ("dtype", "layout", "length"),
    leading(
        8,
        [
            ("s32", "ab", 70_002),
            ("s32", "ba", 402),
            ("s8", "ba", 140_002),
            ("u8", "ab", 70_002),
            ("s32", "ab", 2),
        ],
    ),
)
@pytest.mark.parametrize("algorithm", _REDUCTIONS)
def test_reductions(engine, algorithm, dtype, layout, length):
    edges, rng = edge_values(dtype), np.random.default_rng(0)
    rows = np.concatenate([edges[:, None].repeat(length, 1), rng.choice(edges, (19, length))])
    rows[::2, 1::2] ^= 1
    if algorithm == "mul":
        rows[:, 3:] = 1
        rows[::3, -1] = 0
    primitive = lz.Reduction(engine, lz.MemoryDesc(rows.shape, dtype, layout), algorithm, axes=1)
    assert_exact(run(primitive, {"src": rows})["dst"], _REDUCTIONS[algorithm], rows)


def test_a_mean_rounds_once_through_a_relu(arithmetic_engine):
    rows = np.stack(edge_grid("s32", "s32"), 1)
    chain = [post_ops.Eltwise("relu")]
    primitive = lz.Reduction(arithmetic_engine, desc_of(rows), "mean", axes=1, post_ops=chain)
    assert_exact(run(primitive, {"src": rows})["dst"], lambda r: max(Fraction(sum(r), 2), 0), rows)


def _quotient_through(engine, kind, chain, rows, **arrays):
    """The mean of each row of three, or its first over its last, and the result after `chain`."""
    if kind == "div":
        arrays |= {"src0": rows[:, :1, None].copy(), "src1": rows[:, 2:, None].copy()}
        desc = desc_of(arrays["src0"])
        primitive = lz.Binary(engine, desc, desc, "div", post_ops=chain)
        return [_divide(a, b) for a, _, b in rows.tolist()], run(primitive, arrays)["dst"]
    src = rows[:, None]
    if kind == "mean":
        primitive = lz.Reduction(engine, desc_of(src), "mean", axes=2, post_ops=chain)
    else:
        window = {"kernel": 5, "padding": 1, "post_ops": chain}
        primitive = lz.PoolingForward(engine, desc_of(src), "avg_exclude_padding", **window)
    means = [Fraction(sum(row), 3) for row in rows.tolist()]
    return means, run(primitive, {"src": src, **arrays})["dst"]


each_quotient = pytest.mark.parametrize("kind", ["mean", "pooling", "div"])


@pytest.mark.quick(1)
@each_quotient
@pytest.mark.parametrize("algorithm", leading(4, ["sub", "mul", "div", "gt", "add", "min", "eq"]))
def test_a_quotient_rounds_once_through_a_binary(arithmetic_engine, kind, algorithm):
    *columns, other = edge_grid(*["s32"] * 4)
    columns[2] = np.where(columns[2], columns[2], np.int32(-2))
    chain = [post_ops.Binary(algorithm, dense((other.size, 1, 1), dtype="s32"))]
    quotients, result = _quotient_through(
        arithmetic_engine, kind, chain, np.stack(columns, 1), post_op_0=other[:, None, None]
    )
    assert_exact(result, _OPERATIONS[algorithm], np.array(quotients), other)


@each_quotient
@pytest.mark.parametrize(
    ("steps", "function"),
    [
        ([("linear", 2, -2_000_000_001), ("abs",)], lambda x: abs(2 * x - 2_000_000_001)),
        ([("round",), ("linear", -1, 7)], lambda x: 7 - round(x)),
        (
            [("linear", 1, -1_700_000_000), ("relu",), ("linear", 0.25)],
            lambda x: max(x - 1_700_000_000, 0) / 4,
        ),
        ([("clip", 0, 50), ("clip", 0.5, 1000), ("relu",)], lambda x: min(max(x, 0.5), 50)),
    ],
)
def test_a_quotient_goes_through_a_chain_unrounded(engine, kind, steps, function):
    rows = np.int32([[1_700_000_050] * 3, [1_700_000_051, 0, 1], [100, -28, 4], [-9, 1, -2]])
    chain = [post_ops.Eltwise(*step) for step in steps]
    quotients, result = _quotient_through(engine, kind, chain, rows)
    assert_exact(result, function, np.array(quotients))


def test_a_division_by_zero_stays_infinite_or_nan(arithmetic_engine):
    rows = np.int32([[1, 0, 0], [-1, 0, 0], [0, 0, 0], [6, 0, 2]])
    chain = [post_ops.Eltwise("linear", -1, 5), post_ops.Eltwise("clip", -9, 9)]
    _, result = _quotient_through(arithmetic_engine, "div", chain, rows)
    assert result.ravel().tolist() == [-9, 9, 0, 2]
