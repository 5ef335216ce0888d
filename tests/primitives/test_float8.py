"""The 8-bit floats in Reorder, against the formats' definitions, and who refuses small types."""

import inspect
import itertools

import ml_dtypes
import numpy as np
import pytest

import dnnl_lz as lz
from dnnl_lz import MemoryDesc
from dnnl_lz._reference.estimate import store
from dnnl_lz.primitives._products import PackingPrimitive

from .checks import check_reorder
from .harness import desc_of, run
from .strategies import DENSE_LAYOUTS, TYPES, dense
from .test_refusals import VALID

FLOAT8 = ["e4m3", "e5m2"]
SMALL = [*FLOAT8, "s4", "u4"]
CODES = np.arange(256, dtype=np.uint8)


def dtype_of(name):
    return MemoryDesc((), name).dtype


def magnitudes(name):
    """By code, up to the one that takes all that is larger: 448, or e5m2's infinity as 2**16."""
    fraction, bias, last = (3, 7, 0x7E) if name == "e4m3" else (2, 15, 0x7C)
    exponent, digits = np.divmod(np.arange(last + 1), 2**fraction)
    return ((exponent > 0) + digits / 2**fraction) * 2.0 ** (np.maximum(exponent, 1) - bias)


def decode(codes, name):
    table = np.full(128, np.nan)
    table[: len(magnitudes(name))] = magnitudes(name)
    table[table == 2**16] = np.inf
    return np.where(codes < 128, 1, -1) * table[codes % 128]


def encode(values, name):
    """The code of the nearest value, or the even one of two."""
    table, size = magnitudes(name), abs(values.astype(np.float64))
    middles = (table[:-1] + table[1:]) / 2
    down, up = (np.searchsorted(middles, size, side) for side in ("left", "right"))
    codes = np.where(np.isnan(size), 127, np.where(down % 2, up, down))
    return codes + 128 * np.signbit(values)


def convert(engine, src, name):
    return run(lz.Reorder(engine, desc_of(src), MemoryDesc(src.shape, name)), {"src": src})["dst"]


def assert_same(values, expected):
    np.testing.assert_array_equal(values, expected)
    is_number = ~np.isnan(expected)
    np.testing.assert_array_equal(np.signbit(values[is_number]), np.signbit(expected[is_number]))


def assert_encodes(result, values, name):
    assert_same(decode(result.view(np.uint8), name), decode(encode(values, name), name))


@pytest.mark.parametrize("name", FLOAT8)
@pytest.mark.parametrize("wide", ["f32", "f16", "bf16"])
def test_every_code_widens_exactly_and_comes_back(engine, name, wide):
    widened = convert(engine, CODES.view(dtype_of(name)), wide)
    assert_same(widened.astype(np.float32), decode(CODES, name))
    assert_same(decode(convert(engine, widened, name).view(np.uint8), name), decode(CODES, name))


@pytest.mark.parametrize(("source", "target"), list(itertools.permutations(FLOAT8)))
def test_every_code_goes_to_the_other_format(engine, source, target):
    result = convert(engine, CODES.view(dtype_of(source)), target)
    assert_encodes(result, decode(CODES, source), target)


@pytest.mark.parametrize("name", FLOAT8)
def test_ties_subnormals_and_extremes(engine, name):
    """Each float32 with few significant bits, which includes every tie, and its two neighbours."""
    bits = np.arange(2**14, dtype=np.uint32) << 18
    src = np.concatenate([bits - 1, bits, bits + 1]).view(np.float32)
    with np.errstate(invalid="ignore"):
        assert_encodes(convert(engine, src, name), src, name)
        assert_encodes(store(src, dtype_of(name)), src, name)


@pytest.mark.quick
def test_e4m3_saturates_and_e5m2_overflows(engine):
    src = np.float32([1000, -1000, 61440, -np.inf, np.nan])
    for name, expected in [
        ("e4m3", [448, -448, 448, -448, np.nan]),
        ("e5m2", [1024, -1024, np.inf, -np.inf, np.nan]),
    ]:
        np.testing.assert_array_equal(convert(engine, src, name).astype(np.float32), expected)


@pytest.mark.parametrize("name", FLOAT8)
@pytest.mark.parametrize("other", TYPES)
def test_every_pair_of_types(engine, name, other):
    small, plain = MemoryDesc((256,), name), MemoryDesc((256,), other)
    check_reorder(engine, small, plain, given={"src": CODES.view(small.dtype)})
    check_reorder(engine, plain, small, offset=1)


