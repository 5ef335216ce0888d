"""Default parameters give the named function, and default result types lose nothing."""

import math

import numpy as np
import pytest

import dnnl_lz as lz
from dnnl_lz import post_ops

from .harness import desc_of, run
from .strategies import dense

pytestmark = pytest.mark.quick


@pytest.mark.parametrize(
    ("algorithm", "expected"),
    [
        ("linear", [-1, 2]),
        ("hardsigmoid", [1 / 3, 5 / 6]),
        ("hardswish", [-1 / 3, 5 / 3]),
        ("swish", [-1 / (1 + math.e), 2 / (1 + math.e**-2)]),
        ("elu", [math.expm1(-1), 2]),
        ("elu_use_dst_for_bwd", [math.expm1(-1), 2]),
        ("soft_relu", [math.log1p(1 / math.e), math.log1p(math.e**2)]),
        ("relu", [0, 2]),
    ],
)
def test_customary_parameters(arithmetic_engine, algorithm, expected):
    src = np.float32([-1, 2])
    result = run(lz.EltwiseForward(arithmetic_engine, desc_of(src), algorithm), {"src": src})["dst"]
    assert result.tolist() == pytest.approx(expected, rel=1e-6)


def test_post_ops_have_the_same_defaults():
    assert post_ops.Eltwise("hardswish") == post_ops.Eltwise("hardswish", 1 / 6, 0.5)
    assert post_ops.Eltwise("pow", beta=3) == post_ops.Eltwise("pow", 1, 3)


@pytest.mark.parametrize(
    ("algorithm", "options", "message"),
    [("clip", {}, "bounds"), ("clip_v2", {"beta": 6}, "bounds"), ("pow", {"alpha": 2}, "exponent")],
)
def test_parameters_without_a_customary_value_are_demanded(algorithm, options, message):
    with pytest.raises(ValueError, match=message):
        post_ops.Eltwise(algorithm, **options)


@pytest.mark.parametrize(
    ("first", "second", "of_arithmetic", "of_concat"),
    [
        ("u8", "u8", "u8", "u8"),
        ("u8", "s8", "s32", "s32"),
        ("s8", "s32", "s32", "s32"),
        ("s32", "u8", "s32", "s32"),
        ("u8", "f32", "f32", "f32"),
        ("s8", "bf16", "bf16", "bf16"),
        ("s32", "f16", "f32", "f32"),
        ("f16", "f32", "f16", "f32"),
        ("bf16", "f16", "bf16", "f32"),
        ("f16", "u8", "f16", "f16"),
    ],
)
def test_mixed_types(arithmetic_engine, first, second, of_arithmetic, of_concat):
    srcs = [dense((4,), dtype=first), dense((4,), dtype=second)]
    primitives = {
        lz.Binary(arithmetic_engine, *srcs, "add"): of_arithmetic,
        lz.Sum(arithmetic_engine, srcs): of_arithmetic,
        lz.Concat(arithmetic_engine, srcs, 0): of_concat,
    }
    for primitive, dtype in primitives.items():
        assert primitive.outputs["dst"].dtype == lz.dtypes.as_dtype(dtype)


@pytest.mark.parametrize(
    ("algorithm", "dtype"), [("sum", "s32"), ("mul", "s32"), ("mean", "u8"), ("max", "u8")]
)
def test_reductions_of_bytes(arithmetic_engine, algorithm, dtype):
    primitive = lz.Reduction(arithmetic_engine, dense((4,), dtype="u8"), algorithm)
    assert primitive.outputs["dst"].dtype == lz.dtypes.as_dtype(dtype)


def test_a_float_post_op_requantizes(arithmetic_engine):
    src, scale = np.uint8([200]), np.float32([0.25])
    chain = [post_ops.Binary("mul", desc_of(scale))]
    add = lz.Binary(arithmetic_engine, desc_of(src), desc_of(src), "add", post_ops=chain)
    result = run(add, {"src0": src, "src1": src, "post_op_0": scale})["dst"]
    assert (result.dtype, result.tolist()) == (np.uint8, [100])
