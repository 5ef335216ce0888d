"""The ways of a CPU's matrix loops that only some sizes take."""

import os

import numpy as np
import pytest

import dnnl_lz as lz
from dnnl_lz import MemoryDesc, post_ops

from .checks import check_convolution, check_matmul
from .matrix_problems import matrix
from .strategies import dense
from .test_convolution import layer
from .test_matrix_use import before_a_hole


@pytest.fixture
def cpu(unit_engine):
    if unit_engine.schedule != "cpu":
        pytest.skip("only the CPU's schedule has these paths")
    return unit_engine


def assert_set(trial, name):
    assert any(f" {name}=" in str(step.primitive.plan) for step in trial.steps)


def assert_set_with_avx512(engine, trial, name):
    if engine.target.can_use("avx512") and not engine.target.can_use("amx"):
        assert_set(trial, name)


@pytest.mark.parametrize("types", ["f32 f32", "bf16 bf16", "u8 s8", "s8 s8"])
@pytest.mark.parametrize("packed", [False, True])
def test_rows_that_end_within_a_word_and_a_narrow_last_panel(cpu, types, packed):
    src_type, weights_type = types.split()
    for depth in (5, 102, 2051):
        src = MemoryDesc((13, depth), src_type, strides=(depth + 3, 1))
        trial = check_matmul(cpu, src, matrix(depth, 105, weights_type), packed=packed)
        assert_set_with_avx512(cpu, trial, "SPARE_VECTORS")


@pytest.mark.parametrize("rows", [5, 13, 40])
def test_few_strips_stream_one_panel_at_a_time(cpu, rows):
    trial = check_matmul(cpu, matrix(rows, 1100), matrix(1100, 200), packed=True)
    if rows > 8:
        assert_set(trial, "STREAMS_WEIGHTS")


@pytest.mark.parametrize("dst_type", ["bf16", "s8"])
def test_each_length_of_a_last_vector(cpu, dst_type):
    for columns in range(33, 48):
        dst = MemoryDesc((16, columns), dst_type, strides=(64, 1))
        src, weights = matrix(16, 12, "u8"), matrix(12, columns, "s8")
        scales = {"src_scales": matrix(16, 1), "weights_scales": matrix(1, columns)}
        check_matmul(cpu, src, weights, dst=dst, **scales)


@pytest.mark.parametrize("packed", [False, True])
def test_a_last_panel_with_a_vector_of_no_columns(cpu, packed):
    check_convolution(cpu, *layer((1, 12, 8, 6), 75, 3, "plain", "u8 s8"), packed=packed)
    check_matmul(cpu, matrix(9, 70, "u8"), matrix(70, 99, "s8", transposed=True), packed=packed)


def test_a_batch_of_tiny_matrices_shares_work_groups(cpu):
    count = 8 * cpu.target.compute_units + 3
    src, weights = MemoryDesc((count, 9, 7), "f32"), MemoryDesc((count, 7, 11), "f32")
    chain = [post_ops.Binary("add", MemoryDesc((count, 9, 11), "f32"))]
    (launch,) = check_matmul(cpu, src, weights, post_ops=chain).steps[0].primitive.plan.launches
    assert launch.groups[0] < count


@pytest.mark.parametrize(("dtype", "rows"), [("s4", 1), ("u4", 2), ("u4", 3)])
def test_four_bit_weights_in_whole_vectors_of_words(cpu, dtype, rows):
    options = {"weights_scales": matrix(3, 37)}
    if dtype == "u4":
        options["weights_zero_points"] = matrix(3, 37, "s32")
    weights = matrix(768, 37, dtype, transposed=True)
    assert_set(check_matmul(cpu, matrix(rows, 768), weights, **options), "WHOLE_NIBBLES")


@pytest.mark.parametrize("types", ["f32 f32", "bf16 bf16", "u8 s8"])
@pytest.mark.parametrize("channels", [1, 3, 18, 231])
def test_runs_of_any_length(cpu, types, channels):
    descs = layer((2, channels, 6, 7), 20, 5 if channels < 16 else 3, types=types)
    trial = check_convolution(cpu, *descs, padding=1, backward=types == "f32 f32")
    if types == "f32 f32" or cpu.target.can_use("avx512_bf16"):
        assert_set_with_avx512(cpu, trial, "ROW_ACCESS")


@pytest.mark.parametrize(("taps", "stride"), [(2, 2), (4, 1), (5, 2), (7, 1), (8, 1)])
def test_depthwise_taps_that_share_their_columns(cpu, taps, stride):
    src, weights = dense((2, 20, 9, 21), "last"), dense((20, 1, 3, taps), "last")
    options = {"groups": 20, "strides": stride, "padding": 1}
    trial = check_convolution(cpu, src, weights, backward=True, **options)
    if taps < 8:
        assert_set_with_avx512(cpu, trial, "ROW_TAPS")


def test_nothing_is_read_past_a_run_that_ends_within_a_word(cpu):
    if cpu.device.type != "cpu" or os.environ.get("DNNL_LZ_STRICT") == "1":
        pytest.skip("NumPy's memory is out of strict mode's reach")

    def ones(dtype, *shape):
        return cpu.from_dlpack(np.moveaxis(before_a_hole(np.ones(shape, dtype)), -1, 1))

    src, weights = ones("u1", 9, 7), ones("i1", 7, 20)
    assert (lz.MatMul(cpu, src.desc, weights.desc)(src=src, weights=weights).dst.numpy() == 7).all()
    src, weights = ones("u1", 2, 5, 6, 17), ones("i1", 20, 3, 3, 17)
    convolution = lz.ConvolutionForward(cpu, src.desc, weights.desc)
    assert (convolution(src=src, weights=weights).dst.numpy() == 9 * 17).all()
