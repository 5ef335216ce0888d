"""Layer and RMS normalization, forward and backward."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy.typing as npt

from .. import dtypes
from .._base import checks
from .._planning.core.builder import Builder, Call, pointer
from .._planning.core.range import HEADROOM
from .._planning.core.space import NO_VIEW, Operand, View, walk
from .._planning.loops.rows import rewrite_rows, sums_columns
from .._planning.movement import moves
from .._planning.movement.weighted_sum import fill
from .._planning.norm.row_norm import Factors, RowNorm, Terms, sum_pairs
from ..engine import Engine
from ..memory_desc import MAX_RANK, MemoryDesc
from .base import (
    Implementation,
    Primitive,
    check_desc,
    check_forward,
    float_dtype,
    float_like,
    require_training,
    writable_like,
)


@dataclass(frozen=True)
class _Layer:
    """What both passes know. All full-size tensors lie as `data` does."""

    data: MemoryDesc
    dst: MemoryDesc
    eps: float
    rms: bool
    training: bool
    global_stats: bool
    scale: MemoryDesc | None
    shift: MemoryDesc | None

    @property
    def statistics(self) -> dict[str, MemoryDesc | None]:
        per_row = MemoryDesc(self.data.shape[:-1], dtypes.F32)
        return {"mean": None if self.rms else per_row, "variance": per_row}

    def rows(self, src: Operand) -> RowNorm:
        last = len(src.shape) - 1
        dims = walk(src)
        kept = [dim for dim in dims if dim.axis != last]
        columns = sorted((dim for dim in dims if dim.axis == last), key=lambda dim: -dim.unit)
        per_row = Operand.of(src.pointer, MemoryDesc((*src.shape[:-1], 1), dtypes.F32))
        affine = View.of([(src.shape[last], 1)])
        views = src.view(kept), src.view(columns), per_row.view(kept), affine, NO_VIEW
        return RowNorm(*views, self.eps, self.rms)


class LayerNormForward(Primitive):
    """``dst = scale * (src - mean) / sqrt(variance + eps) + shift``, over the last axis.

    `mean` and the biased `variance` are inputs with `use_global_stats`, and otherwise outputs in
    `training`. With `rms` there is no mean, and `variance` is the mean square. `dst` may be `src`.
    """

    def __init__(
        self,
        engine: Engine,
        src: MemoryDesc,
        *,
        eps: float = 1e-5,
        rms: bool = False,
        training: bool = False,
        use_global_stats: bool = False,
        use_scale: bool = False,
        use_shift: bool = False,
        scale_shift_dtype: npt.DTypeLike = "f32",
        dst_dtype: npt.DTypeLike | None = None,
    ) -> None:
        self._src = src = check_desc("src", src, dtypes.FLOAT_NAMES, (1, MAX_RANK))
        checks.integer("the last extent of src", src.shape[-1], high=checks.INT32_MAX)
        checks.integer("the rows of src", math.prod(src.shape[:-1]), high=checks.INT32_MAX)
        affine = MemoryDesc(src.shape[-1:], float_dtype("scale_shift_dtype", scale_shift_dtype))
        data = writable_like(src)
        self._layer = layer = _Layer(
            data=data,
            dst=float_like(data, dst_dtype),
            eps=checks.real("eps", eps, low=0),
            rms=checks.flag("rms", rms),
            training=checks.flag("training", training),
            global_stats=checks.flag("use_global_stats", use_global_stats),
            scale=affine if checks.flag("use_scale", use_scale) else None,
            shift=affine if checks.flag("use_shift", use_shift) else None,
        )
        given = layer.statistics if use_global_stats else {}
        found = layer.statistics if training and not use_global_stats else {}
        inputs = {"src": src, **given, "scale": layer.scale, "shift": layer.shift}
        self._set_up(engine, inputs, {"dst": layer.dst, **found}, [("dst", "src")])

    def _implementations(self) -> Sequence[Implementation]:
        return (("rows", self._plan_rows),)

    def _plan_rows(self, builder: Builder) -> None:
        layer = self._layer
        if not layer.data.size:
            fill(builder, builder.optional("mean"), math.nan)
            fill(builder, builder.optional("variance"), math.nan)
            return
        dst, src = builder.operand("dst"), moves.source_like(builder, "src", layer.data)
        layer.rows(src).forward(builder, dst, src, given=layer.global_stats)
        moves.zero_padding(builder, dst)


class LayerNormBackward(Primitive):
    """The gradients of a `LayerNormForward` that was made with ``training=True``.

    `diff_scale` and `diff_shift` are outputs if the forward pass uses them, unless `data_only`.
    `diff_src` may be `diff_dst`.
    """

    def __init__(self, forward: LayerNormForward, *, data_only: bool = False) -> None:
        forward = check_forward(forward, LayerNormForward)
        self._layer = layer = forward._layer
        require_training(layer.training)
        learnt = {"diff_scale": layer.scale, "diff_shift": layer.shift}
        inputs = {
            "src": forward._src,
            "diff_dst": layer.dst,
            **layer.statistics,
            "scale": layer.scale,
        }
        outputs = {
            "diff_src": layer.data,
            **({} if checks.flag("data_only", data_only) else learnt),
        }
        self._set_up(forward.engine, inputs, outputs, [("diff_src", "diff_dst")])

    def _implementations(self) -> Sequence[Implementation]:
        return (("rows", self._plan_rows),)

    def _plan_rows(self, builder: Builder) -> None:
        layer = self._layer
        sums = builder.optional("diff_scale"), builder.optional("diff_shift")
        if not layer.data.size:
            for tensor in sums:
                fill(builder, tensor, 0.0)
            return
        diff_src, mean, variance = (
            builder.operand("diff_src"),
            *map(builder.optional, layer.statistics),
        )
        sources = moves.source_like(builder, "src", layer.data), builder.operand("diff_dst")
        rows = layer.rows(diff_src)
        fields = 0 if layer.global_stats else 1 if layer.rms else 2
        problem = rows.problem(builder, diff_src, sources, fields, 2 if sums[1] else int(any(sums)))
        if any(sums) and not sums_columns(builder, problem):
            # This pass goes first, since the other may overwrite diff_dst.
            terms = Terms.RESCALED if layer.rms else Terms.NORMALIZED
            factors = Factors(terms, mean, variance, rows.statistics, eps=layer.eps)
            sum_pairs(builder, sums, sources, (rows.reduced, rows.kept, rows.affine), factors)

        own = Call(
            pointers=(None, None, *map(pointer, (mean, variance, builder.optional("scale"))))
        )
        partials = rewrite_rows(
            builder, "layer_norm_backward", problem, lambda v: rows.arguments(builder, v) + own
        )
        if partials:
            count, parts, length = partials.shape
            halves = partials.sliced(0, 0, 1), partials.sliced(0, count - 1, count)
            views = rows.affine, View.of([(parts, length)]), rows.affine
            sum_pairs(builder, sums, halves, views, Factors(worth=1 / HEADROOM))
        moves.zero_padding(builder, diff_src)
