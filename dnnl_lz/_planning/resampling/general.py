"""The launch of spirv/resampling_general.cl."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from ..core.builder import CPU_WIDTH, Builder, Call, Fields
from ..core.cells import SPATIAL_AXES, Cells, spatial_strides
from ..core.space import Operand
from .scaling import Scaling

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
    elif builder.is_cpu and cells.minor < min(dst.shape[-1], CPU_WIDTH // 2):
        cells = replace(cells, lanes=CPU_WIDTH, along_width=True)
    constants = {
        "SRC": cells.form(src),
        "DST": cells.form(dst),
        "SPATIAL_AXES": len(scalings),
        "IS_LINEAR": any(axis.interpolates for axis in scalings),
        "IS_GRADIENT": gradient,
        "IN_INTEGERS": in_integers,
    }
    fields: Fields = ()
    for tensor in (src, dst):
        extents = (1, 1, *tensor.shape[2:])[-SPATIAL_AXES:]
        fields += (*tensor.view(cells.dims).fields(), cells.lane_step(tensor))
        fields += (*spatial_strides(tensor), *extents, tensor.span)
    for axis in (_ABSENT, _ABSENT, *scalings)[-SPATIAL_AXES:]:
        fields += _filter(axis, linear=bool(constants["IS_LINEAR"]), gradient=gradient)
    call = Call(constants, fields, (dst.pointer, src.pointer))
    cells.launch(builder, "resampling_general", call, src.nbytes + dst.nbytes)


def _filter(axis: Scaling, *, linear: bool, gradient: bool) -> Fields:
    """The kernel's Filter."""
    slope, start, unit = axis.line
    step, lead = unit, 0
    if gradient:
        # A pixel has a part in the outputs that lie past `behind` it, and less than a unit ahead.
        behind = unit if linear else 1
        slope, start, step, lead = unit, slope - start - behind, slope, slope - behind
    taps = -(-unit * (1 + linear) // step)
    return (slope, start, step, lead, unit, taps, slope / step, start / step, 1 / step, 1 / unit)
