"""Operations that only change strides."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from ..ir import Array, Shape, Type, Value, apply
from ..places import Place
from ..site import Operation, Site


@dataclass(frozen=True)
class View(Operation):
    """dst is src, seen in another way."""

    @property
    def folds(self) -> bool:
        return True

    def of(self, src: Place, shape: Shape) -> Place | None:
        """The place of dst, if `src` allows one."""
        raise NotImplementedError

    def behind(self, dst: Place, shape: Shape) -> Place | None:
        """The place of a src of `shape` that puts dst at `dst`, if there is one."""
        return None

    def lower(self, site: Site) -> None:
        place = self.of(site.places["src"], site.node.dst.shape)
        if place is None:
            place = site.allocate()
            src = self.behind(place, site.node["src"].shape)
            if src is None:
                src = Place.new(site.node["src"].type)
                place = self.of(src, place.shape)
            site.copy(site.places["src"], src)
        assert place is not None
        site.results["dst"] = place


@dataclass(frozen=True)
class Reshape(View):
    """The same elements in C order. Strides that do not allow it cost a copy."""

    def fold(self, result: Type, inputs: Mapping[str, Array]) -> Array:
        return inputs["src"].reshape(result.shape)

    def of(self, src: Place, shape: Shape) -> Place | None:
        return src.reshaped(shape)

    def behind(self, dst: Place, shape: Shape) -> Place | None:
        return dst.reshaped(shape)


@dataclass(frozen=True)
class Permute(View):
    """Axis n of dst is axis ``order[n]`` of src."""

    order: Shape

    def fold(self, result: Type, inputs: Mapping[str, Array]) -> Array:
        return inputs["src"].transpose(self.order)

    def of(self, src: Place, shape: Shape) -> Place:
        return src.permuted(self.order)

    def behind(self, dst: Place, shape: Shape) -> Place:
        return dst.permuted(inverse(self.order))


@dataclass(frozen=True)
class Slice(View):
    """Every so many elements of each axis, forwards."""

    starts: Shape
    steps: Shape

    def fold(self, result: Type, inputs: Mapping[str, Array]) -> Array:
        axes = zip(self.starts, self.steps, result.shape, strict=True)
        return inputs["src"][tuple(slice(start, start + n * step, step) for start, step, n in axes)]

    def of(self, src: Place, shape: Shape) -> Place:
        return src.sliced(self.starts, self.steps, shape)


@dataclass(frozen=True)
class Broadcast(View):
    """Axes of extent 1 repeated."""

    def fold(self, result: Type, inputs: Mapping[str, Array]) -> Array:
        return np.broadcast_to(inputs["src"], result.shape)

    def of(self, src: Place, shape: Shape) -> Place:
        return src.broadcast(shape)


def reshape(x: Value, shape: Sequence[int]) -> Value:
    """One extent may be -1, for what the others leave."""
    wanted = tuple(map(int, shape))
    known = math.prod(n for n in wanted if n != -1)
    if wanted.count(-1) == 1 and known > 0 and x.size % known == 0:
        wanted = tuple(x.size // known if n == -1 else n for n in wanted)
    if min(wanted, default=0) < 0 or math.prod(wanted) != x.size:
        raise ValueError(f"shape {x.shape} cannot be reshaped to {tuple(map(int, shape))}")
    if isinstance(x.node.op, Reshape):
        x = x.node["src"]
    return x if wanted == x.shape else apply(Reshape(), wanted, x.dtype, src=x)


def permute(x: Value, order: Sequence[int]) -> Value:
    """Axis n of the result is axis ``order[n]`` of `x`."""
    order = tuple(checked_axis(axis, x) for axis in order)
    if sorted(order) != list(range(x.ndim)):
        raise ValueError(f"{order} is no order of the axes of shape {x.shape}")
    if isinstance(x.node.op, Permute):
        order, x = tuple(x.node.op.order[axis] for axis in order), x.node["src"]
    if order == tuple(range(x.ndim)):
        return x
    return apply(Permute(order), [x.shape[axis] for axis in order], x.dtype, src=x)


def transpose(x: Value, first: int = -2, second: int = -1) -> Value:
    """Swaps two axes."""
    order = list(range(x.ndim))
    first, second = checked_axis(first, x), checked_axis(second, x)
    order[first], order[second] = second, first
    return permute(x, order)


def narrow(x: Value, axis: int, start: int, length: int, step: int = 1) -> Value:
    """`length` elements along `axis`, from `start` on."""
    axis = checked_axis(axis, x)
    last = start + (length - 1) * step
    if length < 0 or step < 1 or (length and not 0 <= start <= last < x.shape[axis]):
        raise ValueError(
            f"axis {axis} of shape {x.shape} has no {length} elements from {start}, {step} apart"
        )
    if length == x.shape[axis]:
        return x
    starts = with_axis((0,) * x.ndim, axis, start if length else 0)
    steps = with_axis((1,) * x.ndim, axis, step if length > 1 else 1)
    return apply(Slice(starts, steps), with_axis(x.shape, axis, length), x.dtype, src=x)


def broadcast(x: Value, shape: Sequence[int]) -> Value:
    """`x`, repeated to fill `shape`."""
    shape = tuple(map(int, shape))
    if common_shape(x.shape, shape) != shape:
        raise ValueError(f"shape {x.shape} does not broadcast to {shape}")
    x = with_rank(x, len(shape))
    return x if x.shape == shape else apply(Broadcast(), shape, x.dtype, src=x)


def with_rank(x: Value, rank: int) -> Value:
    """`x`, after as many axes of extent 1 as it lacks."""
    return reshape(x, (1,) * (rank - x.ndim) + x.shape)


def common_shape(*shapes: Shape) -> Shape:
    """The one that all broadcast to."""
    try:
        return tuple(np.broadcast_shapes(*shapes))
    except ValueError:
        raise ValueError(f"the shapes {' and '.join(map(str, shapes))} do not broadcast") from None


def checked_axis(axis: int, x: Value) -> int:
    """`axis`, counted from the front."""
    if not -x.ndim <= axis < x.ndim:
        raise ValueError(f"shape {x.shape} has no axis {axis}")
    return int(axis) % x.ndim


def with_axis(values: Shape, axis: int, value: int) -> Shape:
    """`values`, with one replaced."""
    return (*values[:axis], int(value), *values[axis + 1 :])


def inverse(order: Sequence[int]) -> Shape:
    """The order that undoes `order`."""
    return tuple(sorted(range(len(order)), key=order.__getitem__))
