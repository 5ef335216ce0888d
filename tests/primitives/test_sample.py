"""A quick sample of every shipped kernel, for slow checkers: ``pytest -m sample``."""

import pytest

from dnnl_lz import MemoryDesc, post_ops
from dnnl_lz._check.networks import network
from dnnl_lz._planning.core import builder
from dnnl_lz._planning.loops import filter_gpu
from dnnl_lz._planning.norm import layer_norm_gpu
from dnnl_lz.primitives import base
from tests.kernels import reachable

from . import checks
from .attention_problems import tensors
from .recurrent_problems import only
from .strategies import dense, leading
from .tour import check_layers

pytestmark = [pytest.mark.sample, pytest.mark.quick]


@pytest.fixture
def planned(monkeypatch):
    """The names of the kernels in every plan that the test makes."""
    names, plan = set(), base.make_plan

    def spy(*args, **options):
        result = plan(*args, **options)
        names.update(launch.kernel for launch in result.launches)
        return result

    monkeypatch.setattr(base, "make_plan", spy)
    return names


@pytest.mark.parametrize(
    ("shape", "layout", "dtype", "offset"),
    leading(
        4,
        [
            ((6, 24, 20, 20), "last", "f32", 0),
            ((4, 32, 24, 24), "plain", "bf16", 0),
            ((3, 19, 7, 7), "blocked", "f32", 0),
            ((3, 19, 7, 7), "plain", "f16", 1),
        ],
    ),
    ids=str,
)
def test_every_kernel(engine, planned, monkeypatch, shape, layout, dtype, offset):
    src, data = dense(shape, layout, dtype), {"offset": offset}
    both_ways = {"backward": True, **data}
    chain = [post_ops.Binary("add", dense((1, shape[1], 1, 1))), post_ops.Eltwise("tanh")]

    checks.check_lrn(engine, src, alpha=2.0, **both_ways)
    checks.check_lrn(engine, src, alpha=2.0, algorithm="within_channel", **both_ways)
    options = {"use_scale": True, "use_shift": True}
    checks.check_batch_norm(engine, src, training=True, fuse_add_relu=True, **options, **both_ways)
    checks.check_batch_norm(engine, src, use_global_stats=True, post_ops=chain, **data)
    checks.check_pooling(engine, src, "max", kernel=3, strides=2, padding=1, **both_ways)
    checks.check_pooling(engine, src, "max", **both_ways)
    for axes in [(2, 3), (1,), None]:
        checks.check_reduction(engine, src, "mean", axes=axes, **data)
    checks.check_sum(engine, [src, src], **data)
    checks.check_reorder(
        engine, src, dense(shape, "last" if layout == "plain" else "plain"), **data
    )
    checks.check_reorder(engine, src, dense(shape, layout, "s8"), dst_scales=dense((1,)), **data)
    check_layers(engine, src, **data)
    depthwise = {"groups": shape[1], "padding": 1}
    checks.check_convolution(
        engine, src, dense((shape[1], 1, 3, 3), dtype=dtype), **depthwise, **both_ways
    )
    integers = dense(shape, layout, "s32")
    checks.check_binary(engine, integers, integers, "sub", **data)
    checks.check_reduction(engine, integers, "sum", axes=(2, 3), **data)
    checks.check_reduction(engine, src, "norm_lp_sum", axes=(2, 3), p=3.0, **data)
    general = checks.in_general_kernels
    general(checks.check_pooling, engine, src, "max", kernel=3, strides=2, **both_ways)
    general(checks.check_resampling, engine, src, "linear", size=(9, 11), **both_ways)
    general(checks.check_shuffle, engine, dense((2, 24, 3, 3), "blocked", dtype), 4, **data)

    for types in [("f32", "f32"), ("bf16", "bf16"), ("u8", "s8")]:
        rows, weights = dense((45, 72), dtype=types[0]), dense((72, 40), dtype=types[1])
        checks.check_matmul(engine, rows, weights, dst_dtype=dtype, **data)
    checks.check_matmul(
        engine, dense((2, 33_000), dtype="s8"), dense((33_000, 5), dtype="s8"), **data
    )
    checks.check_matmul(engine, dense((3, 300)), dense((300, 40)), **data)
    checks.check_matmul(engine, *(dense(s, dtype="f16") for s in ((9, 301), (301, 75))), **data)
    codes = MemoryDesc((1024, 40), "s8", "ba")
    checks.check_matmul(engine, dense((3, 1024), dtype="bf16"), codes, **data)
    for types in [("f32", "f32"), ("bf16", "bf16"), ("u8", "s8")]:
        image, taps = dense(shape, layout, types[0]), dense((19, shape[1], 3, 3), layout, types[1])
        checks.check_convolution(engine, image, taps, padding=1, dst_dtype=dtype, **data)
    image, taps = dense((2, 3, 12, 12), layout), dense((16, 3, 3, 3), layout)
    checks.check_convolution(engine, image, taps, strides=2, padding=1, **both_ways)
    for kind in ("f32", "bf16"):
        problem = network("lstm", kind, (9, 3, 8), 19, having=("bias", "lengths"))
        checks.check_rnn(engine, **problem, **both_ways)

    checks.check_attention(engine, **tensors(40, 50, 24, "f32"), causal="top_left", **both_ways)
    masked = {"mask": dense((2, 1, 40, 50), dtype="u8"), "causal": "bottom_right"}
    checks.check_attention(engine, **tensors(40, 50, 24), **masked, **both_ways)
    checks.check_attention(engine, **tensors(40, 50, 7), lengths=[33, 0], **both_ways)
    checks.check_attention(engine, **tensors(1, 4000, 24, batches=1, group=4), **data)

    monkeypatch.setattr(builder, "LARGE_BYTES", 0)
    monkeypatch.setattr(filter_gpu, "LEAST_BYTES", 0)
    planes = dense((3, 19, 6, 10), "plain", dtype)
    checks.check_lrn(engine, planes, alpha=2.0, backward=True)
    checks.check_resampling(engine, planes, "linear", size=(12, 20), backward=True)
    monkeypatch.setattr(layer_norm_gpu, "LEAST_BYTES", 0)
    tokens = dense((90, 77), dtype=dtype)
    checks.check_layer_norm(engine, tokens, training=True, backward=True, **options)

    assert planned == reachable(engine.target)


@pytest.mark.parametrize("method", ["stepped", "unfused"])
@pytest.mark.parametrize(
    ("cell", "dtype", "options"),
    [("gru", "f32", {"direction": "bidirectional_concat"}), ("lstm", "bf16", {"projection": 13})],
    ids=["gru", "lstm"],
)
def test_recurrent_steps_in_launches_of_their_own(engine, cell, dtype, options, method):
    problem = network(cell, dtype, (3, 5, 7), 19, having=("src_iter", "lengths"), **options)
    with only(method):
        trial = checks.check_rnn(engine, **problem, backward=True)
    assert all(method in step.primitive.implementation for step in trial.steps)
