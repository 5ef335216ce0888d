"""Normalizations. Their statistics are in f32, which is all that `stash_type` may ask for."""

from __future__ import annotations

from typing import Literal

from ... import dtypes, primitives
from ..._graph import ops
from ..._graph.ir import Value
from ..._graph.ops.views import checked_axis
from ..._graph.site import Site
from .pointwise import widened
from .registry import FLOATS, Context, Ints, operator
from .shapes import repeated

# f32, f16 and bf16.
Stash = Literal[1, 10, 16]


@operator("BatchNormalization", takes=FLOATS)
def batch_norm(
    x: Value,
    scale: Value,
    shift: Value,
    mean: Value,
    variance: Value,
    *,
    epsilon: float = 1e-5,
    momentum: float = 0.9,
    spatial: Literal[1] = 1,
    training_mode: Literal[0] = 0,
) -> Value:
    rows = ops.reshape(x, (x.size, 1)) if x.ndim < 2 else x
    return ops.reshape(ops.batch_norm(rows, scale, shift, mean, variance, eps=epsilon), x.shape)


@operator("InstanceNormalization", takes=FLOATS)
def instance_norm(x: Value, scale: Value, shift: Value, *, epsilon: float = 1e-5) -> Value:
    return ops.group_norm(x, x.shape[checked_axis(1, x)], scale, shift, eps=epsilon)


@operator("GroupNormalization", takes=FLOATS)
def group_norm(
    x: Value,
    scale: Value,
    shift: Value,
    *,
    num_groups: int,
    epsilon: float = 1e-5,
    stash_type: Stash = 1,
    at: Context,
) -> Value:
    if at.opset < 21:
        # These have a value for each group.
        count = x.shape[checked_axis(1, x)] // num_groups
        scale, shift = (repeated(vector, 0, count, each=True) for vector in (scale, shift))
    return ops.group_norm(x, num_groups, scale, shift, eps=epsilon)


@operator("LayerNormalization", takes=FLOATS, outputs=(0, 1, 2))
def layer_norm(
    x: Value,
    scale: Value,
    shift: Value | None = None,
    *,
    axis: int = -1,
    epsilon: float = 1e-5,
    stash_type: Literal[1] = 1,
    at: Context,
) -> list[Value]:
    y = _normalized(x, scale, shift, axis, epsilon, rms=False)
    if at.outputs == 1:
        return [y]
    mean, variance = _moments(x, range(checked_axis(axis, x), x.ndim))
    return [y, mean, ops.unary("rsqrt", ops.binary("add", variance, epsilon))]


@operator("RMSNormalization", "SimplifiedLayerNormalization", takes=FLOATS)
def rms_norm(
    x: Value, scale: Value, *, axis: int = -1, epsilon: float = 1e-5, stash_type: Stash = 1
) -> Value:
    return ops.cast(_normalized(x, scale, None, axis, epsilon, rms=True), scale.dtype)


def _normalized(
    x: Value, scale: Value, shift: Value | None, axis: int, eps: float, *, rms: bool
) -> Value:
    if max(scale.ndim, shift.ndim if shift else 0) <= x.ndim - checked_axis(axis, x):
        return ops.layer_norm(x, scale, shift, axis=axis, eps=eps, rms=rms)
    # They may also differ from row to row.
    y = ops.layer_norm(widened(x), axis=axis, eps=eps, rms=rms)
    y = ops.binary("mul", y, ops.broadcast(scale, x.shape))
    return ops.cast(ops.binary("add", y, ops.broadcast(shift, x.shape)) if shift else y, x.dtype)


@operator("MeanVarianceNormalization", takes=FLOATS)
def mean_variance_norm(x: Value, *, axes: Ints = (0, 2, 3), epsilon: float = 1e-9) -> Value:
    mean, variance = _moments(x, axes or range(x.ndim))
    deviation = ops.binary("add", ops.unary("sqrt", variance), epsilon)
    return ops.binary("div", ops.binary("sub", x, mean, dtypes.F32), deviation, x.dtype)


def _moments(x: Value, axes: Ints) -> tuple[Value, Value]:
    mean = ops.reduce("mean", widened(x), axes)
    squares = ops.unary("square", ops.binary("sub", x, mean, dtypes.F32))
    return mean, ops.reduce("mean", squares, axes)


@operator("LpNormalization", takes=FLOATS)
def lp_norm(x: Value, *, axis: int = -1, p: Literal[1, 2] = 2) -> Value:
    norm = ops.reduce("norm_lp_sum", widened(x), [axis], p=p)
    # Zeros stay zeros.
    return ops.binary(
        "div", x, ops.binary("add", norm, ops.cast(ops.binary("eq", norm, 0), norm.dtype))
    )


@operator("LRN", takes=FLOATS)
def lrn(
    x: Value, *, size: int, alpha: float = 1e-4, beta: float = 0.75, bias: float = 1.0
) -> Value:
    def make(site: Site) -> primitives.LRNForward:
        src = site.desc("src")
        return primitives.LRNForward(
            site.target, src, local_size=size, alpha=alpha, beta=beta, k=bias, convention="onnx"
        )

    return ops.call(make, {"dst": x.type}, src=x)["dst"]
