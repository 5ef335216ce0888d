"""Operations that pick, place or count elements along an axis. They take any type."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from ... import dtypes, primitives
from ...dtypes import S64
from ..ir import Array, Node, Type, Value, apply, constant
from ..site import Operation, Site, as_bytes
from .pointwise import scalar, widened
from .views import checked_axis, narrow, reshape, with_axis


@dataclass(frozen=True)
class Gather(Operation):
    """As the primitive. An index out of range is reported after the run."""

    axis: int
    elements: bool

    @property
    def folds(self) -> bool:
        return True

    def fold(self, result: Type, inputs: Mapping[str, Array]) -> Array:
        src, indices = inputs["src"], inputs["indices"]
        if not self.elements:
            return np.take(src, indices, self.axis)
        extents = with_axis(indices.shape, self.axis, src.shape[self.axis])
        return np.take_along_axis(src[tuple(map(slice, extents))], indices, self.axis)

    def lower(self, site: Site) -> None:
        descs = site.desc("src"), site.desc("indices")
        gather = primitives.Gather(site.target, *descs, check=True, dst=site.dst(), **vars(self))
        site.run(gather, faults=site.fault_flag())


@dataclass(frozen=True)
class Scatter(Operation):
    """The primitive, on a copy of src."""

    axis: int
    elements: bool
    add: bool

    def lower(self, site: Site) -> None:
        dst = site.allocate(site.places["src"].order)
        site.copy(site.places["src"], dst)
        descs = dst.desc, site.desc("indices"), site.desc("updates")
        scatter = primitives.Scatter(site.target, *descs, check=True, **vars(self))
        site.run(scatter, faults=site.fault_flag())


@dataclass(frozen=True)
class Concat(Operation):
    """The inputs in their order, along `axis`."""

    axis: int

    @property
    def folds(self) -> bool:
        return True

    def fold(self, result: Type, inputs: Mapping[str, Array]) -> Array:
        return np.concatenate(list(inputs.values()), self.axis)

    def lower(self, site: Site) -> None:
        srcs = tuple(map(as_bytes, site.places.values()))
        largest = max(srcs, key=lambda place: place.shape[self.axis])
        dst = as_bytes(site.allocate(largest.order))
        if dtypes.name(dst.dtype) in dtypes.NAMES:
            descs = [place.desc for place in srcs]
            concat = site.planner(primitives.Concat)(site.target, descs, self.axis, dst=dst.desc)
            site.run(concat, srcs=srcs, dst=dst)
            return
        for src in srcs:
            site.copy(src, replace(dst, shape=src.shape))
            dst = replace(dst, offset=dst.offset + src.shape[self.axis] * dst.strides[self.axis])


@dataclass(frozen=True)
class Pad(Operation):
    """As the primitive."""

    padding: tuple[tuple[int, int], ...]
    mode: str
    value: float

    @property
    def folds(self) -> bool:
        return self.mode == "constant"

    def fold(self, result: Type, inputs: Mapping[str, Array]) -> Array:
        return np.pad(widened(inputs["src"]), self.padding, constant_values=self.value)

    def lower(self, site: Site) -> None:
        dst = site.dst(site.places["src"].order)
        site.run(primitives.Pad(site.target, site.desc("src"), dst=dst, **vars(self)))


@dataclass(frozen=True)
class ArgReduction(Operation):
    """As the primitive."""

    algorithm: str
    axis: int
    last: bool

    def lower(self, site: Site) -> None:
        site.places["src"] = as_bytes(site.places["src"])
        site.run(primitives.ArgReduction(site.target, site.desc("src"), **vars(self)))


@dataclass(frozen=True)
class CumulativeSum(Operation):
    """As the primitive."""

    axis: int
    exclusive: bool
    reverse: bool

    @property
    def folds(self) -> bool:
        return not self.exclusive and not self.reverse

    def fold(self, result: Type, inputs: Mapping[str, Array]) -> Array:
        return np.cumsum(widened(inputs["src"]), self.axis)

    def lower(self, site: Site) -> None:
        site.run(primitives.CumulativeSum(site.target, site.desc("src"), **vars(self)))


def gather(x: Value, indices: Value, axis: int = 0, *, elements: bool = False) -> Value:
    """NumPy's take, or with `elements` PyTorch's gather."""
    axis = checked_axis(axis, x)
    _check_indices(x, indices, axis, elements)
    shape = indices.shape if elements else (*x.shape[:axis], *indices.shape, *x.shape[axis + 1 :])
    index = scalar(indices)
    if index is not None and not elements:
        return reshape(narrow(x, axis, int(index) % x.shape[axis], 1), shape)
    return apply(Gather(axis, elements), shape, x.dtype, src=x, indices=indices)


def scatter(
    x: Value,
    indices: Value,
    updates: Value,
    axis: int = 0,
    *,
    elements: bool = False,
    add: bool = False,
) -> Value:
    """`x`, with `updates` at, or added to, what `gather` would pick."""
    axis = checked_axis(axis, x)
    _check_indices(x, indices, axis, elements)
    if not updates.size:
        return x
    op = Scatter(axis, elements, add)
    return apply(op, x.shape, x.dtype, src=x, indices=indices, updates=updates)


def strided_slice(x: Value, axis: int, span: slice) -> Value:
    """Python's slice along `axis`. One that steps backwards takes a copy."""
    picked = range(x.shape[checked_axis(axis, x)])[span]
    if picked.step > 0 or len(picked) < 2:
        return narrow(x, axis, picked.start, len(picked), abs(picked.step))
    return gather(x, constant(np.arange(picked.start, picked.stop, picked.step), S64), axis)


