"""Group normalization, forward and backward."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

from .. import dtypes
from .._base import checks
from .._layouts import CHANNEL_AXIS
from .._planning.core.builder import Builder, Call, Unsuitable, pointer
from .._planning.core.post_op_chain import PostOpChain
from .._planning.core.range import has_wide_range, share_fields
from .._planning.core.space import NO_VIEW, Dim, Operand, View, size_of, walk
from .._planning.loops.map import GPU_ROWS, Map, Segment
from .._planning.loops.reduce import Stage, reduce
from .._planning.loops.reduce_problem import Problem
from .._planning.movement import moves
from .._planning.movement.weighted_sum import fill
from .._planning.norm.channel_passes import find_statistics, normalize
from .._planning.norm.row_norm import ACTIVATIONS, Factors, RowNorm, Terms, sum_pairs
from ..engine import Engine
from ..memory_desc import MemoryDesc
from ..post_ops import Eltwise, PostOp
from .base import (
    Implementation,
    Primitive,
    check_desc,
    check_forward,
    require_training,
    writable_like,
)
from .batch_norm import MAX_CHANNELS

# A group is taken as a row if it lies in runs of this many bytes, or on a GPU has few pixels.
SHORTEST_RUN = 64
FEWEST_PIXELS = 64


@dataclass(frozen=True)
class _Layer:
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
        return MemoryDesc((self.data.shape[0], self.groups), dtypes.F32)

    @property
    def shares(self) -> tuple[float, float]:
        return share_fields(self.data.size // self.per_group.size)

    def group_view(self, dims: Sequence[Dim]) -> View:
        """The offsets of the statistics. Groups and steps of channels must nest."""
        loops = []
        for axis, extent, unit in reversed(dims):
            if axis != CHANNEL_AXIS:
                loops.append((extent, 0 if axis else self.groups))
            else:
                within = min(max(self.width // unit, 1), extent)
                loops += [(within, 0), (extent // within, max(unit // self.width, 1))]
        return View.of(loops)

    def channel_view(self, dims: Sequence[Dim]) -> View:
        """The offsets of the scale and the shift."""
        return View.of((n, unit * (axis == CHANNEL_AXIS)) for axis, n, unit in reversed(dims))

    def channel_arguments(
        self, builder: Builder, values: Operand, views: tuple[View, View], lanes: int
    ) -> Call:
        """The Channels of spirv/common/batch_norm.h, from the views of channels and of groups."""
        channel_form, channels = builder.broadcast(values, views[0], lanes)
        group_form, groups = builder.broadcast(values, views[1], lanes)
        constants = {
            "CHANNEL": channel_form,
            "GROUP": group_form,
            "GROUPED": True,
            "HAS_SCALE": self.scale is not None,
        }
        return Call(constants, (*channels, *groups, values.size, self.eps, *self.shares))

    def sweep(
        self,
        builder: Builder,
        data: Operand,
        reads: int,
        others: Sequence[Operand] = (),
        rows: int = GPU_ROWS,
        *,
        rereads: bool,
    ) -> tuple[Map, Call]:
        """An element-wise pass over tensors that lie as `data` does."""
        blocks = [tensor.block for tensor in (data, *others)]
        nests = all(self.width % block == 0 or block % self.width == 0 for block in blocks)
        dims = walk(data, others, split=nests)
        segment = Segment.of_planes(dims)
        sweep = Map(
            builder,
            [data],
            segment=segment,
            reads=reads,
            rereads=rereads,
            dims=dims,
            rows_in_flight=rows,
        )
        data_form, data_view = sweep.bind(data, stored=True)
        # The small operands are aligned if the argument src is.
        values = Operand.of(builder.operand("src").pointer, self.per_group)
        views = self.channel_view(dims), self.group_view(dims)
        channels = self.channel_arguments(builder, values, views, sweep.lanes)
        return sweep, Call({"DATA": data_form}, data_view) + channels

    def planes(self, src: Operand) -> tuple[Problem, list[Dim], Operand]:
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


class GroupNormForward(Primitive):
    """``dst = scale * (src - mean) / sqrt(variance + eps) + shift``, in each group of channels.

    Each image has `groups` of them. `mean` and the biased `variance` are inputs with
    `use_global_stats`, and otherwise outputs in `training`. `dst` may be `src`.
    """

    def __init__(
        self,
        engine: Engine,
        src: MemoryDesc,
        groups: int,
        *,
        eps: float = 1e-5,
        training: bool = False,
        use_global_stats: bool = False,
        use_scale: bool = False,
        use_shift: bool = False,
        post_ops: Sequence[PostOp] = (),
    ) -> None:
        self._src = src = check_desc("src", src, dtypes.FLOAT_NAMES, (2, 5))
        images, channels = src.shape[:2]
        groups = checks.integer("groups", groups, low=1)
        if channels % groups:
            raise ValueError(f"groups must divide the {channels} channels of src; got {groups}")
        planes = max(images, 1) * max(channels, groups)
        checks.integer("the batch times the channels of src", planes, high=MAX_CHANNELS)
        affine = MemoryDesc((channels,), dtypes.F32)
        self._layer = layer = _Layer(
            data=writable_like(src),
            groups=groups,
            eps=checks.real("eps", eps, low=0),
            training=checks.flag("training", training),
            global_stats=checks.flag("use_global_stats", use_global_stats),
            scale=affine if checks.flag("use_scale", use_scale) else None,
            shift=affine if checks.flag("use_shift", use_shift) else None,
        )
        self._chain = chain = PostOpChain(post_ops, src.shape)
        if chain and training:
            raise ValueError("post_ops need training=False")
        statistics = dict.fromkeys(("mean", "variance"), layer.per_group)
        given = statistics if use_global_stats else {}
        found = statistics if training and not use_global_stats else {}
        inputs = {"src": src, **given, "scale": layer.scale, "shift": layer.shift, **chain.inputs}
        outputs = {"dst": layer.data, **found}
        self._set_up(engine, inputs, outputs, [("dst", "src")], chain.accumulated)

    def _implementations(self) -> Sequence[Implementation]:
        general = "one_pass" if self._layer.global_stats else "two_passes"
        return ("rows", self._plan_rows), (general, self._plan_passes)

    def _activation(self) -> Eltwise | None:
        match self._chain.ops:
            case ():
                return None
            case (Eltwise() as op,) if op.algorithm in ACTIVATIONS:
                return op
        raise Unsuitable(f"its only post-op is one of {', '.join(ACTIVATIONS)}")

    def _plan_rows(self, builder: Builder) -> None:
        layer, dst = self._layer, builder.operand("dst")
        if dst.block > 1 or not dst.size or layer.global_stats:
            raise Unsuitable("it finds the statistics of an unblocked tensor")
        groups = [Dim(0, dst.shape[0]), Dim(CHANNEL_AXIS, layer.groups, layer.width)]
        members = [
            dim._replace(extent=layer.width) if dim.axis == CHANNEL_AXIS else dim
            for dim in walk(dst)
            if dim.axis
        ]
        row = dst.view(members)
        whole = not row.terms or row.stretch % builder.full_lanes(dst) == 0
        in_runs = row.step == 1 and whole and row.stretch * dst.dtype.itemsize >= SHORTEST_RUN
        is_small = row.step == 1 and row.size < FEWEST_PIXELS * layer.width
        if not (in_runs or (is_small and not builder.is_cpu)):
            raise Unsuitable(f"a group does not lie in runs of {SHORTEST_RUN} bytes")
        rows = RowNorm(
            kept=dst.view(groups),
            reduced=row,
            statistics=layer.group_view(groups),
            affine=layer.channel_view(members),
            affine_start=layer.channel_view(groups),
            eps=layer.eps,
            activation=self._activation(),
        )
        rows.forward(builder, dst, moves.source_like(builder, "src", layer.data), given=False)

    def _plan_passes(self, builder: Builder) -> None:
        layer = self._layer
        mean = builder.optional("mean") or builder.scratch(layer.per_group)
        variance = builder.optional("variance") or builder.scratch(layer.per_group)
        if not layer.data.size:
            fill(builder, mean, math.nan)
            fill(builder, variance, math.nan)
            return
        dst, src = builder.operand("dst"), moves.source_like(builder, "src", layer.data)
        spread: Sequence[Operand | None] = variance, None
        if not layer.global_stats:
            problem, _, planes = layer.planes(src)
            groups = planes.view([Dim(0, planes.shape[0]), Dim(1, layer.groups)])
            problem = replace(problem, groups=(groups, layer.width, planes.strides[2]))
            spread = find_statistics(builder, problem, mean, variance, layer.eps)

        affine = map(builder.optional, ("scale", "shift"))
        tensors = (dst, None, src, None, mean, *spread, *affine)
        sweep_of = partial(layer.sweep, builder, dst, 1, rereads=not layer.global_stats)
        constants = {"HAS_SHIFT": layer.shift is not None, "OWN_STATS": not layer.global_stats}
        normalize(builder, sweep_of, constants, tensors, self._chain)
        moves.zero_padding(builder, dst)


class GroupNormBackward(Primitive):
    """The gradients of a `GroupNormForward` that was made with ``training=True``.

    `diff_scale` and `diff_shift` are outputs if the forward pass uses them, unless `data_only`.
    `diff_src` may be `diff_dst`.
    """

    def __init__(self, forward: GroupNormForward, *, data_only: bool = False) -> None:
        forward = check_forward(forward, GroupNormForward)
        self._layer = layer = forward._layer
        require_training(layer.training)
        learns = not checks.flag("data_only", data_only)
        statistics = dict.fromkeys(("mean", "variance"), layer.per_group)
        inputs = {"src": forward._src, "diff_dst": layer.data, **statistics, "scale": layer.scale}
        learnt = {"diff_scale": layer.scale, "diff_shift": layer.shift} if learns else {}
        self._needs_sums = not layer.global_stats or any(learnt.values())
        outputs = {"diff_src": layer.data, **learnt}
        self._set_up(forward.engine, inputs, outputs, [("diff_src", "diff_dst")])

    def _implementations(self) -> Sequence[Implementation]:
        return (("two_passes" if self._needs_sums else "one_pass", self._plan_passes),)

    def _plan_passes(self, builder: Builder) -> None:
        layer = self._layer
        learnt = builder.optional("diff_scale"), builder.optional("diff_shift")
        if not layer.data.size:
            for tensor in learnt:
                fill(builder, tensor, 0.0)
            return
        diff_src, src = builder.operand("diff_src"), moves.source_like(builder, "src", layer.data)
        diff_dst, mean, variance = map(builder.operand, ("diff_dst", "mean", "variance"))
        scale = builder.optional("scale")
        read = (src, diff_dst, None, mean, variance)
        per_group: list[Operand | None] = [None, None]
        if self._needs_sums:
            planes = self._sum_planes(builder, read)
            images, groups, members = (Dim(axis, n) for axis, n in enumerate(planes[0].shape))
        if not layer.global_stats:
            per_group = [builder.scratch(layer.per_group) for _ in planes]
            kept = [images, groups]
            views = planes[0].view(kept), planes[0].view([members]), View.of([(mean.size, 1)])
            by_member = View.of([(layer.width, 1)])
            by_group = View.of([(layer.groups, layer.width), (images.extent, 0)])
            factors = Factors(Terms.WEIGHTED, scale, None, by_member, by_group)
            sum_pairs(builder, per_group, planes, views, factors if scale else Factors())

        tensors = (diff_src, None, *read, scale, *per_group)
        call = Call({"GLOBAL_STATS": layer.global_stats}, (), tuple(map(pointer, tensors)))
        sweep, shared = layer.sweep(
            builder, diff_src, 2 - layer.global_stats, rereads=self._needs_sums
        )
        sweep.launch("batch_norm_backward", shared + call, (3 - layer.global_stats) * src.nbytes)
        moves.zero_padding(builder, diff_src)

        if any(learnt):
            kept = [groups, members]
            channels = View.of([(size_of(kept), 1)])
            views = planes[0].view(kept), planes[0].view([images]), channels
            sum_pairs(builder, learnt, planes, views, Factors(worth=1 / layer.shares[0]))

    def _sum_planes(self, builder: Builder, read: Sequence[Operand | None]) -> list[Operand]:
        """For each channel of each image, its shares of diff_scale and of diff_shift."""
        layer = self._layer
        # src may be an aligned copy, so diff_dst decides how wide the loads can be.
        problem, order, layout = layer.planes(builder.operand("diff_dst"))
        desc = MemoryDesc(layout.shape, dtypes.F32)
        planes = [replace(layout, pointer=builder.scratch(desc).pointer) for _ in range(2)]
        pointers = Call(pointers=tuple(map(pointer, (*planes, None, None, *read, None))))

        def arguments(stage: Stage) -> Call:
            views = NO_VIEW, layer.group_view(order).repeated(stage.repeats)
            return layer.channel_arguments(builder, layout, views, stage.lanes) + pointers

        nbytes = 2 * problem.source.nbytes
        reduce(
            builder,
            "batch_norm_sums",
            replace(problem, reads=2),
            arguments,
            fields=2,
            nbytes=nbytes,
            rescales=has_wide_range(problem.source),
        )
        return planes
