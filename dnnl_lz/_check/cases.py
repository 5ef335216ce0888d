"""The cases of ``dnnl-lz check``.

Between them they hold every primitive and launch every kernel, on either schedule. Nearly all of
their time goes into compiling, so each is here for an implementation, a type or a layout.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

from .. import post_ops
from ..memory_desc import MemoryDesc
from . import trials
from .networks import network
from .trial import Trial


class Case(NamedTuple):
    """`set_up` plans its trial for a target."""

    name: str
    set_up: Callable[[trials.Home], Trial]


def _case(name: str, family: Callable[..., Trial], *args: Any, **options: Any) -> Case:
    return Case(name, lambda home: family(home, *args, **options))


def _both_ways(name: str, family: Callable[..., Trial], *args: Any, **options: Any) -> Case:
    return _case(name, family, *args, backward=True, **options)


def _tensor(dtype: str, layout: str, *shape: int) -> MemoryDesc:
    return MemoryDesc(shape, dtype, layout)


_PLAIN = _tensor("f32", "nchw", 4, 32, 24, 24)
_LAST = _tensor("bf16", "nhwc", 6, 64, 20, 20)
_ODD = _tensor("f16", "nchw", 3, 19, 13, 11)
_BLOCKED = _tensor("f32", "nChw16c", 3, 19, 7, 7)
# From 8 MiB, planners choose other tilings and stores.
_LARGE = _tensor("f32", "nchw", 12, 57, 57, 55)
_PLANES = _tensor("f32", "nchw", 12, 56, 56, 56)
_SMALL_PLANES = _tensor("f32", "nchw", 25, 57, 27, 29)
_TOKENS = _tensor("bf16", "abc", 4, 77, 768)
_INTEGERS = _tensor("s32", "nhwc", 3, 19, 7, 7)
_IDS = _tensor("s64", "ab", 4, 77)
_TABLE = _tensor("bf16", "ab", 100, 768)
_LONG = _tensor("f32", "ncw", 1, 2, 16_411)

_AFFINE: dict[str, Any] = {"use_scale": True, "use_shift": True}
_TRAINING = {"training": True, **_AFFINE}
_WINDOW: dict[str, Any] = {"kernel": 3, "strides": 2, "padding": 1}
_SWISH = [post_ops.Eltwise("swish")]
_BIAS_TANH = [post_ops.Binary("add", _tensor("f32", "nchw", 1, 19, 1, 1)), post_ops.Eltwise("tanh")]

CASES = (
    _both_ways("eltwise relu", trials.eltwise, _LARGE, "relu"),
    _both_ways("eltwise gelu", trials.eltwise, _TOKENS, "gelu_erf"),
    _case("eltwise exp, unaligned", trials.eltwise, _ODD, "exp", offset=1),
    _case("binary div", trials.binary, _PLAIN, _tensor("f32", "nchw", 1, 32, 1, 1), "div"),
    _case("binary add, post-ops", trials.binary, _ODD, _ODD, "add", post_ops=_BIAS_TANH),
    _case("binary sub", trials.binary, _INTEGERS, _INTEGERS, "sub"),
    _both_ways("prelu", trials.prelu, _LAST, _tensor("f32", "nchw", 1, 64, 1, 1)),
    _case("sum", trials.sum, [_LAST] * 3, scales=[1, -0.5, 2]),
    _both_ways("softmax", trials.softmax, _tensor("f32", "abc", 6, 50, 77)),
    _both_ways("softmax of channels", trials.softmax, _ODD, axis=1),
    _both_ways("log-softmax", trials.softmax, _tensor("bf16", "ab", 3, 50_257), log=True),
    _both_ways("layer norm", trials.layer_norm, _TOKENS, **_TRAINING),
    _both_ways(
        "RMS norm",
        trials.layer_norm,
        _tensor("bf16", "ab", 2048, 4099),
        rms=True,
        training=True,
        use_scale=True,
    ),
    _both_ways(
        "batch norm", trials.batch_norm, _tensor("f32", "nchw", 2, 256, 32, 32), **_TRAINING
    ),
    _both_ways("batch norm, add, relu", trials.batch_norm, _LAST, fuse_add_relu=True, **_TRAINING),
    _case(
        "batch norm, post-ops",
        trials.batch_norm,
        _BLOCKED,
        use_global_stats=True,
        post_ops=_BIAS_TANH,
    ),
    _both_ways("group norm", trials.group_norm, _PLAIN, 8, **_TRAINING),
    _case("group norm, swish", trials.group_norm, _LAST, 16, post_ops=_SWISH, **_AFFINE),
    # With the customary alpha, a plain copy would be nearly right.
    _both_ways("LRN", trials.lrn, _LARGE, alpha=2.0),
    _both_ways("LRN, even planes", trials.lrn, _PLANES, alpha=2.0),
    _case("LRN, channels last", trials.lrn, _LAST, alpha=2.0),
    _both_ways("LRN within channels", trials.lrn, _BLOCKED, alpha=2.0, algorithm="within_channel"),
    _both_ways("max pooling", trials.pooling, _LAST, "max", **_WINDOW),
    _both_ways("average pooling", trials.pooling, _ODD, "avg_exclude_padding", **_WINDOW),
    _both_ways("global max pooling", trials.pooling, _BLOCKED, "max"),
    _both_ways(
        "max pooling, huge window",
        trials.pooling,
        _BLOCKED,
        "max",
        kernel=33,
        strides=1,
        padding=16,
    ),
    _case("reduction mean", trials.reduction, _PLAIN, "mean", axes=(2, 3)),
    _case("reduction max of all", trials.reduction, _LARGE, "max"),
    _case("reduction sum", trials.reduction, _INTEGERS, "sum", axes=(2, 3)),
    _case("reduction 3-norm", trials.reduction, _ODD, "norm_lp_sum", axes=(1,), p=3.0),
    _both_ways("resampling linear", trials.resampling, _PLAIN, "linear", size=(48, 48)),
    _case("resampling, large", trials.resampling, _SMALL_PLANES, "linear", size=(54, 58)),
    _case("resampling nearest", trials.resampling, _LAST, "nearest", size=(31, 13)),
    _both_ways("resampling, long", trials.resampling, _LONG, "linear", size=(20_000,)),
    _both_ways("shuffle", trials.shuffle, _LAST, 4),
    _case("shuffle, long", trials.shuffle, _tensor("f16", "nCw16c", 1, 65_541, 2), 3),
    _case("concat", trials.concat, [_ODD, _tensor("f16", "nchw", 3, 6, 13, 11)]),
    _case("elementwise sin", trials.elementwise, [_TOKENS], "sin"),
    _case("elementwise mod", trials.elementwise, [_IDS, _tensor("s64", "ab", 1, 77)], "mod"),
    _case("gather", trials.gather, _TABLE, _IDS, check=True),
    _case("scatter, adding", trials.scatter, _TABLE, _IDS, _TOKENS, add=True),
    _case("pad", trials.pad, _ODD, [(0, 0), (0, 0), (2, 3), (3, 1)], "reflect"),
    _case("argmax", trials.arg_reduction, _tensor("f32", "ab", 3, 50_257), "max", 1),
    _case("cumulative sum", trials.cumulative_sum, _ODD, 1),
    _case("reorder to nhwc", trials.reorder, _PLAIN, _tensor("f32", "nhwc", *_PLAIN.shape)),
    _case(
        "reorder to s8, scaled",
        trials.reorder,
        _BLOCKED,
        _tensor("s8", "nhwc", *_BLOCKED.shape),
        dst_scales=_tensor("f32", "a", 1),
    ),
    _case(
        "reorder to bf16",
        trials.reorder,
        _tensor("u8", "nhwc", 2, 3, 31, 33),
        _tensor("bf16", "nchw", 2, 3, 31, 33),
    ),
    _case(
        "matmul, transposed",
        trials.matmul,
        _tensor("f32", "abc", 3, 197, 75),
        _tensor("f32", "acb", 3, 75, 131),
    ),
    _case(
        "matmul, bias, gelu",
        trials.matmul,
        _TOKENS,
        _tensor("bf16", "ab", 768, 520),
        _tensor("f32", "a", 520),
        post_ops=[post_ops.Eltwise("gelu_erf")],
    ),
    _case(
        "matmul of bytes, packed",
        trials.matmul,
        _tensor("u8", "ab", 150, 600),
        _tensor("s8", "ab", 600, 200),
        src_zero_points=_tensor("s32", "a", 1),
        packed=True,
    ),
    _case(
        "matmul of bytes, deep",
        trials.matmul,
        _tensor("s8", "ab", 2, 40_000),
        _tensor("s8", "ab", 40_000, 24),
    ),
    _case(
        "matmul, a few rows",
        trials.matmul,
        _tensor("f32", "ab", 3, 700),
        _tensor("f32", "ab", 700, 130),
    ),
    _case(
        "matmul, 4-bit weights",
        trials.matmul,
        _tensor("f16", "ab", 1, 1024),
        _tensor("u4", "ba", 1024, 1000),
        weights_scales=_tensor("f32", "ab", 8, 1000),
    ),
    _both_ways(
        "inner product",
        trials.inner_product,
        _tensor("f16", "nhwc", 40, 32, 3, 3),
        _tensor("f16", "nhwc", 72, 32, 3, 3),
        _tensor("f32", "a", 72),
    ),
    _case(
        "convolution",
        trials.convolution,
        _LAST,
        _tensor("bf16", "nhwc", 72, 64, 3, 3),
        padding=1,
    ),
    _case("convolution in f32", trials.convolution, _PLAIN, _tensor("f32", "nchw", 24, 32, 3, 3)),
    _both_ways(
        "convolution, depthwise",
        trials.convolution,
        _PLAIN,
        _tensor("f32", "nchw", 32, 1, 3, 3),
        padding=1,
        groups=32,
    ),
    _case(
        "convolution of bytes, packed",
        trials.convolution,
        _tensor("u8", "nhwc", 2, 32, 9, 9),
        _tensor("s8", "nhwc", 40, 32, 3, 3),
        padding=1,
        src_zero_points=_tensor("s32", "a", 1),
        packed=True,
    ),
    _both_ways(
        "deconvolution",
        trials.convolution,
        _tensor("f16", "nwc", 2, 32, 50),
        _tensor("f16", "nwc", 32, 3, 4),
        strides=2,
        padding=1,
        transposed=True,
    ),
    _both_ways(
        "attention, causal",
        trials.attention,
        _tensor("bf16", "acbd", 2, 4, 150, 64),
        *[_tensor("bf16", "acbd", 2, 2, 200, 64)] * 2,
        causal="bottom_right",
    ),
    _case(
        "attention, masked",
        trials.attention,
        *[_tensor("f32", "abcd", 2, 3, 77, 40)] * 3,
        _tensor("u8", "abcd", 2, 1, 1, 77),
    ),
    _case(
        "attention, decoding",
        trials.attention,
        _tensor("f16", "abcd", 1, 4, 1, 128),
        *[_tensor("f16", "abcd", 1, 1, 3000, 128)] * 2,
        lengths=[2500],
    ),
    _both_ways(
        "LSTM, lengths",
        trials.rnn,
        **network(
            "lstm",
            "bf16",
            (6, 8, 64),
            64,
            having=("src_iter", "src_iter_c", "lengths"),
            direction="bidirectional_concat",
        ),
    ),
    _both_ways("GRU, wide", trials.rnn, **network("lbr_gru", "f32", (12, 4, 64), 512, having=())),
)