@pytest.mark.parametrize(("source", "target"), list(itertools.permutations(DENSE_LAYOUTS, 2)))
@pytest.mark.parametrize("types", [("e4m3", "e5m2"), ("f32", "e4m3"), ("e5m2", "bf16")])
def test_layouts(engine, source, target, types):
    shape = (3, 21, 7, 9)
    check_reorder(engine, dense(shape, source, types[0]), dense(shape, target, types[1]))


@pytest.mark.parametrize("layout", ["nchw", "nhwc", "nChw16c"])
@pytest.mark.parametrize("name", FLOAT8)
def test_a_change_of_layout_keeps_every_bit(engine, name, layout):
    src = np.resize(CODES, (2, 21, 8, 8)).view(dtype_of(name))
    reorder = lz.Reorder(engine, desc_of(src), MemoryDesc(src.shape, name, layout))
    assert run(reorder, {"src": src})["dst"].tobytes() == src.tobytes()
    assert ("transpose" in reorder.implementation) == (layout != "nchw")


@pytest.mark.parametrize("post_ops", [[], [lz.post_ops.Sum(-0.5)]])
@pytest.mark.parametrize(
    ("source", "target"),
    [("f32", "e4m3"), ("e4m3", "e4m3"), ("e5m2", "e4m3"), ("s8", "e5m2"), ("e4m3", "s32")],
)
def test_scales_and_sums(engine, source, target, post_ops):
    shape = (3, 21, 5)
    options = {
        "src_scales": MemoryDesc((1,), "f32"),
        "dst_scales": MemoryDesc((1, 21, 1), "f32"),
        "src_zero_points": MemoryDesc((1,), "s32") if source == "s8" else None,
        "dst_zero_points": MemoryDesc((1,), "s32") if target == "s32" else None,
    }
    src = MemoryDesc(shape, source, strides=(250, 11, 2))
    check_reorder(engine, src, MemoryDesc(shape, target, "nCw8c"), post_ops=post_ops, **options)


@pytest.mark.parametrize("name", FLOAT8)
def test_a_sum_alone(engine, name):
    desc = MemoryDesc((1000,), name)
    check_reorder(engine, desc, desc, post_ops=[lz.post_ops.Sum()])


TARGET = lz.Target.named("x86_64", 2)


@pytest.mark.quick
@pytest.mark.parametrize("side", ["src", "dst"])
def test_floats_have_no_zero_points(side):
    desc, zero = MemoryDesc((4,), ml_dtypes.float8_e4m3fn), MemoryDesc((1,), "s32")
    with pytest.raises(ValueError, match=f"needs an integer {side}"):
        lz.Reorder(TARGET, desc, desc, **{f"{side}_zero_points": zero})


def with_type(kind, argument, name):
    """The valid options of `kind`, with the type `name` for `argument`. None if that has none."""
    options = dict(VALID[kind])
    annotation = inspect.signature(kind.__init__).parameters[argument].annotation
    if "DTypeLike" in annotation:
        return options | {argument: name}
    if "MemoryDesc" not in annotation:
        return None
    if argument == "srcs":
        return options | {"srcs": [options["srcs"][0], MemoryDesc(options["srcs"][1].shape, name)]}
    if argument == "src2":
        options["algorithm"] = "select"
    model = options.get(argument) or kind(TARGET, **VALID[kind]).outputs["dst"]
    if kind is lz.ResamplingForward and argument == "dst":
        del options["size"]
    return options | {argument: MemoryDesc(model.shape, name)}


@pytest.mark.quick
@pytest.mark.parametrize("name", [*SMALL, "s64", "bool"])
@pytest.mark.parametrize("kind", [k for k in VALID if not issubclass(k, PackingPrimitive)])
def test_other_primitives_refuse_small_types(kind, name):
    refused = []
    for argument in list(inspect.signature(kind.__init__).parameters)[2:]:
        is_taken = kind is lz.Reorder and argument in ("src", "dst") and name in FLOAT8
        if not is_taken and (options := with_type(kind, argument, name)):
            with pytest.raises(TypeError, match=f"^{argument}.* must .*got {dtype_of(name)}"):
                kind(TARGET, **options)
            refused.append(argument)
    assert refused


@pytest.mark.quick
@pytest.mark.parametrize("name", [*SMALL, "s64", "bool"])
def test_post_ops_refuse_small_types(name):
    with pytest.raises(TypeError, match=f"src1 must have type .*; got {dtype_of(name)}"):
        lz.post_ops.Binary("add", MemoryDesc((1,), name))
