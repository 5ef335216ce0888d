"""Memory: transfers from and to NumPy, views, and the buffer protocol."""

import hashlib

import numpy as np
import pytest

import dnnl_lz as lz
from dnnl_lz import dtypes
from tests.affine import random_values

X = random_values(2, 5, 3, 4)
CHANNELS_LAST = np.ascontiguousarray(X.transpose(0, 2, 3, 1)).transpose(0, 3, 1, 2)


def raw(memory):
    """The elements of `memory` as they are stored, with gaps and padding."""
    count = memory.nbytes // memory.desc.itemsize
    return memory.view(lz.MemoryDesc((count,), memory.dtype)).numpy()


def read_only(array):
    array = array.copy()
    array.flags.writeable = False
    return array


ARRAYS = {
    "plain": (X, "nchw"),
    "sliced": (X[:, 1:4, ::2], "nchw"),
    "reversed": (X[::-1, :, :, ::-1], "nchw"),
    "transposed": (X.T, "nchw"),
    "broadcast": (np.broadcast_to(X[:1, :, :1, :1], X.shape), "nhwc"),
    "broadcast channels": (np.broadcast_to(X[:, :1], X.shape), "nchw"),
    "read-only": (read_only(X), "nchw"),
    "byte-swapped": (X.astype(">f4"), "nchw"),
    "unaligned": (np.frombuffer(b"." + X.tobytes(), "f4", offset=1).reshape(X.shape), "nchw"),
    "field": (np.rec.fromarrays([X.astype("i1"), X]).f1, "nchw"),
    "empty": (X[:, :0], "nchw"),
    "scalar": (np.float32(3), ""),
    "channels-last": (CHANNELS_LAST, "nhwc"),
    "channels-last, sliced and flipped": (CHANNELS_LAST[:, 3:0:-1, ::2], "nhwc"),
}


@pytest.mark.parametrize(("array", "layout"), ARRAYS.values(), ids=ARRAYS)
def test_any_array_makes_the_round_trip(engine, array, layout):
    memory = engine.from_numpy(array)
    assert (memory.shape, memory.dtype, memory.desc.layout) == (array.shape, np.float32, layout)
    result = memory.numpy()
    assert result.flags.writeable
    np.testing.assert_array_equal(result, np.asarray(array, np.float32), strict=True)
    if array.ndim:
        for other in ("nhwc", "nChw4c", "cnwh", "nhCw8c"):
            np.testing.assert_array_equal(engine.from_numpy(array, other).numpy(), array)


@pytest.mark.parametrize("kind", ["device", "host", "shared"])
@pytest.mark.parametrize("dtype", dtypes.ALL, ids=str)
def test_every_type_in_every_kind_of_memory(engine, dtype, kind):
    array = np.abs(X).astype(dtype)
    memory = engine.from_numpy(array, "nhwc", kind=kind)
    assert (memory.kind, memory.engine, memory.address % 64) == (kind, engine, 0)
    for result in (memory.numpy(), np.asarray(memory)):
        assert (result.dtype, result.tobytes()) == (dtype, array.tobytes())


def test_layouts_put_elements_where_they_say(engine):
    np.testing.assert_array_equal(
        raw(engine.from_numpy(CHANNELS_LAST)), X.transpose(0, 2, 3, 1).flat
    )
    blocked = engine.empty(lz.MemoryDesc(X.shape, "f32", "nChw4c"))
    blocked.view(lz.MemoryDesc((2 * 8 * 12,), "f32")).write(np.full(192, np.nan, np.float32))
    blocked.write(X)
    padded = np.pad(X, [(0, 0), (0, 3), (0, 0), (0, 0)]).reshape(2, 2, 4, 3, 4)
    np.testing.assert_array_equal(raw(blocked), padded.transpose(0, 1, 3, 4, 2).flat)


def test_the_array_may_change_as_soon_as_write_returns(engine):
    array = random_values(1 << 20)
    memory, expected = engine.from_numpy(array), array.copy()
    array[:] = np.nan
    np.testing.assert_array_equal(memory.numpy(), expected)


@pytest.mark.parametrize(
    ("array", "error", "message"),
    [
        (X.astype(np.float64), TypeError, r"got float64; convert .*astype\(np.float32\)"),
        (X.astype(np.float16), TypeError, "dtype float16, but the memory has float32"),
        (X[0], ValueError, r"shape \(5, 3, 4\), but the memory has \(2, 5, 3, 4\)"),
        (np.ma.masked_greater(X, 0), TypeError, "masked elements"),
        (None, TypeError, "array's dtype must be one of"),
    ],
)
def test_a_wrong_array_changes_nothing(engine, array, error, message):
    memory = engine.from_numpy(X)
    with pytest.raises(error, match=message):
        memory.write(array)
    np.testing.assert_array_equal(memory.numpy(), X)


