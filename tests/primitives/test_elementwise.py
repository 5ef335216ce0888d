import re

import numpy as np
import pytest

import dnnl_lz as lz
from dnnl_lz import MemoryDesc, dtypes
from dnnl_lz.primitives.elementwise import _ARITIES, _BITWISE

from .checks import check_elementwise
from .harness import all_pairs, any_bits, desc_of, generator, run, sweep
from .strategies import FLOATS, dense, leading
from .strided_problems import (
    INTEGERS,
    TYPES,
    extremes,
    pick,
    random_desc,
    random_shape,
    rng,
    seeds,
)

__all__ = ["rng"]

FUNCTIONS = ("sin", "cos", "erf", "expm1", "log1p")
UNARY = [name for name, arity in _ARITIES.items() if arity == 1]
BINARY = [name for name, arity in _ARITIES.items() if arity == 2]


def check(engine, algorithm, *arrays, **options):
    """The result for `arrays`, once it has been compared with the reference."""
    given = {f"src{n}": array for n, array in enumerate(arrays)}
    srcs = [desc_of(array) for array in arrays]
    return check_elementwise(engine, srcs, algorithm, given=given, **options).results["dst"]


def pairs_of(values):
    return [grid.ravel() for grid in np.meshgrid(values, values)]


@seeds(40)
def test_random_problems(engine, rng):
    shape, dtype = random_shape(rng), pick(rng, *TYPES)
    algorithm = pick(rng, "cast", "cast", "neg", "add", "mul", "mod", "max", "le", "select")
    types = [dtype, dtype, pick(rng, "bool", *TYPES)][: _ARITIES[algorithm]]
    shapes = [[pick(rng, n, n, n, 1) for n in shape] for _ in types]
    srcs = [random_desc(rng, own, kind) for own, kind in zip(shapes, types, strict=True)]
    result = pick(rng, dtype, pick(rng, *TYPES))
    dst = random_desc(rng, np.broadcast_shapes(*shapes), result, written=True)
    check_elementwise(engine, srcs, algorithm, dst=dst, offset=pick(rng, 0, 0, 1))


@pytest.mark.parametrize("algorithm", [name for name in UNARY if name not in _BITWISE])
def test_functions_of_floats(arithmetic_engine, algorithm):
    check(arithmetic_engine, algorithm, sweep())


@pytest.mark.parametrize("algorithm", [name for name in BINARY if name not in _BITWISE])
def test_pairs_of_floats(arithmetic_engine, algorithm):
    check(arithmetic_engine, algorithm, *all_pairs())


@pytest.mark.parametrize("algorithm", ["sin", "cos"])
def test_angles_of_any_size(engine, algorithm):
    """Near a multiple of a quarter turn, all depends on the last digits of pi."""
    turns = np.concatenate([np.arange(90_000), np.geomspace(9e4, 1e9, 5000).round()])
    angles = np.float32([*turns * np.pi / 2, *np.geomspace(1e-30, 3e38, 20_000), np.inf, np.nan])
    result = check(engine, algorithm, np.concatenate([angles, -angles]))
    with np.errstate(invalid="ignore"):
        expected = getattr(np, algorithm)(np.float64(angles))
    np.testing.assert_allclose(result[: len(angles)], expected, rtol=3e-7)


@pytest.mark.parametrize("algorithm", ["fmod", "mod"])
def test_remainders_of_floats_are_exact(engine, algorithm):
    random = generator(algorithm)
    a, b = np.float32(random.normal(size=(2, 5000)) * 10 ** random.uniform(-25, 35, (2, 5000)))
    a[:2], b[:2] = (-6, 6), (3, -3)
    expected = getattr(np, algorithm)(a, b)
    assert check(engine, algorithm, a, b).tobytes() == expected.tobytes()


def test_floor_division_is_not_the_floor_of_a_rounded_quotient(arithmetic_engine):
    a, b = np.float32([1, -1, 0.5]), np.float32([0.1, 0.1, 0.1])
    assert check(arithmetic_engine, "floor_div", a, b).tolist() == [9, -10, 4]


@pytest.mark.parametrize("dtype", leading(2, reversed(INTEGERS)))
@pytest.mark.parametrize("algorithm", [name for name in _ARITIES if name not in FUNCTIONS])
def test_integers_at_their_limits(arithmetic_engine, algorithm, dtype):
    a, b = pairs_of(extremes(dtypes.as_dtype(dtype, among=dtypes.STORABLE_NAMES)))
    check(arithmetic_engine, algorithm, *[a, b, b][: _ARITIES[algorithm]])


@pytest.mark.quick
def test_integers_wrap_and_division_does_not_trap(engine):
    least = np.iinfo(np.int64).min
    a, b = np.int64([[least, 5, -7, 7, 2**62 + 1] * 5, [-1, 0, 2, -2, 1] * 5])
    assert check(engine, "div", a, b).tolist() == [least, 0, -3, -3, 2**62 + 1] * 5


