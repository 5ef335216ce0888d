"""Constant weights: the layout that a target multiplies fastest, whatever the number of rows."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

from ... import dtypes
from ..._kernels.plan import ALIGNMENT
from ..._kernels.target import Target
from ...memory_desc import MemoryDesc
from ..core.builder import CPU_WIDTH, Builder
from ..core.contracts import Call, limit
from ..core.post_op_chain import PostOpChain
from ..core.space import Operand, axes_of, ceil_div, round_up
from ..movement.reorder import relayout
from .blocked import Unit, unit_for
from .factors import KERNEL, factor
from .product import Arithmetic, Product
from .tiling import Tiling

_PANELS_AT_ONCE = 4
_WORDS_AT_ONCE = 256
_NIBBLES = "matmul_pack_nibbles"


@dataclass(frozen=True)
class Packing:
    """Weights of `shape` [..., K, N], stored as `desc`: in the panels of `unit`, or as a matrix."""

    shape: tuple[int, ...]
    desc: MemoryDesc
    unit: Unit | None = None

    @classmethod
    def of(
        cls, target: Target, weights: MemoryDesc, arithmetic: Arithmetic, *, centred: bool
    ) -> Packing:
        """Small weights stay small. Those that are `centred` have zero points."""
        *batch, depth, columns = weights.shape
        if not weights.size:
            return cls(weights.shape, weights)
        if target.schedule == "cpu" and columns > limit(KERNEL, "MAX_ROWS", "cpu"):
            unit = unit_for(target, arithmetic)
            is_plain = not arithmetic.grouped and (arithmetic.is_integer or not centred)
            stored = unit.weights_type(arithmetic)
            if is_plain and stored is not None and stored == weights.dtype:
                panel = unit.vectors(columns) * CPU_WIDTH
                words = round_up(ceil_div(depth, unit.per_word), CPU_WIDTH)
                shape = (math.prod(batch), ceil_div(columns, panel), words, panel, unit.per_word)
                return cls(weights.shape, MemoryDesc(shape, weights.dtype), unit)
        pitch = round_up(depth, 8 * ALIGNMENT // dtypes.bits(weights.dtype))
        *outer, _, _ = MemoryDesc((*batch, columns, pitch), weights.dtype).strides
        return cls(
            weights.shape, MemoryDesc(weights.shape, weights.dtype, strides=(*outer, 1, pitch))
        )

    def matrix(self, stored: Operand) -> Operand:
        """The weights in `stored`. Of panels, the columns' stride is the bytes of one."""
        if not self.unit:
            return stored
        each = stored.strides[0]
        batch = (step * each for step in MemoryDesc(self.shape[:-2], stored.dtype).strides)
        strides = (*batch, 0, stored.strides[1] * stored.dtype.itemsize)
        return replace(stored, shape=self.shape, strides=strides)

    def pack(self, builder: Builder, dst: Operand, weights: Operand) -> None:
        """Writes `weights` to `dst`, which lies as `desc` says."""
        if dtypes.bits(weights.dtype) < 8:
            _pack_nibbles(builder, dst, weights)
            return
        if not self.unit:
            relayout(builder, dst, weights)
            return
        _, panels, words, panel, per_word = dst.shape
        product = _with_one_row(weights)
        groups, tiling = Tiling(1, _PANELS_AT_ONCE * panel, _WORDS_AT_ONCE * per_word).bind(product)
        source = factor(builder, product, "weights").call
        constants = {
            "WORD": self.unit.word,
            "VECTORS": panel // CPU_WIDTH,
            "INTEGER": weights.dtype.itemsize == 1,
            "BATCH_RANK": len(product.batch),
            **source.constants,
        }
        params = {"tiling": tiling, "words": words, "panels": panels, **source.params}
        call = Call(constants, params, {"dst": dst, "src": weights})
        builder.launch("matmul_pack", call, groups, (1, 1), weights.nbytes + dst.nbytes)


def _with_one_row(weights: Operand) -> Product:
    """The kernels take their shape from a product."""
    *batch, depth, columns = weights.shape
    src, dst = (replace(weights, shape=(*batch, 1, length)) for length in (depth, columns))
    return Product({"src": src, "weights": weights, "dst": dst}, {}, PostOpChain((), ()), ())


def _pack_nibbles(builder: Builder, dst: Operand, weights: Operand) -> None:
    product, in_word = _with_one_row(weights), builder.limit(_NIBBLES, "NIBBLES_IN_WORD")
    count = product.batches * product.columns * ceil_div(product.depth, in_word)
    run = builder.by_schedule(cpu=_WORDS_AT_ONCE**2, gpu=1)
    params = {
        "shape": product.shape_struct(),
        **factor(builder, product, "weights").call.params,
        **axes_of(columns=product.columns, words=ceil_div(product.depth, in_word)),
        **{"pitch": dst.strides[-1] // in_word, "count": count, "run": run},
    }
    call = Call({"BATCH_RANK": len(product.batch)}, params, {"dst": dst, "src": weights})
    builder.launch_items(_NIBBLES, call, ceil_div(count, run), weights.size)
