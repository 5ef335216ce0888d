"""What is left of attention's mask, and of the guard for rows that it hides."""

import numpy as np
import pytest

from dnnl_lz._graph import ir, ops
from tests.graph.support import F32, assert_close, drawn, given, optimized, primitives_of, run

SCORES = (2, 3, 5, 5)


def additive(keeps):
    return ops.where(keeps, ir.constant(0, F32), ir.constant(-np.inf, F32))


def mask_left(mask):
    x = given(2, 3, 5, 8)
    return optimized(ops.attention(x, x, x, mask)).outputs[0].node.inputs.get("mask")


def for_all_queries(keeps):
    """As transformers makes it."""
    queries = ops.binary("ge", ir.constant(np.arange(5)[:, None]), 0)
    return additive(ops.broadcast(ops.binary("and", queries, keeps), (2, 1, 5, 5)))


@pytest.mark.parametrize(
    "mask",
    [
        ir.constant(np.ones((5, 5), bool)),
        ir.constant(np.zeros((2, 1, 5, 5)), F32),
        for_all_queries(ir.constant(True)),
    ],
)
def test_a_constant_mask_that_hides_nothing_is_dropped(mask):
    assert mask_left(mask) is None


@pytest.mark.parametrize(
    ("values", "shape"),
    [
        (np.zeros((5, 5), bool), (1, 1)),
        (np.full((5, 5), -np.inf, F32), (1, 1)),
        (np.full((5, 5), np.nan, F32), (1, 1)),
        (np.tri(5, dtype=bool), (5, 5)),
        (np.tile(np.arange(5, dtype=F32), (2, 3, 5, 1)), (1, 5)),
    ],
)
def test_other_constant_masks_lose_only_their_repeats(values, shape):
    mask = mask_left(ir.constant(values))
    assert mask.shape == (1, 1, *shape)
    np.testing.assert_array_equal(*np.broadcast_arrays(mask.array(), values))


@pytest.mark.parametrize(("start", "queries"), [(0, 1), (1, 5)])
def test_padding_that_is_cut_off_again_is_skipped(start, queries):
    padded = ops.pad(for_all_queries(given(2, 1, 1, 5, dtype=bool)), [(0, 0)] * 3 + [(0, 3)])
    assert mask_left(ops.narrow(padded, 3, start, 5)).shape == (2, 1, queries, 5)


def test_layers_share_one_mask_for_all_queries(engine):
    x, keeps = given(2, 3, 5, 8), given(2, 1, 1, 5, dtype=bool)
    y = x
    for _ in range(2):
        y = ops.attention(y, x, x, for_all_queries(keeps), scale=1)
    masks = {node["mask"] for node in optimized(y).nodes() if "mask" in node.inputs}
    assert [mask.shape for mask in masks] == [keeps.shape]

    feeds = drawn(0, x) | {keeps: np.bool([[1, 1, 0, 1, 0], [0, 1, 1, 1, 1]])[:, None, None]}
    expected = feeds[x].astype(float)
    for _ in range(2):
        shares = np.exp(expected @ feeds[x].swapaxes(2, 3)) * feeds[keeps]
        expected = shares / shares.sum(3, keepdims=True) @ feeds[x]
    assert_close(run(engine, [y], feeds)[0], expected)


@pytest.mark.parametrize(
    ("hidden", "axis", "is_fused"), [(-np.inf, 3, True), (0, 3, False), (-np.inf, 2, False)]
)
def test_only_the_guard_for_rows_of_minus_infinity_is_part_of_attention(hidden, axis, is_fused):
    x = given(2, 3, 5, 8)
    scores = ops.binary("add", ops.matmul(x, ops.transpose(x)), given(*SCORES))
    sees = ops.reduce("max", ops.unary("not", ops.binary("eq", scores, hidden)), [axis])
    weights = ops.where(ops.unary("not", sees), ir.constant(0, F32), ops.softmax(scores))
    assert (primitives_of(ops.matmul(weights, x)) == ["AttentionForward"]) == is_fused
