"""int64 and bool in memory. Of the primitives, only those beyond oneDNN's take them."""

import pickle

import numpy as np
import pytest

import dnnl_lz as lz
from dnnl_lz import dtypes

LONGS = np.int64([[-(2**63), 2**63 - 1, 2**53 + 1], [-1, 0, 2**32]])


@pytest.fixture(params=[LONGS, LONGS > 0], ids=["int64", "bool"])
def array(request):
    return request.param


@pytest.mark.parametrize(
    ("short", "spellings"),
    [("s64", ["int64", np.int64, np.longlong, ">i8", int]), ("bool", [np.bool_, bool, "?"])],
)
def test_each_spelling_gives_one_descriptor_that_pickles(short, spellings):
    desc = lz.MemoryDesc((2, 3), short, "ba")
    assert {lz.MemoryDesc((2, 3), spelling, "ba") for spelling in spellings} == {desc}
    assert pickle.loads(pickle.dumps(desc)) == desc
    assert dtypes.short_name(desc.dtype) == short


def test_in_and_out_and_through_a_view(engine, array):
    memory = engine.from_numpy(array)
    assert memory.dtype == array.dtype and np.array_equal(memory.numpy(), array)
    column = memory.view(lz.MemoryDesc((2,), array.dtype, strides=(3,)), offset=array.itemsize)
    assert np.array_equal(column.numpy(), array[:, 1])
    column.write(array[:, 0])
    assert np.array_equal(memory.numpy(), array[:, [0, 0, 2]])


def test_a_fill(engine, array):
    memory = engine.from_numpy(array)
    with engine.record() as commands:
        commands.append_fill(memory, array[0, 2])
    engine.execute(commands)
    assert (memory.numpy() == array[0, 2]).all()


def test_numpy_shares_host_memory(engine, array):
    memory = engine.from_numpy(array, kind="host")
    shared = np.asarray(memory)
    assert shared.dtype == array.dtype and shared.ctypes.data == memory.address
    assert np.array_equal(shared, array)


def test_an_array_is_borrowed(engine, array):
    if engine.device.type != "cpu":
        pytest.skip("NumPy's memory is out of a GPU's reach")
    memory = engine.from_dlpack(array.T)
    assert memory.desc == lz.MemoryDesc((3, 2), array.dtype, "ba")
    assert memory.address == array.ctypes.data and np.array_equal(memory.numpy(), array.T)
