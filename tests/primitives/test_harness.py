"""The checks that the other tests lean on do fail when they should."""

import ml_dtypes
import numpy as np
import pytest

from dnnl_lz import MemoryDesc, _reference as reference
from dnnl_lz._reference import Estimate, assert_within, reduction
from dnnl_lz._reference.estimate import store
from dnnl_lz._reference.tape import Tape

from .harness import GUARD_BYTES, Guarded

pytestmark = pytest.mark.quick

BLOCKED = MemoryDesc((2, 3), "f32", "nC4c")
GAPS = MemoryDesc((2, 3), "f32", strides=(4, 1))


@pytest.mark.parametrize(
    ("result", "expected"),
    [
        (np.float32([np.nan]), Estimate([1.0], 1e30)),
        (np.float32([1]), Estimate([np.nan], 1e30)),
        (np.float32([3e38]), Estimate([np.inf], np.inf)),
        (np.float32([1 + 2**-22]), Estimate([1.0], 2**-23)),
        (np.array([1], ml_dtypes.bfloat16), Estimate([1 + 0.6 * 2**-7], 1e-6)),
        (np.int8([3]), Estimate([2.5])),
        (np.int8([44]), Estimate([300.0], 1.0)),
        (np.float32([[1]]), Estimate([1.0])),
    ],
)
def test_wrong_results_fail(result, expected):
    with pytest.raises(AssertionError):
        assert_within(result, expected)


def test_one_serial_accumulator_is_not_accurate_enough():
    values = np.full(2**16, 0.1, np.float32)
    expected = reduction(values, "sum")["dst"]
    assert_within(values.sum(keepdims=True), expected)
    with pytest.raises(AssertionError):
        assert_within(values.cumsum()[-1:], expected)


def test_the_error_of_a_recurrent_product_is_estimated_alike_for_small_and_large_sums():
    a, b = np.random.default_rng(0).normal(size=(2, 200, 200)).astype(np.float32).astype(float)
    sums = np.zeros((200, 200), np.float32)
    for column, row in zip(a.T, b, strict=True):
        sums = (sums + np.outer(column, row)).astype(np.float32)
    sizes = Tape(lambda value, size: size).product(a, b)
    deviations, magnitudes = (sums - a @ b) / (2.0**-24 * sizes), abs(a @ b) / 200**0.5
    for chosen in (magnitudes < 0.5, magnitudes > 2.5):
        assert 0.7 < deviations[chosen].std() < 1


def test_shortcuts_that_cancel_are_not_accurate_enough():
    x = np.random.default_rng(0).normal(1000, 1, (8, 64)).astype(np.float32)
    variance = reference.layer_norm_forward(x)["variance"]
    assert_within(x.var(-1), variance)
    with pytest.raises(AssertionError):
        assert_within((x * x).mean(-1) - x.mean(-1) ** 2, variance)

    expected, largest = reference.softmax_forward(x, log=True)["dst"], x.max(-1, keepdims=True)
    log_total = np.log(np.exp(x - largest).sum(-1, keepdims=True))
    assert_within(x - largest - log_total, expected)
    with pytest.raises(AssertionError):
        assert_within(x - (largest + log_total), expected)


def test_the_gradients_of_the_two_gelus_are_told_apart():
    x = np.linspace(-4, 4, 100, dtype=np.float32)
    exact, approximate = (
        reference.eltwise_backward(np.ones_like(x), name, src=x)["diff_src"]
        for name in ("gelu_erf", "gelu_tanh")
    )
    for result, expected in [(exact, approximate), (approximate, exact)]:
        with pytest.raises(AssertionError):
            assert_within(np.float32(result.value), expected)


@pytest.mark.parametrize(
    ("desc", "element", "message"),
    [
        (GAPS, -1, "overwritten"),
        (GAPS, 3, "overwritten"),
        (GAPS, 7, "overwritten"),
        (BLOCKED, 3, "padding"),
    ],
)
def test_stray_writes_are_seen(engine, desc, element, message):
    tensors = [Guarded(engine, desc, np.ones(desc.shape)) for _ in range(2)]
    assert tensors[0].result("dst").tolist() == [[1] * 3] * 2
    for tensor in tensors:
        cell = tensor._allocation.view(MemoryDesc((1,), "f32"), offset=GUARD_BYTES + 4 * element)
        cell.write(np.float32([5]))
    with pytest.raises(AssertionError, match=message):
        tensors[0].result("dst")
    with pytest.raises(AssertionError, match="was written"):
        tensors[1].assert_unchanged("src")


def test_an_output_that_was_not_written_is_seen(engine):
    with pytest.raises(AssertionError, match="not written"):
        Guarded(engine, GAPS).result("dst")


@pytest.mark.parametrize(
    ("dtype", "stored"),
    [
        (ml_dtypes.float8_e4m3fn, [448, -448, 448, 2.5, np.nan]),
        (ml_dtypes.float8_e5m2, [1024, -np.inf, np.inf, 2.5, np.nan]),
        (ml_dtypes.int4, [7, -8, 7, 2, 0]),
        (ml_dtypes.uint4, [15, 0, 15, 2, 0]),
    ],
)
def test_small_types_are_stored_as_kernels_store_them(dtype, stored):
    result = store([1000, -np.inf, 1e5, 2.5, np.nan], dtype)
    np.testing.assert_array_equal(result.astype(np.float32), stored)


def test_half_bytes_between_elements_hold_poison(engine):
    desc = MemoryDesc((3,), "s4", strides=(3,))
    tensor = Guarded(engine, desc, store([1, -2, 3], desc.dtype))
    raw = tensor.memory.view(MemoryDesc((4,), "u8"))
    assert raw.numpy().tobytes() == b"\x61\xeb\x6b\x63"
    assert tensor.result("dst").tolist() == [1, -2, 3]
    raw.write(np.uint8([0x61, 0xEB, 0x6B, 0x03]))
    with pytest.raises(AssertionError, match="overwritten"):
        tensor.result("dst")
