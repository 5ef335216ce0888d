"""Normalizations, softmax, pooling and attention, and the way to any other primitive."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from ... import dtypes, primitives
from ...post_ops import Eltwise
from ...primitives.base import Primitive
from ..ir import Node, Shape, Type, Value, apply
from ..site import Operation, Site, as_bytes
from .pointwise import binary, cast, is_float, unary
from .views import Broadcast, Reshape, broadcast, checked_axis, reshape, with_rank

_VECTORS = ("mean", "variance", "scale", "shift")
_RELU = Eltwise("relu")


@dataclass(frozen=True)
class Call(Operation):
    """The primitive that `make` plans."""

    make: Callable[[Site], Primitive]

    def lower(self, site: Site) -> None:
        site.run(self.make(site))


@dataclass(frozen=True)
class Softmax(Operation):
    """As the primitive."""

    axis: int
    log: bool

    def lower(self, site: Site) -> None:
        site.run(primitives.SoftmaxForward(site.target, site.desc("src"), **vars(self)))


@dataclass(frozen=True)
class LayerNorm(Operation):
    """Over the last axis, with a scale and a shift of one type if it has them."""

    eps: float
    rms: bool

    def lower(self, site: Site) -> None:
        # Rows are fastest if they are contiguous, and a dst with gaps would waste memory.
        order = [axis for axis in site.places["src"].order if axis != site.node.dst.ndim - 1]
        vectors = {name: site.require(name) for name in ("scale", "shift") if name in site.places}
        site.run(
            site.planner(primitives.LayerNormForward)(
                *(site.target, site.require("src", [*order, len(order)])),
                eps=self.eps,
                rms=self.rms,
                use_scale="scale" in vectors,
                use_shift="shift" in vectors,
                scale_shift_dtype=next((desc.dtype for desc in vectors.values()), dtypes.F32),
                dst_dtype=site.node.dst.dtype,
            )
        )


@dataclass(frozen=True)
class GroupNorm(Operation):
    """As the primitive."""

    groups: int
    eps: float

    def lower(self, site: Site) -> None:
        uses = {name: name in site.places and site.require(name) for name in ("scale", "shift")}
        site.run(
            primitives.GroupNormForward(
                *(site.target, site.desc("src"), self.groups),
                eps=self.eps,
                use_scale=bool(uses["scale"]),
                use_shift=bool(uses["shift"]),
            )
        )


@dataclass(frozen=True)
class BatchNorm(Operation):
    """With given statistics. They are of one type, as are the scale and the shift."""

    eps: float
    converts = False

    def takes_post_ops(self, node: Node) -> bool:
        return True

    def lower(self, site: Site) -> None:
        src = site.require("src", site.places["src"].order)
        vectors = {name: site.require(name) for name in _VECTORS if name in site.places}
        chain, given = site.post_ops, {}
        # Its own addition is faster than a post-op.
        adds = site.node.post[:2] == ("add", _RELU) and site.desc("post_op_0") == src
        if adds and len(chain) == 2:
            chain, given = [], {"addend": site.places["post_op_0"]}
        primitive = site.planner(primitives.BatchNormForward)(
            *(site.target, src),
            eps=self.eps,
            use_global_stats=True,
            use_scale="scale" in vectors,
            use_shift="shift" in vectors,
            fuse_add_relu=bool(given),
            scale_shift_dtype=vectors.get("scale", vectors.get("shift", vectors["mean"])).dtype,
            statistics_dtype=vectors["mean"].dtype,
            post_ops=chain,
        )
        site.run(primitive, **given)


@dataclass(frozen=True)
class Pooling(Operation):
    """As the primitive."""

    algorithm: str
    kernel: Shape
    strides: Shape
    padding: tuple[tuple[int, int], ...]
    dilation: Shape
    ceil_mode: bool

    def takes_post_ops(self, node: Node) -> bool:
        return is_float(node["src"])

    def lower(self, site: Site) -> None:
        dst = site.dst(site.places["src"].order)
        site.run(
            primitives.PoolingForward(
                site.target, site.desc("src"), dst=dst, post_ops=site.post_ops, **vars(self)
            )
        )


@dataclass(frozen=True)
class Attention(Operation):
    """As the primitive. In dst the heads of a token lie together, for the next product."""

    scale: float | None
    causal: str | None

    def lower(self, site: Site) -> None:
        if "mask" in site.places:
            site.places["mask"] = as_bytes(site.places["mask"])
        for name in ("query", "key", "value"):
            if site.node[name].shape[3] > 1 and site.places[name].strides[3] != 1:
                site.require(name)
        site.run(
            site.planner(primitives.AttentionForward)(
                *(site.target, site.desc("query"), site.desc("key"), site.desc("value")),
                mask=site.optional("mask"),
                key_lengths=site.optional("key_lengths"),
                dst=site.dst((0, 2, 1, 3)),
                **vars(self),
            )
        )


def call(
    make: Callable[[Site], Primitive], outputs: Mapping[str, Type], **inputs: Value | None
) -> dict[str, Value]:
    """The `outputs` of the primitive that `make` plans once the layouts of `inputs` are known.

    All go by the names of its arguments. Outputs that are not asked for are dropped.
    """
    node = Node(Call(make), {name: x for name, x in inputs.items() if x is not None}, outputs)
    return {name: Value(node, name) for name in outputs}


def _alike(first: Value | None, second: Value | None) -> tuple[Value | None, Value | None]:
    """Both in one type."""
    if first and second and first.dtype != second.dtype:
        return cast(first, dtypes.F32), cast(second, dtypes.F32)
    return first, second


def softmax(x: Value, axis: int = -1, *, log: bool = False) -> Value:
    """Along one axis."""
    return apply(Softmax(checked_axis(axis, x), log), x.shape, x.dtype, src=x)


def layer_norm(
    x: Value,
    scale: Value | None = None,
    shift: Value | None = None,
    *,
    axis: int = -1,
    eps: float = 1e-5,
    rms: bool = False,
) -> Value:
    """Over all axes from `axis` on. `scale` and `shift` broadcast to those."""
    axis = checked_axis(axis, x)
    length = math.prod(x.shape[axis:])
    scale, shift = (v and reshape(broadcast(v, x.shape[axis:]), [length]) for v in (scale, shift))
    scale, shift = _alike(scale, shift)
    rows = reshape(x, (*x.shape[:axis], length))
    dst = apply(LayerNorm(eps, rms), rows.shape, x.dtype, src=rows, scale=scale, shift=shift)
    return reshape(dst, x.shape)


def group_norm(
    x: Value, groups: int, scale: Value | None, shift: Value | None, *, eps: float = 1e-5
) -> Value:
    """`scale` and `shift` have a value for each channel."""
    scale, shift = (v and cast(v, dtypes.F32) for v in (scale, shift))
    return apply(GroupNorm(groups, eps), x.shape, x.dtype, src=x, scale=scale, shift=shift)


def batch_norm(
    x: Value,
    scale: Value | None,
    shift: Value | None,
    mean: Value,
    variance: Value,
    *,
    eps: float = 1e-5,
) -> Value:
    """With given statistics. Constant ones are spelled out, so that they fold into weights.

    Others would be three post-ops with operands, which take longer than a pass of its own.
    """
    if not variance.is_constant and 2 <= x.ndim <= 5 and x.size and 0 <= eps < math.inf:
        vectors = (*_alike(mean, variance), *_alike(scale, shift))
        flat = (v and reshape(v, [x.shape[1]]) for v in vectors)
        named = dict(zip(_VECTORS, flat, strict=True))
        return apply(BatchNorm(eps), x.shape, x.dtype, src=x, **named)

    def channels(vector: Value) -> Value:
        return reshape(vector, (x.shape[1], *[1] * (x.ndim - 2)))

    factor = unary("rsqrt", binary("add", variance, eps, dtypes.F32))
    factor = binary("mul", factor, scale) if scale else factor
    y = binary("mul", binary("sub", x, channels(mean), dtypes.F32), channels(factor))
    return binary("add", y, channels(shift), x.dtype) if shift else cast(y, x.dtype)


def pool(
    x: Value,
    algorithm: str,
    *,
    kernel: Sequence[int],
    strides: Sequence[int],
    padding: Sequence[tuple[int, int]],
    dilation: Sequence[int],
    ceil_mode: bool = False,
) -> Value:
    """As PoolingForward."""
    if {len(kernel), len(strides), len(padding), len(dilation)} != {x.ndim - 2}:
        raise ValueError(f"a window of {tuple(kernel)} does not suit shape {x.shape}")
    if min(strides, default=0) < 1:
        raise ValueError(f"strides must be positive; got {tuple(strides)}")
    shape = list(x.shape[:2])
    for n, taps, stride, (before, after), step in zip(
        x.shape[2:], kernel, strides, padding, dilation, strict=True
    ):
        room = n + before + after - (taps - 1) * step - 1
        count = (room + (stride - 1 if ceil_mode else 0)) // stride + 1
        shape.append(count - (ceil_mode and (count - 1) * stride >= n + before))
    if min(shape[2:]) < 1:
        raise ValueError(f"a window of {tuple(kernel)} leaves nothing of shape {x.shape}")
    pairs = tuple((before, after) for before, after in padding)
    op = Pooling(algorithm, tuple(kernel), tuple(strides), pairs, tuple(dilation), ceil_mode)
    return apply(op, shape, x.dtype, src=x)


def attention(
    query: Value,
    key: Value,
    value: Value,
    mask: Value | None = None,
    *,
    scale: float | None = None,
    causal: str | None = None,
    key_lengths: Value | None = None,
) -> Value:
    """As AttentionForward. A boolean `mask` keeps the scores where it holds."""
    if {query.ndim, key.ndim, value.ndim} != {4}:
        raise ValueError(
            f"query, key and value must have rank 4; got {query.shape}, {key.shape}, {value.shape}"
        )
    keys, values = _unrepeated(key), _unrepeated(value)
    if keys.shape[1] == values.shape[1]:
        key, value = keys, values
    if mask:
        mask = with_rank(mask.node["src"] if isinstance(mask.node.op, Broadcast) else mask, 4)
    return apply(
        *(Attention(scale, causal), (*query.shape[:3], value.shape[3]), query.dtype),
        query=query,
        key=key,
        value=value,
        mask=mask,
        key_lengths=key_lengths,
    )


def _unrepeated(heads: Value) -> Value:
    """The heads that `heads` repeats, one copy after the other, for grouped queries."""
    if isinstance(heads.node.op, Reshape) and isinstance(heads.node["src"].node.op, Broadcast):
        wide = heads.node["src"]
        bare, (batch, _, *matrix) = wide.node["src"], heads.shape
        repeats_heads = (wide.shape[0], *wide.shape[3:]) == (batch, *matrix)
        if repeats_heads and bare.shape == (batch, wide.shape[1], 1, *matrix):
            return reshape(bare, (batch, wide.shape[1], *matrix))
    return heads
