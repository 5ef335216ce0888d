"""Descriptors and post-ops that an earlier version pickled."""

import pickle
from pathlib import Path

from dnnl_lz import MemoryDesc, post_ops


def stored(kind):
    path = Path(__file__).parent / "stored" / "descriptors_0.1.0.pickle"
    return pickle.loads(path.read_bytes())[kind]


def test_descriptors():
    assert stored("descriptors") == [
        MemoryDesc((2, 3, 4, 5), "f32"),
        MemoryDesc((2, 3, 4, 5), "bf16", "nhwc"),
        MemoryDesc((2, 20, 4, 5), "s8", "nChw16c"),
        MemoryDesc((3, 4), "f16", strides=(10, 2)),
        MemoryDesc((), "s32"),
    ]


def test_post_ops_keep_the_parameters_that_they_had_by_default():
    assert stored("post_ops") == [
        *[post_ops.Eltwise(name, 0.0, 0.0) for name in ("relu", "elu", "swish", "hardswish")],
        post_ops.Eltwise("clip", -1.0, 6.0),
        post_ops.Binary("mul", MemoryDesc((1, 3, 1, 1), "f32")),
        post_ops.Sum(1.0, 0),
        post_ops.Sum(0.5, 3),
    ]
