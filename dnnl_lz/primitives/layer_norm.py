"""Layer and RMS normalization, forward and backward."""

from __future__ import annotations

import math

import numpy.typing as npt

from .. import dtypes
from .._base import checks
from .._kernels.target import Target
from .._planning.norm.layer_norm import LayerNorm
from ..engine import Engine
from ..memory_desc import MAX_RANK, MemoryDesc
from .base import (
    Primitive,
    check_desc,
    check_forward,
    float_dtype,
    float_like,
    require_training,
    writable_like,
)


class LayerNormForward(Primitive):
    """``dst = scale * (src - mean) / sqrt(variance + eps) + shift``, over the last axis.

    `mean` and the biased `variance` are inputs with `use_global_stats`, and otherwise outputs in
    `training`. With `rms` there is no mean, and `variance` is the mean square. `dst` may be `src`.
    """

    def __init__(
        self,
        engine: Engine | Target,
        src: MemoryDesc,
        *,
        eps: float = 1e-5,
        rms: bool = False,
        training: bool = False,
        use_global_stats: bool = False,
        use_scale: bool = False,
        use_shift: bool = False,
        scale_shift_dtype: npt.DTypeLike = "f32",
        dst_dtype: npt.DTypeLike | None = None,
    ) -> None:
        self._src = src = check_desc("src", src, dtypes.FLOAT_NAMES, (1, MAX_RANK))
        checks.integer("the last extent of src", src.shape[-1], high=checks.INT32_MAX)
        checks.integer("the rows of src", math.prod(src.shape[:-1]), high=checks.INT32_MAX)
        affine = MemoryDesc(src.shape[-1:], float_dtype("scale_shift_dtype", scale_shift_dtype))
        data = writable_like(src)
        self._layer = layer = LayerNorm(
            data=data,
            dst=float_like(data, dst_dtype),
            eps=checks.real("eps", eps, low=0),
            rms=checks.flag("rms", rms),
            training=checks.flag("training", training),
            global_stats=checks.flag("use_global_stats", use_global_stats),
            scale=affine if checks.flag("use_scale", use_scale) else None,
            shift=affine if checks.flag("use_shift", use_shift) else None,
        )
        given = layer.statistics if use_global_stats else {}
        found = layer.statistics if training and not use_global_stats else {}
        inputs = {"src": src, **given, "scale": layer.scale, "shift": layer.shift}
        self._set_up(engine, layer.forward(), inputs, {"dst": layer.dst, **found}, [("dst", "src")])


class LayerNormBackward(Primitive):
    """The gradients of a `LayerNormForward` that was made with ``training=True``.

    `diff_scale` and `diff_shift` are outputs if the forward pass uses them, unless `data_only`.
    `diff_src` may be `diff_dst`.
    """

    def __init__(self, forward: LayerNormForward, *, data_only: bool = False) -> None:
        forward = check_forward(forward, LayerNormForward)
        layer = forward._layer
        require_training(layer.training)
        learnt = {"diff_scale": layer.scale, "diff_shift": layer.shift}
        inputs = {
            "src": forward._src,
            "diff_dst": layer.dst,
            **layer.statistics,
            "scale": layer.scale,
        }
        outputs = {
            "diff_src": layer.data,
            **({} if checks.flag("data_only", data_only) else learnt),
        }
        self._set_up(forward._home, layer.backward(), inputs, outputs, [("diff_src", "diff_dst")])
