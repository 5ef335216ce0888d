"""Other axes for the same elements."""

from __future__ import annotations

from dataclasses import replace

from ..core.space import Operand, View


def indexed(tensor: Operand, axis: int, index: int) -> Operand:
    """Without `axis`, at `index` along it."""
    return _with(tensor.sliced(axis, index, index + 1), axis, 1, (), ())


def layer_of(tensor: Operand | None, layer: int) -> Operand | None:
    """One layer of an argument that may be absent."""
    return tensor and indexed(tensor, 0, layer)


def expanded(tensor: Operand, axis: int, extent: int = 1) -> Operand:
    """With a new `axis`, along which it repeats."""
    return _with(tensor, axis, 0, (extent,), (0,))


def split(tensor: Operand, axis: int, parts: int) -> Operand:
    """With `axis` as two, of which the first has `parts`."""
    extent, stride = tensor.shape[axis] // parts, tensor.strides[axis]
    return _with(tensor, axis, 1, (parts, extent), (extent * stride, stride))


def joined(tensor: Operand, axis: int) -> Operand | None:
    """With `axis` and the next as one, if their elements are evenly spaced."""
    extents, strides = tensor.shape[axis : axis + 2], tensor.strides[axis : axis + 2]
    view = View.of(zip(extents[::-1], strides[::-1], strict=True))
    if view.terms and tensor.size:
        return None
    return _with(tensor, axis, 2, (view.size,), (view.step,))


def flat(tensor: Operand, axis: int) -> Operand:
    """`joined`, for a tensor of the plan's own."""
    result = joined(tensor, axis)
    assert result is not None
    return result


def permuted(tensor: Operand, *axes: int) -> Operand:
    """With its axes in the order of `axes`."""
    shape, strides = (tuple(part[axis] for axis in axes) for part in (tensor.shape, tensor.strides))
    return replace(tensor, shape=shape, strides=strides)


def _with(
    tensor: Operand, axis: int, count: int, extents: tuple[int, ...], strides: tuple[int, ...]
) -> Operand:
    return replace(
        tensor,
        shape=(*tensor.shape[:axis], *extents, *tensor.shape[axis + count :]),
        strides=(*tensor.strides[:axis], *strides, *tensor.strides[axis + count :]),
    )
