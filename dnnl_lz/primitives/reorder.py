"""Reorder: a change of layout and type, with quantization."""

from __future__ import annotations

from collections.abc import Sequence

from .. import dtypes
from .._kernels.target import Target
from .._planning.core.post_op_chain import PostOpChain, check_broadcast
from .._planning.movement.reorder import Conversion
from ..engine import Engine
from ..memory_desc import MemoryDesc
from ..post_ops import PostOp, Sum
from .base import Primitive, check_desc, check_dst

_TYPES = (*dtypes.NAMES, *dtypes.FLOAT8_NAMES)


class Reorder(Primitive):
    """Copies `src` into the layout and type of `dst`.

    ``dst = (src_scales * (src - src_zero_points) + b * (dst - dst_zero_points)) / dst_scales
    + dst_zero_points``. Each of those four options describes an input of the same name: float32
    scales or int32 zero points, either one value or broadcast along the axes of extent 1. `b` is
    the scale of the one `post_ops.Sum` that `post_ops` may hold.
    """

    def __init__(
        self,
        engine: Engine | Target,
        src: MemoryDesc,
        dst: MemoryDesc,
        *,
        src_scales: MemoryDesc | None = None,
        dst_scales: MemoryDesc | None = None,
        src_zero_points: MemoryDesc | None = None,
        dst_zero_points: MemoryDesc | None = None,
        post_ops: Sequence[PostOp] = (),
    ) -> None:
        src = check_desc("src", src, _TYPES)
        dst = check_dst(dst, src.shape, _TYPES)
        given = {
            "src_scales": src_scales,
            "dst_scales": dst_scales,
            "src_zero_points": src_zero_points,
            "dst_zero_points": dst_zero_points,
        }
        options = {
            name: _check_option(name, desc, src if name.startswith("src") else dst)
            for name, desc in given.items()
            if desc is not None
        }
        chain = PostOpChain(post_ops, dst.shape)
        conversion = Conversion(tuple(options), _sum_scale(chain))
        self._set_up(
            engine,
            conversion.forward(),
            {"src": src, **options},
            {"dst": dst},
            (),
            chain.accumulated,
        )


def _check_option(name: str, desc: MemoryDesc, tensor: MemoryDesc) -> MemoryDesc:
    is_scale = name.endswith("scales")
    check_desc(name, desc, ["float32" if is_scale else "int32"])
    if desc.size != 1:
        check_broadcast(name, desc, tensor.shape)
    if not is_scale and "int" not in dtypes.name(tensor.dtype):
        raise ValueError(f"{name} needs an integer {name[:3]}; got {tensor.dtype}")
    return desc


def _sum_scale(chain: PostOpChain) -> float | None:
    match chain.ops:
        case ():
            return None
        case (Sum(scale=scale, zero_point=0),):
            return float(scale)
    raise ValueError(
        "post_ops of a Reorder may hold one post_ops.Sum, with no zero_point of its own; "
        f"got {chain.ops!r}"
    )
