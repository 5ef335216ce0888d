"""Hypothesis strategies for tensors and for whole problems.

A problem is a dict of keyword arguments for its function in `checks`. The examples are the same
on every run. DNNL_LZ_TEST_DEPTH multiplies their number, and DNNL_LZ_TEST_SEED picks others.
"""

import math
import os
from string import ascii_lowercase

import hypothesis
from hypothesis import strategies as st
from hypothesis.internal.conjecture import providers

from dnnl_lz import MemoryDesc, post_ops
from tests.reference import pooling as pooling_reference
from tests.reference.post_ops import ARITHMETIC, COMPARISONS, ELTWISE
from tests.reference.reduction import ALGORITHMS, NORMS

from .harness import few_values, ordinary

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
    """Run a test on about `count` of `problems`, as its argument ``problem``."""
    settings = hypothesis.settings(
        max_examples=math.ceil(count * DEPTH),
        database=None,
        deadline=None,
        derandomize=False,
        # Shrinking would compile kernels for minutes.
        phases=[hypothesis.Phase.generate],
        suppress_health_check=[hypothesis.HealthCheck.too_slow],
    )
    return lambda test: hypothesis.seed(SEED)(settings(hypothesis.given(problem=problems)(test)))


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


@st.composite
def _dst_options(draw, shape, types):
    """The keywords that describe a dst of `shape` and its post-ops."""
    options = {"post_ops": draw(chains(shape))}
    how = draw(one_of("like src", "like src", "dst_dtype", "dst"))
    if how == "dst_dtype":
        options["dst_dtype"] = draw(st.sampled_from(types))
    elif how == "dst":
        options["dst"] = draw(descs(shape, types, distinct(LAYOUTS)))
    return options


@st.composite
def lrn_problems(draw, types=FLOATS, layouts=LAYOUTS, conventions=("onednn", "torch", "onnx")):
    algorithm = draw(one_of("across_channels", "across_channels", "within_channel"))
    across = algorithm == "across_channels"
    return {
        "src": draw(descs(draw(shapes(2, 5)), types, layouts)),
        "algorithm": algorithm,
        "local_size": draw(one_of(5, 1, 2, 3, 4, 6, *((9, 16, 35) if across else ()))),
        "convention": draw(st.sampled_from(conventions)),
        "alpha": draw(one_of(1.0, 0.1, 3.0)),
        "beta": draw(one_of(0.75, 0.5, 1.0, 0.6, 1.75)),
        "k": draw(one_of(1.0, 2.0, 0.125)),
    }


@st.composite
def batch_norm_problems(draw, types=FLOATS, layouts=LAYOUTS, training=True, fusions=2):
    """`fusions` is how many of the ReLU and the add with ReLU may be chosen."""
    problem = {
        "src": draw(descs(draw(shapes(2, 5)), types, layouts)),
        "eps": draw(one_of(1e-5, 0.25)),
        "training": training,
        "use_global_stats": types == ("s8",) or draw(one_of(False, False, True)),
        "use_scale": draw(st.booleans()),
        "use_shift": draw(st.booleans()),
    }
    if fusion := draw(one_of(None, *("fuse_relu", "fuse_add_relu")[:fusions])):
        problem[fusion] = True
    return problem


@st.composite
def reduction_problems(draw, types=(*FLOATS, *BYTES), layouts=LAYOUTS):
    algorithm, shape = draw(st.sampled_from(ALGORITHMS)), draw(shapes(1, 6))
    axes = draw(st.sets(st.sampled_from(range(len(shape))), min_size=1))
    problem = {"algorithm": algorithm, "axes": tuple(sorted(axes))}
    if algorithm in NORMS:
        types = [name for name in types if name in FLOATS]
        problem |= {"p": draw(one_of(2.0, 1.0, 1.5, 3.0)), "eps": draw(one_of(0.0, 0.5, 20.0))}
    if algorithm == "mul":
        # Repeated factors would leave float32's range.
        layouts = distinct(layouts)
    return problem | {"src": draw(descs(shape, types, layouts))}


