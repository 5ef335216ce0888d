import ml_dtypes
import numpy as np
import pytest

import dnnl_lz as lz
from dnnl_lz._reference.post_ops import ARITHMETIC, COMPARISONS

from . import problems, strategies
from .checks import check_binary
from .harness import all_pairs, desc_of
from .strategies import DENSE_LAYOUTS, dense, leading

SHAPE = (3, 37, 9, 20)


def compute(engine, algorithm, *arrays, **options):
    given = dict(zip(("src0", "src1", "src2"), arrays, strict=False))
    descs = {name: desc_of(array) for name, array in given.items()}
    return check_binary(engine, **descs, algorithm=algorithm, given=given, **options).results["dst"]


@strategies.examples(
    8,
    strategies.combined(
        problems.fused_binary_problems(), offset=strategies.offsets("src0", "src1", "dst")
    ),
)
def test_random_problems(engine, problem):
    check_binary(engine, **problem)


@pytest.mark.parametrize("algorithm", [*ARITHMETIC, *COMPARISONS])
def test_each_operation_on_all_pairs(arithmetic_engine, algorithm):
    compute(arithmetic_engine, algorithm, *all_pairs())


_BROADCASTS = [(1, 37, 1, 1), (3, 1, 9, 20), (3, 37, 1, 1), (1, 1, 1, 20), (3, 1, 1, 20), (1,) * 4]


@pytest.mark.parametrize(
    ("shape", "layout"), leading(4, [(s, x) for s in _BROADCASTS for x in DENSE_LAYOUTS]), ids=str
)
def test_broadcasts_of_layers(engine, shape, layout):
    """0 / 0 is NaN, which block padding must not show."""
    check_binary(engine, dense(SHAPE, layout), dense(shape, layout), "div", overwrite="src0")


def test_the_first_source_broadcasts_and_the_second_is_overwritten(engine):
    first, second = dense((1, 37, 1, 1), dtype="bf16"), dense(SHAPE, "last", "bf16")
    assert check_binary(engine, first, second, "sub", overwrite="src1").descs["dst"] == second


def test_both_sources_broadcast(arithmetic_engine):
    result = compute(arithmetic_engine, "sub", np.float32([[10], [20]]), np.int8([[1, 2, 3]]))
    assert result.tolist() == [[9, 8, 7], [19, 18, 17]]


def test_one_tensor_as_both_sources_and_the_output(engine):
    values = all_pairs()[0]
    tensor = engine.from_numpy(values)
    lz.Binary(engine, tensor.desc, tensor.desc, "mul")(src0=tensor, src1=tensor, dst=tensor)
    np.testing.assert_array_equal(tensor.numpy(), values * values)


def test_select_leaves_no_trace_of_the_other_source(arithmetic_engine):
    first, second = np.float32([1, 2, np.nan, np.inf, 5]), np.float32([np.nan, np.inf, 3, 4, 0])
    condition = np.float32([0.5, -1, 0, -0.0, np.nan])
    assert compute(arithmetic_engine, "select", first, second, condition).tolist() == [
        1,
        2,
        3,
        4,
        5,
    ]


def test_integer_division_rounds_to_even_and_saturates(arithmetic_engine):
    result = compute(
        arithmetic_engine, "div", np.int8([9, 1, -1, 0, -128, 8]), np.int8([4, 0, 0, 0, -1, 3])
    )
    assert result.tolist() == [2, 127, -128, 0, 127, 3]


def test_scalars(arithmetic_engine):
    assert compute(arithmetic_engine, "max", np.array(2, np.float32), np.array(3, np.uint8)) == 3


def test_an_extent_of_one_broadcasts_to_none(engine):
    assert check_binary(engine, dense((1, 3)), dense((0, 1)), "add").results["dst"].shape == (0, 3)


def test_sources_of_different_ranks_broadcast_as_in_numpy(scheduled_engine):
    rng = np.random.default_rng(0)
    a, b = (rng.standard_normal(shape, np.float32) for shape in [(5, 1), (3, 1, 20)])
    src0, src1 = map(scheduled_engine.from_numpy, (a, b))
    for primitive in (
        lz.Binary(scheduled_engine, src0.desc, src1.desc, "sub"),
        lz.Elementwise(scheduled_engine, [src0.desc, src1.desc], "sub"),
    ):
        assert np.array_equal(primitive(src0=src0, src1=src1).dst.numpy(), a - b)


@pytest.mark.quick(4)
@pytest.mark.parametrize(
    ("src0", "algorithm", "src1", "expected"),
    [
        (np.float16([1, 2]), "mul", 2.5, np.float16([2.5, 5])),
        (1, "div", np.float16([2, 4]), np.float16([0.5, 0.25])),
        (np.int8([1, 126]), "add", 3, np.int8([4, 127])),
        (np.uint8([1, 255]), "add", -300, np.int32([-299, -45])),
        (np.int8([1, 2]), "mul", 0.5, np.float32([0.5, 1])),
        (np.int32([1, 2]), "add", 2**30 + 1, np.int32([2**30 + 2, 2**30 + 3])),
        (np.int32([2**24, 2**24 + 1]), "eq", 2.0**24, np.int32([1, 0])),
        (np.float16([0.1, 0.2]), "eq", 0.1, np.float16([1, 0])),
        (np.int8([1, 2]), "mul", ml_dtypes.bfloat16(0.5), np.float32([0.5, 1])),
        (np.float16([1, 2]), "add", np.True_, np.float16([2, 3])),
        (np.float16([1e-3, 2e-3]), "mul", 1e6, np.float16([1000.5, 2001])),
    ],
    ids=str,
)
def test_a_source_may_be_a_number(engine, src0, algorithm, src1, expected):
    given = {"src0": src0, "src1": src1}
    tensors = {name: engine.from_numpy(value) for name, value in given.items() if np.ndim(value)}
    given |= {name: tensor.desc for name, tensor in tensors.items()}
    result = lz.Binary(engine, **given, algorithm=algorithm)(**tensors).dst.numpy()
    assert (result.dtype, result.tolist()) == (expected.dtype, expected.tolist())
