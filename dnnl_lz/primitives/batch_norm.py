"""Batch normalization, forward and backward."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

from .. import dtypes
from .._base import checks
from .._kernels.plan import ALIGNMENT
from .._layouts import CHANNEL_AXIS
from .._planning.core.builder import CPU_WIDTH, GPU_WIDTH, Builder, Call, Unsuitable, pointer
from .._planning.core.post_op_chain import PostOpChain
from .._planning.core.range import has_wide_range, share_fields
from .._planning.core.space import Operand, View, ceil_div, channel_views, walk
from .._planning.loops.map import GPU_ROWS, Map, Segment
from .._planning.loops.reduce import Stage, reduce
from .._planning.loops.reduce_problem import Problem
from .._planning.movement import moves
from .._planning.movement.weighted_sum import fill
from .._planning.norm import channel_rows
from .._planning.norm.channel_passes import find_statistics, normalize
from ..engine import Engine
from ..memory_desc import MemoryDesc
from ..post_ops import PostOp
from .base import (
    Implementation,
    Primitive,
    check_desc,
    check_engine,
    check_forward,
    require_training,
    retyped,
    writable_like,
)

MAX_CHANNELS = 2**30

_SMALL_PLANE = 128
_LONG_PLANE = 2048
# A column this long dwarfs its accumulator.
_LONG_COLUMN_BYTES = 384


@dataclass(frozen=True)
class _Layer:
    """What both passes know. All full-size tensors lie as `data` does."""

    data: MemoryDesc
    eps: float
    training: bool
    global_stats: bool
    use_scale: bool
    use_shift: bool
    relu: bool
    add: bool
    # Elements per byte of the ReLU mask, or 0 without one.
    mask_bits: int = 0

    @property
    def channels(self) -> int:
        return self.data.shape[CHANNEL_AXIS]

    @property
    def per_channel(self) -> MemoryDesc:
        return MemoryDesc((self.channels,), dtypes.F32)

    @property
    def mask(self) -> MemoryDesc | None:
        if self.mask_bits <= 1:
            return retyped(self.data, dtypes.U8) if self.mask_bits else None
        elements = self.data.nbytes // self.data.itemsize
        return MemoryDesc((ceil_div(elements, self.mask_bits),), dtypes.U8)

    def problem(self, src: Operand) -> Problem:
        """The reduction of `src` to one value per channel."""
        kept, reduced = channel_views(src)
        return Problem(src, kept, reduced, kept.size)

    def statistics_problem(self, builder: Builder, src: Operand) -> Problem:
        """Small planes that vectors do not tile are first reduced over a large batch."""
        problem, images = self.problem(src), src.shape[0]
        plane = problem.reduced.stretch
        pixels = self.channels * plane
        planes = View.of([(self.channels, plane)])
        is_plain = (problem.kept, problem.reduced.step, src.size) == (planes, 1, images * pixels)
        lanes = builder.full_lanes(src)
        is_ragged = (
            plane % lanes
            and plane < _SMALL_PLANE
            and (pixels % lanes == 0 or src.dtype == dtypes.F32)
        )
        if not (is_plain and is_ragged and images * src.dtype.itemsize >= _LONG_COLUMN_BYTES):
            return problem
        columns = View.of([(pixels, 1)]), View.of([(images, src.strides[0])])
        return Problem(src, *columns, pixels, groups=(problem.kept, plane, 1))

    def channel_arguments(self, builder: Builder, values: Operand, view: View, lanes: int) -> Call:
        """The constants and the Channels struct of spirv/common/batch_norm.h."""
        channel_form, fields = builder.broadcast(values, view, lanes)
        constants = {
            "CHANNEL": channel_form,
            "PADDED": self.channels % self.data.block != 0,
            "HAS_SCALE": self.use_scale,
            "MASK_BITS": self.mask_bits,
        }
        shares = share_fields(self.data.size // self.channels)
        return Call(constants, (*fields, *fields, self.channels, self.eps, *shares))

    def sweep(
        self,
        builder: Builder,
        reads: int,
        others: Sequence[Operand] = (),
        rows: int = GPU_ROWS,
        *,
        rereads: bool,
    ) -> tuple[Map, Call]:
        """An element-wise pass, which writes the padding lanes unless it reads `others` too."""
        data = Operand.of(builder.operand("src").pointer, self.data)
        data = data if others else data.padded()
        shape = tuple(n if axis == CHANNEL_AXIS else 1 for axis, n in enumerate(data.shape))
        values = Operand(data.pointer, dtypes.F32, shape, (1,) * len(shape))
        # A vector writes whole bytes of the mask.
        lanes = CPU_WIDTH if builder.is_cpu and self.mask_bits > 1 else self.mask_bits
        dims = walk(data, others)
        # A CPU goes through long planes in order, rather than down the batch.
        segment = Segment.of_planes(dims)
        in_order = (
            builder.is_cpu and segment.period < self.channels and segment.length >= _LONG_PLANE
        )
        sweep = Map(
            builder,
            [data],
            [values],
            prepared=True,
            segment=segment if in_order else None,
            reads=reads,
            rereads=rereads,
            dims=dims,
            lanes=lanes,
            rows_in_flight=rows,
        )
        data_form, data_view = sweep.bind(data, stored=True)
        channels = self.channel_arguments(builder, values, values.view(dims), sweep.lanes)
        return sweep, Call({"DATA": data_form}, data_view) + channels


class BatchNormForward(Primitive):
    """``dst = scale * (src - mean) / sqrt(variance + eps) + shift``, per channel.

    `mean` and the biased `variance` are inputs with `use_global_stats`. Otherwise they come from
    the batch, and are outputs in `training`. `fuse_relu` applies ReLU, and `fuse_add_relu` first
    adds the input `addend`; in training both write a `workspace`. `dst` may be `src` or `addend`.
    """

    def __init__(
        self,
        engine: Engine,
        src: MemoryDesc,
        *,
        eps: float = 1e-5,
        training: bool = False,
        use_global_stats: bool = False,
        use_scale: bool = False,
        use_shift: bool = False,
        fuse_relu: bool = False,
        fuse_add_relu: bool = False,
        post_ops: Sequence[PostOp] = (),
    ) -> None:
        self._src = src = check_desc("src", src, (*dtypes.FLOAT_NAMES, "int8"), (2, 5))
        layer = _Layer(
            data=writable_like(src),
            eps=checks.real("eps", eps, low=0),
            training=checks.flag("training", training),
            global_stats=checks.flag("use_global_stats", use_global_stats),
            use_scale=checks.flag("use_scale", use_scale),
            use_shift=checks.flag("use_shift", use_shift),
            add=checks.flag("fuse_add_relu", fuse_add_relu),
            relu=checks.flag("fuse_relu", fuse_relu) or bool(fuse_add_relu),
        )
        checks.integer("the channels of src", layer.channels, high=MAX_CHANNELS)
        if src.dtype == dtypes.S8 and (training or not use_global_stats):
            raise ValueError("an int8 src needs use_global_stats=True and training=False")
        self._chain = PostOpChain(post_ops, src.shape)
        if self._chain and training:
            raise ValueError("post_ops need training=False; in training, use fuse_relu")
        if layer.relu and training:
            layer = replace(layer, mask_bits=_mask_bits(check_engine(engine), layer.data))
        self._layer = layer

        vector = layer.per_channel
        statistics = {"mean": vector, "variance": vector}
        inputs = {
            "src": src,
            **(statistics if use_global_stats else {}),
            "scale": vector if use_scale else None,
            "shift": vector if use_shift else None,
            "addend": layer.data if layer.add else None,
            **self._chain.inputs,
        }
        outputs = {
            "dst": layer.data,
            **(statistics if training and not use_global_stats else {}),
            "workspace": layer.mask,
        }
        in_place = [("dst", "src"), ("dst", "addend")]
        self._set_up(engine, inputs, outputs, in_place, self._chain.accumulated)

    def _implementations(self) -> Sequence[Implementation]:
        if self._layer.global_stats:
            return ("by_plane", self._plan_rows), ("one_pass", self._plan_passes)
        return ("by_channel", self._plan_rows), ("two_passes", self._plan_passes)

    def _plan_rows(self, builder: Builder) -> None:
        layer = self._layer
        if layer.relu or self._chain or not layer.data.size:
            raise Unsuitable("it takes a tensor with elements, and fuses nothing")
        plan = channel_rows.forward_by_plane if layer.global_stats else channel_rows.forward
        src = moves.source_like(builder, "src", layer.data)
        plan(builder, builder.operand("dst"), src, layer.eps)

    def _plan_passes(self, builder: Builder) -> None:
        layer = self._layer
        mean = builder.optional("mean") or builder.scratch(layer.per_channel)
        variance = builder.optional("variance") or builder.scratch(layer.per_channel)
        if not layer.data.size:
            fill(builder, mean, math.nan)
            fill(builder, variance, math.nan)
            return
        src = moves.source_like(builder, "src", layer.data).padded()
        spread: Sequence[Operand | None] = variance, None
        if not layer.global_stats:
            problem = layer.statistics_problem(builder, src)
            spread = find_statistics(builder, problem, mean, variance, layer.eps)

        dst, mask, addend, scale, shift = map(
            builder.optional, ("dst", "workspace", "addend", "scale", "shift")
        )
        constants = {
            "HAS_SHIFT": layer.use_shift,
            "HAS_ADDEND": layer.add,
            "HAS_RELU": layer.relu,
            "OWN_STATS": not layer.global_stats,
        }
        tensors = (dst, mask, src, addend, mean, *spread, scale, shift)

        def sweep_of(operands: Sequence[Operand], rows: int) -> tuple[Map, Call]:
            others = [src, *operands] if self._chain else []
            reads = 1 + layer.add + bool(mask)
            return layer.sweep(builder, reads, others, rows, rereads=not layer.global_stats)

        normalize(builder, sweep_of, constants, tensors, self._chain)
        if self._chain:
            moves.zero_padding(builder, dst)


class BatchNormBackward(Primitive):
    """The gradients of a `BatchNormForward` that was made with ``training=True``.

    `diff_scale` and `diff_shift` are outputs if the forward pass uses them, unless `data_only`.
    `diff_src` or `diff_addend` may be the same memory as `diff_dst`.
    """

    def __init__(self, forward: BatchNormForward, *, data_only: bool = False) -> None:
        forward = check_forward(forward, BatchNormForward)
        self._layer = layer = forward._layer
        require_training(layer.training)
        learns = not checks.flag("data_only", data_only)
        vector = layer.per_channel
        inputs = {
            "src": forward._src,
            "diff_dst": layer.data,
            "mean": vector,
            "variance": vector,
            "scale": vector if layer.use_scale else None,
            "workspace": layer.mask,
        }
        outputs = {
            "diff_src": layer.data,
            "diff_scale": vector if learns and layer.use_scale else None,
            "diff_shift": vector if learns and layer.use_shift else None,
            "diff_addend": layer.data if layer.add else None,
        }
        self._needs_sums = not layer.global_stats or (
            learns and (layer.use_scale or layer.use_shift)
        )
        in_place = [("diff_src", "diff_dst"), ("diff_addend", "diff_dst")]
        self._set_up(forward.engine, inputs, outputs, in_place)

    def _implementations(self) -> Sequence[Implementation]:
        passes = "two_passes" if self._needs_sums else "one_pass"
        return ("by_channel", self._plan_by_channel), (passes, self._plan_passes)

    def _plan_by_channel(self, builder: Builder) -> None:
        layer = self._layer
        if layer.global_stats or layer.relu or not layer.data.size:
            raise Unsuitable("it takes the statistics of a batch, and fuses nothing")
        src = moves.source_like(builder, "src", layer.data)
        channel_rows.backward(builder, builder.operand("diff_src"), src, layer.eps)

    def _plan_passes(self, builder: Builder) -> None:
        layer = self._layer
        diff_scale, diff_shift = builder.optional("diff_scale"), builder.optional("diff_shift")
        if not layer.data.size:
            fill(builder, diff_scale, 0.0)
            fill(builder, diff_shift, 0.0)
            return
        src = moves.source_like(builder, "src", layer.data).padded()
        names = ("diff_dst", "workspace", "mean", "variance")
        read = (src, *map(builder.optional, names))
        shares: Sequence[Operand | None] = None, None
        if self._needs_sums:
            shares = [builder.scratch(layer.per_channel) for _ in range(2)]
            sums = (*shares, diff_scale, diff_shift)
            self._plan_sums(builder, src, (*sums, *read, builder.optional("scale")))

        written = map(builder.optional, ("diff_src", "diff_addend"))
        tensors = (*written, *read, builder.optional("scale"), *shares)
        constants = {"GLOBAL_STATS": layer.global_stats, "HAS_ADDEND": layer.add}
        call = Call(constants, (), tuple(map(pointer, tensors)))
        nbytes = (
            sum(tensor.nbytes for tensor in tensors if tensor) - layer.global_stats * src.nbytes
        )
        sweep, shared = layer.sweep(builder, 2 - layer.global_stats, rereads=self._needs_sums)
        sweep.launch("batch_norm_backward", shared + call, nbytes)

    def _plan_sums(self, builder: Builder, src: Operand, tensors: Sequence[Operand | None]) -> None:
        layer = self._layer
        # src may be an aligned copy, so diff_dst decides how wide the loads can be.
        problem = replace(
            layer.problem(builder.operand("diff_dst").padded()), reads=2, reread=not layer.mask_bits
        )
        if layer.mask_bits:
            # A vector's bits of the mask must lie side by side.
            problem = replace(
                problem, gathers=False, max_lanes=1 if layer.mask_bits == 1 else CPU_WIDTH
            )
        stored = ("diff_scale" in self.outputs) | ("diff_shift" in self.outputs) << 1
        pointers = Call({"STORED": stored}, (), tuple(map(pointer, tensors)))

        def arguments(stage: Stage) -> Call:
            view = View.of([(problem.kept.size, 1)]).repeated(stage.repeats)
            mean = builder.operand("mean")
            return layer.channel_arguments(builder, mean, view, stage.lanes) + pointers

        nbytes = sum(tensor.nbytes for tensor in tensors if tensor)
        reduce(
            builder,
            "batch_norm_sums",
            problem,
            arguments,
            fields=2,
            nbytes=nbytes,
            rescales=has_wide_range(src),
        )


def _mask_bits(engine: Engine, data: MemoryDesc) -> int:
    """A byte of the mask covers at most one vector, so that no two work-items share it."""
    if not data.is_dense:
        return 1
    return GPU_WIDTH if engine.schedule == "cpu" else ALIGNMENT // data.itemsize
