"""Each primitive of a transformer or a U-Net on one image tensor, forward and backward."""

from dnnl_lz import post_ops

from . import checks
from .strategies import dense


def check_layers(engine, src, **data):
    both_ways = {"backward": True, **data}
    training = {"training": True, "use_scale": True, "use_shift": True, **both_ways}
    _, channels, height, width = src.shape
    per_channel = dense((1, channels, 1, 1))
    chain = [post_ops.Eltwise("swish", 1.0)]

    checks.check_eltwise(engine, src, "logistic", **both_ways)
    checks.check_binary(engine, src, per_channel, "div", **data)
    checks.check_binary(engine, src, src, "add", post_ops=chain, **data)
    checks.check_prelu(engine, src, per_channel, **both_ways)
    checks.check_softmax(engine, src, axis=1, **both_ways)
    checks.check_layer_norm(engine, src, **training)
    groups = channels // 4 if channels % 4 == 0 else 1
    checks.check_group_norm(engine, src, groups, **training)
    checks.check_group_norm(engine, src, groups, post_ops=chain, **data)
    checks.check_concat(engine, [src, src], 2, **data)
    checks.check_shuffle(engine, src, channels // groups, **both_ways)
    checks.check_resampling(engine, src, "linear", size=(2 * height, 2 * width), **both_ways)
    check_indexing(engine, src if src.block == 1 else dense(src.shape, "last", src.dtype), **data)


def check_indexing(engine, src, **data):
    """These take no blocked layout."""
    indices = dense(src.shape[2:3], dtype="s64")
    checks.check_elementwise(engine, [src, src], "lt", **data)
    checks.check_gather(engine, src, indices, 2, **data)
    checks.check_scatter(engine, src, indices, src, 2, add=True, **data)
    checks.check_pad(engine, src, [(0, 0), (0, 0), (1, 2), (2, 1)], "edge", **data)
    checks.check_arg_reduction(engine, src, "max", 1, **data)
    checks.check_cumulative_sum(engine, src, 3, **data)
