"""Batch normalization, forward and backward."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy.typing as npt

from .. import dtypes
from .._base import checks
from .._kernels.target import Target
from .._planning.core.post_op_chain import PostOpChain
from .._planning.core.space import ceil_div
from .._planning.norm.batch_norm import BatchNorm, mask_bits
from .._planning.norm.channel_passes import MAX_CHANNELS
from ..engine import Engine
from ..memory_desc import MemoryDesc
from ..post_ops import PostOp
from .base import (
    Primitive,
    check_desc,
    check_forward,
    require_training,
    retyped,
    target_of,
    vector_desc,
    writable_like,
)


class BatchNormForward(Primitive):
    """``dst = scale * (src - mean) / sqrt(variance + eps) + shift``, per channel.

    `mean` and the biased `variance` are inputs with `use_global_stats`. Otherwise they come from
    the batch, and are outputs in `training`. `fuse_relu` applies ReLU, and `fuse_add_relu` first
    adds the input `addend`; in training both write a `workspace`. `dst` may be `src` or `addend`.
    """

    def __init__(
        self,
        engine: Engine | Target,
        src: MemoryDesc,
        *,
        eps: float = 1e-5,
        training: bool = False,
        use_global_stats: bool = False,
        use_scale: bool = False,
        use_shift: bool = False,
        fuse_relu: bool = False,
        fuse_add_relu: bool = False,
        scale_shift_dtype: npt.DTypeLike = "f32",
        statistics_dtype: npt.DTypeLike = "f32",
        post_ops: Sequence[PostOp] = (),
    ) -> None:
        self._src = src = check_desc("src", src, (*dtypes.FLOAT_NAMES, "int8"), (2, 5))
        layer = BatchNorm(
            data=writable_like(src),
            eps=checks.real("eps", eps, low=0),
            training=checks.flag("training", training),
            global_stats=checks.flag("use_global_stats", use_global_stats),
            use_scale=checks.flag("use_scale", use_scale),
            use_shift=checks.flag("use_shift", use_shift),
            add=checks.flag("fuse_add_relu", fuse_add_relu),
            relu=checks.flag("fuse_relu", fuse_relu) or bool(fuse_add_relu),
        )
        checks.integer("the channels of src", layer.channels, high=MAX_CHANNELS)
        if src.dtype == dtypes.S8 and (training or not use_global_stats):
            raise ValueError("an int8 src needs use_global_stats=True and training=False")
        chain = PostOpChain(post_ops, src.shape)
        if chain and training:
            raise ValueError("post_ops need training=False; in training, use fuse_relu")
        if layer.relu and training:
            layer = replace(layer, mask_bits=mask_bits(target_of(engine), layer.data))
        self._layer = layer

        vector = vector_desc("scale_shift_dtype", scale_shift_dtype, layer.channels, training)
        given = vector_desc("statistics_dtype", statistics_dtype, layer.channels, training)
        if given.dtype != dtypes.F32 and not use_global_stats:
            raise ValueError("statistics_dtype needs use_global_stats=True")
        statistics = {"mean": given, "variance": given}
        inputs = {
            "src": src,
            **(statistics if use_global_stats else {}),
            "scale": vector if use_scale else None,
            "shift": vector if use_shift else None,
            "addend": layer.data if layer.add else None,
            **chain.inputs,
        }
        outputs = {
            "dst": layer.data,
            **(statistics if training and not use_global_stats else {}),
            "workspace": _mask(layer),
        }
        in_place = [("dst", "src"), ("dst", "addend")]
        self._set_up(engine, layer.forward(chain), inputs, outputs, in_place, chain.accumulated)


class BatchNormBackward(Primitive):
    """The gradients of a `BatchNormForward` that was made with ``training=True``.

    `diff_scale` and `diff_shift` are outputs if the forward pass uses them, unless `data_only`.
    `diff_src` or `diff_addend` may be the same memory as `diff_dst`.
    """

    def __init__(self, forward: BatchNormForward, *, data_only: bool = False) -> None:
        forward = check_forward(forward, BatchNormForward)
        layer = forward._layer
        require_training(layer.training)
        learns = not checks.flag("data_only", data_only) and (layer.use_scale or layer.use_shift)
        vector = layer.per_channel
        inputs = {
            "src": forward._src,
            "diff_dst": layer.data,
            "mean": vector,
            "variance": vector,
            "scale": vector if layer.use_scale else None,
            "workspace": _mask(layer),
        }
        outputs = {
            "diff_src": layer.data,
            "diff_scale": vector if learns and layer.use_scale else None,
            "diff_shift": vector if learns and layer.use_shift else None,
            "diff_addend": layer.data if layer.add else None,
        }
        in_place = [("diff_src", "diff_dst"), ("diff_addend", "diff_dst")]
        self._set_up(forward._home, layer.backward(learns=learns), inputs, outputs, in_place)


def _mask(layer: BatchNorm) -> MemoryDesc | None:
    if layer.mask_bits <= 1:
        return retyped(layer.data, dtypes.U8) if layer.mask_bits else None
    elements = layer.data.nbytes // layer.data.itemsize
    return MemoryDesc((ceil_div(elements, layer.mask_bits),), dtypes.U8)
