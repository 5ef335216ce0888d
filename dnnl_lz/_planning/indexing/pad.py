"""Plans of padding."""

from __future__ import annotations

import struct
from collections.abc import Sequence
from dataclasses import dataclass

from ..core.builder import Builder
from ..core.contracts import Call
from ..core.planner import Implementations
from ..core.space import Dim, Struct, axis_of, size_of
from ..loops.pieces import Move, pieces_to_move


@dataclass(frozen=True)
class Padding:
    """Each axis gets so many places `before` src. `value` is the bytes of one element."""

    before: Sequence[int]
    mode: str
    value: bytes

    def forward(self) -> Implementations:
        """The ways to plan it."""
        return (("rows", self._pad),)

    def _pad(self, builder: Builder) -> None:
        dst, src = builder.operand("dst"), builder.operand("src")
        # An axis of one place counts if src is empty along it.
        dims = [Dim(axis, n) for axis, n in enumerate(dst.shape) if (n, src.shape[axis]) != (1, 1)]
        dims.sort(key=lambda dim: -dst.stride(dim))
        move = Move(builder, dst, src, dims, lambda dim: dim.extent == src.shape[dim.axis])

        def padded(dim: Dim) -> Struct:
            strides = move.dst.stride(dim), move.src.stride(dim)
            return self._axis(dim.extent, self.before[dim.axis], src.shape[dim.axis], *strides)

        outer, length = move.rows, move.row_length
        row = self._axis(length, 0, length, move.dst_step, move.src_step)
        if outer and len(outer) == len(dims):
            outer, length, row = outer[:-1], outer[-1].extent, padded(outer[-1])
        # A place and a phase are added before they are divided.
        builder.count_to(3 * max(dst.shape, default=1))
        params = {
            "row": row,
            "outer": [padded(dim) for dim in reversed(outer)],
            "value": struct.unpack("<II", (self.value * 8)[:8]),
        }
        constants: dict[str, int | str] = {"MODE": self.mode, "OUTER_AXES": len(outer)}
        call = Call(constants | {"UNIT": move.unit}, params, {"dst": dst, "src": src})
        pieces = pieces_to_move(builder, size_of(outer), length)
        pieces.launch(builder, "pad", call, src.nbytes + dst.nbytes)

    def _axis(self, padded: int, before: int, extent: int, dst_stride: int, stride: int) -> Struct:
        period = max(2 * (extent - 1) if self.mode == "reflect" else extent, 1)
        return {
            "padded": axis_of(padded),
            "before": before,
            "extent": extent,
            "period": axis_of(period),
            "phase": -before % period,
            "dst_stride": dst_stride,
            "src_stride": stride,
        }
