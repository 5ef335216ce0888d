"""Options that constructors refuse, and what they say. test_contract.py has the bad calls."""

import math
import re
from functools import partial

import numpy as np
import pytest

import dnnl_lz as lz
from dnnl_lz.post_ops import Binary, Eltwise, Sum

pytestmark = pytest.mark.quick

SHAPE = (2, 3, 8, 8)


def desc(shape=SHAPE, dtype="f32", **placement):
    return lz.MemoryDesc(shape, dtype, **placement)


SRC = desc()
# A primitive of empty tensors compiles nothing.
EMPTY = desc((0, 6, 8))
RELU = Eltwise("relu")
VALID = {
    lz.LRNForward: {"src": SRC},
    lz.BatchNormForward: {"src": SRC},
    lz.Reduction: {"src": SRC, "algorithm": "norm_lp_sum"},
    lz.PoolingForward: {"src": SRC, "algorithm": "avg_exclude_padding", "kernel": 2},
    lz.Sum: {"srcs": [SRC, SRC]},
    lz.Reorder: {"src": SRC, "dst": desc(dtype="s8")},
    lz.EltwiseForward: {"src": EMPTY, "algorithm": "relu"},
    lz.Binary: {"src0": EMPTY, "src1": EMPTY, "algorithm": "add"},
    lz.PReLUForward: {"src": EMPTY, "weights": desc((1, 6, 1))},
    lz.SoftmaxForward: {"src": EMPTY},
    lz.LayerNormForward: {"src": EMPTY},
    lz.GroupNormForward: {"src": EMPTY, "groups": 2},
    lz.Concat: {"srcs": [EMPTY, EMPTY]},
    lz.ShuffleForward: {"src": EMPTY, "group_size": 2},
    lz.ResamplingForward: {"src": EMPTY, "algorithm": "linear", "size": 4},
    lz.MatMul: {"src": EMPTY, "weights": desc((8, 4))},
    lz.InnerProductForward: {"src": EMPTY, "weights": desc((4, 6, 8))},
}
POST_OPS = [
    ({"post_ops": RELU}, TypeError, "post_ops must be a sequence of post-ops"),
    ({"post_ops": ["relu"]}, TypeError, "post_ops[0] must be a post_ops.Eltwise, Binary or Sum"),
    ({"post_ops": [RELU] * 33}, ValueError, "post_ops has 33 items; the limit is 32"),
    ({"post_ops": [RELU, Binary("add", desc((3,)))]}, ValueError, "post_ops[1] has shape (3,)"),
    ({"post_ops": [Binary("add", desc((1, 2, 1, 1)))]}, ValueError, "does not broadcast to"),
]
RESULTS = [
    ({"dst_dtype": np.float64}, TypeError, "dst_dtype must be one of float32"),
    ({"dst": SRC}, ValueError, "dst must have shape"),
    ({"dst": "f16"}, TypeError, "dst must be a MemoryDesc"),
    ({"dst": SRC, "dst_dtype": "f16"}, ValueError, "give dst or dst_dtype, not both"),
]
DESTINATIONS = [
    ({"dst": desc((2, 3, 64))}, ValueError, "dst must have shape (2, 3, 8, 8); got (2, 3, 64)"),
    ({"dst": desc(strides=(0, 64, 8, 1))}, ValueError, "dst must not overlap itself"),
    ({"dst": desc(strides=(192, 64, 7, 1))}, ValueError, "dst must not overlap itself"),
]
FLOATS_ONLY = ({"src": desc(dtype="s8")}, TypeError, "type float32, float16, bfloat16; got int8")
NORMS = [
    FLOATS_ONLY,
    ({"eps": -1e-5}, ValueError, "eps must be at least 0; got -1e-05"),
    *(
        ({flag: 1}, TypeError, f"{flag} must be True or False; got 1")
        for flag in ("training", "use_global_stats", "use_scale", "use_shift")
    ),
]
AXES = [
    ({"axis": 3}, ValueError, "axis must be at most 2; got 3"),
    ({"axis": -4}, ValueError, "axis must be at least -3; got -4"),
    ({"axis": (1, 2)}, TypeError, "axis must be an integer; got (1, 2)"),
]
# test_matrix_plans.py has the shapes that do not match.
PRODUCTS = [
    *POST_OPS[:4],
    *RESULTS,
    ({"src": desc((8,))}, ValueError, "src must have rank 2 to 6; got rank 1"),
    ({"weights": None}, TypeError, "weights must be a MemoryDesc"),
    ({"bias": 1.0}, TypeError, "bias must be a MemoryDesc"),
    ({"dst_scales": 0.5}, TypeError, "dst_scales must be a MemoryDesc"),
    ({"src_scales": desc((1,), "f16")}, TypeError, "src_scales must have type float32"),
    ({"weights_zero_points": desc((1,), "s32")}, ValueError, "needs integer weights"),
    ({"math": "fp32"}, ValueError, "math must be one of"),
    ({"packed": 1}, TypeError, "packed must be True or False; got 1"),
]
SCALAR = ({"src": desc(())}, ValueError, "src must have rank 1 to 6; got rank 0")
REFUSALS = {
    lz.MatMul: PRODUCTS,
    lz.InnerProductForward: PRODUCTS,
    lz.LRNForward: [
        ({"src": SHAPE}, TypeError, "src must be a MemoryDesc, such as memory.desc"),
        ({"src": desc(dtype="s8")}, TypeError, "type float32, float16, bfloat16; got int8"),
        ({"src": desc((4,))}, ValueError, "src must have rank 2 to 5; got rank 1"),
        ({"src": desc((1,) * 6)}, ValueError, "src must have rank 2 to 5; got rank 6"),
        ({"local_size": 0}, ValueError, "local_size must be at least 1; got 0"),
        ({"local_size": 2**31}, ValueError, "local_size must be at most 2147483647"),
        ({"local_size": 5.0}, TypeError, "local_size must be an integer; got 5.0"),
        ({"alpha": math.inf}, ValueError, "alpha must be finite"),
        ({"alpha": 1e30, "beta": 1e30}, ValueError, "2 * alpha * beta must be finite"),
        ({"beta": math.nan}, ValueError, "beta must be a number; got nan"),
        ({"k": "1"}, TypeError, "k must be a number; got '1'"),
        ({"algorithm": "across"}, ValueError, "'across_channels', 'within_channel'; got 'across'"),
        ({"convention": "caffe"}, ValueError, "convention must be one of 'onednn', 'torch'"),
        ({"training": "no"}, TypeError, "training must be True or False; got 'no'"),
    ],
    lz.BatchNormForward: [
        ({"src": desc(dtype="u8")}, TypeError, "bfloat16, int8; got uint8"),
        ({"src": desc((4,))}, ValueError, "src must have rank 2 to 5; got rank 1"),
        ({"src": desc((1, 2**30 + 1))}, ValueError, "channels of src must be at most 1073741824"),
        ({"src": desc(dtype="s8")}, ValueError, "an int8 src needs use_global_stats=True"),
        (
            {"src": desc(dtype="s8"), "use_global_stats": True, "training": True},
            ValueError,
            "and training=False",
        ),
        ({"eps": -1e-5}, ValueError, "eps must be at least 0; got -1e-05"),
        ({"use_scale": np.ones(3)}, TypeError, "use_scale must be True or False"),
        ({"training": True, "post_ops": [RELU]}, ValueError, "post_ops need training=False"),
        *POST_OPS,
    ],
    lz.Reduction: [
        ({"algorithm": "prod"}, ValueError, "algorithm must be one of 'max', 'min', 'sum', 'mul'"),
        ({"src": desc(())}, ValueError, "src must have rank 1 to 6; got rank 0"),
        ({"src": desc(dtype="s8")}, TypeError, "type float32, float16, bfloat16; got int8"),
        ({"src": desc(dtype="s32"), "algorithm": "norm_lp_sum"}, TypeError, "got int32"),
        ({"axes": [4]}, ValueError, "axes[0] must be at most 3; got 4"),
        ({"axes": [0, -5]}, ValueError, "axes[1] must be at least -4; got -5"),
        ({"axes": [3, -1]}, ValueError, "axes must not repeat an axis; got (3, -1)"),
        ({"axes": "hw"}, TypeError, "axes"),
        ({"p": 0.5}, ValueError, "p must be at least 1; got 0.5"),
        ({"p": math.inf}, ValueError, "p must be finite"),
        ({"eps": math.nan}, ValueError, "eps must be a number; got nan"),
        ({"src": desc((2, 0)), "algorithm": "max"}, ValueError, "'max' needs at least one value"),
        ({"src": desc((2, 0)), "algorithm": "min"}, ValueError, "'min' needs at least one value"),
        *RESULTS,
        *POST_OPS,
    ],
    lz.PoolingForward: [
        ({"algorithm": "avg"}, ValueError, "'avg_exclude_padding'; got 'avg'"),
        ({"src": desc((2, 3))}, ValueError, "src must have rank 3 to 5; got rank 2"),
        ({"kernel": 0}, ValueError, "kernel must be at least 1; got 0"),
        ({"kernel": 2.0}, TypeError, "kernel must be an integer; got 2.0"),
        ({"kernel": (2, 2, 2)}, ValueError, "one per spatial axis: 2; got (2, 2, 2)"),
        ({"kernel": (2, 9), "strides": 1}, ValueError, "spans 9 on axis 3, but src has only 8"),
        ({"kernel": 2**16, "padding": 2**15}, ValueError, "taps in kernel must be at most"),
        ({"strides": (1, 0)}, ValueError, "strides[1] must be at least 1; got 0"),
        ({"dilation": 0}, ValueError, "dilation must be at least 1; got 0"),
        ({"padding": -1}, ValueError, "padding must be at least 0; got -1"),
        ({"padding": (1, 1, 1, 1)}, ValueError, "a (before, after) pair per spatial axis: 2"),
        ({"padding": [0, (0, -3)]}, ValueError, "at least minus the stride, -2; got -3"),
        ({"padding": 2**28}, ValueError, "must be at most 536870912 long"),
        ({"padding": 2}, ValueError, "leaves a window without a tap inside src"),
        ({"padding": 1, "dilation": 9}, ValueError, "leaves a window without a tap inside src"),
        ({"ceil_mode": 1}, TypeError, "ceil_mode must be True or False; got 1"),
        ({"kernel": None, "strides": 2}, ValueError, "global pooling (kernel=None) takes no"),
        (
            {"kernel": None, "algorithm": "max", "src": desc((2, 3, 0))},
            ValueError,
            "'max' needs at least one value",
        ),
        *RESULTS,
        *POST_OPS,
    ],
    lz.Sum: [
        ({"srcs": SRC}, TypeError, "srcs must be a sequence of MemoryDesc"),
        ({"srcs": []}, ValueError, "srcs must hold at least one MemoryDesc"),
        ({"srcs": [SRC, None]}, TypeError, "srcs[1] must be a MemoryDesc"),
        ({"srcs": [SRC, desc((1, 3, 1, 1))]}, ValueError, "srcs[1] must have shape (2, 3, 8, 8)"),
        ({"scales": [1]}, ValueError, "scales must have one value per source: 2; got 1"),
        ({"scales": 2}, TypeError, "scales must be a sequence of numbers; got 2"),
        ({"scales": [1, math.inf]}, ValueError, "scales[1] must be finite"),
        *DESTINATIONS,
    ],
    lz.Reorder: [
        ({"dst": "nhwc"}, TypeError, "dst must be a MemoryDesc"),
        ({"src_scales": 0.5}, TypeError, "src_scales must be a MemoryDesc"),
        ({"dst_scales": desc((1,), "f16")}, TypeError, "dst_scales must have type float32"),
        ({"dst_scales": desc((3,))}, ValueError, "dst_scales has shape (3,), which does not"),
        ({"dst_zero_points": desc((1,))}, TypeError, "dst_zero_points must have type int32"),
        ({"src_zero_points": desc((1,), "s32")}, ValueError, "needs an integer src; got float32"),
        ({"post_ops": [RELU]}, ValueError, "may hold one post_ops.Sum"),
        ({"post_ops": [Sum(), Sum()]}, ValueError, "may hold one post_ops.Sum"),
        ({"post_ops": [Sum(1, 3)]}, ValueError, "with no zero_point of its own"),
        *DESTINATIONS,
    ],
    lz.EltwiseForward: [
        ({"src": SHAPE}, TypeError, "src must be a MemoryDesc"),
        ({"algorithm": "gelu"}, ValueError, "algorithm must be one of 'relu', 'linear'"),
        ({"algorithm": "abs_use_dst_for_bwd"}, ValueError, "got 'abs_use_dst_for_bwd'"),
        ({"alpha": math.inf}, ValueError, "alpha must be finite"),
        ({"beta": "1"}, TypeError, "beta must be a number; got '1'"),
        ({"algorithm": "clip", "alpha": 1, "beta": 0}, ValueError, "beta must be at least 1"),
        ({"algorithm": "soft_relu", "alpha": 0}, ValueError, "alpha must not be 0"),
        ({"algorithm": "relu_use_dst_for_bwd", "alpha": -1}, ValueError, "at least 0 for relu_use"),
        ({"algorithm": "elu_use_dst_for_bwd", "alpha": -1}, ValueError, "at least 0 for elu_use"),
    ],
    lz.Binary: [
        ({"algorithm": "prelu"}, ValueError, "'ge', 'select'; got 'prelu'"),
        ({"src1": "2"}, TypeError, "src1 must be a MemoryDesc"),
        ({"src1": desc((8, 6))}, ValueError, "src0 (0, 6, 8), src1 (8, 6) do not broadcast"),
        ({"src1": desc((1, 3, 8))}, ValueError, "src1 (1, 3, 8) do not broadcast"),
        ({"algorithm": "select"}, ValueError, "src2 must be given for 'select'"),
        ({"src2": EMPTY}, ValueError, "and only for it"),
        ({"algorithm": "select", "src2": True}, TypeError, "src2 must be a MemoryDesc"),
        ({"algorithm": "select", "src2": SRC}, ValueError, "src2 (2, 3, 8, 8) do not broadcast"),
        *RESULTS,
        *POST_OPS,
    ],
    lz.PReLUForward: [
        FLOATS_ONLY,
        ({"weights": desc((1, 6, 1), "u8")}, TypeError, "weights must have type float32"),
        ({"weights": desc((6,))}, ValueError, "weights has shape (6,), which does not"),
        ({"src": desc((2, 1, 8))}, ValueError, "weights has shape (1, 6, 1), which does not"),
    ],
    lz.SoftmaxForward: [
        FLOATS_ONLY,
        SCALAR,
        ({"log": "yes"}, TypeError, "log must be True or False; got 'yes'"),
        ({"dst_dtype": "u8"}, TypeError, "dst_dtype must"),
        *AXES,
    ],
    lz.LayerNormForward: [
        SCALAR,
        ({"src": desc((0, 2**31))}, ValueError, "last extent of src must be at most 2147483647"),
        ({"src": desc((2**31, 0))}, ValueError, "the rows of src must be at most 2147483647"),
        ({"rms": None}, TypeError, "rms must be True or False; got None"),
        ({"dst_dtype": "s8"}, TypeError, "dst_dtype must"),
        ({"scale_shift_dtype": "s32"}, TypeError, "scale_shift_dtype must"),
        *NORMS,
    ],
    lz.GroupNormForward: [
        ({"src": desc((4,))}, ValueError, "src must have rank 2 to 5; got rank 1"),
        ({"src": desc((2**15, 2**16, 0))}, ValueError, "of src must be at most 1073741824"),
        ({"groups": 0}, ValueError, "groups must be at least 1; got 0"),
        ({"groups": 2.0}, TypeError, "groups must be an integer; got 2.0"),
        ({"groups": 4}, ValueError, "groups must divide"),
        ({"training": True, "post_ops": [RELU]}, ValueError, "post_ops need training=False"),
        *NORMS,
        *POST_OPS,
    ],
    lz.Concat: [
        ({"srcs": SRC}, TypeError, "srcs must be a sequence of MemoryDesc"),
        ({"srcs": []}, ValueError, "srcs must hold at least one MemoryDesc"),
        ({"srcs": [SRC, None]}, TypeError, "srcs[1] must be a MemoryDesc"),
        ({"srcs": [desc(())]}, ValueError, "srcs[0] must have rank 1 to 6"),
        ({"srcs": [SRC, desc((2, 3, 8, 7))]}, ValueError, "except along axis 1; got (2, 3, 8, 7)"),
        ({"srcs": [desc((2, 3)), desc((2,))]}, ValueError, "srcs[1] must have shape (2, 3)"),
        *AXES,
        *(({"srcs": [SRC], **change}, *rest) for change, *rest in DESTINATIONS),
    ],
    lz.ShuffleForward: [
        SCALAR,
        ({"group_size": 0}, ValueError, "group_size must be at least 1; got 0"),
        ({"group_size": 4}, ValueError, "group_size must divide 6"),
        *AXES,
    ],
    lz.ResamplingForward: [
        ({"src": desc((2, 3))}, ValueError, "src must have rank 3 to 5; got rank 2"),
        ({"algorithm": "bilinear"}, ValueError, "'nearest', 'linear'; got 'bilinear'"),
        ({"coordinates": "asymmetric"}, ValueError, "'align_corners'; got 'asymmetric'"),
        ({"algorithm": "nearest", "coordinates": "align_corners"}, ValueError, "of nearest"),
        ({"size": None}, ValueError, "exactly one of size, factors and dst; got none"),
        ({"factors": 2}, ValueError, "got size and factors"),
        ({"size": (4, 4)}, ValueError, "one per spatial axis: 1; got (4, 4)"),
        ({"size": -1}, ValueError, "size must be at least 0; got -1"),
        ({"size": 4.0}, TypeError, "size must be an integer; got 4.0"),
        ({"size": 2**24 + 1}, ValueError, "extents of at most 16777216"),
        ({"size": None, "factors": 0}, ValueError, "factors must be positive"),
        ({"size": None, "factors": [math.inf]}, ValueError, "factors[0] must be finite"),
        ({"size": None, "dst": desc((0, 5, 8))}, ValueError, "dst must have shape (0, 6, 8)"),
        ({"size": None, "dst": SRC}, ValueError, "dst must have rank 3"),
        ({"src": desc((2, 3, 0))}, ValueError, "is empty, so it cannot fill shape (2, 3, 4)"),
    ],
}


