"""The launch of spirv/ops/global_pooling_backward.cl."""

from __future__ import annotations

from ..._base.checks import INT32_MAX
from ..._layouts import CHANNEL_AXIS
from ...dtypes import S32
from ...memory_desc import MemoryDesc
from ..core.batches import batch_parts
from ..core.builder import Builder, type_code
from ..core.contracts import Call, limit
from ..core.space import Operand, axis_of, ceil_div, walk
from ..loops.map import CPU_LONG_PLANE, Map, Segment

_KERNEL = "global_pooling_backward"
_LINE_BYTES = limit(_KERNEL, "PREFETCHED_BYTES")
# What a launch writes between two prefetches of diff_dst.
_PHASE_BYTES = 16 << 20
_SHORTEST_SEGMENT = 1024
_ROWS_IN_FLIGHT, _STRADDLING_ROWS = 2, 4
# With so many, each column that a CPU prepares serves twice at least.
_CPU_FEWEST_PIXELS = 32


def spread_over_planes(
    builder: Builder, diff_src: Operand, diff_dst: Operand, workspace: Operand | None
) -> None:
    """Spreads each diff_dst evenly over its plane, or puts it where the `workspace` says."""
    tensors = [diff_src, diff_dst, workspace] if workspace else [diff_src, diff_dst]
    for part in batch_parts(builder, tensors):
        _spread(builder, *part)


def _spread(
    builder: Builder, diff_src: Operand, diff_dst: Operand, workspace: Operand | None = None
) -> None:
    position = Operand.of(diff_dst.pointer, MemoryDesc((1, 1, *diff_src.shape[2:]), S32))
    dims = walk(diff_src, [diff_dst])
    segment = Segment.of_planes(dims)
    pixels = [dim.axis for dim in dims if dim.axis > CHANNEL_AXIS]
    in_order = pixels == sorted(pixels) and segment.length == segment.period * position.size
    prepared = "POSITIONS" if builder.target.has_simd and workspace else "NOTHING"
    cpu_shortest = max(CPU_LONG_PLANE, _CPU_FEWEST_PIXELS * segment.period)
    shortest = builder.by_schedule(cpu=min(cpu_shortest, _SHORTEST_SEGMENT), gpu=_SHORTEST_SEGMENT)
    if in_order and shortest <= segment.length <= INT32_MAX:
        prepared = "PLANES"
    lanes = builder.full_lanes(diff_src)
    is_planar = (
        in_order and segment.period == 1 and lanes < segment.length < min(diff_src.size, INT32_MAX)
    )
    if builder.target.has_teams and workspace and is_planar and segment.length % lanes:
        prepared = "TWO_PLANES"
    sweep = Map(
        builder,
        _KERNEL,
        [diff_src],
        [position],
        prepared=prepared == "POSITIONS",
        loose=[diff_dst],
        costly=[diff_dst.view(dims)] if workspace and prepared == "PLANES" else (),
        segment=segment if prepared == "PLANES" else None,
        dims=dims,
        rows_in_flight=_STRADDLING_ROWS if prepared == "TWO_PLANES" else _ROWS_IN_FLIGHT,
    )
    diff_dst_traits, diff_dst_view = sweep.bind_broadcast(diff_dst)
    position_traits, position_view = sweep.bind_broadcast(position)
    constants: dict[str, int | str] = {
        "IS_MAX": workspace is not None,
        "PREPARED": prepared,
        "WORKSPACE_TYPE": type_code(workspace.dtype) if workspace else 0,
        "DIFF_DST": diff_dst_traits,
        "POSITION": position_traits,
    }
    phases, lines = ceil_div(diff_src.nbytes, _PHASE_BYTES), diff_dst.nbytes // _LINE_BYTES
    params = {
        "diff_dst": diff_dst_view,
        "position": position_view,
        "phase": axis_of(ceil_div(sweep.items, phases)),
        "phase_lines": ceil_div(lines, phases),
        "lines": lines,
        "pixel_pitch": segment.period,
        "inverse_size": 1 / position.size,
    }
    call = sweep.argument("diff_src", diff_src, stored=True)
    call += Call(constants, params, {"diff_dst": diff_dst, "workspace": workspace})
    sweep.launch(call, sum(t.nbytes for t in (diff_src, diff_dst, workspace) if t))
