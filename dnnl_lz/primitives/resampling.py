"""Nearest and linear resampling, forward and backward."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, TypeVar

import numpy.typing as npt

from .. import dtypes
from .._base import checks
from .._planning.core.builder import Builder, Unsuitable
from .._planning.core.space import Operand, with_padding
from .._planning.movement import moves
from .._planning.movement.weighted_sum import fill
from .._planning.resampling.general import resample_any
from .._planning.resampling.scaling import MAX_EXTENT, Scaling
from .._planning.resampling.separable import resample
from ..engine import Engine
from ..memory_desc import MemoryDesc
from .base import Implementation, Primitive, check_desc, check_forward, result_desc, writable_like

_COORDINATES = {"nearest": ("half_pixel", "asymmetric"), "linear": ("half_pixel", "align_corners")}

_Number = TypeVar("_Number", int, float)


class ResamplingForward(Primitive):
    """Resizes 1 to 3 spatial axes by ``nearest`` or ``linear`` interpolation.

    Exactly one of `size`, `factors` and `dst` fixes the new extents; the first two take one value
    or one per axis. `coordinates` is ``half_pixel``, ``align_corners`` (linear only) or
    ``asymmetric`` (nearest only). The result depends on the extents, and not on `factors` itself.
    """

    def __init__(
        self,
        engine: Engine,
        src: MemoryDesc,
        algorithm: str,
        *,
        size: int | Sequence[int] | None = None,
        factors: float | Sequence[float] | None = None,
        coordinates: str = "half_pixel",
        dst_dtype: npt.DTypeLike | None = None,
        dst: MemoryDesc | None = None,
    ) -> None:
        self._src = src = check_desc("src", src, ranks=(3, 5))
        self._algorithm = checks.choice("algorithm", algorithm, _COORDINATES)
        self._coordinates = checks.choice(
            f"coordinates of {algorithm} resampling", coordinates, _COORDINATES[algorithm]
        )
        shape = (*src.shape[:2], *_new_extents(src, size, factors, dst))
        self._dst = result_desc(src, shape, dst, dst_dtype)
        if self._dst.size and not src.size:
            raise ValueError(f"src of shape {src.shape} is empty, so it cannot fill shape {shape}")
        self._set_up(engine, {"src": src}, {"dst": self._dst})

    @property
    def _scalings(self) -> list[Scaling]:
        pairs = zip(self._src.shape[2:], self._dst.shape[2:], strict=True)
        return [Scaling(*pair, self._algorithm, self._coordinates) for pair in pairs]

    def _implementations(self) -> Sequence[Implementation]:
        return ("separable", self._plan_separable), ("general", self._plan_general)

    @property
    def _in_integers(self) -> bool:
        """Whether it makes integers by interpolating s32, which float32 could not hold."""
        is_wide = self._src.dtype == dtypes.S32 and self._dst.dtype.kind in "iu"
        return is_wide and any(axis.interpolates for axis in self._scalings)

    def _operands(self, builder: Builder) -> list[Operand]:
        return with_padding([builder.operand("dst"), builder.operand("src")])

    def _plan_separable(self, builder: Builder) -> None:
        if self._in_integers:
            raise Unsuitable("it interpolates in float32, which cannot hold every int32")
        dst, src = self._operands(builder)
        resample(builder, dst, src, self._scalings)
        moves.zero_padding(builder, dst)

    def _plan_general(self, builder: Builder) -> None:
        dst, src = self._operands(builder)
        resample_any(builder, dst, src, self._scalings, in_integers=self._in_integers)
        moves.zero_padding(builder, dst)


class ResamplingBackward(Primitive):
    """The gradient of a `ResamplingForward`. Each element gathers its own, in a fixed order."""

    def __init__(self, forward: ResamplingForward) -> None:
        self._forward = check_forward(forward, ResamplingForward)
        src = check_desc("src of forward", forward._src, dtypes.FLOAT_NAMES)
        dst = check_desc("dst of forward", forward._dst, dtypes.FLOAT_NAMES)
        self._set_up(forward.engine, {"diff_dst": dst}, {"diff_src": writable_like(src)})

    def _implementations(self) -> Sequence[Implementation]:
        return (
            ("separable", partial(self._plan_sums, resample)),
            ("general", partial(self._plan_sums, resample_any)),
        )

    def _plan_sums(self, append: Callable[..., None], builder: Builder) -> None:
        operands = [builder.operand("diff_src"), builder.operand("diff_dst")]
        diff_src, diff_dst = with_padding(operands)
        if diff_dst.size:
            append(builder, diff_src, diff_dst, self._forward._scalings, gradient=True)
        else:
            fill(builder, diff_src, 0.0)
        moves.zero_padding(builder, diff_src)


def _new_extents(src: MemoryDesc, size: Any, factors: Any, dst: Any) -> tuple[int, ...]:
    options = {"size": size, "factors": factors, "dst": dst}
    given = [name for name, value in options.items() if value is not None]
    if len(given) != 1:
        raise ValueError(
            f"give exactly one of size, factors and dst; got {' and '.join(given) or 'none'}"
        )
    old = src.shape[2:]
    if size is not None:
        new = _per_axis("size", size, len(old), checks.integer)
    elif factors is not None:
        scales = _per_axis("factors", factors, len(old), checks.real)
        if min(scales) == 0:
            raise ValueError(f"factors must be positive; got {factors!r}")
        new = tuple(math.floor(extent * scale) for extent, scale in zip(old, scales, strict=True))
    else:
        if check_desc("dst", dst).ndim != src.ndim:
            raise ValueError(f"dst must have rank {src.ndim} as src; got shape {dst.shape}")
        new = dst.shape[2:]
    for name, extents in (("src", old), (given[0], new)):
        if max(extents) > MAX_EXTENT:
            raise ValueError(
                f"{name} must give spatial extents of at most {MAX_EXTENT}; got {extents}"
            )
    return new


def _per_axis(
    name: str, value: Any, count: int, check: Callable[[str, Any, int], _Number]
) -> tuple[_Number, ...]:
    if not checks.is_sequence(value):
        return (check(name, value, 0),) * count
    values = tuple(check(f"{name}[{n}]", item, 0) for n, item in enumerate(value))
    if len(values) != count:
        raise ValueError(
            f"{name} must be one value, or one per spatial axis: {count}; "
            f"got {checks.shown(values)}"
        )
    return values
