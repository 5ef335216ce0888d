"""The 8-bit floats and the 4-bit integers in descriptors, in memory and in copies."""

import itertools
import math
import pickle

import ml_dtypes
import numpy as np
import pytest

from dnnl_lz import MemoryDesc
from dnnl_lz._runtime.overlap import shares_bytes
from dnnl_lz._runtime.runs import runs_of

pytestmark = pytest.mark.quick

NIBBLES = {"s4": ml_dtypes.int4, "u4": ml_dtypes.uint4}
FLOAT8 = {"e4m3": ml_dtypes.float8_e4m3fn, "e5m2": ml_dtypes.float8_e5m2}
TYPES = NIBBLES | FLOAT8
KINDS = ["device", "host", "shared"]


def random(shape, name):
    codes = np.random.default_rng(0).integers(0, 16 if name in NIBBLES else 256, shape, np.uint8)
    return np.asarray(codes).view(TYPES[name])


def raw(memory):
    return memory.view(MemoryDesc((memory.nbytes,), "u8")).numpy().tobytes()


def offsets(desc):
    return [int(np.dot(index, desc.strides)) for index in np.ndindex(desc.shape)]


def run(engine, append):
    with engine.record() as commands:
        append(commands)
    engine.execute(commands)
    engine.synchronize()


@pytest.mark.parametrize(
    ("name", "dtype"), [*TYPES.items(), *((f"f8_{name}", t) for name, t in FLOAT8.items())]
)
def test_descriptors(name, dtype):
    desc = MemoryDesc((3, 5), name, strides=(7, 1))
    assert (desc.dtype, desc.nbytes) == (dtype, 10 if name in NIBBLES else 19)
    assert pickle.loads(pickle.dumps(desc)) == eval(repr(desc)) == desc
    alike = [MemoryDesc((3, 5), other, strides=(7, 1)) for other in (*TYPES.values(), "u8", "s8")]
    assert alike.count(desc) == 1


@pytest.mark.parametrize(
    ("values", "layout", "stored"),
    [
        ([1, -2, 3], None, "e103"),
        ([[[1, 2], [3, 4], [5, -8]]], "nwc", "312584"),
        ([[1, 2, 3, 4, 5]], "nC4c", "21430500"),
    ],
)
def test_the_even_element_has_the_low_half(engine, values, layout, stored):
    # The pool hands this block out again.
    engine.from_numpy(np.full(4, 0xFF, np.uint8)).destroy()
    assert raw(engine.from_numpy(np.int8(values).astype(ml_dtypes.int4), layout)).hex() == stored


@pytest.mark.parametrize("name", TYPES)
@pytest.mark.parametrize("kind", KINDS)
def test_round_trips(engine, name, kind):
    image = random((3, 5, 7, 3), name)
    arrays = [image, image[::-1, 1:, ::2].T, np.broadcast_to(image[0, 0, 0], (5, 3)), image[:0]]
    cases = [(array, None) for array in (*arrays, random((), name))]
    for array, layout in [*cases, (image, "nhwc"), (image, "nChw8c")]:
        memory = engine.from_numpy(array, layout, kind=kind)
        for back in (memory.numpy(), np.asarray(memory)):
            assert (back.shape, back.dtype) == (array.shape, array.dtype)
            assert back.tobytes() == array.tobytes()


def test_the_bits_that_an_array_does_not_use_are_dropped(engine):
    array = np.uint8([0xF1, 0x82, 0x13]).view(ml_dtypes.uint4)
    assert raw(engine.from_numpy(array)).hex() == "2103"


@pytest.mark.parametrize("name", TYPES)
@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(
    ("shape", "strides"),
    [
        ((), ()),
        ((5,), (1,)),
        ((4,), (2,)),
        ((5,), (7,)),
        ((3, 3), (9, 1)),
        ((3, 4), (1, 8)),
        ((2, 3, 3), (41, 3, 11)),
    ],
)
def test_a_write_leaves_all_around_a_view(engine, name, kind, shape, strides):
    whole, part = random((160,), name).copy(), random((math.prod(shape) + 1,), name)[1:]
    memory, desc = engine.from_numpy(whole, kind=kind), MemoryDesc(shape, name, strides=strides)
    view = memory.view(desc, offset=3)
    view.write(part.reshape(shape))
    whole[np.add(offsets(desc), 6 if name in NIBBLES else 3)] = part
    assert memory.numpy().tobytes() == whole.tobytes()
    assert view.numpy().tobytes() == part.tobytes()


