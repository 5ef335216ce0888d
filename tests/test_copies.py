"""Copies, fills and writes of a Memory: its type, layout and gaps."""

import array
import ctypes
import hashlib
import io
import mmap

import numpy as np
import pytest

import dnnl_lz as lz
from dnnl_lz import dtypes
from dnnl_lz._runtime import runs
from tests.affine import random_values

X = random_values(2, 5, 3)
EVENS = lz.MemoryDesc((15,), "f32", strides=(2,))


def run(engine, append):
    with engine.record() as commands:
        append(commands)
    engine.execute(commands)
    engine.synchronize()


@pytest.mark.parametrize("layout", ["ncw", "nwc", "nCw4c"])
def test_tensors_of_one_layout_are_copied_directly_or_through_raw_bytes(engine, layout):
    src = engine.from_numpy(X, layout)
    for between in (
        engine.empty(src.desc),
        engine.context.alloc_device(engine.device, src.nbytes),
        bytearray(src.nbytes),
        memoryview(np.empty(src.nbytes // 4, np.int32)).cast("B"),
    ):
        dst = engine.from_numpy(X * np.nan, layout)
        with engine.record() as commands:
            commands.append_copy(between, src)
            commands.append_copy(dst, between)
        engine.execute(commands)
        np.testing.assert_array_equal(dst.numpy(), X)


def test_plain_tensors_are_copied_element_by_element_to_and_from_flat_ones(engine):
    memory, result = engine.from_numpy(np.zeros(40, np.float32)), np.full((2, 20), -1, np.float32)
    run(engine, lambda commands: commands.append_copy(memory, X))
    run(engine, lambda commands: commands.append_copy(result, memory, 4 * 31))
    assert result.ravel().tolist() == [*X.flat, 0, *[-1] * 9]


@pytest.mark.parametrize("shape", [(3, 5, 3), (2, 15), (10, 3), (2, 2, 5, 3)], ids=str)
def test_a_copy_may_join_axes_or_fill_the_first_rows(engine, shape):
    memory = engine.from_numpy(np.zeros(shape, np.float32))
    run(engine, lambda commands: commands.append_copy(memory, X))
    np.testing.assert_array_equal(memory.numpy().flat[: X.size], X.ravel())


@pytest.mark.parametrize(("layout", "pixel"), [("ncw", 4), ("nwc", 32), ("nCw4c", 16)])
def test_a_box_goes_between_two_shapes_of_one_layout(engine, layout, pixel):
    values, expected = random_values(1, 8, 3), np.zeros((2, 8, 5), np.float32)
    dst, src = engine.from_numpy(expected, layout), engine.from_numpy(values, layout)
    box = {"dst_pitch": 5 * pixel, "src_pitch": 3 * pixel, "dst_origin": pixel}
    run(engine, lambda c: c.append_copy_region(dst, src, (3 * pixel, 32 // pixel), **box))
    expected[:1, :, 1:4] = values
    np.testing.assert_array_equal(dst.numpy(), expected)


def made(engine, layout=None, values=X):
    return engine.from_numpy(values, layout)


BOX = {"extent": (4, 2), "dst_pitch": 8, "src_pitch": 8}
MASKED = np.ma.masked_greater(X, 0)
TOO_LONG = np.lib.stride_tricks.as_strided(np.frombuffer(bytearray(16), "f4"), (8,), (4,))
# The layout of the tensor `t`, a command, and what its refusal says.
REFUSALS = {
    "copy into gaps": (None, lambda c, t: c.append_copy(t.view(EVENS), X[0]), "dst has gaps"),
    "bytes into gaps": (None, lambda c, t: c.append_copy(t.view(EVENS), b"12345678"), "has gaps"),
    "copy from gaps": (None, lambda c, t: c.append_copy(X.copy(), t.view(EVENS)), "src has gaps"),
    "box into gaps": (None, lambda c, t: c.append_copy_region(t.view(EVENS), X, **BOX), "gaps"),
    "fill gaps": (None, lambda c, t: c.append_fill(t.view(EVENS)), "gaps.*write"),
    "timestamp in gaps": (None, lambda c, t: c.append_timestamp(t.view(EVENS)), "has gaps"),
    "array into nwc": ("nwc", lambda c, t: c.append_copy(t, X), "Reorder"),
    "array from blocks": ("nCw4c", lambda c, t: c.append_copy(np.zeros(48, "f4"), t), "Reorder"),
    "two layouts": (None, lambda c, t: c.append_copy(t, made(t.engine, "nwc")), "Reorder"),
    "part of nwc": ("nwc", lambda c, t: c.append_copy(t, made(t.engine, "nwc"), 8), "whole"),
    "half an element": (None, lambda c, t: c.append_copy(t, X, 6), "splits an element"),
    "two types": (
        None,
        lambda c, t: c.append_copy(t, made(t.engine, None, X.astype("i4"))),
        "float32, but src has int32",
    ),
    "bytes as values": (None, lambda c, t: c.append_copy(t, np.uint8([1] * 4)), "src has uint8"),
    "byte-swapped": (None, lambda c, t: c.append_copy(t, X.astype(">f4")), "src has >f4"),
    "array.array": (None, lambda c, t: c.append_copy(t, array.array("i", [1])), "src has int32"),
    "box of two types": (
        None,
        lambda c, t: c.append_copy_region(t, X.astype("f8"), **BOX),
        "src has float64",
    ),
    "shorter rows": (None, lambda c, t: c.append_copy(t, X[..., :2].copy()), "rows differ"),
    "rows of one": (None, lambda c, t: c.append_copy(t, X[:, :1].copy()), "rows differ"),
    "swapped axes": (None, lambda c, t: c.append_copy(t, X.reshape(6, 5)), "rows differ"),
    "box of two layouts": (
        "nwc",
        lambda c, t: c.append_copy_region(t, made(t.engine), **BOX),
        "but src is",
    ),
    "box of an array": ("nwc", lambda c, t: c.append_copy_region(t, X, **BOX), "but src is"),
    "box into padding": (
        "nCw4c",
        lambda c, t: c.append_copy_region(t, made(t.engine, "nCw4c"), **BOX),
        "must stay zero",
    ),
    "box off elements": (
        None,
        lambda c, t: c.append_copy_region(t, X, **BOX, src_origin=2),
        "splits an element",
    ),
    "masked": (None, lambda c, t: c.append_copy(t, MASKED), "src has masked"),
    "masked box": (None, lambda c, t: c.append_copy_region(t, MASKED, **BOX), "src has masked"),
    "masked fill": (None, lambda c, t: c.append_fill(t, np.ma.array(X[0, 0, 0], mask=1)), "masked"),
    "past the storage": (None, lambda c, t: c.append_copy(TOO_LONG, t, 32), "storage that has 16"),
    "fill with float64": (None, lambda c, t: c.append_fill(t, np.float64(1)), "dtype float64"),
    "fill with int32": (None, lambda c, t: c.append_fill(t, ctypes.c_int(1)), "dtype int32"),
    "fill with a number": (None, lambda c, t: c.append_fill(t, 1.0), "NumPy scalar"),
    "fill nwc with a pair": ("nwc", lambda c, t: c.append_fill(t, X[0, 0, :2]), "one value"),
    "fill padding": ("nCw4c", lambda c, t: c.append_fill(t, np.float32(1)), "must stay zero"),
}


@pytest.mark.parametrize(("layout", "append", "message"), REFUSALS.values(), ids=REFUSALS)
def test_what_bytes_cannot_do_is_refused_and_not_recorded(engine, layout, append, message):
    memory = made(engine, layout)
    with engine.record() as commands, pytest.raises((TypeError, ValueError), match=message):
        append(commands, memory)
    engine.execute(commands)
    np.testing.assert_array_equal(memory.numpy(), X)


@pytest.mark.parametrize("dtype", dtypes.ALL, ids=str)
def test_a_fill_sets_every_element(engine, dtype):
    for layout, channels, value in [("nwc", 5, 7), ("nCw4c", 4, 7), ("nCw4c", 5, 0)]:
        memory = engine.from_numpy(np.ones((2, channels, 3), dtype), layout)
        with engine.record() as commands:
            commands.append_fill(memory, dtype.type(value))
        engine.execute(commands)
        assert (memory.numpy().astype(np.float64) == value).all()


def test_a_view_with_gaps_is_no_run_of_bytes_to_read_a_file_into(engine):
    memory = engine.from_numpy(X, kind="host")
    with pytest.raises(TypeError, match="bytes-like"):
        io.BytesIO(bytes(200)).readinto(memory.view(EVENS))
    with pytest.raises(BufferError, match="gaps"):
        hashlib.sha256(memory.view(EVENS))
    np.testing.assert_array_equal(memory.numpy(), X)


def random_views(count):
    """Descriptors whose axes nest, interleave and repeat, with the offset of each element."""
    rng = np.random.default_rng(0)
    for _ in range(count):
        shape = rng.integers(1, 5, rng.integers(1, 6))
        strides = rng.choice([0, 1, 2, 3, 4, 6, 8, 12, 24, 50, 200], len(shape))
        offsets = np.tensordot(strides, np.indices(shape), 1)
        yield lz.MemoryDesc(shape, "f16", strides=strides), offsets


@pytest.mark.parametrize("span", [runs.MAX_SPAN, 20])
def test_runs_cover_the_elements_and_nothing_else(span, monkeypatch):
    monkeypatch.setattr(runs, "MAX_SPAN", span)
    for desc, offsets in random_views(300):
        covered = set()
        for offset, width, count, pitch in runs.runs_of(desc):
            assert count == 1 or (width <= pitch and count * pitch <= span)
            covered |= {offset + row * pitch + at for row in range(count) for at in range(width)}
        assert covered == {2 * offset + byte for offset in offsets.flat for byte in (0, 1)}


def test_a_slice_of_channels_takes_one_copy():
    desc = lz.MemoryDesc((8, 3, 7, 7), "f32", strides=(490, 1, 70, 10))
    assert list(runs.runs_of(desc)) == [(0, 12, 8 * 49, 40)]


@pytest.mark.parametrize("kind", ["device", "host", "shared"])
def test_writes_to_any_view_reach_its_elements_alone(engine, kind):
    for desc, offsets in random_views(40):
        expected = np.full(desc.nbytes // 2 + 2, -1, np.float16)
        whole = engine.from_numpy(expected, kind=kind)
        expected[offsets + 1] = offsets
        whole.view(desc, 2).write(offsets.astype(np.float16))
        np.testing.assert_array_equal(whole.numpy(), expected)


def test_a_write_does_not_even_store_a_gaps_own_value(engine):
    if engine.device.type != "cpu":
        pytest.skip("NumPy's memory is out of a GPU's reach")
    pages = np.frombuffer(mmap.mmap(-1, 3 * mmap.PAGESIZE), np.int32).reshape(3, -1)
    gap = ctypes.c_void_p(pages[1].ctypes.data)
    assert ctypes.CDLL(None).mprotect(gap, ctypes.c_size_t(mmap.PAGESIZE), mmap.PROT_READ) == 0
    # With repeated elements, the write goes through the driver, as on a device.
    for value, repeats in [(1, 1), (2, 3)]:
        strides = (0, *pages[::2].strides)
        view = np.lib.stride_tricks.as_strided(pages, (repeats, 2, pages.shape[1]), strides)
        engine.from_dlpack(view).write(np.full(view.shape, value, np.int32))
        assert pages.mean(axis=1).tolist() == [value, 0, value]
