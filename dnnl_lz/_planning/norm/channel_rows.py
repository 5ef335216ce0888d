"""Batch normalization in one launch, as a layer normalization whose rows are channels or planes.

A work-group then finds much of a channel in its registers or its cache the second time.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from ... import dtypes
from ..._layouts import CHANNEL_AXIS
from ...post_ops import Eltwise
from ..core.builder import CPU_WIDTH, Builder, NotMeant, Unsuitable
from ..core.contracts import Call
from ..core.space import Dim, Operand, View, channel_views, round_up
from ..loops.map import CPU_LONG_PLANE
from ..loops.rows import rows_layout
from .row_norm import RowNorm

# The bytes of a channel in all sources, and those of one of its runs.
GPU_CHANNEL_BYTES_PER_ITEM = 1024
CPU_CHANNEL_BYTES = 8 << 20
GPU_SHORTEST_RUN_BYTES = 128
CPU_SHORTEST_RUN_BYTES = 2048
# What a work-item loads in a step, at least. Long channels need twice that.
_STEP_BYTES = 4
# The pixels of the planes that a CPU takes as rows.
CPU_PLANES = range(32, CPU_LONG_PLANE)
# Up to so many, a plain pass spends more on preparing its columns than on the images.
CPU_FEW_IMAGES = 8
# The share of a GPU's units that long channels must keep busy, to the last of them.
_LEAST_BUSY = 0.8


def forward(builder: Builder, dst: Operand, src: Operand, eps: float) -> None:
    """Appends the forward pass, which finds the statistics and fuses nothing."""
    _rows(builder, dst, [src], eps).forward(builder, dst, src, given=False)


def forward_by_plane(
    builder: Builder, dst: Operand, src: Operand, eps: float, activation: Eltwise | None
) -> None:
    """Appends the forward pass with given statistics, whose rows are each image's planes.

    A CPU's element-wise pass finds each vector's channels anew, unless many images start alike.
    """
    images, channels = dst.shape[:2]
    plane = dst.size // (images * channels)
    flat = dst.view([Dim(axis, extent) for axis, extent in enumerate(dst.shape)])
    is_planar = dst.block == 1 and flat.step == 1 and not flat.terms
    is_float = dtypes.name(dst.dtype) in dtypes.FLOAT_NAMES
    pays = plane in CPU_PLANES and (channels * plane % (CPU_WIDTH // 4) or images <= CPU_FEW_IMAGES)
    if not (builder.target.has_simd and is_planar and is_float and pays):
        raise NotMeant(
            "it is for a CPU, and small planes of few images or that vectors do not tile"
        )
    per_plane = View.of([(channels, 1), (images, 0)]).for_any_batch()
    kept, row = View.of([(images * channels, plane)]), View.of([(plane, 1)])
    rows = RowNorm(
        kept, row, per_plane, View.of([(plane, 0)]), per_plane, eps, activation=activation
    )
    rows.forward(builder, dst, src, given=True)


def backward(builder: Builder, diff_src: Operand, src: Operand, eps: float) -> None:
    """Appends the gradient of `forward`."""
    sources = src, builder.operand("diff_dst")
    rows = _rows(builder, diff_src, sources, eps)
    small = builder.optionals("diff_scale", "diff_shift", "mean", "variance", "scale")
    constants = {
        "HAS_SCALE": False,
        "SCALES_ROWS": small["scale"] is not None,
        "STORES_DIFF_SCALE": small["diff_scale"] is not None,
        "STORES_DIFF_SHIFT": small["diff_shift"] is not None,
    }
    # Each channel has its own headroom, which the rows of one vector would share.
    problem = replace(rows.problem(builder, diff_src, sources), stretch=1)
    rows.rewrite(builder, problem, Call(constants, pointers=small))


def _rows(builder: Builder, dst: Operand, sources: Sequence[Operand], eps: float) -> RowNorm:
    channels = dst.shape[CHANNEL_AXIS]
    kept, row = channel_views(dst)
    per_channel, itemsize = View.of([(channels, 1)]), dst.dtype.itemsize
    rows = RowNorm(kept, row, per_channel, View.of([(row.size, 0)]), per_channel, eps)
    shortest = builder.by_schedule(cpu=CPU_SHORTEST_RUN_BYTES, gpu=GPU_SHORTEST_RUN_BYTES)
    if dst.block > 1 or row.step != 1 or row.stretch * itemsize < shortest:
        raise Unsuitable(f"in this layout a channel has no runs of {shortest} bytes")
    most = builder.by_schedule(
        cpu=CPU_CHANNEL_BYTES, gpu=GPU_CHANNEL_BYTES_PER_ITEM * builder.target.group_limit
    )
    if row.size * itemsize * len(sources) > most:
        raise Unsuitable(f"a channel has {row.size} values, and its inputs pass {most} bytes")

    vectors, grid = rows_layout(builder, rows.problem(builder, dst, sources))
    step_bytes = vectors.lanes * itemsize * len(sources)
    if not vectors.along or step_bytes < _STEP_BYTES * (1 + grid.has_long_rows):
        raise Unsuitable(f"a channel's runs of {row.stretch} values are no whole vectors")
    busy = channels / round_up(channels, builder.target.compute_units)
    if grid.split_steps < vectors.steps or (grid.has_long_rows and busy < _LEAST_BUSY):
        raise Unsuitable(f"{channels} channels would not keep the device busy")
    return rows
