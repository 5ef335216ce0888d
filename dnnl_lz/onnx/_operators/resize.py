"""Resize: by the primitive where that has the same positions, and else by tables, axis by axis."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from typing import Literal, NamedTuple

import numpy as np

from ... import dtypes, primitives
from ..._graph import ir, ops
from ..._graph.ir import Array, Value
from ..._graph.ops.pointwise import is_float
from ..._graph.ops.views import checked_axis, with_axis
from ..._graph.site import Site
from ...dtypes import S64
from .registry import Flag, Ints, ints, known, operator

Coordinates = Literal[
    "half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners", "asymmetric"
]
_ROUNDINGS: dict[str, Callable[[Array], Array]] = {
    "round_prefer_floor": lambda x: np.ceil(x - 0.5),
    "round_prefer_ceil": lambda x: np.floor(x + 0.5),
    "floor": np.floor,
    "ceil": np.ceil,
}


class _Axis(NamedTuple):
    """From `old` elements to `new`, which is `exact` rounded to a whole number."""

    old: int
    new: int
    exact: float

    def positions(self, coordinates: Coordinates) -> Array:
        """Where in the input each output lies."""
        outputs = np.arange(self.new, dtype=float)
        if self.new == 1 and coordinates in ("pytorch_half_pixel", "align_corners"):
            return outputs
        if coordinates == "align_corners":
            return outputs * (self.old - 1) / (self.new - 1)
        half = 0 if coordinates == "asymmetric" else 0.5
        scaled = (outputs + half) * self.old / self.exact
        if self.exact != self.new:
            # A scale such as 0.6 is not exact in f32, and must not move a position off a tie.
            scaled = scaled.astype(np.float32).astype(float)
        offset = self.old / 2 * (1 - self.new / self.exact) if "_symmetric" in coordinates else 0
        return np.asarray(offset + scaled - half)

    @property
    def whole(self) -> _Axis:
        """As the primitive sees it."""
        return _Axis(self.old, self.new, self.new)


@operator("Resize", takes=dtypes.NAMES, since=11)
def resize(
    x: Value,
    region: Value | None = None,
    scales: Value | None = None,
    sizes: Value | None = None,
    *,
    antialias: Flag = 0,
    axes: Ints | None = None,
    coordinate_transformation_mode: Coordinates = "half_pixel",
    cubic_coeff_a: float = -0.75,
    exclude_outside: Flag = 0,
    extrapolation_value: float = 0.0,
    keep_aspect_ratio_policy: Literal["stretch", "not_larger", "not_smaller"] = "stretch",
    mode: Literal["nearest", "linear", "cubic"] = "nearest",
    nearest_mode: Literal[
        "round_prefer_floor", "round_prefer_ceil", "floor", "ceil"
    ] = "round_prefer_floor",
) -> Value:
    changed = _changed_axes(x, scales, sizes, axes, keep_aspect_ratio_policy)
    if not x.size or not all(axis.new for axis in changed.values()):
        return ops.broadcast(ir.constant(0, x.dtype), _shape(x, changed))
    positions = {n: axis.positions(coordinate_transformation_mode) for n, axis in changed.items()}
    if mode == "nearest":
        picks = {n: _ROUNDINGS[nearest_mode](at) for n, at in positions.items()}
        return _nearest(x, changed, picks)
    if not is_float(x):
        raise NotImplementedError(f"{mode} interpolation of {x.dtype}")
    stretches = {n: max(a.old / a.exact, 1) if antialias else 1 for n, a in changed.items()}
    is_plain = mode == "linear" and max(stretches.values(), default=1) == 1
    for own in ("half_pixel", "align_corners") if is_plain else ():
        theirs = {n: axis.whole.positions(own) for n, axis in changed.items()}
        if _agree(changed, positions, theirs) and (y := _resampled(x, changed, "linear", own)):
            return y
    y = x
    for n, axis in changed.items():
        curve = None if mode == "linear" else cubic_coeff_a
        y = _weighted(y, n, *_taps(axis, positions[n], curve, stretches[n], exclude_outside))
    return ops.cast(y, x.dtype)


def _changed_axes(
    x: Value, scales: Value | None, sizes: Value | None, axes: Ints | None, policy: str
) -> dict[int, _Axis]:
    chosen = [checked_axis(axis, x) for axis in (range(x.ndim) if axes is None else axes)]
    old, given = [x.shape[axis] for axis in chosen], [v for v in (scales, sizes) if v and v.size]
    if len(given) != 1 or given[0].shape != (len(chosen),) or not (known(given[0]) >= 0).all():
        raise ValueError(f"it needs either {len(chosen)} positive scales or as many sizes")
    if given[0] is scales:
        pairs = list(zip(old, known(given[0]).astype(np.float32), strict=True))
        found = [_Axis(n, int(np.float32(n) * scale), n * float(scale)) for n, scale in pairs]
    elif policy == "stretch":
        found = [_Axis(n, size, size) for n, size in zip(old, ints(sizes), strict=True)]
    else:
        ratios = [size / n for n, size in zip(old, ints(sizes), strict=True)]
        ratio = min(ratios) if policy == "not_larger" else max(ratios)
        found = [_Axis(n, int(n * ratio + 0.5), n * ratio) for n in old]
    if any(axis.new and not axis.old for axis in found):
        raise ValueError(f"the empty shape {x.shape} cannot be enlarged")
    return {n: axis for n, axis in zip(chosen, found, strict=True) if axis.exact != axis.old}


def _shape(x: Value, changed: Mapping[int, _Axis]) -> ir.Shape:
    return tuple(changed[n].new if n in changed else old for n, old in enumerate(x.shape))


def _agree(changed: Mapping[int, _Axis], a: Mapping[int, Array], b: Mapping[int, Array]) -> bool:
    """Whether both have the same positions, once those are within the input."""
    pairs = (np.clip([a[n], b[n]], 0, axis.old - 1) for n, axis in changed.items())
    return all(np.array_equal(*pair) for pair in pairs)


def _resampled(
    x: Value, changed: Mapping[int, _Axis], algorithm: str, coordinates: str
) -> Value | None:
    """By the primitive, if only spatial axes change."""
    if not 3 <= x.ndim <= 5 or min(changed, default=0) < 2:
        return None

    def make(site: Site) -> primitives.ResamplingForward:
        src, dst = site.desc("src"), site.dst(site.places["src"].order)
        return primitives.ResamplingForward(
            site.target, src, algorithm, dst=dst, coordinates=coordinates
        )

    return ops.call(make, {"dst": ir.Type(_shape(x, changed), x.dtype)}, src=x)["dst"]


def _nearest(x: Value, changed: Mapping[int, _Axis], picks: Mapping[int, Array]) -> Value:
    theirs = {n: np.arange(axis.new) * axis.old // axis.new for n, axis in changed.items()}
    if _agree(changed, picks, theirs) and (y := _resampled(x, changed, "nearest", "asymmetric")):
        return y
    for n, axis in changed.items():
        x = ops.gather(x, ir.constant(np.clip(picks[n], 0, axis.old - 1), S64), n)
    return x


def _taps(
    axis: _Axis, positions: Array, cubic: float | None, stretch: float, exclude_outside: int
) -> tuple[Array, Array]:
    """For each output, the inputs and their weights: by a triangle, or by Keys' cubic."""
    reach = math.ceil(stretch * (1 if cubic is None else 2))
    inputs = np.floor(positions)[:, None] + np.arange(1 - reach, reach + 1)
    d = np.abs(inputs - positions[:, None]) / stretch
    if cubic is None:
        weights = np.maximum(1 - d, 0)
    else:
        near, far = ((cubic + 2) * d - cubic - 3) * d * d + 1, (((d - 5) * d + 8) * d - 4) * cubic
        weights = np.select([d <= 1, d < 2], [near, far])
    inside = np.clip(inputs, 0, axis.old - 1)
    if exclude_outside:
        weights = weights * (inside == inputs)
    # A tap without weight reads the nearest input, so that no NaN spreads by it.
    nearest = np.take_along_axis(inside, weights.argmax(1)[:, None], 1)
    return np.where(weights, inside, nearest), weights / weights.sum(1, keepdims=True)


def _weighted(x: Value, axis: int, inputs: Array, weights: Array) -> Value:
    lines = ops.reshape(x, (math.prod(x.shape[:axis]), x.shape[axis], -1))
    taps = ops.gather(lines, ir.constant(inputs, S64), 1)
    terms = ops.binary("mul", taps, ir.constant(weights[..., None], dtypes.F32), dtypes.F32)
    return ops.reshape(ops.reduce("sum", terms, [2]), with_axis(x.shape, axis, len(inputs)))
