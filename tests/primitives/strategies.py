"""Hypothesis strategies for tensors and post-ops, and the choice of examples.

The examples are the same on every run. DNNL_LZ_TEST_DEPTH multiplies their number, and
DNNL_LZ_TEST_SEED picks others.
"""

import math
import os
from string import ascii_lowercase

import hypothesis
import pytest
from hypothesis import strategies as st
from hypothesis.internal.conjecture import providers

from dnnl_lz import MemoryDesc, post_ops
from dnnl_lz._reference.post_ops import ARITHMETIC, COMPARISONS, ELTWISE

DEPTH = float(os.environ.get("DNNL_LZ_TEST_DEPTH", "1"))
SEED = int(os.environ.get("DNNL_LZ_TEST_SEED", "0"))

FLOATS = ("f32", "f16", "bf16")
BYTES = ("s8", "u8")
TYPES = (*FLOATS, *BYTES, "s32")
DENSE_LAYOUTS = ("plain", "last", "blocked")
LAYOUTS = (*DENSE_LAYOUTS, "plain", "last", "any block", "permuted", "gaps", "broadcast")

_EXTENTS = (3, 1, 2, 4, 5, 7, 8, 9, 12, 16, 17, 24, 31, 32, 33, 40, 64, 67, 130)
_MOST_ELEMENTS = 20_000

# Hypothesis mixes in literals from whichever of our modules are imported, and has no setting for
# that. The examples, and so the kernels to compile, would change with the choice of tests.
providers.is_local_module_file = lambda path: False


def examples(count, problems):
    """Run a test on about `count` of `problems`, as its argument ``problem``.

    The quick suite runs it on one schedule.
    """
    settings = hypothesis.settings(
        max_examples=math.ceil(count * DEPTH),
        database=None,
        deadline=None,
        derandomize=False,
        # Shrinking would compile kernels for minutes.
        phases=[hypothesis.Phase.generate],
        suppress_health_check=[hypothesis.HealthCheck.too_slow],
    )
    given, quick = hypothesis.given(problem=problems), pytest.mark.quick(1)
    return lambda test: quick(hypothesis.seed(SEED)(settings(given(test))))


def leading(count, cases):
    """The first `count` times the depth of `cases`, and all of them from a depth of 2."""
    return list(cases)[: None if DEPTH >= 2 else math.ceil(count * DEPTH)]


def one_of(*choices):
    return st.sampled_from(choices)


def layout_tag(rank, kind, block=16):
    """The letter tag of a "plain", channels-"last" or "blocked" tensor of any rank."""
    letters = ascii_lowercase[:rank]
    if kind == "plain" or rank < 2:
        return letters
    return f"a{letters[2:]}b" if kind == "last" else f"aB{letters[2:]}{block}b"


def dense(shape, kind="plain", dtype="f32"):
    return MemoryDesc(shape, dtype, layout_tag(len(shape), kind))


