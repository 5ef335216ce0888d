"""MatMul: batches of matrix products."""

from __future__ import annotations

import itertools
from collections.abc import Mapping, Sequence

import numpy.typing as npt

from .. import dtypes
from .._base import checks
from .._kernels.target import Target
from .._planning.core.builder import Builder
from .._planning.core.post_op_chain import PostOpChain
from .._planning.core.space import ceil_div
from .._planning.matrix.multiply import Forward, implementations
from .._planning.matrix.packing import Packing
from .._planning.matrix.product import DEPTH_AXIS
from ..engine import Engine
from ..memory_desc import MAX_RANK, MemoryDesc
from ..post_ops import PostOp
from . import _products
from .base import check_desc, check_unblocked, target_of

_SRC_TYPES = (*_products.SRC_TYPES, *dtypes.FLOAT8_NAMES)
_WEIGHTS_TYPES = (*_SRC_TYPES, *dtypes.NIBBLE_NAMES)
_DST_TYPES = (*dtypes.NAMES, *dtypes.FLOAT8_NAMES)


class MatMul(_products.PackingPrimitive):
    """``dst = post_ops(src @ weights + bias) / dst_scales + dst_zero_points``.

    `src` is [..., M, K] and `weights` [..., K, N], with any strides. The batch axes and `bias`
    broadcast as in NumPy. Each factor stands for ``scales * (values - zero_points)``; those of the
    weights may hold one value for each group of K, of `group_size` or else of equal size. Floats
    are summed in float32, and bytes exactly. `math`, "tf32" or "bf16", allows float32 factors to be
    rounded to that type. With `packed`, the input `weights` is what `pack` returns.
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
        group_size: int | None = None,
        math: str | None = None,
        packed: bool = False,
    ) -> None:
        target = target_of(engine)
        tensors = {
            name: check_unblocked(name, check_desc(name, desc, types, (2, MAX_RANK)))
            for name, desc, types in (
                ("src", src, _SRC_TYPES),
                ("weights", weights, _WEIGHTS_TYPES),
            )
        }
        shape = _product_shape(src, weights)
        options = _products.given_options(
            bias=bias,
            src_scales=src_scales,
            weights_scales=weights_scales,
            dst_scales=dst_scales,
            src_zero_points=src_zero_points,
            weights_zero_points=weights_zero_points,
            dst_zero_points=dst_zero_points,
        )
        groups = _groups(options, tensors, group_size)
        arithmetic = _products.check_arithmetic(src, weights, src.shape[-1], list(groups), math)
        tensors["dst"] = _products.product_desc(
            arithmetic, shape, options, dst, dst_dtype, _DST_TYPES
        )
        for name, desc in options.items():
            if name == "bias":
                _check_bias(desc, shape)
                continue
            owner = name.partition("_")[0]
            extents = list(tensors[owner].shape)
            if name in groups:
                extents[DEPTH_AXIS[owner]] = desc.shape[DEPTH_AXIS[owner]]
            _products.check_quantization(name, desc, tensors[owner].dtype, tuple(extents))

        chain, packing = PostOpChain(post_ops, shape), None
        if checks.flag("packed", packed):
            packing = Packing.of(
                target, weights, arithmetic, centred="weights_zero_points" in options
            )

            def pack(builder: Builder) -> None:
                packing.pack(builder, builder.operand("packed"), builder.operand("weights"))

            self._packing = weights, pack
        self._flops = 2 * tensors["dst"].size * src.shape[-1]
        forward = Forward(tuple(options), groups, chain, arithmetic.math, packing)
        self._set_up(
            engine,
            implementations(target, forward.matmul),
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


def _product_shape(src: MemoryDesc, weights: MemoryDesc) -> tuple[int, ...]:
    shapes = f"src has shape {src.shape} and weights {weights.shape}"
    if src.shape[-1] != weights.shape[-2]:
        raise ValueError(f"{shapes}, but they must be [..., M, K] and [..., K, N] with the same K")
    pairs = list(itertools.zip_longest(src.shape[-3::-1], weights.shape[-3::-1], fillvalue=1))
    if any(a != b and 1 not in (a, b) for a, b in pairs):
        raise ValueError(
            f"{shapes}, whose batch axes do not broadcast: each pair must be equal, or hold a 1"
        )
    return (*(b if a == 1 else a for a, b in reversed(pairs)), src.shape[-2], weights.shape[-1])


def _check_bias(bias: MemoryDesc, shape: tuple[int, ...]) -> None:
    pairs = zip(reversed(bias.shape), reversed(shape), strict=False)
    if bias.size != 1 and (bias.ndim > len(shape) or any(n not in (1, m) for n, m in pairs)):
        raise ValueError(f"bias has shape {bias.shape}, which does not broadcast to dst's {shape}")


def _groups(
    options: Mapping[str, MemoryDesc], factors: Mapping[str, MemoryDesc], group_size: int | None
) -> dict[str, int]:
    """For each option that changes along K, the depths that share a value."""
    if group_size is not None:
        group_size = checks.integer("group_size", group_size, low=1)
        if not any(name.startswith("weights") for name in options):
            raise ValueError("group_size needs weights_scales or weights_zero_points")
    depth, groups = factors["src"].shape[-1], {}
    for name, desc in options.items():
        owner = name.partition("_")[0]
        if owner not in factors or desc.ndim != factors[owner].ndim:
            continue
        count = desc.shape[DEPTH_AXIS[owner]]
        if count == 1:
            continue
        size = 1 if owner == "src" else group_size or max(depth // max(count, 1), 1)
        if count != ceil_div(depth, size) or (depth % size and not group_size):
            advice = (
                "" if owner == "src" else "; the groups must be of group_size, or else divide K"
            )
            raise ValueError(
                f"{name} has shape {desc.shape}, which does not suit {owner} of shape "
                f"{factors[owner].shape}{advice}"
            )
        groups[name] = size
    return groups
