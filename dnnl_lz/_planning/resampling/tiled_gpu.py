"""Enlarging by a whole factor as a filter that a GPU applies in local memory."""

from __future__ import annotations

from collections.abc import Sequence

from ..core.builder import Builder, NotMeant
from ..core.space import Operand
from ..core.staging import SECTOR_BYTES
from ..loops.filter_gpu import MAX_WEIGHTS, Filter, Terms, filter_images
from .scaling import Scaling

_DOUBLING = Filter((1, 3, 3, 1), 2, up=2)
_DOUBLING_UNIT = 4
_LONG_ROW = 128


def resample_tiles(
    builder: Builder,
    dst: Operand,
    src: Operand,
    scalings: Sequence[Scaling],
    *,
    gradient: bool = False,
) -> None:
    """Resamples `src`, which for a `gradient` has the extents of the scalings' outputs."""
    filters = [_filter(axis) for axis in scalings]
    doublings = filters.count(_DOUBLING)
    if filters and _has_vectors(dst, scalings[-1]):
        raise NotMeant("these rows are quicker as vectors, straight from memory")
    terms = Terms.WEIGHED if gradient or doublings else Terms.COPIED
    filters = [axis.transposed() for axis in filters] if gradient else filters
    filter_images(builder, [dst, src], filters, terms, _DOUBLING_UNIT**-doublings, clamps=True)


def _has_vectors(dst: Operand, width: Scaling) -> bool:
    """Whether a doubled width has rows of whole sectors, which must be long to be interpolated."""
    is_whole = dst.strides[-1] == 1 and dst.shape[-1] * dst.dtype.itemsize % SECTOR_BYTES == 0
    pays = not width.interpolates or width.extent >= _LONG_ROW
    return width.outputs == 2 * width.extent and is_whole and pays


def _filter(axis: Scaling) -> Filter:
    factor, left_over = divmod(axis.outputs, max(axis.extent, 1))
    slope, start, unit = axis.line
    if not left_over and 0 < factor <= MAX_WEIGHTS and slope * factor == unit:
        if not axis.interpolates and 0 <= start < slope:
            return Filter((1,) * factor, factor - 1, up=factor)
        if axis.interpolates and factor == 2 and start * _DOUBLING_UNIT == -unit:
            return _DOUBLING
    raise NotMeant("it repeats pixels, or doubles them about their centres")
