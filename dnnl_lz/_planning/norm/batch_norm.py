"""Plans of batch normalization."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

from ... import dtypes
from ..._kernels.plan import ALIGNMENT
from ..._kernels.target import Target
from ..._layouts import CHANNEL_AXIS
from ...memory_desc import MemoryDesc
from ...post_ops import Eltwise
from ..core.builder import CPU_WIDTH, GPU_WIDTH, Builder, NotMeant, Unsuitable
from ..core.contracts import Call, code
from ..core.planner import Implementations
from ..core.post_op_chain import PostOpChain
from ..core.range import has_wide_range
from ..core.space import Operand, View, channel_views, walk
from ..loops.map import Map, Segment
from ..loops.reduce import Stage, reduce
from ..loops.reduce_problem import Problem
from ..movement import moves
from ..movement.weighted_sum import fill
from . import channel_rows
from .channel_passes import (
    SHARES,
    channel_arguments,
    channel_traits,
    find_statistics,
    normalize,
    total_bytes,
)

_BYTE_BITS = 8
_SMALL_PLANE = 128
_LONG_PLANE = 2048
# So few do not repay preparing a column for each vector of an image.
_FEW_IMAGES = 2
# A column this long dwarfs its accumulator.
_LONG_COLUMN_BYTES = 384


@dataclass(frozen=True)
class BatchNorm:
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
        """Their number."""
        return self.data.shape[CHANNEL_AXIS]

    @property
    def per_channel(self) -> MemoryDesc:
        """A float for each channel."""
        return MemoryDesc((self.channels,), dtypes.F32)

    def _problem(self, src: Operand) -> Problem:
        """The reduction of `src` to one value per channel."""
        kept, reduced = channel_views(src)
        return Problem(src, kept, reduced, kept.size)

    def _statistics_problem(self, builder: Builder, src: Operand) -> Problem:
        """Small planes that vectors do not tile are first reduced over a large batch."""
        problem, images = self._problem(src), src.shape[0]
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

    def _channel_arguments(self, builder: Builder, values: Operand, view: View, lanes: int) -> Call:
        """The constants and the Channels struct of spirv/common/batch_norm.h."""
        constants, where = channel_traits(builder, values, view, lanes)
        constants |= {
            "PADDED": self.channels % self.data.block != 0,
            "HAS_SCALE": self.use_scale,
            "MASK_BITS": self.mask_bits,
        }
        size = self.data.size // self.channels
        return Call(constants, channel_arguments(where, where, self.channels, self.eps, size))

    def _sweep(
        self,
        builder: Builder,
        kernel: str,
        others: Sequence[Operand] = (),
        *,
        reads: int,
        rereads: bool,
    ) -> tuple[Map, Call]:
        """An element-wise pass, which writes the padding lanes unless it reads `others` too."""
        data = Operand.of(builder.operand("src").pointer, self.data)
        data = data if others else data.padded()
        shape = tuple(n if axis == CHANNEL_AXIS else 1 for axis, n in enumerate(data.shape))
        values = Operand(data.pointer, dtypes.F32, shape, (1,) * len(shape))
        # A vector writes whole bytes of the mask.
        lanes = CPU_WIDTH if builder.target.has_simd and self.mask_bits > 1 else self.mask_bits
        dims = walk(data, others)
        # A CPU goes through long planes in order, rather than down the batch.
        segment = Segment.of_planes(dims)
        in_order = (
            not builder.target.has_teams
            and segment.period < self.channels
            and segment.length >= (_LONG_PLANE if data.shape[0] > _FEW_IMAGES else _SMALL_PLANE)
        )
        sweep = Map(
            builder,
            kernel,
            [data],
            [values],
            prepared=True,
            costly=[values.view(dims)],
            segment=segment if in_order else None,
            reads=reads,
            rereads=rereads,
            dims=dims,
            lanes=lanes,
        )
        data_traits, data_view = sweep.bind(data, stored=True)
        view = values.view(dims)
        if data.shape[0] == 1 and view.period == view.size and view.terms:
            # As if a second image followed, so that one kernel serves both batches.
            view = view.repeated(2)
        channels = self._channel_arguments(builder, values, view, sweep.lanes)
        return sweep, Call({"DATA": data_traits}, {"data": data_view}) + channels

    def forward(self, chain: PostOpChain) -> Implementations:
        """The ways to plan the forward pass."""
        passes = partial(self._forward_passes, chain)
        if self.global_stats:
            return ("by_plane", partial(self._forward_planes, chain)), ("one_pass", passes)
        return ("by_channel", partial(self._forward_rows, chain)), ("two_passes", passes)

    def _forward_planes(self, chain: PostOpChain, builder: Builder) -> None:
        if self.add or self.mask_bits or chain or not self.data.size:
            raise NotMeant("it is for a tensor with elements, and fuses at most a ReLU")
        src, relu = moves.source_like(builder, "src", self.data), Eltwise("relu")
        dst = builder.operand("dst")
        channel_rows.forward_by_plane(builder, dst, src, self.eps, relu if self.relu else None)

    def _forward_rows(self, chain: PostOpChain, builder: Builder) -> None:
        if self.relu or chain or not self.data.size:
            fused = "a ReLU is fused" if self.relu else "post-ops are fused"
            raise Unsuitable(fused if self.data.size else "src is empty")
        src = moves.source_like(builder, "src", self.data)
        channel_rows.forward(builder, builder.operand("dst"), src, self.eps)

    def _forward_passes(self, chain: PostOpChain, builder: Builder) -> None:
        mean = builder.optional("mean") or builder.scratch(self.per_channel)
        variance = builder.optional("variance") or builder.scratch(self.per_channel)
        if not self.data.size:
            fill(builder, mean, math.nan)
            fill(builder, variance, math.nan)
            return
        src = moves.source_like(builder, "src", self.data).padded()
        spread = {"spread": variance}
        if not self.global_stats:
            problem = self._statistics_problem(builder, src)
            spread = find_statistics(builder, problem, mean, variance, self.eps)

        mask = builder.optional("workspace")
        constants = {
            "HAS_SHIFT": self.use_shift,
            "HAS_ADDEND": self.add,
            "HAS_RELU": self.relu,
            "OWN_STATS": not self.global_stats,
        }
        tensors = builder.optionals("dst", "addend", "scale", "shift")
        tensors |= {"mask": mask, "src": src, "mean": mean, **spread}

        def sweep_of(kernel: str, operands: Sequence[Operand]) -> tuple[Map, Call]:
            others = [src, *operands] if chain else []
            reads = 1 + self.add + bool(mask)
            return self._sweep(builder, kernel, others, reads=reads, rereads=not self.global_stats)

        normalize(builder, sweep_of, constants, tensors, chain)
        if chain:
            moves.zero_padding(builder, tensors["dst"])

    def backward(self, *, learns: bool) -> Implementations:
        """The ways to plan its gradients, which if it `learns` include a scale's or a shift's."""
        needs_sums = learns or not self.global_stats
        passes = "two_passes" if needs_sums else "one_pass"
        return (
            ("by_channel", self._backward_rows),
            (passes, partial(self._backward_passes, needs_sums)),
        )

    def _backward_rows(self, builder: Builder) -> None:
        if self.global_stats or self.relu or not self.data.size:
            cause = "a ReLU is fused" if self.relu else "the statistics are given"
            raise Unsuitable(cause if self.data.size else "src is empty")
        src = moves.source_like(builder, "src", self.data)
        channel_rows.backward(builder, builder.operand("diff_src"), src, self.eps)

    def _backward_passes(self, needs_sums: bool, builder: Builder) -> None:
        learnt = builder.optionals("diff_scale", "diff_shift")
        if not self.data.size:
            for tensor in learnt.values():
                fill(builder, tensor, 0.0)
            return
        src = moves.source_like(builder, "src", self.data).padded()
        tensors = builder.optionals("diff_dst", "mean", "variance", "scale")
        tensors |= {"src": src, "mask": builder.optional("workspace")}
        if needs_sums:
            tensors |= {name: builder.scratch(self.per_channel) for name in SHARES}
            self._sum_gradients(builder, tensors | learnt)

        tensors |= builder.optionals("diff_src", "diff_addend")
        call = Call({"GLOBAL_STATS": self.global_stats, "HAS_ADDEND": self.add}, pointers=tensors)
        reads = 2 - self.global_stats
        sweep, shared = self._sweep(builder, "batch_norm_backward", reads=reads, rereads=needs_sums)
        sweep.launch(shared + call, total_bytes(tensors) - self.global_stats * src.nbytes)

    def _sum_gradients(self, builder: Builder, tensors: Mapping[str, Operand | None]) -> None:
        # src may be an aligned copy, so diff_dst decides how wide the loads can be.
        diff_dst, kernel = builder.operand("diff_dst").padded(), "batch_norm_sums"
        problem = replace(self._problem(diff_dst), reads=2, reread=not self.mask_bits)
        if self.mask_bits:
            # A vector's bits of the mask must lie side by side.
            lanes = 1 if self.mask_bits == 1 else CPU_WIDTH
            problem = replace(problem, gathers=False, max_lanes=lanes)
        stored = sum(1 << code(kernel, n) for n in ("diff_scale", "diff_shift") if tensors[n])
        own = Call({"STORED": stored}, pointers=tensors)

        def arguments(stage: Stage) -> Call:
            view = View.of([(problem.kept.size, 1)]).repeated(stage.repeats)
            mean = builder.operand("mean")
            return self._channel_arguments(builder, mean, view, stage.lanes) + own

        nbytes, rescales = total_bytes(tensors), has_wide_range(diff_dst)
        reduce(builder, kernel, problem, arguments, nbytes=nbytes, rescales=rescales)


def mask_bits(target: Target, data: MemoryDesc) -> int:
    """A byte of the mask covers at most one vector, so that no two work-items share it."""
    if not data.is_dense:
        return 1
    return _BYTE_BITS if target.has_simd else min(ALIGNMENT // data.itemsize, GPU_WIDTH)
