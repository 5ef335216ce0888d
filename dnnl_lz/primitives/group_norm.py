"""Group normalization, forward and backward."""

from __future__ import annotations

from collections.abc import Sequence

import numpy.typing as npt

from .. import dtypes
from .._base import checks
from .._kernels.target import Target
from .._planning.core.post_op_chain import PostOpChain
from .._planning.norm.channel_passes import MAX_CHANNELS
from .._planning.norm.group_norm import GroupNorm
from ..engine import Engine
from ..memory_desc import MemoryDesc
from ..post_ops import PostOp
from .base import Primitive, check_desc, check_forward, require_training, vector_desc, writable_like


class GroupNormForward(Primitive):
    """``dst = scale * (src - mean) / sqrt(variance + eps) + shift``, in each group of channels.

    Each image has `groups` of them. `mean` and the biased `variance` are inputs with
    `use_global_stats`, and otherwise outputs in `training`. `dst` may be `src`.
    """

    def __init__(
        self,
        engine: Engine | Target,
        src: MemoryDesc,
        groups: int,
        *,
        eps: float = 1e-5,
        training: bool = False,
        use_global_stats: bool = False,
        use_scale: bool = False,
        use_shift: bool = False,
        scale_shift_dtype: npt.DTypeLike = "f32",
        post_ops: Sequence[PostOp] = (),
    ) -> None:
        self._src = src = check_desc("src", src, dtypes.FLOAT_NAMES, (2, 5))
        images, channels = src.shape[:2]
        groups = checks.integer("groups", groups, low=1)
        if channels % groups:
            raise ValueError(f"groups must divide the {channels} channels of src; got {groups}")
        planes = max(images, 1) * max(channels, groups)
        checks.integer("the batch times the channels of src", planes, high=MAX_CHANNELS)
        affine = vector_desc("scale_shift_dtype", scale_shift_dtype, channels, training)
        self._layer = layer = GroupNorm(
            data=writable_like(src),
            groups=groups,
            eps=checks.real("eps", eps, low=0),
            training=checks.flag("training", training),
            global_stats=checks.flag("use_global_stats", use_global_stats),
            scale=affine if checks.flag("use_scale", use_scale) else None,
            shift=affine if checks.flag("use_shift", use_shift) else None,
        )
        chain = PostOpChain(post_ops, src.shape)
        if chain and training:
            raise ValueError("post_ops need training=False")
        statistics = dict.fromkeys(("mean", "variance"), layer.per_group)
        given = statistics if use_global_stats else {}
        found = statistics if training and not use_global_stats else {}
        inputs = {"src": src, **given, "scale": layer.scale, "shift": layer.shift, **chain.inputs}
        outputs = {"dst": layer.data, **found}
        self._set_up(
            engine, layer.forward(chain), inputs, outputs, [("dst", "src")], chain.accumulated
        )


class GroupNormBackward(Primitive):
    """The gradients of a `GroupNormForward` that was made with ``training=True``.

    `diff_scale` and `diff_shift` are outputs if the forward pass uses them, unless `data_only`.
    `diff_src` may be `diff_dst`.
    """

    def __init__(self, forward: GroupNormForward, *, data_only: bool = False) -> None:
        forward = check_forward(forward, GroupNormForward)
        layer = forward._layer
        require_training(layer.training)
        learns = not checks.flag("data_only", data_only)
        statistics = dict.fromkeys(("mean", "variance"), layer.per_group)
        inputs = {"src": forward._src, "diff_dst": layer.data, **statistics, "scale": layer.scale}
        learnt = {"diff_scale": layer.scale, "diff_shift": layer.shift} if learns else {}
        outputs = {"diff_src": layer.data, **learnt}
        self._set_up(
            forward._home,
            layer.backward(learns=any(learnt.values())),
            inputs,
            outputs,
            [("diff_src", "diff_dst")],
        )
