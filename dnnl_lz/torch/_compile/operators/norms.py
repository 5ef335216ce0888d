"""Layer, group and batch normalization.

PyTorch saves ``1 / sqrt(variance + eps)``. A backward pass takes that for the variance of a layer
without an eps, so that either side can run either pass.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from .... import dtypes
from ...._graph import ops
from ...._graph.ir import Value
from ...._graph.ops.gradients import Norm
from ...._graph.places import channels_last
from .rules import Context, Results, filled, floats, fused_rule, require, rule

Vector = Value | None


def _wide(x: Value, shape: Sequence[int] = (-1,)) -> Value:
    return ops.reshape(ops.cast(x, dtypes.F32), shape)


def _affine(scale: Vector, shift: Vector) -> dict[str, Any]:
    return {"scale": scale and _wide(scale), "shift": shift and _wide(shift)}


def _options(eps: float, scale: object, shift: object, **more: Any) -> dict[str, Any]:
    return {"eps": eps, "use_scale": bool(scale), "use_shift": bool(shift), **more}


def _saved(found: dict[str, Value], eps: float) -> Results:
    """The three outputs of PyTorch's forward operators."""
    return found["dst"], found["mean"], _inverse_root(found["variance"], eps)


def _inverse_root(variance: Value, eps: float) -> Value:
    return ops.unary("rsqrt", ops.binary("add", variance, eps, dtypes.F32))


def _pull_back(
    at: Context, norm: Norm, gradient: Value, x: Value, scale: Vector, mean: Value, inverse: Value
) -> Results:
    floats(x)
    found = norm.backward(
        *(x, scale),
        diff_dst=ops.reshape(ops.cast(gradient, x.dtype), x.shape),
        mean=_wide(mean, norm.statistics),
        variance=ops.unary("pow", _wide(inverse, norm.statistics), 1, -2),
    )
    return at.fitted(*(found.get(f"diff_{name}") for name in ("src", "scale", "shift")))


def _rows(x: Value, row: Sequence[int], eps: float, scale: Vector, shift: Vector) -> Any:
    """A layer norm, with its src, scale and shift."""
    vectors = [v and ops.reshape(v, [v.size]) for v in (scale, shift)]
    types = {v.dtype for v in vectors if v}
    require(len(types) < 2, "the weight and the bias differ in type")
    x = ops.reshape(x, (*x.shape[: -len(row)], math.prod(row)))
    options = _options(eps, scale, shift, scale_shift_dtype=next(iter(types), dtypes.F32))
    return Norm("Layer", x.shape[:-1], options, tuple(range(x.ndim))), x, *vectors


@rule("native_layer_norm")
def _layer_norm(
    at: Context, x: Value, row: Sequence[int], scale: Vector, shift: Vector, eps: float
) -> Results:
    floats(x)
    if not at.wants(1, 2):
        return [ops.layer_norm(x, scale, shift, axis=-len(row), eps=eps)]
    norm, x, scale, shift = _rows(x, row, eps, scale, shift)
    return at.fitted(*_saved(norm.forward(x, scale=scale, shift=shift), eps))


@rule("native_layer_norm_backward")
def _layer_norm_gradients(
    at: Context, gradient: Value, x: Value, row: Sequence[int], *saved: Any
) -> Results:
    mean, inverse, scale, shift, _ = saved
    norm, x, scale, _ = _rows(x, row, 0, scale, shift)
    return _pull_back(at, norm, gradient, x, scale, mean, inverse)


@rule("native_group_norm")
def _group_norm(at: Context, x: Value, scale: Vector, shift: Vector, *sizes: Any) -> Results:
    floats(x)
    *_, groups, eps = sizes
    if not at.wants(1, 2):
        return [ops.group_norm(x, groups, scale, shift, eps=eps)]
    norm = Norm("Group", (x.shape[0], groups), _options(eps, scale, shift, groups=groups))
    return at.fitted(*_saved(norm.forward(x, **_affine(scale, shift)), eps))


@rule("native_group_norm_backward")
def _group_norm_gradients(at: Context, gradient: Value, x: Value, *saved: Any) -> Results:
    mean, inverse, scale, *_, groups, _ = saved
    norm = Norm("Group", (x.shape[0], groups), _options(0, scale, at.wants(2), groups=groups))
    return _pull_back(at, norm, gradient, x, scale and _wide(scale), mean, inverse)


