"""The launch of spirv/global_pooling_backward.cl."""

from __future__ import annotations

from ..._base.checks import INT32_MAX
from ..._layouts import CHANNEL_AXIS
from ...dtypes import S32
from ...memory_desc import MemoryDesc
from ..core.batches import batch_parts
from ..core.builder import Builder, Call, Fields, pointer, type_code
from ..core.space import Operand, axis_fields, ceil_div, walk
from ..loops.map import Map, Segment

# As in the kernel.
_NOTHING, _PLANES, _POSITIONS = range(3)
_LINE_BYTES = 64
# What a launch writes between two prefetches of diff_dst.
_PHASE_BYTES = 16 << 20
_SHORTEST_SEGMENT = 1024
_ROWS_IN_FLIGHT = 2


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
    prepared = _POSITIONS if builder.is_cpu and workspace else _NOTHING
    if in_order and _SHORTEST_SEGMENT <= segment.length <= INT32_MAX:
        prepared = _PLANES
    sweep = Map(
        builder,
        [diff_src],
        [position],
        prepared=prepared == _POSITIONS,
        loose=[diff_dst],
        segment=segment if prepared == _PLANES else None,
        dims=dims,
        rows_in_flight=_ROWS_IN_FLIGHT,
    )
    constants = {
        "IS_MAX": workspace is not None,
        "PREPARED": prepared,
        "WORKSPACE_TYPE": type_code(workspace.dtype) if workspace else 0,
    }
    fields: Fields = ()
    for name, (tensor_form, struct) in {
        "DIFF_SRC": sweep.bind(diff_src, stored=True),
        "DIFF_DST": sweep.bind_broadcast(diff_dst),
        "POSITION": sweep.bind_broadcast(position),
    }.items():
        constants[name] = tensor_form
        fields += struct
    phases, lines = ceil_div(diff_src.nbytes, _PHASE_BYTES), diff_dst.nbytes // _LINE_BYTES
    fields += (*axis_fields(ceil_div(sweep.items, phases)), ceil_div(lines, phases), lines)
    tensors = (diff_src, diff_dst, workspace)
    call = Call(
        constants, (*fields, segment.period, 1 / position.size), tuple(map(pointer, tensors))
    )
    sweep.launch("global_pooling_backward", call, sum(t.nbytes for t in tensors if t))
