"""Reorder: a change of layout and type, with quantization."""

from __future__ import annotations

from collections.abc import Sequence

from .. import dtypes
from .._planning.core.builder import Builder, Unsuitable
from .._planning.core.post_op_chain import PostOpChain, check_broadcast
from .._planning.core.space import Operand, with_padding
from .._planning.movement import moves
from .._planning.movement.transpose import transpose
from ..engine import Engine
from ..memory_desc import MemoryDesc
from ..post_ops import PostOp, Sum
from .base import Implementation, Primitive, check_desc, check_dst


class Reorder(Primitive):
    """Copies `src` into the layout and type of `dst`.

    ``dst = (src_scales * (src - src_zero_points) + b * (dst - dst_zero_points)) / dst_scales
    + dst_zero_points``. Each of those four options describes an input of the same name: float32
    scales or int32 zero points, either one value or broadcast along the axes of extent 1. `b` is
    the scale of the one `post_ops.Sum` that `post_ops` may hold.
    """

    def __init__(
        self,
        engine: Engine,
        src: MemoryDesc,
        dst: MemoryDesc,
        *,
        src_scales: MemoryDesc | None = None,
        dst_scales: MemoryDesc | None = None,
        src_zero_points: MemoryDesc | None = None,
        dst_zero_points: MemoryDesc | None = None,
        post_ops: Sequence[PostOp] = (),
    ) -> None:
        src = check_desc("src", src)
        dst = check_dst(dst, src.shape)
        given = (src_scales, dst_scales, src_zero_points, dst_zero_points)
        options = {
            name: _check_option(name, desc, src if name.startswith("src") else dst)
            for name, desc in zip(moves.REORDER_OPTIONS, given, strict=True)
            if desc is not None
        }
        self._options = tuple(options)
        chain = PostOpChain(post_ops, dst.shape)
        self._beta = _sum_scale(chain)
        self._set_up(engine, {"src": src, **options}, {"dst": dst}, (), chain.accumulated)

    def _implementations(self) -> Sequence[Implementation]:
        return ("transpose", self._plan_transpose), ("elementwise", self._plan_elementwise)

    @property
    def _only_moves(self) -> bool:
        return not self._options and self._beta is None

    def _plan_transpose(self, builder: Builder) -> None:
        if not self._only_moves:
            raise Unsuitable("it takes no scales, zero points or post-ops")
        dst, src = moves.as_bits(builder.operand("dst"), builder.operand("src"))
        if moves.rounds_twice(dst, src):
            raise Unsuitable("it converts by way of float32, which would round twice")
        transpose(builder, dst, src)
        moves.zero_padding(builder, dst)

    def _plan_elementwise(self, builder: Builder) -> None:
        dst, src = builder.operand("dst"), builder.operand("src")
        if self._only_moves:
            dst, src = with_padding(moves.as_bits(dst, src))
        options = {name: builder.operand(name) for name in self._options}
        for name, option in options.items():
            if option.size == 1:
                rank = len(src.shape)
                options[name] = Operand(option.pointer, option.dtype, (1,) * rank, (0,) * rank)
        moves.convert(builder, dst, src, options, self._beta)
        moves.zero_padding(builder, dst)


def _check_option(name: str, desc: MemoryDesc, tensor: MemoryDesc) -> MemoryDesc:
    is_scale = name.endswith("scales")
    check_desc(name, desc, ["float32" if is_scale else "int32"])
    if desc.size != 1:
        check_broadcast(name, desc, tensor.shape)
    if not is_scale and dtypes.name(tensor.dtype) in dtypes.FLOAT_NAMES:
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
