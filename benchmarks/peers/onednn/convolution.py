"""oneDNN's convolutions and deconvolutions. It chooses the layout of the weights."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from dnnl_lz.memory_desc import MemoryDesc
from dnnl_lz.post_ops import PostOp

from .arguments import attributes_of, named, optional, propagation, quantize
from .library import engine, enum
from .runtime import Axes, Primitive, any_layout, describe
from .windows import window_of


class _Problem(NamedTuple):
    kind: str
    src: MemoryDesc
    weights: MemoryDesc
    bias: MemoryDesc | None
    dst: MemoryDesc
    window: tuple[Any, ...]
    axes: Axes

    @property
    def algorithm(self) -> int:
        return enum("alg_kind", f"{self.kind}_direct")

    def tensors(self, *, bias: bool = True) -> tuple[Any, ...]:
        biases = [optional(self.bias)] * bias
        return describe(self.src), any_layout(self.weights), *biases, describe(self.dst)


def convolution_forward(
    src: MemoryDesc,
    weights: MemoryDesc,
    dst: MemoryDesc,
    bias: MemoryDesc | None = None,
    *,
    strides: int | Sequence[int] = 1,
    padding: int | Sequence[int | tuple[int, int]] = 0,
    dilation: int | Sequence[int] = 1,
    groups: int = 1,
    transposed: bool = False,
    post_ops: Sequence[PostOp] = (),
    training: bool = False,
    **quantization: MemoryDesc,
) -> Primitive:
    """A convolution, or if `transposed` a deconvolution. The options are dnnl_lz's.

    The scales of the weights are one, or one for each output channel.
    """
    first, *rest = weights.shape
    split = (groups, first // groups, *rest) if groups > 1 else weights.shape
    order = list(range(len(split)))
    if transposed:
        at = int(groups > 1)
        order[at], order[at + 1] = at + 1, at
    axes = Axes(weights.shape, split, order)
    own = MemoryDesc([split[axis] for axis in order], weights.dtype)
    kind = "deconvolution" if transposed else "convolution"
    problem = _Problem(kind, src, own, bias, dst, window_of(src, strides, padding, dilation), axes)
    shapes, by_channel = {"weights": axes}, own.shape[:0]
    if (scales := quantization.get("weights_scales")) is not None and scales.size > 1:
        by_channel = own.shape[: 1 + (groups > 1)]
        shapes["weights_scales"] = Axes(scales.shape, by_channel, range(len(by_channel)))
        quantization["weights_scales"] = MemoryDesc(by_channel, scales.dtype)
    arguments = named(src=src, weights=own, bias=bias, dst=dst, **quantization)
    attributes = attributes_of(post_ops, arguments)
    quantize(attributes, quantization, kept_axes={"weights_scales": len(by_channel)})
    head = (engine(), propagation(training), problem.algorithm)
    args = (*head, *problem.tensors(), *problem.window, attributes)
    return Primitive(f"{kind}_forward", args, arguments, problem, chosen=["weights"], axes=shapes)


def convolution_backward_data(forward: Primitive) -> Primitive:
    """The gradient of a training `forward`'s src."""
    p = _Problem(*forward.options)
    args = (engine(), p.algorithm, *p.tensors(bias=False), *p.window, forward.descriptor, None)
    arguments = named(diff_dst=p.dst, weights=p.weights, diff_src=p.src)
    axes = {"weights": p.axes}
    return Primitive(f"{p.kind}_backward_data", args, arguments, chosen=list(axes), axes=axes)


def convolution_backward_weights(forward: Primitive) -> Primitive:
    """The gradients of a training `forward`'s weights and bias."""
    p = _Problem(*forward.options)
    args = (engine(), p.algorithm, *p.tensors(), *p.window, forward.descriptor, None)
    arguments = named(src=p.src, diff_dst=p.dst, diff_weights=p.weights, diff_bias=p.bias)
    axes = {"diff_weights": p.axes}
    return Primitive(f"{p.kind}_backward_weights", args, arguments, chosen=list(axes), axes=axes)
