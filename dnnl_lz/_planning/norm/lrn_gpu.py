"""Launches of spirv/ops/lrn_planes.cl."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from ..._layouts import CHANNEL_AXIS
from ..core.batches import batch_parts
from ..core.builder import NARROW_LIMIT, Access, Builder, NotMeant, traits
from ..core.contracts import Call, limit
from ..core.space import Dim, Operand, axes_of, ceil_div, even_part, round_up

_KERNEL = "lrn_planes"
_MAX_REACH, _PIXELS, _STEP = (limit(_KERNEL, name) for name in ("MAX_REACH", "PIXELS", "STEP"))
# With fewer channels, too many of a work-item's steps only fill its windows.
_FEWEST_CHANNELS = 8
_SHORTEST_SEGMENT = 16
_GROUP_SIZE = 128


class _Tuning(NamedTuple):
    """The longest segment, the work-items wanted on each unit, and the limit on registers."""

    segment: int
    items: int
    registers: int = 0


# Short segments keep memory in order, and long ones spare the arithmetic that they repeat.
_FORWARD = {2: _Tuning(32, 1024), 4: _Tuning(16, 1024)}
_BACKWARD = _Tuning(128, 512, 128)


def normalize_planes(
    builder: Builder, tensors: Sequence[Operand], reach: int, response: Call
) -> None:
    """LRN across channels. The `tensors` are dst and src, and going backward diff_dst."""
    dst = tensors[0]
    whole = dst.view([Dim(axis, extent) for axis, extent in enumerate(dst.shape)])
    count = dst.shape[CHANNEL_AXIS]
    plane = dst.size // (dst.shape[0] * count)
    is_planar = dst.block == 1 and whole.step == 1 and not whole.terms and plane % _PIXELS == 0
    if not (builder.target.has_teams and is_planar and all(map(builder.is_aligned, tensors))):
        raise NotMeant("it is for a GPU, and dense planes of whole vectors")
    if (
        reach > _MAX_REACH
        or not _FEWEST_CHANNELS <= count <= NARROW_LIMIT
        or not builder.is_large(dst)
    ):
        raise NotMeant("it is for short windows over the channels of large tensors")
    if builder.target.architecture == "xe" and len(tensors) > 2:
        raise NotMeant("an Intel GPU lacks the registers for its gradient")
    for part in batch_parts(builder, tensors):
        _launch(builder, part, plane, response)


def _launch(builder: Builder, tensors: Sequence[Operand], plane: int, response: Call) -> None:
    dst, _, *diff_dst = tensors
    images, count = dst.shape[:2]
    vectors = plane // _PIXELS
    tuning = _BACKWARD if diff_dst else _FORWARD[dst.dtype.itemsize]
    affordable = images * vectors * count // (builder.target.compute_units * tuning.items)
    longest = min(max(affordable, _SHORTEST_SEGMENT), tuning.segment)
    length = round_up(even_part(count, longest), _STEP)
    segments, channels = ceil_div(count, length), dst.view([Dim(CHANNEL_AXIS, count)])
    constants = {
        "LANES": _PIXELS,
        "DATA": traits(channels, Access.STRIDED, dst.dtype),
        "BACKWARD": bool(diff_dst),
        "REGISTERS": tuning.registers,
    }
    params = {
        "channels": channels.struct(),
        **axes_of(channel_count=count, vectors=vectors, segments=segments),
        "images": images,
        "segment_length": length,
    }
    call = Call(constants, params, dict(zip(("dst", "src", "diff_dst"), tensors, strict=False)))
    nbytes = dst.nbytes * len(tensors)
    builder.launch_items(_KERNEL, call + response, images * segments * vectors, nbytes, _GROUP_SIZE)
