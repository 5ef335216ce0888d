"""Scaled dot-product attention, forward and backward."""

from __future__ import annotations

import math

from .. import dtypes
from .._base import checks
from .._kernels.target import Target
from .._planning.attention.attention import MAX_LINES, MAX_WIDTH, Attention
from ..engine import Engine
from ..memory_desc import MemoryDesc
from . import _flops
from .base import (
    Primitive,
    check_desc,
    check_forward,
    check_unblocked,
    require_training,
    target_of,
)

_CORNERS = ("top_left", "bottom_right")
_MASK_TYPES = (*dtypes.FLOAT_NAMES, "uint8")


class AttentionForward(Primitive):
    """``dst = softmax(scale * query @ key.T + mask) @ value``, without storing the scores.

    `query` is [B, H, Q, D], `key` [B, H/g, K, D] and `value` [B, H/g, K, E], with any strides.
    `mask` broadcasts to [B, H, Q, K]; a float one is added, and a uint8 one keeps where it is set.
    `causal`, "top_left" or "bottom_right", is the corner that the last visible diagonal runs into.
    `key_lengths`, int32 [B], ends each batch's keys early. A query that sees no key gives 0.
    """

    def __init__(
        self,
        engine: Engine | Target,
        query: MemoryDesc,
        key: MemoryDesc,
        value: MemoryDesc,
        mask: MemoryDesc | None = None,
        *,
        scale: float | None = None,
        causal: str | None = None,
        key_lengths: MemoryDesc | None = None,
        training: bool = False,
        dst: MemoryDesc | None = None,
    ) -> None:
        target = target_of(engine)
        types = (dtypes.name(check_desc("query", query, dtypes.FLOAT_NAMES).dtype),)
        for name, desc in (("query", query), ("key", key), ("value", value)):
            check_unblocked(name, check_desc(name, desc, types, (4, 4)))
        _check_shapes(query, key, value)
        rows = query.shape[:3]
        if mask is not None:
            check_unblocked("mask", check_desc("mask", mask, _MASK_TYPES, (0, 4)))
            _check_mask(mask, (*rows, key.shape[2]))
        if key_lengths is not None:
            check_desc("key_lengths", key_lengths, ("int32",))
            if key_lengths.shape != rows[:1]:
                raise ValueError(f"key_lengths must have shape {rows[:1]}; got {key_lengths.shape}")
        dst = _described("dst", dst, MemoryDesc((*rows, value.shape[3]), query.dtype))
        self._layer = Attention(
            1 / math.sqrt(query.shape[3]) if scale is None else checks.real("scale", scale),
            None if causal is None else checks.choice("causal", causal, _CORNERS),
        )
        self._flops = _flops.attention(query, value, causal)
        workspace = MemoryDesc((*rows, 2), "f32") if checks.flag("training", training) else None
        self._set_up(
            engine,
            self._layer.implementations(target),
            {"query": query, "key": key, "value": value, "mask": mask, "key_lengths": key_lengths},
            {"dst": dst, "workspace": workspace},
        )


class AttentionBackward(Primitive):
    """The gradients of an `AttentionForward` in training.

    Each lies as its tensor does, gaps included, unless an option of its name describes it. That of
    a broadcast tensor is plain.
    """

    def __init__(
        self,
        forward: AttentionForward,
        *,
        diff_dst: MemoryDesc | None = None,
        diff_query: MemoryDesc | None = None,
        diff_key: MemoryDesc | None = None,
        diff_value: MemoryDesc | None = None,
    ) -> None:
        forward = check_forward(forward, AttentionForward)
        require_training("workspace" in forward.outputs)
        inputs = {**forward.inputs, **forward.outputs}
        self._flops = _flops.attention(
            inputs["query"], inputs["value"], forward._layer.causal, True
        )
        given = {"dst": diff_dst, "query": diff_query, "key": diff_key, "value": diff_value}
        outputs = {}
        for name, desc in given.items():
            like = check_desc(name, inputs[name])
            like = MemoryDesc(like.shape, like.dtype) if like._may_overlap() else like
            outputs[f"diff_{name}"] = _described(f"diff_{name}", desc, like, is_read=name == "dst")
        inputs["diff_dst"] = outputs.pop("diff_dst")
        self._set_up(
            forward._home, forward._layer.implementations(forward.plan.target), inputs, outputs
        )


def _described(
    name: str, desc: MemoryDesc | None, usual: MemoryDesc, *, is_read: bool = False
) -> MemoryDesc:
    """`desc`, if it is given and differs from the `usual` one only in its strides."""
    if desc is None:
        return usual
    check_unblocked(name, check_desc(name, desc, (dtypes.name(usual.dtype),)))
    if desc.shape != usual.shape:
        raise ValueError(f"{name} must have shape {usual.shape}; got {desc.shape}")
    if desc._may_overlap() and not is_read:
        raise ValueError(f"{name} must not overlap itself; got strides {desc.strides}")
    return desc


def _check_shapes(query: MemoryDesc, key: MemoryDesc, value: MemoryDesc) -> None:
    shapes = f"query has shape {query.shape}, key {key.shape} and value {value.shape}"
    (batches, heads, queries, width), key_heads = query.shape, key.shape[1]
    if key.shape[:3] != value.shape[:3] or (key.shape[0], key.shape[3]) != (batches, width):
        raise ValueError(
            f"{shapes}, but they must be [B, H, Q, D], [B, H/g, K, D] and [B, H/g, K, E]"
        )
    if heads % key_heads if key_heads else heads:
        raise ValueError(f"{shapes}, but the heads of key must divide those of query")
    if not (1 <= width <= MAX_WIDTH and 1 <= value.shape[3] <= MAX_WIDTH):
        raise ValueError(f"{shapes}, but a head must have a size of 1 to {MAX_WIDTH}")
    if max(batches * heads * queries, key.shape[2]) > MAX_LINES:
        raise ValueError(f"{shapes}, but neither B H Q nor K may pass {MAX_LINES}")


def _check_mask(mask: MemoryDesc, shape: tuple[int, ...]) -> None:
    if any(n not in (1, m) for n, m in zip(reversed(mask.shape), reversed(shape), strict=False)):
        raise ValueError(
            f"mask has shape {mask.shape}, which does not broadcast to the scores' {shape}"
        )