@rule("_native_batch_norm_legit_no_training")
def _batch_norm_in_inference(at: Context, x: Value, *arguments: Any) -> Results:
    floats(x)
    scale, shift, mean, variance, _, eps = arguments
    y = ops.batch_norm(x, scale, shift, mean, variance, eps=eps)
    if any(to and 0 in to.shape for to in at.types):
        # That is what a CPU saves.
        return y, *(to and filled(to.shape, 0, to.dtype) for to in at.types[1:])
    return at.fitted(y, mean, _inverse_root(variance, eps))


def _updated(found: dict[str, Value], mean: Value, variance: Value, momentum: float) -> list[Value]:
    """The running statistics, each in the one pass that post-ops allow."""
    count = found["dst"].size // mean.size
    require(count > 1 and 0 <= momentum <= 1, "there is one value, or momentum is out of range")
    if momentum == 0:
        return [mean, variance]
    results = []
    for old, name, correction in ((mean, "mean", 1), (variance, "variance", count / (count - 1))):
        share = momentum * correction
        kept = ops.binary("mul", old, (1 - momentum) / share, dtypes.F32)
        results.append(ops.binary("mul", ops.binary("add", kept, found[name]), share, old.dtype))
    return results


@rule("_native_batch_norm_legit.no_stats")
def _batch_norm_without_statistics(
    at: Context, x: Value, scale: Vector, shift: Vector, *options: Any
) -> Results:
    return _batch_norm(at, x, scale, shift, None, None, *options)


@rule("_native_batch_norm_legit_functional")
def _batch_norm(at: Context, x: Value, scale: Vector, shift: Vector, *rest: Any) -> Results:
    floats(x)
    mean, variance, training, momentum, eps = rest
    require(training, "it is not in training")
    norm = Norm("Batch", x.shape[1:2], _options(eps, scale, shift))
    found = norm.forward(x, **_affine(scale, shift))
    running = _updated(found, mean, variance, momentum) if mean else []
    return at.fitted(*_saved(found, eps), *running)


@rule("native_batch_norm_backward")
def _batch_norm_gradients(at: Context, gradient: Value, x: Value, *saved: Any) -> Results:
    scale, running_mean, running_variance, mean, inverse, training, eps, _ = saved
    require(scale or not at.wants(1), "there is no weight to take the gradient of")
    if not training:
        mean, inverse = running_mean, _inverse_root(running_variance, eps)
    options = _options(0, scale, at.wants(2), use_global_stats=not training)
    norm = Norm("Batch", x.shape[1:2], options)
    return _pull_back(at, norm, gradient, x, scale and _wide(scale), mean, inverse)


def _with_relu(x: Value, adds: bool, eps: float, is_channels_last: bool) -> Norm:
    """The mask is in the order of the elements, so both passes must have the same."""
    order = channels_last(x.ndim) if is_channels_last else tuple(range(x.ndim))
    options = _options(eps, True, True, fuse_relu=True, fuse_add_relu=adds)
    return Norm("Batch", x.shape[1:2], options, order)


@fused_rule
def batch_norm_relu(at: Context, x: Value, scale: Value, shift: Value, *rest: Any) -> Results:
    mean, variance, addend, momentum, eps, is_channels_last, _ = rest
    norm, mask = _with_relu(x, bool(addend), eps, is_channels_last), at.types[5]
    assert mask is not None
    found = norm.forward(x, mask.shape[0], addend=addend, **_affine(scale, shift))
    running = _updated(found, mean, variance, momentum)
    return found["dst"], found["mean"], found["variance"], *running, found["workspace"]


@fused_rule
def batch_norm_relu_backward(at: Context, gradient: Value, x: Value, *saved: Any) -> Results:
    scale, mean, variance, mask, *options, _ = saved
    found = _with_relu(x, *options).backward(
        x, _wide(scale), diff_dst=gradient, mean=mean, variance=variance, workspace=mask
    )
    return at.fitted(*(found.get(f"diff_{name}") for name in ("src", "scale", "shift", "addend")))
