"""Plans of group normalization."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

from ... import dtypes
from ..._layouts import CHANNEL_AXIS
from ...memory_desc import MemoryDesc
from ...post_ops import Eltwise
from ..core.builder import CPU_WIDTH, Builder, NotMeant, Unsuitable
from ..core.contracts import Call
from ..core.planner import Implementations
from ..core.post_op_chain import PostOpChain
from ..core.range import has_wide_range, shares_of
from ..core.space import NO_VIEW, Dim, Operand, View, size_of, walk
from ..loops.map import Map, Segment
from ..loops.reduce import Stage, reduce
from ..loops.reduce_problem import Problem
from ..loops.rows import sums_columns
from ..loops.rows_problem import MOST_SUMMED_ROWS
from ..movement import moves
from ..movement.weighted_sum import fill
from .channel_passes import SHARES, channel_arguments, channel_traits, find_statistics, normalize
from .row_norm import ACTIVATIONS, Factors, RowNorm, Terms, add_up_columns, column_fields, sum_pairs

# A group is taken as a row if it lies in runs of this many bytes, or on a GPU has few pixels.
SHORTEST_RUN = 64
FEWEST_PIXELS = 64
# A CPU adds up each lane of such a plane plainly.
LONGEST_SUMMED_PLANE = CPU_WIDTH * MOST_SUMMED_ROWS


@dataclass(frozen=True)
class GroupNorm:
    """What both passes know. All full-size tensors lie as `data` does."""

    data: MemoryDesc
    groups: int
    eps: float
    training: bool
    global_stats: bool
    scale: MemoryDesc | None
    shift: MemoryDesc | None

    @property
    def width(self) -> int:
        """The channels of a group."""
        return self.data.shape[CHANNEL_AXIS] // self.groups

    @property
    def per_group(self) -> MemoryDesc:
        """A float for each group of each image."""
        return MemoryDesc((self.data.shape[0], self.groups), dtypes.F32)

    @property
    def _group_size(self) -> int:
        return self.data.size // self.per_group.size

    def _group_view(self, dims: Sequence[Dim]) -> View:
        """The offsets of the statistics. Groups and steps of channels must nest."""
        loops = []
        for axis, extent, unit in reversed(dims):
            if axis != CHANNEL_AXIS:
                loops.append((extent, 0 if axis else self.groups))
            else:
                within = min(max(self.width // unit, 1), extent)
                loops += [(within, 0), (extent // within, max(unit // self.width, 1))]
        return View.of(loops)

    def _channel_view(self, dims: Sequence[Dim]) -> View:
        """The offsets of the scale and the shift."""
        return View.of((n, unit * (axis == CHANNEL_AXIS)) for axis, n, unit in reversed(dims))

    def _channel_arguments(
        self, builder: Builder, values: Operand, views: tuple[View, View], lanes: int
    ) -> Call:
        """The Channels of spirv/common/batch_norm.h, from the views of channels and of groups."""
        constants, channels = channel_traits(builder, values, views[0], lanes)
        group_traits, groups = builder.broadcast(values, views[1], lanes)
        constants |= {
            "GROUP": group_traits,
            "GROUPED": True,
            "HAS_SCALE": self.scale is not None,
        }
        params = channel_arguments(channels, groups, values.size, self.eps, self._group_size)
        return Call(constants, params)

    def _sweep(
        self,
        builder: Builder,
        data: Operand,
        kernel: str,
        others: Sequence[Operand] = (),
        *,
        reads: int,
        rereads: bool,
    ) -> tuple[Map, Call]:
        """An element-wise pass over tensors that lie as `data` does."""
        blocks = [tensor.block for tensor in (data, *others)]
        nests = all(self.width % block == 0 or block % self.width == 0 for block in blocks)
        dims = walk(data, others, split=nests)
        segment = Segment.of_planes(dims)
        sweep = Map(
            builder,
            kernel,
            [data],
            costly=[self._channel_view(dims)],
            segment=segment,
            reads=reads,
            rereads=rereads,
            dims=dims,
        )
        data_traits, data_view = sweep.bind(data, stored=True)
        # The small operands are aligned if the argument src is.
        values = Operand.of(builder.operand("src").pointer, self.per_group)
        views = self._channel_view(dims), self._group_view(dims)
        channels = self._channel_arguments(builder, values, views, sweep.lanes)
        return sweep, Call({"DATA": data_traits}, {"data": data_view}) + channels

    def _planes(self, src: Operand) -> tuple[Problem, list[Dim], Operand]:
        """The reduction of each image's channels, its outputs' order, and how those lie.

        The last is a tensor of (image, group, channel in the group).
        """
        images, channels = src.shape[:2]
        order = [Dim(0, images), Dim(CHANNEL_AXIS, channels)]
        strides = (channels, self.width, 1)
        if src.has_padding:
            order, strides = order[::-1], (1, self.width * images, images)
        pixels = src.view([dim for dim in walk(src) if dim.axis > CHANNEL_AXIS])
        outputs = Operand(src.pointer, dtypes.F32, (images, self.groups, self.width), strides)
        return Problem(src, src.view(order), pixels, outputs.size), order, outputs

    def forward(self, chain: PostOpChain) -> Implementations:
        """The ways to plan the forward pass."""
        general = "one_pass" if self.global_stats else "two_passes"
        return ("rows", partial(self._forward_rows, chain)), (
            general,
            partial(self._forward_passes, chain),
        )

    def _rows(self, builder: Builder, dst: Operand) -> RowNorm:
        """Each group of each image as a row."""
        if dst.block > 1 or not dst.size or self.global_stats:
            fault = "is empty" if not dst.size else f"has channels in blocks of {dst.block}"
            raise Unsuitable("the statistics are given" if self.global_stats else f"src {fault}")
        groups = [Dim(0, dst.shape[0]), Dim(CHANNEL_AXIS, self.groups, self.width)]
        members = [
            dim._replace(extent=self.width) if dim.axis == CHANNEL_AXIS else dim
            for dim in walk(dst)
            if dim.axis
        ]
        row = dst.view(members)
        whole = not row.terms or row.stretch % builder.full_lanes(dst) == 0
        in_runs = row.step == 1 and whole and row.stretch * dst.dtype.itemsize >= SHORTEST_RUN
        is_small = row.step == 1 and row.size < FEWEST_PIXELS * self.width
        if not (in_runs or (is_small and builder.target.has_teams)):
            raise Unsuitable(f"in this layout a group has no whole runs of {SHORTEST_RUN} bytes")
        affine, plane = self._channel_view(members), row.size // self.width
        is_planar = builder.target.has_simd and not row.terms and affine.step == 0
        is_planar = is_planar and affine.stretch == plane >= builder.width
        return RowNorm(
            kept=dst.view(groups),
            reduced=replace(row, terms=((plane, 0),)) if is_planar else row,
            statistics=self._group_view(groups),
            affine=View.of([(self.width, 1)]) if is_planar else affine,
            affine_start=self._channel_view(groups),
            eps=self.eps,
            is_planar=is_planar,
        )

    def _forward_rows(self, chain: PostOpChain, builder: Builder) -> None:
        dst = builder.operand("dst")
        rows = replace(self._rows(builder, dst), activation=_activation(chain))
        rows.forward(builder, dst, moves.source_like(builder, "src", self.data), given=False)

    def _forward_passes(self, chain: PostOpChain, builder: Builder) -> None:
        mean = builder.optional("mean") or builder.scratch(self.per_group)
        variance = builder.optional("variance") or builder.scratch(self.per_group)
        if not self.data.size:
            fill(builder, mean, math.nan)
            fill(builder, variance, math.nan)
            return
        dst, src = builder.operand("dst"), moves.source_like(builder, "src", self.data)
        spread = {"spread": variance}
        if not self.global_stats:
            problem, _, planes = self._planes(src)
            groups = planes.view([Dim(0, planes.shape[0]), Dim(1, self.groups)])
            problem = replace(problem, groups=(groups, self.width, planes.strides[2]))
            spread = find_statistics(builder, problem, mean, variance, self.eps)

        tensors = builder.optionals("dst", "scale", "shift") | {"src": src, "mean": mean, **spread}
        sweep_of = partial(self._sweep, builder, dst, reads=1, rereads=not self.global_stats)
        constants = {"HAS_SHIFT": self.shift is not None, "OWN_STATS": not self.global_stats}
        normalize(builder, sweep_of, constants, tensors, chain)
        moves.zero_padding(builder, dst)

    def backward(self, *, learns: bool) -> Implementations:
        """The ways to plan its gradients, which if it `learns` include a scale's or a shift's."""
        needs_sums = learns or not self.global_stats
        passes = "two_passes" if needs_sums else "one_pass"
        return ("rows", self._backward_rows), (passes, partial(self._backward, needs_sums))

    def _backward_rows(self, builder: Builder) -> None:
        if builder.target.has_teams:
            raise NotMeant("it is for a CPU, whose cache keeps a group between its two passes")
        diff_src, small = (
            builder.operand("diff_src"),
            builder.optionals("mean", "variance", "scale"),
        )
        rows = self._rows(builder, diff_src)
        if not rows.is_planar or rows.reduced.stretch > LONGEST_SUMMED_PLANE:
            raise Unsuitable(
                f"channels are no runs of {CPU_WIDTH} to {LONGEST_SUMMED_PLANE} values"
            )
        sums = builder.optional("diff_scale"), builder.optional("diff_shift")
        sources = moves.source_like(builder, "src", self.data), builder.operand("diff_dst")
        problem = rows.problem(builder, diff_src, sources, column_fields=column_fields(sums))
        if any(sums) and not sums_columns(builder, problem):
            raise Unsuitable("the groups are too few or too long for a thread each")
        if partials := rows.rewrite(builder, problem, Call(pointers=small)):
            add_up_columns(builder, sums, partials, self.data.shape[:2])

    def _backward(self, needs_sums: bool, builder: Builder) -> None:
        learnt = builder.optional("diff_scale"), builder.optional("diff_shift")
        if not self.data.size:
            for tensor in learnt:
                fill(builder, tensor, 0.0)
            return
        diff_src, src = builder.operand("diff_src"), moves.source_like(builder, "src", self.data)
        scale = builder.optional("scale")
        read = builder.optionals("diff_dst", "mean", "variance") | {"src": src}
        tensors = {"diff_src": diff_src, "scale": scale, **read}
        if needs_sums:
            planes = self._sum_planes(builder, read)
            images, groups, members = (Dim(axis, n) for axis, n in enumerate(planes[0].shape))
        if not self.global_stats:
            per_group = [builder.scratch(self.per_group) for _ in planes]
            tensors |= zip(SHARES, per_group, strict=True)
            kept = [images, groups]
            views = planes[0].view(kept), planes[0].view([members]), View.of([(size_of(kept), 1)])
            by_member = View.of([(self.width, 1)])
            by_group = View.of([(self.groups, self.width), (images.extent, 0)])
            factors = Factors(Terms.WEIGHTED, scale, None, by_member, by_group)
            sum_pairs(builder, per_group, planes, views, factors if scale else Factors())

        call = Call({"GLOBAL_STATS": self.global_stats}, pointers=tensors)
        sweep, shared = self._sweep(
            builder,
            diff_src,
            "batch_norm_backward",
            reads=2 - self.global_stats,
            rereads=needs_sums,
        )
        sweep.launch(shared + call, (3 - self.global_stats) * src.nbytes)
        moves.zero_padding(builder, diff_src)

        if any(learnt):
            kept = [groups, members]
            channels = View.of([(size_of(kept), 1)])
            views = planes[0].view(kept), planes[0].view([images]), channels
            sum_pairs(
                builder, learnt, planes, views, Factors(worth=1 / shares_of(self._group_size)[0])
            )

    def _sum_planes(self, builder: Builder, read: Mapping[str, Operand | None]) -> list[Operand]:
        """For each channel of each image, its shares of diff_scale and of diff_shift."""
        # src may be an aligned copy, so diff_dst decides how wide the loads can be.
        problem, order, layout = self._planes(builder.operand("diff_dst"))
        desc = MemoryDesc(layout.shape, dtypes.F32)
        planes = [replace(layout, pointer=builder.scratch(desc).pointer) for _ in range(2)]
        pointers = Call(pointers={**dict(zip(SHARES, planes, strict=True)), **read})

        def arguments(stage: Stage) -> Call:
            views = NO_VIEW, self._group_view(order).repeated(stage.repeats)
            return self._channel_arguments(builder, layout, views, stage.lanes) + pointers

        nbytes = 2 * problem.source.nbytes
        reduce(
            builder,
            "batch_norm_sums",
            replace(problem, reads=2),
            arguments,
            nbytes=nbytes,
            rescales=has_wide_range(problem.source),
        )
        return planes


def _activation(chain: PostOpChain) -> Eltwise | None:
    match chain.ops:
        case ():
            return None
        case (Eltwise() as op,) if op.algorithm in ACTIVATIONS:
            return op
    raise Unsuitable(f"the post-ops are not just one of {', '.join(ACTIVATIONS)}")