@pytest.mark.parametrize(
    ("kind", "change", "error", "message"),
    [
        pytest.param(kind, *case, id=f"{kind.__name__}: {case[2]}")
        for kind, cases in REFUSALS.items()
        for case in cases
    ],
)
def test_bad_options(engine, kind, change, error, message):
    with pytest.raises(error, match=re.escape(message)):
        kind(engine, **VALID[kind] | change)


@pytest.mark.parametrize("kind", VALID)
def test_the_engine_must_be_one(engine, kind):
    assert kind(engine, **VALID[kind]).engine is engine
    with pytest.raises(TypeError, match="engine must be an Engine, or a Target; got 'cpu'"):
        kind("cpu", **VALID[kind])


@pytest.mark.parametrize("kind", [getattr(lz, name) for name in lz.__all__ if "Backward" in name])
def test_a_backward_needs_its_own_kind_of_forward(engine, kind):
    forward = kind.__name__.partition("Backward")[0] + "Forward"
    with pytest.raises(TypeError, match=f"forward must be a {forward}; got <Sum"):
        kind(lz.Sum(engine, [SRC]))


def test_forwards_that_have_no_backward(engine):
    pool = partial(lz.PoolingForward, engine, kernel=2)
    with pytest.raises(ValueError, match="training=True"):
        lz.BatchNormBackward(lz.BatchNormForward(engine, SRC))
    with pytest.raises(ValueError, match="training=True"):
        lz.PoolingBackward(pool(SRC, "max"))
    with pytest.raises(ValueError, match="no post_ops"):
        lz.PoolingBackward(pool(SRC, "avg_include_padding", post_ops=[RELU]))
    with pytest.raises(TypeError, match=r"src of forward must have type .*; got int8"):
        lz.PoolingBackward(pool(desc(dtype="s8"), "max", training=True))
    with pytest.raises(TypeError, match=r"dst of forward must have type .*; got uint8"):
        lz.PoolingBackward(pool(SRC, "avg_include_padding", dst_dtype="u8"))


@pytest.mark.parametrize(
    ("kind", "change", "error", "message"),
    [
        ("Eltwise", {"algorithm": "round"}, ValueError, "'round', which has no backward"),
        ("Eltwise", {"src": desc((0,), "s8")}, TypeError, "src of forward must have type"),
        ("LayerNorm", {}, ValueError, "training=True"),
        ("GroupNorm", {}, ValueError, "training=True"),
        ("Resampling", {"dst_dtype": "u8"}, TypeError, "dst of forward must have type"),
        ("Resampling", {"src": desc((0, 1, 1), "u8")}, TypeError, "src of forward must have type"),
    ],
)
def test_options_that_rule_out_a_backward(engine, kind, change, error, message):
    forward = getattr(lz, f"{kind}Forward")
    primitive = forward(engine, **VALID[forward] | change)
    with pytest.raises(error, match=message):
        getattr(lz, f"{kind}Backward")(primitive)
