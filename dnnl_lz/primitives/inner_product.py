"""Inner products: fully connected layers, forward and backward."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from math import prod

import numpy.typing as npt

from .. import dtypes
from .._base import checks
from .._kernels.target import Target
from .._planning.core.builder import Builder
from .._planning.core.post_op_chain import PostOpChain
from .._planning.matrix.inner_product import Flattening
from .._planning.matrix.multiply import Forward, implementations
from .._planning.matrix.packing import Packing
from .._planning.matrix.product import transposed
from ..engine import Engine
from ..memory_desc import MAX_RANK, MemoryDesc
from ..post_ops import PostOp
from . import _products
from .base import Primitive, check_desc, check_forward, target_of, writable_like


class InnerProductForward(_products.LayerPrimitive):
    """``dst[n, o] = post_ops(sum(src[n] * weights[o]) + bias[o]) / dst_scales + dst_zero_points``.

    `src` is [N, C, ...] and `weights` [O, C, ...], each in any layout. The other options are those
    of MatMul, but the scales and zero points of a factor change along its first axis alone.
    """

    def __init__(
        self,
        engine: Engine | Target,
        src: MemoryDesc,
        weights: MemoryDesc,
        bias: MemoryDesc | None = None,
        *,
        dst_dtype: npt.DTypeLike | None = None,
        dst: MemoryDesc | None = None,
        post_ops: Sequence[PostOp] = (),
        src_scales: MemoryDesc | None = None,
        weights_scales: MemoryDesc | None = None,
        dst_scales: MemoryDesc | None = None,
        src_zero_points: MemoryDesc | None = None,
        weights_zero_points: MemoryDesc | None = None,
        dst_zero_points: MemoryDesc | None = None,
        math: str | None = None,
        packed: bool = False,
    ) -> None:
        target = target_of(engine)
        tensors = {
            name: check_desc(name, desc, _products.SRC_TYPES, (2, MAX_RANK))
            for name, desc in (("src", src), ("weights", weights))
        }
        if src.shape[1:] != weights.shape[1:]:
            raise ValueError(
                f"src has shape {src.shape} and weights {weights.shape}, but they must be "
                "[N, C, ...] and [O, C, ...], alike after the first axis"
            )
        shape, depth = (src.shape[0], weights.shape[0]), prod(src.shape[1:])
        options = _products.given_options(
            bias=bias,
            src_scales=src_scales,
            weights_scales=weights_scales,
            dst_scales=dst_scales,
            src_zero_points=src_zero_points,
            weights_zero_points=weights_zero_points,
            dst_zero_points=dst_zero_points,
        )
        arithmetic = _products.check_arithmetic(src, weights, depth, (), math)
        tensors["dst"] = _products.product_desc(
            arithmetic, shape, options, dst, dst_dtype, dtypes.NAMES
        )
        for name, desc in options.items():
            if name != "bias":
                owner = tensors[name.partition("_")[0]]
                extents = (
                    shape if name.startswith("dst") else (owner.shape[0], *[1] * (owner.ndim - 1))
                )
                _products.check_quantization(name, desc, owner.dtype, extents)
            elif desc.shape != shape[1:]:
                raise ValueError(
                    f"bias has shape {desc.shape}, but weights of shape {weights.shape} "
                    f"need {shape[1:]}"
                )

        chain, packing = PostOpChain(post_ops, shape), None
        is_packed = checks.flag("packed", packed)
        # The larger tensor is the one to leave where it is.
        flattening = Flattening.of([weights] if is_packed else _larger_first(weights, src))
        if is_packed:
            matrix = MemoryDesc((depth, shape[1]), weights.dtype)
            packing = Packing.of(
                target, matrix, arithmetic, centred="weights_zero_points" in options
            )

            def pack(builder: Builder) -> None:
                columns = transposed(flattening.read(builder, builder.operand("weights")))
                packing.pack(builder, builder.operand("packed"), columns)

            self._packing = weights, pack
        self._weights, self._math = weights, arithmetic.math
        self._is_linear = not chain and options.keys() <= {"bias"}
        self._flops = 2 * prod(shape) * depth
        forward = Forward(tuple(options), {}, chain, arithmetic.math, packing)
        self._set_up(
            engine,
            implementations(target, partial(flattening.forward, forward)),
            {
                "src": src,
                "weights": packing.desc if packing else weights,
                **options,
                **chain.inputs,
            },
            {"dst": tensors["dst"]},
            (),
            chain.accumulated,
        )


class InnerProductBackwardData(Primitive):
    """The gradient of an InnerProductForward's `src`. `weights` are never the packed ones."""

    def __init__(self, forward: InnerProductForward) -> None:
        src, weights = _differentiable(forward)
        self._flops = forward._flops
        diff_src = writable_like(src)
        plan = partial(Flattening.of(_larger_first(weights, diff_src)).backward_data, forward._math)
        self._set_up(
            forward._home,
            implementations(forward.plan.target, plan),
            {"diff_dst": forward.outputs["dst"], "weights": weights},
            {"diff_src": diff_src},
        )


class InnerProductBackwardWeights(Primitive):
    """The gradients of an InnerProductForward's `weights`, and of its `bias` if it has one.

    Each has the type of its tensor, unless `diff_weights_dtype` names one for both.
    """

    def __init__(
        self, forward: InnerProductForward, *, diff_weights_dtype: npt.DTypeLike | None = None
    ) -> None:
        src, _ = _differentiable(forward)
        self._flops = forward._flops
        outputs = _products.parameter_gradients(forward, diff_weights_dtype)
        flattening = Flattening.of(_larger_first(outputs["diff_weights"], src))
        self._set_up(
            forward._home,
            implementations(
                forward.plan.target, partial(flattening.backward_weights, forward._math)
            ),
            {"src": src, "diff_dst": forward.outputs["dst"]},
            outputs,
        )


def _larger_first(*descs: MemoryDesc) -> list[MemoryDesc]:
    return sorted(descs, key=lambda desc: -desc.size * desc.itemsize)


def _differentiable(forward: InnerProductForward) -> tuple[MemoryDesc, MemoryDesc]:
    """The src and the weights of `forward`, if it has a backward pass."""
    _products.check_differentiable(check_forward(forward, InnerProductForward))
    return forward.inputs["src"], forward._weights
