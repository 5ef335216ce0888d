import copy
import itertools
import pickle
import re

import ml_dtypes
import numpy as np
import pytest
from hypothesis import strategies as st

from dnnl_lz import MemoryDesc
from tests.primitives import strategies

SHAPE = (2, 19, 3, 5)


def address(desc, index):
    """The place of an element, as the documented meaning of `strides` and `block` gives it."""
    outer, lane = list(index), 0
    if desc.block > 1:
        outer[1], lane = divmod(index[1], desc.block)
    return lane + sum(i * step for i, step in zip(outer, desc.strides, strict=True))


@pytest.mark.parametrize(
    ("layout", "formula", "cells"),
    [
        ("nchw", lambda n, c, h, w: ((n * 19 + c) * 3 + h) * 5 + w, 570),
        ("nhwc", lambda n, c, h, w: ((n * 3 + h) * 5 + w) * 19 + c, 570),
        ("chwn", lambda n, c, h, w: ((c * 3 + h) * 5 + w) * 2 + n, 570),
        ("nChw8c", lambda n, c, h, w: (((n * 3 + c // 8) * 3 + h) * 5 + w) * 8 + c % 8, 720),
        ("nChw16c", lambda n, c, h, w: (((n * 2 + c // 16) * 3 + h) * 5 + w) * 16 + c % 16, 960),
    ],
)
def test_named_layouts_follow_their_formulas(layout, formula, cells):
    desc = MemoryDesc(SHAPE, "f16", layout)
    assert all(address(desc, index) == formula(*index) for index in np.ndindex(SHAPE))
    assert (desc.shape, desc.ndim, desc.size, desc.itemsize) == (SHAPE, 4, 570, 2)
    assert (desc.layout, desc.nbytes, desc.is_dense) == (layout, 2 * cells, True)


@pytest.mark.parametrize(
    ("name", "tag"),
    [
        ("x", "a"),
        ("nc", "ab"),
        ("nwc", "acb"),
        ("nCw8c", "aBc8b"),
        ("nhwc", "acdb"),
        ("nChw16c", "aBcd16b"),
        ("ndhwc", "acdeb"),
        ("nCdhw16c", "aBcde16b"),
    ],
)
def test_letter_tags_equal_names(name, tag):
    shape = (2, 19, 3, 5, 4)[: len(re.match("[a-zA-Z]+", tag)[0])]
    assert MemoryDesc(shape, "f32", tag) == MemoryDesc(shape, "f32", name)
    assert MemoryDesc(shape, "f32", tag).layout == name


@pytest.mark.parametrize("order", list(itertools.permutations(range(3))), ids=str)
def test_the_strides_of_a_transposed_array_are_a_dense_layout(order):
    array = np.empty((2, 3, 4), np.uint8).transpose(order)
    desc = MemoryDesc(array.shape, array.dtype, strides=array.strides)
    assert desc == MemoryDesc(array.shape, array.dtype, desc.layout)
    assert desc.nbytes == array.nbytes


@strategies.examples(
    150,
    st.lists(st.integers(1, 5), min_size=1, max_size=4).flatmap(
        lambda shape: strategies.descs(tuple(shape), strategies.TYPES)
    ),
)
def test_size_density_and_copies(problem):
    desc = problem
    addresses = sorted(address(desc, index) for index in np.ndindex(desc.shape))
    if desc.block == 1:
        assert desc.nbytes == (addresses[-1] + 1) * desc.itemsize
        assert desc.is_dense == (addresses == list(range(desc.size)))
    assert (desc.layout is not None) == desc.is_dense
    for twin in (pickle.loads(pickle.dumps(desc)), copy.deepcopy(desc), eval(repr(desc))):
        assert twin == desc
        assert hash(twin) == hash(desc)


def test_equal_means_the_same_elements_at_the_same_addresses():
    assert MemoryDesc((2, 1, 3, 5), "f32", "nhwc") == MemoryDesc((2, 1, 3, 5), "f32", "nchw")
    assert MemoryDesc((1, 4), "f32", strides=(99, 1)) == MemoryDesc((1, 4), "f32")
    different = [
        MemoryDesc(SHAPE, "f32"),
        MemoryDesc(SHAPE, "s32"),
        MemoryDesc(SHAPE, "f32", "nhwc"),
        MemoryDesc(SHAPE, "f32", "nChw8c"),
        MemoryDesc(SHAPE, "f32", "nChw16c"),
        MemoryDesc(SHAPE, "f32", strides=(300, 15, 5, 1)),
        MemoryDesc((2, 19, 15), "f32"),
        SHAPE,
    ]
    assert all(a != b for a, b in itertools.permutations(different, 2))


def test_overlapping_strides_are_not_dense_even_if_the_span_matches():
    assert not MemoryDesc((2, 2, 2), "f32", strides=(3, 3, 1)).is_dense


def test_empty_tensors_and_scalars():
    assert MemoryDesc((2, 0, 3), "f32", "nCw16c").nbytes == 0
    assert MemoryDesc((0, 3), "f32", strides=(100, 7)).nbytes == 0
    assert (MemoryDesc((), "f16").size, MemoryDesc((), "f16").nbytes) == (1, 2)


def test_sizes_past_32_bits_are_exact():
    assert MemoryDesc(np.int32([2**20, 2**20]), "f32").nbytes == 2**42


@pytest.mark.parametrize(
    ("names", "dtype"),
    [
        (["f32", "float32", ">f4"], np.float32),
        (["f16", "float16"], np.float16),
        (["bf16", "bfloat16"], ml_dtypes.bfloat16),
        (["s8", "int8"], np.int8),
        (["u8", "uint8"], np.uint8),
        (["s32", "int32", ">i4"], np.int32),
    ],
)
def test_names_of_types(names, dtype):
    assert {MemoryDesc((1,), name).dtype for name in [*names, dtype]} == {np.dtype(dtype)}


@pytest.mark.parametrize("name", ["shape", "dtype", "strides", "nbytes", "other"])
def test_immutable(name):
    with pytest.raises(AttributeError):
        setattr(MemoryDesc(SHAPE, "f32"), name, 1)


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({"shape": 4}, TypeError, "shape must be a sequence of integers; got 4"),
        ({"shape": (2, -1)}, ValueError, "shape[1] must be at least 0; got -1"),
        ({"shape": (2.0,)}, TypeError, "shape[0] must be an integer; got 2.0"),
        ({"shape": (True,)}, TypeError, "shape[0] must be an integer; got True"),
        ({"shape": (1,) * 7}, ValueError, "has 7 axes; the limit is 6"),
        ({"shape": (2**40, 2**40)}, ValueError, "past the limit of 2**56 bytes"),
        ({"shape": (0, 2**70)}, ValueError, "past the limit of 2**56 bytes"),
        (
            {"dtype": np.float64},
            TypeError,
            "got float64; convert the data with array.astype(np.float32)",
        ),
        ({"dtype": np.int16}, TypeError, "array.astype(np.int32)"),
        ({"dtype": np.uint64}, TypeError, "array.astype(np.int64)"),
        ({"dtype": None}, TypeError, "dtype must be one of float32, float16, bfloat16"),
        ({"dtype": "real"}, TypeError, "got 'real'"),
        ({"layout": "ncw"}, ValueError, "layout 'ncw' does not describe a tensor of rank 4"),
        ({"layout": "nchh"}, ValueError, "such as 'nchw', 'nhwc', 'nChw16c'"),
        ({"layout": "nChw"}, ValueError, "layout 'nChw' is not supported"),
        ({"layout": "nChw7c"}, ValueError, "into blocks of 4, 8, 16, 32"),
        ({"layout": "Nchw16n"}, ValueError, "splits the channel axis alone"),
        ({"layout": 3}, TypeError, "layout must be a string"),
        ({"strides": (1, 2)}, ValueError, "one value per axis: 4"),
        ({"strides": (1, 1, 1, -1)}, ValueError, "strides[3] must be at least 0"),
        ({"strides": (2**56, 1, 1, 1)}, ValueError, "past the limit of 2**56 bytes"),
        ({"strides": (1,) * 4, "layout": "nchw"}, ValueError, "give layout or strides, not both"),
    ],
)
def test_refusals(arguments, error, message):
    with pytest.raises(error, match=re.escape(message)):
        MemoryDesc(**{"shape": SHAPE, "dtype": "f32", **arguments})
