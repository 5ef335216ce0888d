"""Attention on edge values, on each unit, with few queries and with a tile of them."""

import numpy as np
import pytest

from dnnl_lz import MemoryDesc

from .attention_problems import attend, tensors
from .checks import check_attention
from .harness import generator

KEYS, WIDTH = 150, 64
LOWEST = np.finfo(np.float32).min

pytestmark = [pytest.mark.parametrize("queries", [8, 40])]
types = pytest.mark.parametrize("dtype", ["f32", "bf16"])


def normal(queries, size=1.0):
    """With queries and keys of that `size`."""
    rng = generator(queries)
    query, key, value = (rng.standard_normal((1, 1, n, WIDTH)) for n in (queries, KEYS, KEYS))
    return {"query": size * query, "key": size * key, "value": value}


def masked(engine, queries, dtype, mask):
    """The results of inference and of training, once they have met the reference."""
    sizes = tensors(queries, KEYS, WIDTH, dtype, batches=1, heads=1, group=1)
    problem = {**sizes, "mask": MemoryDesc(mask.shape, mask.dtype), "given": {"mask": mask}}
    return [check_attention(engine, **problem, backward=both) for both in (False, True)]


@pytest.mark.quick(1)
@types
@pytest.mark.parametrize("kind", ["u8", "f32"])
def test_a_row_with_every_key_masked_gives_zeros(unit_engine, queries, dtype, kind):
    keeps = np.ones((queries, KEYS), bool)
    keeps[[0, -1]] = keeps[3, :128] = keeps[4, 1:] = False
    mask = np.uint8(9 * keeps) if kind == "u8" else np.float32(np.where(keeps, 0, -np.inf))
    inference, training = (trial.results for trial in masked(unit_engine, queries, dtype, mask))
    for result in (inference["dst"], training["dst"], training["diff_query"]):
        assert not result[0, 0, [0, -1]].any()


@pytest.mark.long
@types
def test_a_mask_of_the_lowest_float_hides_no_whole_row(unit_engine, queries, dtype):
    mask = np.full((queries, KEYS), LOWEST)
    mask[1:, 140] = 0
    inputs = normal(queries) | {"value": np.arange(KEYS).repeat(WIDTH).reshape(1, 1, KEYS, WIDTH)}
    for diff_dst in (None, 1):
        results = attend(unit_engine, **inputs, mask=mask, diff_dst=diff_dst, dtype=dtype)
        np.testing.assert_allclose(results["dst"][0, 0, 0], (KEYS - 1) / 2, rtol=1e-6)
        assert (results["dst"][0, 0, 1:] == 140).all()
    shares = 1 / KEYS + (queries - 1) * (np.arange(KEYS) == 140)
    tolerance = 1e-5 if dtype == "f32" else 2.0**-7
    np.testing.assert_allclose(results["diff_value"][0, 0, :, 0], shares, rtol=tolerance)


@pytest.mark.quick(3)
@pytest.mark.parametrize("dtype", ["f32", "bf16", "f16"])
def test_huge_scores_pick_the_largest(unit_engine, queries, dtype):
    """A backward pass that rounds a score of 1e8 otherwise has a weight far from 1."""
    inputs = {n: x.astype(MemoryDesc((), dtype).dtype) for n, x in normal(queries, 1e4).items()}
    query, key, value = (x[0, 0].astype(np.float64) for x in inputs.values())
    picked = np.argmax(query @ key.T, 1)
    for diff_dst in (None, 1):
        results = attend(unit_engine, **inputs, diff_dst=diff_dst, dtype=dtype)
        np.testing.assert_array_equal(results["dst"][0, 0], value[picked])
    assert (np.bincount(picked, minlength=KEYS) == results["diff_value"][0, 0].T).all()
    # What is left is the rounding of two sums of a value's elements, times a key or a query.
    for name in ("diff_query", "diff_key"):
        assert abs(results[name]).max() < 1


@pytest.mark.quick(1)
@types
def test_a_nan_in_a_query_stays_in_its_row(unit_engine, queries, dtype):
    inputs = normal(queries)
    expected = attend(unit_engine, **inputs, dtype=dtype)["dst"]
    assert np.isfinite(expected).all()
    inputs["query"][0, 0, 5, 17] = expected[0, 0, 5] = np.nan
    np.testing.assert_array_equal(attend(unit_engine, **inputs, dtype=dtype)["dst"], expected)