def test_a_view_with_gaps_leaves_them_alone(engine):
    memory, expected = engine.from_numpy(X), X.copy()
    view = memory.view(lz.MemoryDesc((2, 2, 3, 2), "f32", strides=(60, 12, 4, 2)), offset=4 * 13)
    np.testing.assert_array_equal(view.numpy(), X[:, 1:3, :, 1::2])
    expected[:, 1:3, :, 1::2] = random_values(2, 2, 3, 2, seed=1)
    view.write(expected[:, 1:3, :, 1::2])
    np.testing.assert_array_equal(memory.numpy(), expected)


def test_a_view_that_repeats_elements(engine):
    memory = engine.from_numpy(np.float32([1, 2, 3]))
    view = memory.view(lz.MemoryDesc((2, 3), "f32", strides=(0, 1)))
    assert view.numpy().tolist() == [[1, 2, 3]] * 2
    view.write(np.float32([[4, 5, 6]] * 2))
    with pytest.raises(ValueError, match="different values for elements"):
        view.write(np.float32([[7, 8, 9], [7, 8, 0]]))
    assert memory.numpy().tolist() == [4, 5, 6]


@pytest.mark.parametrize(
    ("offset", "error", "message"),
    [
        (X.nbytes - 12, ValueError, "16 bytes at offset 468 does not fit in 480"),
        (2, ValueError, "multiple of 4 bytes"),
        (-4, ValueError, "offset must be from 0"),
        (4.0, TypeError, "offset must be an integer"),
    ],
)
def test_a_view_stays_inside_and_aligned(engine, offset, error, message):
    with pytest.raises(error, match=message):
        engine.from_numpy(X).view(lz.MemoryDesc((4,), "f32"), offset)


def test_a_view_outlives_its_parent(engine):
    with engine.from_numpy(X) as memory:
        view = memory.view(lz.MemoryDesc((5, 3, 4), "f32"), X[0].nbytes)
    engine.from_numpy(0 * X)
    np.testing.assert_array_equal(view.numpy(), X[1])
    for use in (memory.numpy, lambda: memory.write(X), lambda: memory.view(view.desc)):
        with pytest.raises(ValueError, match="this Memory was destroyed"):
            use()


@pytest.mark.parametrize("kind", ["host", "shared"])
def test_the_host_shares_the_bytes_once_work_has_ended(engine, kind):
    memory = engine.from_numpy(X, "nhwc", kind=kind)
    with engine.record() as commands:
        commands.append_copy(memory, engine.from_numpy(2 * X, "nhwc"))
    engine.execute(commands)
    shared = np.asarray(memory)
    np.testing.assert_array_equal(shared, 2 * X)
    shared[1] = 7
    memory.write(shared)
    assert (memory.numpy()[1] == 7).all()
    assert hashlib.sha1(memory).digest() == hashlib.sha1(raw(memory)).digest()
    memory.destroy()
    engine.from_numpy(0 * X, kind=kind)
    np.testing.assert_array_equal(shared[0], 2 * X[0])


def test_what_the_buffer_protocol_refuses(engine):
    with pytest.raises(BufferError, match="cannot address device memory"):
        memoryview(engine.from_numpy(X))
    with pytest.raises(BufferError, match="cannot describe"):
        memoryview(engine.from_numpy(X, "nChw4c", kind="host"))


def test_truth_is_that_of_a_single_element(engine):
    truths = [bool(engine.from_numpy(np.float32([[value]]))) for value in (0, -0.0, 2, np.nan)]
    assert truths == [False, False, True, True]
    for ambiguous in (X, X[:0]):
        with pytest.raises(ValueError, match="neither true nor false"):
            bool(engine.from_numpy(ambiguous))


@pytest.mark.parametrize("storage", [np.ones(4, "f4"), bytes(16), bytearray(16)])
def test_an_array_that_reaches_past_its_storage_is_refused(engine, storage):
    first = np.frombuffer(memoryview(storage)[:4], np.float32, 1)
    assert engine.from_numpy(np.lib.stride_tricks.as_strided(first, (4,), (4,))).shape == (4,)
    for strides in [(8,), (-4,)]:
        outside = np.lib.stride_tricks.as_strided(first, (3,), strides)
        for take in (engine.from_numpy, engine.from_dlpack):
            with pytest.raises(ValueError, match="of a storage that has 16"):
                take(outside)
