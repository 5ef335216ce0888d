"""Describing post-ops. primitives/test_fusion.py runs them."""

import dataclasses
import math
import pickle
import re

import numpy as np
import pytest

from dnnl_lz import MemoryDesc, post_ops
from dnnl_lz._reference.post_ops import ARITHMETIC, COMPARISONS, ELTWISE
from dnnl_lz.post_ops import Binary, Eltwise, Sum

DESC = MemoryDesc((1, 3), "f32")


def test_every_algorithm_has_a_reference():
    assert set(post_ops._ELTWISE_ALGORITHMS) == ELTWISE.keys()
    assert set(post_ops._BINARY_ALGORITHMS) == {*ARITHMETIC, *COMPARISONS}


@pytest.mark.parametrize(
    "op", [Eltwise("clip", -math.inf, np.float32(6)), Binary("add", DESC), Sum(0.5, np.int8(3))]
)
def test_post_ops_are_values(op):
    assert len({op, pickle.loads(pickle.dumps(op))}) == 1
    with pytest.raises(dataclasses.FrozenInstanceError):
        setattr(op, dataclasses.fields(op)[0].name, None)


@pytest.mark.parametrize(
    ("kind", "arguments", "error", "message"),
    [
        (Eltwise, ["ReLU"], ValueError, "algorithm must be one of 'relu', 'linear'"),
        (Eltwise, [None], TypeError, "got None"),
        (Eltwise, ["relu", "0.1"], TypeError, "alpha must be a number; got '0.1'"),
        (Eltwise, ["relu", math.nan], ValueError, "alpha must be a number; got nan"),
        (Eltwise, ["linear", 1, math.inf], ValueError, "beta must be finite in float32"),
        (Eltwise, ["linear", 1e39], ValueError, "alpha must be finite in float32"),
        (Eltwise, ["linear", 10**400], ValueError, "alpha must be finite in float32"),
        (Eltwise, ["clip", 6, 0], ValueError, "beta must be at least 6; got 0"),
        (Eltwise, ["soft_relu", 0], ValueError, "alpha must not be 0"),
        (Binary, ["plus", DESC], ValueError, "algorithm must be one of 'add', 'sub'"),
        (Binary, ["add", (1, 3)], TypeError, "src1 must be a MemoryDesc"),
        (Sum, [math.inf], ValueError, "scale must be finite in float32"),
        (Sum, [1, 0.5], TypeError, "zero_point must be an integer; got 0.5"),
        (Sum, [1, 2**31], ValueError, "zero_point must be at most 2147483647"),
    ],
)
def test_refusals(kind, arguments, error, message):
    with pytest.raises(error, match=re.escape(message)):
        kind(*arguments)