def reduced_shape(problem):
    return tuple(1 if i in problem["axes"] else n for i, n in enumerate(problem["src"].shape))


@st.composite
def fused_reduction_problems(draw):
    problem = draw(reduction_problems())
    return problem | draw(_dst_options(reduced_shape(problem), (*FLOATS, *BYTES)))


@st.composite
def _axis_windows(draw, extent, algorithm, ceil_mode):
    """Kernel, stride, padding and dilation of an axis on which at least one window fits."""
    kernel, stride = draw(one_of(3, 2, 1, 4, 5)), draw(one_of(2, 1, 3))
    dilation = min(draw(one_of(1, 1, 2, 3)), extent)
    span = (kernel - 1) * dilation + 1
    # Only the average that leaves padding out has no value for a window of padding alone.
    most = span - 1 if algorithm == "avg_exclude_padding" else span
    before = draw(st.integers(0, most))
    after = draw(st.integers(max(span - extent - before, 0 if ceil_mode else -1), most))
    return kernel, stride, (before, after), dilation


@st.composite
def pooling_problems(draw, types=FLOATS, layouts=LAYOUTS):
    algorithm, shape = draw(st.sampled_from(pooling_reference.ALGORITHMS)), draw(shapes(3, 5))
    problem = {"src": draw(descs(shape, types, layouts)), "algorithm": algorithm}
    if algorithm == "max":
        problem["values"] = draw(one_of(ordinary, few_values))
    if draw(one_of(True, True, True, False)):
        ceil_mode = draw(one_of(False, False, True))
        axes = [draw(_axis_windows(extent, algorithm, ceil_mode)) for extent in shape[2:]]
        window = zip(
            ("kernel", "strides", "padding", "dilation"), zip(*axes, strict=True), strict=True
        )
        problem |= dict(window, ceil_mode=ceil_mode)
    return problem


def window_of(problem):
    names = ("kernel", "strides", "padding", "dilation", "ceil_mode")
    return {name: problem[name] for name in names if name in problem}


@st.composite
def fused_pooling_problems(draw):
    problem = draw(pooling_problems(TYPES))
    shape = problem["src"].shape
    plane = pooling_reference.Windows(shape[2:], **window_of(problem)).plane
    return problem | draw(_dst_options(shape[:2] + plane, TYPES))


@st.composite
def sum_problems(draw, types=TYPES, layouts=LAYOUTS):
    shape = draw(shapes(1, 6))
    first = draw(descs(shape, types, layouts))
    others = st.just(first) if draw(st.booleans()) else descs(shape, types, layouts)
    srcs = [first] + [draw(others) for _ in range(draw(one_of(1, 0, 2, 3, 4)))]
    scales = st.tuples(*[one_of(1.0, -1.0, 0.3, 2.5, 0.0)] * len(srcs))
    return {
        "srcs": srcs,
        "scales": draw(st.none() | scales),
        "dst": draw(st.none() | descs(shape, types, distinct(layouts))),
    }


@st.composite
def reorder_problems(draw, types=TYPES, layouts=LAYOUTS):
    shape = draw(shapes(1, 6))
    return {
        "src": draw(descs(shape, types, layouts)),
        "dst": draw(descs(shape, types, distinct(layouts))),
    }


@st.composite
def quantizing_problems(draw):
    problem = draw(reorder_problems((*FLOATS, *BYTES)))
    extents = st.just((1,)) | broadcast_shapes(problem["src"].shape)
    for side in ("src", "dst"):
        if draw(st.booleans()):
            problem[f"{side}_scales"] = draw(descs(draw(extents), ["f32"]))
        if problem[side].dtype.kind in "iu" and draw(st.booleans()):
            problem[f"{side}_zero_points"] = draw(descs(draw(extents), ["s32"]))
    if draw(one_of(False, False, True)):
        problem["post_ops"] = [post_ops.Sum(draw(one_of(1.0, -0.5)))]
    return problem


def combined(problems, **extras):
    """`problems`, each with a keyword drawn from each of `extras`."""
    return st.builds(lambda problem, more: problem | more, problems, st.fixed_dictionaries(extras))