@st.composite
def shapes(draw, min_rank, max_rank):
    """Shapes whose extents lie on both sides of the usual vector widths."""
    rank = draw(st.integers(min_rank, max_rank))
    shape = [draw(st.sampled_from(_EXTENTS)) for _ in range(rank)]
    while math.prod(shape) > _MOST_ELEMENTS:
        axis = draw(st.sampled_from([axis for axis in range(rank) if shape[axis] > 3]))
        shape[axis] = max(shape[axis] // 4, 2)
    return tuple(shape)


@st.composite
def long_shapes(draw, min_rank, max_rank):
    """Shapes of up to a million elements, with one axis of any length up to 2**18."""
    shape = list(draw(shapes(min_rank, max_rank)))
    axis, scale = draw(st.sampled_from(range(len(shape))[::-1])), draw(one_of(*range(5, 18)))
    length = draw(st.integers(2**scale, 2 ** (scale + 1)))
    shape[axis] = length - length % draw(one_of(1, 2, 8, 32))
    while math.prod(shape) > 2**20:
        other = max((i for i in range(len(shape)) if i != axis), key=shape.__getitem__)
        shape[other] = -(-shape[other] // 3)
    return tuple(shape)


@st.composite
def descs(draw, shape, types=FLOATS, layouts=LAYOUTS):
    dtype, kind, rank = draw(st.sampled_from(types)), draw(st.sampled_from(layouts)), len(shape)
    if kind == "any block":
        return MemoryDesc(shape, dtype, layout_tag(rank, "blocked", draw(one_of(4, 8, 16, 32))))
    if kind in DENSE_LAYOUTS:
        # Only the blocked layouts that oneDNN has too.
        kind = "last" if kind == "blocked" and rank not in (3, 4, 5) else kind
        return MemoryDesc(shape, dtype, layout_tag(rank, kind, draw(one_of(16, 8))))
    usual = one_of(*(layout_tag(rank, kind) for kind in ("plain", "last")))
    permuted = st.permutations(ascii_lowercase[:rank]).map("".join)
    tag = draw(permuted if kind == "permuted" else usual | permuted)
    if kind == "permuted":
        return MemoryDesc(shape, dtype, tag)
    strides, stride = [0] * rank, draw(one_of(1, 1, 2))
    for axis in reversed([ascii_lowercase.index(letter) for letter in tag]):
        if kind != "broadcast" or draw(st.booleans()):
            strides[axis] = stride
            stride = stride * shape[axis] + draw(one_of(0, 1, 8))
    return MemoryDesc(shape, dtype, strides=strides)


def distinct(layouts):
    """Those of `layouts` that give each element its own address."""
    return tuple(kind for kind in layouts if kind != "broadcast")


def broadcast_shapes(shape):
    return st.tuples(*(one_of(1, extent) for extent in shape))


def offsets(*names):
    """Mostly aligned; else all tensors, or one of `names`, a few elements off."""
    return one_of(0, 0, 0, 0, 16, 1, *({name: 3} for name in names))


_PARAMETERS = {
    "relu": [(0, 0), (0.1, 0)],
    "linear": [(-1.5, 0.25)],
    "clip": [(-1, 6)],
    "clip_v2": [(0, math.inf)],
    "hardsigmoid": [(1 / 6, 0.5)],
    "hardswish": [(1 / 6, 0.5)],
    "pow": [(2, 1.5), (-1, 3), (1, -2), (3, 0)],
    "elu": [(1.5, 0)],
    "swish": [(1.702, 0)],
    "soft_relu": [(1, 0), (-2, 0)],
}
# Every eltwise function, with parameters that reach each of its branches.
FUNCTIONS = [
    post_ops.Eltwise(name, *pair) for name in ELTWISE for pair in _PARAMETERS.get(name, [(0, 0)])
]


def function_id(op):
    return f"{op.algorithm}({op.alpha:g}, {op.beta:g})"


# Functions that are defined everywhere and keep a chain's values in range.
_TAME = one_of(
    post_ops.Eltwise("relu"),
    post_ops.Eltwise("relu", 0.1),
    post_ops.Eltwise("linear", -0.5, 1.25),
    post_ops.Eltwise("clip", -1.0, 2.0),
    post_ops.Eltwise("abs"),
    post_ops.Eltwise("logistic"),
    post_ops.Eltwise("hardsigmoid", 0.2, 0.5),
)


@st.composite
def chains(draw, shape):
    """Post-ops for a dst of `shape`; none in half of the cases."""
    operands = broadcast_shapes(shape).flatmap(lambda part: descs(part, TYPES))
    binary = st.builds(post_ops.Binary, one_of(*ARITHMETIC, *ARITHMETIC, *COMPARISONS), operands)
    accumulate = st.builds(post_ops.Sum, one_of(1.0, -0.5))
    length = draw(one_of(0, 0, 0, 1, 2, 3))
    return [draw(binary | _TAME | accumulate) for _ in range(length)]


def combined(problems, **extras):
    """`problems`, each with a keyword drawn from each of `extras`."""
    return st.builds(lambda problem, more: problem | more, problems, st.fixed_dictionaries(extras))
