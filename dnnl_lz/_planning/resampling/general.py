"""The launch of spirv/ops/resampling_general.cl."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from ..core.builder import CPU_WIDTH, Builder
from ..core.cells import SPATIAL_AXES, Cells
from ..core.contracts import Call
from ..core.space import Operand, Struct, ceil_div
from .scaling import Scaling, side_struct

_ABSENT = Scaling(1, 1, "nearest", "asymmetric")


def resample_any(
    builder: Builder,
    dst: Operand,
    src: Operand,
    scalings: Sequence[Scaling],
    *,
    gradient: bool = False,
    in_integers: bool = False,
) -> None:
    """Resamples `src`, which for a `gradient` has the extents of the scalings' outputs."""
    cells = Cells.of(builder, dst, src)
    if in_integers:
        cells = replace(cells, lanes=1)
    elif builder.target.has_simd and cells.minor < min(dst.shape[-1], CPU_WIDTH // 2):
        cells = replace(cells, lanes=CPU_WIDTH, along_width=True)
    constants = {
        "SRC": cells.traits(src),
        "DST": cells.traits(dst),
        "SPATIAL_AXES": len(scalings),
        "IS_LINEAR": any(axis.interpolates for axis in scalings),
        "IS_GRADIENT": gradient,
        "IN_INTEGERS": in_integers,
    }

    def side(tensor: Operand) -> Struct:
        extents = (1, 1, *tensor.shape[2:])[-SPATIAL_AXES:]
        return side_struct(tensor, tensor.view(cells.dims), cells.lane_step(tensor), extents)

    filters = [
        _filter(axis, linear=bool(constants["IS_LINEAR"]), gradient=gradient)
        for axis in (_ABSENT, _ABSENT, *scalings)[-SPATIAL_AXES:]
    ]
    params = {"src": side(src), "dst": side(dst), "filters": filters}
    call = Call(constants, params, {"dst": dst, "src": src})
    cells.launch(builder, "resampling_general", call, src.nbytes + dst.nbytes)


def _filter(axis: Scaling, *, linear: bool, gradient: bool) -> Struct:
    """The kernel's Filter."""
    slope, start, unit = axis.line
    step, lead = unit, 0
    if gradient:
        # A pixel has a part in the outputs that lie past `behind` it, and less than a unit ahead.
        behind = unit if linear else 1
        slope, start, step, lead = unit, slope - start - behind, slope, slope - behind
    return {
        "slope": slope,
        "start": start,
        "step": step,
        "lead": lead,
        "unit": unit,
        "taps": ceil_div(unit * (1 + linear), step),
        "ratio": slope / step,
        "shift": start / step,
        "per_step": 1 / step,
        "per_unit": 1 / unit,
    }
