"""Hypothesis strategies for whole problems: keyword arguments for the functions in `checks`."""

import numpy as np
from hypothesis import strategies as st

from dnnl_lz import post_ops
from dnnl_lz._reference import pooling as pooling_reference
from dnnl_lz._reference.elementwise import USE_DST
from dnnl_lz._reference.post_ops import ARITHMETIC, COMPARISONS
from dnnl_lz._reference.reduction import ALGORITHMS, NORMS

from .harness import few_values, ordinary
from .strategies import (
    BYTES,
    FLOATS,
    FUNCTIONS,
    LAYOUTS,
    TYPES,
    broadcast_shapes,
    chains,
    descs,
    distinct,
    long_shapes,
    one_of,
    shapes,
)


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


def _function(op, suffix=""):
    return {"algorithm": op.algorithm + suffix, "alpha": op.alpha, "beta": op.beta}


_INVERTIBLE = ("relu", "tanh", "elu", "sqrt", "logistic", "exp", "clip_v2")
# The options of EltwiseForward that reach each branch of each algorithm.
ELTWISE_OPTIONS = [_function(op) for op in FUNCTIONS] + [
    _function(op, USE_DST) for op in FUNCTIONS if op.algorithm in _INVERTIBLE
]


def eltwise_id(options):
    return "{algorithm}({alpha:g}, {beta:g})".format(**options)


def _axes(shape):
    return st.integers(-len(shape), len(shape) - 1)


def _divisors(number):
    """The divisors of `number`, with the two trivial ones last."""
    return st.sampled_from([*(n for n in range(2, number) if number % n == 0), 1, number])


def _other_type(types):
    return one_of(None, None, *types)


@st.composite
def eltwise_problems(draw, types=TYPES, layouts=LAYOUTS):
    src = draw(descs(draw(shapes(1, 6)), types, layouts))
    options = draw(st.sampled_from(ELTWISE_OPTIONS))
    has_gradient = src.dtype.kind not in "iu" and options["algorithm"] != "round"
    return {"src": src, **options, "backward": has_gradient}


@st.composite
def binary_problems(draw, types=TYPES, layouts=LAYOUTS):
    shape = draw(shapes(1, 6))
    algorithm = draw(one_of(*ARITHMETIC, "select", *ARITHMETIC, "select", *COMPARISONS))
    names = ("src0", "src1", "src2")[: 2 + (algorithm == "select")]
    whole = draw(st.sampled_from(names))
    extents = st.just(shape) | broadcast_shapes(shape)
    problem = {
        "algorithm": algorithm,
        "values": few_values if algorithm in COMPARISONS else ordinary,
    }
    for name in names:
        problem[name] = draw(descs(shape if name == whole else draw(extents), types, layouts))
    return problem


@st.composite
def fused_binary_problems(draw):
    problem = draw(binary_problems())
    shapes_given = [desc.shape for name, desc in problem.items() if name.startswith("src")]
    return problem | draw(_dst_options(np.broadcast_shapes(*shapes_given), TYPES))


@st.composite
def prelu_problems(draw, types=FLOATS, layouts=LAYOUTS):
    shape = draw(shapes(1, 6))
    return {
        "src": draw(descs(shape, types, layouts)),
        "weights": draw(descs(draw(broadcast_shapes(shape)), types, layouts)),
    }


@st.composite
def softmax_problems(draw, types=FLOATS, layouts=LAYOUTS, long=False):
    shape = draw(long_shapes(1, 3) if long else shapes(1, 6))
    axes = st.just(shape.index(max(shape))) if long else _axes(shape)
    return {
        "src": draw(descs(shape, types, layouts)),
        "axis": draw(axes),
        "log": draw(st.booleans()),
        "dst_dtype": draw(_other_type(types)),
    }


def _norm_options(training):
    return st.fixed_dictionaries(
        {
            "eps": one_of(1e-5, 0.25),
            "training": st.just(training),
            "use_global_stats": one_of(False, False, False, True),
            "use_scale": one_of(True, False),
            "use_shift": one_of(True, False),
        }
    )