@pytest.mark.parametrize(
    ("algorithm", "function"),
    [
        ("not", np.logical_not),
        ("and", np.logical_and),
        ("or", np.logical_or),
        ("xor", np.logical_xor),
        ("add", np.add),
        ("eq", np.equal),
        ("lt", np.less),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_any_byte_but_0_is_true(arithmetic_engine, algorithm, function):
    codes = pairs_of(np.uint8([0, 1, 2, 128, 255]))[: _ARITIES[algorithm]]
    srcs = [arithmetic_engine.from_numpy(x).view(MemoryDesc(x.shape, "bool")) for x in codes]
    primitive = lz.Elementwise(arithmetic_engine, [src.desc for src in srcs], algorithm)
    result = primitive(**dict(zip(primitive.inputs, srcs, strict=True))).dst.numpy()
    assert result.tobytes() == function(*(x != 0 for x in codes)).tobytes()


@pytest.mark.parametrize(
    ("source", "result"),
    leading(24, generator().permutation([(a, b) for a in TYPES for b in TYPES]).tolist()),
)
def test_casts(arithmetic_engine, source, result):
    dtype = dtypes.as_dtype(source, among=dtypes.STORABLE_NAMES)
    with np.errstate(all="ignore"):
        floats = np.float32([*sweep(), 2**31, -(2**31), 2**63, -(2**63), 3e38]).astype(dtype)
    check(
        arithmetic_engine,
        "cast",
        extremes(dtype) if source in INTEGERS else floats,
        dst_dtype=result,
    )


def test_a_cast_truncates_and_saturates(engine):
    src = np.float32([2.9, -2.9, np.nan, 1e19, -np.inf, 2**40])
    expected = [2, -2, 0, 2**63 - 1, -(2**63), 2**40]
    assert check(engine, "cast", src, dst_dtype="s64").tolist() == expected


@pytest.mark.parametrize("layout", ["plain", "last"])
@pytest.mark.parametrize("dtype", leading(3, ["f16", "s64", "f32", "bf16", "s8", "s32"]))
def test_a_copy_keeps_every_bit(engine, dtype, layout):
    desc = dense((3, 32, 50), dtype=dtype)
    src = any_bits(generator(desc), desc)
    if dtype in ("f16", "bf16") and layout == "last":
        src = np.where(np.isnan(src.astype(np.float32)), np.ones_like(src), src)
    copy = lz.Elementwise(engine, [desc], "cast", dst=dense(desc.shape, layout, dtype))
    assert run(copy, {"src0": src})["dst"].tobytes() == src.tobytes()
    assert ("transpose" in copy.implementation) == (layout == "last" and dtype != "s64")


@pytest.mark.parametrize(
    ("base", "exponent", "dst_dtype", "expected"),
    [
        (
            np.int64([3, 4, 27, 2, -1]),
            np.float32([39, 0.5, 0.5, -1, -3]),
            None,
            [3**39, 2, 5, 0, -1],
        ),
        (np.int32([4, 2]), np.float32([0.5, -1]), "f16", [2, 0.5]),
        (np.float16([-2, 0.5]), np.int64([3, -2]), None, [-8, 4]),
        (np.int32([3, -1, 0]), np.int64([21, -5, 0]), None, [3**21 - 2**33, -1, 1]),
    ],
    ids=["of integers", "to floats", "of floats", "wrapping"],
)
def test_an_exponent_of_another_type(arithmetic_engine, base, exponent, dst_dtype, expected):
    result = check(arithmetic_engine, "pow", base, exponent, dst_dtype=dst_dtype)
    assert result.tolist() == expected


@pytest.mark.parametrize("dtype", leading(2, ["s64", *FLOATS]))
def test_a_mask_selects_in_place(engine, dtype):
    srcs = [dense((3, 5, 67), dtype=dtype), dense((1, 1, 1), dtype=dtype)]
    check_elementwise(engine, [*srcs, dense((3, 1, 67), dtype="bool")], "select", overwrite="src0")


@pytest.mark.parametrize("shape", [(), (0, 3)], ids=str)
def test_scalars_and_empty_tensors(engine, shape):
    srcs = [dense(shape, dtype="s64")] * 2
    assert check_elementwise(engine, srcs, "sub").results["dst"].shape == shape


@pytest.mark.quick
def test_the_default_result():
    target, src = lz.Target.named("xe", 1), MemoryDesc((2, 3, 4), "s64", "nwc")
    results = {
        name: lz.Elementwise(target, [src] * arity, name).outputs["dst"]
        for name, arity in _ARITIES.items()
    }
    predicates = {"is_nan", "is_inf", "eq", "ne", "lt", "le", "gt", "ge"}
    for name, dst in results.items():
        assert dst == MemoryDesc(src.shape, "bool" if name in predicates else "s64", "nwc")


FLOAT, LONG = MemoryDesc((2, 8), "f32"), MemoryDesc((2, 8), "s64")


@pytest.mark.quick
@pytest.mark.parametrize(
    ("srcs", "algorithm", "options", "error", "message"),
    [
        ([FLOAT], "tan", {}, ValueError, "got 'tan'"),
        (FLOAT, "neg", {}, TypeError, "srcs must be a sequence of MemoryDesc"),
        ([FLOAT], "add", {}, ValueError, "srcs must hold 2 for 'add'; got 1"),
        ([FLOAT, LONG], "add", {}, TypeError, "the type of srcs[0], float32; got int64"),
        ([FLOAT], "not", {}, TypeError, "must hold integers or bool for 'not'; got float32"),
        ([FLOAT, dense((7,))], "add", {}, ValueError, "do not broadcast"),
        ([dense((2, 8), dtype="e4m3")], "neg", {}, TypeError, "srcs[0] must have type"),
        ([dense((2, 8), "blocked")], "neg", {}, ValueError, "srcs[0] must not have a blocked"),
        ([FLOAT], "neg", {"dst": dense((2, 8), "blocked")}, ValueError, "dst must not have a"),
        ([FLOAT], "neg", {"dst": dense((8, 2))}, ValueError, "dst must have shape (2, 8)"),
        ([FLOAT], "cast", {"dst_dtype": "s4"}, TypeError, "dst_dtype must be one of"),
    ],
)
def test_bad_options(srcs, algorithm, options, error, message):
    with pytest.raises(error, match=re.escape(message)):
        lz.Elementwise(lz.Target.named("xe", 1), srcs, algorithm, **options)