def concat(parts: Sequence[Value], axis: int) -> Value:
    """Parts of one type, which differ only along `axis`."""
    first = parts[0]
    axis = checked_axis(axis, first)
    if len({(x.ndim, with_axis(x.shape, axis, 0), x.dtype) for x in parts}) > 1:
        types = ", ".join(f"{x.dtype}{list(x.shape)}" for x in parts)
        raise ValueError(f"these cannot be joined along axis {axis}: {types}")
    parts = [x for x in parts if x.shape[axis]] or [first]
    if len(parts) == 1:
        return parts[0]
    shape = with_axis(first.shape, axis, sum(x.shape[axis] for x in parts))
    inputs = {f"src{n}": x for n, x in enumerate(parts)}
    return Node(Concat(axis), inputs, {"dst": Type(shape, first.dtype)}).dst


def pad(
    x: Value, padding: Sequence[tuple[int, int]], mode: str = "constant", value: float = 0
) -> Value:
    """As Pad, with a (before, after) for each axis. A negative one cuts."""
    if len(padding) != x.ndim:
        raise ValueError(f"padding {tuple(padding)} must have a pair for each axis of {x.shape}")
    added = tuple((max(int(before), 0), max(int(after), 0)) for before, after in padding)
    shape = [n + before + after for n, (before, after) in zip(x.shape, added, strict=True)]
    if tuple(shape) != x.shape:
        x = apply(Pad(added, mode, value), shape, x.dtype, src=x)
    for axis, (before, after) in enumerate(padding):
        x = narrow(x, axis, -min(before, 0), x.shape[axis] + min(before, 0) + min(after, 0))
    return x


def arg_reduce(algorithm: str, x: Value, axis: int, *, last: bool = False) -> Value:
    """Where the "max" or the "min" is, in int64. The axis stays, with extent 1."""
    axis = checked_axis(axis, x)
    return apply(ArgReduction(algorithm, axis, last), with_axis(x.shape, axis, 1), S64, src=x)


def cumulative_sum(x: Value, axis: int, *, exclusive: bool = False, reverse: bool = False) -> Value:
    """As CumulativeSum."""
    return apply(CumulativeSum(checked_axis(axis, x), exclusive, reverse), x.shape, x.dtype, src=x)


def _check_indices(x: Value, indices: Value, axis: int, elements: bool) -> None:
    if indices.dtype not in (dtypes.S32, S64):
        raise TypeError(f"indices must be int32 or int64; got {indices.dtype}")
    reach = with_axis(indices.shape, axis, 0)
    if elements and (indices.ndim != x.ndim or any(map(int.__gt__, reach, x.shape))):
        raise ValueError(f"indices of shape {indices.shape} do not suit shape {x.shape}")
    if indices.is_constant:
        values, extent = indices.array(), x.shape[axis]
        outside = values[(values < -extent) | (values >= extent)]
        if outside.size:
            raise IndexError(f"index {outside[0]} is outside axis {axis} of shape {x.shape}")
