import itertools

import ml_dtypes
import numpy as np
import pytest

import dnnl_lz as lz
from dnnl_lz import MemoryDesc

from . import problems, strategies
from .checks import check_reorder
from .harness import desc_of
from .strategies import DENSE_LAYOUTS, TYPES, dense


def convert(engine, src, dtype):
    dst = MemoryDesc(src.shape, dtype)
    return check_reorder(engine, desc_of(src), dst, given={"src": src}).results["dst"]


@strategies.examples(
    24, strategies.combined(problems.reorder_problems(), offset=strategies.offsets("src", "dst"))
)
def test_random_problems(engine, problem):
    check_reorder(engine, **problem)


@strategies.examples(
    16, strategies.combined(problems.quantizing_problems(), offset=strategies.offsets("src"))
)
def test_random_quantization(engine, problem):
    check_reorder(engine, **problem)


@pytest.mark.parametrize(("source", "target"), list(itertools.product(DENSE_LAYOUTS, repeat=2)))
@pytest.mark.parametrize("dtype", ["f32", "bf16"])
def test_layer_sizes(engine, dtype, source, target):
    for shape in [(2, 64, 28, 28), (3, 67, 7, 7), (2, 3, 101, 150), (2, 520, 2, 4)]:
        check_reorder(engine, dense(shape, source, dtype), dense(shape, target, dtype))


def test_between_block_sizes(engine):
    descs = [MemoryDesc((2, 21, 5, 3), "f32", name) for name in ("nChw8c", "nChw16c")]
    for src, dst in itertools.permutations(descs):
        check_reorder(engine, src, dst)


@pytest.mark.parametrize("dtype", ["f16", "bf16"])
def test_every_half_value_widens_exactly(engine, dtype):
    convert(engine, np.arange(2**16, dtype=np.uint16).view(dense((), dtype=dtype).dtype), "f32")


@pytest.mark.parametrize("dtype", TYPES[1:])
def test_ties_and_extremes_of_float32(engine, dtype):
    """Each value with few significant bits, which includes every tie, and its two neighbours."""
    bits = np.arange(2**20, dtype=np.uint32) << 12
    src = np.concatenate([bits - 1, bits, bits + 1]).view(np.float32)
    convert(engine, np.where(np.isnan(src), np.float32(np.nan), src), dtype)


def test_a_nan_with_only_low_bits_stays_a_nan_in_bfloat16(engine):
    src = np.tile(np.uint32([0x7F800001, 0x7FFFFFFF, 0xFF800001]), 23).view(np.float32)
    assert np.isnan(convert(engine, src, ml_dtypes.bfloat16).astype(np.float32)).all()


@pytest.mark.parametrize("dtype", ["f32", "bf16", "s32"])
def test_a_change_of_layout_is_exact(engine, dtype):
    """Random bits, so denormals and integers past 2**24 too. Only a NaN's payload may change."""
    src, dst = dense((2, 19, 5, 8), "plain", dtype), dense((2, 19, 5, 8), "last", dtype)
    array = np.random.default_rng(0).integers(0, 255, src.nbytes, np.uint8).view(src.dtype)
    check_reorder(engine, src, dst, given={"src": array.reshape(src.shape)})


def test_a_zero_point_stays_out_of_block_padding(engine):
    shape, one = (2, 5, 3, 4), MemoryDesc((1,), "s32")
    scales = MemoryDesc((1, 5, 1, 1), "f32")
    dst = dense(shape, "blocked", "u8")
    given = {"dst_zero_points": np.int32([128])}
    check_reorder(engine, dense(shape), dst, dst_scales=scales, dst_zero_points=one, given=given)


def test_every_option_at_once(engine):
    shape = (4, 6, 33)
    check_reorder(
        engine,
        dense(shape, "last", "u8"),
        dense(shape, "plain", "s8"),
        src_scales=MemoryDesc((1, 6, 1), "f32"),
        dst_scales=MemoryDesc((4, 1, 33), "f32"),
        src_zero_points=MemoryDesc((1,), "s32"),
        dst_zero_points=MemoryDesc((1, 1, 33), "s32"),
        post_ops=[lz.post_ops.Sum(0.5)],
        values=lambda rng, count, _: rng.integers(0, 40, count),
    )


def test_empty(engine):
    trial = check_reorder(engine, dense((2, 0, 3)), dense((2, 0, 3), "blocked", "s8"))
    assert trial.results["dst"].shape == (2, 0, 3)


def test_worked_examples_of_stores(engine):
    assert convert(engine, np.float32([0.5, 1.5, 2.5, -2.5, 300]), "s8").tolist() == [
        0,
        2,
        2,
        -2,
        127,
    ]
    assert convert(engine, np.float32([70000]), "f16").tolist() == [np.inf]
    specials = np.float32([3e9, -3e9, np.nan])
    assert convert(engine, specials, "s32").tolist() == [2**31 - 1, -(2**31), 0]
