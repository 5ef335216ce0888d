"""Matrix products and convolutions. Constant weights are packed once."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from ... import dtypes, primitives
from ...dtypes import DType
from ..ir import Node, Shape, Value, apply
from ..places import channels_last
from ..site import Operation, Site
from .pointwise import is_float
from .views import Broadcast, common_shape, reshape

QUANTIZATION = ("src_scales", "src_zero_points", "weights_scales", "weights_zero_points")


@dataclass(frozen=True)
class Product(Operation):
    """src times weights, with a bias and any of `QUANTIZATION`."""

    def takes_post_ops(self, node: Node) -> bool:
        return True

    def options(self, site: Site) -> dict[str, Any]:
        """Those that all such primitives take."""
        given = {name: site.optional(name) for name in ("bias", *QUANTIZATION)}
        return {**given, "weights": site.desc("weights"), "post_ops": site.post_ops}


@dataclass(frozen=True)
class MatMul(Product):
    """As the primitive."""

    group_size: int | None
    math: str | None

    def lower(self, site: Site) -> None:
        weights = site.node["weights"]
        packs = weights.is_constant and weights.ndim == 2 and weights.size > 0
        product = site.planner(primitives.MatMul)(
            *(site.target, site.desc("src")),
            dst=site.dst(),
            group_size=self.group_size,
            math=self.math,
            packed=packs,
            **self.options(site),
        )
        # Those that lie well already may be shared with an embedding. 4-bit ones are interleaved.
        lie_well = product.inputs["weights"] == site.desc("weights")
        copies = packs and not (lie_well and dtypes.bits(weights.dtype) >= 8)
        site.run(product, **({"weights": site.packed(product)} if copies else {}))


@dataclass(frozen=True)
class Convolution(Product):
    """As the primitive, or a deconvolution if it has an `output_padding`. dst is channels-last."""

    strides: Shape
    padding: tuple[tuple[int, int], ...]
    dilation: Shape
    groups: int
    output_padding: Shape | None
    math: str | None

    def lower(self, site: Site) -> None:
        order, packs = channels_last(site.node.dst.ndim), site.node["weights"].is_constant
        # A dense layer has its own best way to copy src, above all an image of a few channels.
        src = site.require("src", order) if self.groups > 1 else site.desc("src")
        options = self.options(site)
        options.update(vars(self), dst=site.dst(order), packed=packs)
        layer: primitives.ConvolutionForward | primitives.DeconvolutionForward
        if self.output_padding is None:
            del options["output_padding"]
            layer = site.planner(primitives.ConvolutionForward)(site.target, src, **options)
        else:
            layer = primitives.DeconvolutionForward(site.target, src, **options)
        image = (src.shape[1:], src.strides[1:], options["dst"].strides[1:])
        site.run(layer, **({"weights": site.packed(layer, image)} if packs else {}))


def matmul(
    src: Value,
    weights: Value,
    bias: Value | None = None,
    *,
    dtype: DType | None = None,
    group_size: int | None = None,
    math: str | None = None,
    **quantization: Value | None,
) -> Value:
    """NumPy's matmul, with the options and types of the primitive MatMul."""
    if not src.ndim or not weights.ndim or src.shape[-1] != weights.shape[-min(weights.ndim, 2)]:
        raise ValueError(f"the shapes {src.shape} and {weights.shape} cannot be multiplied")
    rows = reshape(src, (1, src.size)) if src.ndim == 1 else src
    columns = reshape(weights, (weights.size, 1)) if weights.ndim == 1 else weights
    batch = common_shape(rows.shape[:-2], columns.shape[:-2])
    if rows.shape[:-2] == batch and not quantization:
        columns = _shared(columns)
    dst = apply(
        MatMul(group_size, math),
        (*batch, rows.shape[-2], columns.shape[-1]),
        dtype or _default_type(src, quantization),
        src=rows,
        weights=columns,
        bias=bias,
        **quantization,
    )
    kept = (*src.shape[-2:-1], *(weights.shape[-1:] if weights.ndim > 1 else ()))
    return reshape(dst, (*batch, *kept))


def convolution(
    src: Value,
    weights: Value,
    bias: Value | None = None,
    *,
    strides: Sequence[int],
    padding: Sequence[tuple[int, int]],
    dilation: Sequence[int],
    groups: int = 1,
    output_padding: Sequence[int] | None = None,
    dtype: DType | None = None,
    math: str | None = None,
    **quantization: Value | None,
) -> Value:
    """As ConvolutionForward, or with an `output_padding` as DeconvolutionForward."""
    spatial = {src.ndim - 2, weights.ndim - 2, len(strides), len(padding), len(dilation)}
    if len(spatial) > 1 or min(strides, default=0) < 1:
        raise ValueError(
            f"src {src.shape}, weights {weights.shape}, positive strides {tuple(strides)}, padding "
            f"{tuple(padding)} and dilation {tuple(dilation)} must have the same spatial axes"
        )
    spans = [(taps - 1) * step + 1 for taps, step in zip(weights.shape[2:], dilation, strict=True)]
    axes = list(zip(src.shape[2:], spans, strides, map(sum, padding), strict=True))
    if output_padding is None:
        shape = [weights.shape[0], *((n + pad - span) // step + 1 for n, span, step, pad in axes)]
    else:
        pairs = zip(axes, output_padding, strict=True)
        image = ((n - 1) * step + span - pad + more for (n, span, step, pad), more in pairs)
        shape = [weights.shape[1] * groups, *image]
    if min(shape[1:]) < 1:
        raise ValueError(f"weights of shape {weights.shape} leave nothing of an image {src.shape}")
    op = Convolution(
        tuple(strides),
        tuple((before, after) for before, after in padding),
        tuple(dilation),
        groups,
        None if output_padding is None else tuple(output_padding),
        math,
    )
    dtype = dtype or _default_type(src, quantization)
    return apply(
        op, (src.shape[0], *shape), dtype, src=src, weights=weights, bias=bias, **quantization
    )


def _shared(weights: Value) -> Value:
    """The one matrix that a batch of them repeats, if it does."""
    bare = weights.node["src"] if isinstance(weights.node.op, Broadcast) else weights
    is_one = bare.shape[-2:] == weights.shape[-2:] and set(bare.shape[:-2]) <= {1}
    return reshape(bare, bare.shape[-2:]) if is_one else weights


def _default_type(src: Value, quantization: dict[str, Value | None]) -> DType:
    if is_float(src):
        return src.dtype
    scales = (quantization.get(name) for name in ("src_scales", "weights_scales"))
    return dtypes.S32 if src.dtype.kind in "iu" and not any(scales) else dtypes.F32
