"""Problems of attention."""

import numpy as np
from hypothesis import strategies as st

import dnnl_lz as lz
from dnnl_lz import MemoryDesc

from .harness import desc_of, run
from .strategies import FLOATS, broadcast_shapes, descs, offsets, one_of

_QUERIES = (70, 1, 1, 2, 5, 16, 33, 64, 97, 130, 200)
_KEYS = (131, 1, 2, 15, 32, 64, 96, 97, 200, 300, 700)
_WIDTHS = (64, 1, 7, 16, 24, 40, 64, 80, 128, 128, 200, 256)
_USUAL = ("plain", "plain", "plain", "gaps")
_ANY = ("plain", "permuted", "gaps", "broadcast")


def tensors(
    queries, keys, width=64, dtype="bf16", *, batches=2, heads=4, group=2, value_width=None
):
    """A query with a token's heads together, a plain key and a plain value."""
    return {
        "query": MemoryDesc((batches, heads, queries, width), dtype, "acbd"),
        "key": MemoryDesc((batches, heads // group, keys, width), dtype),
        "value": MemoryDesc((batches, heads // group, keys, value_width or width), dtype),
    }


def attend(engine, *, diff_dst=None, dtype="f32", **given):
    """The outputs for arrays and options, with the gradients if there is a `diff_dst`."""
    arrays = {name: given.pop(name) for name in ("mask", "key_lengths") if name in given}
    for name in ("query", "key", "value"):
        arrays[name] = np.asarray(given.pop(name)).astype(MemoryDesc((), dtype).dtype)
    descs = {name: desc_of(array) for name, array in arrays.items()}
    forward = lz.AttentionForward(engine, **descs, **given, training=diff_dst is not None)
    results = run(forward, arrays)
    if diff_dst is not None:
        arrays["diff_dst"] = np.full(results["dst"].shape, diff_dst, results["dst"].dtype)
        results |= run(lz.AttentionBackward(forward), arrays | results)
    return {name: array.astype(np.float64) for name, array in results.items()}


@st.composite
def attention_problems(draw):
    batches, key_heads, group = draw(one_of(2, 1)), draw(one_of(1, 2, 3)), draw(one_of(2, 1, 1, 3))
    queries, keys, width = (draw(one_of(*sizes)) for sizes in (_QUERIES, _KEYS, _WIDTHS))
    value_width = draw(st.just(width) | one_of(*_WIDTHS))
    types, layouts = (draw(one_of("bf16", *FLOATS)),), draw(one_of(_USUAL[:1], _USUAL, _ANY))
    scores = (batches, key_heads * group, queries, keys)
    problem = {
        "query": draw(descs((*scores[:3], width), types, layouts)),
        "key": draw(descs((batches, key_heads, keys, width), types, layouts)),
        "value": draw(descs((batches, key_heads, keys, value_width), types, layouts)),
        "causal": draw(one_of(None, "top_left", "bottom_right")),
        "scale": draw(one_of(None, None, 0.3, -0.1)),
        "offset": draw(st.just(0) | offsets("query", "key", "value", "dst", "diff_key")),
    }
    if draw(st.booleans()):
        shape = draw(st.just((batches, 1, 1, keys)) | st.just(scores) | broadcast_shapes(scores))
        problem["mask"] = draw(descs(shape, ("u8", *FLOATS), layouts))
    if draw(one_of(False, False, True)):
        problem["lengths"] = [draw(st.integers(0, keys)) for _ in range(batches)]
    return problem
