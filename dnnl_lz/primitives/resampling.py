"""Nearest and linear resampling, forward and backward."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy.typing as npt

from .. import dtypes
from .._base import checks
from .._kernels.target import Target
from .._planning.resampling.resampling import Resampling
from .._planning.resampling.scaling import MAX_EXTENT
from ..engine import Engine
from ..memory_desc import MemoryDesc
from .base import Primitive, check_desc, check_forward, result_desc, writable_like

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
        engine: Engine | Target,
        src: MemoryDesc,
        algorithm: str,
        *,
        size: int | Sequence[int] | None = None,
        factors: float | Sequence[float] | None = None,
        coordinates: str = "half_pixel",
        dst_dtype: npt.DTypeLike | None = None,
        dst: MemoryDesc | None = None,
    ) -> None:
        src = check_desc("src", src, ranks=(3, 5))
        checks.choice("algorithm", algorithm, _COORDINATES)
        checks.choice(
            f"coordinates of {algorithm} resampling", coordinates, _COORDINATES[algorithm]
        )
        shape = (*src.shape[:2], *_new_extents(src, size, factors, dst))
        dst = result_desc(src, shape, dst, dst_dtype)
        if dst.size and not src.size:
            raise ValueError(f"src of shape {src.shape} is empty, so it cannot fill shape {shape}")
        self._layer = Resampling(src, dst, algorithm, coordinates)
        self._set_up(engine, self._layer.forward(), {"src": src}, {"dst": dst})


class ResamplingBackward(Primitive):
    """The gradient of a `ResamplingForward`. Each element gathers its own, in a fixed order."""

    def __init__(self, forward: ResamplingForward) -> None:
        layer = check_forward(forward, ResamplingForward)._layer
        src = check_desc("src of forward", layer.src, dtypes.FLOAT_NAMES)
        dst = check_desc("dst of forward", layer.dst, dtypes.FLOAT_NAMES)
        self._set_up(
            forward._home, layer.backward(), {"diff_dst": dst}, {"diff_src": writable_like(src)}
        )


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
            raise ValueError(f"factors must be positive; got {checks.shown(factors)}")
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
