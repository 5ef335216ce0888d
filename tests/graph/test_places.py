"""Views of places against NumPy's, and the arena."""

import itertools

import numpy as np
import pytest

from dnnl_lz._graph import arena
from dnnl_lz._graph.ir import Type
from dnnl_lz._graph.places import Place, Temporary


def _elements(place):
    grid = np.indices(place.shape, sparse=True)
    return sum(map(np.multiply, grid, place.strides), np.full(place.shape, place.offset))


@pytest.mark.parametrize("order", list(itertools.permutations(range(4))), ids=str)
def test_a_reshape_is_a_view_just_where_numpys_is(order):
    whole = np.arange(2 * 1 * 6 * 8).reshape(2, 1, 6, 8)
    place = Place.new(Type(whole.shape, whole.dtype)).sliced(
        (0, 0, 0, 1), (1, 1, 1, 2), (2, 1, 6, 4)
    )
    place, array = place.permuted(order), whole[..., 1::2].transpose(order)
    for shape in [(48,), (2, 24), (12, 4), (4, 12), (2, 2, 1, 3, 4), (6, 8, 1), (2, 3, 2, 2, 2)]:
        expected, view = array.reshape(shape), place.reshaped(shape)
        assert (view is not None) == np.shares_memory(expected, whole)
        assert view is None or np.array_equal(_elements(view), expected)


def test_buffers_that_live_at_once_overlap_neither_each_other_nor_the_scratch():
    rng = np.random.default_rng(0)
    uses = [[] for _ in range(200)]
    lives = {}
    for _ in range(400):
        first = int(rng.integers(200))
        last = min(first + int(rng.integers(12)), 199)
        buffer = Temporary(int(rng.integers(0, 5000)))
        lives[buffer] = first, last
        uses[first].append(buffer)
        uses[last].append(buffer)
    scratch = (rng.integers(0, 20_000, 200) * (rng.random(200) < 0.2)).tolist()
    offsets, size = arena.arrange(uses, scratch)
    most = 0
    for step in range(200):
        spans = sorted((offsets[b], b.nbytes) for b, (i, j) in lives.items() if i <= step <= j)
        spans.insert(0, (0, scratch[step]))
        assert all(a + n <= b for (a, n), (b, _) in itertools.pairwise([*spans, (size, 0)]))
        most = max(most, sum(n for _, n in spans))
    assert size < 1.5 * most
    assert {offset % arena.ALIGNMENT for offset in offsets.values()} == {0}


def test_a_chain_takes_two_buffers():
    chain = [Temporary(1024) for _ in range(50)]
    assert arena.arrange(list(itertools.pairwise(chain)), [0] * 49)[1] == 2048


def test_small_buffers_and_scratch_fill_the_holes_of_large_ones():
    small, other, large, wide = map(Temporary, (1024, 1024, 4096, 4096))
    uses = [[small], [small, other], [other, large], [large, wide]]
    assert arena.arrange(uses, [6144, 0, 0, 0])[1] == 8192