def test_repeated_elements_must_be_written_alike(engine):
    memory = engine.from_numpy(np.zeros(4, ml_dtypes.uint4))
    view = memory.view(MemoryDesc((2, 3), "u4", strides=(0, 1)))
    view.write(np.array([[1, 2, 3]] * 2, ml_dtypes.uint4))
    with pytest.raises(ValueError, match="different values"):
        view.write(np.array([[4, 5, 6], [4, 5, 7]], ml_dtypes.uint4))
    assert memory.numpy().tolist() == [1, 2, 3, 0]


@pytest.mark.parametrize("strides", list(itertools.product((0, 1, 2, 3, 7), (1, 4, 5, 12))))
def test_the_bytes_of_4_bit_tensors(strides):
    desc, byte = MemoryDesc((3, 4), "s4", strides=strides), MemoryDesc((1,), "u8")
    expected = {offset // 2 for offset in offsets(desc)}
    assert {at for at in range(-2, 40) if shares_bytes(desc, byte, at)} == expected
    assert {at for at in range(-2, 40) if shares_bytes(byte, desc, -at)} == expected
    assert expected == {
        runs.offset + row * runs.pitch + at
        for runs in runs_of(desc)
        for row, at in np.ndindex(runs.rows, runs.width)
    }


@pytest.mark.parametrize("name", TYPES)
def test_truth(engine, name):
    both = engine.from_numpy(np.array([0, 1], TYPES[name]))
    assert not both.view(MemoryDesc((1,), name))
    assert engine.from_numpy(np.ones((), TYPES[name]))


@pytest.mark.parametrize("name", TYPES)
def test_only_8_bit_floats_are_shared_with_arrays(engine, name):
    memory = engine.from_numpy(random((6,), name), kind="host")
    np.asarray(memory)[...] = 1
    expected = random((6,), name) if name in NIBBLES else np.ones(6, TYPES[name])
    assert memory.numpy().tobytes() == expected.tobytes()
    assert np.frombuffer(memory, np.uint8).tobytes() == raw(memory)
    with pytest.raises(BufferError, match="cannot describe"):
        memoryview(memory)
    if name in NIBBLES:
        with pytest.raises(ValueError, match="without a copy"):
            memory.__array__(copy=False)


@pytest.mark.parametrize("name", TYPES)
def test_copies_and_fills(engine, name):
    array = random((4, 6), name)
    src, dst = engine.from_numpy(array), engine.empty(MemoryDesc((4, 6), name))
    run(engine, lambda commands: commands.append_copy(dst, src))
    assert dst.numpy().tobytes() == array.tobytes()
    for pattern in (dst.dtype.type(3), np.array([1, 2, 3, 4], dst.dtype)):
        run(engine, lambda commands, pattern=pattern: commands.append_fill(dst, pattern))
        assert dst.numpy().tolist() == np.resize(pattern, (4, 6)).tolist()

    expected, pitch = dst.numpy(), dst.nbytes // 4
    expected[:2, : 6 // pitch] = array[:2, : 6 // pitch]
    run(engine, lambda c: c.append_copy_region(dst, src, (1, 2), dst_pitch=pitch, src_pitch=pitch))
    assert dst.numpy().tobytes() == expected.tobytes()


def test_commands_that_would_spoil_4_bit_elements_are_refused(engine):
    def empty(shape, layout=None):
        return engine.empty(MemoryDesc(shape, "s4", layout))

    odd, even, padded = empty((5,)), empty((6,)), empty((1, 7), "nC8c")
    array, one = np.zeros(6, ml_dtypes.int4), ml_dtypes.int4(1)
    with engine.record() as commands:
        for dst, src in [(odd, empty((5,))), (even, odd), (odd, bytes(3))]:
            with pytest.raises(ValueError, match="only half of its last byte"):
                commands.append_copy(dst, src)
        with pytest.raises(ValueError, match="only half of its last byte"):
            commands.append_fill(odd, one)
        for dst, src in [(even, array), (array, even)]:
            with pytest.raises(TypeError, match=r"a byte for each element.*write\(\)"):
                commands.append_copy(dst, src, 3)
        with pytest.raises(ValueError, match="padding must stay zero"):
            commands.append_fill(padded, one)
        with pytest.raises(ValueError, match="padding must stay zero"):
            commands.append_copy_region(
                padded, empty((1, 7), "nC8c"), (4, 1), dst_pitch=4, src_pitch=4
            )