@st.composite
def layer_norm_problems(
    draw, types=FLOATS, layouts=LAYOUTS, training=True, ranks=(1, 6), long=False
):
    shape = draw(long_shapes(1, 3) if long else shapes(*ranks))
    return draw(_norm_options(training)) | {
        "src": draw(descs(shape, types, layouts)),
        "rms": draw(one_of(False, False, True)),
        "scale_shift_dtype": draw(one_of("f32", *types)),
        "dst_dtype": draw(_other_type(types)),
    }


@st.composite
def group_norm_problems(draw, types=FLOATS, layouts=LAYOUTS, training=True, long=False):
    shape = draw(long_shapes(2, 4) if long else shapes(2, 5))
    return draw(_norm_options(training)) | {
        "src": draw(descs(shape, types, layouts)),
        "groups": draw(_divisors(shape[1])),
        "post_ops": [] if training else draw(chains(shape)),
    }


@st.composite
def concat_problems(draw, types=TYPES, layouts=LAYOUTS, parts=(16, 3, 8, 1, 0, 21, 32)):
    shape = list(draw(shapes(1, 6)))
    axis = draw(_axes(shape))
    if draw(st.booleans()):
        types, layouts = [draw(st.sampled_from(types))], [draw(st.sampled_from(layouts))]
    srcs = [draw(descs(tuple(shape), types, layouts))]
    for _ in range(draw(one_of(1, 2, 0, 3))):
        shape[axis] = draw(st.sampled_from(parts))
        srcs.append(draw(descs(tuple(shape), types, layouts)))
    shape[axis] = sum(src.shape[axis] for src in srcs)
    dst = draw(st.none() | descs(tuple(shape), types, distinct(layouts) or ["plain"]))
    return {"srcs": srcs, "axis": axis, "dst": dst}


@st.composite
def shuffle_problems(draw, types=TYPES, layouts=LAYOUTS):
    shape = list(draw(shapes(1, 5)))
    axis, group_size = draw(_axes(shape)), draw(one_of(3, 2, 4, 1, 8, 29))
    shape[axis] = group_size * min(shape[axis], draw(one_of(2, 3, 4, 16)))
    return {
        "src": draw(descs(tuple(shape), types, layouts)),
        "group_size": group_size,
        "axis": axis,
    }


MAPPINGS = [
    ("linear", "half_pixel"),
    ("nearest", "half_pixel"),
    ("linear", "align_corners"),
    ("nearest", "asymmetric"),
]


@st.composite
def resampling_problems(draw, types=FLOATS, layouts=LAYOUTS, mappings=MAPPINGS):
    shape = draw(shapes(3, 5))
    algorithm, coordinates = draw(st.sampled_from(mappings))
    size = tuple(draw(one_of(2 * n, n + 3, (n + 1) // 2, n, 3 * n - 1, 1, 5)) for n in shape[2:])
    return {
        "src": draw(descs(shape, types, layouts)),
        "algorithm": algorithm,
        "coordinates": coordinates,
        "size": size,
    }


def has_no_ties(problem):
    """Whether rounding cannot change the nearest input, as it can for oneDNN and PyTorch."""
    if problem["algorithm"] == "linear":
        return True
    start = 0.5 if problem["coordinates"] == "half_pixel" else 0
    for inputs, outputs in zip(problem["src"].shape[2:], problem["size"], strict=True):
        exact_scale = float(np.float32(inputs / outputs)) * outputs == inputs
        if not exact_scale and not all((np.arange(not start, outputs) + start) * inputs % outputs):
            return False
    return True


@st.composite
def converting_resampling_problems(draw):
    problem = draw(resampling_problems(TYPES))
    if draw(st.booleans()):
        return problem | {"dst_dtype": draw(st.sampled_from(TYPES))}
    shape = problem["src"].shape[:2] + problem.pop("size")
    return problem | {"dst": draw(descs(shape, TYPES, distinct(LAYOUTS)))}
