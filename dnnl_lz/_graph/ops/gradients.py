"""The passes of training: forward ones that keep something, and the backward ones.

A backward primitive is made from its forward one, which is planned here but never built.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

from ... import dtypes, primitives
from ...memory_desc import MemoryDesc
from ...primitives.base import Primitive
from ..ir import Node, Type, Value
from ..places import Place, channels_last
from ..site import Operation, Site, as_bytes
from .products import convolution
from .views import narrow

_BYTE_VALUES = 256
Values = dict[str, Value]


@dataclass(frozen=True)
class Pass(Operation):
    """The primitive that `make` plans. An input that does not lie as that wants is copied.

    A batch norm's mask, whose size goes by the target, may be given more bytes than it needs.
    """

    make: Callable[[Site], Primitive]

    def lower(self, site: Site) -> None:
        primitive, given = self.make(site), {}
        mask = {**primitive.inputs, **primitive.outputs}.get("workspace")
        if isinstance(mask, MemoryDesc) and mask.ndim == 1:
            is_read = "workspace" in primitive.inputs
            room = site.places["workspace"] if is_read else site.allocate(name="workspace")
            if room.shape < mask.shape or not room.is_dense():
                raise ValueError(f"the mask needs {mask.size} bytes in a row; got {room.desc}")
            given["workspace"] = replace(room, shape=mask.shape)
        for name, desc in primitive.inputs.items():
            if isinstance(desc, MemoryDesc) and name not in given and site.desc(name) != desc:
                site.require_like(name, desc)
        site.run(primitive, **given)


@dataclass(frozen=True)
class WeightsGradient(Pass):
    """That of a convolution, whose diff_weights may be given another type of float."""


def convolution_src_gradient(diff_dst: Value, src: Value, weights: Value, **options: Any) -> Value:
    """The transposed layer, which unlike the backward primitive takes post-ops."""
    if options["output_padding"] is not None:
        options["output_padding"] = None
        found = convolution(diff_dst, weights, **options)
        for axis, extent in enumerate(src.shape):
            found = narrow(found, axis, 0, extent)
        return found
    window = weights.shape[2:], options["strides"], options["padding"], options["dilation"]
    unreached = [
        (extent + sum(padding) - (taps - 1) * step - 1) % stride
        for extent, taps, stride, padding, step in zip(src.shape[2:], *window, strict=True)
    ]
    options["output_padding"] = unreached
    return convolution(diff_dst, weights, **options)


def convolution_weights_gradient(
    diff_dst: Value, src: Value, weights: Value, **options: Any
) -> Value:
    """With an `output_padding`, the layer is a deconvolution. `weights` gives only its type."""
    order = channels_last(src.ndim)

    def make(site: Site) -> Primitive:
        image = site.require("src", order) if options["groups"] > 1 else site.desc("src")
        result = site.allocate(order, "diff_weights")
        layer = site.target, image, replace(result, dtype=weights.dtype).desc
        given = {**options, "dst": site.require("diff_dst", order)}
        if given["output_padding"] is not None:
            transposed = primitives.DeconvolutionForward(*layer, **given)
            return primitives.DeconvolutionBackwardWeights(
                transposed, diff_weights_dtype=result.dtype
            )
        del given["output_padding"]
        forward = primitives.ConvolutionForward(*layer, **given)
        return primitives.ConvolutionBackwardWeights(forward, diff_weights_dtype=result.dtype)

    inputs, outputs = {"diff_dst": diff_dst, "src": src}, {"diff_weights": weights.type}
    return Value(Node(WeightsGradient(make), inputs, outputs), "diff_weights")


def eltwise_gradient(
    diff_dst: Value, point: Value, algorithm: str, alpha: float, beta: float
) -> Value:
    """At `point`, which is dst if the name of the `algorithm` says so, and else src."""
    name = "dst" if algorithm.endswith("_use_dst_for_bwd") else "src"

    def make(site: Site) -> Primitive:
        data = _dense(site, name)
        forward = primitives.EltwiseForward(site.target, data, algorithm, alpha=alpha, beta=beta)
        return primitives.EltwiseBackward(forward)

    return _run(make, {"diff_src": point.type}, diff_dst=diff_dst, **{name: point})["diff_src"]


def softmax_gradient(diff_dst: Value, dst: Value, axis: int, *, log: bool) -> Value:
    """From the result of a softmax."""

    def make(site: Site) -> Primitive:
        forward = primitives.SoftmaxForward(site.target, _dense(site, "dst"), axis=axis, log=log)
        return primitives.SoftmaxBackward(forward)

    return _run(make, {"diff_src": dst.type}, diff_dst=diff_dst, dst=dst)["diff_src"]


def pooling_gradient(diff_dst: Value, src: Value, algorithm: str, **window: Any) -> Value:
    """Max pooling runs again to find its winners. An average reads only the shape of `src`."""

    def forward(site: Site, like: str) -> primitives.PoolingForward:
        data = Place.new(src.type, site.places[like].order).desc
        return primitives.PoolingForward(site.target, data, algorithm, training=True, **window)

    winners, like = None, "diff_dst"
    if algorithm == "max":
        is_small = math.prod(window["kernel"]) <= _BYTE_VALUES
        kept = {"workspace": Type(diff_dst.shape, dtypes.U8 if is_small else dtypes.S32)}
        winners = _run(lambda site: forward(site, "src"), kept, src=src)["workspace"]
        like = "workspace"
    return _run(
        lambda site: primitives.PoolingBackward(forward(site, like)),
        {"diff_src": src.type},
        diff_dst=diff_dst,
        workspace=winners,
    )["diff_src"]


@dataclass(frozen=True)
class Norm:
    """A "Layer", "Batch" or "Group" normalization in training, with the `options` of its primitive.

    Its mean and variance have the shape `statistics`. src is put in `order`, if there is one.
    """

    kind: str
    statistics: tuple[int, ...]
    options: Mapping[str, Any]
    order: tuple[int, ...] | None = None

    def forward(self, src: Value, mask_bytes: int = 0, **inputs: Value | None) -> Values:
        """dst, mean and variance, and with `mask_bytes` the workspace."""
        outputs = dict.fromkeys(("mean", "variance"), Type(self.statistics, dtypes.F32))
        outputs |= {"workspace": Type((mask_bytes,), dtypes.U8)} if mask_bytes else {}
        return _run(self._planned, {"dst": src.type, **outputs}, src=src, **inputs)

    def backward(self, src: Value, scale: Value | None, **inputs: Value | None) -> Values:
        """diff_src, and diff_scale, diff_shift and diff_addend if the options have those."""
        channels = src.shape[-1 if self.kind == "Layer" else 1]
        vector = Type((channels,), self.options.get("scale_shift_dtype", dtypes.F32))
        outputs = {f"diff_{x}": vector for x in ("scale", "shift") if self.options[f"use_{x}"]}
        outputs |= {"diff_addend": src.type} if self.options.get("fuse_add_relu") else {}
        backward = getattr(primitives, f"{self.kind}NormBackward")
        return _run(
            lambda site: backward(self._planned(site)),
            {"diff_src": src.type, **outputs},
            src=src,
            scale=scale,
            **inputs,
        )

    def _planned(self, site: Site) -> Primitive:
        src = site.require("src", self.order) if self.order else _dense(site, "src")
        forward = getattr(primitives, f"{self.kind}NormForward")
        primitive: Primitive = forward(site.target, src, training=True, **self.options)
        return primitive


def attention_in_training(options: Mapping[str, Any], **inputs: Value | None) -> Values:
    """dst and the workspace, from query, key, value and mask."""
    query, value = inputs["query"], inputs["value"]
    assert query is not None and value is not None
    outputs = {
        "dst": Type((*query.shape[:3], value.shape[3]), query.dtype),
        "workspace": Type((*query.shape[:3], 2), dtypes.F32),
    }
    return _run(lambda site: _attention(site, site.dst(_BY_TOKEN), options), outputs, **inputs)


def attention_gradients(options: Mapping[str, Any], **inputs: Value | None) -> Values:
    """diff_query, diff_key and diff_value, from diff_dst and all that the forward pass had."""
    outputs = {f"diff_{name}": x.type for name in _HEADS if (x := inputs[name])}

    def make(site: Site) -> Primitive:
        forward = _attention(site, site.desc("dst"), options)
        descs = {name: site.allocate(_BY_TOKEN, name).desc for name in outputs}
        return primitives.AttentionBackward(forward, diff_dst=_lines(site, "diff_dst"), **descs)

    return _run(make, outputs, **inputs)


_HEADS = ("query", "key", "value")
# The heads of a token lie together, as the products around attention take them.
_BY_TOKEN = (0, 2, 1, 3)


def _attention(
    site: Site, dst: MemoryDesc, options: Mapping[str, Any]
) -> primitives.AttentionForward:
    if "mask" in site.places:
        site.places["mask"] = as_bytes(site.places["mask"])
    query, key, value = (_lines(site, name) for name in _HEADS)
    return primitives.AttentionForward(
        site.target, query, key, value, site.optional("mask"), training=True, dst=dst, **options
    )


def _lines(site: Site, name: str) -> MemoryDesc:
    """The fast kernels need the last axis to be contiguous."""
    return site.desc(name) if site.places[name].strides[3] == 1 else site.require(name, _BY_TOKEN)


def _dense(site: Site, name: str) -> MemoryDesc:
    return site.require(name, site.places[name].order)


def _run(
    make: Callable[[Site], Primitive], outputs: Mapping[str, Type], **inputs: Value | None
) -> Values:
    node = Node(Pass(make), {name: x for name, x in inputs.items() if x is not None}, outputs)
    return {name: Value(node, name) for name in outputs}
