"""The descriptors of a tensor's slices, reshapes and transposes."""

from __future__ import annotations

import math
import operator
from typing import Any, NamedTuple

import numpy as np

from .. import _layouts, dtypes
from .._base import checks
from ..memory_desc import MemoryDesc

Axes = tuple[int, ...]


class Selection(NamedTuple):
    """The elements `desc`, `offset` bytes into a tensor, taken `backwards` along some axes."""

    desc: MemoryDesc
    offset: int = 0
    backwards: Axes = ()


def indexed(desc: MemoryDesc, index: Any, backwards: Axes = ()) -> Selection:
    """What NumPy's basic `index` selects. Here and below, `desc` is first reversed `backwards`."""
    shape: list[int] = []
    strides, offset, axis, turned = [], 0, 0, []
    for item in _for_every_axis(index, desc.ndim):
        if item is None:
            shape.append(1)
            strides.append(0)
            continue
        extent, stride = desc.shape[axis], desc.strides[axis]
        places = range(extent)[:: -1 if axis in backwards else 1]
        if isinstance(item, slice):
            places = places[item]
            if places.step < 0 and len(places) > 1:
                places = places[::-1]
                turned.append(len(shape))
            shape.append(len(places))
            strides.append(stride * places.step if len(places) > 1 else stride)
            offset += places.start * stride
        else:
            offset += places[_position(item, axis, extent)] * stride
        axis += 1
    if desc.block == 1:
        view = MemoryDesc(shape, desc.dtype, strides=strides)
    elif _takes_whole_samples(desc, shape, strides):
        view = desc._like(shape)
    else:
        raise _blocked(desc, "sliced only along its first axis, with no step")
    nbytes, bits = divmod(offset * dtypes.bits(desc.dtype) if view.size else 0, 8)
    if bits:
        raise ValueError(f"a view of {desc.dtype} must start on a byte; this one is {offset} in")
    return Selection(view, nbytes, tuple(turned) if view.size else ())


def _for_every_axis(index: Any, rank: int) -> list[Any]:
    """The items of `index`, with whole slices for its ellipsis and for the axes that it omits."""
    items = list(index) if isinstance(index, tuple) else [index]
    ellipses = [n for n, item in enumerate(items) if item is Ellipsis]
    if len(ellipses) > 1:
        raise IndexError("an index can have only one ellipsis")
    named = sum(item is not None and item is not Ellipsis for item in items)
    if named > rank:
        raise IndexError(f"the index names {named} axes, but the memory has {rank}")
    place = ellipses[0] if ellipses else len(items)
    items[place : place + 1] = [slice(None)] * (rank - named)
    return items


def _position(item: Any, axis: int, extent: int) -> int:
    if isinstance(item, bool) or not isinstance(item, int | np.integer):
        raise TypeError(
            f"an index must hold integers, slices, ... and None; got {checks.shown(item)}. "
            "Gather takes an array of indices"
        )
    if not -extent <= item < extent:
        raise IndexError(f"index {checks.shown(item)} is outside axis {axis}, of extent {extent}")
    return operator.index(item) % extent


def _takes_whole_samples(desc: MemoryDesc, shape: list[int], strides: list[int]) -> bool:
    is_same = tuple(shape[1:]) == desc.shape[1:] and tuple(strides) == desc.strides
    return is_same and (desc._order[0] == 0 or shape[0] == desc.shape[0])


def reshaped(desc: MemoryDesc, extents: tuple[Any, ...], backwards: Axes = ()) -> Selection:
    """`desc` in another shape, of which one extent may be -1."""
    shape = wanted = checks.integers("shape", _unpacked(extents), low=-1)
    if shape.count(-1) == 1 and (known := -math.prod(shape)):
        shape = tuple(desc.size // known if extent == -1 else extent for extent in shape)
    if -1 in shape or math.prod(shape) != desc.size:
        raise ValueError(f"shape {checks.shown(wanted)} cannot hold the elements of {desc.shape}")
    if shape == desc.shape:
        return Selection(desc, 0, backwards)
    if desc.block > 1:
        raise _blocked(desc, "given no other shape")
    signed = [-step if axis in backwards else step for axis, step in enumerate(desc.strides)]
    strides = _layouts.reshaped(desc.shape, signed, shape)
    if strides is None:
        raise ValueError(
            f"no strides give {'a reversed ' * bool(backwards)}{desc!r} the shape {shape}; "
            f"reshape its copy({_plain_name(desc)!r}) instead"
        )
    turned = tuple(axis for axis, step in enumerate(strides) if step < 0 and shape[axis] > 1)
    return Selection(MemoryDesc(shape, desc.dtype, strides=list(map(abs, strides))), 0, turned)


def transposed(desc: MemoryDesc, axes: tuple[Any, ...], backwards: Axes = ()) -> Selection:
    """`desc` with its axes in the order `axes`, or else reversed."""
    rank, given = desc.ndim, _unpacked(axes)
    if not axes or given is None:
        given = range(rank)[::-1]
    order = tuple(axis % rank for axis in checks.integers("axes", given, -rank, rank - 1))
    if sorted(order) != list(range(rank)):
        raise ValueError(f"axes must name each of the {rank} axes once; got {checks.shown(given)}")
    if order == _layouts.plain(rank):
        return Selection(desc, 0, backwards)
    if desc.block > 1:
        raise _blocked(desc, "given no other order of axes")
    shape, strides = ([values[axis] for axis in order] for values in (desc.shape, desc.strides))
    turned = tuple(place for place, axis in enumerate(order) if axis in backwards)
    return Selection(MemoryDesc(shape, desc.dtype, strides=strides), 0, turned)


def broadcast(desc: MemoryDesc, shape: tuple[int, ...]) -> MemoryDesc:
    """`desc`, repeated to fill `shape`."""
    if desc.shape == shape:
        return desc
    # As in NumPy's assignments, it may have more axes, if the first ones have extent 1.
    rank = max(len(shape), desc.ndim)
    own, wanted = ((1,) * (rank - len(given)) + given for given in (desc.shape, shape))
    if any(a not in (1, b) for a, b in zip(own, wanted, strict=True)):
        raise ValueError(f"the shape {desc.shape} does not broadcast to {shape}")
    if desc.block > 1:
        raise _blocked(desc, "broadcast to no other shape")
    steps = zip(own, (0,) * (rank - desc.ndim) + desc.strides, strict=True)
    strides = [0 if n == 1 else step for n, step in steps]
    return MemoryDesc(shape, desc.dtype, strides=strides[rank - len(shape) :])


def _unpacked(values: tuple[Any, ...]) -> Any:
    """Arguments that come one by one, or as one sequence."""
    is_packed = len(values) == 1 and (values[0] is None or checks.is_sequence(values[0]))
    return values[0] if is_packed else values


def _plain_name(desc: MemoryDesc) -> str:
    return _layouts.spell(_layouts.Layout(_layouts.plain(desc.ndim)))


def _blocked(desc: MemoryDesc, allowed: str) -> ValueError:
    return ValueError(
        f"a memory in {desc.layout!r} can be {allowed}; use its copy({_plain_name(desc)!r})"
    )
